"""Get what the controls beside each result need: side effects, the bias control, and what older replies lack."""

from collections.abc import Sequence
from dataclasses import replace

import duckdb

from orchestrator.run import cost
from orchestrator.run.answers import IN_STAGE, register
from orchestrator.run.artifacts import ArtifactStore
from orchestrator.run.labels import AnswerLabels
from orchestrator.run.needs import NeedsFinder
from orchestrator.run.routines import Routines
from orchestrator.run.scheduler import Scheduler
from orchestrator.run.work import Task
from orchestrator.studies import Steps
from orchestrator.studies.cells import Cell, Finetuning, Steering
from orchestrator.studies.stage import Stage
from steering.datasets import neutral
from steering.datasets.samples import Sample
from steering.metrics import bias
from warehouse.writer import Writer, now
from workers.engine import Request

CELLS_IN_A_TASK = 32
SAMPLES_IN_A_TASK = 16
SIDE_EFFECTS = f"SELECT cell, divergence FROM stored.side_effects WHERE prompts = {neutral.VERSION}"
# Formats before 5 did not say whether a reply was cut, and those before 4 kept no log-probabilities.
OLDER_REPLIES = f"""
    SELECT column_, row_, max(length(reply)), count(logprobs) > 0 FROM stored.replies {IN_STAGE}
    ANTI JOIN stored.supplements USING (cell, input)
    WHERE is_cut IS NULL GROUP BY ALL ORDER BY ALL
"""
BASELINE = f"""
    SELECT column_, any_value(score ORDER BY runtime), any_value(logprobs ORDER BY runtime)
    FROM stored.supplemented {IN_STAGE} JOIN stored.scores USING (cell, input, rubric, runtime)
    WHERE row_ = 0 AND (runtime = '' OR (input, runtime) IN (
        SELECT (input, runtime) FROM stored.test_runtimes WHERE (manifest, study) = ($manifest, $study)
    ))
    GROUP BY ALL
"""
LATEST_FIT = """
    SELECT scores FROM stored.offsets WHERE (manifest, study, model, dataset) = ($manifest, $study, $model, $dataset)
    ORDER BY fitted_at DESC LIMIT 1
"""


def side_effects_in(connection: duckdb.DuckDBPyConnection) -> dict[int, float]:
    """By cell key."""
    return dict(connection.sql(SIDE_EFFECTS).fetchall())


def has_side_effect(cell: Cell) -> bool:
    """Whether it can be measured. Prompts and borrowed vectors belong to their samples, and vLLM gives no logits."""
    return isinstance(cell.change, Steering | Finetuning) and cell.setup.engine != "vllm"


def is_allowed(cell: Cell, stage: Stage, side_effects: dict[int, float]) -> bool:
    return stage.max_side_effect is None or side_effects.get(cell.key, 0) <= stage.max_side_effect


def older_pairs(stage: Stage, connection: duckdb.DuckDBPyConnection) -> list[tuple[Sample, Cell, bool]]:
    """Return the pairs whose replies lack something that a control needs, each with whether it must run again."""
    is_test = stage.split == "test"
    register(stage if is_test else replace(stage, groups=()), connection)
    pairs = {}
    for column, row, characters, has_logprobs in connection.sql(OLDER_REPLIES).fetchall():
        sample = stage.samples[column]
        lacks_logprobs = row == 0 and bool(sample.answer_set.answers) and not has_logprobs
        may_be_cut = is_test and characters >= sample.max_new_tokens
        if is_test or lacks_logprobs:
            pairs[sample.key, row] = sample, stage.cells[row], lacks_logprobs or may_be_cut
    return list(pairs.values())


class Controls:
    def __init__(
        self,
        manifest: int,
        writer: Writer,
        store: ArtifactStore,
        scheduler: Scheduler,
        routines: Routines,
        needs: NeedsFinder,
    ) -> None:
        self.manifest = manifest
        self.writer = writer
        self.store = store
        self.scheduler = scheduler
        self.routines = routines
        self.needs = needs
        with writer.read() as connection:
            self.side_effects = side_effects_in(connection)
        self.under_way: set[object] = set()  # cell keys, and pairs of a cell key and an input key
        self.failures: dict[object, str] = {}

    def measure_side_effects(self, stage: Stage, priority: float) -> Steps[str | None]:
        """Return why some could not be measured, if so."""
        cells = {cell.key: cell for cell in stage.cells if has_side_effect(cell) and cell.key not in self.side_effects}
        new = [cell for key, cell in cells.items() if key not in self.under_way]
        self.under_way.update(cells)
        for start in range(0, len(new), CELLS_IN_A_TASK):
            self.routines.start(self._measure(stage, new[start : start + CELLS_IN_A_TASK], priority))
        return (yield from self._wait_for(set(cells)))

    def _measure(self, stage: Stage, cells: Sequence[Cell], priority: float) -> Steps[None]:
        setup = stage.subject.setup
        task = Task(
            needs=self.needs.to_answer(setup),
            priority=priority,
            about=f"Measuring side effects on {stage.subject.name}",
            seconds=cost.side_effects(setup, len(cells)),
            method="side_effects",
            arguments=lambda: (setup, [self.store.edit(cell) for cell in cells]),
        )
        keys = [cell.key for cell in cells]
        if (yield from self._run(task, keys)):
            self.side_effects.update(zip(keys, task.result, strict=True))
            prompts = [neutral.VERSION] * len(keys)
            self.writer.add("side_effects", {"cell": keys, "prompts": prompts, "divergence": task.result})

    def supplement(self, stage: Stage, priority: float) -> Steps[str | None]:
        """Find out what a stage's older replies lack. The replies themselves stay as they are."""
        with self.writer.read() as connection:
            pairs = older_pairs(stage, connection)
        wanted: dict[Sample, list[Cell]] = {}
        for sample, cell, must_run in pairs:
            if not must_run:
                self.writer.add_rows("supplements", [{"cell": cell.key, "input": sample.key, "is_cut": False}])
            elif (cell.key, sample.key) not in self.under_way:
                wanted.setdefault(sample, []).append(cell)
        awaited = {(cell.key, sample.key) for sample, cell, must_run in pairs if must_run}
        self.under_way.update(awaited)
        visits = list(wanted.items())
        for start in range(0, len(visits), SAMPLES_IN_A_TASK):
            self.routines.start(self._rerun(stage, visits[start : start + SAMPLES_IN_A_TASK], priority))
        return (yield from self._wait_for(set(awaited)))

    def _rerun(self, stage: Stage, visits: Sequence[tuple[Sample, list[Cell]]], priority: float) -> Steps[None]:
        setup = stage.subject.setup
        keys = [(cell.key, sample.key) for sample, cells in visits for cell in cells]
        task = Task(
            needs=self.needs.to_answer(setup),
            priority=priority,
            about=f"Completing the older replies of {stage}",
            seconds=cost.answering(stage, len(keys)),
            method="answer",
            arguments=lambda: (setup, [self._request(sample, cells) for sample, cells in visits]),
        )
        if (yield from self._run(task, keys)):
            replies = zip(keys, task.result.replies.to_pylist(), strict=True)
            rows = [reply | {"cell": cell, "input": input} for (cell, input), reply in replies if not reply["error"]]
            self.writer.add_rows("supplements", rows)

    def _request(self, sample: Sample, cells: Sequence[Cell]) -> Request:
        edits = [edit(sample) if callable(edit) else edit for edit in map(self.store.edit, cells)]
        return Request.for_sample(sample, edits)

    def _run(self, task: Task, keys: Sequence[object]) -> Steps[bool]:
        self.scheduler.add(task)
        yield lambda: task.is_over
        self.under_way.difference_update(keys)
        if task.failure:
            self.failures.update(dict.fromkeys(keys, f"{task.about} failed: {task.failure}"))
        return not task.failure

    def _wait_for(self, keys: set[object]) -> Steps[str | None]:
        if keys:
            yield lambda: self.under_way.isdisjoint(keys)
        return next((self.failures[key] for key in keys if key in self.failures), None)

    def fit_bias(self, tuning: Stage, test: Stage) -> None:
        """Fit offsets to the baseline on the tuning split, and store how it scores with them on the test split."""
        labels = AnswerLabels([*tuning.samples, *test.samples])
        fitting = self._outcomes(tuning, labels)
        testing = self._outcomes(test, labels)
        if not fitting or len(testing) < len(test.samples):
            return
        is_graded = test.samples[0].rubric.metric.reads_logprobs
        offsets = bias.fit(fitting, is_graded)
        tested = bias.Outcomes(testing, is_graded)
        scores = tested.scores(tested.shifted(offsets)).tolist()
        place = {"manifest": self.manifest, "study": test.study, "model": test.subject.name, "dataset": test.dataset}
        with self.writer.read() as connection:
            is_stored = connection.execute(LATEST_FIT, place).fetchall() == [(scores,)]
        if not is_stored:
            fitted = {"offsets": list(offsets.items()), "favoured": tested.favoured(offsets), "fitted_at": now()}
            samples = [sample.id for sample in test.samples]
            self.writer.add_rows("offsets", [place | fitted | {"samples": samples, "scores": scores}])

    def _outcomes(self, stage: Stage, labels: AnswerLabels) -> list[bias.Outcome]:
        """There are none unless most questions that have fixed answers have their log-probabilities too."""
        fixed = sum(bool(sample.answer_set.answers) for sample in stage.samples)
        if not fixed:
            return []
        with self.writer.read() as connection:
            register(replace(stage, groups=()), connection)
            rows = connection.execute(BASELINE, {"manifest": self.manifest, "study": stage.study}).fetchall()
        outcomes = []
        for column, score, logprobs in sorted(rows, key=lambda row: row[0]):
            sample = stage.samples[column]
            named = labels.of(sample)
            options = []
            if logprobs and logprobs.keys() == named.keys():
                options = [bias.Option(logprobs[name], name == sample.answer_set.gold, named[name]) for name in named]
            outcomes.append(bias.Outcome(score, options))
        return outcomes if 2 * sum(bool(outcome.options) for outcome in outcomes) >= fixed else []
