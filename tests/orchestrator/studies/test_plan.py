"""Bad jobs are refused with their line, and keys change exactly when an answer could."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from orchestrator.studies.plan import Options, make_plan
from tests import tiny
from workers.hardware import Hardware

CPU = Hardware({"cpu": False})


@pytest.mark.parametrize("command", ["plan", "submit"])
@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("alphas:", "alpha:", 21, "unknown key 'alpha'; did you mean 'alphas'?"),
        ("    dtype:", "    dtyep:", 6, "did you mean 'dtype'?"),
        ("concepts:", "concept:", 7, "did you mean 'concepts'?"),
        ("dtype: float32", "processor: {do_image_spliting: false}", 6, "did you mean 'do_image_splitting'?"),
        ("dtype: float32", "processor: {size: banana}", 6, "processor.size"),
        ("dtype: float32", "dtype: fp32", 6, "'float32'"),
        ("questions.jsonl", "lost.jsonl", 11, "lost.jsonl: No such file"),
        ("quantity.csv", "lost.csv", 8, "lost.csv: No such file"),
        ("path: /", "path: /lost/", 4, "there is no folder"),
        ("0..2", "0..4", 20, "layer 4 is out of range: tiny has 0..3 here"),
        ("0..2", "\n      - 1\n      - -1", 22, "layer -1 is out of range"),
        ("0..2", "0-2", 20, "such as 5..20"),
        ("[1.0, 8.0]", "[1.0, .nan]", 21, "finite"),
        ("[1.0, 8.0]", "[]", 21, "at least 1"),
        ("[mean_shift]", "[meanshift]", 18, "did you mean 'mean_shift'?"),
        ("[text, image]", "[text, images]", 19, "did you mean 'image'?"),
        ("search: full", "search: fast", 22, "unknown search 'fast'"),
        ("search: full", "models: [tony]", 22, "did you mean 'tiny'?"),
        ("kind: grid", "kind: gird", 17, "did you mean 'grid'?"),
        ("metric: number", "metric: numbers", 12, "did you mean 'number'?"),
        ("metric: number", "metric: choice", 12, "questions.jsonl:1: the metric 'choice' cannot read the answer '0'"),
        ("    metric: number\n", "", 10, "metric: Field required"),
        ("concept: quantity", "concept: count", 13, "did you mean 'counting'?"),
        ("max_new_tokens: 1", "size: 10", 14, "does not apply"),
        ("name: look", "name: ../look", 1, "name"),
        ("    search: full", "    layers: [1]", 22, "duplicate key"),
        ("    kind: grid", "\tkind: grid", 17, "cannot start any token"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, command, old, new, line, message):
    project.edit("job.yaml", old, new)
    result = project.call(command, project.job)
    assert result.exit_code == 2
    assert re.search(rf"job\.yaml:{line}: .*{re.escape(message)}", result.stderr), result.stderr
    assert not project.warehouse.exists()


def test_choices_for_every_row_may_be_given_in_the_job(project):
    (project.folder / "claims.csv").write_text("claim,label,split\nIt is.,TRUE,train\nIt is not.,false,test\n")
    entry = "{file: claims.csv, columns: {question: claim, answer: label}, metric: choice, choices: [true, false]"
    changes = [f"datasets.mine={entry}, concept: quantity}}", "studies.main.targets=text"]
    [sample] = make_plan(project.job, CPU, Options(changes=changes)).stages[0].samples
    assert [sample.rubric.grade(said) for said in ("True.", "No", "Blue")] == [("ok", 1), ("ok", 0), ("unparsed", 0)]


def test_a_backbone_of_another_width_is_refused(project, checkpoint):
    project.edit("job.yaml", str(checkpoint("llama").location), str(checkpoint("llama", width=48).location))
    assert "job.yaml:5: models.tiny.backbone: the backbone is 48 wide" in project.call("plan", project.job).stderr


def test_a_text_only_model_is_not_given_images(project, checkpoint):
    project.edit("job.yaml", str(checkpoint("idefics3").location), str(checkpoint("gemma2").location))
    assert "reads only text, but mine has images" in project.call("plan", project.job).stderr


def test_a_target_that_selects_no_token_is_refused(project):
    project.edit("questions.jsonl", '"image": "3.png", ', "")
    assert "'image' selects no token: sample q3" in project.call("plan", project.job).stderr


def test_all_that_is_missing_is_named_at_once(project):
    for name in ("quantity.csv", "1.png", "2.png"):
        (project.folder / name).unlink()
    project.edit("job.yaml", "0..2", "[9]")
    errors = project.call("plan", project.job).stderr
    assert all(part in errors for part in ("quantity.csv", "questions.jsonl:2", "2.png", "layer 9"))


@pytest.mark.parametrize("text", ["", "- a list", "just words", "\0"])
def test_what_is_not_a_job_is_refused(project, text):
    project.job.write_text(text)
    assert project.call("plan", project.job).exit_code == 2


def test_plan_counts_and_stores_nothing(project):
    result = project.call("plan", project.job)
    assert result.exit_code == 0
    assert "126 answers to run" in result.stdout
    assert not project.warehouse.exists()


def test_yaml_words_stay_words_and_numbers_stay_numbers(project):
    project.edit("job.yaml", "  mine:", "  no:")
    project.edit("job.yaml", "[1.0, 8.0]", "[1e-5, 2, 2.0]")
    train = make_plan(project.job, CPU).stages[0]
    assert train.dataset == "no"
    assert [cell.change.alpha for cell in train.groups[0]] == [1e-5] * 3 + [2.0] * 3


def test_choices_keep_their_spelling_and_a_date_may_name_a_job(project):
    project.edit("job.yaml", "max_new_tokens: 1", "choices: [007, 1.10, 1e3]")
    project.edit("job.yaml", "name: look", "name: 2024-01-01")
    plan = make_plan(project.job, CPU)
    assert (plan.name, plan.stages[0].samples[0].rubric.choices) == ("2024-01-01", ("007", "1.10", "1e3"))


def test_a_name_with_decomposed_accents_is_the_composed_one(project):
    project.edit("job.yaml", "name: look", "name: cafe\u0301")
    assert make_plan(project.job, CPU).name == "caf\xe9"


def test_plan_counts_the_test_images_that_are_in_train_too(project):
    project.edit("questions.jsonl", '"11.png"', '"0.png"')
    assert "1 test image(s) also appear in train" in project.call("plan", project.job).output


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        (np.ones((tiny.DEPTH + 1, tiny.WIDTH)), "counts the embedding as layer 0"),
        (np.ones((tiny.DEPTH - 1, tiny.WIDTH)), "has 3 rows, but"),
        (np.zeros((tiny.DEPTH, tiny.WIDTH)), "all its numbers are zero"),
    ],
)
def test_an_imported_vector_that_cannot_be_for_this_model_is_refused(project, directions, message):
    save_file({"directions": directions}, project.folder / "theirs.safetensors")
    project.edit("job.yaml", "[mean_shift]", "[imported]")
    result = project.call("plan", project.job, "--set", "concepts.quantity={vector: theirs.safetensors}")
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_plugin_takes_along_a_helper_that_is_in_no_package(project):
    (project.folder / "lib").mkdir()
    (project.folder / "own.py").write_text("from lib.helper import marks\ndef near(reply, golds): return marks")
    rubrics = []
    for marks in (0.25, 0.5):
        (project.folder / "lib/helper.py").write_text(f"marks = {marks}")
        [stage, _] = make_plan(project.job, CPU, Options(changes=["datasets.mine.metric=own:near"])).stages
        rubrics.append(stage.samples[0].rubric)
        assert rubrics[-1].grade("1") == ("ok", marks)
    assert set(rubrics[0].plugin.sources) == {"own.py", "lib/helper.py"}
    assert rubrics[0].key != rubrics[1].key


def test_too_many_pairs_are_refused(project, monkeypatch):
    monkeypatch.setattr("orchestrator.studies.context.MOST_PAIRS", 100)
    assert "the limit is 100" in project.call("plan", project.job).stderr


def test_a_plan_draws_none_of_very_many_scenes(project, monkeypatch):
    monkeypatch.delattr(Image, "new")
    scenes = "datasets.mine={source: counting_scenes, size: 5000, concept: quantity, metric: number}"
    result = project.call("plan", project.job, "--set", scenes)
    assert result.exit_code == 0, result.stderr


def keys(project, hardware=CPU):
    train = make_plan(project.job, hardware).stages[0]
    parts = {"baseline": train.cells[:1], "steered": train.cells[1:], "inputs": train.samples}
    return {name: {each.key for each in part} for name, part in parts.items()}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("name: look", "name: other", set()),
        ("tiny:", "renamed:", set()),
        ("metric: number", "metric: exact", set()),
        ("[1.0, 8.0]", "[8, 1]", set()),
        ("dtype: float32", "dtype: auto", set()),
        ("dtype: float32", "dtype: bfloat16", {"baseline", "steered"}),
        ("dtype: float32", "processor: {do_image_splitting: false}", {"baseline", "steered"}),
        ("name: look", "engine: reference", {"baseline", "steered"}),
        ("name: look", "device: cuda", {"baseline", "steered"}),
        ("dtype: float32", "backbone_dtype: bfloat16", {"steered"}),
        ("mean_shift", "probe", {"steered"}),
        ("dtype: float32", "prefix: answer en", {"inputs"}),
        ("max_new_tokens: 1", "max_new_tokens: 2", {"inputs"}),
        ("metric: number", "metric: number\n    instruction: Be brief.", {"inputs"}),
    ],
)
def test_keys_change_only_with_what_can_change_an_answer(project, old, new, changed):
    before = keys(project)
    project.edit("job.yaml", old, new)
    for name, after in keys(project).items():
        assert after.isdisjoint(before[name]) if name in changed else after == before[name]


def test_a_model_folder_is_known_by_its_contents(project, checkpoint, tmp_path):
    before = keys(project)
    shutil.copytree(checkpoint("idefics3").location, tmp_path / "moved")
    project.edit("job.yaml", str(checkpoint("idefics3").location), "moved")
    assert keys(project) == before
    tiny.save("idefics3", tmp_path / "moved", seed=99)  # Same shapes, other weights.
    assert keys(project)["baseline"] != before["baseline"]


def test_auto_is_bfloat16_only_where_the_device_does_it_natively(project):
    project.edit("job.yaml", "    dtype: float32\n", "")
    for devices, expected in [({"cpu": True}, "bfloat16"), ({"cuda": False, "cpu": True}, "float32")]:
        setup = make_plan(project.job, Hardware(devices)).stages[0].subject.setup
        assert (setup.device, setup.dtype) == (next(iter(devices)), expected)
