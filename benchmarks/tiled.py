"""On a tiled image, time the target `question` against `both`, with the vision tower's time set aside."""

import time
from dataclasses import replace

from benchmarks.workloads import BACKBONE, WORKLOADS, directions, grid, setup
from workers.fork.engine import ForkEngine


def main() -> None:
    engine = ForkEngine.load(replace(setup("fork"), processor={}))
    [request] = WORKLOADS["grid"].requests(1, seed=0)
    engine.answer([replace(request, edits=[None, *request.edits[::50]])])
    seconds = {}
    for target in ("question", "both"):
        start = time.perf_counter()
        engine.answer([replace(request, edits=grid(directions(BACKBONE), targets=[target]))])
        seconds[target] = time.perf_counter() - start
    tokens = len(engine.model.preprocessor.prompt(request.images, request.text, request.max_new_tokens))
    print(
        f"96 cells on {tokens} prompt tokens | question {seconds['question']:.2f} s | both {seconds['both']:.2f} s | "
        f"{seconds['both'] / seconds['question']:.1f}x"
    )


if __name__ == "__main__":
    main()
