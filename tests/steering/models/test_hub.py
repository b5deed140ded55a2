"""What is loaded from a model's repository, and what is not."""

import shutil

import pytest
import transformers

from steering.errors import AccessError, InputError
from steering.hub import reaching
from steering.models.checkpoint import pin
from steering.models.model import Model


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llama").location, tmp_path / "model")


def test_parameters_are_counted_from_the_headers_and_a_consolidated_copy_is_not(folder):
    shutil.copy(folder / "model.safetensors", folder / "consolidated.safetensors")
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert pin(str(folder), folder).parameters == network.num_parameters()


def test_pickled_weights_are_refused_when_pinned(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickles"):
        pin(str(folder), folder)


def test_no_kernel_is_taken_from_the_hub(checkpoint, monkeypatch):
    load = transformers.AutoModelForCausalLM.from_pretrained
    asked = {}

    def noting(*arguments, **options):
        asked.update(options)
        return load(*arguments, **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", noting)
    Model.load(checkpoint("llama"), "float32", "cpu", {})
    assert asked["use_kernels"] is False


def test_a_failed_transfer_is_explained():
    with pytest.raises(AccessError, match="CAS service error"), reaching("some/model", "give a folder"):
        raise RuntimeError("Data processing error: CAS service error")
