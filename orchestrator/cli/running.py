"""Commands that prepare or run a job."""

import platform
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import warehouse
from orchestrator.cli.reading import report
from orchestrator.cli.terminal import BAD_INPUT, FAILURES, RESULTS, Root, explained, interruptible, show, stop
from steering.errors import InputError
from warehouse import status
from warehouse.folder import Folder, StorageError, commit

RESUME = "What was finished is stored; submit the job again to go on."
REASONS_SHOWN = 5

Job = Annotated[Path, typer.Argument(help="A job file, or the name of one that ships, such as quickstart.")]
Engine = Annotated[str | None, typer.Option(help="fork, reference or vllm, in place of the job's engine.")]
Only = Annotated[list[str] | None, typer.Option(metavar="STUDY", help="Only this study, and any that it draws on.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the job, as in studies.main.layers=5..8.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only so many samples of each split.")]


def submit(
    job: Job,
    address: Annotated[str | None, typer.Option(help="Join this Ray cluster; by default a private one starts.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="By default one for each GPU, or each core.")] = None,
    patience: Annotated[float, typer.Option(min=1, help="Seconds to wait for a node, or an overdue worker.")] = 40,
    engine: Engine = None,
    only: Only = None,
    changes: Changes = None,
    limit: Limit = None,
    root: Root = RESULTS,
) -> None:
    """Run whatever of a job is not stored yet, then print its tables."""
    from orchestrator.cluster import Cluster
    from orchestrator.connection import in_ray_job
    from orchestrator.coordinator import run_job
    from orchestrator.plan import Options
    from orchestrator.progress import Display
    from orchestrator.roster import WorkerError

    display, options = Display(Console(stderr=True)), Options(engine, only or (), changes or (), limit)
    if in_ray_job():  # Ray deletes a job's working folder once it has ended.
        address, root = address or "auto", Path.home() / root
        display.say(f"The warehouse is {root}, on {platform.node()}")
    try:
        with interruptible(RESUME), explained(), Cluster(address, workers, display.say, patience) as cluster:
            coordinator = run_job(job, options, root, cluster, display)
    except (WorkerError, StorageError) as error:
        raise stop(f"error: {error}\n{RESUME}", FAILURES) from error
    planned = coordinator.plan
    display.say(f"{coordinator.tally}\n" if coordinator.crew.following else "Everything was stored already.\n")
    report(planned.name, None, root)
    if coordinator.tally.failed:
        with explained(), warehouse.open(root) as connection:
            show(status.failures(connection, planned.name))
    if unmade := list(dict.fromkeys(coordinator.supplier.failures.values())):
        raise stop("\n".join([*(f"error: {reason}" for reason in unmade[:REASONS_SHOWN]), RESUME]), FAILURES)
    if coordinator.tally.failed:
        raise typer.Exit(FAILURES)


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
                show(*forecast(planned, Folder(root), connection), *planned.notes)
        if planned.missing:
            raise planned.missing


def fetch(job: Job, only: Only = None, changes: Changes = None, limit: Limit = None, root: Root = RESULTS) -> None:
    """Download a job's models, SAEs and datasets, so that it can run where there is no network."""
    from orchestrator.downloads import Downloads
    from orchestrator.plan import Options, ready_plan
    from orchestrator.stock import Stock
    from workers.hardware import detect

    with interruptible("Fetch again to go on."), explained():
        hardware = replace(detect(), has_vllm=True)  # The job will run elsewhere.
        planned = ready_plan(job, hardware, Options(None, only or (), changes or (), limit), show)
        with warehouse.open(root, missing_ok=True, basic=True) as connection:
            stock = Stock(Folder(root), connection)
        Downloads(planned, stock).fetch(show)
    show(f"{planned.name} needs no download now." + " Its judge still needs the network." * bool(planned.spec.judge))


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
