"""GPUs that are not there: a stand-in for NVML, and a way to have workers do a GPU's work on the CPU.

`python -P tests/made_up_gpus.py 80,24 submit job.yaml` runs a command as if on cards with so many GB free.
"""

import os
import sys
from types import SimpleNamespace

import pynvml

from workers import hardware
from workers.worker import Worker


def nvml_functions(gigabytes, capability=(9, 0)):
    """A card's handle is its number. A size of None is a card that does not tell its memory."""

    def memory(card):
        if gigabytes[card] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(free=int(gigabytes[card] * 1e9))

    return {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(gigabytes),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda card: f"GPU-{card}abc",
        "nvmlDeviceGetName": lambda card: f"Made-up {gigabytes[card]} GB",
        "nvmlDeviceIsMigDeviceHandle": lambda card: False,
        "nvmlDeviceGetCudaComputeCapability": lambda card: capability,
        "nvmlDeviceGetMemoryInfo": memory,
    }


def install(monkeypatch, gigabytes, **options):
    for name, function in nvml_functions(gigabytes, **options).items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setattr(hardware, "torch_has_cuda", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


class WorkerOnMadeUpGpu(Worker):
    def __init__(self, gigabytes, environment, device):
        super().__init__(environment, device)
        vars(pynvml).update(nvml_functions(gigabytes))
        self.is_redirected = False

    def run(self, method, *arguments, note):
        if not self.is_redirected:
            from steering.models.model import Model

            load = Model.load
            Model.load = lambda checkpoint, dtype, device, settings: load(checkpoint, dtype, "cpu", settings)
            self.is_redirected = True
        return super().run(method, *arguments, note=note)


def command(gigabytes):
    return [sys.executable, "-P", __file__, ",".join(map(str, gigabytes))]


def main():
    from orchestrator.cli import app
    from orchestrator.cluster import nodes

    gigabytes = [float(size) for size in sys.argv[1].split(",")]
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    vars(pynvml).update(nvml_functions(gigabytes, capability=(7, 0)))  # so old that jobs run in float32
    hardware.torch_has_cuda = lambda: True

    class OnTheseCards(WorkerOnMadeUpGpu):
        def __init__(self, environment, device):
            super().__init__(gigabytes, environment, device)

    nodes.Worker = OnTheseCards
    app(sys.argv[2:])


if __name__ == "__main__":
    main()
