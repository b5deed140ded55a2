"""vLLM's GPU worker, with steering."""

from vllm.v1.worker.gpu_worker import Worker

from workers.vllm.injection import Injection


class SteeringWorker(Injection, Worker):
    pass
