"""A job file as read and changed by `--set`, with messages that point at its lines."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from orchestrator.job import yaml
from orchestrator.job.schema import EVERY_METHOD, Spec
from steering.datasets.rows import path_from, read_text
from steering.errors import AccessError, InputError
from steering.identity import key

PACKAGE = Path(__file__).parents[1]
SHIPPED = [PACKAGE / "jobs", PACKAGE.parent / "jobs"]  # in a wheel, and in a checkout
MOST_BYTES = 100_000

Place = tuple[str | int, ...]  # the keys that lead to a value


class JobFile:
    """A parsed job file, which collects its problems so that all are reported at once."""

    def __init__(self, path: Path | None, document: Any) -> None:
        """Without a path, it was made from the command line."""
        self.path = path or Path("job")
        self.is_saved = path is not None
        self.document = document
        self.problems: list[str] = []
        self.missing: list[str] = []  # folders, repositories and keys, without which the job can still be costed
        self.notes: list[str] = []  # what the user should know, though the job can run
        self.changes: dict[tuple[str, ...], Any] = {}

    @staticmethod
    def locate(name: Path) -> Path:
        shipped = (folder / f"{name}.yaml" for folder in SHIPPED)
        return next((path for path in (name, *shipped) if path.is_file()), name)

    @classmethod
    def read(cls, name: Path, assignments: Iterable[str] = ()) -> "JobFile":
        path = cls.locate(name)
        if path.is_file() and path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: the job is over {MOST_BYTES // 1000} kB; split it, or use ranges")
        file = cls(path, yaml.parse(read_text(path), f"{path}:", with_lines=True))
        for assignment in assignments:
            file.change(assignment)
        return file

    @property
    def named(self) -> Any:
        return {"name": self.path.stem, **self.document} if isinstance(self.document, dict) else self.document

    def run_name(self, limit: int | None) -> str:
        """A changed run gets a name of its own, so that it never hides the real job's results."""
        changes = sorted((place, repr(value)) for place, value in self.changes.items())
        changed = f"+set-{key(changes) % 16**6:06x}" if changes and ("name",) not in self.changes else ""
        limited = f"+limit-{limit}" if limit else ""
        return unicodedata.normalize("NFC", f"{self.named['name']!s}{changed}{limited}")

    def beside(self, name: str) -> Path:
        return path_from(self.path.parent, name)

    def change(self, assignment: str) -> None:
        """Apply `--set studies.main.layers=5..8`."""
        path, is_assignment, text = assignment.partition("=")
        place = tuple(path.strip().split("."))
        if not is_assignment or not all(place):
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as studies.main.layers=5..8")
        self.assign(place, yaml.parse(text, f"--set {path}, line ", with_lines=False))

    def assign(self, place: tuple[str, ...], value: Any) -> None:
        self.document = _assigned(self.document, place, value)
        self.changes[place] = value

    def complain(self, place: Place, message: str) -> None:
        self.problems.append(self._located(place, message))

    def _located(self, place: Place, message: str) -> str:
        subject = ".".join(step for step in place if isinstance(step, str))
        was_set = any(fnmatchcase(f"{subject}.", ".".join(changed) + ".*") for changed in self.changes)
        origin = "--set" if was_set else f"{self.path}:{self._line_of(place)}"
        parts = [origin, subject, message] if self.is_saved else [subject, message]
        return ": ".join(filter(None, parts))

    def _line_of(self, place: Place) -> int:
        """Return the line of a value, or of the nearest one around it that the file has."""
        node = self.document
        line = 0
        for step in place:
            if isinstance(node, CommentedMap):
                step = next((each for each in node if str(each) == str(step)), step)
            if not isinstance(node, CommentedMap | CommentedSeq) or step not in (node.lc.data or {}):
                break
            line = node.lc.data[step][0]
            node = node[step]
        return line + 1

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Note bad input as a problem at this place, and go on after the block."""
        try:
            yield
        except InputError as error:
            found = self.missing if isinstance(error, AccessError) else self.problems
            found.append(self._located(place, str(error)))

    def parse[AnySpec: Spec](self, schema: type[AnySpec], data: Any, *place: str) -> AnySpec | None:
        try:
            return schema.model_validate(data)
        except ValidationError as failure:
            for error in failure.errors():
                here = (*place, *(step for step in error["loc"] if step != EVERY_METHOD))
                if error["type"] == "unknown_keys":
                    for stray, message in error["ctx"]["strays"].items():
                        self.complain((*here, stray), message)
                else:
                    self.complain(here, error["msg"].removeprefix("Value error, "))
            return None

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(self.problems + self.missing))

    def error(self) -> InputError:
        return InputError("\n".join(self.errors))


def _assigned(node: Any, place: Place, value: Any) -> Any:
    """Copy what lies on the way, since a YAML alias may share it with another entry."""
    if not place:
        return value
    if isinstance(node, list):  # of catalogue names
        node = dict.fromkeys(map(str, node))
    changed = node.copy() if isinstance(node, dict) else {}
    for step in [each for each in changed if place[0] in (str(each), "*")] or [place[0]]:
        changed[step] = _assigned(changed.get(step), place[1:], value)
    return changed
