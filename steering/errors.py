"""The kinds of trouble that are the user's to mend, and how to word them."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(Exception):
    """A job, or a file that it names, cannot be used. Nothing runs."""


class AccessError(InputError):
    """The job is sound, but a folder, repository or key that it needs is out of reach."""


class SampleError(Exception):
    """One sample cannot be answered. The rest of the sweep goes on."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not a known `what`, and offer the nearest that is."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    if nearest:
        return f"unknown {what} '{name}'; did you mean '{nearest[0]}'?"
    return f"unknown {what} '{name}'; expected one of: {', '.join(names) or '(none)'}"


def require_extra(extra: str, module: str) -> None:
    if not find_spec(module):
        raise AccessError(f"{module} is not installed; install this project with its extra [{extra}]")
