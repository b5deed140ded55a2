"""The job file: its schema, and messages that point at its lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, create_model, model_validator
from pydantic_core import PydanticCustomError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from steering.errors import InputError, unknown
from steering.rows import read_text

PACKAGE = Path(__file__).parent
SHIPPED = [PACKAGE / "jobs", PACKAGE.parent / "jobs"]  # in a wheel, and in a checkout

Dtype = Literal["float32", "bfloat16", "float16"]
Place = tuple[str | int, ...]  # the keys that lead to a value


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError(f"expected keys and values, such as '{next(iter(cls.model_fields))}: ...'")
        if strays := {key: unknown("key", str(key), cls.model_fields) for key in data if key not in cls.model_fields}:
            raise PydanticCustomError("unknown_keys", "unknown keys", {"strays": strays})
        return data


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


class ModelSpec(Spec):
    path: str
    revision: str | None = None
    backbone: str | None = None
    backbone_revision: str | None = None
    backbone_dtype: Dtype = "float32"
    dtype: Literal["auto", Dtype] = "auto"
    processor: dict[str, Any] = {}
    prefix: str = ""
    vllm: VllmSpec = VllmSpec.model_construct()


class ConceptSpec(Spec):
    file: str


class DatasetSpec(Spec):
    file: str | None = None
    source: str = "file"
    size: Annotated[int, Field(ge=4, le=100_000)] = 200
    metric: str
    concept: str
    instruction: str = ""
    list_choices: bool = False
    max_new_tokens: PositiveInt = 20


class JobSpec(Spec):
    name: Annotated[str, Field(pattern=r"^\w[\w .+-]*$", max_length=100)]
    engine: str = "fork"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    models: Annotated[dict[str, ModelSpec], Field(min_length=1)]
    concepts: dict[str, ConceptSpec] = {}
    datasets: Annotated[dict[str, DatasetSpec], Field(min_length=1)]
    studies: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]  # Each kind of study has its own schema.


AnySpec = TypeVar("AnySpec", bound=Spec)


class JobFile:
    """A parsed job file, which collects its problems so that all are reported at once."""

    def __init__(self, name: Path) -> None:
        shipped = (folder / f"{name}.yaml" for folder in SHIPPED)
        self.path = next((path for path in (name, *shipped) if path.is_file()), name)
        self.problems: list[str] = []
        try:
            self.document = YAML().load(read_text(self.path))  # YAML 1.2, where `on` and `no` stay words
        except MarkedYAMLError as error:
            raise InputError(f"{self.path}:{error.problem_mark.line + 1}: {error.problem}") from error
        except (YAMLError, ValueError, RecursionError) as error:
            raise InputError(f"{self.path}: not valid YAML: {error}") from error

    def beside(self, name: str) -> Path:
        return self.path.parent / Path(name).expanduser()

    def complain(self, place: Place, message: str) -> None:
        node, line = self.document, 0
        for step in place:
            if isinstance(node, CommentedMap):
                step = next((key for key in node if str(key) == str(step)), step)
            if not isinstance(node, CommentedMap | CommentedSeq) or step not in (node.lc.data or {}):
                break
            node, line = node[step], node.lc.data[step][0]
        subject = ".".join(step for step in place if isinstance(step, str))
        self.problems.append(": ".join(filter(None, [f"{self.path}:{line + 1}", subject, message])))

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Note bad input as a problem at this place, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.complain(place, str(error))

    def parse(self, schema: type[AnySpec], data: Any, *place: str) -> AnySpec | None:
        try:
            return schema.model_validate(data)
        except ValidationError as failure:
            for error in failure.errors():
                here = (*place, *error["loc"])
                if error["type"] == "unknown_keys":
                    for key, message in error["ctx"]["strays"].items():
                        self.complain((*here, key), message)
                else:
                    self.complain(here, error["msg"].removeprefix("Value error, "))
            return None

    def error(self) -> InputError:
        return InputError("\n".join(dict.fromkeys(self.problems)))
