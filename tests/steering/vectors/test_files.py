import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

from steering.errors import InputError
from steering.vectors.files import VectorFile

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def listed(path):
    return {layer: direction.tolist() for layer, direction in VectorFile.read(path).directions.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_control_vector_from_another_tool_keeps_its_layer_numbers(tmp_path, dtype):
    writer = gguf.GGUFWriter(path := tmp_path / "theirs.GGUF", "controlvector")
    for layer, row in zip((10, 2, 1), ROWS, strict=True):
        writer.add_tensor(f"direction.{layer}", row.astype(dtype))
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()
    assert listed(path) == dict(zip((10, 2, 1), ROWS.tolist(), strict=True))


@pytest.mark.parametrize("name", ["direction.{}", "layer_{}", "{}"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_safetensors_in_any_precision(tmp_path, name, dtype):
    tensors = {name.format(layer): torch.tensor(row[None], dtype=dtype) for layer, row in enumerate(ROWS)}
    safetensors.torch.save_file(tensors, path := tmp_path / "theirs.safetensors")
    assert listed(path) == dict(enumerate(ROWS.tolist()))


def test_layer_zero_stays_out_of_gguf_since_llama_cpp_refuses_it(tmp_path):
    for suffix, layers in [(".safetensors", [0, 1, 2]), (".gguf", [1, 2])]:
        (path := tmp_path / f"ours{suffix}").write_bytes(VectorFile(dict(enumerate(ROWS))).encode(suffix))
        assert [*listed(path)] == layers
    with pytest.raises(InputError, match="layer 0"):
        VectorFile({0: ROWS[0]}).encode(".gguf")


@pytest.mark.parametrize(
    ("suffix", "data", "message"),
    [
        (".gguf", b"", "not a sound"),
        (".gguf", VectorFile({1: ROWS[0]}).encode(".gguf")[:90], "not a sound"),
        (".safetensors", b"no such thing", "not a sound"),
        (".safetensors", safetensors.torch.save({"weight": torch.ones(4)}), r"it has: weight \[4\]"),
        (".safetensors", VectorFile({1: ROWS[0], 2: ROWS[0, :2]}).encode(".safetensors"), "equally long"),
        (".safetensors", VectorFile({1: ROWS[0] + np.nan}).encode(".safetensors"), "not finite"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, suffix, data, message):
    (path := tmp_path / f"bad{suffix}").write_bytes(data)
    with pytest.raises(InputError, match=message):
        VectorFile.read(path)


def test_a_stack_with_a_batch_axis(tmp_path):
    path = tmp_path / "theirs.safetensors"
    safetensors.torch.save_file({"directions": torch.tensor(ROWS[:, None])}, path)
    assert listed(path) == dict(enumerate(ROWS.tolist()))
