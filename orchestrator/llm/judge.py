"""Have an LLM decide which SAE features stand for a concept. Each verdict is stored, and a failed call is none."""

import re
from collections.abc import Sequence
from functools import partial

from orchestrator.job.schema import LlmSpec
from orchestrator.llm.calls import Calls, to_the_end
from orchestrator.llm.client import CallError, Llm
from orchestrator.llm.neuronpedia import Evidence, look_up
from steering.identity import key
from steering.vectors.methods.sae import SaeRecipe
from warehouse.writer import Writer, now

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

Ruling = tuple[bool, int | None]  # whether a feature is kept, and its verdict's key if an LLM gave one


def question(definition: str | None, evidence: Evidence) -> str:
    examples = "\n".join(f"- {example}" for example in evidence.examples) or "(none)"
    return QUESTION.format(definition=definition, explanation=evidence.explanation or "(none)", examples=examples)


def verdict_key(recipe: SaeRecipe, feature: int) -> int:
    return key("verdict", QUESTION, recipe.judge, recipe.definition, recipe.site.neuronpedia, feature)


class Judge:
    def __init__(self, spec: LlmSpec, writer: Writer) -> None:
        self.spec = spec
        self.writer = writer
        self.llm = Llm(spec)
        with writer.read() as connection:
            stored = connection.sql("SELECT verdict, kept FROM stored.verdicts").fetchall()
        self.verdicts: dict[int, bool] = dict(stored)
        self.calls = Calls(pause=spec.timeout / 2)

    async def rule(self, recipe: SaeRecipe, features: Sequence[int]) -> list[Ruling]:
        unjudged = [feature for feature in features if verdict_key(recipe, feature) not in self.verdicts]
        await to_the_end(self.calls.make(partial(self._ask, recipe, feature)) for feature in unjudged)
        keys = [verdict_key(recipe, feature) for feature in features]
        if keys and self.verdicts.keys().isdisjoint(keys):
            advice = "check the SAE's 'neuronpedia'"
            raise CallError(f"Neuronpedia knows no feature of '{recipe.site.neuronpedia}'; {advice}")
        return [(self.verdicts[each], each) if each in self.verdicts else (False, None) for each in keys]

    async def _ask(self, recipe: SaeRecipe, feature: int) -> None:
        if verdict_key(recipe, feature) in self.verdicts:  # Another recipe may have asked while this one waited.
            return
        evidence = await look_up(str(recipe.site.neuronpedia), feature, self.spec)
        if not evidence or not (evidence.explanation or evidence.examples):
            return
        reply, kept = await self._yes_or_no(question(recipe.definition, evidence))
        verdict = verdict_key(recipe, feature)
        if verdict not in self.verdicts:  # Another recipe may have asked the same meanwhile.
            self.verdicts[verdict] = kept
            asked = {"judge": recipe.judge, "definition": recipe.definition, "source": recipe.site.neuronpedia}
            ruled = {"verdict": verdict, "feature": feature, "kept": kept, "reply": reply, "judged_at": now()}
            self.writer.add_rows("verdicts", [asked | vars(evidence) | ruled])

    async def _yes_or_no(self, prompt: str) -> tuple[str, bool]:
        for _ in range(TRIES_FOR_A_VERDICT):
            reply = await self.llm.ask(prompt)
            said = VERDICT.match(reply)
            if said:
                return reply, said[1].lower() == "yes"
        raise CallError(f"{self.spec.model} said neither yes nor no, but '{reply:.100}'")
