"""Have an LLM grade replies by a dataset's rubric. Each verdict is stored, and so is paid for once."""

import asyncio
from collections.abc import Iterable
from functools import cached_property, partial

from orchestrator.job.schema import LlmSpec
from orchestrator.llm.calls import Calls, to_the_end
from orchestrator.llm.client import Llm
from steering.metrics import Rubric, judge
from warehouse.writer import Writer, now

TRIES_FOR_A_GRADE = 2

Ungraded = set[tuple[Rubric, str]]  # replies, each with its rubric


class Grader:
    def __init__(self, spec: LlmSpec, writer: Writer) -> None:
        self.spec = spec
        self.writer = writer
        with writer.read() as connection:
            self.grades: judge.Grades = dict(connection.sql("SELECT judgment, grade FROM stored.judgments").fetchall())
        self.calls = Calls(pause=spec.timeout / 2)
        self.asking: dict[int, asyncio.Future[None]] = {}

    @cached_property
    def llm(self) -> Llm:
        return Llm(self.spec)

    def ungraded(self, replies: Iterable[tuple[Rubric, str]]) -> Ungraded:
        return {(rubric, reply) for rubric, reply in replies if not judge.assess(rubric, reply, self.grades)}

    async def grade(self, replies: Ungraded) -> None:
        await to_the_end(self._call(rubric, reply) for rubric, reply in replies)

    def _call(self, rubric: Rubric, reply: str) -> asyncio.Future[None]:
        """Two units may wait for the same verdict."""
        key = judge.judgment_key(rubric, reply)
        if key not in self.asking:
            self.asking[key] = asyncio.ensure_future(self.calls.make(partial(self._ask, rubric, reply)))
            self.asking[key].add_done_callback(lambda _: self.asking.pop(key))
        return self.asking[key]

    async def _ask(self, rubric: Rubric, reply: str) -> None:
        """A judge that twice gives no grade has declined, and that is stored too."""
        assert rubric.judging
        key = judge.judgment_key(rubric, reply)
        if key in self.grades:
            return
        for _ in range(TRIES_FOR_A_GRADE):
            verdict = await self.llm.ask(judge.question(rubric, reply))
            grade = judge.grade_in(verdict)
            if grade is not None:
                break
        self.grades[key] = grade
        asked = {"judge": rubric.judging.model, "rubric": rubric.judging.rubric, "question": rubric.question}
        ruled = {"judgment": key, "reply": reply, "grade": grade, "verdict": verdict, "judged_at": now()}
        self.writer.add_rows("judgments", [asked | ruled])
