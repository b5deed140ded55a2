"""Samples: a dataset's items with their final prompts, rubrics and keys."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from steering.datasets import PLACEHOLDER, Item
from steering.datasets.pictures import Picture
from steering.errors import InputError
from steering.framing import CHAT, Framing
from steering.identity import key
from steering.metrics import Corpus, Judging, Rubric, choice, load_metric
from steering.metrics.answers import AnswerSet, answer_set
from steering.plugins import Plugin

LEADING_PLACEHOLDERS = re.compile(rf"(?:{PLACEHOLDER}\s*)+")
DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)? ?%?")


@dataclass(frozen=True)
class Sample:
    id: str
    split: str
    pictures: tuple[Picture, ...]
    lead: str  # the model's prefix and the task's instruction. A prompting cell's words go after it.
    question: str
    max_new_tokens: int
    rubric: Rubric
    watched: tuple[str, ...] = ()  # words whose probability of opening the reply is recorded
    framing: Framing = CHAT
    donors: tuple[str, ...] = ()  # other questions, whose states a cell may borrow: a donor, and perhaps a contrast
    group: str | None = None  # of samples that are not independent
    is_escaped: bool = False  # whether its text spells one of the model's control tokens, which must stay text
    tail: str = ""  # an instruction after the question
    columns: tuple[tuple[str, str], ...] = ()  # its row's others

    @property
    def prompt(self) -> str:
        return self.asking(self.question)

    def asking(self, *words: str) -> str:
        """Return its prompt with these words in place of the question."""
        text = spaced(self.lead, *words)
        if self.tail and "\n" in self.question:  # Or it would read as part of the last option.
            return f"{text}\n{self.tail}"
        return spaced(text, self.tail)

    @property
    def fixed(self) -> bool:
        """Whether each cell must run in one fixed way, so that its reply reproduces even in bfloat16."""
        return self.split == "test"

    @cached_property
    def answer_set(self) -> AnswerSet:
        return answer_set(self.rubric, self.question)

    @cached_property
    def image_key(self) -> int:
        """Samples with the same images have the same one. A sample with no image has its own."""
        return key("images", [picture.key for picture in self.pictures]) if self.pictures else self.key

    @cached_property
    def key(self) -> int:
        """The input key: all that can change an answer on the sample's side."""
        images = [picture.key for picture in self.pictures]
        framing = self.framing
        asked = [self.lead, self.question, self.max_new_tokens, self.fixed, self.watched, framing.chat, self.donors]
        # Warehouses may hold answers for which a control token was obeyed, or a placeholder was read as text.
        if self.is_escaped or (self.pictures and PLACEHOLDER in self.prompt):
            asked.append("marks")
        if self.tail or framing.system or framing.prefill:
            asked.append([self.tail, framing.system, framing.prefill])
        if self.rubric.metric.reads_logprobs:
            asked.append({answer.name: answer.spellings for answer in self.answer_set.answers})
        return key("input", images, *asked)


def spaced(*parts: str) -> str:
    return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Task:
    """How a dataset's items are asked and marked."""

    metric: str
    instruction: str = ""
    list_choices: bool = False
    max_new_tokens: int = 20
    strict: bool = False
    framing: Framing = CHAT  # A row's own system prompt or prefill goes first.
    plugin: Plugin | None = None  # if the metric is the user's own
    instruction_after: str = ""
    judging: Judging | None = None

    def pose(self, items: Sequence[Item]) -> list[Sample]:
        survey = load_metric(self.metric, self.plugin).survey
        corpora: dict[str, Corpus] = {}
        if survey:
            for split in {item.split for item in items}:
                corpora[split] = survey([item.answers for item in items if item.split == split])
        if self.list_choices and not any(item.choices or choice.listed_in(item.question) for item in items):
            raise InputError(f"{items[0].where}: 'list_choices' is on, but there are no choices; {_advice(items[0])}")
        return [self._sample(item, corpora.get(item.split)) for item in items]

    def _sample(self, item: Item, corpus: Corpus | None) -> Sample:
        if item.pictures and not self.framing.chat:
            raise InputError(f"{item.where}: an image needs the model's own template, so leave 'chat' on")
        question = _with_images_placed(item)
        if self.list_choices:
            question += choice.listing(item.choices)
        rubric = self._rubric(item, question, corpus)
        system = item.system or self.framing.system
        prefill = item.prefill or self.framing.prefill
        return Sample(
            id=item.id,
            split=item.split,
            pictures=item.pictures,
            lead=self.instruction,
            question=question,
            max_new_tokens=1 if rubric.metric.reads_logprobs else self.max_new_tokens,
            rubric=rubric,
            framing=Framing(self.framing.chat, system, prefill),
            donors=item.donors,
            group=item.group,
            tail=self.instruction_after,
            columns=item.columns,
        )

    def _rubric(self, item: Item, question: str, corpus: Corpus | None) -> Rubric:
        listed = choice.listed_in(question)
        choices = item.choices or listed
        rubric = Rubric(self.metric, item.answers, choices, self.strict, corpus, self.plugin, judging=self.judging)
        if rubric.metric.reads_question:
            rubric = replace(rubric, question=spaced(self.instruction, question, self.instruction_after))
        if rubric.metric.reads_columns:
            rubric = replace(rubric, columns=item.columns)
        if item.has_decimal_commas and rubric.metric.is_numeric:
            rubric = replace(rubric, golds=tuple(map(_with_decimal_point, item.answers)))
        if self.metric == "choice" and not choices and (self.list_choices or item.ignored_choices):
            raise InputError(f"{item.where}: the model would see no options; {_advice(item)}")
        if self.metric == "likelihood" and not choices:
            raise InputError(f"{item.where}: the metric 'likelihood' needs options; {_advice(item)}")
        if self.metric in ("choice", "likelihood") and listed:
            rubric = _with_labels(rubric, item)
        _check(rubric, item)
        return rubric


def _advice(item: Item) -> str:
    if item.ignored_choices:
        column = item.ignored_choices
        return f"if '{column}' holds them, map it under 'columns: {{choices: ...}}', or else set 'choices: []' there"
    return "give them in a column 'choices', or map another under 'columns'"


def _with_images_placed(item: Item) -> str:
    """Check a question's image placeholders. Those that only say what is the default are dropped."""
    placeholders = item.question.count(PLACEHOLDER)
    if not placeholders or not item.pictures:
        return item.question
    if placeholders != len(item.pictures):
        counts = f"{placeholders} {PLACEHOLDER} placeholder(s), but {len(item.pictures)} image(s)"
        raise InputError(f"{item.where}: the question has {counts}")
    leading = LEADING_PLACEHOLDERS.match(item.question)
    all_lead = leading and leading[0].count(PLACEHOLDER) == placeholders
    return item.question[leading.end() :] if leading and all_lead else item.question


def _with_decimal_point(gold: str) -> str:
    return gold.replace(".", "").replace(",", ".") if DECIMAL_COMMA.fullmatch(gold) else gold


def _with_labels(rubric: Rubric, item: Item) -> Rubric:
    """Where options are themselves letters and are listed under letters, a bare letter has two readings."""
    unclear = choice.two_way_letters(rubric.choices)
    gold = rubric.golds[0]
    if item.answer_index is not None and unclear:
        rubric = replace(rubric, golds=(f"({chr(ord('A') + item.answer_index)})",))
    elif gold.upper() in unclear:
        problem = f"the answer '{gold}' is the label of one option and the text of another"
        raise InputError(f"{item.where}: {problem}; write its label in brackets, as in (A)")
    return replace(rubric, unclear_replies=unclear) if unclear else rubric


def _check(rubric: Rubric, item: Item) -> None:
    start = f"{item.where}: the metric '{rubric.metric_name}'"
    if not rubric.metric.fewest_golds:
        return
    if len(item.answers) > 1 and not rubric.metric.score:
        raise InputError(f"{start} takes one answer, not a list")
    if len(item.answers) < rubric.metric.fewest_golds:
        raise InputError(f"{start} needs a list of at least {rubric.metric.fewest_golds} people's answers")
    if rubric.expected is None:
        advice = ""
        if rubric.metric_name in ("choice", "likelihood"):
            advice = (
                f" among the choices {list(rubric.choices)}" if rubric.choices else ": give 'choices', or use 'exact'"
            )
        raise InputError(f"{start} cannot read the answer '{item.answers[0]}'{advice}")
