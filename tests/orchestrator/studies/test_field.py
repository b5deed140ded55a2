"""Whole jobs with pairs, spans, given cells, breakdowns and the metrics `likelihood` and `judge`."""

import json
from itertools import count

import pytest

from orchestrator.studies.plan import Options, make_plan
from steering.errors import InputError
from steering.vectors.files import VectorFile
from tests import servers
from workers.hardware import Hardware

JOB = """\
name: field
models:
  tiny: {{path: {model}, backbone: {backbone}, dtype: float32}}
concepts:
  seen: {{pairs: pairs.jsonl}}
datasets:
  tuned: {{file: rows.jsonl, metric: likelihood, concept: seen, choices: [a, b], test_share: 0.5, by: kind,
    prefill: So}}
  whole: {{file: rows.jsonl, metric: exact, concept: seen, test_share: 1, system: Look., instruction_after: Now.}}
studies:
  main: {{datasets: tuned, methods: [pca, random], seeds: 1, targets: reply, layers: 0..1, span: [2, all],
    alphas: [3, -3]}}
  given: {{datasets: whole, targets: all, layers: 1, span: 2, operation: ablate, keep_norm: true}}
"""


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def field(project, checkpoint):
    project.job.write_text(JOB.format(model=checkpoint("idefics3").location, backbone=checkpoint("llama").location))
    rows = [{"image": f"{n}.png", "question": "Which?", "answer": "ab"[n % 2], "Kind": n % 3} for n in range(12)]
    write(project.folder / "rows.jsonl", rows)
    pairs = [{"question": "Why?", "positive_image": f"{n}.png", "negative_image": f"{n + 1}.png"} for n in range(3)]
    write(project.folder / "pairs.jsonl", pairs)
    return project


def plan(project, *changes, **options):
    return make_plan(project.job, Hardware({"cpu": False}, has_vllm=True), Options(changes=changes, **options))


def test_a_job_of_pairs_spans_likelihoods_and_given_cells(field, submit):
    done = submit(field)
    assert field.sql("SELECT count(gain), count(control_gain) FILTER (method = 'pca') FROM entries") == [(3, 1)]
    assert field.sql("SELECT count(*) FROM cells WHERE split = 'train' AND method = 'pca'") == [(8,)]
    share = "exp(logprobs[gold]) / (exp(logprobs['a']) + exp(logprobs['b']))"
    checks = f"max(abs(score - {share})) < 1e-6, bool_and(reply LIKE 'So%'), bool_and((parsed = gold) = (score > 0.5))"
    assert field.sql(f"SELECT {checks} FROM answers WHERE dataset = 'tuned'") == [(True, True, True)]

    assert field.sql("SELECT n, alpha, selected_on FROM results WHERE study = 'given'") == [(12, 1, "none")]
    row = "FROM answers WHERE dataset = 'whole' AND sample = '5'"
    assert field.sql(f"SELECT DISTINCT question, system, image_files, extra['kind'] {row}") == [
        ("Which? Now.", "Look.", ["4.png"], "1")
    ]

    parts = "SELECT sum(size), round(sum(gain * size) / sum(size), 6) FROM breakdown WHERE method = 'pca'"
    assert field.sql(parts) == field.sql("SELECT n, round(gain, 6) FROM results WHERE method = 'pca'")
    assert "tiny on tuned, by kind" in (field.warehouse / "reports/field/report.md").read_text()
    assert "Report: " in done.stdout

    assert field.call("vectors", "export", "study=given", field.folder / "cell.gguf").exit_code == 0
    cell = VectorFile.read(field.folder / "cell.gguf")
    assert (cell.layers, cell.about["span"], cell.about["operation"], cell.about["keep_norm"]) == (
        [1, 2],
        2,
        "ablate",
        True,
    )
    assert "Everything is stored" in field.call("plan", field.job).output


@pytest.mark.slow
def test_a_judge_is_paid_once_and_its_failure_costs_no_reply(project, submit):
    write(
        project.folder / "questions.jsonl",
        [{"question": f"Say {n}.", "split": ("train", "test")[n % 2]} for n in range(6)],
    )
    with servers.Llm() as llm:
        project.edit(
            "job.yaml", "name: look", f"name: look\njudge: {{model: m, url: '{llm.url}', retries: 0, timeout: 1}}"
        )
        project.edit("job.yaml", "metric: number", "metric: judge\n    rubric: It is a digit.")
        project.edit("job.yaml", "[text, image]", "reply")
        calls = count()

        def grade(prompt):
            reply = json.loads(prompt[prompt.index("{") : prompt.rindex("}") + 1])["reply"]
            return "90: a digit" if reply.isdigit() else "10: no digit"

        def route(path, headers, body):
            is_down = path == "/chat/completions" and next(calls) >= 2
            return (400, {"error": {"message": "down"}}, {}) if is_down else servers.Llm.route(llm, path, headers, body)

        llm.reply, llm.route = grade, route
        assert "the judge gave no grades" in submit(project, code=1).stderr
        assert project.count("stored.replies") > project.count("stored.scores")
        assert project.count("judgments") == 2

        del llm.route
        llm.requests.clear()
        submit(project)
        assert sum(path == "/chat/completions" for path, _, _ in llm.requests) == project.count("judgments") - 2
    assert project.count("stored.replies") == project.count("answers") == 7 * 3 + 2 * 3
    expected = "CASE WHEN reply = '' THEN 0 WHEN reply SIMILAR TO '[0-9]' THEN 0.9 ELSE 0.1 END"
    assert project.sql(f"SELECT bool_and(score = {expected}) FROM answers") == [(True,)]
    assert project.sql("SELECT test FROM results") == [("permutation",)]


def test_a_larger_test_share_keeps_the_smaller_ones_test_rows(field):
    write(field.folder / "rows.jsonl", [{"question": f"{n}?", "answer": "a", "kind": 1} for n in range(2000)])
    field.edit("job.yaml", "pairs: pairs.jsonl", "file: quantity.csv")
    tested = []
    for share in (0.1, 0.25, 0.6):
        _, test = plan(field, f"datasets.tuned.test_share={share}").studies["main"][0].stages
        tested.append({sample.id for sample in test.samples})
        assert len(tested[-1]) / 2000 == pytest.approx(share, abs=0.03)
    assert tested[0] < tested[1] < tested[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("studies.main.span=4", "from layer 1 it reaches layer 4, but tiny has 0..3"),
        ("studies.main.span=0", "expected a number of layers"),
        ("studies.main.by=knid", "did you mean 'kind'"),
        ("studies.main.methods=sae", "needs anchored sentences"),
        ("studies.main.methods=task_vector", "take no 'span'"),
        ("studies.given.layers=0..1", "A grid needs none if it has just one layer and one alpha"),
        ("engine=vllm", "cannot run 'ablate', 'clamp' or 'keep_norm'"),
        ("datasets.whole.metric=judge", "needs a 'rubric'"),
        ("datasets.whole.rubric=Kind.", "only the metric 'judge' takes a rubric"),
        ("datasets.whole.file=questions.jsonl", "the rows name their own split"),
        ("concepts.seen.file=quantity.csv", "but not both"),
    ],
)
def test_what_cannot_run_is_refused_by_the_plan(field, change, message):
    with pytest.raises(InputError, match=message):
        plan(field, change)
