"""SAE vectors, by Algorithm 1 of Gan et al.: nominate features at the anchors, judge them, and average those kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from steering.errors import AccessError
from steering.methods import Activations, Floats, unit
from steering.saes import Sae, Site
from steering.vectors import Recipe

LEAST_ANCHOR_SHARE, MOST_CONTROL_SHARE = 0.2, 0.1  # for `judge: selectivity`
SELECTIVITY = 5  # how many times as often on anchors as on control tokens

_load = lru_cache(maxsize=1)(Site.load)  # An SAE is large, and serves several concepts in a row.


@dataclass(frozen=True)
class Candidate:
    feature: int
    direction: Floats  # its decoder row, at length 1
    anchor_share: float  # of the sentences, those on whose anchor it fires
    control_share: float  # of the control tokens

    @property
    def is_selective(self) -> bool:
        often = self.anchor_share >= max(LEAST_ANCHOR_SHARE, SELECTIVITY * self.control_share)
        return often and self.control_share <= MOST_CONTROL_SHARE


@dataclass(frozen=True)
class SaeRecipe(Recipe):
    """One layer's vector, so that a wider grid keeps those that exist."""

    site: Site
    top: int  # features nominated at each anchor
    judge: str | None  # the LLM, or None for selectivity
    definition: str | None  # of the concept, as the LLM is told it

    @property
    def provenance(self) -> dict[str, Any]:
        sae = {"format": self.site.format, "revision": self.site.revision, "files": self.site.files}
        judge = {"llm": self.judge, "definition": self.definition, "neuronpedia": self.site.neuronpedia}
        settings = {"sae": sae, "layer": self.site.layer, "top": self.top, "judge": judge if self.judge else None}
        return super().provenance | settings

    def derive(self, layers: Sequence[Activations]) -> list[Candidate] | AccessError:
        try:
            return self.nominate(_load(self.site, self.backbone.checkpoint.width), layers[self.site.layer])
        except AccessError as error:  # One failed download must not cost the other layers their turn.
            return error

    def keeps(self, candidate: Candidate) -> bool:
        """The verdict where no LLM judges."""
        return candidate.is_selective

    def nominate(self, sae: Sae, layer: Activations) -> list[Candidate]:
        strengths, is_anchor, sentence = sae.strengths(layer.states), layer.is_anchor, layer.sentence
        at_anchors = np.stack([strengths[is_anchor & (sentence == n)].max(axis=0) for n in range(layer.sentences)])
        strongest = np.argsort(-at_anchors, axis=1, kind="stable")[:, : self.top]
        return [
            Candidate(
                int(feature),
                unit(sae.decoder[feature]),
                float((at_anchors[:, feature] > 0).mean()),
                float((strengths[~is_anchor, feature] > 0).mean()),
            )
            for feature in np.unique(strongest[np.take_along_axis(at_anchors, strongest, axis=1) > 0])
        ]

    def directions(self, kept: Sequence[Candidate]) -> Floats:
        """[layers, width]: zero but for this layer, and there too if no feature was kept."""
        directions = np.zeros((self.site.layer + 1, self.backbone.checkpoint.width), np.float32)
        if kept:
            directions[-1] = unit(np.mean([candidate.direction for candidate in kept], axis=0))
        return directions


@dataclass(frozen=True)
class TopFeature(SaeRecipe):
    """The one feature that is strongest, on average, at the sentences' last tokens."""

    @property
    def provenance(self) -> dict[str, Any]:
        return super().provenance | {"at": "last"}

    def keeps(self, candidate: Candidate) -> bool:
        return True

    def nominate(self, sae: Sae, layer: Activations) -> list[Candidate]:
        strengths = sae.strengths(layer.states[np.diff(layer.sentence, append=-1) != 0])
        share = float((strengths[:, feature := int(strengths.mean(axis=0).argmax())] > 0).mean())
        return [Candidate(feature, unit(sae.decoder[feature]), share, float("nan"))] if share else []
