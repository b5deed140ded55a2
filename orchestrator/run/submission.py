"""Run one job from start to end, and keep the warehouse, the display and Ray's metrics up to date meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.cluster.counters import Counters
from orchestrator.cluster.nodes import Cluster
from orchestrator.job.file import JobFile
from orchestrator.run.coordinator import Coordinator
from orchestrator.run.dispatcher import Dispatcher
from orchestrator.run.dry_run import DryRun
from orchestrator.run.estimate import JobEstimate
from orchestrator.run.needs import NeedsFinder
from orchestrator.run.preflight import ready_plan
from orchestrator.run.progress import LINE_SECONDS, Display, Tally
from orchestrator.run.routines import Routines
from orchestrator.run.sweep import TuningSweep
from orchestrator.studies.plan import Options, Plan
from warehouse.writer import Writer, now, writing

FLUSH_SECONDS = 2
HELD_FLUSH_SECONDS = 4  # while parts cannot be ingested, since their files then pile up
INGEST_SECONDS = 30


@dataclass(frozen=True)
class Outcome:
    name: str
    tally: Tally
    had_work: bool
    omitted: list[str]  # why some results are missing


def run_job(job: Path, options: Options, root: Path, cluster: Cluster, display: Display) -> Outcome:
    file = JobFile.read(job, options.changes)  # Planning may join a cluster, which takes a name only then.
    cluster.job = file.run_name(options.limit) if isinstance(file.document, dict) else None
    plan = ready_plan(job, cluster.hardware(), options, root, display.say)
    with writing(root) as writer:
        return asyncio.run(Submission(plan, writer, cluster, display).run())


class Submission:
    def __init__(self, plan: Plan, writer: Writer, cluster: Cluster, display: Display) -> None:
        self.writer = writer
        self.display = display
        self.cluster = cluster
        self.logged_at = time.monotonic()
        self.tasks = asyncio.TaskGroup()
        needs = NeedsFinder(is_local=not cluster.address)
        self.coordinator = Coordinator(plan, writer, Routines(self._spawn), needs, cluster.say)
        self.dispatcher = Dispatcher(self.coordinator, cluster, self.tasks)
        self.counters: Counters | None = None
        self.software_noted: set[tuple[str, str, str]] = set()

    @property
    def has_work(self) -> bool:
        return self.dispatcher.maintaining is not None

    @cached_property
    def estimate(self) -> JobEstimate:
        with self.writer.read() as connection:
            planned = DryRun(self.coordinator.plan, connection, self.coordinator.maker.store).stages
        return JobEstimate(planned, self.dispatcher.trained)

    async def run(self) -> Outcome:
        state = "stopped"
        try:
            async with self.tasks:
                self.tasks.create_task(self._keep_up_to_date())
                self.dispatcher.step()
                await self.dispatcher.finished.wait()
                state = "finished"
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self.dispatcher.finished.set()
            self.dispatcher.downloaders.close()
            self.display.close()
            if self.has_work:
                self._note(state)
        coordinator = self.coordinator
        return Outcome(coordinator.plan.name, self.dispatcher.tally, self.has_work, list(coordinator.omitted))

    def _spawn(self, work: Callable[[], Awaitable[Any]]) -> asyncio.Future[Any]:
        future = asyncio.ensure_future(work())

        async def step_afterwards() -> None:
            await asyncio.wait([future])
            self.dispatcher.step()

        self.tasks.create_task(step_afterwards())
        return future

    async def _keep_up_to_date(self) -> None:
        last_ingest = time.monotonic()
        is_held = False
        while True:
            if self.has_work:
                self._note("running")
                self.writer.flush()
                self.dispatcher.tally.downloads = await self.dispatcher.downloaders.progress()
                self.display.show(self.dispatcher.tally)
                self._export_counters()
                self._show_in_dashboard()
            if time.monotonic() > last_ingest + INGEST_SECONDS:
                is_held = not self.writer.ingest()
                last_ingest = time.monotonic()
            await asyncio.sleep(HELD_FLUSH_SECONDS if is_held else FLUSH_SECONDS)

    def _export_counters(self) -> None:
        tally = self.dispatcher.tally
        workers = len(self.coordinator.scheduler.workers)
        if workers and not self.counters:  # Ray is up.
            self.counters = Counters(self.coordinator.plan.name)
        if self.counters:
            totals = {"answers": tally.answered, "failures": tally.failed, "retries": tally.retried}
            left = {"remaining": tally.remaining, "seconds_left": tally.seconds_left or 0}
            self.counters.export(totals, left | {"rate": tally.pairs.rate or 0, "workers": workers})

    def _show_in_dashboard(self) -> None:
        listing = self.cluster.listing
        if not listing:
            return
        progress = self.dispatcher.tally.in_full()
        listing.show(progress)
        if time.monotonic() > self.logged_at + LINE_SECONDS:
            self.logged_at = time.monotonic()
            listing.log(progress)

    def _note(self, state: str) -> None:
        """Bring the tally up to date, and store it with what any new workers are running."""
        coordinator = self.coordinator
        scheduler = coordinator.scheduler
        tally = self.dispatcher.tally
        if state == "finished":
            tally.expect(pairs=0, work=0, workers=0)
        elif self.dispatcher.pool.members or self.dispatcher.pool.descriptions:  # The dry run need not delay Ray.
            left = self.estimate.left(coordinator, self.dispatcher.trained)
            tally.expect(left.pairs, left.work, len(scheduler.workers))
        sweeps = scheduler.sweeps_under_way
        tuning = next((sweep for sweep in sweeps if isinstance(sweep, TuningSweep)), None)
        leader = tuning and tuning.leading()
        tally.leading = f"{tuning.stage}: {leader}" if tuning and leader else None

        run = {
            "manifest": coordinator.manifest,
            "started_at": coordinator.started_at,
            "noted_at": now(),
            "state": state,
        }
        counts = {"answered": tally.answered, "failed": tally.failed, "remaining": tally.remaining}
        pace = {"rate": tally.pairs.rate, "seconds_left": tally.seconds_left, "model_loads": scheduler.loads}
        stage = f"{sweeps[0].stage.study}: {sweeps[0].stage}" if sweeps else None
        self.writer.add_rows("progress", [run | counts | pace | {"stage": stage}])

        descriptions = self.dispatcher.pool.descriptions
        software = {(each.device, *library) for each in descriptions for library in each.versions.items()}
        for hardware, library, version in sorted(software - self.software_noted):
            self.writer.add_rows("software", [run | {"hardware": hardware, "library": library, "version": version}])
        self.software_noted |= software
