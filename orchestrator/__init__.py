"""Run steering sweeps. `submit` runs a job, `steer` applies a chosen cell, and `score` grades a reply."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.api import SubmitError, score, submit
    from workers.exported import steer

__all__ = ["SubmitError", "score", "steer", "submit"]


def __getattr__(name: str) -> Any:
    """Import on use, so that commands start without torch."""
    if name not in __all__:
        raise AttributeError(name)
    module = "workers.exported" if name == "steer" else "orchestrator.api"
    return resolve_name(f"{module}:{name}")
