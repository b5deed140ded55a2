"""Guided search: predict every cell's score from a few samples, and go on only with those that might be the best.

A group goes round by round, and heeds only the pairs that it has asked for. Given the same replies, it then takes
the same path however many workers there are, and wherever a run was cut short.
"""

from math import ceil, sqrt

import numpy as np

from orchestrator.search import Search
from orchestrator.search.board import BASELINE, FAILED, UNKNOWN, WORST, Board, Floats, Indices, Pairs, Totals
from orchestrator.search.exact import ExactSearch, contenders
from orchestrator.search.margins import MarginPredictor, has_margins
from orchestrator.search.prediction import Prediction, ScorePredictor

# A cell is in contention while its predicted total, plus so many deviations, is ahead of the leader's.
DEVIATIONS = 2.0
LEAST_LEAD = 0.9  # samples
LEAST_LEAD_SHARE = 0.002  # of the samples, if that is more
# A round takes the leader and the likeliest contenders. It gives each a share of the samples that it has answered.
FEWEST_CONTENDERS = 16
CONTENDERS_SHARE = 1 / 6  # of the cells, if that is more
GROWTH = 0.5
FEWEST_SAMPLES = 3
UNRIVALLED = 3  # A leader with no contender gets this many times as many.
# For estimates: a group usually runs so many pairs for each cell, and as many again as would complete so many cells.
USUAL_PAIRS_PER_CELL = 5
USUAL_COMPLETE_CELLS = 2.0
USUAL_SHARE_WITHOUT_MARGINS = 0.2  # of all its pairs


class GuidedSearch(Search):
    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self.races: dict[int, Race] = {}  # by the first row of their group

    def wanted(self) -> Pairs:
        board = self.board
        want = np.zeros_like(board.taken)
        if (board.loss[BASELINE] == UNKNOWN).any():
            want[BASELINE] = ~board.taken[BASELINE]
            return want
        for group in board.groups:
            if group.start not in self.races:
                self.races[group.start] = Race(board, group)
            want[group] = self.races[group.start].wanted()
        return want

    def winner(self, group: slice) -> int:
        winner = self.races[group.start].winner
        assert winner is not None
        return winner

    @staticmethod
    def remaining(totals: Totals) -> int:
        return ExactSearch.remaining(totals)

    @classmethod
    def expected(cls, totals: Totals) -> int:
        return int(totals.untaken[BASELINE]) + sum(_usual_pairs(totals, group) for group in totals.groups)

    def forecast(self, totals: Totals) -> int:
        if not self.races:
            return self.expected(totals)
        return int(totals.untaken[BASELINE]) + sum(race.forecast(totals) for race in self.races.values())


def _usual_pairs(totals: Totals, group: slice) -> int:
    """About how many pairs a group will yet run, if nothing is known of how close its cells are."""
    alive, _ = contenders(totals, group)
    usual = USUAL_PAIRS_PER_CELL * len(alive) + USUAL_COMPLETE_CELLS * totals.samples
    if not totals.expects_margins:
        usual = max(usual, USUAL_SHARE_WITHOUT_MARGINS * len(alive) * totals.samples)
    to_complete_one = totals.untaken[group].min()
    likely = max(usual - totals.taken[group].sum(), to_complete_one)
    return round(min(likely, totals.untaken[group][alive].sum()))


class Race:
    """The search in one group, once the baseline has answered. A cell is known by its place in the group."""

    def __init__(self, board: Board, group: slice) -> None:
        self.board = board
        self.group = group
        self.samples = board.loss.shape[1]
        self.least_lead = max(LEAST_LEAD, LEAST_LEAD_SHARE * self.samples)
        self.predictor = MarginPredictor(board, group) if has_margins(board) else ScorePredictor(board, group)
        self.rng = np.random.default_rng(0)
        self.order = self.rng.permutation(self.samples)  # of samples that are equally doubtful
        self.asked = np.zeros_like(board.taken[group])
        self.winner: int | None = None  # its row
        self.likely_shares: Floats | None = None  # of each cell's unasked samples, which it will yet answer
        self._ask_for_probes()
        self._advance()

        # Stored answers may prove which cell is the best. Even so, a search that has ended keeps its choice.
        keeps_its_choice = self.winner is not None and board.earlier_winner[self.winner]
        if not keeps_its_choice and self._is_proven():
            self.winner = board.totals().leader(group)

    def _is_proven(self) -> bool:
        totals = self.board.totals()
        alive, _ = contenders(totals, self.group)
        is_waiting = totals.taken[self.group] > totals.known[self.group]
        return not (alive | is_waiting).any()

    def wanted(self) -> Pairs:
        self._advance()
        return self.asked & ~self.board.taken[self.group] & (self.winner is None)

    def forecast(self, totals: Totals) -> int:
        if self.winner is not None:
            return 0
        if self.likely_shares is None:
            return _usual_pairs(totals, self.group)
        untaken = ~self.board.taken[self.group]
        unasked = np.count_nonzero(untaken & ~self.asked, axis=1)
        return int(np.count_nonzero(untaken & self.asked) + unasked @ self.likely_shares)

    def _advance(self) -> None:
        """Go through every round whose answers are all in."""
        while self.winner is None and (self.board.loss[self.group][self.asked] != UNKNOWN).all():
            self._next_round(self.predictor.predict(self.asked))

    def _most_doubtful(self, doubt: Floats) -> Indices:
        return self.order[np.argsort(-doubt[self.order], kind="stable")]

    def _ask_for_probes(self) -> None:
        """Cells get different samples from a small pool, so that no one sample misleads them all."""
        pool = self._most_doubtful(self.predictor.first_doubt())[: self.predictor.probe_pool]
        for of_cell in self.asked:
            of_cell[self.rng.permutation(pool)[: self.predictor.probes]] = True

    def _next_round(self, prediction: Prediction) -> None:
        """Ask for more pairs, or name the winner."""
        counts = np.count_nonzero(self.asked, axis=1)
        is_complete = counts == self.samples
        loss = self.board.loss[self.group].sum(axis=1, dtype=np.int64, where=self.asked)
        prediction.total[loss == self.samples * FAILED] = -np.inf  # A cell that never answered must not win a tie.
        leader = self._leader(prediction, loss, is_complete)

        at_best = self.samples - loss / WORST
        bounds = np.minimum(prediction.total + DEVIATIONS * prediction.deviation, at_best)
        is_contender = ~is_complete & (bounds > prediction.total[leader] + self.least_lead)
        is_contender[leader] = False
        self.likely_shares = self._likely_shares(leader, is_contender)
        ranking = np.argsort(-bounds, kind="stable")
        most = max(FEWEST_CONTENDERS, round(CONTENDERS_SHARE * len(counts)))
        rivals = ranking[is_contender[ranking]][:most].tolist()

        if not rivals and is_complete[leader]:
            self.winner = self.group.start + leader
        elif not rivals and prediction.deviation[leader] < self.least_lead:
            self.asked[leader] = True
        else:
            for cell in [leader, *rivals]:
                size = max(FEWEST_SAMPLES, ceil(GROWTH * counts[cell])) * (1 if rivals else UNRIVALLED)
                samples = self._most_doubtful(prediction.doubt(cell))
                self.asked[cell, samples[~self.asked[cell, samples]][:size]] = True

    def _likely_shares(self, leader: int, is_contender: Pairs) -> Floats:
        """The more contenders there are, the sooner most of them drop out. The rule is fitted to recorded boards."""
        count = max(1, int(is_contender.sum()))
        share = min(1, self.predictor.persistence / sqrt(count))
        shares: Floats = share * is_contender.astype(float)
        shares[leader] = 1
        return shares

    def _leader(self, prediction: Prediction, loss: Indices, is_complete: Pairs) -> int:
        """A complete cell leads unless another is expected to be ahead of it."""
        favourite = int(prediction.total.argmax())
        if not is_complete.any():
            return favourite
        best = int(np.where(is_complete, loss, np.inf).argmin())
        is_ahead = prediction.total[favourite] > prediction.total[best] + self.least_lead
        return favourite if is_ahead else best
