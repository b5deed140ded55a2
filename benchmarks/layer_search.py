"""Time the similarity study's search over layers, for task vectors and DiffMean, on `fork` and on `reference`."""

import time
from dataclasses import replace

from benchmarks.workloads import BACKBONE, setup
from orchestrator.studies.cells import Borrowing
from orchestrator.studies.similarity import Study
from steering.similarity.items import DIMENSIONS, ROUND_THINGS, read_things
from steering.similarity.triplets import Demonstrated, Triplets
from workers.engine import ENGINES, Request

SAMPLES = {"fork": 8, "reference": 2}  # after one to warm up


def main() -> None:
    study = Study.model_validate({})
    model = replace(setup("fork", BACKBONE), processor={})
    triplets = Triplets(read_things(ROUND_THINGS), study.size_rule, study.selection, study.evaluation, seed=0)
    donor, contrast = (Demonstrated(triplets, dimension, study.examples) for dimension in DIMENSIONS)
    cells = [
        Borrowing("size", donor, c, "last", n, 1.0) for c in (None, contrast) for n in range(model.checkpoint.depth)
    ]
    requests = [
        Request(s.key, (), s.prompt, s.max_new_tokens, [None, *(cell.edit(s) for cell in cells)], framing=s.framing)
        for s in triplets.samples("train", "size", study.max_new_tokens)
    ]
    seconds = {}
    for name, count in SAMPLES.items():
        engine = ENGINES.load(name).load(model)
        engine.answer([replace(requests[-1], edits=requests[-1].edits[::10])])
        start = time.perf_counter()
        engine.answer(requests[:count])
        seconds[name] = (time.perf_counter() - start) / count / len(cells)
    fork, reference = seconds.values()
    print(f"{len(cells)} cells a triplet | fork {fork:.4f} s | reference {reference:.4f} s | {reference / fork:.1f}x")


if __name__ == "__main__":
    main()
