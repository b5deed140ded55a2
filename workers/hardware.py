"""What this machine offers, found without importing torch so that planning stays quick."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

BFLOAT16_CPU_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
BFLOAT16_CUDA_CAPABILITY = 8.0


@dataclass(frozen=True)
class Hardware:
    devices: dict[str, bool]  # device type -> whether it computes bfloat16 natively; the preferred one first
    has_vllm: bool = False

    def device(self, wanted: str) -> str:
        return next(iter(self.devices)) if wanted == "auto" else wanted

    def dtype(self, wanted: str, device: str) -> str:
        if wanted != "auto":
            return wanted
        # A job may be planned for GPUs on a machine that has none.
        return "bfloat16" if self.devices.get(device, True) else "float32"


def detect() -> Hardware:
    cpu_info = Path("/proc/cpuinfo")
    cpu = {"cpu": cpu_info.exists() and not BFLOAT16_CPU_FLAGS.isdisjoint(cpu_info.read_text().split())}
    gpus = _gpu_capabilities()
    return Hardware({"cuda": min(gpus) >= BFLOAT16_CUDA_CAPABILITY, **cpu} if gpus else cpu, bool(find_spec("vllm")))


def _gpu_capabilities() -> list[float]:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not shutil.which("nvidia-smi") or version("torch").endswith("+cpu"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    return [float(line) for line in result.stdout.split()] if result.returncode == 0 else []
