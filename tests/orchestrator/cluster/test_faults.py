"""Workers and nodes that fail, on real Ray. Afterwards the answers are those of an undisturbed run."""

import io
import os
import signal
import threading
import time
from contextlib import ExitStack

import pytest
from rich.console import Console

from benchmarks.nodes import extra_node
from orchestrator.cluster import pool
from orchestrator.cluster.nodes import Cluster
from orchestrator.cluster.pool import WorkerError
from orchestrator.run import cost, units
from orchestrator.run.progress import Display
from orchestrator.run.submission import run_job
from orchestrator.studies.plan import Options
from tests.project import ANSWERS, CELLS, TEST, WHOLE, wait_until
from workers.engine import Reply
from workers.worker import Result, Worker, tabulate

pytestmark = pytest.mark.usefixtures("ray_address")


def run(project, trouble, workers=1, patience=40, real=True):
    """Each worker calls `trouble` before a unit, with its requests and how many units all have begun before."""
    log = project.folder / "units"
    log.touch()

    class Troubled(Worker):
        def answer(self, setup, requests):
            with log.open("a") as stream:
                begun = stream.tell()
                stream.write(".")
            trouble(requests, begun)
            if real:
                return super().answer(setup, requests)
            return Result(tabulate([[Reply("1")] * len(request.edits) for request in requests]), 0.1)

        def side_effects(self, setup, edits):
            return super().side_effects(setup, edits) if real else [0.0] * len(edits)

        def extract(self, recipes, device):
            import numpy as np

            return super().extract(recipes, device) if real else [np.ones((4, 32), np.float32)] * len(recipes)

    display = Display(Console(file=io.StringIO()))
    with Cluster("auto", workers, display.say, patience) as cluster:
        cluster.worker_class = Troubled
        tally = run_job(project.job, Options(), project.warehouse, cluster, display).tally
    return tally, display.console.file.getvalue()


@pytest.fixture(autouse=True)
def small_units(monkeypatch):
    monkeypatch.setattr(units, "UNIT_SAMPLES", 1)


def wait_for_the_dead():
    """Until Ray has noticed, and has said so on standard output, where it would spoil a query's rows."""
    import ray

    wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
    time.sleep(3)


def assert_undisturbed(project, first):
    assert project.sql(ANSWERS) == first.sql(ANSWERS)
    assert project.count("stored.replies") == WHOLE


@pytest.mark.slow
def test_workers_that_are_killed_freeze_or_raise_are_replaced(project, first):
    def trouble(requests, begun):
        if begun in (2, 5):
            os.kill(os.getpid(), signal.SIGKILL if begun == 2 else signal.SIGSTOP)
        if begun == 8:
            raise RuntimeError("CUDA error: unspecified launch failure")

    tally, said = run(project, trouble, patience=10)
    assert all(reason in said for reason in ("it ended", "it gave no answer in", "launch failure"))
    assert 0 < tally.retried <= 3 * (CELLS + 1)  # One unit each, and not the one that waited behind it.
    assert_undisturbed(project, first)


@pytest.mark.slow
def test_workers_follow_nodes_that_come_and_go(project, first):
    import ray

    head, folder = ray.get_runtime_context().get_node_id(), project.folder

    def trouble(requests, begun):
        (folder / (node := ray.get_runtime_context().get_node_id())).touch()
        if node == head:  # Leave work for the others.
            while not (folder / "second is busy").exists():
                time.sleep(0.1)
        elif not (folder / "first is gone").exists():
            time.sleep(600)

    def come_and_go():
        wait_until((folder / head).exists)
        with extra_node(1) as node:
            wait_until((folder / node).exists)
        (folder / "first is gone").touch()
        wait_until((folder / staying.enter_context(extra_node(1))).exists)
        (folder / "second is busy").touch()
        done.wait()  # A node dies with the thread that started it.

    with ExitStack() as staying:
        done = threading.Event()
        staying.callback(done.set)
        threading.Thread(target=come_and_go, daemon=True).start()
        tally, said = run(project, trouble, workers=None, patience=120)
    wait_for_the_dead()
    assert "is lost" in said
    assert tally.retried <= CELLS + 1
    assert_undisturbed(project, first)


@pytest.mark.slow
def test_a_worker_moves_on_from_a_node_that_others_occupy(project):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    with extra_node(1):
        listed_first = next(node for node in ray.nodes() if node["Alive"])
        there = NodeAffinitySchedulingStrategy(listed_first["NodeID"], soft=False)
        other = ray.remote(num_cpus=1, scheduling_strategy=there)(Worker).remote()
        ray.get(other.describe.remote())
        tally, _ = run(project, lambda *_: None, patience=5, real=False)
        ray.kill(other)
    wait_for_the_dead()
    assert tally.answered == WHOLE


@pytest.mark.slow
def test_a_device_that_runs_out_of_memory_goes_on_with_smaller_batches(project, first):
    def trouble(requests, begun):
        import torch

        from workers.fork import cells, prefill

        def branch(*arguments):
            if len(arguments[4]) > 2:
                log.touch()
                raise torch.OutOfMemoryError
            return prefill.branch(*arguments)

        cells.branch = branch

    log = project.folder / "ran out"
    assert run(project, trouble)[0].retried == 0
    assert log.exists()
    assert_undisturbed(project, first)


@pytest.mark.slow
def test_a_hung_worker_is_replaced_and_a_sample_that_kills_workers_fails_alone(project, monkeypatch):
    def trouble(requests, begun):
        if begun == 1:
            time.sleep(600)
        if any("#4?" in request.text for request in requests):
            os._exit(1)

    monkeypatch.setattr(units, "UNIT_SAMPLES", 3)
    monkeypatch.setattr(cost, "START_SECONDS", 0)
    _, said = run(project, trouble, patience=3, real=False)
    assert "it gave no answer" in said
    [(sample, error)] = project.sql("SELECT sample, error FROM failures")
    assert (sample, error.partition(",")[0]) == ("q4", "3 workers were lost on it")
    assert project.count("stored.replies") == WHOLE - CELLS - 1


@pytest.mark.slow
def test_workers_that_all_fail_end_the_run_with_the_reason(project, monkeypatch):
    monkeypatch.setattr(pool, "LOSSES_IN_A_ROW", 1)
    with pytest.raises(WorkerError, match=r"2 workers in a row.*ZeroDivisionError"):
        run(project, lambda *_: 1 / 0, real=False)


def test_a_request_that_no_node_can_meet_is_reported(project, submit):
    done = submit(project, "--set", "device=cuda", "--patience", 2, code=1, timeout=60)
    assert "no node of the cluster can hold a worker, which needs 1 GPU(s)" in done.stderr


def submit_with(project, worker_class):
    display = Display(Console(file=io.StringIO()))
    with Cluster("auto", 1, display.say, 40) as cluster:
        cluster.worker_class = worker_class
        return run_job(project.job, Options(), project.warehouse, cluster, display)


@pytest.mark.slow
def test_a_vector_and_an_adapter_that_run_out_of_memory_cost_only_their_own_results(project, first):
    class TooSmall(Worker):
        def extract(self, recipes, device):
            import torch

            if recipes[0].method == "probe":
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().extract(recipes, device)

        def train(self, recipe, samples):
            raise MemoryError

    others = "  probe: {methods: probe, targets: text, layers: 1, alphas: 1}\n  lora: {kind: lora, layers: 1, ranks: 1}"
    project.edit("job.yaml", "studies:", f"studies:\n{others}")
    assert submit_with(project, TooSmall).omitted == [
        "A vector could not be made: it ran out of memory (CUDA out of memory)",
        "An adapter could not be trained: it ran out of memory",
    ]
    results = "SELECT * EXCLUDE (job) FROM results ORDER BY ALL"
    assert project.sql(results) == first.sql(results)
    assert project.sql("SELECT study FROM entries WHERE reason LIKE '%memory%' ORDER BY ALL") == [("lora",), ("probe",)]
    report = project.call("report").stdout
    assert "missing" in report
    assert "CUDA out of memory" in report


@pytest.mark.slow
def test_after_an_upgrade_a_new_test_cell_gets_a_new_baseline_and_old_rows_stay(finished):
    class Upgraded(Worker):
        def describe(self):
            description = super().describe()
            description.versions["torch"] = "99.0"
            return description

    assert not submit_with(finished, Upgraded).had_work
    rows = "SELECT * REPLACE (logprobs::VARCHAR AS logprobs) FROM stored.replies"
    before = finished.sql(rows)
    finished.edit("job.yaml", "[text, image]", "[text, image, both]")
    submit_with(finished, Upgraded)
    assert set(before) < set(finished.sql(rows))
    runtimes = "SELECT count(*), bool_and(runtime LIKE '%torch 99.0%') FROM answers WHERE split = 'test'"
    assert finished.sql(runtimes) == [((3 + 1) * TEST, True)]
    assert finished.sql("SELECT n FROM results") == [(TEST,)] * 3
