"""`python -m orchestrator`."""

from orchestrator.cli import app

app(prog_name="orchestrator")
