"""The papers' models, with their backbones, SAEs and grids."""

from typing import Any

from steering.models.checkpoint import Checkpoint

NATURAL_ALPHAS = [0.1, 0.2, 0.4, 0.6, 0.8, 1.0]


def _alphas(unit: list[float]) -> dict[str, list[float]]:
    return {"mean_shift": NATURAL_ALPHAS, "probe": unit, "sae": unit}


def _paligemma(size: str, gemma: str, layers: str) -> dict[str, Any]:
    return {
        "path": f"google/paligemma2-{size}-mix-448",
        "backbone": f"google/gemma-2-{gemma}",
        "prefix": "answer en",
        "layers": layers,
        "alphas": _alphas([10, 20, 30, 40, 50, 60]),
        "sae": {
            "format": "gemmascope",
            "path": f"google/gemma-scope-{gemma}-pt-res",
            "neuronpedia": f"gemma-2-{gemma}/{{layer}}-gemmascope-res-16k",
        },
    }


def _gemma(size: str, saes: str, width: str) -> dict[str, Any]:
    sae = {"format": "gemmascope", "path": f"google/gemma-scope-{saes}-res", "width": width}
    return {"path": f"google/gemma-2-{size}-it", "backbone_dtype": "bfloat16", "sae": sae}


MODELS = {
    "gemma-2-9b-it": _gemma("9b", "9b-it", "16k"),
    "gemma-2-27b-it": _gemma("27b", "27b-pt", "131k"),  # Only the base model has SAEs.
    "paligemma2-3b": _paligemma("3b", "2b", "5..20") | {"prompts": {"coco_captions": "caption en"}},
    "paligemma2-10b": _paligemma("10b", "9b", "15..30"),
    "idefics3-8b": {
        "path": "HuggingFaceM4/Idefics3-8B-Llama3",
        "backbone": "meta-llama/Llama-3.1-8B-Instruct",
        "layers": "5..20",
        "alphas": _alphas([0.2, 0.4, 0.6, 0.8, 1.0, 1.2]),
        "sae": {
            "format": "llamascope",
            "path": "fnlp/Llama3_1-8B-Base-LXR-8x",
            "neuronpedia": "llama3.1-8b/{layer}-llamascope-res-32k",
        },
    },
}

# Enough to cost a job before its gated repositories are open: part of each config, and the parameters in billions.
_GEMMA_2B = {"model_type": "gemma2", "hidden_size": 2304, "num_hidden_layers": 26, "num_image_tokens": 1024}
_GEMMA_9B = _GEMMA_2B | {"hidden_size": 3584, "num_hidden_layers": 42}
_LLAMA_8B = {"model_type": "llama", "hidden_size": 4096, "num_hidden_layers": 32}
_IDEFICS = {"model_type": "idefics3", "text_config": _LLAMA_8B, "vision_config": {"image_size": 364, "patch_size": 14}}
OUTLINES: dict[str, tuple[dict[str, Any], float]] = {
    "google/paligemma2-3b-mix-448": ({"model_type": "paligemma", "text_config": _GEMMA_2B}, 3.03),
    "google/paligemma2-10b-mix-448": ({"model_type": "paligemma", "text_config": _GEMMA_9B}, 9.66),
    "HuggingFaceM4/Idefics3-8B-Llama3": (_IDEFICS, 8.46),
    "google/gemma-2-2b": (_GEMMA_2B, 2.61),
    "google/gemma-2-9b": (_GEMMA_9B, 9.24),
    "meta-llama/Llama-3.1-8B-Instruct": (_LLAMA_8B, 8.03),
    "google/gemma-2-9b-it": (_GEMMA_9B, 9.24),
    "google/gemma-2-27b-it": (_GEMMA_2B | {"hidden_size": 4608, "num_hidden_layers": 46}, 27.2),
}


def outline(repo: str) -> Checkpoint | None:
    """Return a checkpoint that can be costed but not run, if the repository is one of the papers'."""
    if repo not in OUTLINES:
        return None
    config, billions = OUTLINES[repo]
    return Checkpoint.of(repo, "", config, {"model.safetensors": int(billions * 1e9)})
