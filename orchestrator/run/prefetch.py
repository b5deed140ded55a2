"""Decide what each node downloads next, so that no worker is given work whose files are still on their way."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.run.work import Needs, WorkerState
from steering.hub import HubFiles


@dataclass(frozen=True)
class Download:
    node: str
    files: HubFiles


class NodeFiles:
    """The scheduler's record of the hub files on each node. A node downloads one set at a time."""

    def __init__(self) -> None:
        self.present: dict[str, set[HubFiles]] = defaultdict(set)
        self.failures: dict[Download, str] = {}
        self.busy: set[str] = set()
        self.hosts: dict[object, str] = {}  # the node that downloads for a model which needs only one

    def has(self, node: str, needs: Needs) -> bool:
        return self.present[node].issuperset(needs.downloads)

    def failure(self, node: str, needs: Needs) -> str | None:
        reasons = (self.failures.get(Download(node, files)) for files in needs.downloads)
        return next(filter(None, reasons), None)

    def finish(self, download: Download, failure: str | None) -> None:
        self.busy.remove(download.node)
        if failure:
            self.failures[download] = failure
        else:
            self.present[download.node].add(download.files)

    def start(self, wanted: Iterable[tuple[Needs, Sequence[WorkerState]]]) -> list[Download]:
        """`wanted` has the most urgent needs first, each with the workers whose devices are large enough."""
        started = []
        for needs, workers in wanted:
            for node in self._nodes_for(needs, workers):
                lacking = [files for files in needs.downloads if files not in self.present[node]]
                if lacking and node not in self.busy:
                    self.busy.add(node)
                    started.append(Download(node, lacking[0]))
        return started

    def _nodes_for(self, needs: Needs, workers: Sequence[WorkerState]) -> list[str]:
        nodes = [node for node in dict.fromkeys(worker.node for worker in workers) if not self.failure(node, needs)]
        if not needs.on_one_node or not nodes:
            return nodes
        if self.hosts.get(needs.model) not in nodes:
            hosting = list(self.hosts.values())
            self.hosts[needs.model] = min(nodes, key=hosting.count)
        return [self.hosts[needs.model]]
