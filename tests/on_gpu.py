"""Take real submits through Ray on CUDA, with random weights in the paper's shapes. It needs no network.

It runs a grid, LoRA and a knock-out, kills a worker on the way, prints the rate, and compares `fork` with `reference`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
import transformers as hf

import warehouse
from benchmarks.gpu import SHAPES, random_network
from tests import made_up_gpus, tiny

SECONDS = 420  # that one submit may take
# Random models never stop, and can seldom be read, so only a full search has a known size.
STEERING = {"methods": "mean_shift", "targets": ["text", "image", "both"], "search": "full"}
STUDIES = {
    "grid": STEERING | {"layers": "5..20", "alphas": [0.1, 0.2, 0.4, 0.6, 0.8, 1.0]},
    "lora": {"kind": "lora", "ranks": 2, "alphas": 8, "rates": 1e-3, "epochs": 1, "layers": "5..20"},
    "knockout": {"kind": "knockout", "layers": [2, 10]},
}
FEW_CELLS = {"layers": [5, 20], "alphas": [1.0, 30.0]}
REPLIES = "SELECT study, model, split, sample, method, target, layer, alpha, reply FROM answers WHERE split != 'test'"


def processor_for(config):
    side = config.vision_config.image_size
    patches = (side // config.vision_config.patch_size) ** 2
    if config.model_type == "paligemma":
        images = hf.SiglipImageProcessorPil(size={"height": side, "width": side}, image_seq_length=patches)
        return hf.PaliGemmaProcessor(images, tiny.tokenizer())
    images = hf.Idefics3ImageProcessorPil(size={"longest_edge": 4 * side}, max_image_size={"longest_edge": side})
    return hf.Idefics3Processor(images, tiny.tokenizer(), image_seq_len=patches // 4, chat_template=tiny.CHAT)


@torch.no_grad()
def save_model(name, folder, shrunk):
    config = SHAPES[name](shrunk)
    processor = processor_for(config)
    config.image_token_id = processor.image_token_id
    if shrunk:
        config.text_config.vocab_size = len(processor.tokenizer)
        config.text_config.pad_token_id = processor.tokenizer.pad_token_id
    network = random_network(config, torch.bfloat16, "cpu" if shrunk else "cuda")
    network.lm_head.weight[len(processor.tokenizer) :] = 0  # The tokenizer could not spell these.
    network.generation_config = hf.GenerationConfig(eos_token_id=processor.tokenizer.eos_token_id)
    network.save_pretrained(folder / name)
    processor.save_pretrained(folder / name)


def models(dtype):
    """Each is its own backbone."""
    return {f"random-{name}": {"path": f"./{name}", "dtype": dtype} for name in SHAPES}


def write_job(path, models, studies, samples):
    rows = []
    for number in range(samples):
        (path.parent / f"{number}.png").write_bytes(tiny.noise(number, (640, 480)))
        split = "test" if number % 4 == 3 else "train"
        rows.append(f"{number}.png,How many things are in picture {number}?,{number % 10},{split}\n")
    path.with_suffix(".csv").write_text("image,question,answer,split\n" + "".join(rows))
    dataset = {"file": path.with_suffix(".csv").name, "metric": "number", "concept": "counting", "max_new_tokens": 3}
    path.write_text(json.dumps({"device": "cuda", "models": models, "datasets": {"made": dataset}, "studies": studies}))
    return path


def submit(program, job, root, *options, kill=False):
    words = [*program, "submit", job, "--warehouse", root, *options]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as run:
        try:
            if kill:
                kill_a_busy_worker(run, root)
            assert run.wait(SECONDS) == 0, f"submit ended with code {run.returncode}"
        finally:
            run.terminate()


def kill_a_busy_worker(run, root):
    """Wait for the first stored answers, and then kill one of this submit's own workers."""
    while not (list(root.glob("parts/replies.*")) or run.poll() is not None):
        time.sleep(0.05)
    assert run.poll() is None, "submit ended before it had stored an answer"
    workers = [child for child in psutil.Process(run.pid).children(recursive=True) if is_worker(child)]
    max(workers, key=lambda worker: worker.memory_info().rss).kill()


def is_worker(process):
    try:
        return " ".join(process.cmdline()).startswith("ray::")
    except psutil.NoSuchProcess:
        return False


def query(root, sql):
    with warehouse.open(root) as connection:
        return connection.sql(sql).fetchall()


def check_a_disturbed_sweep(program, folder, shrunk):
    studies = STUDIES | {"grid": STEERING | FEW_CELLS} if shrunk else STUDIES
    job = write_job(folder / "sweep.yaml", models("bfloat16"), studies, samples=8)
    root = folder / "sweep"
    start = time.monotonic()
    submit(program, job, root, kill=True)
    seconds = time.monotonic() - start

    results = query(root, "SELECT count(*), count(p_value) FROM results")
    assert results == [(len(SHAPES) * 4,) * 2], results
    assert query(root, "SELECT count(score) FROM knockout") == [(len(SHAPES) * 2,)]
    assert query(root, "FROM failures") == []
    assert query(root, "SELECT cell, input FROM stored.replies GROUP BY ALL HAVING count(*) > 1") == []
    [(answers,)] = query(root, "SELECT count(*) FROM stored.replies")
    [(rate,)] = query(root, "SELECT max(rate) FROM stored.progress")
    print(f"{answers:,} answers in {seconds:.0f} s, with loading and a killed worker; at best {rate:.1f} a second")


def check_against_the_reference(program, folder):
    """In float32, where a batch's shape does not change a reply."""
    studies = {"grid": STEERING | FEW_CELLS, "knockout": STUDIES["knockout"]}
    job = write_job(folder / "compare.yaml", models("float32"), studies, samples=4)
    replies = {}
    for engine in ("fork", "reference"):
        submit(program, job, folder / "compare", "--engine", engine)
        replies[engine] = query(folder / "compare", f"{REPLIES} ORDER BY ALL")
    distinct = len({row[-1] for row in replies["fork"]})
    assert distinct > len(SHAPES), "steering changed no reply, so the comparison says nothing"
    assert replies["fork"] == replies["reference"]
    print(f"All {len(replies['fork'])} replies equal the reference's ({distinct} distinct)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrunk", action="store_true", help="try it with tiny widths, on a made-up GPU")
    shrunk = parser.parse_args().shrunk
    if not shrunk and not torch.cuda.is_available():
        parser.error("there is no GPU; --shrunk tries the script without one")
    program = made_up_gpus.command([80]) if shrunk else [sys.executable, "-m", "orchestrator"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in SHAPES:
            save_model(model, folder, shrunk)
        torch.cuda.empty_cache()
        check_a_disturbed_sweep(program, folder, shrunk)
        check_against_the_reference(program, folder)


if __name__ == "__main__":
    main()
