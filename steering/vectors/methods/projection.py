"""A picture of a concept: its tokens' states on their first two principal components, at every layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from steering.vectors.methods import Activations
from steering.vectors.recipe import Recipe


@dataclass(frozen=True)
class Projection(Recipe):
    def derive(self, layers: Sequence[Activations]) -> list[dict[str, Any]]:
        from sklearn.decomposition import PCA

        return [
            {"layer": number, "sentence": self.sentences[n].text, "token": token, "is_anchor": anchor, "x": x, "y": y}
            for number, layer in enumerate(layers)
            for n, token, anchor, (x, y) in zip(
                layer.sentence.tolist(),
                layer.tokens,
                layer.is_anchor.tolist(),
                PCA(2, svd_solver="full").fit_transform(layer.states).tolist(),
                strict=True,
            )
        ]
