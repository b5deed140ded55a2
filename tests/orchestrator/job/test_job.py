"""The job parser: whatever a file holds, it gives a plan or a message, and past a limit it gives up early."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from ruamel.yaml import YAML

from orchestrator.studies import grid
from orchestrator.studies.plan import make_plan
from steering.errors import InputError
from tests import tiny
from workers.engine import Request
from workers.fork.engine import ForkEngine
from workers.hardware import Hardware

CPU = Hardware({"cpu": False})
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
WORDS = ["grid", "lora", "transfer", "colour", "mean_shift", "prompt", "sae", "text", "tiny", "mine", "0..2", "*", ""]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(WORDS)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.sampled_from(WORDS), v), max_leaves=4)
SYNTAX = [*'\n[]{}|"\0', "  ", ": ", "- ", "&a ", "*a", "<<: ", "? ", "!!set ", "!x ", "1e999"]


@pytest.fixture
def plan(project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # A made-up name is not for the hub.
    other = project.folder / "other.yaml"

    def attempt(text):
        other.write_text(text, errors="replace")
        try:
            return make_plan(other, CPU)
        except InputError as error:
            return str(error)

    return attempt


def places(node, *path):
    yield path
    for step, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from places(child, *path, step)


@settings(seeded, max_examples=300)
@given(st.data(), VALUES)
def test_any_value_anywhere_gives_a_plan_or_a_message_with_a_line(project, plan, data, value):
    node = document = YAML(typ="safe").load(project.job)
    *path, last = data.draw(st.sampled_from([*places(document)][1:]))
    for step in path:
        node = node[step]
    node[last] = value
    outcome = plan(json.dumps(document, indent=1))
    assert "other.yaml:" in outcome if isinstance(outcome, str) else outcome.stages or outcome.missing


@settings(seeded, max_examples=300)
@given(st.data(), st.lists(st.sampled_from(SYNTAX), min_size=1, max_size=4))
def test_any_slip_of_the_keys_gives_a_plan_or_a_message(project, plan, data, typed):
    text = project.job.read_text()
    at = data.draw(st.integers(0, len(text)))
    outcome = plan(text[:at] + "".join(typed) + text[at:])
    assert "other.yaml" in outcome if isinstance(outcome, str) else outcome.stages or outcome.missing


@settings(seeded, max_examples=20)
@given(st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n", "  \n", "\n\n", " # é\n"]), st.booleans())
def test_how_a_job_was_saved_changes_no_cell(project, plan, mark, ending, as_json):
    text = project.job.read_text()
    saved = json.dumps(YAML(typ="safe").load(text), indent=1) if as_json else text
    keys = [[cell.key for cell in plan(each).stages[0].cells] for each in (text, mark + saved.replace("\n", ending))]
    assert keys[0] == keys[1]


def test_an_emoji_that_json_has_escaped_is_the_same_emoji(project, plan):
    document = YAML(typ="safe").load(project.job)
    document["models"]["tiny"]["prefix"] = "Count each \N{CAT}."
    escaped, plain = (plan(json.dumps(document, ensure_ascii=escapes)).stages[0] for escapes in (True, False))
    assert "Count each \N{CAT}." in escaped.samples[0].prompt
    assert escaped.samples[0].key == plain.samples[0].key


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name: x\nmodels: {m: {path: "\\ud83d"}}', "other.yaml:2: it holds half of a character"),
        ('name: x\nmodels: {m: {path: "a\\0b"}}', "other.yaml:2: it holds a NUL character"),
    ],
)
def test_an_escape_that_gives_no_text_is_refused_with_its_line(plan, text, message):
    assert message in plan(text)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: x\n" + "# padding\n" * 10**6, "over 100 kB"),
        ("name: " + "[" * 40_000, "over 20 levels"),
        ("name: &a [*a, 1]", "name"),
        (LAUGHS, "over 100,000 values"),
    ],
    ids=["size", "nesting", "cycle", "aliases"],
)
def test_a_job_past_a_limit_is_refused(plan, text, message):
    assert message in plan(text)


@pytest.mark.parametrize("change", ["methods: random\n    seeds: 1000000000", "methods: [mean_shift]"])
def test_too_many_cells_are_refused_before_any_is_made(project, plan, monkeypatch, change):
    monkeypatch.delattr(grid, "Cell")
    monkeypatch.setattr("orchestrator.studies.context.MOST_CELLS", 11)
    assert "cells, and the limit is 11" in plan(project.job.read_text().replace("methods: [mean_shift]", change))


def test_an_image_with_too_many_pixels_is_refused_by_name(project, plan):
    Image.new("1", (20_000, 20_000)).save(project.folder / "3.png")
    assert "questions.jsonl:4: 3.png has over 100 million pixels" in plan(project.job.read_text())


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"source": "left_right_scenes", "metric": "choice"}, "no gold answers, which 'choice' needs"),
        ({"file": "questions.jsonl", "metric": "exact"}, "'question' does not apply to the source"),
    ],
    ids=["the metric needs gold answers", "the file has its own questions"],
)
def test_a_question_of_ones_own_is_refused_where_it_makes_no_sense(project, plan, dataset, message):
    document = YAML(typ="safe").load(project.job)
    document["datasets"]["other"] = dataset | {"question": "What is this?", "concept": "counting"}
    assert message in plan(json.dumps(document))


@pytest.mark.parametrize(("edge", "tokens"), [(16, 1), (32, 4), (48, 9)])
def test_a_tile_of_another_size_gets_its_own_number_of_tokens(project, plan, edge, tokens):
    settings = f"processor: {{do_image_splitting: false, max_image_size: {{longest_edge: {edge}}}}}"
    setup = plan(project.job.read_text().replace("dtype: float32", settings)).stages[0].subject.setup
    assert ("image_seq_len" in setup.processor) == (edge != 32)  # The usual size keeps its stored answers.
    engine = ForkEngine.load(setup)
    [[reply]] = engine.answer([Request(0, (tiny.noise(0),), "Why?", 2, [None])])
    assert reply.error is None
    assert engine.samples.cache.visit(0).layout.tokens.is_image.sum() == tokens


def test_a_tile_that_makes_no_whole_number_of_tokens_is_refused(project, plan):
    job = project.job.read_text().replace("dtype: float32", "processor: {max_image_size: {longest_edge: 40}}")
    assert "a multiple of 16" in plan(job)


def test_a_question_of_ones_own_is_asked_once_about_each_scene(plan, project):
    (project.folder / "short.py").write_text("def score(reply):\n    return float(len(reply) < 5)\n")
    document = YAML(typ="safe").load(project.job)
    scenes = {"source": "left_right_scenes", "size": 6, "test_share": 0.5, "concept": "counting"}
    document["datasets"] = {"mine": scenes | {"question": "What is this?", "metric": "short:score"}}
    samples = plan(json.dumps(document)).stages[0].samples
    assert [sample.question for sample in samples] == ["What is this?"] * 3
