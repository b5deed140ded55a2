"""The cluster as a run uses it: its nodes, its hardware, and new actors."""

import os
import secrets
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from orchestrator.cluster.connection import joined_ray, private_ray
from orchestrator.cluster.dashboard import JobListing
from orchestrator.cluster.placement import Node, Placement, Resources
from steering.errors import InputError
from workers import hardware
from workers.downloader import Downloader
from workers.worker import Worker

LEAST_PATIENCE = 30  # seconds, for a node to start a process
HUB_VARIABLES = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE")


class Cluster(ExitStack):
    """Starts or joins Ray only when something needs it."""

    def __init__(self, address: str | None, workers: int | None, say: Callable[[str], None], patience: float) -> None:
        """`patience` is how long to wait for a node that can hold a worker, and for a worker that is overdue."""
        super().__init__()
        self.address = address
        self.workers = workers
        self.say_to_user = say
        self.patience = patience
        self.worker_class: type = Worker
        self.connected = False
        self.job: str | None = None  # the name under which Ray's dashboard lists the run
        self.listing: JobListing | None = None

    def say(self, message: str) -> None:
        self.say_to_user(message)
        if self.listing:
            self.listing.log(message)

    @property
    def ray(self) -> Any:
        if not self.connected:
            on_termination = signal.getsignal(signal.SIGTERM)
            self.say(self.enter_context(joined_ray(self.address, self.job) if self.address else private_ray(self.job)))
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own would exit without a word.
            self.connected = True
            if self.job and not self.address:
                self.listing = JobListing(self.job)
        import ray

        return ray

    @contextmanager
    def closing_meanwhile(self) -> Iterator[None]:
        """Ray takes a second or two to end, which it may as well spend beside other work."""
        with ThreadPoolExecutor() as pool:
            closing = pool.submit(self.close)
            yield
            closing.result()

    def nodes(self) -> list[Node]:
        offers = {node["NodeID"]: node["Resources"] for node in self.ray.nodes() if node["Alive"]}
        return [
            Node(name, cpus=offer.get("CPU", 0), gpus=int(offer.get("GPU", 0)), memory=offer.get("memory", 0))
            for name, offer in offers.items()
        ]

    def hardware(self) -> hardware.Hardware:
        """Describe the machines that will run the job."""
        if not self.address:
            return hardware.detect()
        node = max(self.nodes(), key=lambda node: (node.gpus, node.cpus))
        probe = self.ray.remote(hardware.detect).options(
            name="describe the hardware",
            num_cpus=0,  # It reserves nothing, so that it runs on a busy cluster too.
            runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
            scheduling_strategy=_on(node.id, soft=True),
        )
        try:
            found: hardware.Hardware = self.ray.get(probe.remote(), timeout=max(self.patience, LEAST_PATIENCE))
        except self.ray.exceptions.RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise InputError(f"a node could not run our code ({reason}); is this package on every node?") from error
        return found

    def start_worker(self, name: str, placement: Placement, resources: Resources) -> Any:
        worker = self.ray.remote(self.worker_class).options(
            name=name,
            namespace=secrets.token_hex(8),
            num_cpus=placement.cpus,
            num_gpus=resources.gpus,
            scheduling_strategy=_on(placement.node.id, soft=False),
        )
        return worker.remote(_hub_environment(), resources.device)

    def start_downloader(self, node: str) -> Any:
        downloader = self.ray.remote(Downloader).options(
            num_cpus=0, max_concurrency=2, scheduling_strategy=_on(node, soft=False)
        )
        return downloader.remote(_hub_environment())


def _hub_environment() -> dict[str, str]:
    """Actors take this as an argument, since Ray shows a runtime environment in its dashboard and logs."""
    return {name: os.environ[name] for name in HUB_VARIABLES if name in os.environ}


def _on(node: str, soft: bool) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node, soft=soft)
