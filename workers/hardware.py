"""What this machine offers, found without importing torch so that planning stays quick."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pynvml

from steering.errors import InputError
from workers.gpus import Gpu, visible_gpus

CPU_INFO = Path("/proc/cpuinfo")
BFLOAT16_CPU_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
KERNEL_CPU_FLAGS = {"avx2", "avx512f", "sve", *BFLOAT16_CPU_FLAGS}  # torch picks other kernels for each


@dataclass(frozen=True)
class Hardware:
    devices: dict[str, bool]  # device type -> whether it computes bfloat16 natively; the preferred one first
    has_vllm: bool = False
    why_no_gpu: str | None = None  # on a machine that seems meant to have one
    is_broken: bool = False  # whether there is a driver, and it fails

    def device(self, wanted: str) -> str:
        if wanted != "auto":
            return wanted
        if self.is_broken:
            raise InputError(f"{self.why_no_gpu}; mend the driver, or set 'device: cpu'")
        return next(iter(self.devices))

    def dtype(self, wanted: str, device: str) -> str:
        if wanted != "auto":
            return wanted
        # A job may be planned for GPUs on a machine that has none.
        return "bfloat16" if self.devices.get(device, True) else "float32"


def detect() -> Hardware:
    cpu = {"cpu": not BFLOAT16_CPU_FLAGS.isdisjoint(_cpu_info().split())}
    has_vllm = find_spec("vllm") is not None
    try:
        gpus = allotted_gpus()
    except pynvml.NVMLError as error:
        # Login nodes often have the library and no card.
        is_broken = not isinstance(error, pynvml.NVMLError_DriverNotLoaded)
        return Hardware(cpu, has_vllm, f"NVML cannot list the GPUs ({error})", is_broken)
    if not gpus:
        return Hardware(cpu, has_vllm)
    if not torch_has_cuda():
        return Hardware(cpu, has_vllm, "this build of torch cannot use the GPUs")
    return Hardware({"cuda": all(gpu.has_bfloat16 for gpu in gpus), **cpu}, has_vllm)


def torch_has_cuda() -> bool:
    return not version("torch").endswith("+cpu")


def cpu_name() -> str:
    """The model and its vector instructions, since a virtual machine may give only the make."""
    info = _cpu_info()
    models = re.findall(r"model name\s*: (.+)", info)
    name = models[0] if models else platform.machine()
    flags = sorted(KERNEL_CPU_FLAGS.intersection(info.split()))
    return f"{name} ({' '.join(flags)})" if flags else name


def _cpu_info() -> str:
    return CPU_INFO.read_text() if CPU_INFO.exists() else ""


def allotted_gpus() -> list[Gpu]:
    if "SLURM_JOB_ID" in os.environ and "CUDA_VISIBLE_DEVICES" not in os.environ:
        count = _slurm_count("GPUS_ON_NODE")
        return visible_gpus()[:count] if count else []
    return visible_gpus()


def allotment() -> dict[str, Any]:
    """What Slurm or taskset leaves this process, as `ray.init` takes it. Ray would count the whole machine."""
    allotted: dict[str, Any] = {"num_gpus": 0}
    with suppress(pynvml.NVMLError):  # `detect` reports it to a job that needs GPUs.
        allotted["num_gpus"] = len(allotted_gpus())

    cores = len(os.sched_getaffinity(0))
    cpus = min(cores, _slurm_count("CPUS_PER_TASK") or cores, _slurm_count("CPUS_ON_NODE") or cores)
    if cpus != os.cpu_count():  # Otherwise Ray counts well, in containers too.
        allotted["num_cpus"] = cpus

    megabytes = _slurm_count("MEM_PER_NODE") or _slurm_count("MEM_PER_CPU") * cpus
    if megabytes:
        allotted["_memory"] = (megabytes << 20) * 8 // 10
        allotted["object_store_memory"] = max(megabytes // 10, 80) << 20
    return allotted


def _slurm_count(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
