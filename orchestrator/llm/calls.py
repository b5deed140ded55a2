"""Make many calls to a service: a few at once, each tried again after a pause, and none once the service is down."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from orchestrator.llm.client import CallError, Refusal

AT_ONCE = 8
GIVE_UP_AFTER = 16  # failures in a row. A service that is down must not be tried thousands of times.

Call = Callable[[], Awaitable[None]]


class Calls:
    def __init__(self, pause: float) -> None:
        self.pause = pause
        self.slots = asyncio.Semaphore(AT_ONCE)
        self.failures: list[CallError] = []  # since the last success

    async def make(self, call: Call) -> None:
        async with self.slots:
            if len(self.failures) >= GIVE_UP_AFTER:
                raise self.failures[-1]
            try:
                await self._try_twice(call)
            except CallError as error:
                self.failures.append(error)
                raise
            self.failures.clear()

    async def _try_twice(self, call: Call) -> None:
        """A limit on tokens a minute can outlast the clients' own retries. The pause holds a slot, so all slow down."""
        try:
            await call()
        except Refusal:
            raise
        except CallError:
            await asyncio.sleep(self.pause)
            await call()


async def to_the_end(calls: Iterable[Awaitable[None]]) -> None:
    """Let every call end before any error is raised, so that the answers beside a failure are stored."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
