"""`init`, `schema`, `try` and `check`, and models that `fork` does not know."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.cli.json_schema import job_schema
from tests.project import WHOLE
from workers.fork import blocks

JOBS = sorted((Path(__file__).parents[3] / "jobs").glob("*.yaml"))


def call(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_init_writes_a_job_that_plans_and_overwrites_nothing(tmp_path, checkpoint):
    assert call("init", tmp_path, "--slurm").exit_code == 0
    assert (tmp_path / "sweep.sbatch").exists()
    job, schema = tmp_path / "job.yaml", json.loads((tmp_path / "job.schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(job), schema)
    small = [f"models.smol.path={checkpoint('idefics3').location}", "models.smol.backbone=", "studies.main.layers=1"]
    planned = call("plan", job, *(f"--set={change}" for change in small), "--warehouse", tmp_path / "results")
    assert re.search(r"train +7 +18 ", planned.stdout), planned.output
    job.write_text("mine")
    assert (call("init", tmp_path).exit_code, job.read_text()) == (2, "mine")


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_the_schema_takes_every_job_that_ships(job):
    jsonschema.validate(YAML(typ="safe").load(job), job_schema())


@pytest.mark.parametrize(
    ("old", "new"), [("alphas:", "alpha:"), ("float32", "fp32"), ("kind: grid", "kind: lora"), ("metric:", "metrics:")]
)
def test_the_schema_marks_a_mistake(project, old, new):
    validator = jsonschema.Draft202012Validator(json.loads(call("schema").stdout))
    assert validator.is_valid(YAML(typ="safe").load(project.job))
    project.edit("job.yaml", old, new)
    assert not validator.is_valid(YAML(typ="safe").load(project.job))


def test_try_gives_the_sweeps_replies_and_marks_the_steered_tokens(first):
    for sample in range(3):
        asked = [
            "--image",
            first.folder / f"{sample}.png",
            "--question",
            f"How many, #{sample}?",
            "--max-new-tokens",
            1,
        ]
        cell = ["--concept", "quantity", "--layer", 0, "--alphas", "1,8", "--target", "text"]
        shown = call("try", "--model", first.job, *asked, *cell).stdout
        mine = f"sample = 'q{sample}' AND coalesce(layer, 0) = 0 AND coalesce(target, 'text') = 'text'"
        stored = first.sql(f"SELECT reply FROM answers WHERE {mine} ORDER BY alpha NULLS FIRST")
        assert shown.strip().splitlines()[-1].split() == [reply for (reply,) in stored if reply]
    assert "<bos>\u27e6User:\u27e7" in shown
    assert "<image: 4 tokens>" in shown
    assert "\u27e6\nAssistant\u27e7:" in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--layer", 9], "layer 9 is out of range"),
        (["--concept", "count"], "did you mean 'counting'"),
        (["--concept", "lost.csv"], "No such file"),
        (["--alphas", "1,x"], "expected numbers"),
        (["--target", "image"], "selects no token"),
        (["--image", __file__], "corrupt"),
        (["--set", "dtyp=float32"], "did you mean 'dtype'"),
    ],
)
def test_try_names_a_mistake(checkpoint, words, message):
    usual = ["--model", checkpoint("idefics3").location, "--question", "Why?", "--concept", "red", "--layer", 1]
    done = call("try", *usual, *words)
    assert (done.exit_code, message in done.stderr) == (2, True), done.output


@pytest.mark.parametrize("family", ["paligemma", "qwen3_vl", "llama", "llava_next"])
def test_check_passes_a_sound_model(checkpoint, family):
    done = call("check", checkpoint(family).location)
    assert (done.exit_code, "FAILED" in done.stdout) == (0, False), done.output
    assert ("runs on 'reference'" if family == "llava_next" else "replies are equal in float32") in done.stdout


def test_check_fails_an_engine_that_computes_a_model_wrongly(checkpoint, monkeypatch):
    monkeypatch.setattr(blocks, "_rotated", lambda heads, cos, sin: heads.contiguous())
    done = call("check", checkpoint("llava").location)
    assert (done.exit_code, bool(re.search("fork against reference +FAILED", done.stdout))) == (1, True)


@pytest.mark.slow
def test_another_family_runs_on_reference_and_says_so_unless_fork_is_demanded(project, checkpoint, submit):
    project.edit("job.yaml", str(checkpoint("idefics3").location), str(checkpoint("llava_next").location))
    assert "tiny runs on the slower engine 'reference'" in submit(project).stderr
    assert project.sql("SELECT engine, count(reply) FROM answers GROUP BY ALL") == [("reference", WHOLE)]
    assert "the engine 'fork' cannot run" in project.call("plan", project.job, "--engine", "fork").stderr


def test_a_models_own_code_runs_only_if_the_job_trusts_it(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = shutil.copytree(checkpoint("llama").location, tmp_path / "model"), tmp_path / "ran"
    (folder / "theirs.py").write_text(
        f"import transformers as hf\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(hf.LlamaConfig): model_type = 'theirs'\n"
        "class Network(hf.LlamaForCausalLM): config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "theirs.Config", "AutoModelForCausalLM": "theirs.Network"}
    for model_type, code in [("llama", 0), ("theirs", 2)]:
        (folder / "config.json").write_text(json.dumps(config | {"model_type": model_type}))
        assert (call("check", folder).exit_code, mark.exists()) == (code, False)
    assert (call("check", folder, "--set", "trust_remote_code=true").exit_code, mark.exists()) == (0, True)


def test_pickled_or_broken_weights_are_refused(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama").location, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"cut short")
    assert "are incomplete or damaged" in call("check", folder).stderr
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "holds no model.safetensors" in call("check", folder).stderr


def test_qwen_as_its_makers_save_it_with_a_flat_config_and_a_video_processor(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("qwen2_5_vl").location, tmp_path / "model")
    config, processor = (json.loads((folder / f"{name}.json").read_text()) for name in ("config", "processor_config"))
    text = config.pop("text_config")
    (folder / "config.json").write_text(json.dumps(text | config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor["image_processor"]))
    (folder / "video_preprocessor_config.json").write_text('{"video_processor_type": "Qwen2VLVideoProcessor"}')
    (folder / "processor_config.json").unlink()
    shown = [call("check", folder, *more).stdout for more in ([], ["--set", "processor.max_pixels=256"])]
    assert all("replies are equal" in each and "FAILED" not in each for each in shown)
    assert [re.findall(r"image (\d+)", each) for each in shown] == [["16"], ["4"]]
