"""What Neuronpedia knows of an SAE feature: an explanation, and the texts that excite it most."""

import asyncio
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp

from orchestrator.job.schema import LlmSpec
from orchestrator.llm.client import CallError, Refusal, is_final

EXAMPLES = 5  # for each feature
PEAKS = 3  # tokens that are marked in each example
CONTEXT = 15  # tokens kept on either side of the strongest
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300


@dataclass(frozen=True)
class Evidence:
    explanation: str | None
    examples: list[str]

    @classmethod
    def of(cls, feature: dict[str, Any]) -> "Evidence":
        explanations = [each["description"].strip() for each in feature["explanations"]]
        examples = dict.fromkeys(_marked(each["tokens"], each["values"]) for each in feature["activations"])
        return cls(next(iter(explanations), None), list(filter(None, examples))[:EXAMPLES])


def _marked(tokens: list[str], values: list[float]) -> str:
    strongest = sorted(range(len(tokens)), key=lambda at: -values[at])[:PEAKS]
    peaks = [at for at in strongest if values[at] > 0]
    if not peaks:
        return ""
    window = range(max(0, peaks[0] - CONTEXT), min(len(tokens), peaks[0] + CONTEXT + 1))
    text = "".join(f"[[{tokens[at]}]]" if at in peaks else tokens[at] for at in window)
    return " ".join(text.replace("\u2581", " ").replace("\u0120", " ").split())  # Tokenizers' marks for a space.


async def look_up(source: str, feature: int, spec: LlmSpec) -> Evidence | None:
    """Return None if Neuronpedia has no record of the feature."""
    url = f"{spec.neuronpedia}/api/feature/{source}/{feature}"
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(spec.timeout), trust_env=True) as session:
        for attempt in range(spec.retries + 1):
            wait = FIRST_WAIT_SECONDS * 2**attempt
            try:
                async with session.get(url) as response:
                    if response.status == HTTPStatus.NOT_FOUND:
                        return None
                    if is_final(response.status):
                        raise Refusal(f"{url}: HTTP {response.status}")
                    asked = response.headers.get("Retry-After", "")
                    if asked.isdecimal():
                        wait = int(asked)
                    response.raise_for_status()
                    return Evidence.of(await response.json())
            except (aiohttp.ClientError, TimeoutError, LookupError, TypeError, ValueError) as error:
                reason = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else repr(error)
            if attempt < spec.retries:
                await asyncio.sleep(min(wait, LONGEST_WAIT_SECONDS))
    raise CallError(f"{url}: {reason}")
