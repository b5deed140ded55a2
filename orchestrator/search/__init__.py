"""Searches: which (cell, sample) pairs must run before each group's winner is known. They only read a board."""

from orchestrator.search.board import Board, Pairs, Totals
from steering.registry import Registry

NAMES = ("guided", "exact", "full", "halving")
SEARCHES = Registry("search", {name: f"orchestrator.search.{name}:{name.capitalize()}Search" for name in NAMES})


class Search:
    def __init__(self, board: Board) -> None:
        self.board = board

    def wanted(self) -> Pairs:
        """The search is over when this is empty and nothing is on its way."""
        raise NotImplementedError

    def winner(self, group: slice) -> int:
        return self.board.totals().leader(group)

    @staticmethod
    def remaining(totals: Totals) -> int:
        """The most pairs that it may yet want."""
        return int(totals.untaken.sum())

    @classmethod
    def expected(cls, totals: Totals) -> int:
        """About how many pairs such a search will yet want."""
        return cls.remaining(totals)

    def forecast(self, totals: Totals) -> int:
        """As `expected`, but with all that this search has learnt so far."""
        return self.expected(totals)
