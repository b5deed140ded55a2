"""A warehouse's vectors and chosen cells, as they leave it and enter it."""

import json
import re
from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from typing import Any

import duckdb

from steering.errors import InputError, unknown
from steering.vectors.files import VectorFile
from steering.vectors.methods.imported import IMPORTED, provenance_of, stacked
from steering.vectors.methods.norms import NORMS
from steering.vectors.recipe import file_name_of, from_safetensors, to_safetensors
from warehouse.display import Grid, figure
from warehouse.folder import Folder, commit
from workers.edits import source_layers

KEYS = ("job", "study", "model", "dataset", "concept", "method", "target", "layer", "alpha")
CELLS = f"""
    SELECT DISTINCT cell_id, {", ".join(KEYS)}, vector, params::VARCHAR AS params, selected_on NOT NULL AS is_chosen
    FROM requests WHERE is_current AND vector LIKE '%.safetensors' ORDER BY ALL
"""
SCALES = "A raw vector is as its method made it. A relative one is scaled to the length of the model's hidden states."
RESOLVED = "SELECT resolved::VARCHAR FROM studies WHERE job = ? AND study = ?"


class StoredVectors:
    def __init__(self, folder: Folder, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder = folder
        self.connection = connection
        self.cells: list[dict[str, Any]] = connection.sql(CELLS).to_arrow_table().to_pylist()
        self.chosen = sorted((cell for cell in self.cells if cell["is_chosen"]), key=itemgetter(*KEYS))
        files = sorted(folder.vector("").glob("*.safetensors"))
        self.vectors = {file.stem: file for file in files if not file.name.startswith(f"{NORMS}-")}

    def listing(self) -> list[Grid]:
        users = defaultdict(set)
        for cell in self.cells:
            unscaled = re.sub(r"-relative-\w+", "", cell["vector"])
            for name in (cell["vector"], unscaled):
                users[name].add(f"{cell['concept']} for {cell['model']}")
        vectors = []
        for name, file in self.vectors.items():
            vector = VectorFile.read(file, may_be_empty=True)
            if vector.layers:
                span = "..".join(map(str, sorted({vector.layers[0], vector.layers[-1]})))
                used_as = ", ".join(sorted(users[file.name])) or "no cell now"
                vectors.append([name, _scale(name), span, str(vector.width), used_as])
        cells = [
            [cell["cell_id"], *(figure(cell[key]) for key in KEYS), _scale(cell["vector"])] for cell in self.chosen
        ]
        return [
            Grid(("vector", "scale", "layers", "width", "used as"), vectors, "Vectors", SCALES),
            Grid(("cell", *KEYS, "scale"), cells, "Chosen cells"),
        ]

    def take(self, what: str) -> VectorFile:
        """`what` is a vector's name, a cell's id, or conditions on the chosen cells such as target=image."""
        whole = self.vectors.get(what.removesuffix(".safetensors"))
        if whole:
            user = next((cell for cell in self.cells if cell["vector"] == whole.name), None)
            about = self._model(user) | {"concept": user["concept"], "method": user["method"]} if user else {}
            return VectorFile(VectorFile.read(whole).directions, about)
        cell = self._cell(what)
        file = self.folder.vector(cell["vector"])
        if not file.exists():
            raise InputError(f"the vector of {what} is not made yet; submit its job")
        about = {key: cell[key] for key in ("cell_id", *KEYS)} | json.loads(cell["params"]) | self._model(cell)
        directions = from_safetensors(file.read_bytes())
        layers = source_layers(cell["layer"], about.get("span", 1), len(directions)).values()
        return VectorFile({layer: directions[layer] for layer in layers}, about)

    def _cell(self, what: str) -> dict[str, Any]:
        matches = self._chosen_where(what) if "=" in what else [cell for cell in self.cells if cell["cell_id"] == what]
        if len({cell["cell_id"] for cell in matches}) > 1:
            differ = ", ".join(key for key in KEYS if len({cell[key] for cell in matches}) > 1)
            raise InputError(f"{what} fits {len(matches)} chosen cells; they differ in {differ or 'their ids'}")
        if not matches:
            raise InputError(f"no vector or cell fits '{what}'; give one of the first column of `vectors list`")
        return matches[0]

    def _chosen_where(self, conditions: str) -> list[dict[str, Any]]:
        matches = self.chosen
        for condition in conditions.split(","):
            key, _, value = map(str.strip, condition.partition("="))
            if key not in KEYS:
                raise InputError(unknown("column", key, KEYS))
            matches = [cell for cell in matches if str(cell[key]) in (value, f"{value}.0")]
        return matches

    def _model(self, cell: dict[str, Any]) -> dict[str, Any]:
        [(resolved,)] = self.connection.execute(RESOLVED, [cell["job"], cell["study"]]).fetchall()
        model = json.loads(resolved)["models"][cell["model"]]
        return {
            "model": model["path"],
            "revision": model["revision"],
            "dtype": model["dtype"],
            "model_type": model.get("model_type", "unknown"),
        }


def _scale(vector: str) -> str:
    return "relative" if "-relative-" in vector else "raw"


def put(folder: Folder, source: Path) -> Path:
    """Keep a file's vector under the name that a job which sweeps it would give it."""
    vector = VectorFile.read(source)
    provenance = provenance_of(vector)
    path = folder.vector(file_name_of(IMPORTED, provenance))
    commit(path, to_safetensors(stacked(vector), provenance))
    return path
