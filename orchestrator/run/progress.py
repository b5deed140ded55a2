"""Show how a run is going: a live bar on a terminal, and plain lines elsewhere."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from warehouse.display import plain
from workers.downloader import Transfer

BAR_WIDTH = 60
LINE_SECONDS = 10
RATE_SECONDS = 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


@dataclass
class Pace:
    """How fast something has grown lately."""

    total: int = 0
    recent: deque[tuple[float, int]] = field(default_factory=deque)  # times, and the total at each

    def add(self, amount: int, seconds: float) -> None:
        at = time.monotonic()
        if not self.recent:  # Loading is no part of the rate.
            self.recent.append((at - seconds, 0))
        self.total += amount
        self.recent.append((at, self.total))
        while self.recent[1][0] < at - RATE_SECONDS:
            self.recent.popleft()

    @property
    def rate(self) -> float | None:
        if not self.recent:
            return None
        start, before = self.recent[0]
        end, after = self.recent[-1]
        return (after - before) / max(end - start, 1e-3)


@dataclass
class Tally:
    pairs: Pace = field(default_factory=Pace)
    cost: Pace = field(default_factory=Pace)  # as the scheduler weighs work: a sample's first visit costs extra
    failed: int = 0
    retried: int = 0  # pairs that were running when their worker was lost
    remaining: int = 0  # at most, of the stages that have begun
    remaining_cost: int = 0
    leading: str | None = None
    downloads: list[Transfer] = field(default_factory=list)

    @property
    def answered(self) -> int:
        return self.pairs.total - self.failed

    def __str__(self) -> str:
        parts = [f"{self.answered:,} answered"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if self.retried:
            parts.append(f"{self.retried:,} retried")
        if self.pairs.rate:
            parts.append(f"{self.pairs.rate:,.1f}/s")
        if self.remaining:
            time_left = f" ({duration(self.remaining_cost / self.cost.rate)})" if self.cost.rate else ""
            parts.append(f"up to {self.remaining:,} left{time_left}")
        return ", ".join(parts)


class Display:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.live = Live(console=console, auto_refresh=False, transient=True)
        self.last_line = ""
        self.last_line_at = -math.inf

    def say(self, message: str) -> None:
        self.console.print(plain(message), soft_wrap=True)

    def show(self, tally: Tally) -> None:
        if self.console.is_interactive:
            self._show_bars(tally)
        else:
            self._show_line(tally)

    def _show_bars(self, tally: Tally) -> None:
        parts: list[RenderableType] = []
        for transfer in tally.downloads:
            parts += [ProgressBar(transfer.total, transfer.done, width=BAR_WIDTH), plain(f"\n{_described(transfer)}")]
        done = tally.pairs.total
        leading = f"leading: {tally.leading}" if tally.leading else ""
        parts += [ProgressBar(done + tally.remaining, done, width=BAR_WIDTH), plain(f"\n{tally}\n{leading}")]
        self.live.start()
        self.live.update(Group(*parts), refresh=True)

    def _show_line(self, tally: Tally) -> None:
        parts = [_described(transfer) for transfer in tally.downloads]
        if tally.pairs.total:
            parts.append(str(tally))
        if tally.pairs.total and tally.leading:
            parts.append(f"leading: {tally.leading}")
        line = "; ".join(parts)
        if line not in ("", self.last_line) and time.monotonic() > self.last_line_at + LINE_SECONDS:
            self.last_line = line
            self.last_line_at = time.monotonic()
            self.say(line)

    def close(self) -> None:
        self.live.stop()


def _described(transfer: Transfer) -> str:
    total = f" of {transfer.total / 1e6:,.0f}" if transfer.total else ""
    return f"Downloading {transfer.name}: {transfer.done / 1e6:,.0f}{total} MB"
