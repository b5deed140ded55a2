"""A JSON Schema of job files, with which editors complete and check them. `plan` checks more."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from orchestrator.job.schema import JobSpec
from orchestrator.search import SEARCHES
from orchestrator.studies import KINDS, STUDIES
from orchestrator.studies.grid import GRID_METHODS
from steering.catalogue.models import MODELS
from steering.concepts import BUILT_IN
from steering.registry import BENCHMARKS, METRICS, SAE_FORMATS, SOURCES, TARGETS
from workers.engine import ENGINES

SUGGESTED: dict[str, Any] = {
    "engine": ENGINES.entries,
    "search": SEARCHES.entries,
    "metric": METRICS.entries,
    "source": SOURCES.entries,
    "format": SAE_FORMATS.entries,
    "targets": TARGETS.entries,
    "methods": GRID_METHODS,
    **dict.fromkeys(["concept", "concepts"], BUILT_IN),
}


class _AsTyped(GenerateJsonSchema):
    """A job may give one entry for a list, and a number for a text."""

    def list_schema(self, schema: Any) -> dict[str, Any]:
        listed = super().list_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def str_schema(self, schema: Any) -> dict[str, Any]:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def job_schema() -> dict[str, Any]:
    studies = {kind: STUDIES.load(kind).Study for kind in KINDS}
    specs: Any = [(spec, "validation") for spec in (JobSpec, *studies.values())]
    references, schema = models_json_schema(specs, schema_generator=_AsTyped)
    definitions = schema["$defs"]
    for definition in definitions.values():
        definition["additionalProperties"] = False
        for name, key in definition["properties"].items():
            if name in SUGGESTED and "additionalProperties" not in key:
                _suggest(key, list(SUGGESTED[name]))
    job = definitions.pop("JobSpec")
    job["required"].remove("name")
    keys = job["properties"]
    keys["judge"]["anyOf"].append({"const": "selectivity"})
    for name, spec, catalogue in [("models", "ModelSpec", MODELS), ("datasets", "DatasetSpec", BENCHMARKS)]:
        keys[name]["additionalProperties"] = {"anyOf": [keys[name]["additionalProperties"], {"type": "null"}]}
        keys[name] = {"anyOf": [keys[name], {"type": "array", "items": {"enum": list(catalogue)}}]}
        del definitions[spec]["required"]  # The catalogue may supply them.
    del definitions["SaeSpec"]["required"]
    keys["studies"]["additionalProperties"] = {
        "properties": {"kind": {"enum": list(KINDS)}},
        "allOf": [
            {
                "if": {"properties": {"kind": {"const": kind}}, "required": [] if kind == "grid" else ["kind"]},
                "then": references[spec, "validation"],
            }
            for kind, spec in studies.items()
        ],
    }
    return {"$schema": GenerateJsonSchema.schema_dialect, **job, "title": "Steering job", "$defs": definitions}


def _suggest(schema: dict[str, Any], names: list[str]) -> None:
    if schema.get("type") == ["string", "number"]:
        schema["examples"] = names
    for inner in [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        _suggest(inner, names)
