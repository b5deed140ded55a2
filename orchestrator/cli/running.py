"""Commands that prepare or run a job."""

import platform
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
    """Run whatever of a job is not stored yet, then print its results."""
    from orchestrator.cluster.connection import in_ray_job
    from orchestrator.cluster.nodes import Cluster
    from orchestrator.cluster.pool import WorkerError
    from orchestrator.run.progress import Display
    from orchestrator.run.submission import run_job
    from orchestrator.studies.plan import Options

    display = Display(Console(stderr=True))
    options = Options(engine, only or (), changes or (), limit)
    if in_ray_job():  # Ray deletes a job's working folder once it has ended.
        address = address or "auto"
        root = Path.home() / root
        display.say(f"The warehouse is {root}, on {platform.node()}")
    try:
        with interruptible(RESUME), explained(), Cluster(address, workers, display.say, patience) as cluster:
            outcome = run_job(job, options, root, cluster, display)
            with cluster.closing_meanwhile():
                display.say(f"{outcome.tally}\n" if outcome.had_work else "Everything was stored already.\n")
                report(outcome.name, None, root)
    except (WorkerError, StorageError) as error:
        raise stop(f"error: {error}\n{RESUME}", FAILURES) from error
    if outcome.tally.failed:
        with explained(), warehouse.open(root, described=False) as connection:
            show(status.failures(connection, outcome.name))
    if outcome.omitted:
        errors = [f"error: {reason}" for reason in outcome.omitted[:REASONS_SHOWN]]
        raise stop("\n".join([*errors, RESUME]), FAILURES)
    if outcome.tally.failed:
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
    from orchestrator.run.dry_run import dry_run
    from orchestrator.run.preflight import check_judge
    from orchestrator.studies.plan import Options, make_plan
    from workers.hardware import detect

    with explained():
        planned = make_plan(job, detect(), Options(engine, only or (), changes or (), limit))
        if planned.experiments:
            with warehouse.open(root, missing_ok=True, described=False) as connection:
                show(*dry_run(planned, Folder(root), connection), *planned.notes)
        if planned.missing:
            raise planned.missing
        check_judge(planned, root, show)


def fetch(job: Job, only: Only = None, changes: Changes = None, limit: Limit = None, root: Root = RESULTS) -> None:
    """Download a job's models, SAEs and datasets, so that it can run where there is no network."""
    from orchestrator.run.downloads import Downloads
    from orchestrator.run.preflight import ready_plan, stored_artifacts
    from orchestrator.studies.plan import Options
    from workers.hardware import Hardware

    with interruptible("Fetch again to go on."), explained():
        hardware = Hardware({"cpu": True}, has_vllm=True)  # The job will run elsewhere.
        planned = ready_plan(job, hardware, Options(None, only or (), changes or (), limit), root, show)
        Downloads(planned, stored_artifacts(root)).fetch(show)
    show(f"{planned.name} needs no download now.")
    if planned.spec.judge:
        show("Its judge still needs the network.")


def instructions(
    definition: Annotated[str, typer.Argument(help="What the model should attend to, in a phrase.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    model: Annotated[str, typer.Option(help="The LLM that writes them.")] = "gpt-6-luna",
    url: Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint; by default OpenAI's.")] = None,
    key_variable: Annotated[str | None, typer.Option(help="The environment variable that holds its key.")] = None,
) -> None:
    """Have an LLM write the prompting baseline's 96 instructions for a new concept."""
    import asyncio

    from pydantic import ValidationError

    from orchestrator.job.schema import LlmSpec
    from orchestrator.llm.client import CallError, check_model
    from orchestrator.llm.instructions import write_instructions

    given = {"model": model, "url": url, "key_variable": key_variable}
    try:
        spec = LlmSpec.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        raise stop(f"error: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}", BAD_INPUT) from error
    with explained(OSError):
        if out.exists():
            raise InputError(f"{out} exists already")
        if out.suffix != ".csv":
            raise InputError(f"{out}: expected a name that ends in .csv")
        warning = check_model(spec)
        if warning:
            show(warning, stderr=True)
        try:
            commit(out, asyncio.run(write_instructions(definition, spec)).encode())
        except CallError as error:
            raise stop(f"error: {error}", FAILURES) from error
    show(f"Wrote {out}. Name it in a job under the concept's 'instructions'.")
