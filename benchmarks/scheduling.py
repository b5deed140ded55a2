"""Take jobs/full_paper.yaml through the real coordinator and scheduler, on simulated H100s and a simulated clock."""

import argparse
import asyncio
import os
import selectors
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.simulated_gpu import MEMORY, SimulatedGpu
from orchestrator.cluster.nodes import Cluster
from orchestrator.cluster.pool import Call, Listener, WorkerPool
from orchestrator.run.coordinator import Coordinator
from orchestrator.run.dispatcher import Dispatcher
from orchestrator.run.needs import NeedsFinder
from orchestrator.run.routines import Routines
from orchestrator.studies import Steps
from orchestrator.studies.plan import Options, Plan, make_plan
from warehouse.writer import Writer, writing
from workers.hardware import Hardware
from workers.worker import Description

JOB = Path(__file__).parents[1] / "jobs/full_paper.yaml"
GPUS_PER_NODE = 8
INGEST_SECONDS = 20  # on the real clock


class SimulatedClock(selectors.DefaultSelector):
    """Where an event loop would wait, this moves the time on."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        self.now += timeout or 0
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.clock = SimulatedClock()
        super().__init__(self.clock)

    def time(self) -> float:
        return self.clock.now


class SimulatedPool(WorkerPool):
    def __init__(self, gpus: int, listener: Listener) -> None:
        self.listener = listener
        self.gpus = [SimulatedGpu() for _ in range(gpus)]
        self.turns = [asyncio.Lock() for _ in range(gpus)]

    async def maintain(self) -> None:
        for number in range(len(self.gpus)):
            self.listener.worker_joined(number, f"node {number // GPUS_PER_NODE}", Description("H100", MEMORY, {}))

    async def call(self, number: int, call: Call) -> Any:
        gpu = self.gpus[number]
        async with self.turns[number]:
            before = sum(gpu.seconds.values())
            result = getattr(gpu, call.method)(*call.arguments)
            await asyncio.sleep(sum(gpu.seconds.values()) - before)
        return result


class AllFetched(NeedsFinder):
    def is_lacking(self, files: object) -> bool:
        return False


async def simulate(plan: Plan, gpus: int, writer: Writer) -> str:
    clock = asyncio.get_running_loop().time
    routines = Routines(lambda work: asyncio.ensure_future(work()))
    cluster = Cluster(None, gpus, lambda message: None, patience=0)
    coordinator = Coordinator(plan, writer, routines, AllFetched(is_local=True), cluster.say)

    def time_of_table_1() -> Steps[float]:
        for experiment in plan.studies["main"]:
            yield from coordinator.outcome(experiment)
        return clock()

    table_1 = routines.start(time_of_table_1())
    async with asyncio.TaskGroup() as tasks:
        dispatcher = Dispatcher(coordinator, cluster, tasks)
        pool = SimulatedPool(gpus, dispatcher)
        dispatcher.pool = pool
        dispatcher.step()
        ingesting = tasks.create_task(keep_ingesting(writer))
        await dispatcher.finished.wait()
        ingesting.cancel()
    assert not coordinator.omitted
    return summary(pool.gpus, clock(), table_1.value)


async def keep_ingesting(writer: Writer) -> None:
    """As a real run does, so that the warehouse stays quick to read."""
    while True:
        due = time.monotonic() + INGEST_SECONDS
        while time.monotonic() < due:
            await asyncio.sleep(60)
        writer.ingest()


def summary(gpus: list[SimulatedGpu], total: float, table_1: float) -> str:
    answering = sum(gpu.seconds["answering"] for gpu in gpus)
    making = sum(gpu.seconds["training"] + gpu.seconds["extracting"] + gpu.seconds["side effects"] for gpu in gpus)
    counts: Counter[str] = sum((gpu.counts for gpu in gpus), Counter())
    paid = total * len(gpus)
    return " | ".join(
        [
            f"{len(gpus)} GPU(s)",
            f"all in {total / 3600:.2f} h",
            f"Table 1 in {table_1 / 3600:.2f} h",
            f"working {(answering + making) / paid:.1%}",
            f"answering {answering / paid:.1%}",
            f"{counts['loads']} loads",
            f"{counts['answers']:,} answers",
            f"{counts['answers'] / counts['visits']:.1f} a visit",
            f"vision cache {1 - counts['images seen'] / counts['visits']:.0%}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--limit", type=int, help="samples in each split")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # With no hub and no cache, a plan has the catalogue's shapes and stand-ins for the samples.
        os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=folder, XDG_CACHE_HOME=folder)
        options = Options(changes=["judge=selectivity"], limit=arguments.limit)
        plan = make_plan(JOB, Hardware({"cuda": True}), options)
        for gpus in arguments.gpus:
            with writing(Path(folder, str(gpus))) as writer, asyncio.Runner(loop_factory=SimulatedLoop) as runner:
                print(runner.run(simulate(plan, gpus, writer)), flush=True)


if __name__ == "__main__":
    main()
