"""The command line. Each command imports what it needs, so that the quick ones start quickly."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import duckdb
import typer
from rich.console import Console

import warehouse
from steering.errors import InputError, unknown
from warehouse import query, status
from warehouse.display import Grid, plain
from warehouse.folder import Folder, commit

FAILURES, BAD_INPUT, INTERRUPTED = 1, 2, 130
RESUME = "What was finished is stored; submit the job again to go on."
REASONS_SHOWN = 5
RESULTS = Path("results")

app = typer.Typer(
    help="Sweep activation steering over layers and strengths, and query every answer in SQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Job = Annotated[Path, typer.Argument(help="A job file, or the name of one that ships, such as quickstart.")]
Root = Annotated[Path, typer.Option("--warehouse", help="The folder that holds warehouse.duckdb.")]
Engine = Annotated[str | None, typer.Option(help="fork, reference or vllm, in place of the job's engine.")]
Only = Annotated[list[str] | None, typer.Option(metavar="STUDY", help="Only this study, and any that it draws on.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the job, as in studies.main.layers=5..8.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only so many samples of each split.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def show(*items: Grid | str, stderr: bool = False) -> None:
    # In a pipe nothing is folded, so that each row stays one line.
    console = Console(stderr=stderr, width=None if sys.stdout.isatty() else 10_000)
    for item in items:
        console.print(plain(item) if isinstance(item, str) else item, soft_wrap=isinstance(item, str))


def stop(message: str, code: int) -> typer.Exit:
    show(message, stderr=True)
    return typer.Exit(code)


@contextmanager
def explained(*also: type[Exception]) -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (InputError, warehouse.WarehouseError, *also)
    try:
        yield
    except expected as error:
        raise stop(f"error: {error}", BAD_INPUT) from error


@app.command()
def submit(
    job: Job,
    address: Annotated[str | None, typer.Option(help="Join this Ray cluster; by default a private one starts.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="By default one for each GPU, or each core.")] = None,
    engine: Engine = None,
    only: Only = None,
    changes: Changes = None,
    limit: Limit = None,
    root: Root = RESULTS,
) -> None:
    """Run whatever of a job is not stored yet, then print its tables."""
    import asyncio

    from orchestrator.cluster import Cluster
    from orchestrator.coordinator import Coordinator
    from orchestrator.crew import WorkerError
    from orchestrator.plan import Options, make_plan
    from orchestrator.progress import Display
    from warehouse.writer import writing

    display, options = Display(Console(stderr=True)), Options(engine, only or (), changes or (), limit)
    try:
        with explained(), Cluster(address, workers, display.say) as cluster:
            planned = make_plan(job, hardware := cluster.hardware(), options)
            if planned.unfetched and not planned.missing:
                display.say(f"Fetching {', '.join(planned.unfetched)}")
                planned = make_plan(job, hardware, options, fetch=True)
            if planned.missing:
                raise planned.missing
            with writing(root) as writer:
                coordinator = Coordinator(planned, writer, cluster, display)
                asyncio.run(coordinator.run())
    except KeyboardInterrupt as error:
        raise stop(f"Interrupted. {RESUME}", INTERRUPTED) from error
    except WorkerError as error:
        raise stop(f"error: {error}\n{RESUME}", FAILURES) from error
    display.say(f"{coordinator.tally}\n" if coordinator.crew.actors else "Everything was stored already.\n")
    report(planned.name, None, root)
    if coordinator.tally.failed:
        with explained(), warehouse.open(root) as connection:
            show(status.failures(connection, planned.name))
    if unmade := list(dict.fromkeys(coordinator.supplier.failures.values())):
        raise stop("\n".join([*(f"error: {reason}" for reason in unmade[:REASONS_SHOWN]), RESUME]), FAILURES)
    if coordinator.tally.failed:
        raise typer.Exit(FAILURES)


@app.command()
def plan(
    job: Job,
    engine: Engine = None,
    only: Only = None,
    changes: Changes = None,
    limit: Limit = None,
    root: Root = RESULTS,
) -> None:
    """Check a job, and count what is requested, stored, and still to run and download. No model runs."""
    from orchestrator.forecast import forecast
    from orchestrator.plan import Options, make_plan
    from workers.hardware import detect

    with explained():
        planned = make_plan(job, detect(), Options(engine, only or (), changes or (), limit))
        if planned.experiments:
            with warehouse.open(root, missing_ok=True, basic=True) as connection:
                show(*forecast(planned, Folder(root), connection))
        if planned.missing:
            raise planned.missing


@app.command()
def instructions(
    definition: Annotated[str, typer.Argument(help="What the model should attend to, in a phrase.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    model: Annotated[str, typer.Option(help="The LLM that writes them.")] = "gpt-4o",
    url: Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint; by default OpenAI's.")] = None,
    key_variable: Annotated[str | None, typer.Option(help="The environment variable that holds its key.")] = None,
) -> None:
    """Have an LLM write the prompting baseline's 96 instructions for a new concept."""
    import asyncio

    from pydantic import ValidationError

    from orchestrator.instructions import write_instructions
    from orchestrator.llm import CallError
    from orchestrator.schema import LlmSpec

    given = {"model": model, "url": url, "key_variable": key_variable}
    try:
        spec = LlmSpec.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        raise stop(f"error: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}", BAD_INPUT) from error
    with explained(OSError):
        if out.exists() or out.suffix != ".csv":
            raise InputError(f"{out} exists already" if out.exists() else f"{out}: expected a name that ends in .csv")
        try:
            commit(out, asyncio.run(write_instructions(definition, spec)).encode())
        except CallError as error:
            raise stop(f"error: {error}", FAILURES) from error
    show(f"Wrote {out}. Name it in a job under the concept's 'instructions'.")


@app.command("status")
def show_status(root: Root = RESULTS) -> None:
    """Show the progress, throughput and failures of running and past jobs."""
    with explained(), warehouse.open(root) as connection:
        show(status.runs(connection, status.is_being_written(Folder(root))))
        if (failures := status.failures(connection)).rows:
            show(failures)


@app.command()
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
        else:
            (query.write_csv if style == Format.csv else query.write_json)(rows, sys.stdout)


@app.command()
def report(
    job: Annotated[str | None, typer.Argument(help="A job's name; by default, every job.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default, reports/ in the warehouse's folder.")] = None,
    root: Root = RESULTS,
) -> None:
    """From stored answers alone, print a job's tables, and write them with its figures as HTML, LaTeX and more."""
    from warehouse.report import Report

    with explained(OSError), warehouse.open(root) as connection:
        jobs = [name for (name,) in connection.sql("SELECT job FROM jobs ORDER BY job").fetchall()]
        if job and job not in jobs:
            raise InputError(unknown("job", job, jobs))
        for name in [job] if job else jobs:
            show(*(each := Report(connection, name)).summary())
            show(f"Report: {each.write((out or Folder(root).reports) / name)}")


@app.command()
def export(
    what: Annotated[str, typer.Argument(metavar="VIEW", help="A view, such as answers or results, or a query.")],
    out: Annotated[Path, typer.Argument(metavar="FILE", help="A name that ends in .parquet or .csv.")],
    root: Root = RESULTS,
) -> None:
    """Write a view or a query's rows to a file."""
    with explained(duckdb.Error, OSError), warehouse.open(root) as connection:
        if out.suffix not in (".parquet", ".csv"):
            raise InputError(f"{out}: expected a name that ends in .parquet or .csv")
        query.export(query.select(connection, f"FROM {what}" if what.replace(".", "_").isidentifier() else what), out)
    show(f"Wrote {out}")
