"""Guess how a reply goes on, from what other cells said to the same question."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np

from workers.generation import NO_TOKEN


class Guesser:
    def __init__(self, replies: Iterable[Sequence[int]]) -> None:
        """Of replies that match equally well, the last is followed."""
        # All the replies in a row, with NO_TOKEN before and after each.
        self.tokens = np.array([NO_TOKEN, *(token for reply in replies for token in (*reply, NO_TOKEN))])

    def guess(self, said: Sequence[int], most: int) -> list[int]:
        """Return what follows the longest ending of `said` that any of the replies has."""
        places = self._longest_matches(said)
        if not len(places):
            return []
        following = self.tokens[places[-1] + 1 :][:most].tolist()
        return list(takewhile(lambda token: token != NO_TOKEN, following))

    def _longest_matches(self, said: Sequence[int]) -> np.ndarray:
        """Return the places in `tokens` at which the longest matches end."""
        *earlier, last = NO_TOKEN, *said
        places = np.flatnonzero(self.tokens[:-1] == last)
        for distance, token in enumerate(reversed(earlier), start=1):
            longer = places[self.tokens[places - distance] == token]
            if not len(longer):
                break
            places = longer
        return places
