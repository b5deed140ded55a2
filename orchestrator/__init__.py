"""Run steering sweeps. From Python: `submit` runs a job, and `steer` applies a cell that one has chosen."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.api import SubmitError, submit
    from workers.exported import steer

__all__ = ["SubmitError", "steer", "submit"]


def __getattr__(name: str) -> Any:
    """Import on use, so that commands start without torch."""
    if name not in __all__:
        raise AttributeError(name)
    return resolve_name(f"{'workers.exported' if name == 'steer' else 'orchestrator.api'}:{name}")
