"""The Hugging Face hub: what a repository holds, and what to tell a user who cannot reach it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steering.cache import remembered
from steering.datasets.rows import path_from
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
    # hf_xet, which moves large files, raises a plain RuntimeError for a failed transfer and for a full disk.
    except (OSError, RuntimeError, errors.HTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        advice = f"check its name, the network and HF_TOKEN, or {otherwise}"
        raise AccessError(f"the hub will not serve '{repo}' ({_reason(error)}): {advice}") from error


def _reason(error: Exception) -> str:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if response:
        return f"HTTP {response.status_code}"
    first_line = str(error.__cause__ or error).strip().partition("\n")[0]
    return first_line.partition(". ")[0]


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

    commit, sizes = remembered(("listing", repo, kind, revision), ask)
    return Repo(repo, commit, sizes)


@dataclass(frozen=True)
class HubFiles:
    """Some large files of a model repository, at one commit."""

    repo: str
    commit: str  # empty if the hub could not be asked
    names: tuple[str, ...]

    def uncached(self) -> list[str]:
        """List those that this machine lacks."""
        from huggingface_hub import try_to_load_from_cache

        if not self.commit:
            return list(self.names)
        cached = {name: try_to_load_from_cache(self.repo, name, revision=self.commit) for name in self.names}
        return [name for name, path in cached.items() if not isinstance(path, str)]

    def download(self, name: str, progress_bar: Any = None) -> Path:
        """Return one of the files, from the cache if it is there. `progress_bar` is a class like tqdm."""
        from huggingface_hub import hf_hub_download

        with reaching(self.repo, "set its 'path' to a folder with its files"):
            return Path(hf_hub_download(self.repo, name, revision=self.commit, tqdm_class=progress_bar))


def local_folder(name: str, relative_to: Path) -> Path | None:
    """Return the folder that `name` means, or None if it is a hub id."""
    folder = path_from(relative_to, name).resolve()
    if folder.is_dir():
        return folder
    if name.startswith(("/", ".", "~")):
        raise AccessError(f"there is no folder {folder}")
    return None
