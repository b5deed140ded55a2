"""What a job file may say. Each kind of study has a schema of its own, beside its code."""

import os
import re
import unicodedata
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    StrictFloat,
    StrictInt,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from steering.catalogue.models import MODELS
from steering.concepts.pairs import Read
from steering.datasets import TEST_SHARE, Column
from steering.errors import AccessError, unknown
from steering.registry import BENCHMARKS, SOURCES

EVERY_METHOD = "*"
OPENAI = "https://api.openai.com/v1"


def _expand_range(layers: Any) -> Any:
    if not isinstance(layers, str):
        return layers
    ends = re.fullmatch(r"(\d{1,4})\s*\.\.\s*(\d{1,4})", layers)
    if not ends or int(ends[1]) > int(ends[2]):
        raise ValueError("expected a rising range such as 5..20, or a list such as [5, 10]")
    return list(range(int(ends[1]), int(ends[2]) + 1))


def _plain_address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s@?#]+", url):  # The job is stored, and a password or key must not be.
        raise ValueError("expected an http or https address, with no password or query in it")
    return url.rstrip("/")


def _fit_for_a_folder(name: str) -> str:
    unaccented = "".join(character for character in name if not unicodedata.category(character).startswith("M"))
    if not re.fullmatch(r"\w[\w .+-]*", unaccented):
        raise ValueError("it names the report's folder, so use only letters, digits, spaces and . + - _")
    return name


def _ours_first(columns: Any) -> Any:
    for name in columns if isinstance(columns, dict) else ():
        if name not in get_args(Column):
            mistake = unknown("name", str(name), get_args(Column))
            raise ValueError(f"write our name first, as in {{question: yours}}: {mistake}")
    return columns


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Entry = TypeVar("Entry")
Several = Annotated[
    list[Entry],
    Field(min_length=1),
    BeforeValidator(_listed),
    AfterValidator(lambda entries: list(dict.fromkeys(entries))),
]
Layers = Annotated[Several[StrictInt], BeforeValidator(_expand_range, json_schema_input_type=list[int] | str)]
Alphas = Annotated[  # by method
    dict[str, Several[StrictFloat]],
    BeforeValidator(
        lambda given: given if isinstance(given, dict) else {EVERY_METHOD: given},
        json_schema_input_type=list[float] | dict[str, list[float]],
    ),
]
ColumnName = Annotated[str, AfterValidator(lambda name: name.strip().lower())]
Address = Annotated[str, AfterValidator(_plain_address)]
Dtype = Literal["float32", "bfloat16", "float16"]
Parse = Literal["lenient", "strict"]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    def with_defaults(cls, data: dict[str, Any]) -> dict[str, Any]:
        return data

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, dict):
            raise ValueError(f"expected keys and values, such as '{keys[0]}: ...'")
        strays = {key: unknown("key", str(key), keys) for key in data if key not in keys}
        if strays:
            raise PydanticCustomError("unknown_keys", "unknown keys", {"strays": strays})
        return cls.with_defaults(data)


def optional_keys(types: dict[str, Any]) -> type[Spec]:
    fields: dict[str, Any] = {name: (kind, None) for name, kind in types.items()}
    return create_model("Settings", __base__=Spec, **fields)


class VllmSpec(Spec):
    """Passed on to vLLM under the same names."""

    tensor_parallel_size: PositiveInt = 1
    enforce_eager: bool | None = None
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    kv_cache_memory_bytes: PositiveInt | None = None
    max_model_len: PositiveInt | None = None


class SaeSpec(Spec):
    path: str
    format: str = "saelens"
    width: str = "16k"
    neuronpedia: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.{}-]+$")] | None = None
    top: PositiveInt = 5


class ModelSpec(Spec):
    path: str
    revision: str | None = None
    backbone: str | None = None
    backbone_revision: str | None = None
    backbone_dtype: Dtype = "float32"
    dtype: Literal["auto", Dtype] = "auto"
    trust_remote_code: StrictBool = False
    bos: StrictBool = True
    processor: dict[str, Any] = {}
    prefix: str = ""
    prompts: dict[str, str] = {}  # by source
    layers: Layers | None = None
    alphas: Alphas = {}
    sae: SaeSpec | None = None
    vllm: VllmSpec = VllmSpec.model_construct()


class ConceptSpec(Spec):
    file: str | None = None
    pairs: str | None = None
    read: Read = "last"
    vector: str | None = None
    definition: str | None = None
    instructions: str | None = None


class DatasetSpec(Spec):
    file: str | None = None
    source: str = "file"
    size: Annotated[int, Field(ge=4, le=100_000)] = 200
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    repo: str | None = None
    revision: str | None = None
    files: str = "*"
    columns: Annotated[dict[Column, Annotated[list[str], BeforeValidator(_listed)]], BeforeValidator(_ours_first)] = {}
    metric: str
    parse: Parse | None = None
    concept: str
    question: str = ""
    instruction: str = ""
    instruction_after: str = ""
    system: str = ""
    prefill: str = ""
    rubric: str = ""
    test_share: Annotated[float, Field(gt=0, le=1)] = TEST_SHARE
    by: ColumnName | None = None
    model_prefix: bool = True
    chat: bool = True
    choices: Annotated[list[str | StrictBool], Field(min_length=2)] | None = None
    list_choices: bool = False
    max_new_tokens: PositiveInt = 20

    @classmethod
    def with_defaults(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("source") in BENCHMARKS:
            return {**SOURCES.load(data["source"]).defaults, **data}
        return {"source": "hub", **data} if "repo" in data and "file" not in data else data


class LlmSpec(Spec):
    model: str
    url: Address = OPENAI
    key_variable: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    neuronpedia: Address = "https://www.neuronpedia.org"
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 10

    @classmethod
    def with_defaults(cls, data: dict[str, Any]) -> dict[str, Any]:
        """OpenAI's key goes to no other address unless it is named."""
        is_openai = str(data.get("url", OPENAI)).rstrip("/") == OPENAI
        return {"key_variable": "OPENAI_API_KEY", **data} if is_openai else data

    def api_key(self) -> str | None:
        if not self.key_variable:
            return None
        key = os.environ.get(self.key_variable, "").strip()
        if not key:
            advice = "export it, or for SAE features use 'judge: selectivity', which needs no key"
            raise AccessError(f"{self.key_variable} is not set: {advice}")
        return key


def _model_entry(name: Any, entry: dict[str, Any]) -> dict[str, Any]:
    """Fill an entry in from the catalogue, if its path or its name is there."""
    defaults = MODELS.get(str(entry.get("path")))
    if defaults:
        entry = {**entry, "path": defaults["path"]}
    else:
        defaults = MODELS.get(name, {})
    completed = {**defaults, **entry}
    for nested in ("sae", "alphas"):
        if nested in defaults and isinstance(entry.get(nested), dict):
            completed[nested] = defaults[nested] | entry[nested]
    return completed


def _dataset_entry(name: Any, entry: dict[str, Any]) -> dict[str, Any]:
    return {"source": name, **entry} if name in BENCHMARKS and "file" not in entry else entry


def _entries(given: Any, what: str, catalogue: Any, complete: Any) -> Any:
    """A bare name stands for the catalogue's entry."""
    if isinstance(given, list) and all(isinstance(name, str) for name in given):
        given = dict.fromkeys(given)
    if not isinstance(given, dict):
        return given
    bare = [name for name, entry in given.items() if entry is None]
    strays = {name: unknown(what, str(name), catalogue) for name in bare if name not in catalogue}
    if strays:
        raise PydanticCustomError("unknown_keys", "unknown names", {"strays": strays})
    return {name: complete(name, e or {}) if isinstance(e, dict | None) else e for name, e in given.items()}


class JobSpec(Spec):
    name: Annotated[str, Field(max_length=100), AfterValidator(_fit_for_a_folder)]
    engine: str = "fork"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    parse: Parse = "lenient"
    test: Literal["exact", "bootstrap"] = "exact"
    judge: Annotated[LlmSpec | None, BeforeValidator(lambda judge: None if judge == "selectivity" else judge)] = None
    models: Annotated[
        dict[str, ModelSpec], Field(min_length=1), BeforeValidator(lambda v: _entries(v, "model", MODELS, _model_entry))
    ]
    concepts: dict[str, ConceptSpec] = {}
    datasets: Annotated[
        dict[str, DatasetSpec], BeforeValidator(lambda v: _entries(v, "dataset", BENCHMARKS, _dataset_entry))
    ] = {}
    studies: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
