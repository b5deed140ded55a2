"""Whole jobs, through the command line, on real Ray and DuckDB."""

import json
import math
import os
import re
import shutil
import sys
from pathlib import Path

import duckdb
import psutil
import pytest
from safetensors import safe_open

from tests import tiny
from tests.project import ANSWERS, CELLS, GROUPS, ON_LOOPBACK, ON_TRAIN, TEST, TRAIN, WHOLE, Project, needs_namespaces


def test_every_cell_sees_train_and_only_the_chosen_see_test(first):
    assert first.sql("SELECT split, count(*), min(n), bool_and(complete) FROM cells GROUP BY ALL ORDER BY ALL") == [
        ("test", GROUPS + 1, TEST, True),
        ("train", CELLS + 1, TRAIN, True),
    ]
    assert first.count("answers") == first.count("stored.replies") == WHOLE
    assert first.sql("SELECT DISTINCT concept, target, layer, alpha FROM answers WHERE method = 'baseline'") == [
        (None, None, None, None)
    ]


def test_the_best_train_cell_is_chosen_with_ties_to_the_smaller_alpha_then_the_lower_layer(first):
    best = """
        SELECT target, layer, alpha FROM cells WHERE split = 'train' AND method != 'baseline'
        QUALIFY row_number() OVER (PARTITION BY target ORDER BY score DESC, alpha, layer) = 1 ORDER BY target
    """
    assert first.sql("SELECT target, layer, alpha FROM results ORDER BY target") == first.sql(best)
    assert first.count("(SELECT DISTINCT score FROM cells WHERE split = 'train')") > 1


def test_submit_prints_its_table_and_status_shows_the_run(first):
    assert "look: tiny on mine" in first.output.stdout
    assert len(re.findall(r" (image|text) +\d.* no evidence", first.output.stdout)) == GROUPS
    assert len(re.findall(r"(Image|Text) tokens, layer \d: [-+][\d.]+ points", first.output.stdout)) == GROUPS
    assert "\x1b" not in first.output.stdout + first.output.stderr
    assert "| mean_shift | image |" in (first.warehouse / "reports/look/report.md").read_text()
    assert re.search(rf"look +finished .* {WHOLE} +0 +0 ", first.call("status").stdout)


def test_a_reply_that_is_a_digit_is_stored_with_the_log_probability_of_every_digit(first):
    stored = first.sql("SELECT logprobs FROM answers WHERE reply SIMILAR TO '[0-9]'")
    assert len(stored) > TRAIN
    for (logprobs,) in stored:
        assert list(logprobs) == list("0123456789")
        assert 0 < sum(map(math.exp, logprobs.values())) <= 1


def test_what_is_left_counts_the_test_stage_before_it_has_begun(first):
    totals = first.sql("SELECT DISTINCT answered + remaining FROM stored.progress WHERE answered > 0 OR remaining > 0")
    assert totals == [(WHOLE,)]


def test_vectors_are_stored_with_their_provenance(first, checkpoint):
    [(name,)] = first.sql("SELECT DISTINCT vector FROM cells WHERE vector IS NOT NULL")
    with safe_open(first.warehouse / "vectors" / name, "np") as stored:
        provenance = json.loads(stored.metadata()["provenance"])
        assert stored.get_tensor("directions").shape == (tiny.DEPTH, tiny.WIDTH)
    assert (provenance["revision"], provenance["method"]) == (checkpoint("llama").revision, "mean_shift")
    assert ["I see three cats", "three"] in provenance["sentences"]


def test_the_drained_file_stands_alone(first, tmp_path):
    with duckdb.connect(shutil.copy(first.warehouse / "warehouse.duckdb", tmp_path / "copy.duckdb")) as connection:
        assert connection.sql("SELECT count(question), count(gold) FROM answers").fetchall() == [(WHOLE, WHOLE)]
        assert connection.sql("SELECT count(jpeg) FROM stored.thumbnails").fetchall() == [(TRAIN + TEST,)]
        assert '"/' not in connection.sql("SELECT resolved FROM jobs").fetchall()[0][0]


def test_a_finished_job_needs_no_ray_and_no_model_and_writes_nothing(finished):
    def stamps():
        files = (file for file in finished.warehouse.rglob("*") if file.is_file() and file.suffix != ".lock")
        return {file: file.stat().st_mtime_ns for file in files}

    before = stamps()
    for command in ("submit", "plan"):
        done = finished.run(command, finished.job, before=[sys.executable, "-X", "importtime"])
        assert "Everything" in done.stdout + done.stderr
        assert {"ray", "torch", "transformers"}.isdisjoint(re.findall(r"\| +(\w+)", done.stderr))
    assert stamps() == before


@pytest.mark.slow
def test_the_reference_engine_on_two_workers_gives_the_same_answers(first, finished, submit):
    submit(finished, "--engine", "reference", "--workers", 2)
    assert finished.sql("SELECT DISTINCT engine FROM answers") == [("reference",)]
    assert finished.sql(ANSWERS) == first.sql(ANSWERS)
    assert finished.count("all_answers") == 2 * WHOLE


@pytest.mark.slow
def test_exact_search_chooses_the_same_cells_from_fewer_answers(finished, submit):
    # A random model is nearly always wrong, and then no cell falls behind early. So call one cell's replies right.
    project = finished
    golds = dict(project.sql("SELECT sample, reply FROM answers WHERE (target, layer, alpha) = ('text', 0, 8)"))
    rows = map(json.loads, (project.folder / "questions.jsonl").read_text().splitlines())
    lines = (json.dumps(row | {"answer": golds.get(row["id"], "").strip(".!?") or "x"}) for row in rows)
    (project.folder / "questions.jsonl").write_text("\n".join(lines))
    project.edit("job.yaml", "metric: number", "metric: exact")
    submit(project)
    results = "SELECT target, layer, alpha, score, baseline, p_value FROM results ORDER BY ALL"
    full_results, full_answers = project.sql(results), project.sql(ANSWERS)

    shutil.rmtree(project.warehouse)
    project.edit("job.yaml", "search: full", "search: exact")
    submit(project, "--workers", 2)
    assert project.sql(results) == full_results
    assert set(project.sql(ANSWERS)) < set(full_answers)
    assert project.sql("SELECT DISTINCT score FROM cells WHERE NOT complete") == [(None,)]


@pytest.mark.slow
def test_one_more_alpha_runs_only_the_new_cells(finished, submit):
    finished.edit("job.yaml", "[1.0, 8.0]", "[1.0, 8.0, 0]")
    assert re.search(r"train +19 +9 +171 +117 +54", finished.call("plan", finished.job).stdout)
    submit(finished)
    assert finished.count(ON_TRAIN) == (CELLS + 1 + 6) * TRAIN
    distinct = "SELECT sample FROM answers WHERE coalesce(alpha, 0) = 0 GROUP BY ALL HAVING count(DISTINCT reply) > 1"
    assert finished.sql(distinct) == []


@pytest.mark.slow
def test_an_edited_image_and_prompt_rerun_only_their_samples(first, finished, submit):
    (finished.folder / "0.png").write_bytes(tiny.noise(99))
    finished.edit("questions.jsonl", "How many, #1?", "Count them!")
    submit(finished)
    assert finished.count(ON_TRAIN) == (CELLS + 1) * (TRAIN + 2)
    assert finished.count("answers") == WHOLE
    assert finished.sql("SELECT DISTINCT question FROM answers WHERE sample = 'q1'") == [("Count them!",)]
    images = "SELECT DISTINCT images FROM answers WHERE sample = 'q0'"
    assert len(finished.sql(images)) == 1
    assert finished.sql(images) != first.sql(images)


@pytest.mark.slow
def test_an_edited_sentence_reruns_the_steered_cells_but_not_the_baseline(first, finished, submit):
    finished.edit("quantity.csv", "three cats", "three large dogs")
    submit(finished)
    assert finished.count("stored.replies") == 2 * WHOLE - TRAIN - TEST
    cells = "SELECT DISTINCT cell_id, method FROM answers"
    assert [method for _, method in set(finished.sql(cells)) & set(first.sql(cells))] == ["baseline"]


def test_a_corrected_gold_answer_is_rescored_without_a_model(finished):
    [(sample, reply)] = finished.sql(
        "SELECT sample, reply FROM answers WHERE split = 'test' AND outcome = 'ok' AND score = 0 ORDER BY ALL LIMIT 1"
    )
    number = int(sample[1:])
    finished.edit("questions.jsonl", f'#{number}?", "answer": {number % 10}', f'#{number}?", "answer": {reply}')
    assert "Everything was stored" in finished.run("submit", finished.job).stderr
    assert finished.sql(f"SELECT DISTINCT score FROM answers WHERE (sample, reply) = ('{sample}', '{reply}')") == [(1,)]
    assert finished.count("answers") == finished.count("stored.replies") == WHOLE


def test_a_narrower_job_shows_no_stale_rows_and_loses_nothing(first, finished):
    for old, new, targets in [("text, image", "image", 1), ("[image]", "[text, image]", 2)]:
        finished.edit("job.yaml", old, new)
        assert "Everything was stored" in finished.run("submit", finished.job).stderr
        assert finished.count("(SELECT DISTINCT target FROM answers WHERE target NOT NULL)") == targets
        assert finished.count("results") == finished.count("transfer") == targets
    assert finished.sql(ANSWERS) == first.sql(ANSWERS)


@pytest.mark.slow
def test_overlapping_studies_and_twin_samples_share_answers(project, submit):
    twin = {"id": "twin", "image": "0.png", "question": "How many, #0?", "answer": 5, "split": "train"}
    project.edit("questions.jsonl", '{"id": "q1"', json.dumps(twin) + '\n{"id": "q1"')
    again = "  again: {targets: text, methods: [mean_shift, probe], layers: [0], alphas: [8], search: guided}\n"
    project.edit("job.yaml", "studies:\n", "studies:\n" + again)
    assert "Chosen by full or guided search" in submit(project, "--workers", 2).stdout
    assert project.count(ON_TRAIN) == (CELLS + 2) * TRAIN
    assert project.count("stored.replies") == project.count("(SELECT DISTINCT cell, input FROM stored.replies)")
    assert project.sql("SELECT DISTINCT n, complete FROM cells WHERE split = 'train'") == [(TRAIN + 1, True)]


@pytest.mark.slow
def test_a_corrupt_image_fails_by_name_and_no_score_hides_it(first, finished, submit):
    (finished.folder / "10.png").write_bytes(b"not a picture")
    assert re.search(r"q10 +3 +the image is corrupt", submit(finished, code=1).stdout)
    assert "q10" in finished.call("status").stdout
    assert finished.sql("SELECT DISTINCT outcome, score FROM answers WHERE sample = 'q10'") == [("failed", None)]
    assert finished.sql("SELECT DISTINCT n, score, gain, p_value FROM results") == [(TEST - 1, None, None, None)]

    (finished.folder / "10.png").write_bytes(tiny.noise(10))
    finished.run("submit", finished.job)
    assert finished.sql(ANSWERS) == first.sql(ANSWERS)
    assert finished.count("failures") == 0


@pytest.mark.slow
def test_a_long_prompt_and_logits_that_are_not_finite_fail_by_name_and_the_rest_goes_on(first, finished, submit):
    finished.edit("questions.jsonl", "How many, #2?", "Why? " * 300)
    finished.edit("job.yaml", "[1.0, 8.0]", "[1.0, 8.0, 1.0e+39]")
    submit(finished, code=1)
    shown = finished.call("status").stdout
    assert re.search(r"q2 +19 +\d+ prompt tokens", shown)
    assert re.search(r"q0 +6 +the logits are not finite", shown)
    assert finished.sql("SELECT DISTINCT score, size FROM cells WHERE split = 'train'") == [(None, TRAIN)]
    assert finished.count("answers WHERE split = 'train' AND outcome != 'failed'") == (CELLS + 1) * (TRAIN - 1)


@pytest.mark.slow
def test_a_text_only_model_steers_itself_from_a_built_in_concept(tmp_path, checkpoint, submit):
    project = Project(tmp_path, checkpoint("gemma2").location, "null")
    rows = (f"What is {n} + 1?,{n + 1}\n" for n in range(16))
    (tmp_path / "sums.csv").write_text("question,answer\n" + "".join(rows))
    for old, new in [("questions.jsonl", "sums.csv"), ("text, image", "question"), ("t: quantity", "t: counting")]:
        project.edit("job.yaml", old, new)
    submit(project)
    assert project.sql("SELECT concept, target, score NOT NULL FROM results") == [("counting", "question", True)]


@needs_namespaces
@pytest.mark.slow
def test_a_private_ray_stays_on_loopback_and_leaves_nothing_behind(first, project, tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "trace"]
    isolated = [*ON_LOOPBACK, *trace]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    (project.folder / "steering.py").write_text("raise ImportError('a file of the user, not our package')")
    done = project.run("submit", project.job, before=isolated, env=environment, cwd=project.folder)

    [token] = re.findall(r"Ray dashboard: http://127\.0\.0\.1:\d+ \(its token is in (\S+)\)", done.stderr)
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert project.sql(ANSWERS) == first.sql(ANSWERS)
    folder = token.removesuffix("/token")
    assert not Path(folder).exists()
    assert not [p for p in psutil.process_iter(["cmdline"]) if folder in " ".join(p.info["cmdline"] or [])]


@pytest.mark.slow
def test_the_report_warns_of_a_test_image_that_is_in_train_too(finished, submit):
    finished.edit("questions.jsonl", '"11.png"', '"0.png"')
    assert re.search(r"Test images that also appear in train.*mine +1 ", submit(finished).stdout, re.DOTALL)


@needs_namespaces
def test_status_works_on_a_read_only_folder(finished):
    read_only = f'mount --bind -o ro "{finished.warehouse}" "{finished.warehouse}" && exec "$@"'
    assert "look" in finished.run("status", before=["unshare", "-rm", "sh", "-c", read_only, "sh"]).stdout
