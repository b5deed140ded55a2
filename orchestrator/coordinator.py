"""Run a plan's experiments side by side, and stream their answers into the warehouse."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator import cost, manifest
from orchestrator.cells import Cell
from orchestrator.cluster import Cluster
from orchestrator.counters import Counters
from orchestrator.crew import Crew
from orchestrator.lane import FIRST_VISIT, Lane
from orchestrator.plan import Options, Plan, ready_plan
from orchestrator.progress import Display
from orchestrator.stage import Choice, Reading, Stage
from orchestrator.studies import Experiment, Relations
from orchestrator.supplier import Supplier
from orchestrator.sweep import Sweep, now
from steering.methods.sae import SaeRecipe
from warehouse.writer import Writer, writing

FLUSH_SECONDS = 2
HELD_FLUSH_SECONDS = 4  # while parts cannot be ingested, since each one slows every query
INGEST_SECONDS = 30


class Coordinator:
    def __init__(self, plan: Plan, writer: Writer, cluster: Cluster, display: Display) -> None:
        self.plan, self.writer, self.display = plan, writer, display
        self.manifest, self.started_at = manifest.declare(plan, writer), now()
        self.tasks = asyncio.TaskGroup()
        self.crew = Crew(plan, cluster, self.tasks)
        self.tally = self.crew.tally
        self.supplier = Supplier(plan, writer, self.crew)
        self.outcomes: dict[Experiment, asyncio.Task[list[Choice]]] = {}
        self.reserved: set[tuple[int, int]] = set()  # the models and inputs of the sweeps under way
        self.software_noted = 0
        self.released = asyncio.Condition()

    async def run(self) -> None:
        state = "stopped"
        try:
            async with self.tasks:
                books = self.tasks.create_task(self._keep_books())
                self.outcomes = {e: self.tasks.create_task(e.run(self)) for e in self.plan.experiments}
                await asyncio.wait(self.outcomes.values())
                for task in filter(None, [books, self.crew.following]):
                    task.cancel()
            state = "finished"
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self.display.close()
            if self.crew.following:
                self._note(state)

    def outcome(self, experiment: Experiment) -> asyncio.Task[list[Choice]]:
        return self.outcomes[experiment]

    async def read(self, readings: Sequence[Reading]) -> None:
        await self.supplier.supply(reading.recipe for reading in readings)

    async def sweep(self, stage: Stage) -> list[Cell]:
        unjudged = await self.supplier.supply(s.recipe for s in stage.steerings if isinstance(s.recipe, SaeRecipe))
        stage = self.supplier.stock.viable(stage, unjudged)
        if not await self.supplier.equip(stage):
            return []
        # Sweeps that could ask the same thing take turns, so that the later finds the answer stored.
        claim = {(stage.subject.setup.key, sample.key) for sample in stage.samples}
        async with self.released:
            await self.released.wait_for(lambda: self.reserved.isdisjoint(claim))
            self.reserved |= claim
        sweep = Sweep(stage, self.writer)
        with self.writer.read() as connection:
            sweep.recall(connection)
        if queue := sweep.claim():
            lane = Lane(sweep, queue, cost.pace(stage))
            await self.crew.sweep(lane, [self.supplier.stock.edit(cell) for cell in stage.cells])
        async with self.released:
            self.reserved -= claim
            self.released.notify_all()
        return sweep.winners()

    def select(self, stage: Stage, choices: Sequence[Choice]) -> None:
        manifest.select(self.manifest, stage, choices, self.writer)

    def replies(self, stage: Stage, cell: Cell) -> list[str] | None:
        with self.writer.read() as connection:
            said = dict(
                connection.execute("SELECT input, reply FROM stored.replies WHERE cell = ?", [cell.key]).fetchall()
            )
        return [said[sample.key] for sample in stage.samples] if all(s.key in said for s in stage.samples) else None

    async def conclude(self, study: str, key: int, analyse: Callable[[], Relations]) -> None:
        with self.writer.read() as connection:
            known = connection.sql("SELECT analysis, manifest, study FROM stored.analyses").fetchall()
        if key not in {analysis for analysis, *_ in known}:
            self.display.say(f"Analysing {study}")
            for relation, rows in (await asyncio.to_thread(analyse)).items():
                self.writer.add_rows(relation, [row | {"analysis": key} for row in rows])
            self.writer.flush()
        if (key, self.manifest, study) not in known:
            link = {"analysis": key, "manifest": self.manifest, "study": study, "noted_at": now()}
            self.writer.add_rows("analyses", [link])

    async def _keep_books(self) -> None:
        ingested, is_held, counters = time.monotonic(), False, None
        while True:
            if self.crew.following:
                self._note("running")
                self.writer.flush()
                self.display.show(self.tally)
            if self.crew.roster.software:  # Ray is up.
                counters = counters or Counters(self.plan.name)
                counters.show(self.tally, len(self.crew.scheduler.seats))
            if time.monotonic() > ingested + INGEST_SECONDS:
                is_held, ingested = not self.writer.ingest(), time.monotonic()
            await asyncio.sleep(HELD_FLUSH_SECONDS if is_held else FLUSH_SECONDS)

    def _note(self, state: str) -> None:
        tally, lanes, software = self.tally, self.crew.scheduler.lanes, self.crew.roster.software
        tally.remaining = sum(lane.remaining for lane in lanes)
        tally.remaining_cost = tally.remaining + FIRST_VISIT * sum(lane.unvisited for lane in lanes)
        sweep = next((lane.sweep for lane in lanes if lane.in_flight and lane.sweep.stage.split != "test"), None)
        tally.leading = f"{sweep.stage}: {cell}" if sweep and (cell := sweep.leading()) else None
        run = {"manifest": self.manifest, "started_at": self.started_at, "noted_at": now(), "state": state}
        counts = {"answered": tally.answered, "failed": tally.failed, "remaining": tally.remaining}
        self.writer.add_rows("software", [row | run for row in software[self.software_noted :]])
        self.software_noted = len(software)
        loads = self.crew.scheduler.loads
        self.writer.add_rows("progress", [run | counts | {"rate": tally.pairs.rate, "model_loads": loads}])


def run_job(job: Path, options: Options, root: Path, cluster: Cluster, display: Display) -> Coordinator:
    plan = ready_plan(job, cluster.hardware(), options, display.say)
    with writing(root) as writer:
        asyncio.run((coordinator := Coordinator(plan, writer, cluster, display)).run())
    return coordinator
