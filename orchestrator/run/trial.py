"""One question under a few alphas, in this process: a look before a sweep."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.text import Text

from orchestrator.job.resolved import Subject
from orchestrator.run.preflight import stored_artifacts
from orchestrator.studies.cells import Cell, Steering
from steering.datasets.samples import spaced
from steering.errors import InputError
from steering.models.targets import REPLY_TARGETS
from warehouse.display import Grid, plain
from workers.engine import Request
from workers.worker import Worker

STEERED = "bold black on yellow"


def run(subject: Subject, steering: Steering, alphas: Sequence[float], request: Request) -> list[Text | Grid]:
    """Return the prompt with its steered tokens marked, and the replies side by side."""
    request = replace(request, text=spaced(subject.spec.prefix.strip(), request.text))
    prompt = _marked_prompt(subject, request, steering.target)

    worker = Worker()
    with tempfile.TemporaryDirectory() as folder:
        store = stored_artifacts(Path(folder))
        for recipe in steering.recipes:
            [directions] = worker.extract([recipe], subject.setup.device)
            store.keep_vector(recipe, directions)
        store.keep_relative_vectors([steering])
        edits: Any = [store.edit(Cell(subject.setup, replace(steering, alpha=alpha))) for alpha in alphas]
    replies = worker.answer(subject.setup, [replace(request, edits=[None, *edits])]).replies

    said = [row["reply"] if row["error"] is None else f"failed: {row['error']}" for row in replies.to_pylist()]
    header = ["baseline", *(f"alpha {alpha:g}" for alpha in alphas)]
    title = f"{steering.concept} by {steering.recipe.method}, at layer {steering.layer} of {subject.name}"
    generated = ", and all that are generated" if steering.target in REPLY_TARGETS else ""
    heading = Text(f"The target '{steering.target}' steers the tokens in \u27e6 \u27e7{generated}:", "bold")
    return [heading, prompt, Text(), Grid(header, [said], title)]


def _marked_prompt(subject: Subject, request: Request, target: str) -> Text:
    from steering.models.preprocessor import Preprocessor

    preprocessor = Preprocessor.load(subject.setup.checkpoint, subject.setup.processor)
    if request.images and preprocessor.family.images == "never":
        raise InputError(f"{subject.name} reads only text")
    if not request.images and preprocessor.family.images == "always":
        raise InputError(f"{subject.name} needs an --image")
    prompt = preprocessor.prompt(request.images, request.text, request.max_new_tokens, request.framing)
    tokens = zip(prompt.tokens.select(target), prompt.tokens.is_image, prompt.inputs["input_ids"][0], strict=True)
    shown = Text()
    for (is_steered, is_image), stretch in groupby(tokens, lambda token: token[:2]):
        ids = [number for _, _, number in stretch]
        words = f"<image: {len(ids)} tokens>" if is_image else preprocessor.tokenizer.decode(ids)
        if is_steered:
            shown.append(plain(f"\u27e6{words}\u27e7").plain, STEERED)
        else:
            shown.append(plain(words).plain)
    return shown
