"""Time test cells, which must reproduce, on short and on long replies. The vision tower is left out."""

import time
from dataclasses import replace

from benchmarks.workloads import BACKBONE, BRIEF, DTYPE, TARGETS, directions, setup
from steering.datasets import Settings, scenes
from workers.edits import Steer
from workers.engine import Request
from workers.fork.engine import ForkEngine

SAMPLES = 4
LAYER = 12
ALPHA = 0.4
REPLIES = {"one word": (BRIEF, 20), "a sentence": ("{}", 20), "a caption": ("Describe this image.", 60)}


def main() -> None:
    engine = ForkEngine.load(setup("fork"))
    edits = [None, *(Steer(directions(BACKBONE)[LAYER], LAYER, ALPHA, target) for target in TARGETS)]
    seeing = []
    tower = engine.model.network.model.vision_model
    tower.register_forward_pre_hook(lambda *_: seeing.append(-time.perf_counter()))
    tower.register_forward_hook(lambda *_: seeing.append(time.perf_counter()))

    for seed, (title, (prompt, max_new_tokens)) in enumerate(REPLIES.items()):
        requests = []
        for number, item in enumerate(scenes.spatial(Settings(size=SAMPLES, seed=seed))):
            images = (item.pictures[0].read(),)
            requests.append(
                Request(seed * SAMPLES + number, images, prompt.format(item.question), max_new_tokens, edits)
            )
        seeing.clear()
        start = time.perf_counter()
        engine.answer([replace(request, fixed=True) for request in requests])
        seconds = time.perf_counter() - start - sum(seeing)
        print(f"{title} | {seconds / SAMPLES / len(edits):.3f} s an answer, in {DTYPE}", flush=True)


if __name__ == "__main__":
    main()
