"""Have an LLM decide which SAE features stand for a concept. Each verdict is stored, and a failed call is none."""

import asyncio
import re
from collections.abc import Sequence

from orchestrator.llm import CallError, Llm
from orchestrator.neuronpedia import Evidence, look_up
from orchestrator.schema import LlmSpec
from orchestrator.sweep import now
from steering.identity import key
from steering.methods.sae import SaeRecipe
from warehouse.writer import Writer

AT_ONCE = 8
GIVE_UP_AFTER = 16  # failures in a row. A service that is down must not be tried thousands of times.
TRIES_FOR_A_VERDICT = 2
VERDICT = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)
QUESTION = """\
A sparse autoencoder has split a language model's activations into features. Decide whether one feature stands for \
this concept: {definition}.

Its description: {explanation}
Passages that excite it, with the most active tokens in [[double brackets]]:
{examples}

Go by the description, and where that leaves doubt, by the bracketed tokens. A feature that stands for the concept \
usually fires on several of its words, in varied passages. Open your reply with YES or NO, then give one sentence of \
reasons."""


def question(definition: str | None, evidence: Evidence) -> str:
    examples = "\n".join(f"- {example}" for example in evidence.examples) or "(none)"
    return QUESTION.format(definition=definition, explanation=evidence.explanation or "(none)", examples=examples)


def verdict_key(recipe: SaeRecipe, feature: int) -> int:
    return key("verdict", QUESTION, recipe.judge, recipe.definition, recipe.site.neuronpedia, feature)


class Judge:
    def __init__(self, spec: LlmSpec, writer: Writer) -> None:
        self.spec, self.writer, self.llm = spec, writer, Llm(spec)
        with writer.read() as connection:
            self.verdicts: dict[int, bool] = dict(
                connection.sql("SELECT verdict, kept FROM stored.verdicts").fetchall()
            )
        self.slots = asyncio.Semaphore(AT_ONCE)
        self.failures: list[CallError] = []  # since the last success

    async def rule(self, recipe: SaeRecipe, features: Sequence[int]) -> list[tuple[bool, int | None]]:
        """Return whether each feature is kept, and its verdict's key unless Neuronpedia has nothing to judge by."""
        rulings = await asyncio.gather(*(self._rule(recipe, n) for n in features), return_exceptions=True)
        if failure := next((ruling for ruling in rulings if isinstance(ruling, BaseException)), None):
            raise failure
        if features and all(ruling is None for ruling in rulings):
            raise CallError(
                f"Neuronpedia knows no feature of '{recipe.site.neuronpedia}'; check the SAE's 'neuronpedia'"
            )
        keys = (verdict_key(recipe, feature) for feature in features)
        return [(self.verdicts[each], each) if each in self.verdicts else (False, None) for each in keys]

    async def _rule(self, recipe: SaeRecipe, feature: int) -> bool | None:
        async with self.slots:
            if (verdict := verdict_key(recipe, feature)) not in self.verdicts:
                if len(self.failures) >= GIVE_UP_AFTER:
                    raise self.failures[-1]
                try:
                    await self._ask_twice(recipe, feature)
                except CallError as error:
                    self.failures.append(error)
                    raise
                self.failures.clear()
            return self.verdicts.get(verdict)

    async def _ask_twice(self, recipe: SaeRecipe, feature: int) -> None:
        """A limit on tokens a minute can outlast the clients' own retries. The pause holds a slot, so all slow down."""
        try:
            await self._ask(recipe, feature)
        except CallError:
            await asyncio.sleep(self.spec.timeout / 2)
            await self._ask(recipe, feature)

    async def _ask(self, recipe: SaeRecipe, feature: int) -> None:
        evidence = await look_up(str(recipe.site.neuronpedia), feature, self.spec)
        if not evidence or not (evidence.explanation or evidence.examples):
            return
        for _ in range(TRIES_FOR_A_VERDICT):
            if said := VERDICT.match(reply := await self.llm.ask(question(recipe.definition, evidence))):
                break
        else:
            raise CallError(f"{self.spec.model} said neither yes nor no, but '{reply:.100}'")
        if (verdict := verdict_key(recipe, feature)) not in self.verdicts:
            self.verdicts[verdict] = kept = said[1].lower() == "yes"
            asked = {"judge": recipe.judge, "definition": recipe.definition, "source": recipe.site.neuronpedia}
            ruled = {"verdict": verdict, "feature": feature, "kept": kept, "reply": reply, "judged_at": now()}
            self.writer.add_rows("verdicts", [asked | vars(evidence) | ruled])
