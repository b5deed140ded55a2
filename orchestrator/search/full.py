"""Full search: every cell on every sample."""

from orchestrator.search import Search
from orchestrator.search.board import Pairs


class FullSearch(Search):
    def wanted(self) -> Pairs:
        return ~self.board.taken
