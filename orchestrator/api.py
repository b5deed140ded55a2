"""Submit a job, or score a reply, from Python."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.job.file import JobFile
from orchestrator.job.schema import Parse
from steering.datasets import Settings, mapping
from steering.datasets.rows import make_row
from steering.datasets.samples import Task
from steering.errors import InputError, unknown
from steering.metrics import load_metric
from steering.plugins import Plugin, is_plugin
from warehouse.database import literal

RESULTS = "FROM results WHERE job = {} ORDER BY study, model, dataset, concept, method, target"


class SubmitError(Exception):
    """The job was refused, or left failures. `code` is the command's exit code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def submit(
    job: Path | str,
    warehouse: Path | str = "results",
    *,
    address: str | None = None,
    workers: int | None = None,
    engine: str | None = None,
    only: Sequence[str] = (),
    changes: Sequence[str] = (),
    limit: int | None = None,
) -> pa.Table:
    """Do as `orchestrator submit` does, and return the job's rows of the view `results`.

    It runs in a process of its own, which a notebook's event loop, Ray and open databases cannot disturb.
    """
    given = {"warehouse": warehouse, "address": address, "workers": workers, "engine": engine, "limit": limit}
    options = [f"--{name}={value}" for name, value in given.items() if value is not None]
    options += [*(f"--only={study}" for study in only), *(f"--set={change}" for change in changes)]
    _run("submit", *options, "--", str(job))
    # Not in this process either: DuckDB would refuse a file that the notebook has open.
    name = JobFile.read(Path(job), changes).run_name(limit)
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/results.parquet"
        _run("export", f"--warehouse={warehouse}", RESULTS.format(literal(name)), file)
        return pq.read_table(file)


def score(
    metric: str, reply: str, gold: object, choices: Sequence[object] = (), parse: str = "lenient"
) -> tuple[str, float]:
    """Return a reply's outcome, `ok` or `unparsed`, and its score, as a job would store them.

    `gold` is one answer, or a list for the metrics that take several. Bad arguments raise ValueError.
    """
    if parse not in get_args(Parse):
        raise ValueError(unknown("parse", parse, get_args(Parse)))
    if metric == "cider":
        raise ValueError("cider weighs words by all the references of a split, so one reply has no score of its own")
    if metric in ("likelihood", "judge"):
        raise ValueError(f"the metric '{metric}' needs a model, and not only a reply; submit a job")
    answer = list(gold) if isinstance(gold, tuple) else gold
    row = make_row("score", {"question": "?", "answer": answer, "choices": list(choices) or None}.items())
    try:
        plugin = Plugin.find(metric, Path()) if is_plugin(metric) else None
        needs_answers = load_metric(metric, plugin).fewest_golds > 0
        items = mapping.items([row], Path(), Settings(needs_answers=needs_answers))
        [sample] = Task(metric, strict=parse == "strict", plugin=plugin).pose(items)
    except InputError as error:
        raise ValueError(str(error).removeprefix("score: ")) from None
    return sample.rubric.grade(reply.strip())


def _run(*words: str) -> None:
    command = [sys.executable, "-P", "-m", "orchestrator", *words]
    said = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        try:
            for line in run.stderr or ():
                said.append(line)
                print(line, end="", file=sys.stderr)
        except KeyboardInterrupt:
            run.send_signal(signal.SIGINT)
            run.communicate()
            raise
    if run.returncode:
        before, _, reason = "".join(said).partition("error: ")
        raise SubmitError((reason or before).strip(), run.returncode)
