"""Replay each search on the recorded boards, over random draws of the train split."""

import argparse
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from benchmarks.recording import BOARDS, Recording
from orchestrator.search import SEARCHES
from orchestrator.search.board import BASELINE, Board, Pairs

TRAIN = 200


@dataclass(frozen=True)
class Replay:
    pairs: float  # the share that ran, the baseline's included
    regret: float  # points of train score lost against the best cell
    test: float  # the winner's score on the other samples
    rounds: float
    well_forecast: float  # the share of the pairs after the first fifth at which the rest was known to within 30%

    def __str__(self) -> str:
        return f"{self.pairs:.1%}, {self.regret:.2f}, {self.test:.1f}, {self.rounds:.0f}, {self.well_forecast:.0%}"


class Draw:
    """A random train split of a recorded board."""

    def __init__(self, recording: Recording, seed: int, with_margins: bool = True) -> None:
        self.recording = recording
        self.with_margins = with_margins
        train, self.test = np.split(np.random.default_rng(seed).permutation(len(recording.golds)), [TRAIN])
        self.scores = recording.scores[:, train].astype(float)
        logprobs = recording.logprobs[:, train].astype(np.float64)
        is_gold = np.arange(logprobs.shape[2]) == recording.golds[train, None]
        others = np.where(is_gold, -np.inf, logprobs)
        self.margins = logprobs[:, is_gold] - others.max(axis=2)
        self.contrast = np.column_stack([recording.golds[train], others[BASELINE].argmax(axis=1)])

    def empty_board(self) -> Board:
        board = Board.empty([len(self.scores) - 1], TRAIN, self.with_margins)
        board.layer[:] = self.recording.layers
        board.alpha[:] = self.recording.alphas
        return board

    def answer(self, board: Board, pairs: Pairs) -> None:
        rows, columns = np.nonzero(pairs)
        board.record(rows, columns, self.scores[pairs])
        if self.with_margins:
            board.margin[pairs] = self.margins[pairs]
            has_margin = ~np.isnan(board.margin[BASELINE])
            board.contrast[has_margin] = self.contrast[has_margin]


def replay(recording: Recording, search_name: str, seed: int, with_margins: bool = True) -> Replay:
    draw = Draw(recording, seed, with_margins)
    board = draw.empty_board()
    search = SEARCHES.load(search_name)(board)
    sizes = []  # of the rounds
    forecasts = []  # of the whole search, before each round
    wanted = search.wanted()
    while wanted.any():
        sizes.append(wanted.sum())
        forecasts.append(board.taken.sum() + search.forecast(board.totals()))
        draw.answer(board, wanted)
        wanted = search.wanted()
    winner = search.winner(board.groups[0])
    regret = draw.scores[1:].mean(axis=1).max() - draw.scores[winner].mean()
    test = recording.scores[winner, draw.test].mean()
    errors = np.repeat(forecasts, sizes) / sum(sizes) - 1
    well_forecast = np.mean(np.abs(errors[len(errors) // 5 :]) <= 0.3)
    return Replay(board.taken.mean(), 100 * regret, 100 * test, len(sizes), well_forecast)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--without-margins", action="store_true", help="as for free text")
    arguments = parser.parse_args()
    print("board | baseline | best cell | for each search: pairs, regret, test score, rounds, well forecast")
    for file in sorted(BOARDS.glob("*.npz")):
        recording = Recording.load(file)
        scores = 100 * recording.scores.mean(axis=1)
        columns = [file.stem, f"{scores[BASELINE]:.1f}", f"{scores[1:].max():.1f}"]
        for name in SEARCHES.entries:
            runs = [replay(recording, name, seed, not arguments.without_margins) for seed in range(arguments.draws)]
            mean = Replay(*(fmean(getattr(run, field) for run in runs) for field in vars(runs[0])))
            columns.append(f"{name} {mean}")
        print(" | ".join(columns), flush=True)


if __name__ == "__main__":
    main()
