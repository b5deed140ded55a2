"""Have each node download hub files for its workers, through one small actor on it."""

import asyncio
from contextlib import suppress
from typing import Any

from orchestrator.cluster.nodes import Cluster
from steering.errors import AccessError
from steering.hub import HubFiles
from workers.downloader import Transfer

PROGRESS_SECONDS = 1  # to wait for the nodes' reports


class Downloaders:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.actors: dict[str, Any] = {}  # by node
        self.busy: set[str] = set()

    async def download(self, node: str, files: HubFiles) -> str | None:
        """Return why the download failed, if it did."""
        from ray.exceptions import RayError

        if node not in self.actors:
            self.actors[node] = self.cluster.start_downloader(node)
        self.busy.add(node)
        try:
            await self.actors[node].download.options(name=f"download {files.repo}").remote(files)
        except RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, AccessError):
                return str(cause)
            self.cluster.ray.kill(self.actors.pop(node))
            return f"the download of {files.repo} broke off ({cause or type(error).__name__})"
        finally:
            self.busy.remove(node)
        return None

    async def progress(self) -> list[Transfer]:
        """List the files that are on their way."""
        reports = [self.actors[node].progress.remote() for node in self.busy]
        with suppress(TimeoutError):
            async with asyncio.timeout(PROGRESS_SECONDS):
                by_node = await asyncio.gather(*reports, return_exceptions=True)
            return [transfer for report in by_node if isinstance(report, list) for transfer in report]
        return []

    def close(self) -> None:
        for actor in self.actors.values():
            self.cluster.ray.kill(actor)
