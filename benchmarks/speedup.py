"""How near to linear the speed-up is, with timed stand-in workers on several nodes, one of them five times slower."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock
from rich.console import Console

from benchmarks.nodes import extra_node
from benchmarks.scale import InstantWorker, write_job
from orchestrator.cluster.nodes import Cluster
from orchestrator.run.progress import Display
from orchestrator.run.submission import run_job
from orchestrator.studies.plan import Options
from steering.vectors.methods import Floats
from steering.vectors.recipe import Recipe
from workers.engine import Request, Setup
from workers.worker import Result

SECONDS_PER_ANSWER = 0.004  # about a GPU's pace on a 3B model
SLOWER = 5
NODES = 4


def timed_worker(folder: Path, workers: int) -> type:
    class TimedWorker(InstantWorker):
        def __init__(self, environment: dict[str, str], device: str) -> None:
            super().__init__(environment, device)
            with FileLock(folder / "roll.lock"), (folder / "roll").open("ab") as roll:
                self.pace = SECONDS_PER_ANSWER * (1 if roll.tell() else SLOWER)
                roll.write(b".")

        def extract(self, recipes: Sequence[Recipe], device: str) -> list[Floats]:
            """The clock starts once all are there: on two cores, starting them takes a while."""
            while (folder / "roll").stat().st_size < workers:
                time.sleep(0.5)
            time.sleep(5)
            (folder / "began").touch()
            return super().extract(recipes, device)

        def answer(self, setup: Setup, requests: Sequence[Request]) -> Result:
            seconds = self.pace * sum(len(request.edits) for request in requests)
            time.sleep(seconds)
            (folder / "ended").touch()
            return Result(super().answer(setup, requests).replies, seconds)

    return TimedWorker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=120, help="that the job would take at linear speed-up")
    arguments = parser.parse_args()
    workers = arguments.workers
    display = Display(Console(stderr=True))
    rate = (workers - 1 + 1 / SLOWER) / SECONDS_PER_ANSWER
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        job = write_job(folder, round(arguments.seconds * rate))
        cluster = stack.enter_context(Cluster(None, workers, display.say, patience=120))
        cluster.worker_class = timed_worker(folder, workers)
        cluster.nodes()
        for _ in range(NODES):
            stack.enter_context(extra_node(workers // NODES, gigabytes=8 * workers))
        answered = run_job(job, Options(), folder / "results", cluster, display).tally.answered
        seconds = (folder / "ended").stat().st_mtime - (folder / "began").stat().st_mtime
    print(f"{workers} workers | {answered:,} answers in {seconds:.1f} s | {answered / seconds / rate:.1%} of linear")


if __name__ == "__main__":
    main()
