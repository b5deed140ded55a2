"""A study of the user's own: methods, metrics, relative alphas, and vectors that leave and come back."""

import json
import re
import shutil

import duckdb
import gguf
import numpy as np
import pytest
import torch
import transformers as hf

import orchestrator
from steering.datasets import pictures
from steering.models.model import Model
from steering.models.processors import IMAGE_BACKEND
from steering.vectors.files import VectorFile
from tests import tiny
from tests.project import TEST, TRAIN, Project

CODE = """\
def backwards(layer, seed):
    import json
    from parts import shift
    return -shift(layer)


def near(reply, golds):
    return 1 / (1 + abs(int(reply) - int(golds[0]))) if reply.isdecimal() else None
"""
PARTS = "def shift(layer): return layer.states[layer.is_anchor].mean(0) - layer.states[~layer.is_anchor].mean(0)"
STUDIES = """\
  mine: {methods: ['own:backwards', random], seeds: 1, targets: image, layers: 0..2, alphas: [-1, -8], search: full}
  relative: {targets: text, layers: [1, 2], alphas: [-2, 0.5], relative: true}
  brought: {concepts: brought, targets: image, layers: [1, 2], alphas: [1, 8], search: full}
"""
SAID = """
    SELECT sample, layer, abs(alpha), reply FROM answers WHERE (split, target) = ('train', 'image') AND {} ORDER BY ALL
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory, checkpoint, first, ray_address):
    project = Project(tmp_path_factory.mktemp("own"), checkpoint("idefics3").location, checkpoint("llama").location)
    shutil.copytree(first.warehouse, project.warehouse)
    [vector] = (project.warehouse / "vectors").iterdir()
    assert project.call("vectors", "export", vector.stem, project.folder / "shift.gguf").exit_code == 0
    (project.folder / "own.py").write_text(CODE)
    (project.folder / "parts.py").write_text(PARTS)
    project.edit("job.yaml", "metric: number", "metric: own:near")
    project.edit("job.yaml", "concepts:\n", "concepts:\n  brought: {vector: shift.gguf}\n")
    project.edit("job.yaml", "studies:\n", "studies:\n" + STUDIES)
    (project.folder / "json").mkdir()  # A folder of data may share its name with a module.
    with duckdb.connect(project.warehouse / "warehouse.duckdb"):  # as in a notebook
        project.results = orchestrator.submit(project.job, project.warehouse, address=ray_address).to_pylist()
    return project


def export(own, what, name):
    done = own.call("vectors", "export", what, own.folder / name)
    assert done.exit_code == 0, done.output
    return own.folder / name


def test_submit_returns_the_results_or_raises_the_reason(own):
    assert [row["method"] for row in own.results] == [
        *("imported", "mean_shift", "mean_shift", "own:backwards", "random", "mean_shift")
    ]
    assert {row["n"] for row in own.results} == {TEST}
    with pytest.raises(orchestrator.SubmitError, match="did you mean 'layers'") as raised:
        orchestrator.submit(own.job, own.warehouse, changes=["studies.main.layer=1"])
    assert raised.value.code == 2


def test_an_own_method_with_negative_alphas_undoes_its_own_minus_sign(own):
    assert own.sql(SAID.format("method = 'own:backwards'")) == own.sql(SAID.format("study = 'main'")) != []


def test_an_imported_vector_gives_the_answers_of_the_one_that_was_exported(own):
    assert own.sql(SAID.format("method = 'imported'")) == own.sql(SAID.format("study = 'main' AND layer > 0")) != []


def test_an_own_metric_scores_every_reply(own):
    rows = own.sql("SELECT DISTINCT reply, gold, outcome, score FROM answers")
    assert {outcome for _, _, outcome, _ in rows} == {"ok", "unparsed"}
    for reply, gold, _, score in rows:
        assert score == pytest.approx(1 / (1 + abs(int(reply) - int(gold))) if reply.isdecimal() else 0)


def test_edited_code_sets_aside_what_it_made(own, tmp_path):
    copy = shutil.copytree(own.folder, tmp_path / "copy")
    assert "Everything is stored" in own.call("plan", copy / "job.yaml").stdout
    (copy / "parts.py").write_text(PARTS + " + 1")
    planned = own.call("plan", copy / "job.yaml", "--only", "mine").stdout
    assert re.search(rf"train +13 +{TRAIN} +{13 * TRAIN} +{TRAIN} ", planned)  # Only the baseline is stored.


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("own.py", "def near", "def near(", "own.py:7"),
        ("own.py", "def near", "import lacking\ndef near", "failed at own.py:7: ModuleNotFoundError"),
        ("job.yaml", "own:near", "own:far", "has no attribute 'far'"),
        ("job.yaml", "own:backwards", "nowhere:backwards", "No module named 'nowhere'"),
        ("own.py", "return 1 / ", "return 7 + ", "expected 0 to 1"),
        ("job.yaml", "layers: [1, 2], alphas: [1, 8]", "layers: [0], alphas: 1", "has no layer 0, only [1, 2, 3]"),
        ("job.yaml", "concepts: brought,", "concepts: brought, methods: probe,", "use the method 'imported'"),
        ("job.yaml", "shift.gguf", "shift.pt", "Pickles are not read"),
    ],
)
def test_a_mistake_in_them_is_named(own, tmp_path, name, old, new, message):
    copy = shutil.copytree(own.folder, tmp_path / "copy")
    (copy / name).write_text((copy / name).read_text().replace(old, new))
    done = own.call("plan", copy / "job.yaml")
    assert (done.exit_code, message in done.stderr) == (2, True), done.output


def test_a_relative_alpha_is_a_share_of_the_steered_models_own_norm(own, checkpoint):
    from steering.concepts import built_in

    cell = VectorFile.read(export(own, "study=relative", "relative.safetensors"))
    model, layer, norms = Model.load(checkpoint("idefics3"), "float32", "cpu", {}), cell.about["layer"], []
    for sentence in built_in("entity").sentences:
        ids = model.preprocessor.tokenizer(sentence.text, return_tensors="pt")["input_ids"]
        norms += model.stack(input_ids=ids, output_hidden_states=True).hidden_states[layer + 1][0, 1:].norm(dim=1)
    assert np.linalg.norm(cell.directions[layer]) == pytest.approx(np.median(norms), rel=1e-4)


def test_a_cell_exports_as_a_control_vector_that_the_gguf_library_reads(own):
    [chosen] = [row for row in own.results if (row["study"], row["target"]) == ("main", "text")]
    wanted = "(study, target, layer, alpha) = ('main', 'text', 2, 8)"
    [(cell, name)] = own.sql(f"SELECT DISTINCT cell_id, vector FROM cells WHERE {wanted}")
    reader = gguf.GGUFReader(export(own, cell, "cell.gguf"))
    assert reader.get_field("general.architecture").contents() == "controlvector"
    assert reader.get_field("controlvector.model_hint").contents() == "llama"
    [tensor] = reader.tensors
    assert (tensor.name, tensor.tensor_type.name) == ("direction.2", "F32")
    assert (tensor.data == VectorFile.read(own.warehouse / "vectors" / name).directions[2]).all()
    about = json.loads(reader.get_field("steering.about").contents())
    assert (about["layer"], about["alpha"], about["target"]) == (2, 8, "text")
    assert chosen["cell_id"] in own.call("vectors", "list").stdout
    assert "they differ in study" in own.call("vectors", "export", "target=text", own.folder / "x.gguf").stderr


def test_import_keeps_a_vector_under_the_name_that_a_job_gives_it(own, project):
    assert project.call("vectors", "import", own.folder / "shift.gguf").exit_code == 0
    [(name,)] = own.sql("SELECT DISTINCT vector FROM cells WHERE method = 'imported'")
    assert (project.warehouse / "vectors" / name).read_bytes() == (own.warehouse / "vectors" / name).read_bytes()
    assert "1..3" in project.call("vectors", "list").stdout


@pytest.mark.parametrize("study", ["main,target=image", "relative"])
def test_an_exported_cell_makes_a_plain_model_give_the_sweeps_replies(own, checkpoint, study):
    path, folder = export(own, f"study={study}", "cell.safetensors"), checkpoint("idefics3").location
    model = hf.AutoModelForImageTextToText.from_pretrained(folder)
    processor = hf.AutoProcessor.from_pretrained(folder, **IMAGE_BACKEND)
    stored = f"SELECT sample, question, reply FROM answers WHERE cell_id = '{VectorFile.read(path).about['cell_id']}'"
    for sample, question, reply in own.sql(stored):
        image = pictures.decode(tiny.noise(int(sample[1:])))
        turn = [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": question}]}]
        inputs = processor.apply_chat_template(turn, tokenize=True, return_dict=True, return_tensors="pt")
        with orchestrator.steer(model, path), torch.no_grad():
            token = model.generate(**inputs, max_new_tokens=1, do_sample=False, repetition_penalty=1.0)[0, -1:]
        assert processor.decode(token, skip_special_tokens=True) == reply
