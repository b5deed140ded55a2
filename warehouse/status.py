"""How far each run has come, and which samples failed."""

import duckdb

from warehouse.display import Grid, duration

RUNS_SHOWN = FAILURES_SHOWN = 20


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


def current_run(connection: duckdb.DuckDBPyConnection) -> str | None:
    """Say where the run that is writing to the warehouse has got to."""
    query = "SELECT job, state, stage, seconds_left FROM runs ORDER BY started_at DESC"
    latest = connection.execute(query).fetchone()
    if not latest or latest[1] != "running":
        return None
    job, _, stage, seconds_left = latest
    doing = f"is at {stage}" if stage else "is loading models, or making vectors or adapters"
    time_left = f" The whole job has about {duration(seconds_left)} left." if seconds_left else ""
    return f"{job} {doing}.{time_left}"


def failures(connection: duckdb.DuckDBPyConnection, job: str | None = None) -> Grid:
    query = """
        SELECT job, model, dataset, sample, cells::VARCHAR, error
        FROM failures WHERE job = coalesce(?, job) ORDER BY ALL
    """
    rows = connection.execute(query, [job]).fetchall()
    title = "Failed samples"
    if len(rows) > FAILURES_SHOWN:
        title += f" (the first {FAILURES_SHOWN} of {len(rows):,}; the view `failures` has all)"
    return Grid(("job", "model", "dataset", "sample", "cells", "error"), rows[:FAILURES_SHOWN], title)


def omissions(connection: duckdb.DuckDBPyConnection, job: str | None = None) -> Grid:
    query = """
        SELECT job, study, model, method, string_agg(DISTINCT reason, '; ' ORDER BY reason)
        FROM (
            SELECT job, study, model, method, reason FROM omissions
            UNION
            SELECT job, study, model, method, reason FROM entries WHERE reason IS NOT NULL
        )
        WHERE job = coalesce(?, job) GROUP BY ALL ORDER BY ALL
    """
    has_any = connection.sql("FROM omissions LIMIT 1").fetchall()  # `entries` is slow.
    rows = connection.execute(query, [job]).fetchall() if has_any else []
    return Grid(("job", "study", "model", "method", "reason"), rows, "Missing results", name="missing")
