"""One question under a few alphas, in this process: a look before a sweep."""

from collections.abc import Sequence
from itertools import groupby

from rich.text import Text

from orchestrator.cells import Steering
from orchestrator.materials import Subject
from steering.errors import InputError
from steering.methods import Floats
from steering.methods.gauge import Gauge, rescaled
from steering.methods.imported import ImportedRecipe
from steering.samples import spaced
from steering.vectors import Recipe
from warehouse.display import Grid, plain
from workers.edits import Steer
from workers.engine import Request
from workers.worker import Worker

STEERED = "bold black on yellow"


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
