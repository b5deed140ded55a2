"""Time the fork engine beside its peers on this machine's CPU. Rounds alternate, so that both meet the same noise."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count, groupby
from pathlib import Path
from statistics import fmean, harmonic_mean

from benchmarks import contenders
from benchmarks.arithmetic import needed_flop
from benchmarks.contenders import CORES, Team
from benchmarks.workloads import DTYPE, WORKLOADS, Workload, setup
from steering.datasets import Settings, file
from steering.models.preprocessor import Preprocessor
from workers.engine import Request

PEERS = {
    "vllm": lambda model: Team(contenders.vllm, model),
    "vllm-cached": lambda model: Team(contenders.cached_vllm, model),
    "vllm-threads": lambda model: Team(contenders.vllm, model, one_process=True),
    "hooks": lambda model: Team(contenders.hooks, model),
    "loop": lambda model: Team(contenders.loop, model),
    "loop-threads": lambda model: Team(contenders.loop, model, one_process=True),
}
# The loop's cost does not depend on the layer, so a spread of cells stands for all.
EVERY_NTH_CELL = {"loop": 19, "loop, one process": 19}
WARM_UP_EVERY_NTH_CELL = 5
USUAL_PEERS = ["vllm", "vllm-cached", "hooks", "loop-threads"]

seeds = count(1)


def thinned(requests: Sequence[Request], nth: int) -> list[Request]:
    return [replace(request, edits=request.edits[::nth]) for request in requests]


def duel(ours: Team, peer: Team, work: Workload, rounds: int) -> None:
    per_round = work.samples * len(CORES)
    nth = EVERY_NTH_CELL.get(peer.name, 1)
    requests = work.requests((1 + rounds) * per_round, next(seeds))
    ours.run(thinned(requests[: len(CORES)], WARM_UP_EVERY_NTH_CELL))
    peer.run(thinned(requests[: len(CORES)], WARM_UP_EVERY_NTH_CELL * nth))
    requests = requests[per_round:]

    our_laps = []
    peer_laps = []
    matmul = []
    for start in range(0, len(requests), per_round):
        batch = requests[start : start + per_round]
        matmul.append(ours.matmul_rate())
        our_laps.append(ours.run(batch))
        peer_laps.append(peer.run(thinned(batch, nth)))

    our_rate, peer_rate = (harmonic_mean([lap.rate for lap in laps]) for laps in (our_laps, peer_laps))
    our_replies, peer_replies = ([r for lap in laps for r in lap.replies] for laps in (our_laps, peer_laps))
    same = fmean(a == b for a, b in zip(chain(*(r[::nth] for r in our_replies)), chain(*peer_replies), strict=True))
    flop = fmean(_flop_per_answer(work, requests, our_replies))
    ratios = ", ".join(f"{a.rate / b.rate:.2f}" for a, b in zip(our_laps, peer_laps, strict=True))
    print(
        f"{work.title} | {peer.name} {1 / peer_rate:.4f} s | fork {1 / our_rate:.4f} s | "
        f"{our_rate / peer_rate:.2f}x (rounds: {ratios}) | {same:.0%} the same replies | "
        f"{flop / 1e9:.1f} GFLOP needed, {flop * our_rate / fmean(matmul):.0%} of {fmean(matmul) / 1e9:.0f} GFLOP/s",
        flush=True,
    )


def _flop_per_answer(work: Workload, requests: Sequence[Request], replies: list[list[str | None]]) -> list[float]:
    model = setup("fork", work.model)
    preprocessor = Preprocessor.load(model.checkpoint, model.processor)
    flop = []
    for request, texts in zip(requests, replies, strict=True):
        lengths = [min(len(preprocessor.tokenizer.tokenize(f" {text}")) + 1, request.max_new_tokens) for text in texts]
        flop.append(needed_flop(preprocessor, request, lengths) / len(texts))
    return flop


def _is_timed(peer: str, work: Workload) -> bool:
    if work.shares_prompt:
        return peer == "vllm-cached"
    return peer == "vllm" or (peer != "vllm-cached" and work == WORKLOADS["grid"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=USUAL_PEERS)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--questions", type=Path, help="also time the grid on this dataset file")
    arguments = parser.parse_args()
    workloads = [WORKLOADS[name] for name in arguments.workloads]
    if arguments.questions:
        workloads.append(
            Workload(arguments.questions.name, 1, prompt="{}", items=file.read(Settings(arguments.questions)))
        )

    print(f"Seconds for each (cell, sample), in {DTYPE} on {len(CORES)} cores")
    for model, group in groupby(sorted(workloads, key=lambda work: work.model), lambda work: work.model):
        works = list(group)
        with Team(contenders.fork, model) as ours:
            for name in arguments.peers:
                chosen = [work for work in works if _is_timed(name, work)]
                if chosen:
                    with PEERS[name](model) as peer:
                        for work in chosen:
                            duel(ours, peer, work, work.rounds if name == "vllm" else 1)


if __name__ == "__main__":
    main()
