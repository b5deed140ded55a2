"""The benchmarks of Gan et al.: where each is, which rows they took, and how they asked."""

from typing import Any

from steering.datasets.benchmark import Benchmark, Question
from steering.metrics.choice import listing

Row = dict[str, Any]
SPATIAL = "spatial_relationship"
COUNTING = "counting"


def _task(metric: str, instruction: str, max_new_tokens: int = 20) -> dict[str, Any]:
    return {"metric": metric, "instruction": instruction, "max_new_tokens": max_new_tokens}


# A prompt is part of a protocol, so these are the authors' to the letter.
LETTER = _task("choice", "Answer the multiple choice question by only responding the letter of the correct answer.")
NUMBER = _task("number", "Answer the question by only responding the number.")
SHORT = _task("vqa", "Answer the question about the image. Provide a short, direct answer.", 30)
DOCUMENT = _task("anls", "Answer the question based on the document. Provide a concise answer.", 100)
CHART = _task("relaxed", "Answer the question based on the chart. Provide a concise answer.", 50)
CAPTION = _task("cider", "", 100) | {"model_prefix": False}


def _moved(name: str) -> tuple[str, str]:
    return f"lmms-lab-encoder/{name}", f"lmms-lab/{name}"


def _cv_bench(task: str, train: int, concept: str) -> Benchmark:
    return Benchmark(
        f"cv_{task}",
        ("nyu-visionx/CV-Bench",),
        "test_[23]d.parquet",
        2638,
        ("idx", "task", "image", "choices", "answer", "prompt"),
        lambda row, _: Question(row["idx"], row["image"], row["prompt"], [row["answer"]], row["choices"]),
        {"train": train, "test": 150},
        LETTER | {"concept": concept},
        keep=("task", lambda name: name.lower() == task),
    )


def _whats_up_question(row: Row, number: int) -> Question:
    """The right caption comes first in the source, so the options are rotated."""
    captions = row["caption_options"]
    turn = number % len(captions)
    choices = tuple(captions[turn:] + captions[:turn])
    answer = "ABCD"[(row.get("TARGET", 0) - turn) % len(choices)]
    text = "Please select the correct caption for the image:" + listing(choices)
    return Question(number, row["image_options"], text, [f"({answer})"], choices)


def _whats_up(part: str, rows: int) -> Benchmark:
    return Benchmark(
        f"whatsup_{part}",
        (f"ServiceNow/whatsup_controlled_images_{part}_inference_test",),
        f"*Controlled_Images_{part.upper()}*",
        rows,
        ("image_options", "caption_options"),
        _whats_up_question,
        {"validation": 50, "test": rows - 50},
        LETTER | {"concept": SPATIAL},
        optional_columns=("TARGET",),
    )


def _clevr(name: str, files: str, rows: int | None, validation: int, test: int) -> Benchmark:
    return Benchmark(
        name,
        ("BUAADreamer/clevr_count_70k",),
        files,
        rows,
        ("images", "problem", "answer"),
        lambda row, number: Question(number, row["images"][0], row["problem"].replace("<image>", ""), [row["answer"]]),
        {"validation": validation, "test": test},
        NUMBER | {"concept": COUNTING},
    )


def _doc_vqa(name: str, types: set[str], concept: str) -> Benchmark:
    return Benchmark(
        f"docvqa_{name}",
        _moved("DocVQA"),
        "DocVQA/validation-*",
        5349,
        ("questionId", "question", "question_types", "image", "answers"),
        lambda row, _: Question(row["questionId"], row["image"], row["question"], row["answers"]),
        {"validation": 50, "test": 500},
        DOCUMENT | {"concept": concept},
        keep=("question_types", lambda held: not types.isdisjoint(held or [])),
        revision="539088ef8a8ada01ac8e2e6d4e372586748a265e",
    )


def _vqa_question(row: Row, number: int) -> Question:
    answers = [answer["answer"] if isinstance(answer, dict) else answer for answer in row["answers"]]
    return Question(row["question_id"], row["image"], row["question"], answers)


def _table_question(row: Row, number: int) -> Question:
    choices = ("Yes", "No")
    answer = {"1": "(A)", "0": "(B)"}[str(row["gt"])]
    return Question(number, row["image"], row["question"] + listing(choices), [answer], choices)


cv_count = _cv_bench("count", 638, COUNTING)
cv_relation = _cv_bench("relation", 500, SPATIAL)
cv_depth = _cv_bench("depth", 450, SPATIAL)
cv_distance = _cv_bench("distance", 450, SPATIAL)
whatsup_a = _whats_up("a", 412)
whatsup_b = _whats_up("b", 408)
clevr = _clevr("clevr", "*train*", None, 50, 450)
super_clevr = _clevr("super_clevr", "*test*", 200, 25, 175)
docvqa_layout = _doc_vqa("layout", {"layout"}, SPATIAL)
docvqa_number = _doc_vqa("number", {"figure/diagram", "form"}, COUNTING)
blink_localization = Benchmark(
    "blink_localization",
    ("BLINK-Benchmark/BLINK",),
    "Object_Localization/val-*",
    122,
    ("idx", "image_1", "choices", "answer", "prompt"),
    lambda row, _: Question(row["idx"], row["image_1"], row["prompt"], [row["answer"]], row["choices"]),
    {"validation": 25, "test": 97},
    LETTER | {"concept": SPATIAL},
)
vqav2 = Benchmark(
    "vqav2",
    _moved("VQAv2"),
    "*validation-*",
    214_354,
    ("question_id", "image", "question", "answers"),
    _vqa_question,
    {"validation": 50, "test": 500},
    SHORT | {"concept": SPATIAL},
    shuffled=True,
)
coco_captions = Benchmark(
    "coco_captions",
    _moved("COCO-Caption2017"),
    "data/val-*",
    5000,
    ("image", "answer"),
    lambda row, number: Question(number, row["image"], "Generate a brief one-sentence caption.", row["answer"]),
    {"validation": 50, "test": 500},
    CAPTION | {"concept": SPATIAL},
    shuffled=True,
)
chartqa = Benchmark(
    "chartqa",
    ("HuggingFaceM4/ChartQA",),
    "*test*",
    2500,
    ("image", "query", "label", "human_or_machine"),
    lambda row, number: Question(number, row["image"], row["query"], row["label"]),
    {"validation": 50, "test": 500},
    CHART | {"concept": COUNTING},
    keep=("human_or_machine", lambda author: author == 0),
    revision="b605b6e08b57faf4359aeb2fe6a3ca595f99b6c5",
)
vtabfact = Benchmark(
    "vtabfact",
    ("terryoo/TableVQA-Bench",),
    "data/vtabfact-*",
    250,
    ("image", "question", "gt"),
    _table_question,
    {"validation": 50, "test": 200},
    LETTER | {"concept": COUNTING},
    revision="17e291af2b1cbc9340509a0412a6f1c05b0a76b5",
)
