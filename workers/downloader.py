"""Fill one node's hub cache ahead of its workers. The coordinator runs this as a Ray actor with two threads."""

import io
import os
from dataclasses import dataclass
from typing import Any

from steering.hub import HubFiles


@dataclass(frozen=True)
class Transfer:
    """How far one file has come."""

    name: str
    done: int  # bytes
    total: int | None


class Downloader:
    def __init__(self, environment: dict[str, str] | None = None) -> None:
        os.environ.update(environment or {})
        self.bars: dict[str, Any] = {}  # for the file under way

    def download(self, files: HubFiles) -> None:
        for name in files.uncached():
            try:
                files.download(name, self._progress_bar(f"{files.repo}/{name}"))
            finally:
                self.bars = {}

    def progress(self) -> list[Transfer]:
        return [Transfer(name, int(bar.n), bar.total) for name, bar in dict(self.bars).items()]

    def _progress_bar(self, name: str) -> type:
        """Return a tqdm class that prints nothing, and that `progress` can read."""
        from tqdm import tqdm

        bars = self.bars

        class SilentBar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                options |= {"file": io.StringIO(), "disable": False, "mininterval": 3600}
                super().__init__(*arguments, **options)
                bars.setdefault(name, self)

        return SilentBar
