"""How much the engine takes on at once, and what it keeps for a sample's next visit."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Protocol

import psutil
import torch

CPU_BYTES = 4 << 30  # Other workers share the machine's memory, and more would gain little.


@dataclass(frozen=True)
class Budget:
    """Shares of the memory that was free after loading. The rest is for copies that live only for a moment."""

    device: str
    free: int

    @classmethod
    def measure(cls, device: torch.device) -> "Budget":
        if device.type == "cuda":
            torch.cuda.empty_cache()
            return cls("cuda", torch.cuda.mem_get_info(device)[0])
        return cls("cpu", min(psutil.virtual_memory().available // 2, CPU_BYTES))

    @property
    def prefill(self) -> int:
        return self.free // 6

    @property
    def decoding(self) -> int:
        return self.free // 6

    @property
    def trunks_in_use(self) -> int:
        """For the samples that wait until their baselines can be decoded together."""
        return self.free // 8

    @property
    def samples(self) -> int:
        """For all that is kept of samples between their visits."""
        return self.free * 2 // 5

    @property
    def layouts(self) -> int:
        """The most of that which may go to the vision tower's outputs."""
        return self.free // 3


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


class SizedCache[Kept: Sized]:
    """Items by key, with their total size and the order in which they were last used."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.items: OrderedDict[int, Kept] = OrderedDict()

    def get(self, key: int) -> Kept | None:
        if key in self.items:
            self.items.move_to_end(key)
        return self.items.get(key)

    def put(self, key: int, item: Kept) -> None:
        if key in self.items:
            self.nbytes -= self.items.pop(key).nbytes
        self.items[key] = item
        self.nbytes += item.nbytes

    def shrink_to(self, nbytes: int) -> None:
        while self.nbytes > nbytes:
            _, oldest = self.items.popitem(last=False)
            self.nbytes -= oldest.nbytes


class SampleCache[AnyVisit: Sized, AnyTrunk: Sized]:
    """Keeps samples' unsteered work. A trunk is far larger than a visit, so trunks get what visits leave."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.visits: SizedCache[AnyVisit] = SizedCache()
        self.trunks: SizedCache[AnyTrunk] = SizedCache()

    def has_visit(self, key: int) -> bool:
        return key in self.visits.items

    def visit(self, key: int) -> AnyVisit | None:
        return self.visits.get(key)

    def trunk(self, key: int) -> AnyTrunk | None:
        return self.trunks.get(key)

    def keep_visit(self, key: int, visit: AnyVisit) -> AnyVisit:
        self.visits.put(key, visit)
        self._shrink()
        return visit

    def keep_trunk(self, key: int, trunk: AnyTrunk) -> AnyTrunk:
        self.trunks.put(key, trunk)
        self._shrink()
        return trunk

    def _shrink(self) -> None:
        self.visits.shrink_to(self.budget.layouts)
        self.trunks.shrink_to(self.budget.samples - self.visits.nbytes)
