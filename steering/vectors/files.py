"""Vectors as other tools read and write them: a tensor `direction.N` for each layer, in safetensors or GGUF."""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, deserialize, safe_open

from steering.errors import InputError
from steering.vectors.methods import Floats

SUFFIXES = (".safetensors", ".gguf")
ABOUT = "steering.about"  # the metadata key of our own notes, as JSON
LAYER = re.compile(r"(?:(?:direction|layer)s?[._])?(\d{1,4})")
FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16}


@dataclass(frozen=True, eq=False)
class VectorFile:
    directions: dict[int, Floats]  # N is our layer N: the output of block N, counted from 0
    about: dict[str, Any] = field(default_factory=dict)  # For a cell: its layer, alpha, target and operation.
    rows: int | None = None  # if another tool saved it as one matrix, whose rows are not numbered

    @property
    def width(self) -> int:
        return len(next(iter(self.directions.values())))

    @property
    def layers(self) -> list[int]:
        """Those at which it is not zero."""
        return [layer for layer, direction in self.directions.items() if direction.any()]

    def misfit(self, model: str, width: int, depth: int) -> str | None:
        """Say why it cannot have been made for a model of this size."""
        if self.width != width:
            return f"it is {self.width} wide, but {model} is {width} wide"
        count = self.rows or max(self.directions) + 1
        if count > depth:
            advice = "it is for another model, or it counts the embedding as layer 0, where we count the first block"
            return f"it has layers up to {count - 1}, but {model} has 0..{depth - 1}: {advice}"
        if self.rows and self.rows < depth:
            advice = "save each as a tensor direction.N, so that its layer is known"
            return f"it has {self.rows} rows, but {model} has {depth} layers: {advice}"
        return None

    def encode(self, suffix: str) -> bytes:
        tensors = {f"direction.{layer}": direction for layer, direction in self.directions.items()}
        if suffix == ".safetensors":
            return safetensors.numpy.save(tensors, {ABOUT: json.dumps(self.about)})
        from gguf import GGUFWriter

        tensors.pop("direction.0", None)  # llama.cpp refuses a file that has it.
        if not tensors:
            raise InputError("a GGUF control vector cannot hold layer 0; write .safetensors")
        with tempfile.NamedTemporaryFile() as file:
            writer = GGUFWriter(file.name, "controlvector")
            writer.add_string("controlvector.model_hint", self.about.get("model_type", "unknown"))
            writer.add_uint32("controlvector.layer_count", len(tensors))
            writer.add_string(ABOUT, json.dumps(self.about))
            for name, tensor in tensors.items():
                writer.add_tensor(name, tensor)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            return file.read()

    @classmethod
    def read(cls, path: Path, may_be_empty: bool = False) -> "VectorFile":
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path}: expected a .safetensors or .gguf file. Pickles are not read: they can run code")
        try:
            tensors, metadata = _gguf(path) if path.suffix.lower() == ".gguf" else _safetensors(path)
            about = dict(json.loads(metadata.get(ABOUT, "{}")))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (SafetensorError, ValueError, TypeError, LookupError) as error:
            raise InputError(f"{path} is not a sound {path.suffix} file of floats: {error}") from error

        matrix = _matrix(tensors)
        if matrix is None:
            named = filter(None, map(LAYER.fullmatch, tensors))
            directions = {int(match[1]): tensors[match[0]].squeeze() for match in named}
        else:  # A warehouse keeps zeros where a vector has no layer.
            directions = {layer: row for layer, row in enumerate(matrix) if row.any()}
        shapes = {direction.shape for direction in directions.values()}
        if matrix is None and [len(shape) for shape in shapes] != [1]:
            found = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in list(tensors.items())[:4])
            raise InputError(f"{path}: expected equally long vectors named direction.N, but it has: {found}")
        if not all(np.isfinite(direction).all() for direction in directions.values()):
            raise InputError(f"{path}: some of its numbers are not finite")

        rows = len(matrix) if matrix is not None and "provenance" not in metadata else None
        vector = cls({layer: np.array(directions[layer], np.float32) for layer in sorted(directions)}, about, rows)
        if not vector.layers and not may_be_empty:
            raise InputError(f"{path}: all its numbers are zero, so it would steer nothing")
        return vector


def _matrix(tensors: dict[str, Any]) -> Any:
    """Return the file's [layers, width] matrix, if that is how it holds the vector. It may be [layers, 1, width]."""
    name = next(iter(tensors)) if len(tensors) == 1 else "directions"
    if name not in tensors or LAYER.fullmatch(name):
        return None
    tensor = tensors[name]
    if tensor.ndim == 3 and 1 in tensor.shape[:2]:
        return tensor.reshape(-1, tensor.shape[2])
    return tensor if tensor.ndim == 2 else None


def _safetensors(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    tensors = {}
    for name, raw in deserialize(path.read_bytes()):
        if raw["dtype"] == "BF16":  # NumPy has none. It is the upper half of a float32.
            numbers = (np.frombuffer(raw["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            numbers = np.frombuffer(raw["data"], FLOATS[raw["dtype"]])
        tensors[name] = numbers.reshape(raw["shape"])
    with safe_open(path, "np") as file:
        return tensors, file.metadata() or {}


def _gguf(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    from gguf import GGUFReader, dequantize

    reader = GGUFReader(path)
    about = reader.get_field(ABOUT)
    vectors = {each.name: dequantize(each.data, each.tensor_type) for each in reader.tensors if len(each.shape) < 3}
    return vectors, {ABOUT: about.contents()} if about else {}
