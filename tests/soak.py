"""Kill the coordinator at random moments, submit again each time, and compare with an undisturbed run.

Run it as `python -m tests.soak`, or `make soak`.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from tests import tiny
from tests.project import ANSWERS, COMMAND, Project, survivors

QUIET = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)


def soak(folder, kills, seed, search="full"):
    project = Project(folder, tiny.save("idefics3", folder / "model"), tiny.save("llama", folder / "backbone"))
    project.edit("job.yaml", "[1.0, 8.0]", str([n / 4 for n in range(1, 8 * kills)]))
    project.edit("job.yaml", "search: full", f"search: {search}")
    words = "submit", project.job, "--engine", "reference"
    began = time.monotonic()
    project.run(*words)
    whole, expected = time.monotonic() - began, project.sql(ANSWERS)
    [(working,)] = project.sql("SELECT epoch(noted_at) - (SELECT min(epoch(noted_at)) FROM stored.progress "
                               "WHERE answered) FROM runs")  # fmt: skip

    project.warehouse, rng, stored = folder / "disturbed", random.Random(seed), 0
    for number in range(1, kills + 1):
        # From the first imports to a few units in, so that work is left for the later kills.
        moment, mark = rng.uniform(0.2, whole - working + 8), f"{folder}-{number}"
        marked = os.environ | {"STEERING_TEST_RUN": mark}
        with subprocess.Popen([COMMAND, *project.arguments(*words)], env=marked, **QUIET) as run:
            time.sleep(moment)
            run.kill()
        before, stored = stored, project.count("answers") if (project.warehouse / "warehouse.duckdb").exists() else 0
        print(f"kill {number} after {moment:.1f} s, exit {run.returncode}: {stored:,} answers stored", flush=True)
        assert stored >= before
        assert survivors(mark) == []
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
