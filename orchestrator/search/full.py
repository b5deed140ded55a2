"""Full search: every cell on every sample."""

from orchestrator.search import Search

SEARCH = Search(wanted=lambda board: ~board.taken)
