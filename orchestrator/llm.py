"""Ask an LLM, through any OpenAI-compatible endpoint."""

import os
from typing import Any

from orchestrator.schema import LlmSpec
from steering.errors import AccessError, require_extra


class CallError(Exception):
    """A service gave no usable answer, even after retries."""


def api_key(spec: LlmSpec | None) -> str | None:
    if not spec or not spec.key_variable:
        return None
    if not (key := os.environ.get(spec.key_variable, "").strip()):
        advice = "export it, or for SAE features use 'judge: selectivity', which needs no key"
        raise AccessError(f"{spec.key_variable} is not set: {advice}")
    return key


class Llm:
    def __init__(self, spec: LlmSpec) -> None:
        require_extra("judge", "openai")
        from openai import AsyncOpenAI

        self.spec, self.key = spec, api_key(spec)
        # The client retries time-outs, 429s and server errors, and heeds Retry-After.
        patience: dict[str, Any] = {"timeout": spec.timeout, "max_retries": spec.retries}
        self.client = AsyncOpenAI(base_url=spec.url, api_key=self.key or "none", **patience)

    async def ask(self, prompt: str) -> str:
        from openai import OpenAIError

        try:
            messages: Any = [{"role": "user", "content": prompt}]
            completion = await self.client.chat.completions.create(model=self.spec.model, messages=messages)
            return self._without_key(completion.choices[0].message.content or "")
        except (OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise CallError(f"{self.spec.model} at {self.spec.url}: {self._without_key(str(error)):.300}") from None

    def _without_key(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text
