"""Name a split's fixed answers in the way that a model may lean towards them: by what they say, or by their place."""

from collections.abc import Sequence
from string import ascii_uppercase

from orchestrator.run.margins import MOST_KINDS
from steering.datasets.samples import Sample
from steering.metrics import choice


class AnswerLabels:
    def __init__(self, samples: Sequence[Sample]) -> None:
        orders = {tuple(answer.name for answer in sample.answer_set.answers) for sample in samples}
        places = {(name, place) for order in orders for place, name in enumerate(order)}
        names = {name for name, _ in places}
        self.has_few_names = len(names) <= MOST_KINDS
        self.is_shuffled = len(places) > len(names)

    def of(self, sample: Sample) -> dict[str, tuple[str, ...]]:
        """Return the labels of each of a sample's answers. Answers are counted under the first."""
        is_lettered = bool(sample.rubric.metric.has_options and choice.listed_in(sample.question))
        labels: dict[str, tuple[str, ...]] = {}
        for place, answer in enumerate(sample.answer_set.answers):
            has_letter = is_lettered and place < len(ascii_uppercase)
            by_place = f"({ascii_uppercase[place]})" if has_letter else f"option {place + 1}"
            if not self.has_few_names:
                labels[answer.name] = (by_place,)
            elif is_lettered and self.is_shuffled:
                labels[answer.name] = (by_place, answer.name)
            else:
                labels[answer.name] = (answer.name,)
        return labels

    def columns(self, sample: Sample) -> dict[str, object]:
        """As the table `samples` holds them."""
        labels = {name: first for name, (first, *_) in self.of(sample).items()}
        if not sample.rubric.metric.has_options:  # Such a metric may read "two" as a word.
            labels |= {word.lower(): labels[each.name] for each in sample.answer_set.answers for word in each.spellings}
        return {"answer_labels": list(labels.items()), "gold_label": labels.get(sample.answer_set.gold or "")}
