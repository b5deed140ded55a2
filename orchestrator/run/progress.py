"""Show how a run is going: a live bar on a terminal, and plain lines elsewhere."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from warehouse.display import duration, plain
from workers.downloader import Transfer

BAR_WIDTH = 60
LINE_SECONDS = 10
RATE_SECONDS = 60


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
class WorkDone:
    """In the seconds that a typical device would have taken."""

    total: float = 0.0
    seconds: float = 0.0  # that it really took, over all workers

    def add(self, amount: float, seconds: float) -> None:
        self.total += amount
        self.seconds += seconds

    def seconds_for(self, work: float, workers: int) -> float | None:
        """How long more work would take, at the pace of the whole run so far."""
        return work * self.seconds / self.total / workers if self.total and workers else None


@dataclass
class WorkerTally:
    doing: str = "starting"
    pairs: Pace = field(default_factory=Pace)
    failed: int = 0

    def __str__(self) -> str:
        answered = self.pairs.total - self.failed
        return f"{self.doing}; {answered:,} answered, {self.failed:,} failed, {self.pairs.rate or 0:,.1f}/s"


@dataclass
class Tally:
    pairs: Pace = field(default_factory=Pace)
    work: WorkDone = field(default_factory=WorkDone)
    failed: int = 0
    retried: int = 0  # pairs that were running when their worker was lost
    remaining: int = 0  # pairs that the whole job is expected to run yet
    seconds_left: float | None = None
    share_done: float = 0.0  # It never falls.
    leading: str | None = None
    downloads: list[Transfer] = field(default_factory=list)
    workers: dict[int, WorkerTally] = field(default_factory=dict)  # by number

    @property
    def answered(self) -> int:
        return self.pairs.total - self.failed

    def expect(self, pairs: int, work: float, workers: int) -> None:
        """Take in what is left of the whole job."""
        self.remaining = pairs
        self.seconds_left = self.work.seconds_for(work, workers)
        if self.work.total:
            self.share_done = max(self.share_done, self.work.total / (self.work.total + work))

    def in_full(self) -> str:
        """The whole job on one line, and then each worker."""
        time_left = f", {duration(self.seconds_left)} left" if self.seconds_left else ""
        workers = [f"Worker {number}: {worker}" for number, worker in self.workers.items()]
        return "\n".join([f"{self.share_done:.0%}{time_left}: {self}", *workers])

    def __str__(self) -> str:
        parts = [f"{self.answered:,} answered"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if self.retried:
            parts.append(f"{self.retried:,} retried")
        if self.pairs.rate:
            parts.append(f"{self.pairs.rate:,.1f}/s")
        if self.remaining:
            time_left = f" ({duration(self.seconds_left)})" if self.seconds_left else ""
            parts.append(f"about {self.remaining:,} left{time_left}")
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
        leading = f"leading: {tally.leading}" if tally.leading else ""
        parts += [ProgressBar(1, tally.share_done, width=BAR_WIDTH), plain(f"\n{tally}\n{leading}")]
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
