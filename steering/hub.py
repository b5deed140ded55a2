"""The Hugging Face hub: what a repository holds, and what to tell a user who cannot reach it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steering.cache import remembered
from steering.errors import AccessError

# Or the hub's client calls home even when every file is cached. It reads this when it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


@contextmanager
def reaching(repo: str, otherwise: str) -> Iterator[None]:
    """Turn the hub's refusals into advice. `otherwise` says how to do without it."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise AccessError(f"{repo} is gated: accept its terms on huggingface.co, then set HF_TOKEN") from error
    except (OSError, errors.HTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        reason = (
            f"HTTP {response.status_code}"
            if response
            else str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0]
        )
        advice = f"check its name, the network and HF_TOKEN, or {otherwise}"
        raise AccessError(f"the hub will not serve '{repo}' ({reason}): {advice}") from error


@dataclass(frozen=True)
class Repo:
    id: str
    commit: str
    sizes: dict[str, int] = field(compare=False, repr=False)  # of its files, by path


def list_repo(repo: str, kind: str, revision: str | None = None) -> Repo:
    """The first listing stands, so that a push to the hub never sets aside a half-finished sweep."""

    def ask() -> tuple[str | None, dict[str, int | None]]:
        from huggingface_hub import HfApi

        info: Any = HfApi().repo_info(repo, repo_type=kind, revision=revision, files_metadata=True)
        return info.sha, {file.rfilename: file.size for file in info.siblings or []}

    return Repo(repo, *remembered(("listing", repo, kind, revision), ask))


def is_cached(model: str, commit: str, file: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return bool(commit) and isinstance(try_to_load_from_cache(model, file, revision=commit), str)


def local_folder(name: str, relative_to: Path) -> Path | None:
    """Return the folder that `name` means, or None if it is a hub id."""
    folder = (relative_to / Path(name).expanduser()).resolve()
    if not folder.is_dir() and name.startswith(("/", ".", "~")):
        raise AccessError(f"there is no folder {folder}")
    return folder if folder.is_dir() else None
