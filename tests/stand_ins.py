"""Made-up benchmarks and SAEs, in the real ones' files, columns and row counts."""

import json
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file

from tests import tiny

FEATURES = 48
CV_TASKS = ["Count"] * 788 + ["Relation"] * 650 + ["Depth"] * 600 + ["Distance"] * 600
DOCUMENT_TYPES = [["layout"], ["table/list"], ["form", "handwritten"], ["figure/diagram", "layout"]]
CAPTIONS = ["A beer bottle on a chair", "A beer bottle under a chair", "Left of a chair", "Right of a chair"]


@cache
def _image(seed):
    return {"bytes": tiny.noise(seed, (8, 8)), "path": None}


def image(n):
    return _image(n % 61)


def cv_bench(n):
    asked = {"question": f"Which, {n}?", "choices": ["3", "2"], "prompt": f"Which, {n}? Select.\n(A) 3\n(B) 2"}
    return {"idx": n, "task": CV_TASKS[n], "image": image(n), "answer": f"({'AB'[n % 2]})", "bbox": None} | asked


def whats_up(n):
    return {"image_options": image(n), "caption_options": CAPTIONS, "TARGET": 0}


def blink(n):
    asked = {"choices": ["Box A", "Box B"], "answer": "(B)", "prompt": f"Which, {n}?\n(A) Box A\n(B) Box B"}
    return {"idx": f"val_Object_Localization_{n + 1}", "image_1": image(n), "image_2": None} | asked


def clevr(n):
    return {"images": [image(n)], "problem": "<image>How many items are there in the image?", "answer": str(3 + n % 8)}


def vqa(n):
    answers = [{"answer": "ab"[k < 3], "answer_confidence": "yes", "answer_id": k} for k in range(10)]
    return {"question_id": n, "image": image(n), "question": "What?", "answers": answers}


def coco(n):
    return {"question_id": f"{n}.jpg", "image": image(n), "question": "Unused", "answer": [f"a b{n % 9}", f"c {n % 7}"]}


def document(n):
    asked = {"questionId": str(n), "question": "Who?", "question_types": DOCUMENT_TYPES[n % 4]}
    return asked | {"image": image(n), "answers": ["abc", "A"]}


def chart(n):
    return {"image": image(n), "query": f"How high, {n}?", "label": ["14"], "human_or_machine": int(n >= 1250)}


def table(n):
    return {"qa_id": n, "image": image(n), "question": f"the team win {n}", "gt": str(n % 2)}


def shards(pattern, count, rows):
    cuts = np.linspace(0, rows, count + 1).astype(int)
    return {pattern.format(k, count): range(cuts[k], cuts[k + 1]) for k in range(count)}


WHATS_UP = "ServiceNow/whatsup_controlled_images_{}_inference_test"
DATASETS = {
    "nyu-visionx/CV-Bench": (cv_bench, {"test_2d.parquet": range(1438), "test_3d.parquet": range(1438, 2638)}),
    WHATS_UP.format("a"): (whats_up, shards("data/Controlled_Images_A-{:05}-of-{:05}.parquet", 1, 412)),
    WHATS_UP.format("b"): (whats_up, shards("data/Controlled_Images_B-{:05}-of-{:05}.parquet", 1, 408)),
    "BLINK-Benchmark/BLINK": (
        blink,
        {f"Object_Localization/{split}-00000-of-00001.parquet": range(122) for split in ("val", "test")},
    ),
    "BUAADreamer/clevr_count_70k": (
        clevr,
        shards("data/train-{:05}-of-{:05}.parquet", 5, 2000) | {"data/test-00000-of-00001.parquet": range(200)},
    ),
    "lmms-lab-encoder/VQAv2": (vqa, shards("data/validation-{:05}-of-{:05}.parquet", 68, 214_354)),
    "lmms-lab/COCO-Caption2017": (coco, shards("data/val-{:05}-of-{:05}.parquet", 2, 5000)),  # under its old id
    "lmms-lab-encoder/DocVQA": (document, shards("DocVQA/validation-{:05}-of-{:05}.parquet", 6, 5349)),
    "HuggingFaceM4/ChartQA": (chart, {"data/test-00000-of-00001-e2cd0b7a0f9eb20d.parquet": range(2500)}),
    "terryoo/TableVQA-Bench": (table, {"data/vtabfact-00000-of-00001-ecd1dbae37761ddd.parquet": range(250)}),
}


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(list(rows)), path, row_group_size=100 if len(rows) < 3000 else 1000)


def write_datasets(root):
    for repo, (row, files) in DATASETS.items():
        for name, numbers in files.items():
            write_parquet(root / repo / name, [row(n) for n in numbers])


def sae_arrays(layer):
    rng = np.random.default_rng(layer)
    shapes = {"W_enc": (tiny.WIDTH, FEATURES), "W_dec": (FEATURES, tiny.WIDTH), "b_enc": FEATURES, "b_dec": tiny.WIDTH}
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def write_gemmascope(root, layer, sparsities=(40, 105, 300)):
    """Only the SAE with about 100 active features is sound."""
    for l0 in sparsities:
        (folder := root / f"layer_{layer}/width_16k/average_l0_{l0}").mkdir(parents=True)
        arrays = sae_arrays(layer) | {"threshold": np.full(FEATURES, 0.5, np.float32)}
        np.savez(folder / "params.npz", **(arrays if l0 == 105 else {}))


def write_llamascope(root, layer):
    (folder := root / f"Llama3_1-8B-Base-L{layer}R-8x/checkpoints").mkdir(parents=True)
    a = {name: torch.from_numpy(array).bfloat16() for name, array in sae_arrays(layer).items()}
    weights = {"encoder.weight": a["W_enc"].T.contiguous(), "decoder.weight": a["W_dec"].T.contiguous()}
    save_file(weights | {"encoder.bias": a["b_enc"], "decoder.bias": a["b_dec"]}, folder / "final.safetensors")
    settings = {"d_model": tiny.WIDTH, "act_fn": "jumprelu", "jump_relu_threshold": 0.25, "top_k": 50}
    norms = {"dataset_average_activation_norm": {"in": 3.0, "out": 3.0}}
    (folder.parent / "hyperparams.json").write_text(json.dumps(settings | norms))


def write_saelens(folder, arrays, hook, **settings):
    folder.mkdir(parents=True)
    save_file({name: torch.tensor(array) for name, array in arrays.items()}, folder / "sae_weights.safetensors")
    defaults = {"architecture": "standard", "apply_b_dec_to_input": True, "normalize_activations": "none"}
    (folder / "cfg.json").write_text(json.dumps(defaults | {"metadata": {"hook_name": hook}} | settings))
