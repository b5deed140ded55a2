"""vLLM's CPU worker, with steering. Importing it patches torch, so it has a module to itself."""

from vllm.v1.worker.cpu_worker import CPUWorker

from workers.vllm.injection import Injection


class SteeringWorker(Injection, CPUWorker):
    pass
