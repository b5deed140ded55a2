"""SAE vectors, by Algorithm 1 of Gan et al.: nominate features at the anchors, judge them, and average those kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from steering.hub import HubFiles
from steering.vectors.methods import Activations, Floats, unit
from steering.vectors.recipe import Recipe
from steering.vectors.saes import Sae, Site

# For `judge: selectivity`
LEAST_ANCHOR_SHARE = 0.2
MOST_CONTROL_SHARE = 0.1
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

    @property
    def downloads(self) -> tuple[HubFiles, ...]:
        sae = self.site.hub_files
        return (*super().downloads, sae) if sae else super().downloads

    def derive(self, layers: Sequence[Activations]) -> list[Candidate]:
        """Return the features for the judge. `directions` makes the vector from those that it keeps."""
        sae = _load(self.site, self.backbone.checkpoint.width)
        return self.nominate(sae, layers[self.site.layer])

    def keeps(self, candidate: Candidate) -> bool:
        """The verdict where no LLM judges."""
        return candidate.is_selective

    def nominate(self, sae: Sae, layer: Activations) -> list[Candidate]:
        strengths = sae.strengths(layer.states)
        anchors = [layer.is_anchor & (layer.sentence == number) for number in range(layer.sentences)]
        # [sentences, features]. Without a BOS, an anchor that opens its sentence is not read.
        at_anchors = np.stack([strengths[anchor].max(axis=0) for anchor in anchors if anchor.any()])
        strongest = np.argsort(-at_anchors, axis=1, kind="stable")[:, : self.top]
        fires = np.take_along_axis(at_anchors, strongest, axis=1) > 0
        return [
            Candidate(
                feature=int(feature),
                direction=unit(sae.decoder[feature]),
                anchor_share=float((at_anchors[:, feature] > 0).mean()),
                control_share=float((strengths[~layer.is_anchor, feature] > 0).mean()),
            )
            for feature in np.unique(strongest[fires])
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
        is_last = np.diff(layer.sentence, append=-1) != 0
        strengths = sae.strengths(layer.states[is_last])
        feature = int(strengths.mean(axis=0).argmax())
        share = float((strengths[:, feature] > 0).mean())
        return [Candidate(feature, unit(sae.decoder[feature]), share, float("nan"))] if share else []
