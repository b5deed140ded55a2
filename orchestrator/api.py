"""Submit a job from Python."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.job import JobFile
from warehouse.folder import literal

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
    query = RESULTS.format(literal(JobFile.read(Path(job), changes).run_name(limit)))
    with tempfile.TemporaryDirectory() as folder:
        _run("export", f"--warehouse={warehouse}", query, file := f"{folder}/results.parquet")
        return pq.read_table(file)


def _run(*words: str) -> None:
    command, said = [sys.executable, "-P", "-m", "orchestrator", *words], []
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
