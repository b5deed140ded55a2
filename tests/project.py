"""A user's folder, with a job for a tiny model, and the command line pointed at it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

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


class Project:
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
        done = subprocess.run([*before, COMMAND, *self.arguments(*words)], capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        return done

    def sql(self, query):
        result = self.call("sql", query, "--format", "json")
        assert result.exit_code == 0, result.output
        return [tuple(row.values()) for row in json.loads(result.stdout)]

    def count(self, relation):
        return self.sql(f"SELECT count(*) FROM {relation}")[0][0]


def compile_latex(folder):
    """Compile a report, and return its text."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=folder, text=True)
