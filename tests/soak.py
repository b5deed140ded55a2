"""Kill the coordinator at random moments, submit again each time, and compare with an undisturbed run.

The kills fall by turns among the answers and while the run is starting. Run it as `make soak`.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from orchestrator.run.submission import FLUSH_SECONDS
from tests import tiny
from tests.project import ANSWERS, COMMAND, Project, survivors, wait_until

QUIET = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
START_UP_QUERY = "SELECT min(epoch(noted_at) - epoch(started_at)) FROM stored.progress WHERE answered > 0"
# A worker that was still starting spends 25 s trying to reach Ray, once it has finished its imports.
SECONDS_TO_END = 90


def committed(project):
    return set(project.warehouse.glob("parts/replies.*"))


def stored_answers(project):
    return project.count("answers") if (project.warehouse / "warehouse.duckdb").exists() else 0


def wait_for_a_commit(project, run):
    earlier = committed(project)
    wait_until(lambda: committed(project) - earlier or run.poll() is not None)


def soak(folder, kills, seed, search="full"):
    project = Project(folder, tiny.save("idefics3", folder / "model"), tiny.save("llama", folder / "backbone"))
    project.edit("job.yaml", "[1.0, 8.0]", str([n / 4 for n in range(1, 8 * kills)]))
    project.edit("job.yaml", "search: full", f"search: {search}")
    words = "submit", project.job, "--engine", "reference"
    project.run(*words)
    expected = project.sql(ANSWERS)
    [(seconds_to_start,)] = project.sql(START_UP_QUERY)

    project.warehouse = folder / "disturbed"
    rng = random.Random(seed)
    counts = [0]
    for number in range(1, kills + 1):
        mark = f"{folder}-{number}"
        marked = os.environ | {"STEERING_TEST_RUN": mark}
        with subprocess.Popen([COMMAND, *project.arguments(*words)], env=marked, **QUIET) as run:
            is_among_answers = number % 2 == 1
            if is_among_answers:
                wait_for_a_commit(project, run)
                time.sleep(rng.uniform(0, FLUSH_SECONDS))
            else:
                time.sleep(rng.uniform(0, seconds_to_start))
            run.kill()
        counts.append(stored_answers(project))
        print(f"kill {number}, exit {run.returncode}: {counts[-1]:,} answers stored", flush=True)
        assert survivors(mark, SECONDS_TO_END) == []
    assert counts == sorted(counts)
    assert any(0 < count < len(expected) for count in counts), "no kill fell in the middle of the work"

    project.run(*words)
    assert project.sql(ANSWERS) == expected
    assert project.count("stored.replies") == project.count("stored.scores") == len(expected)
    print(f"All {len(expected):,} answers equal the undisturbed run's, and none is stored twice.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as name:
        soak(Path(name), **vars(parser.parse_args()))
