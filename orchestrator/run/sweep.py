"""A stage in progress: what is known of it, and what it wants run next."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from orchestrator.run.margins import AnswerKinds, margins_of
from orchestrator.search import SEARCHES, Search
from orchestrator.search.board import BASELINE, FAILED, UNKNOWN, WORST, Board, Indices
from orchestrator.studies.cells import Borrowing, Cell, Steering
from orchestrator.studies.stage import Stage
from steering.metrics import Rubric
from workers.edits import source_layers

Cells = NDArray[np.int64]  # cell keys
NO_CELLS: Cells = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Answers:
    """What some cells made of one input."""

    input: int
    runtime: str
    cells: Cells
    shares: dict[Rubric, NDArray[np.float64]]  # each cell's score as a share of the best there is; NaN if it failed
    logprobs: pa.MapArray  # of the input's fixed answers, for each cell


@dataclass(frozen=True)
class Unclaimed:
    """About how many pairs a sweep will yet claim.

    The forecast is nearer the truth, so users see that. But it jumps from round to round, and workers that went by it
    would change model more often.
    """

    usual: int = 0
    forecast: int = 0


class Sweep(Protocol):
    """Other sweeps may ask for the same pairs, so each is told of all answers and losses on its inputs."""

    stage: Stage
    is_divisible: bool  # whether one input's cells may go to several workers

    def claim(self) -> dict[int, Cells]:
        """Take on what is wanted next: cells, by input key."""
        ...

    def still_needs(self, input: int, claimed: Cells, runtime: str) -> Cells:
        """Return the cells that a worker with this runtime must run, to settle a claim."""
        ...

    def record(self, answers: Answers) -> None: ...

    def release(self, input: int, cells: Cells) -> None:
        """Undo any claim on pairs whose worker was lost."""
        ...

    def awaits_answers(self) -> bool: ...

    def unclaimed(self) -> Unclaimed: ...

    def winners(self) -> list[Cell | None]:
        """Each group's chosen cell, or None if it has none that ever answered."""
        ...


class TuningSweep(Sweep):
    """A search for the best cell of each group, on a train or validation split."""

    is_divisible = True

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.board = Board.empty(stage.group_sizes, len(stage.samples), stage.expects_margins)
        for row, cell in enumerate(stage.cells):
            if isinstance(cell.change, Steering | Borrowing):
                self.board.layer[row] = cell.change.layer
                self.board.alpha[row] = cell.change.alpha
            if isinstance(cell.change, Steering):  # To a search, more layers are much like a larger alpha.
                self.board.alpha[row] *= len(source_layers(0, cell.change.span, cell.setup.checkpoint.depth))
        self.search: Search = SEARCHES.load(stage.search)(self.board)
        self.golds = pa.array([sample.answer_set.gold for sample in stage.samples], pa.string())
        self.kinds = AnswerKinds(stage.samples)
        self.retry = np.zeros_like(self.board.taken)  # What failed before runs again, even if the search could skip it.
        self.by_key = np.argsort(stage.cell_keys)
        self.sorted_keys = stage.cell_keys[self.by_key]

    def _find(self, cells: Cells) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Return the rows of those cells that are in this stage, and which of the cells those are."""
        places = np.searchsorted(self.sorted_keys, cells).clip(max=len(self.sorted_keys) - 1)
        is_ours = self.sorted_keys[places] == cells
        return self.by_key[places[is_ours]], is_ours

    def claim(self) -> dict[int, Cells]:
        want = self.search.wanted() | (self.retry & ~self.board.taken)
        wanted_columns = set(np.flatnonzero(want.any(axis=0)).tolist())
        claimed = {}
        for input, columns in self.stage.columns.items():
            if not wanted_columns.isdisjoint(columns):
                rows = np.flatnonzero(want[:, columns].any(axis=1))
                self.board.taken[rows[:, None], columns] = True
                claimed[input] = self.stage.cell_keys[rows]
        return claimed

    def still_needs(self, input: int, claimed: Cells, runtime: str) -> Cells:
        rows, _ = self._find(claimed)
        return claimed[self.board.loss[rows, self.stage.columns[input][0]] == UNKNOWN]

    def record(self, answers: Answers) -> None:
        rows, is_ours = self._find(answers.cells)
        for column in self.stage.columns[answers.input]:
            shares = answers.shares[self.stage.samples[column].rubric][is_ours]
            self.board.record(rows, column, np.nan_to_num(shares))
            self.board.loss[rows[np.isnan(shares)], column] = FAILED
            if answers.logprobs.null_count < len(answers.logprobs):
                self.record_logprobs(rows, np.full(len(rows), column), answers.logprobs.filter(is_ours))

    def record_logprobs(self, rows: Indices, columns: Indices, logprobs: pa.MapArray) -> None:
        if self.stage.samples[0].rubric.metric.reads_logprobs:  # Its scores are graded, and no margin decides them.
            return
        self.board.margin[rows, columns] = margins_of(logprobs, self.golds.take(columns))
        for place in np.flatnonzero(rows == BASELINE):
            contrast = self.kinds.contrast(int(columns[place]), dict(logprobs[place].as_py() or ()))
            if contrast:
                self.board.contrast[columns[place]] = contrast

    def release(self, input: int, cells: Cells) -> None:
        rows, _ = self._find(cells)
        pairs = (rows[:, None], self.stage.columns[input])
        self.board.taken[pairs] = self.board.loss[pairs] != UNKNOWN

    def awaits_answers(self) -> bool:
        return bool((self.board.taken & ~self.board.known()).any())

    def unclaimed(self) -> Unclaimed:
        retries = int(np.count_nonzero(self.retry & ~self.board.taken))
        totals = replace(self.board, taken=self.board.taken | self.retry).totals()
        return Unclaimed(retries + self.search.expected(totals), retries + self.search.forecast(totals))

    def winners(self) -> list[Cell | None]:
        rows = [self.search.winner(group) for group in self.board.groups]
        return [None if (self.board.loss[row] == FAILED).all() else self.stage.cells[row] for row in rows]

    def leading(self) -> str | None:
        """Describe the best cell so far."""
        totals = self.board.totals()
        leaders = [row for row in map(totals.leader, totals.groups) if totals.known[row]]
        if not leaders:
            return None
        shares = 1 - totals.loss / WORST / totals.known.clip(1)
        row = max(leaders, key=lambda row: (shares[row], totals.known[row]))
        score = 100 * max(0, shares[row]) * self.stage.samples[0].rubric.metric.best
        return f"{self.stage.cells[row]} (scores {score:.1f} on {totals.known[row]} so far)"


class PairedSweep(Sweep):
    """Chosen cells and their baseline, on a test split.

    A sample is done once all the cells have answered it in one runtime. So a sample goes to one worker whole, and
    that worker runs whatever its own runtime has not answered, even if another has.
    """

    is_divisible = False

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.cells = set(stage.cell_keys.tolist())
        self.answered: dict[int, dict[str, set[int]]] = defaultdict(dict)  # cells, by input and runtime
        self.open = set(stage.columns)  # inputs that are not done
        self.claimed: set[int] = set()

    def note(self, input: int, runtime: str, cells: list[int]) -> None:
        answered = self.answered[input].setdefault(runtime, set())
        answered.update(self.cells.intersection(cells))
        if answered == self.cells:
            self.open.discard(input)

    def _lacking(self, answered: set[int]) -> Cells:
        return np.array([cell for cell in self.stage.cell_keys.tolist() if cell not in answered], np.int64)

    def fullest(self, input: int) -> set[int]:
        """The cells that have answered an input in the runtime where most have."""
        return max(self.answered[input].values(), key=len, default=set())

    def claim(self) -> dict[int, Cells]:
        inputs = [input for input in self.stage.columns if input in self.open and input not in self.claimed]
        self.claimed.update(inputs)
        return {input: self._lacking(self.fullest(input)) for input in inputs}

    def still_needs(self, input: int, claimed: Cells, runtime: str) -> Cells:
        return self._lacking(self.answered[input].get(runtime, set())) if input in self.open else NO_CELLS

    def record(self, answers: Answers) -> None:
        self.note(answers.input, answers.runtime, answers.cells.tolist())

    def release(self, input: int, cells: Cells) -> None:
        self.claimed.discard(input)

    def awaits_answers(self) -> bool:
        return not self.open.isdisjoint(self.claimed)

    def unclaimed(self) -> Unclaimed:
        pairs = sum(len(self.cells) - len(self.fullest(input)) for input in self.open - self.claimed)
        return Unclaimed(pairs, pairs)

    def winners(self) -> list[Cell | None]:
        return [group[0] for group in self.stage.groups]
