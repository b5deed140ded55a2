"""One question under a few alphas, in this process: a look before a sweep."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.text import Text

from orchestrator.cells import Steering
from orchestrator.job import JobFile
from orchestrator.materials import Materials, Subject
from orchestrator.schema import JobSpec
from orchestrator.studies.brief import VECTOR_METHODS, Brief
from steering.catalogue.models import MODELS
from steering.errors import InputError, unknown
from steering.methods import Floats
from steering.methods.gauge import Gauge, rescaled
from steering.methods.imported import IMPORTED, ImportedRecipe
from steering.plugins import is_plugin
from steering.portable import SUFFIXES
from steering.registry import TARGETS
from steering.samples import spaced
from steering.vectors import Recipe
from warehouse.display import Grid, plain
from workers.edits import Steer
from workers.engine import Request
from workers.hardware import detect
from workers.worker import Worker

STEERED = "bold black on yellow"


def materials_for(model: str, settings: Sequence[str], concept: str = "") -> tuple[Materials, Subject]:
    """`model` is a hub id, a folder or a catalogue name, or a job, whose first model and concepts are then meant."""
    is_job = JobFile.locate(Path(model)).is_file()
    bare: dict[str, Any] = {"models": {Path(model).name: {"path": model}}, "studies": {"none": {}}}
    file = JobFile.read(Path(model)) if is_job and model not in MODELS else JobFile(None, bare)
    for setting in settings:
        file.change(f"models.*.{setting}")
    if (path := Path(concept)).suffix:
        file.assign(("concepts", concept), {"vector" if path.suffix in SUFFIXES else "file": str(path.resolve())})
    spec = file.parse(JobSpec, file.named)
    materials = spec and Materials(file, spec, detect(), None, fetch=False)
    if not materials or not (subject := materials.subject(next(iter(materials.spec.models)))) or file.errors:
        raise file.error()
    return materials, subject


def steering_of(materials: Materials, subject: Subject, concept: str, method: str, layer: int, target: str) -> Steering:
    brief = Brief("try", materials, lambda _: [])
    for found in brief.concepts([concept]):
        method = method if found.sentences else IMPORTED
        if not is_plugin(method) and method not in (usable := [name for name in VECTOR_METHODS if name != "sae"]):
            raise InputError(unknown("method", method, usable))
        recipes = brief.recipes(subject, found, method, brief.steered_layers(subject, [layer]))
        if not materials.file.errors:
            return Steering(concept, recipes[layer], TARGETS.check(target), layer, 1.0)
    raise InputError("\n".join(problem.partition("studies.try.")[2] or problem for problem in materials.file.errors))


def run(
    subject: Subject, steering: Steering, alphas: Sequence[float], relative: bool, request: Request
) -> list[Text | Grid]:
    """Return the prompt with its steered tokens marked, and the replies side by side."""
    from steering.codec import Codec

    setup, worker = subject.setup, Worker()

    def made(recipe: Recipe) -> Floats:
        return recipe.derive() if isinstance(recipe, ImportedRecipe) else worker.extract([recipe], setup.device)[0]

    text, codec = spaced(subject.spec.prefix.strip(), request.text), Codec.load(setup.checkpoint, setup.processor)
    if codec.family.images == ("never" if request.images else "always"):
        raise InputError(f"{subject.name} {'reads only text' if request.images else 'needs an --image'}")
    prompt = codec.prompt(request.images, text, request.max_new_tokens)
    marked = zip(
        prompt.tokens.select(steering.target), prompt.tokens.is_image, prompt.inputs["input_ids"][0], strict=True
    )
    shown = Text()
    for (is_steered, is_image), run_of in groupby(marked, lambda token: token[:2]):
        ids = [token[2] for token in run_of]
        words = f"<image: {len(ids)} tokens>" if is_image else codec.tokenizer.decode(ids)
        shown.append(plain(f"\u27e6{words}\u27e7" if is_steered else words).plain, STEERED if is_steered else None)

    directions = made(steering.recipe)
    if relative:
        directions = rescaled(directions, made(Gauge.of(subject.itself)))
    edits = [None, *(Steer(directions[steering.layer], steering.layer, alpha, steering.target) for alpha in alphas)]
    replies = worker.answer(
        setup, [Request(0, request.images, text, request.max_new_tokens, edits, fixed=True)]
    ).replies
    said = [row["reply"] if row["error"] is None else f"failed: {row['error']}" for row in replies.to_pylist()]
    title = f"{steering.concept} by {steering.recipe.method}, at layer {steering.layer} of {subject.name}"
    heading = Text(f"The target '{steering.target}' steers the tokens in \u27e6 \u27e7:", "bold")
    return [heading, shown, Text(), Grid(["baseline", *(f"alpha {alpha:g}" for alpha in alphas)], [said], title)]
