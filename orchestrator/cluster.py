"""Ray: start a private local cluster or join one, and place workers on it."""

import logging
import math
import os
import secrets
import site
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from steering.errors import InputError
from workers import hardware
from workers.worker import Worker

CORES_PER_GPU = 8  # for preparing images
BYTES_PER_CPU_WORKER = 5 << 30  # besides its weights
# Ray reads these when it is imported. By default it reports usage and listens on a routable address.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def private_ray() -> Iterator[str]:
    """Run a Ray that listens on loopback alone, asks for a token and contacts nobody. Yield where to find it."""
    # A short path, since Ray puts sockets under it and hangs if their names are too long.
    with tempfile.TemporaryDirectory(prefix="steer-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        token = Path(folder) / "token"
        token.touch(0o600)
        token.write_text(secrets.token_hex(32))
        # Without this file in its home, the dashboard asks cloud metadata addresses which cloud it is on.
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        with patch.dict(os.environ, QUIET | LOOPBACK | {"RAY_AUTH_TOKEN_PATH": str(token)}):
            os.environ.pop("RAY_AUTH_TOKEN", None)
            import ray

            for_workers = {"env_vars": {"HOME": str(Path.home())}}  # They need the Hugging Face cache and token.
            try:
                with patch.dict(os.environ, HOME=folder, PYTHONUSERBASE=site.getuserbase()):
                    context = ray.init(
                        "local", runtime_env=for_workers, _temp_dir=folder, num_cpus=_allotted_cpus(), **OPTIONS
                    )
                yield f"Ray dashboard: http://{context.dashboard_url} (its token is in {token})"
            finally:
                ray.shutdown()


def _allotted_cpus() -> int | None:
    """Under Slurm or taskset, Ray would count the whole machine. Otherwise it counts well, in containers too."""
    cores = len(os.sched_getaffinity(0))
    allotted = min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)))
    return None if allotted == os.cpu_count() else allotted


@contextmanager
def joined_ray(address: str) -> Iterator[str]:
    with patch.dict(os.environ, QUIET):
        import ray

        try:
            context = ray.init(address, **OPTIONS)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join Ray at {address}: {error}") from error
        try:
            yield f"Joined Ray at {address}. Dashboard: http://{context.dashboard_url}"
        finally:
            ray.shutdown()


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    gpus: int
    memory: float


def place(nodes: Sequence[Node], gpus: int, weight_bytes: int, wanted: int | None) -> list[tuple[Node, float]]:
    """Return a node and a share of its CPUs for each worker, which needs this many GPUs."""
    if gpus:
        hosts = [node for node in nodes for _ in range(node.gpus // gpus)]
        if len(hosts) < (wanted or 1):
            raise InputError(f"the job needs {wanted or 1} worker(s) of {gpus} GPU(s), and Ray can hold {len(hosts)}")
        return [(node, gpus * min(node.cpus // node.gpus, CORES_PER_GPU)) for node in hosts[:wanted]]
    if not (nodes := [node for node in nodes if node.cpus]):
        raise InputError("no node of this Ray cluster has a CPU to give")
    if wanted:
        hosts = [nodes[number % len(nodes)] for number in range(wanted)]
    else:
        hosts = [node for node in nodes for _ in range(_cpu_workers(node, weight_bytes))]
    # Ray takes whole CPUs, or a fraction of one.
    return [(node, int(share := node.cpus / hosts.count(node)) or int(share * 100) / 100) for node in hosts]


def _cpu_workers(node: Node, weight_bytes: int) -> int:
    """As many as memory holds, up to one a core: threads of one process would wait while Python runs."""
    fit = max(1, node.memory // (weight_bytes + BYTES_PER_CPU_WORKER))
    return max(1, int(node.cpus // math.ceil(node.cpus / fit)))


class Cluster(ExitStack):
    """Starts or joins Ray only when something needs it."""

    def __init__(self, address: str | None, workers: int | None, say: Callable[[str], None]) -> None:
        super().__init__()
        self.address, self.workers, self.say = address, workers, say
        self.worker_class: type = Worker
        self.connected = False

    def _ray(self) -> Any:
        if not self.connected:
            self.say(self.enter_context(joined_ray(self.address) if self.address else private_ray()))
            self.connected = True
        import ray

        return ray

    def hardware(self) -> hardware.Hardware:
        """Describe the machines that will run the job."""
        if not self.address:
            return hardware.detect()
        ray = self._ray()
        # The probe reserves nothing, so that it runs on a busy cluster too.
        sees_gpus = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
        node = max(self._nodes(), key=lambda node: (node.gpus, node.cpus))
        probe = ray.remote(num_cpus=0, runtime_env=sees_gpus, scheduling_strategy=_on(node))(hardware.detect)
        found: hardware.Hardware = ray.get(probe.remote())
        return found

    def start_workers(self, gpus: int, weight_bytes: int) -> list[Any]:
        actor = self._ray().remote(self.worker_class)
        # As an argument, since Ray shows a runtime environment in its dashboard and logs.
        hub = {name: os.environ[name] for name in ("HF_TOKEN", "HF_ENDPOINT") if name in os.environ}
        return [
            actor.options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=_on(node)).remote(hub)
            for node, cpus in place(self._nodes(), gpus, weight_bytes, self.workers)
        ]

    def _nodes(self) -> list[Node]:
        offers = {node["NodeID"]: node["Resources"] for node in self._ray().nodes() if node["Alive"]}
        return [Node(name, r.get("CPU", 0), int(r.get("GPU", 0)), r.get("memory", 0)) for name, r in offers.items()]


def _on(node: Node) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node.id, soft=True)
