"""Have an LLM write the prompting baseline's instructions for a concept."""

import asyncio
import csv
import io
import re

from orchestrator.job.schema import LlmSpec
from orchestrator.llm.client import CallError, Llm

WORD_LIMITS = range(5, 81, 5)
PER_LIMIT = 6
ROUNDS = 5
ITEM = re.compile(r"^\s*(?:[-*\u2022]|\d+[.)])\s+[\"\u201c*]*(\w.*?)[\"\u201d*]*\s*$", re.MULTILINE)
REQUEST = """\
A model is about to answer a question about an image. Write {count} different instructions to put before that \
question, each telling the model to attend to this: {definition}.
Use at most {limit} words in each, and come close to that length. Reply with only a list: one instruction a line, each \
line opening with "- "."""


async def write_instructions(definition: str, spec: LlmSpec) -> str:
    """Return a CSV file's text, with six instructions for each word limit."""
    llm = Llm(spec)
    written: dict[str, int] = {}

    async def fill(limit: int) -> None:
        for _ in range(ROUNDS):
            reply = await llm.ask(REQUEST.format(count=PER_LIMIT, definition=definition, limit=limit))
            for text in ITEM.findall(reply):
                if len(text.split()) <= limit:
                    written.setdefault(text, limit)
                if list(written.values()).count(limit) == PER_LIMIT:
                    return
        raise CallError(f"{spec.model} did not write {PER_LIMIT} new instructions of up to {limit} words")

    async with llm.client:
        await asyncio.gather(*map(fill, WORD_LIMITS))
    rows = sorted(((text, limit, spec.model) for text, limit in written.items()), key=lambda row: row[1])
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([("instruction", "word_limit", "written_by"), *rows])
    return out.getvalue()
