"""Fit the bias control to a study's stored baseline."""

from dataclasses import replace

from orchestrator.run.answers import IN_STAGE, register
from orchestrator.run.controls.labels import AnswerLabels
from orchestrator.studies.stage import Stage
from steering.metrics import bias
from warehouse.writer import Writer, now

BASELINE = f"""
    SELECT column_, any_value(score ORDER BY runtime), any_value(logprobs ORDER BY runtime)
    FROM (FROM stored.supplemented WHERE cell = $baseline) {IN_STAGE}
    JOIN (FROM stored.scores WHERE cell = $baseline) USING (cell, input, rubric, runtime)
    WHERE runtime = '' OR (input, runtime) IN (
        SELECT (input, runtime) FROM stored.test_runtimes WHERE (manifest, study) = ($manifest, $study)
    )
    GROUP BY ALL
"""
LATEST_FIT = """
    SELECT scores FROM stored.offsets WHERE (manifest, study, model, dataset) = ($manifest, $study, $model, $dataset)
    ORDER BY fitted_at DESC LIMIT 1
"""


def fit_bias(tuning: Stage, test: Stage, manifest: int, writer: Writer) -> None:
    """Fit offsets to the baseline on the tuning split, and store how it scores with them on the test split."""
    labels = AnswerLabels([*tuning.samples, *test.samples])
    fitting = _outcomes(tuning, labels, manifest, writer)
    if not fitting:
        return
    testing = _outcomes(test, labels, manifest, writer)
    if len(testing) < len(test.samples):
        return
    is_graded = test.samples[0].rubric.metric.reads_logprobs
    offsets = bias.fit(fitting, is_graded)
    tested = bias.Outcomes(testing, is_graded)
    scores = tested.scores(tested.shifted(offsets)).tolist()
    place = {"manifest": manifest, "study": test.study, "model": test.subject.name, "dataset": test.dataset}
    with writer.read() as connection:
        is_stored = connection.execute(LATEST_FIT, place).fetchall() == [(scores,)]
    if not is_stored:
        fitted = {"offsets": list(offsets.items()), "favoured": tested.favoured(offsets), "fitted_at": now()}
        samples = [sample.id for sample in test.samples]
        writer.add_rows("offsets", [place | fitted | {"samples": samples, "scores": scores}])


def _outcomes(stage: Stage, labels: AnswerLabels, manifest: int, writer: Writer) -> list[bias.Outcome]:
    """There are none unless most questions that have fixed answers have their log-probabilities too."""
    fixed = sum(bool(sample.answer_set.answers) for sample in stage.samples)
    if not fixed:
        return []
    with writer.read() as connection:
        register(replace(stage, groups=()), connection)
        place = {"baseline": stage.cells[0].key, "manifest": manifest, "study": stage.study}
        rows = connection.execute(BASELINE, place).fetchall()
    outcomes = []
    for column, score, logprobs in sorted(rows, key=lambda row: row[0]):
        sample = stage.samples[column]
        named = labels.of(sample)
        options = []
        if logprobs and logprobs.keys() == named.keys():
            options = [bias.Option(logprobs[name], name == sample.answer_set.gold, named[name]) for name in named]
        outcomes.append(bias.Outcome(score, options))
    return outcomes if 2 * sum(bool(outcome.options) for outcome in outcomes) >= fixed else []
