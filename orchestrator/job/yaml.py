"""Read YAML 1.2, within limits, so that whatever may be meant as text keeps its spelling."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import ConstructorError, RoundTripConstructor, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from steering.errors import InputError

MOST_LEVELS = 20
MOST_VALUES = 100_000


class _AsWritten:
    """A number that remembers its spelling, since `007` or `1.10` may stand where a text is wanted."""

    written: str

    def __str__(self) -> str:
        return self.written


class _Int(_AsWritten, int):
    pass


class _Float(_AsWritten, float):
    pass


def _integer(constructor: SafeConstructor, node: Any) -> int:
    number = _Int(SafeConstructor.construct_yaml_int(constructor, node))
    number.written = node.value
    return number


def _real(constructor: SafeConstructor, node: Any) -> float:
    number = _Float(SafeConstructor.construct_yaml_float(constructor, node))
    number.written = node.value
    return number


def _text(constructor: SafeConstructor, node: Any) -> str:
    """JSON escapes an emoji as two surrogates, which the YAML library leaves apart."""
    text: str = constructor.construct_scalar(node)
    if "\0" in text:
        problem = "it holds a NUL character; for a backslash before a 0, use single quotes"
        raise ConstructorError(problem=problem, problem_mark=node.start_mark)
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError as error:
        problem = "it holds half of a character, as when an emoji is cut in two"
        raise ConstructorError(problem=problem, problem_mark=node.start_mark) from error


def _keeping_spellings(parent: Any) -> Any:
    constructor: Any = type("Constructor", (parent,), {})
    constructor.add_constructor("tag:yaml.org,2002:int", _integer)
    constructor.add_constructor("tag:yaml.org,2002:float", _real)
    constructor.add_constructor("tag:yaml.org,2002:str", _text)
    constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
    return constructor


def parse(text: str, origin: str, with_lines: bool) -> Any:
    """Messages put a line's number after `origin`. `with_lines` has mappings and lists remember theirs."""
    yaml = YAML() if with_lines else YAML(typ="safe", pure=True)
    yaml.Constructor = _keeping_spellings(RoundTripConstructor if with_lines else SafeConstructor)
    yaml.max_depth = MOST_LEVELS
    try:
        document = yaml.load(text)
    except MaxDepthExceededError as error:
        raise InputError(
            f"{origin}{error.problem_mark.line + 1}: it is nested over {MOST_LEVELS} levels deep"
        ) from error
    except MarkedYAMLError as error:
        raise InputError(f"{origin}{error.problem_mark.line + 1}: {error.problem}") from error
    except (YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{origin}1: not valid YAML: {error}") from error
    _check_size(document, origin)
    return document


def _check_size(document: Any, origin: str) -> None:
    """A few aliases can stand for billions of values."""
    values = [document]
    for value in values:
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
        if len(values) > MOST_VALUES:
            raise InputError(f"{origin}1: with its aliases written out, it holds over {MOST_VALUES:,} values")
