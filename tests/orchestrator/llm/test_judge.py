"""The LLM's two jobs, against servers on loopback: judging SAE features, and writing instructions."""

import asyncio
import csv
import json
import re
from itertools import count

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.job.schema import LlmSpec
from orchestrator.llm.client import Refusal
from orchestrator.llm.neuronpedia import look_up
from steering.concepts import BUILT_IN, built_in, read_instructions
from tests import servers, stand_ins

SECRET = "sk-secret"


@pytest.fixture
def services():
    with servers.Neuronpedia() as neuronpedia, servers.Llm() as llm:
        yield neuronpedia, llm


@pytest.fixture
def judged(project, services, monkeypatch):
    neuronpedia, llm = services
    monkeypatch.setenv("KEY", SECRET)
    stand_ins.write_gemmascope(project.folder / "saes", 1)
    sae = "sae: {path: saes, format: gemmascope, neuronpedia: 'm/{layer}-gemmascope-res-16k', top: 3}"
    judge = {"model": "m", "url": llm.url, "neuronpedia": neuronpedia.url, "key_variable": "KEY"}
    judge = "judge: " + json.dumps(judge | {"retries": 2, "timeout": 2})
    project.edit("job.yaml", "dtype: float32", f"dtype: float32\n    {sae}")
    project.edit("job.yaml", "name: look", f"name: look\n{judge}")
    project.edit("job.yaml", "quantity.csv", "quantity.csv, definition: how many")
    project.edit("job.yaml", "[mean_shift]", "[mean_shift, sae]")
    project.edit("job.yaml", "0..2", "[1]")
    return project


@pytest.mark.slow
def test_a_failed_call_is_no_verdict_and_the_next_submit_asks_only_for_the_rest(judged, services, ray_address):
    neuronpedia, llm = services
    calls, sound = count(), llm.reply
    llm.reply = lambda prompt: sound(prompt) if next(calls) < 2 else "I cannot say."
    llm.troubles, neuronpedia.troubles = [404, 429, 503], [429, "hang"]  # The first meets the check of the model.
    failed = judged.run("submit", judged.job, "--address", ray_address, code=1)
    assert "SAE features are still unjudged" in failed.stderr
    assert SECRET not in failed.stderr + failed.stdout
    assert judged.count("verdicts") == 2
    assert judged.sql("SELECT DISTINCT method FROM results") == [("mean_shift",)]
    assert judged.sql("SELECT kept FROM sae_layers") == [(None,)]
    assert judged.sql("SELECT DISTINCT method, reason LIKE 'SAE features are still%' FROM omissions") == [("sae", True)]

    llm.reply, llm.requests[:], llm.troubles = sound, [], [404, "hang"]
    judged.run("submit", judged.job, "--address", ray_address)
    assert len(llm.requests) - 2 == judged.count("verdicts") - 2 > 0
    assert judged.sql("SELECT count(p_value) FROM results WHERE method = 'sae'") == [(2,)]
    for feature, kept in judged.sql("SELECT feature, kept FROM sae_features"):
        assert kept == (feature % 2 == 0 and feature % 7 != 6)
    prompt = json.loads(llm.requests[-1][2])["messages"][0]["content"]
    assert "this concept: how many" in prompt
    assert prompt.count("- the[[ two]] cats") == 1


@pytest.mark.slow
def test_selectivity_needs_no_key_and_no_network(judged, services, ray_address, monkeypatch):
    monkeypatch.delenv("KEY")
    assert "KEY is not set" in judged.call("plan", judged.job).stderr
    judged.run("submit", judged.job, "--address", ray_address, "--set", "judge=selectivity")
    assert judged.count("sae_features") > 0
    assert judged.sql("FROM sae_features WHERE kept AND control_share > 0.1") == []
    assert not any(service.requests for service in services)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("concepts.quantity.definition=null", "concept's 'definition'"),
        ("models.tiny.sae.neuronpedia=null", "set 'neuronpedia'"),
        ("models.tiny.sae=null", "needs the SAEs of tiny"),
        ("studies.main.layers=2", "no SAE for layer 2"),
        ("judge.url=https://me:pw@127.0.0.1/v1", "no password"),
    ],
)
def test_what_a_judge_lacks_is_named(judged, change, message):
    result = judged.call("plan", judged.job, "--set", change)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("command", ["plan", "submit"])
@pytest.mark.parametrize(
    ("models", "message"), [({}, "does not exist"), ({"m": "2026-10-23"}, "shut down on 2026-10-23")]
)
def test_a_judge_that_will_never_answer_is_refused_before_any_work(judged, services, command, models, message):
    services[1].models = models
    result = judged.call(command, judged.job)
    assert (result.exit_code, judged.warehouse.exists()) == (2, False)
    assert message in result.stderr


def test_a_shutdown_that_is_to_come_is_told(judged, services):
    services[1].models = {"m": "2999-01-01"}
    result = judged.call("plan", judged.job)
    assert result.exit_code == 0
    assert "shuts down on 2999-01-01" in result.output


@pytest.mark.parametrize("status", [400, 401, 403])
def test_neuronpedias_refusal_is_not_retried(services, status):
    neuronpedia, _ = services
    neuronpedia.troubles = [status] * 9
    with pytest.raises(Refusal, match=str(status)):
        asyncio.run(look_up("m/1-gemmascope-res-16k", 0, LlmSpec(model="m", neuronpedia=neuronpedia.url)))
    assert len(neuronpedia.requests) == 1


def word_limits(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert all(len(row["instruction"].split()) <= int(row["word_limit"]) and row["written_by"] for row in rows)
    return [int(row["word_limit"]) for row in rows]


@pytest.mark.parametrize("concept", ["spatial_relationship", "counting"])
def test_ninety_six_instructions_ship(concept):
    assert len(built_in(concept).instructions) == 96
    assert word_limits(BUILT_IN[concept].parent / f"instructions/{concept}.csv") == sorted([*range(5, 81, 5)] * 6)


def test_a_command_writes_instructions_for_a_new_concept(services, tmp_path, monkeypatch):
    (_, llm), out, numbers = services, tmp_path / "depth.csv", count()
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    command = ["instructions", "how far things are", "--out", str(out), "--url", llm.url]
    assert CliRunner().invoke(app, command).exit_code == 1  # It answers only "NO".
    assert not out.exists()

    def reply(prompt):
        too_long = "word " * (int(re.search(r"at most (\d+)", prompt)[1]) + 1)
        return "\n".join(["Here you are:", f"- {too_long}", *(f'{n}. "Look, far {next(numbers)}."' for n in range(4))])

    llm.reply = reply
    assert CliRunner().invoke(app, command).exit_code == 0
    assert word_limits(out) == sorted([*range(5, 81, 5)] * 6)
    assert all(re.fullmatch(r"Look, far \d+\.", text) for text in read_instructions(out))
    assert not any(SECRET in headers["Authorization"] for _, headers, _ in llm.requests)
    assert "exists already" in CliRunner().invoke(app, command).stderr
