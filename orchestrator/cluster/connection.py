"""Reach Ray: start a private local cluster, or join a running one."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steering.errors import InputError
from workers import hardware

# Ray reads these when it is imported. By default it reports usage and listens on a routable address.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_IGNORE_UNHANDLED_ERRORS": "1"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
AS_ANY_PROGRAM = {"RAY_worker_niceness": "0"}  # By default, any other work on the machine would starve the workers.
OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


def in_ray_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _job_config(label: str, name: str | None) -> Any:
    """Ray would have workers import from the current folder, where a user's `steering.py` would hide our package."""
    from ray.job_config import JobConfig

    is_imported_from = Path.cwd() in {Path(folder).absolute() for folder in sys.path}
    metadata = {label: name} if name else {}
    return JobConfig(metadata=metadata, _client_job=not is_imported_from)


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    """Set some variables, and afterwards put the whole environment back as it was."""
    before = dict(os.environ)
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def private_home() -> Iterator[Path]:
    """Set this process up for a Ray on loopback with a new token. Yield the folder to start it in, as its home."""
    # A short path, since Ray puts sockets under it and hangs if their names are too long.
    with tempfile.TemporaryDirectory(prefix="steer-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        token = Path(folder) / "token"
        token.touch(0o600)
        token.write_text(secrets.token_hex(32))
        # Without this file in its home, the dashboard asks cloud metadata addresses which cloud it is on.
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        with _environment(QUIET | LOOPBACK | AS_ANY_PROGRAM | {"RAY_AUTH_TOKEN_PATH": str(token)}):
            os.environ.pop("RAY_AUTH_TOKEN", None)
            yield Path(folder)


@contextmanager
def private_ray(job: str | None = None) -> Iterator[str]:
    """Run a Ray that listens on loopback alone, asks for a token and contacts nobody. Yield where to find it."""
    with private_home() as home:
        import ray

        for_workers = {"env_vars": {"HOME": str(Path.home())}}  # They need the Hugging Face cache and token.
        try:
            with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
                context = ray.init(
                    "local",
                    job_config=_job_config("job_submission_id", job),
                    runtime_env=for_workers,
                    _temp_dir=str(home),
                    **hardware.allotment(),
                    **OPTIONS,
                )
            yield f"Ray dashboard: http://{context.dashboard_url} (its token is in {home / 'token'})"
        finally:
            ray.shutdown()


@contextmanager
def joined_ray(address: str, job: str | None) -> Iterator[str]:
    with _environment(QUIET):
        import ray

        if ray.is_initialized():  # by the program that runs us, which will end it
            yield f"Using Ray at {address}"
            return
        try:
            context = ray.init(address, job_config=_job_config("job_name", job), **OPTIONS)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join Ray at {address}: {error}") from error
        try:
            yield f"Joined Ray at {address}. Dashboard: http://{context.dashboard_url}"
        finally:
            ray.shutdown()
