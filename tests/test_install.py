"""The package works from a wheel and from a git URL, in a fresh environment far from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "constraints.txt"


@pytest.mark.slow
@pytest.mark.one_core
def test_the_quickstart_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "RAY_"))}

    def run(*words):
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "fresh")
    pip, command = ("fresh/bin/pip", "install", "--no-compile", "-c", PINNED), "fresh/bin/orchestrator"
    for number, source in enumerate([*tmp_path.glob("dist/*.whl"), f"git+{ROOT.as_uri()}"]):
        run(*pip, *["--force-reinstall", "--no-deps"] * number, source)
        assert "colour, image tokens" in run(command, "submit", "quickstart", "--limit=1", f"--warehouse={number}")
        assert (tmp_path / f"{number}/reports/quickstart+limit-1/index.html").exists()
        run(command, "init", f"study{number}", "--slurm")
        assert "answers to run" in run(command, "plan", f"study{number}/job.yaml")
    assert not {"peft", "openai", "vllm"} & {line.partition("=")[0] for line in run("fresh/bin/pip", "freeze").split()}
    lora = [command, "plan", "quickstart", "--set", "studies.space={kind: lora, layers: 1}"]
    assert "its extra [lora]" in subprocess.run(lora, cwd=tmp_path, capture_output=True, text=True).stderr
