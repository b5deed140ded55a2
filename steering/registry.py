"""Names for the parts of an experiment, imported only when used so that planning stays light."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from steering.errors import InputError, unknown


@dataclass(frozen=True)
class Registry:
    what: str
    entries: dict[str, str]  # name -> "module:attribute"

    def check(self, name: str) -> str:
        if name not in self.entries:
            raise InputError(unknown(self.what, name, self.entries))
        return name

    def load(self, name: str) -> Any:
        return resolve_name(self.entries[self.check(name)])


FAMILIES = Registry(
    "model type",
    {
        "idefics3": "steering.models.families.idefics3:FAMILY",
        "smolvlm": "steering.models.families.idefics3:SECOND",
        "paligemma": "steering.models.families.paligemma:FAMILY",
        "gemma3": "steering.models.families.chat:GEMMA3",
        "llava": "steering.models.families.chat:LLAVA",
        "qwen2_5_vl": "steering.models.families.chat:QWEN",
        "qwen3_vl": "steering.models.families.chat:QWEN",
        "llama": "steering.models.families.causal:FAMILY",
        "gemma2": "steering.models.families.causal:FAMILY",
        "qwen3": "steering.models.families.causal:FAMILY",
        "gpt2": "steering.models.families.causal:OTHER",
        "gpt_neox": "steering.models.families.causal:OTHER",
        "other text": "steering.models.families.causal:OTHER",
        "other image-text": "steering.models.families.chat:OTHER",
    },
)
TARGETS = Registry(
    "target",
    {
        "text": "steering.models.targets:text",
        "image": "steering.models.targets:image",
        "both": "steering.models.targets:both",
        "question": "steering.models.targets:question",
        "last": "steering.models.targets:last",
        "reply": "steering.models.targets:last",
        "all": "steering.models.targets:every",
    },
)
METHODS = Registry(
    "method",
    {
        "mean_shift": "steering.vectors.methods.mean_shift:direction",
        "probe": "steering.vectors.methods.probe:direction",
        "pca": "steering.vectors.methods.pca:direction",
    },
)
SAE_FORMATS = Registry(
    "SAE format", {name: f"steering.vectors.saes.{name}:FORMAT" for name in ("gemmascope", "llamascope", "saelens")}
)
BENCHMARKS = """cv_count cv_relation cv_depth cv_distance whatsup_a whatsup_b blink_localization clevr super_clevr
    vqav2 coco_captions docvqa_layout docvqa_number chartqa vtabfact""".split()  # noqa: SIM905
SOURCES = Registry(
    "source",
    {
        "file": "steering.datasets.file:read",
        "hub": "steering.datasets.hub:read",
        "counting_scenes": "steering.datasets.scenes:counting",
        "left_right_scenes": "steering.datasets.scenes:left_right",
        "spatial_scenes": "steering.datasets.scenes:spatial",
        **{name: f"steering.catalogue.datasets:{name}" for name in BENCHMARKS},
    },
)
METRICS = Registry(
    "metric",
    {
        "choice": "steering.metrics.choice:METRIC",
        "number": "steering.metrics.number:METRIC",
        "exact": "steering.metrics.exact:METRIC",
        "opening": "steering.metrics.opening:METRIC",
        "vqa": "steering.metrics.vqa:METRIC",
        "anls": "steering.metrics.anls:METRIC",
        "relaxed": "steering.metrics.relaxed:METRIC",
        "cider": "steering.metrics.cider:METRIC",
        "chair": "steering.metrics.chair:METRIC",
        "likelihood": "steering.metrics.likelihood:METRIC",
        "judge": "steering.metrics.judge:METRIC",
    },
)
