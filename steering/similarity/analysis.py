"""From each condition's choices to embeddings and their alignments, as rows for the warehouse."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from steering.similarity.embedding import COMPARED, descend, fit, procrustes
from steering.similarity.items import Space
from steering.similarity.triplets import Triplets


@dataclass(frozen=True)
class Condition:
    labels: dict[str, Any]  # with its name under "condition"
    choices: Sequence[object]  # 0 or 1 for each evaluation triplet; None where the reply names neither option, or both


@dataclass(frozen=True)
class Settings:
    dimensions: int
    restarts: int
    resamples: int
    seed: int


@threadpool_limits.wrap(1)  # The matrices are tiny, and threads would only get in each other's way.
def analyse(
    triplets: Triplets, conditions: list[Condition], references: dict[str, Space], settings: Settings
) -> dict[str, list[dict[str, Any]]]:
    things = triplets.things
    fits = []
    points = []
    asked = triplets.rows[triplets.splits["test"].start :][: len(conditions[0].choices)]
    # All conditions are resampled alike, since they judged the same triplets.
    draws = np.random.default_rng(settings.seed).multinomial(
        len(asked), [1 / len(asked)] * len(asked), settings.resamples
    )
    spaces: dict[str, Space] = {}  # the fit, and then each resample's
    for position, condition in enumerate(conditions):
        named = np.array([choice is not None for choice in condition.choices])
        second = np.array([choice == 1 for choice in condition.choices])
        judgments = np.where(second[:, None], asked[:, [0, 2, 1]], asked)[named]
        row = condition.labels | {"position": position, "judgments": len(judgments), "size": len(asked)}
        fits.append(row)
        if len(judgments) >= len(things):
            found = fit(judgments, len(things), settings.dimensions, settings.restarts, settings.seed)
            row |= {"held_out_accuracy": 100 * found.held_out_accuracy, "variance": found.variance}
            again = [descend(found.space, judgments, 1.0 * times[named])[1] for times in draws]
            name = condition.labels["condition"]
            spaces[name] = np.stack([found.space, *again])[..., :COMPARED]
            points += [
                {"condition": name, "item": thing.name, "kind": thing.kind, "size": thing.size, "x": x, "y": y}
                for thing, (x, y) in zip(things, spaces[name][0].tolist(), strict=True)
            ]
    others = [*(row["condition"] for row in fits), *references]
    alignments = [
        {"condition": a, "other": b, "other_position": others.index(b), "is_reference": b in references}
        | _interval(procrustes(spaces[a], (spaces | references)[b]))
        for a, b in product(spaces, [*spaces, *references])
    ]
    return {"fits": fits, "embeddings": points, "alignments": alignments}


def _interval(r2: Space) -> dict[str, float]:
    """A resample has fewer distinct judgments, so it aligns worse. Only the resamples' spread is used."""
    low, middle, high = np.percentile(r2[1:], [2.5, 50, 97.5])
    return {"r2": r2[0], "ci_low": max(0, r2[0] + low - middle), "ci_high": min(1, r2[0] + high - middle)}
