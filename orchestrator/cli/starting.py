"""Commands for before a sweep: start a job, try a vector, check a model."""

import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.terminal import FAILURES, explained, show
from steering.errors import InputError, SampleError
from steering.framing import Framing
from warehouse.display import Grid
from warehouse.folder import commit

MODEL_HELP = "A hub id, a folder or a catalogue name; or a job, to use its first model."
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A key of the model, as in processor.do_resize=false."),
]


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write; by default, here.")] = Path(),
    slurm: Annotated[bool, typer.Option("--slurm", help="Also write a script for sbatch.")] = False,
) -> None:
    """Write a commented job, with a small concept, dataset and schema."""
    from orchestrator.cli.starter import files

    with explained(OSError):
        made = {folder / name: data for name, data in files(slurm).items()}
        for path in made:
            if path.exists():
                raise InputError(f"{path} exists already, so nothing was written; name a new folder")
        for path, data in made.items():
            commit(path, data)
    show(f"Wrote {folder / 'job.yaml'} and its files. Edit them, and then check, plan and submit that job.")


def schema() -> None:
    """Print the JSON Schema of job files, for an editor."""
    from orchestrator.cli.json_schema import job_schema

    print(json.dumps(job_schema(), indent=1))


def try_out(
    question: Annotated[str, typer.Option(help="What to ask.")],
    concept: Annotated[str, typer.Option(help="A built-in one, one of the job's, or a file of sentences or a vector.")],
    layer: Annotated[int, typer.Option(help="The block whose output is steered, counted from 0.")],
    image: Annotated[list[Path] | None, typer.Option(exists=True, help="It may be repeated, or left out.")] = None,
    alphas: Annotated[str, typer.Option(help="With commas between them.")] = "0.25,0.5,1",
    relative: Annotated[bool, typer.Option("--relative", help="Alphas are shares of the residual norm.")] = False,
    target: Annotated[str, typer.Option(help="text, image, both, question, last, reply or all.")] = "both",
    method: Annotated[str, typer.Option(help="mean_shift, probe, pca, or module:function.")] = "mean_shift",
    span: Annotated[str, typer.Option(help="How many layers are steered, or all.")] = "1",
    operation: Annotated[str, typer.Option(help="add, replace, ablate or clamp.")] = "add",
    keep_norm: Annotated[bool, typer.Option("--keep-norm", help="Scale steered states back.")] = False,
    system: Annotated[str, typer.Option(help="A system prompt.")] = "",
    prefill: Annotated[str, typer.Option(help="Text with which the reply begins.")] = "",
    chat: Annotated[bool, typer.Option(help="Without it, the model continues the bare question.")] = True,
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = "quickstart",
    settings: Settings = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 20,
) -> None:
    """Ask one question under a few alphas, and show the replies and the steered tokens. Nothing is stored."""
    from orchestrator.cli import unsaved
    from orchestrator.run import trial
    from workers.engine import Request

    _quiet_loading()
    with explained(SampleError, OSError):
        images = tuple(path.read_bytes() for path in image or ())
        if images and not chat:
            raise InputError("an image needs the model's own template, so leave out --no-chat")
        framing = Framing(chat, system.strip(), prefill.strip())
        request = Request(0, images, question, max_new_tokens, edits=[], fixed=True, framing=framing)
        strengths = _numbers(alphas)
        job, subject = unsaved.resolve_model(model, settings or (), concept)
        manner = {"span": int(span) if span.isdecimal() else span, "operation": operation, "keep_norm": keep_norm}
        place = {"layers": [layer], "alphas": strengths, "targets": [target], "relative": relative}
        steering = unsaved.steering_of(job, subject, concept, method, place | manner)
        show(*job.file.notes, *trial.run(subject, steering, strengths, request))


def check(model: Annotated[str, typer.Argument(help=MODEL_HELP)], settings: Settings = None) -> None:
    """Verify a model on this machine: masks, alpha 0, `fork` against `reference`, and speed."""
    from orchestrator.cli.unsaved import resolve_model

    _quiet_loading()
    with explained(SampleError):
        _, subject = resolve_model(model, ["dtype=float32", *(settings or ())])
        setup = subject.setup
        from workers import checkup

        findings = list(checkup.check(setup))
    verdicts = {True: "ok", False: "FAILED", None: "-"}
    rows = [[finding.check, verdicts[finding.passed], finding.detail] for finding in findings]
    show(Grid(("check", "result", "detail"), rows, f"{setup.checkpoint.name} on {setup.device}, in {setup.dtype}"))
    if any(finding.passed is False for finding in findings):
        raise typer.Exit(FAILURES)


def _numbers(text: str) -> list[float]:
    with suppress(ValueError):
        numbers = [float(word) for word in text.replace(",", " ").split()]
        if numbers and all(map(math.isfinite, numbers)):
            return numbers
    raise InputError(f"--alphas {text}: expected numbers, such as -0.5,0.5,1")


def _quiet_loading() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not os.isatty(2):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
