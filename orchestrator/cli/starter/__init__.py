"""The files with which `orchestrator init` starts a study."""

import csv
import io
import json
from pathlib import Path

from orchestrator.cli.json_schema import job_schema
from orchestrator.job.file import SHIPPED
from steering.datasets import Settings, scenes

SAMPLES = 24


def files(slurm: bool) -> dict[str, bytes]:
    made = {name: Path(__file__).with_name(name).read_bytes() for name in ("job.yaml", "concept.csv")}
    made["job.schema.json"] = json.dumps(job_schema(), indent=1).encode()
    if slurm:
        made["sweep.sbatch"] = next(script for folder in SHIPPED for script in folder.glob("*.sbatch")).read_bytes()
    questions = io.StringIO()
    table = csv.writer(questions, lineterminator="\n")
    table.writerow(["image", "question", "choices", "answer", "split"])
    for item in scenes.spatial(Settings(size=SAMPLES)):
        name = f"images/{item.id}.png"
        made[name] = item.pictures[0].read()
        table.writerow([name, item.question, "|".join(item.choices), item.answers[0], item.split])
    return made | {"questions.csv": questions.getvalue().encode()}
