"""Note which models' kernels torch has compiled into its cache, from which a later run gets them in seconds."""

from pathlib import Path

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir

from steering.identity import key
from steering.models.model import Model


def marker(model: Model) -> Path:
    """This file exists once the model's kernels are in the cache. It lies there too, so it goes when they do."""
    network = model.network
    kind = key("kernels", model.stack.config.to_json_string(), str(network.dtype), network.device.type)
    return Path(cache_dir()) / f"steering-{torch.__version__}-{kind:016x}"
