"""How far each run has come, and which samples failed."""

import duckdb
from filelock import FileLock, Timeout

from warehouse.display import Grid
from warehouse.folder import Folder

RUNS_SHOWN = FAILURES_SHOWN = 20


def is_being_written(folder: Folder) -> bool:
    if not folder.lock.exists():
        return False
    try:
        with FileLock(folder.lock, blocking=False):
            return False
    except Timeout:
        return True


def runs(connection: duckdb.DuckDBPyConnection, being_written: bool) -> Grid:
    query = """
        SELECT job, started_at, noted_at - started_at, state, answered, failed, remaining, rate
        FROM runs ORDER BY started_at DESC LIMIT ?
    """
    rows: list[list[str]] = []
    for job, started, took, state, *counts, rate in connection.execute(query, [RUNS_SHOWN]).fetchall():
        if state == "running" and (rows or not being_written):
            state = "killed"
        times = f"{started:%Y-%m-%d %H:%M}", str(took).partition(".")[0]
        rows.append([job, state, *times, *(f"{count:,}" for count in counts), f"{rate:,.1f}" if rate else "-"])
    return Grid(("job", "state", "started (UTC)", "took", "answered", "failed", "left", "per s"), rows[::-1], "Runs")


def failures(connection: duckdb.DuckDBPyConnection, job: str | None = None) -> Grid:
    query = """
        SELECT job, model, dataset, sample, cells::VARCHAR, error
        FROM failures WHERE job = coalesce(?, job) ORDER BY ALL
    """
    rows = connection.execute(query, [job]).fetchall()
    more = f" (the first {FAILURES_SHOWN} of {len(rows):,}; the view `failures` has all)" * (len(rows) > FAILURES_SHOWN)
    return Grid(("job", "model", "dataset", "sample", "cells", "error"), rows[:FAILURES_SHOWN], f"Failed samples{more}")
