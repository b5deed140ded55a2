"""What this machine offers, found without importing torch so that planning stays quick."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

CPU_INFO = Path("/proc/cpuinfo")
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
    cpu = {"cpu": CPU_INFO.exists() and not BFLOAT16_CPU_FLAGS.isdisjoint(CPU_INFO.read_text().split())}
    gpus = list(map(float, _gpus("compute_cap")))
    return Hardware({"cuda": min(gpus) >= BFLOAT16_CUDA_CAPABILITY, **cpu} if gpus else cpu, bool(find_spec("vllm")))


def name() -> str:
    """What to call this machine's GPU, or else its CPU."""
    cpus = re.findall(r"model name\s*: (.+)", CPU_INFO.read_text()) if CPU_INFO.exists() else []
    return next(iter(_gpus("name") or cpus), platform.machine())


def allotment() -> dict[str, Any]:
    """What Slurm or taskset leaves this process, as `ray.init` takes it. Ray would count the whole machine."""
    slurm = {name.removeprefix("SLURM_"): int(value) for name, value in os.environ.items() if _is_count(name, value)}
    cores = len(os.sched_getaffinity(0))
    cpus = min(cores, slurm.get("CPUS_PER_TASK", cores), slurm.get("CPUS_ON_NODE", cores))
    allotted = {} if cpus == os.cpu_count() else {"num_cpus": cpus}  # Otherwise Ray counts well, in containers too.
    if "JOB_ID" in slurm:
        visible = re.findall(r"(?:^|,)(?:\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        allotted["num_gpus"] = len(visible) or slurm.get("GPUS_ON_NODE", 0)
    if megabytes := slurm.get("MEM_PER_NODE") or slurm.get("MEM_PER_CPU", 0) * cpus:
        allotted |= {"_memory": (megabytes << 20) * 8 // 10, "object_store_memory": max(megabytes // 10, 80) << 20}
    return allotted


def _is_count(name: str, value: str) -> bool:
    return name.startswith("SLURM_") and value.isdecimal()


def _gpus(field: str) -> list[str]:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or allotment().get("num_gpus") == 0
    if hidden or not shutil.which("nvidia-smi") or version("torch").endswith("+cpu"):
        return []
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    return result.stdout.splitlines() if result.returncode == 0 else []
