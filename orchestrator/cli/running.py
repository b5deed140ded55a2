"""Commands that prepare or run a job."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import warehouse
from orchestrator.cli.reading import report
from orchestrator.cli.terminal import BAD_INPUT, FAILURES, INTERRUPTED, RESULTS, Root, explained, show, stop
from steering.errors import InputError
from warehouse import status
from warehouse.folder import Folder, commit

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
