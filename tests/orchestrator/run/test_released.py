"""A folder that the release 898a4f0 wrote, in warehouse format 2: a job, its model, and its results.

Some of its rows still wait in parts. answers.json and results.json are what that release's views gave.
"""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

from tests.project import Project
from warehouse import migration
from warehouse.database import FORMAT, TABLES
from warehouse.writer import writing

ARCHIVE = Path(__file__).parents[2] / "released/format-2.tar.xz"


class Released(Project):
    def __init__(self, folder):
        shutil.unpack_archive(ARCHIVE, folder)
        self.folder = folder
        self.warehouse = folder / "results"
        self.job = folder / "job.yaml"

    def assert_whole(self):
        for view in ("answers", "results"):
            expected = json.loads((self.folder / f"{view}.json").read_text())
            found = self.sql(f"SELECT {', '.join(expected[0])} FROM {view} ORDER BY ALL")
            assert found == [pytest.approx(tuple(row.values())) for row in expected]

    def format(self):
        with duckdb.connect(self.warehouse / "warehouse.duckdb", read_only=True) as connection:
            return connection.sql("FROM stored.format").fetchall()[0][0]


@pytest.fixture
def released(tmp_path):
    return Released(tmp_path)


def test_reading_shows_all_of_it_and_changes_nothing(released):
    before = (released.warehouse / "warehouse.duckdb").read_bytes()
    released.assert_whole()
    assert released.call("status").exit_code == released.call("plan", released.job).exit_code == 0
    assert (released.warehouse / "warehouse.duckdb").read_bytes() == before


def test_its_job_resumes_with_only_the_controls_to_run(released, ray_address):
    replies = released.count("stored.replies")
    assert "some controls are to run" in released.call("plan", released.job).stdout
    assert released.count("results WHERE cut_rate NOT NULL OR side_effect NOT NULL") == 0
    assert "\n0 answered" in released.run("submit", released.job, "--address", ray_address).stderr
    assert released.count("results WHERE cut_rate IS NULL OR side_effect IS NULL OR looping_rate IS NULL") == 0
    assert released.count(
        "stored.supplements SEMI JOIN (FROM stored.cells WHERE method != 'baseline') USING (cell)"
    ) == released.count("answers WHERE split = 'test' AND method != 'baseline'")
    assert "Everything was stored already" in released.call("submit", released.job).stderr
    assert (released.format(), released.count("stored.replies")) == (FORMAT, replies)
    assert not list((released.warehouse / "parts").iterdir())
    assert released.count("results WHERE p_value NOT NULL") == len(
        json.loads((released.folder / "results.json").read_text())
    )


def test_an_upgrade_that_is_cut_short_loses_nothing_and_ends_in_a_new_warehouses_tables(released, monkeypatch):
    def interrupt(connection):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(migration, "describe", interrupt)  # the last step before the commit
        with pytest.raises(KeyboardInterrupt), writing(released.warehouse):
            pass
    assert released.format() == FORMAT - 1
    columns = []
    for root in (released.warehouse, released.folder / "new"):
        with writing(root):
            pass
        with duckdb.connect(root / "warehouse.duckdb", read_only=True) as connection:
            columns.append([str(connection.table(f"stored.{name}").to_arrow_table().schema) for name in TABLES])
    assert columns[0] == columns[1]
    released.assert_whole()
