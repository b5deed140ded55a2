"""Where workers fit on a cluster's nodes. No Ray here."""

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
class Need:
    """What one worker takes, and how many are wanted if not as many as fit."""

    gpus: int
    weight_bytes: int
    workers: int | None = None

    def __str__(self) -> str:
        return f"{self.gpus} GPU(s)" if self.gpus else f"a CPU and {self.weight_bytes / 1e9:.1f} GB for its weights"


@dataclass(frozen=True)
class Place:
    node: Node
    cpus: float


def places(nodes: Sequence[Node], need: Need) -> list[Place]:
    """Lay out the wanted workers, or as many of them as fit."""
    if need.gpus:
        hosts = [node for node in nodes for _ in range(node.gpus // need.gpus)][: need.workers]
        return [Place(node, need.gpus * min(node.cpus // node.gpus, CORES_PER_GPU)) for node in hosts]
    rounds = zip_longest(*([node] * _cpu_workers(node, need) for node in nodes))
    hosts = list(filter(None, chain.from_iterable(rounds)))[: need.workers]
    # Ray takes whole CPUs, or a fraction of one.
    return [Place(node, int(share := node.cpus / hosts.count(node)) or int(share * 100) / 100) for node in hosts]


def _cpu_workers(node: Node, need: Need) -> int:
    """By default as many as memory holds, up to one a core: threads of one process would wait while Python runs."""
    most = int(node.memory // (need.weight_bytes + LEAST_BYTES_PER_WORKER)) if node.cpus else 0
    if need.workers or not most:
        return most
    fit = max(1, node.memory // (need.weight_bytes + BYTES_PER_CPU_WORKER))
    return max(1, int(node.cpus // math.ceil(node.cpus / fit)))


def vacancies(nodes: Sequence[Node], need: Need, taken: Sequence[Place]) -> list[Place]:
    """The places to fill, without moving any worker that runs."""
    held, wanted = list(taken), places(nodes, need)
    for place in wanted:
        here = [other.cpus for other in held if other.node == place.node]
        has_room = len(here) < wanted.count(place) and math.fsum([*here, place.cpus]) <= place.node.cpus
        if has_room and len(held) < len(wanted):
            held.append(place)
    return held[len(taken) :]
