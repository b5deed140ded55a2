"""Time whole jobs through `orchestrator submit`, from the command to the prompt, beside vLLM's full grid."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import warehouse
from benchmarks import contenders
from benchmarks.contenders import CORES, Team
from benchmarks.peers import WARM_UP_EVERY_NTH_CELL, thinned
from benchmarks.workloads import ALPHAS, BACKBONE, BRIEF, DTYPE, LAYERS, ONE_TILE, SMALL, TARGETS, WORKLOADS
from steering.datasets import Item, Settings, file, scenes
from warehouse.writer import now

GRID = replace(WORKLOADS["grid"], prompt="{}")
TEST_SAMPLES = 2
SHORT_JOB = 10  # samples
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
    items = scenes.spatial(Settings(size=3 * count + 20, seed=7))
    return [replace(item, question=BRIEF.format(item.question)) for item in items if "left" in item.choices][:count]


def questions_in(path: Path) -> list[Item]:
    items = file.read(Settings(path))
    return random.Random(0).sample(items, len(items))


def submit(folder: Path, items: Sequence[Item], train: int, search: str, concept: str) -> Run:
    rows = []
    for number, item in enumerate(items[: train + TEST_SAMPLES]):
        (folder / f"{number}.png").write_bytes(item.pictures[0].read())
        asked = {"image": f"{number}.png", "question": item.question, "choices": item.choices}
        rows.append(json.dumps(asked | {"answer": item.answers[0], "split": "train" if number < train else "test"}))
    (folder / "questions.jsonl").write_text("\n".join(rows))
    job = {
        "models": {"smol": {"path": SMALL, "backbone": BACKBONE, "dtype": DTYPE, "processor": ONE_TILE}},
        "datasets": {"questions": {"file": "questions.jsonl", "metric": "choice", "concept": concept}},
        "studies": {"main": {"targets": TARGETS, "layers": list(LAYERS), "alphas": ALPHAS, "search": search}},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    began = now()
    subprocess.run([Path(sys.executable).with_name("orchestrator"), "submit", "job.yaml"], cwd=folder, check=True)
    return Run(folder, began, now())


def vllm_seconds(items: Sequence[Item], samples: int, concept: str) -> float:
    """For the whole grid on one sample. It is timed on the first samples, after a warm-up on the last."""
    requests = replace(GRID, items=items, concept=concept).requests(len(items), seed=0)
    with Team(contenders.vllm, SMALL) as peer:
        peer.run(thinned(requests[-len(CORES) :], WARM_UP_EVERY_NTH_CELL))
        return len(requests[0].edits) / peer.run(requests[:samples]).rate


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


def compare(items: Sequence[Item], samples: int, search: str, concept: str, vllm: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = submit(Path(folder), items, samples, search, concept)
        [(chosen_at,)] = run.ask("SELECT max(chosen_at) FROM stored.selections")
        [(ran, pairs)] = run.ask(TRAIN_PAIRS)
        [(baseline,)] = run.ask(BASELINE)
        progress = run.ask(PROGRESS)
        error = worst_time_left(run)

    chosen = (chosen_at - run.began).total_seconds()
    print(f"{search} search, {samples} samples, {DTYPE}, a baseline of {baseline:.1f}%")
    print(f"Chose after {chosen:.0f} s, start-up included, from {ran / pairs:.1%} of the pairs")
    print(f"vLLM's full grid, start-up not included: {vllm:.0f} s, or {vllm / chosen:.2f} times that")
    print(f"First answers after {(progress[0][0] - run.began).total_seconds():.0f} s")
    print(f"The prompt came back {(run.ended - progress[-1][0]).total_seconds():.1f} s after the last answer")
    print(f"The time left was off by at most {error:+.0%} of the run", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200, help="in the train split of the guided search")
    parser.add_argument("--vllm-samples", type=int, help="on which vLLM is timed; by default a quarter")
    parser.add_argument("--questions", type=Path, help="a dataset file with choices; by default, drawn scenes")
    parser.add_argument("--concept", default="spatial_relationship")
    arguments = parser.parse_args()
    samples = arguments.samples
    items = questions_in(arguments.questions) if arguments.questions else left_or_right(samples + TEST_SAMPLES)
    timed = arguments.vllm_samples or max(SHORT_JOB, samples // 4)
    each = vllm_seconds(items, timed, arguments.concept)
    print(f"vLLM was timed on {timed} samples, and took {each:.1f} s for each", flush=True)
    compare(items, SHORT_JOB, "full", arguments.concept, SHORT_JOB * each)
    compare(items, samples, "guided", arguments.concept, samples * each)


if __name__ == "__main__":
    main()
