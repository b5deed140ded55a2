"""The cluster as a run uses it: its nodes, its hardware, and new actors."""

import os
import secrets
import signal
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from orchestrator.connection import joined_ray, private_ray
from orchestrator.placement import Node, Place
from steering.errors import InputError
from workers import hardware
from workers.worker import Worker

LEAST_PATIENCE = 30  # seconds, for a node to start a process


class Cluster(ExitStack):
    """Starts or joins Ray only when something needs it."""

    def __init__(self, address: str | None, workers: int | None, say: Callable[[str], None], patience: float) -> None:
        """`patience` is how long to wait for a node that can hold a worker, and for a worker that is overdue."""
        super().__init__()
        self.address, self.workers, self.say, self.patience = address, workers, say, patience
        self.worker_class: type = Worker
        self.connected = False

    @property
    def ray(self) -> Any:
        if not self.connected:
            on_termination = signal.getsignal(signal.SIGTERM)
            self.say(self.enter_context(joined_ray(self.address) if self.address else private_ray()))
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own would exit without a word.
            self.connected = True
        import ray

        return ray

    def nodes(self) -> list[Node]:
        offers = {node["NodeID"]: node["Resources"] for node in self.ray.nodes() if node["Alive"]}
        return [Node(name, r.get("CPU", 0), int(r.get("GPU", 0)), r.get("memory", 0)) for name, r in offers.items()]

    def hardware(self) -> hardware.Hardware:
        """Describe the machines that will run the job."""
        if not self.address:
            return hardware.detect()
        # The probe reserves nothing, so that it runs on a busy cluster too.
        sees_gpus = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
        node = max(self.nodes(), key=lambda node: (node.gpus, node.cpus))
        probe = self.ray.remote(num_cpus=0, runtime_env=sees_gpus, scheduling_strategy=_on(node, soft=True))
        try:
            asked = probe(hardware.detect).options(name="describe the hardware").remote()
            found: hardware.Hardware = self.ray.get(asked, timeout=max(self.patience, LEAST_PATIENCE))
        except self.ray.exceptions.RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise InputError(f"a node could not run our code ({reason}); is this package on every node?") from error
        return found

    def start_worker(self, name: str, place: Place, gpus: int) -> Any:
        # As an argument, since Ray shows a runtime environment in its dashboard and logs.
        hub = {name: os.environ[name] for name in ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE") if name in os.environ}
        named = {"name": name, "namespace": secrets.token_hex(8)}
        placed = {"num_cpus": place.cpus, "num_gpus": gpus, "scheduling_strategy": _on(place.node, soft=False)}
        return self.ray.remote(self.worker_class).options(**named, **placed).remote(hub)


def _on(node: Node, soft: bool) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node.id, soft=soft)
