"""Time whole jobs through `orchestrator submit`, from the command to the prompt, beside vLLM's full grid."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import warehouse
from benchmarks import contenders
from benchmarks.contenders import CORES, Team
from benchmarks.workloads import ALPHAS, BACKBONE, DTYPE, LAYERS, ONE_TILE, SMALL, TARGETS, WORKLOADS
from steering.datasets import Item, Settings, scenes
from warehouse.writer import now

GRID = WORKLOADS["grid"]
TEST_SAMPLES = 2
TRAIN_PAIRS = "SELECT sum(n), sum(size) FROM cells WHERE split = 'train'"
BASELINE = "SELECT score FROM cells WHERE split = 'train' AND method = 'baseline'"
PROGRESS = "SELECT noted_at, answered, seconds_left FROM stored.progress WHERE answered > 0 ORDER BY noted_at"


@dataclass(frozen=True)
class Run:
    folder: Path
    began: datetime
    ended: datetime

    def ask(self, query: str) -> list[Any]:
        with warehouse.open(self.folder / "results") as connection:
            return connection.sql(query).fetchall()


def left_or_right(count: int) -> list[Item]:
    return [item for item in scenes.spatial(Settings(size=3 * count + 20, seed=7)) if "left" in item.choices][:count]


def submit(folder: Path, train: int, search: str) -> Run:
    rows = []
    for number, item in enumerate(left_or_right(train + TEST_SAMPLES)):
        (folder / f"{number}.png").write_bytes(item.pictures[0].read())
        asked = {"image": f"{number}.png", "question": GRID.prompt.format(item.question), "choices": item.choices}
        rows.append(json.dumps(asked | {"answer": item.answers[0], "split": "train" if number < train else "test"}))
    (folder / "questions.jsonl").write_text("\n".join(rows))
    job = {
        "models": {"smol": {"path": SMALL, "backbone": BACKBONE, "dtype": DTYPE, "processor": ONE_TILE}},
        "datasets": {"sides": {"file": "questions.jsonl", "metric": "choice", "concept": "spatial_relationship"}},
        "studies": {"main": {"targets": TARGETS, "layers": list(LAYERS), "alphas": ALPHAS, "search": search}},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    began = now()
    subprocess.run([Path(sys.executable).with_name("orchestrator"), "submit", "job.yaml"], cwd=folder, check=True)
    return Run(folder, began, now())


def vllm_rate(samples: int) -> float:
    """Answers a second on the first samples of the job, after a warm-up on others. Start-up is not counted."""
    requests = replace(GRID, items=left_or_right(samples + len(CORES))).requests(samples + len(CORES), seed=0)
    with Team(contenders.vllm, SMALL) as peer:
        peer.run([replace(request, edits=request.edits[::6]) for request in requests[samples:]])
        return peer.run(requests[:samples]).rate


def worst_time_left(run: Run) -> float:
    """The error of the time left, as a share of the whole run, at its worst once a fifth of the run had passed."""
    progress = run.ask(PROGRESS)
    last_answer = progress[-1][0]
    whole = (last_answer - run.began).total_seconds()
    errors = []
    for noted_at, _, predicted in progress:
        left = (last_answer - noted_at).total_seconds()
        if predicted and left < 0.8 * whole:
            errors.append((predicted - left) / whole)
    return float(max(errors, key=abs, default=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", default="guided")
    parser.add_argument("--samples", type=int, default=200, help="in the train split")
    parser.add_argument("--vllm-samples", type=int, help="on which vLLM is timed; by default a quarter")
    arguments = parser.parse_args()
    timed = arguments.vllm_samples or max(len(CORES), arguments.samples // 4)
    full_grid = arguments.samples * len(LAYERS) * len(ALPHAS) * len(TARGETS) / vllm_rate(timed)
    with tempfile.TemporaryDirectory() as folder:
        run = submit(Path(folder), arguments.samples, arguments.search)
        [(chosen_at,)] = run.ask("SELECT max(chosen_at) FROM stored.selections")
        [(ran, pairs)] = run.ask(TRAIN_PAIRS)
        [(baseline,)] = run.ask(BASELINE)
        progress = run.ask(PROGRESS)
        error = worst_time_left(run)

    chosen = (chosen_at - run.began).total_seconds()
    print(f"{arguments.search} search, {arguments.samples} samples, {DTYPE}, a baseline of {baseline:.1f}%")
    print(f"Chose after {chosen:.0f} s, start-up included, from {ran / pairs:.1%} of the pairs")
    print(
        f"vLLM's full grid, scaled up from {timed} samples: {full_grid:.0f} s, or {full_grid / chosen:.2f} times that"
    )
    print(f"First answers after {(progress[0][0] - run.began).total_seconds():.0f} s")
    print(f"The prompt came back {(run.ended - progress[-1][0]).total_seconds():.1f} s after the last answer")
    print(f"The time left was off by at most {error:+.0%} of the run")


if __name__ == "__main__":
    main()
