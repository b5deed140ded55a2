"""A submit that is stopped, starved of disk or kept from its database loses nothing."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.project import ANSWERS, COMMAND, ON_TRAIN, TRAIN, WHOLE, needs_namespaces, notebook, survivors, wait_until
from tests.smol import LM, ONE_TILE, VLM
from tests.soak import soak
from warehouse.writer import writing


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_answers_says_how_to_go_on_and_leaves_no_process(project, submit, stop):
    project.edit("job.yaml", "[1.0, 8.0]", str(list(range(1, 25))))
    words, mark = project.arguments("submit", project.job, "--engine", "reference"), str(project.folder)
    apart = {"env": os.environ | {"STEERING_TEST_RUN": mark}, "start_new_session": True}
    with subprocess.Popen([COMMAND, *words], stderr=subprocess.PIPE, text=True, **apart) as run:
        wait_until((project.warehouse / "warehouse.duckdb").exists)
        seen = wait_until(lambda: project.count("answers"))
        # The baseline's answers may be stored while the vectors are still being made.
        at_stage = r"running.*look is at main: tiny on mine \(train\)\. The whole job has about"
        wait_until(lambda: re.search(at_stage, project.call("status").stdout, re.DOTALL))
        assert "another submit is writing" in project.call("submit", project.job).stderr
        os.killpg(run.pid, stop) if stop == signal.SIGINT else run.send_signal(stop)  # as a terminal and `kill` do
        said = run.communicate()[1]
    assert (run.returncode, said.splitlines()[-1][:11]) == (128 + stop, "Interrupted")
    assert "submit the job again" in said
    assert survivors(mark) == []
    assert "stopped" in project.call("status").stdout
    assert seen <= project.count("answers") < 145 * TRAIN

    submit(project, "--engine", "reference")
    assert project.count(ON_TRAIN) == 145 * TRAIN


@pytest.mark.slow
def test_a_coordinator_killed_at_random_moments_loses_and_repeats_no_answer(tmp_path):
    soak(tmp_path, kills=3, seed=0, search="guided")


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [True, False])
def test_a_notebook_may_hold_the_database_for_the_whole_run(project, first, submit, read_only):
    with writing(project.warehouse):
        pass
    with notebook(project.warehouse, read_only):
        assert "look: tiny on mine" in submit(project).stdout
        assert project.sql(ANSWERS) == first.sql(ANSWERS)
    assert "Everything was stored" in project.run("submit", project.job).stderr
    assert (project.count("stored.replies"), list((project.warehouse / "parts").iterdir())) == (WHOLE, [])


@pytest.mark.slow
@needs_namespaces
def test_a_full_disk_stops_the_run_cleanly_and_it_goes_on_once_there_is_room(project, first, ray_address):
    script = """
        mkdir disk && mount -t tmpfs -o size=32m none disk
        "$@" 2>full.log & until ls disk/results/vectors/*.safetensors 2>/dev/null; do sleep 0.1; done
        cat /dev/zero >disk/filler; wait $!; echo $? >codes
        "$@" 2>>full.log; echo $? >>codes
        rm disk/filler; "$@"; echo $? >>codes; cp -r disk/results .
    """
    words = ["submit", project.job, "--address", ray_address, "--warehouse", "disk/results"]
    subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", COMMAND, *words], cwd=project.folder, timeout=300)
    said = (project.folder / "full.log").read_text()
    assert (project.folder / "codes").read_text().split() == ["1", "1", "0"], said
    assert said.count("No space left on device") == said.count("submit the job again") == 2
    assert "Traceback" not in said
    assert project.sql(ANSWERS) == first.sql(ANSWERS)


@pytest.mark.slow
def test_bfloat16_test_replies_and_vectors_do_not_depend_on_the_number_of_workers(project, submit):
    model = {"path": VLM, "backbone": LM, "dtype": "bfloat16", "processor": ONE_TILE}
    trials = [{"picture": "#FFB400", "concept": "red", "words": "red"}]  # Probabilities show the least difference.
    study = {"kind": "colour", "layers": [6, 14], "alphas": [0, 0.4], "trials": trials}
    project.job.write_text(json.dumps({"models": {"smol": model}, "studies": {"main": study}}))
    runs = []
    for workers in (1, 2):
        project.warehouse = project.folder / str(workers)
        submit(project, "--workers", workers)
        [vector] = (project.warehouse / "vectors").iterdir()
        runs.append(
            (
                vector.read_bytes(),
                project.sql("SELECT cell, reply, probabilities FROM stored.replies ORDER BY cell"),
            )
        )
    assert runs[0] == runs[1]
    assert len({str(probabilities) for *_, probabilities in runs[0][1]}) == 3
