"""Commands that read a warehouse."""

import sys
import unicodedata
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import duckdb
import typer

import warehouse
from orchestrator.cli.terminal import RESULTS, Root, explained, show
from steering.errors import InputError, unknown
from warehouse import query, status
from warehouse.folder import Folder


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def show_status(root: Root = RESULTS) -> None:
    """Show the progress, throughput and failures of running and past jobs."""
    with explained(), warehouse.open(root, described=False) as connection:
        is_being_written = Folder(root).is_being_written
        show(status.runs(connection, is_being_written))
        current = status.current_run(connection) if is_being_written else None
        if current:
            show(current)
        for grid in (status.failures(connection), status.omissions(connection)):
            if grid.rows:
                show(grid)


def sql(
    text: Annotated[str, typer.Argument(metavar="QUERY", help="Try the views answers, cells and results.")],
    style: Annotated[Format, typer.Option("--format")] = Format.table,
    root: Root = RESULTS,
) -> None:
    """Query the warehouse, also while a sweep runs."""
    with explained(duckdb.Error), warehouse.open(root) as connection:
        rows = query.select(connection, text)
        if style == Format.table:
            show(query.as_grid(rows))
        elif style == Format.csv:
            query.write_csv(rows, sys.stdout)
        else:
            query.write_json(rows, sys.stdout)


def report(
    job: Annotated[str | None, typer.Argument(help="A job's name or file; by default, every job.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default, reports/ in the warehouse's folder.")] = None,
    root: Root = RESULTS,
) -> None:
    """From stored answers alone, print a job's verdicts, and write its tables and figures as HTML, LaTeX and more."""
    from warehouse.report import Report

    with explained(OSError), warehouse.open(root, described=False) as connection:
        jobs = [name for (name,) in connection.sql("SELECT job FROM jobs ORDER BY job").fetchall()]
        for name in [_job_named(job, jobs)] if job else jobs:
            written = Report(connection, name)
            page = written.write((out or Folder(root).reports) / name)
            show(*written.summary(), f"Report: {page}")


def _job_named(given: str, jobs: list[str]) -> str:
    """Return the stored job that a name or a job file means."""
    name = unicodedata.normalize("NFC", given)
    if name not in jobs and Path(given).is_file():
        from orchestrator.job.file import JobFile

        file = JobFile.read(Path(given))
        name = file.run_name(limit=None) if isinstance(file.document, dict) else name
    if name not in jobs:
        raise InputError(unknown("job", name, jobs))
    return name


def export(
    what: Annotated[str, typer.Argument(metavar="VIEW", help="A view, such as answers or results, or a query.")],
    out: Annotated[Path, typer.Argument(metavar="FILE", help="A name that ends in .parquet or .csv.")],
    root: Root = RESULTS,
) -> None:
    """Write a view or a query's rows to a file."""
    with explained(duckdb.Error, OSError), warehouse.open(root) as connection:
        if out.suffix not in (".parquet", ".csv"):
            raise InputError(f"{out}: expected a name that ends in .parquet or .csv")
        is_view = what.replace(".", "_").isidentifier()
        query.export(query.select(connection, f"FROM {what}" if is_view else what), out)
    show(f"Wrote {out}")
