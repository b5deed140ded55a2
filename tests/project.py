"""A user's folder, with a job for a tiny model, and the command line pointed at it."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from tests import tiny

COMMAND = Path(sys.executable).with_name("orchestrator")
JOB = """\
name: look
models:
  tiny:
    path: {model}
    backbone: {backbone}
    dtype: float32
concepts:
  quantity: {{file: quantity.csv}}
datasets:
  mine:
    file: questions.jsonl
    metric: number
    concept: quantity
    max_new_tokens: 1
studies:
  main:
    kind: grid
    methods: [mean_shift]
    targets: [text, image]
    layers: 0..2
    alphas: [1.0, 8.0]
    search: full
"""
CONCEPT = "sentence,anchor\nI see three cats,three\nShe has two hats,two\nFive boats sank,five\nWe ate nine figs,nine\n"
CELLS, TRAIN, TEST, GROUPS = 12, 9, 3, 2
HUB_TOKEN = {"HF_TOKEN": "hf_not_for_any_log"}
WHOLE = (CELLS + 1) * TRAIN + (GROUPS + 1) * TEST
ANSWERS = "SELECT split, sample, method, target, layer, alpha, reply, outcome, score FROM answers ORDER BY ALL"
ON_TRAIN = "stored.replies SEMI JOIN (FROM stored.samples WHERE split = 'train') USING (input)"
ON_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

needs_namespaces = pytest.mark.skipif(
    not all(map(shutil.which, ["unshare", "strace", "ip"])) or subprocess.call(["unshare", "-rnm", "true"]) != 0,
    reason="needs strace, iproute2 and namespaces",
)


class Project:
    program = (COMMAND,)

    def __init__(self, folder, model, backbone):
        self.folder, self.warehouse, self.job = folder, folder / "results", folder / "job.yaml"
        self.job.write_text(JOB.format(model=model, backbone=backbone))
        (folder / "quantity.csv").write_text(CONCEPT)
        rows = []
        for n in range(TRAIN + TEST):
            (folder / f"{n}.png").write_bytes(tiny.noise(n))
            row = {"id": f"q{n}", "image": f"{n}.png", "question": f"How many, #{n}?", "answer": n % 10}
            rows.append(row | {"split": "train" if n < TRAIN else "test"})
        (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def arguments(self, *words):
        return [*map(str, words), "--warehouse", str(self.warehouse)]

    def call(self, *words):
        """Run a command in this process, which is quick."""
        return CliRunner().invoke(app, self.arguments(*words), catch_exceptions=False)

    def run(self, *words, before=(), code=0, **options):
        """Run a command as a user would."""
        done = subprocess.run(
            [*before, *self.program, *self.arguments(*words)], capture_output=True, text=True, **options
        )
        assert done.returncode == code, done.stderr
        return done

    def sql(self, query):
        result = self.call("sql", query, "--format", "json")
        assert result.exit_code == 0, result.output
        return [tuple(row.values()) for row in json.loads(result.stdout)]

    def count(self, relation):
        return self.sql(f"SELECT count(*) FROM {relation}")[0][0]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.3)
    return value


def survivors(mark, seconds=30):
    """The processes of the run with this STEERING_TEST_RUN in its environment that do not end in time."""
    marked = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("STEERING_TEST_RUN") == mark]
    return psutil.wait_procs(marked, seconds)[1]


@contextmanager
def notebook(root, read_only=True):
    hold = f"import duckdb, sys; c = duckdb.connect(sys.argv[1], {read_only}); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, root / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


def compile_latex(folder):
    """Compile a report, and return its text."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=folder, text=True)
