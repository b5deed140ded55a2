"""A warehouse's vectors and chosen cells, as they leave it and enter it."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import duckdb

from steering.errors import InputError, unknown
from steering.methods.gauge import GAUGE
from steering.methods.imported import IMPORTED, provenance_of, stacked
from steering.portable import Portable
from steering.vectors import file_name_of, from_safetensors, to_safetensors
from warehouse.display import Grid, figure
from warehouse.folder import Folder, commit

KEYS = ("job", "study", "model", "dataset", "concept", "method", "target", "layer", "alpha")
CELLS = f"""
    SELECT DISTINCT cell_id, {", ".join(KEYS)}, vector, params::VARCHAR AS params, selected_on NOT NULL AS is_chosen
    FROM requests WHERE is_current AND vector LIKE '%.safetensors' ORDER BY ALL
"""
RESOLVED = "SELECT resolved::VARCHAR FROM studies WHERE job = ? AND study = ?"


class Holdings:
    def __init__(self, folder: Folder, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder, self.connection = folder, connection
        self.cells: list[dict[str, Any]] = connection.sql(CELLS).to_arrow_table().to_pylist()
        self.chosen = sorted((c for c in self.cells if c["is_chosen"]), key=lambda cell: [cell[key] for key in KEYS])
        files = sorted(folder.vector("").glob("*.safetensors"))
        self.vectors = {file.stem: file for file in files if not file.name.startswith(f"{GAUGE}-")}

    def listing(self) -> list[Grid]:
        users = defaultdict(set)
        for cell in self.cells:
            for name in (cell["vector"], re.sub(r"-relative-\w+", "", cell["vector"])):  # and what it was scaled from
                users[name].add(f"{cell['concept']} for {cell['model']}")
        vectors = []
        for name, file in self.vectors.items():
            if layers := [*(vector := Portable.read(file, may_be_empty=True)).directions]:
                span = "..".join(map(str, sorted({layers[0], layers[-1]})))
                vectors.append([name, span, str(vector.width), ", ".join(sorted(users[file.name])) or "no cell now"])
        cells = [[cell["cell_id"], *(figure(cell[key]) for key in KEYS)] for cell in self.chosen]
        return [
            Grid(("vector", "layers", "width", "used as"), vectors, "Vectors"),
            Grid(("cell", *KEYS), cells, "Chosen cells"),
        ]

    def take(self, what: str) -> Portable:
        """`what` is a vector's name, a cell's id, or conditions on the chosen cells such as target=image."""
        if file := self.vectors.get(what.removesuffix(".safetensors")):
            user = next((cell for cell in self.cells if cell["vector"] == file.name), None)
            about = self._model(user) | {key: user[key] for key in ("concept", "method")} if user else {}
            return Portable(Portable.read(file).directions, about)
        cell = self._cell(what)
        if not (file := self.folder.vector(cell["vector"])).exists():
            raise InputError(f"the vector of {what} is not made yet; submit its job")
        about = {key: cell[key] for key in ("cell_id", *KEYS)} | json.loads(cell["params"]) | self._model(cell)
        return Portable({cell["layer"]: from_safetensors(file.read_bytes())[cell["layer"]]}, about)

    def _cell(self, what: str) -> dict[str, Any]:
        matches = [cell for cell in self.cells if cell["cell_id"] == what]
        if "=" in what:
            wanted = {key.strip(): value.strip() for key, _, value in (each.partition("=") for each in what.split(","))}
            if stray := next((key for key in wanted if key not in KEYS), None):
                raise InputError(unknown("column", stray, KEYS))
            matches = [
                c for c in self.chosen if all(v in (str(c[k]), str(c[k]).removesuffix(".0")) for k, v in wanted.items())
            ]
        if len({cell["cell_id"] for cell in matches}) > 1:
            differ = ", ".join(key for key in KEYS if len({cell[key] for cell in matches}) > 1)
            raise InputError(f"{what} fits {len(matches)} chosen cells; they differ in {differ or 'their ids'}")
        if not matches:
            raise InputError(f"no vector or cell fits '{what}'; give one of the first column of `vectors list`")
        return matches[0]

    def _model(self, cell: dict[str, Any]) -> dict[str, Any]:
        [(resolved,)] = self.connection.execute(RESOLVED, [cell["job"], cell["study"]]).fetchall()
        model = json.loads(resolved)["models"][cell["model"]]
        return {
            "model": model["path"],
            "revision": model["revision"],
            "dtype": model["dtype"],
            "model_type": model.get("model_type", "unknown"),
        }


def put(folder: Folder, source: Path) -> Path:
    """Keep a file's vector under the name that a job which sweeps it would give it."""
    provenance = provenance_of(vector := Portable.read(source))
    commit(path := folder.vector(file_name_of(IMPORTED, provenance)), to_safetensors(stacked(vector), provenance))
    return path
