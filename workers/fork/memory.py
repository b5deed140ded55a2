"""How much the engine takes on at once, and what it keeps for a sample's next visit."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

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
    def trunks(self) -> int:
        return self.free // 3

    @property
    def layouts(self) -> int:
        return self.free // 16


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Kept = TypeVar("Kept", bound=Sized)


class Shelf(Generic[Kept]):
    """Keeps what was used most recently, up to a total size."""

    def __init__(self, capacity: int) -> None:
        self.room = capacity
        self.items: OrderedDict[int, Kept] = OrderedDict()

    def get(self, key: int) -> Kept | None:
        if key in self.items:
            self.items.move_to_end(key)
        return self.items.get(key)

    def put(self, key: int, item: Kept) -> Kept:
        if replaced := self.items.pop(key, None):
            self.room += replaced.nbytes
        self.items[key] = item
        self.room -= item.nbytes
        while self.room < 0:
            self.room += self.items.popitem(last=False)[1].nbytes
        return item
