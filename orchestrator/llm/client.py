"""Ask an LLM, through any OpenAI-compatible endpoint."""

from datetime import UTC, date, datetime
from http import HTTPStatus
from typing import Any

from orchestrator.job.schema import LlmSpec
from steering.errors import AccessError, require_extra

CHECK_SECONDS = 10
DEPRECATIONS = "OpenAI's deprecation page names a replacement"


class CallError(Exception):
    """A service gave no usable answer, even after retries."""


class Refusal(CallError):
    """A service refused the request itself, so asking again would change nothing."""


def is_final(status: int) -> bool:
    may_pass = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
    return HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in may_pass


def check_model(spec: LlmSpec) -> str | None:
    """Ask the endpoint about the model, and raise AccessError if it will never answer. Return any warning."""
    require_extra("judge", "openai")
    import openai

    name = f"{spec.model} at {spec.url}"
    timeout = min(spec.timeout, CHECK_SECONDS)
    try:
        with openai.OpenAI(
            base_url=spec.url, api_key=spec.api_key() or "none", timeout=timeout, max_retries=1
        ) as client:
            model = client.models.retrieve(spec.model)
    except openai.APIStatusError as error:
        if error.code == "model_not_found":
            raise AccessError(f"{name} does not exist, or has been shut down; name another 'model'") from None
        if error.code == "invalid_api_key":
            raise AccessError(f"{spec.url} refuses the key in {spec.key_variable}") from None
        # Many compatible servers lack this route, and a key may be allowed only to chat.
        return None if is_final(error.status_code) else f"{name} does not answer just now (HTTP {error.status_code})."
    except (openai.OpenAIError, ValueError):
        return f"{name} does not answer just now."
    return _check_shutdown(name, getattr(model, "shutdown_date", None))


def _check_shutdown(name: str, announced: object) -> str | None:
    try:
        shutdown = date.fromisoformat(str(announced))
    except ValueError:
        return None
    if shutdown <= datetime.now(UTC).date():
        raise AccessError(f"{name} was shut down on {shutdown}; {DEPRECATIONS}")
    return f"{name} shuts down on {shutdown}; {DEPRECATIONS}."


class Llm:
    def __init__(self, spec: LlmSpec) -> None:
        require_extra("judge", "openai")
        from openai import AsyncOpenAI

        self.spec = spec
        self.key = spec.api_key()
        # The client retries time-outs, 429s and server errors, and heeds Retry-After.
        self.client = AsyncOpenAI(
            base_url=spec.url, api_key=self.key or "none", timeout=spec.timeout, max_retries=spec.retries
        )

    async def ask(self, prompt: str) -> str:
        from openai import APIStatusError, OpenAIError

        try:
            messages: Any = [{"role": "user", "content": prompt}]
            completion = await self.client.chat.completions.create(model=self.spec.model, messages=messages)
            return self._without_key(completion.choices[0].message.content or "")
        except (OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            kind = Refusal if isinstance(error, APIStatusError) and is_final(error.status_code) else CallError
            raise kind(f"{self.spec.model} at {self.spec.url}: {self._without_key(str(error)):.300}") from None

    def _without_key(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text
