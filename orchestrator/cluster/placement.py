"""Where workers fit on a cluster's nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

CORES_PER_GPU = 8  # for preparing images
BYTES_PER_CPU_WORKER = 5 << 30  # besides its weights, to work at full speed
LEAST_BYTES_PER_WORKER = 512 << 20


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    gpus: int
    memory: float


@dataclass(frozen=True)
class Resources:
    """What one worker takes, and how many are wanted if not as many as fit."""

    gpus: int
    weight_bytes: int
    workers: int | None = None
    least_gpu_bytes: int = 0  # that must be free to hold the job's smallest model
    most_gpu_bytes: int = 0  # and its largest

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def __str__(self) -> str:
        return f"{self.gpus} GPU(s)" if self.gpus else f"a CPU and {self.weight_bytes / 1e9:.1f} GB for its weights"


@dataclass(frozen=True)
class Placement:
    node: Node
    cpus: float


def placements(nodes: Sequence[Node], resources: Resources) -> list[Placement]:
    """Lay out the wanted workers, or as many of them as fit."""
    if resources.gpus:
        hosts = [node for node in nodes for _ in range(node.gpus // resources.gpus)][: resources.workers]
        return [Placement(node, resources.gpus * min(node.cpus // node.gpus, CORES_PER_GPU)) for node in hosts]
    by_node = [[node] * _cpu_workers(node, resources) for node in nodes]
    in_turn = chain.from_iterable(zip_longest(*by_node))
    hosts = [node for node in in_turn if node][: resources.workers]
    return [Placement(node, _as_ray_takes(node.cpus / hosts.count(node))) for node in hosts]


def _as_ray_takes(cpus: float) -> float:
    """Ray takes whole CPUs, or a fraction of one."""
    return int(cpus) or int(cpus * 100) / 100


def _cpu_workers(node: Node, resources: Resources) -> int:
    """By default as many as memory holds, up to one a core: threads of one process would wait while Python runs."""
    most = int(node.memory // (resources.weight_bytes + LEAST_BYTES_PER_WORKER)) if node.cpus else 0
    if resources.workers or not most:
        return most
    at_full_speed = max(1, node.memory // (resources.weight_bytes + BYTES_PER_CPU_WORKER))
    cores_each = math.ceil(node.cpus / at_full_speed)
    return max(1, int(node.cpus // cores_each))


def vacancies(nodes: Sequence[Node], resources: Resources, taken: Sequence[Placement]) -> list[Placement]:
    """Return the placements to fill, without moving any worker that runs."""
    held = list(taken)
    wanted = placements(nodes, resources)
    for placement in wanted:
        here = [other.cpus for other in held if other.node == placement.node]
        has_room = len(here) < wanted.count(placement) and math.fsum([*here, placement.cpus]) <= placement.node.cpus
        if has_room and len(held) < len(wanted):
            held.append(placement)
    return held[len(taken) :]
