"""Time whole jobs through `orchestrator submit`: its steady rate, and how soon exact search has chosen."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import linear_regression
from typing import Any

import warehouse
from benchmarks import contenders
from benchmarks.contenders import CORES, Team
from benchmarks.workloads import ALPHAS, BACKBONE, LAYERS, ONE_TILE, SMALL, TARGETS, WORKLOADS
from steering.datasets import Item, Settings, scenes

# Exact search saves more the higher the baseline. With "Answer in one word." that is only 71.5%.
GRID = replace(WORKLOADS["grid"], prompt="{} Answer with left or right.")
WINNERS = "SELECT target, layer, alpha FROM results ORDER BY target"
TRAIN_PAIRS = "SELECT sum(n), sum(size) FROM cells WHERE split = 'train'"


def left_or_right(count: int) -> list[Item]:
    return [item for item in scenes.spatial(Settings(size=3 * count + 20, seed=7)) if "left" in item.choices][:count]


def submit(folder: Path, train: int, search: str, dtype: str = "bfloat16") -> datetime:
    """Run the grid on this many train samples and one test sample. Return when the command was given."""
    rows = []
    for number, item in enumerate(left_or_right(train + 1)):
        (folder / f"{number}.png").write_bytes(item.pictures[0].read())
        asked = {"image": f"{number}.png", "question": GRID.prompt.format(item.question), "choices": item.choices}
        rows.append(json.dumps(asked | {"answer": item.answers[0], "split": "train" if number < train else "test"}))
    (folder / "questions.jsonl").write_text("\n".join(rows))
    job = {
        "models": {"smol": {"path": SMALL, "backbone": BACKBONE, "dtype": dtype, "processor": ONE_TILE}},
        "datasets": {"sides": {"file": "questions.jsonl", "metric": "choice", "concept": "spatial_relationship"}},
        "studies": {"main": {"targets": TARGETS, "layers": list(LAYERS), "alphas": ALPHAS, "search": search}},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    began = datetime.now(UTC).replace(tzinfo=None)
    subprocess.run([Path(sys.executable).with_name("orchestrator"), "submit", "job.yaml"], cwd=folder, check=True)
    return began


def ask(folder: Path, query: str) -> list[Any]:
    with warehouse.open(folder / "results") as connection:
        return connection.sql(query).fetchall()


def steady(folder: Path, train: int) -> None:
    requests = replace(GRID, items=left_or_right(train)).requests(train, seed=0)
    with Team(contenders.uncompiled_fork, SMALL) as bare:
        bare.run([replace(request, key=-1) for request in requests[: len(CORES)]])
        before = bare.run(requests[: train // 2]).rate
        submit(folder, train, "full")
        after = bare.run(requests[train // 2 :]).rate
    # A line through the count of answers, from the first unit's end until a worker first has nothing left.
    running = f"answered > 0 AND remaining > {len(CORES) * len(requests[0].edits)}"
    points = ask(
        folder, f"SELECT min(epoch(noted_at)), answered FROM stored.progress WHERE {running} GROUP BY answered"
    )
    rate = linear_regression(*zip(*points, strict=True)).slope
    alone = 2 / (1 / before + 1 / after)
    print(f"Steady state | submit {rate:.1f}/s | bare engine {alone:.1f}/s | {rate / alone:.0%}")


def exact(folder: Path, train: int) -> None:
    requests = replace(GRID, items=left_or_right(3 * len(CORES))).requests(3 * len(CORES), seed=0)
    with Team(contenders.vllm, SMALL) as peer:
        peer.run(requests[: len(CORES)])
        full_grid = train * len(requests[0].edits) / peer.run(requests[len(CORES) :]).rate
    began = submit(folder, train, "exact")
    [(chosen,)] = ask(folder, "SELECT max(chosen_at) FROM stored.selections")
    [(ran, pairs)] = ask(folder, TRAIN_PAIRS)
    [(baseline,)] = ask(folder, "SELECT score FROM cells WHERE split = 'train' AND method = 'baseline'")
    seconds = (chosen - began).total_seconds()
    print(
        f"Exact search, {train} samples, baseline {baseline:.1f}% | ran {ran / pairs:.1%} of the pairs | chose after "
        f"{seconds:.0f} s, start-up included | vLLM's full grid {full_grid:.0f} s | {full_grid / seconds:.1f}x"
    )


def winners(folder: Path, train: int) -> None:
    submit(folder, train, "exact", "float32")
    by_exact = ask(folder, WINNERS)
    [(ran, pairs)] = ask(folder, TRAIN_PAIRS)
    submit(folder, train, "full", "float32")
    print(f"Winners in float32 | exact, from {ran / pairs:.0%} of the pairs: {by_exact} | full: {ask(folder, WINNERS)}")


def main() -> None:
    parts = {"steady": (steady, 8 * len(CORES)), "exact": (exact, 200), "winners": (winners, 200)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--samples", type=int, help="in the train split")
    arguments = parser.parse_args()
    run, samples = parts[arguments.part]
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), arguments.samples or samples)


if __name__ == "__main__":
    main()
