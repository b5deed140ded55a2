"""The manual's examples run, and its links lead somewhere. test_full_paper.py runs its queries."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import typer
from ruamel.yaml import YAML

from orchestrator.cli import app
from orchestrator.cli.json_schema import job_schema
from tests.project import COMMAND

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


@every_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_in_the_manual_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    (tmp_path / "images/1.png").touch()
    scripts = "".join(text for page in PAGES for _, text in blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|-- )orchestrator (.*)", scripts, re.MULTILINE)
    assert len(lines) > 15
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


def test_every_piece_of_a_job_in_the_manual_fits_the_schema():
    pieces = [YAML(typ="safe").load(text) for page in PAGES for _, text in blocks(page, "yaml")]
    assert len(pieces) > 3
    rest = {"models": ["idefics3-8b"], "studies": {"main": {}}}
    for piece in pieces:
        is_study = all(isinstance(entry, dict) and "kind" in entry for entry in piece.values())
        jsonschema.validate(rest | ({"studies": piece} if is_study else piece), job_schema())


def test_the_readme_shows_a_part_of_the_quickstart():
    [(_, text)] = blocks(ROOT / "README.md", "yaml")
    shown = YAML(typ="safe").load(text)
    shipped = YAML(typ="safe").load(ROOT / "jobs/quickstart.yaml")
    assert list(shown) == ["models", "datasets", "studies"]
    assert all(shipped[section][name] == entry for section in shown for name, entry in shown[section].items())


@pytest.mark.slow
@pytest.mark.long
def test_the_tutorial_and_the_python_page_run_as_written(tmp_path):
    steps = [
        text if language == "sh" else f"{sys.executable} - <<'PYTHON'\n{text}PYTHON\n"
        for name in ("tutorial", "python")
        for language, text in blocks(ROOT / f"docs/{name}.md", "sh", "python")
    ]
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", "".join(steps)], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(shown in done.stdout for shown in ("alpha 0.3", r"\toprule", "Assistant:", "'gain':"))
    assert any(
        "mine:median_shift" in report.read_text() for report in tmp_path.glob("study/results/reports/*/report.md")
    )
