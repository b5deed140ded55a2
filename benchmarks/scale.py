"""Time the coordinator, the warehouse and the quick commands on millions of answers, from instant actors."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from safetensors.numpy import save_file

from orchestrator.cluster.nodes import Cluster
from orchestrator.run.progress import Display
from orchestrator.run.submission import run_job
from orchestrator.studies.plan import Options
from steering.vectors.methods import Floats
from steering.vectors.recipe import Recipe
from workers.edits import Edit
from workers.engine import Reply, Request, Setup
from workers.worker import Result, Worker, tabulate

DATASETS = 12
CELLS = 2 * 3 * 96
WIDTH = 2304
DEPTH = 26
REPLIES = [Reply(text) for text in ("1", "2.", "Three", "There are 4.", "I cannot tell from this picture.")]


class InstantWorker(Worker):
    def load(self, setup: Setup) -> None:
        """It needs no model."""

    def answer(self, setup: Setup, requests: Sequence[Request]) -> Result:
        picks = [np.random.default_rng(r.key).integers(len(REPLIES), size=len(r.edits)).tolist() for r in requests]
        return Result(tabulate([[REPLIES[pick] for pick in of_request] for of_request in picks]), 0.0)

    def side_effects(self, setup: Setup, edits: Sequence[Edit]) -> list[float]:
        return [0.0] * len(edits)

    def extract(self, recipes: Sequence[Recipe], device: str) -> list[Floats]:
        return [np.ones((DEPTH, WIDTH), np.float32) for _ in recipes]


def write_job(folder: Path, answers: int) -> Path:
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text('{"model_type": "gemma2"}')
    save_file({"weight": np.zeros(1, np.float32)}, folder / "model/model.safetensors")
    train = -(-answers // (DATASETS * CELLS))
    for name in range(DATASETS):
        rows = (f"Question {n} of set {name}?,{n % 5},{'train' if n < train else 'test'}\n" for n in range(train + 150))
        (folder / f"{name}.csv").write_text("question,answer,split\n" + "".join(rows))
    grid = {"methods": ["mean_shift", "probe"], "targets": ["text", "both", "question"], "layers": "5..20"}
    job = {
        "models": {"model": {"path": "model"}},
        "datasets": {n: {"file": f"{n}.csv", "metric": "number", "concept": "counting"} for n in range(DATASETS)},
        "studies": {"main": grid | {"alphas": [0.1, 0.2, 0.4, 0.6, 0.8, 1.0], "search": "full"}},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def time_command(folder: Path, *words: str) -> None:
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("orchestrator")), *words]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    print(f"{' '.join(words)} | {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=int, default=4_000_000)
    answers = parser.parse_args().answers
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        display = Display(Console(stderr=True))
        job = write_job(folder, answers)
        time_command(folder, "plan", "job.yaml")
        with Cluster(None, None, display.say, patience=60) as cluster:
            cluster.worker_class = InstantWorker
            start = time.perf_counter()
            outcome = run_job(job, Options(), folder / "results", cluster, display)
            seconds = time.perf_counter() - start
        stored = outcome.tally.answered
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        size = (folder / "results/warehouse.duckdb").stat().st_size / 2**20
        print(f"{stored:,} answers | {stored / seconds:,.0f}/s, start-up included | {peak:.2f} GB | file {size:.0f} MB")
        time_command(folder, "plan", "job.yaml")
        time_command(folder, "status")
        for query in ("SELECT 1", "FROM results", "SELECT max(score) FROM cells", "SELECT count(*) FROM answers"):
            time_command(folder, "sql", query)
        time_command(folder, "report")
        time_command(folder, "export", "answers", "answers.parquet")


if __name__ == "__main__":
    main()
