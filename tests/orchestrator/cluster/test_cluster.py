"""A cluster that is shared, watched, or far from the submitter."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from orchestrator.cluster import counters
from tests.project import ANSWERS, COMMAND, HUB_TOKEN, ON_LOOPBACK, WHOLE, needs_namespaces, survivors, wait_until

SCRIPT = Path(__file__).parents[3] / "jobs/sweep.sbatch"


@pytest.fixture
def dashboard(ray_address):
    import ray

    return f"http://{ray.init(ray_address, ignore_reinit_error=True).dashboard_url}"


def get(url, token_file=None):
    token = Path(token_file or os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
    return urllib.request.urlopen(urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})).read()


def test_the_dashboard_asks_for_the_token(dashboard):
    assert Path(os.environ["RAY_AUTH_TOKEN_PATH"]).stat().st_mode & 0o077 == 0
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{dashboard}/api/jobs/")
    assert json.loads(get(f"{dashboard}/api/jobs/"))


def test_the_dashboard_names_actors_and_tasks(first, dashboard):
    def names(what):
        listed = json.loads(get(f"{dashboard}/api/v0/{what}?limit=9999"))
        return {row["name"] for row in listed["data"]["result"]["result"]}

    assert {"job_name": "look"} in [job["metadata"] for job in json.loads(get(f"{dashboard}/api/jobs/"))]
    assert "look: worker 1" in names("actors")
    wait_until(lambda: "answer tiny on mine (train) for main" in names("tasks"))


@pytest.mark.slow
def test_a_private_rays_dashboard_shows_the_jobs_progress_and_each_workers(project):
    project.edit("job.yaml", "[1.0, 8.0]", str(list(range(1, 400))))
    words = project.arguments("submit", project.job, "--engine", "reference", "--workers", 1)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    progress = r"\d+%, \d+ \w+ left: .*\nWorker 1: answer tiny on mine \(train\) for main; [1-9].* 0 failed, [\d.]+/s"
    with subprocess.Popen([COMMAND, *words], env=environment, stderr=subprocess.PIPE, text=True) as run:
        try:
            address, token = next(
                filter(None, (re.search(r"(http\S+) .* in (\S+)\)", line) for line in run.stderr))
            ).groups()
            [log] = Path(token).parent.glob("session_latest/logs")

            def listed():
                return [job["message"] for job in json.loads(get(f"{address}/api/jobs/", token))]

            wait_until(lambda: any(re.fullmatch(progress, message or "") for message in listed()))
            assert "Starting 1 cpu worker" in (log / "job-driver-look.log").read_text()
            assert any("for main; " in file.read_text() for file in log.glob("worker-*.out"))
        finally:
            run.terminate()


def test_the_hub_token_is_in_no_log_of_rays(first):
    logs = [file for file in Path(os.environ["RAY_AUTH_TOKEN_PATH"]).parent.glob("*/logs/**/*") if file.is_file()]
    assert logs
    assert not [file for file in logs if HUB_TOKEN["HF_TOKEN"].encode() in file.read_bytes()]


@pytest.mark.slow
def test_counters_are_exported_as_ray_metrics(project, ray_address):
    import ray

    [port] = [node["MetricsExportPort"] for node in ray.nodes() if node["Alive"]]
    project.edit("job.yaml", "name: look", "name: counted")
    project.edit("job.yaml", "[1.0, 8.0]", str(list(range(1, 400))))
    words = project.arguments("submit", project.job, "--address", ray_address, "--engine", "reference")

    def served():
        found = re.findall(r'ray_steering_(\w+)\{.*"counted".*\} (\S+)', get(f"http://127.0.0.1:{port}").decode())
        return {name for name, value in found if float(value)} >= in_grafana - {"failures_total", "retries_total"}

    in_grafana = set(re.findall(r"ray_steering_(\w+)", SCRIPT.with_name("grafana.json").read_text()))
    assert in_grafana == {*(f"{name}_total" for name in counters.TOTALS), *counters.LEVELS}

    with subprocess.Popen([COMMAND, *words]) as run:
        try:
            wait_until(served)
        finally:
            run.terminate()


@pytest.mark.slow
def test_a_ray_job_runs_on_its_cluster_and_its_warehouse_outlives_it(project, first, dashboard, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    environment = json.dumps({"env_vars": {"HOME": str(home)}})
    command = [COMMAND.with_name("ray"), "job", "submit", "--address", dashboard, "--working-dir", project.folder]
    command += ["--runtime-env-json", environment, "--", COMMAND, "submit", "job.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Joined Ray" in done.stdout) == (0, True), done.stdout + done.stderr
    project.warehouse = home / "results"
    assert project.sql(ANSWERS) == first.sql(ANSWERS)


@pytest.mark.slow
@needs_namespaces
def test_workers_need_none_of_the_submitters_files(project, first, submit):
    (project.folder / "shift.py").write_text(
        "from steps import shift\n\ndef direction(layer, seed): return shift(layer)"
    )
    (project.folder / "steps.py").write_text(
        "def shift(layer): return layer.states[layer.is_anchor].mean(0) - layer.states[~layer.is_anchor].mean(0)"
    )
    project.edit("job.yaml", "[mean_shift]", "['shift:direction']")
    hide = "mkdir seen && mount -t tmpfs none seen && mv *.* seen && cd seen && " + 'exec "$@"'
    project.job = Path("job.yaml")
    submit(project, before=["unshare", "-rm", "sh", "-c", hide, "sh"], cwd=project.folder)
    assert [*project.folder.glob("*.*"), *project.folder.glob("seen/*")] == []
    without_method = f"SELECT * EXCLUDE (method) FROM ({ANSWERS}) ORDER BY ALL"
    assert project.sql(without_method) == first.sql(without_method)


@pytest.mark.slow
@needs_namespaces
def test_the_slurm_script_starts_a_node_on_each_host_within_the_allocation(project, first):
    tools = project.folder / "bin"
    tools.mkdir()
    stand_ins = {
        "scontrol": "echo 127.0.0.2; echo 127.0.0.3",
        "getent": 'if [ "$2" = "${NODE:-127.0.0.2}" ]; then echo 127.0.1.1; else echo "$2"; fi',  # as on Debian
        "srun": 'while [ "$1" != env ]; do export NODE="${1#--nodelist=}"; shift; done; exec "$@"',
    }
    for name, body in stand_ins.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    slurm = {"JOB_ID": os.getpid(), "JOB_NUM_NODES": 2, "JOB_NODELIST": "n[2-3]", "CPUS_PER_TASK": 1}
    slurm["MEM_PER_NODE"] = 4096
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment |= {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    environment |= dict.fromkeys(["HOME", "STEERING_TEST_RUN"], str(project.folder))
    environment["PATH"] = f"{tools}:{COMMAND.parent}:{os.environ['PATH']}"
    command = [*ON_LOOPBACK, "bash", SCRIPT, *project.arguments(project.job)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "Joined Ray at 127.0.0.2:" in done.stderr
    assert sum(map(int, re.findall(r"Starting (\d) cpu", done.stderr))) == 2
    assert (project.sql(ANSWERS), project.count("stored.replies")) == (first.sql(ANSWERS), WHOLE)
    assert (survivors(str(project.folder)), list(project.folder.glob(".steering-ray.*"))) == ([], [])
