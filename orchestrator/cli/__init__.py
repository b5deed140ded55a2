"""The command line. Each command imports what it needs, so that the quick ones start quickly."""

import typer

from orchestrator.cli import reading, running, starting, vectors

app = typer.Typer(
    help="Sweep activation steering over layers and strengths, and query every answer in SQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(starting.init)
app.command()(starting.check)
app.command("try")(starting.try_out)
app.command()(running.submit)
app.command()(running.plan)
app.command()(running.fetch)
app.command("status")(reading.show_status)
app.command()(reading.sql)
app.command()(reading.report)
app.command()(reading.export)
app.add_typer(vectors.app, name="vectors")
app.command()(running.instructions)
app.command()(starting.schema)
