"""Committed rows are seen exactly once, whoever holds the file and wherever the writer dies."""

from contextlib import nullcontext

import duckdb
import pytest

import warehouse
from tests.project import notebook
from warehouse import parts
from warehouse.writer import MOST_PARTS, writing


@pytest.fixture
def root(tmp_path):
    return tmp_path / "it's [a]=résultat"


def add(writer, *numbers):
    writer.add_rows("replies", [{"cell": n, "input": n, "runtime": "", "reply": str(n)} for n in numbers])
    writer.flush()


def cells(root):
    with warehouse.open(root, described=False) as connection:
        return [cell for (cell,) in connection.sql("SELECT cell FROM stored.replies ORDER BY ALL").fetchall()]


def test_rows_are_visible_before_and_after_they_are_ingested(root):
    with writing(root) as writer:
        add(writer, 1)
        assert cells(root) == [1]
        writer.ingest()
        add(writer, 2)
        assert cells(root) == [1, 2]
    assert cells(root) == [1, 2]
    assert not list((root / "parts").iterdir())


def test_a_notebook_delays_ingest_and_loses_nothing(root):
    with writing(root) as writer:
        with notebook(root):
            add(writer, 1)
            writer.ingest()
            assert len(list((root / "parts").iterdir())) == 1
            assert cells(root) == [1]
        writer.ingest()
        assert not list((root / "parts").iterdir())
    assert cells(root) == [1]


def test_a_crash_around_ingest_repeats_no_row(root):
    with writing(root) as writer:
        add(writer, 1)
        [part] = (root / "parts").iterdir()
        ingested = part.read_bytes()
    part.write_bytes(ingested)  # as if the writer died before deleting it
    (root / "parts/replies.1.parquet.tmp").write_bytes(ingested[:20])  # or while writing another
    assert cells(root) == [1]
    with writing(root):
        pass
    assert cells(root) == [1]
    assert not list((root / "parts").iterdir())


def test_what_was_added_survives_an_error(root):
    with pytest.raises(KeyboardInterrupt), writing(root) as writer:
        writer.add_rows("replies", [{"cell": 1, "input": 1, "runtime": "", "reply": ""}])
        raise KeyboardInterrupt
    assert cells(root) == [1]


def test_a_second_writer_is_refused(root):
    with writing(root), pytest.raises(warehouse.WarehouseError, match="another submit"), writing(root):
        pass


def test_a_program_that_holds_the_file_for_writing_stops_neither_reading_nor_adding(root):
    with writing(root) as writer:
        add(writer, 1)
    with notebook(root, read_only=False):
        with writing(root) as writer:
            add(writer, 2)
            assert not writer.ingest()
        assert cells(root) == [1, 2]
    with writing(root) as writer:
        assert writer.ingest()
    assert cells(root) == [1, 2]


def test_older_duckdb_clients_can_open_the_file(root):
    with writing(root) as writer:
        add(writer, 1)
    with warehouse.open(root, described=False) as connection:
        [(tags,)] = connection.sql("SELECT tags FROM duckdb_databases() WHERE database_name = 'disk'").fetchall()
    assert tags["storage_version"].startswith("v1.0.0")


@pytest.mark.parametrize(
    ("change", "message"),
    [("UPDATE stored.format SET version = 99", "format 99"), ("DROP TABLE stored.format", "not a steering warehouse")],
)
def test_a_newer_or_foreign_file_is_refused(root, change, message):
    with writing(root):
        pass
    with duckdb.connect(root / "warehouse.duckdb") as connection:
        connection.execute(change)
    with pytest.raises(warehouse.WarehouseError, match=message):
        cells(root)


def add_scored(writer, number):
    row = {"cell": number, "input": number, "runtime": "", "rubric": 0, "reply": "", "outcome": "ok", "score": 1}
    writer.add_rows("scores", [row])
    writer.add_rows("replies", [row])
    writer.flush()


def scored(root):
    with warehouse.open(root, described=False) as connection:
        return [cell for (cell,) in connection.sql("SELECT cell FROM stored.scores ORDER BY ALL").fetchall()]


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("harm", ["cut short", "deleted"])
def test_a_lost_reply_takes_its_score_with_it_and_can_be_stored_again(root, caplog, harm, held):
    with writing(root):
        pass
    with notebook(root), writing(root) as writer:
        add_scored(writer, 1)
        add_scored(writer, 2)
    part = max(root.glob("parts/replies.*"))
    if harm == "deleted":
        part.unlink()
    else:
        part.write_bytes(part.read_bytes()[:99])
    assert cells(root) == scored(root) == [1]
    with notebook(root) if held else nullcontext(), writing(root) as writer:
        add_scored(writer, 2)
    assert cells(root) == scored(root) == [1, 2]
    assert (root / "damaged" / part.name).exists() == ("is damaged" in caplog.text) == (harm == "cut short")


def test_a_score_is_committed_after_its_reply(root):
    with writing(root) as writer:
        add_scored(writer, 1)
        by_number = sorted(parts.all_parts(writer.folder), key=lambda part: part.first)
    assert [part.relation for part in by_number] == ["replies", "scores"]


def test_parts_are_merged_while_a_notebook_holds_the_database(root):
    with writing(root) as writer, notebook(root):
        for number in range(60):
            add(writer, number)
            if number % 10 == 9:
                writer.ingest()
        with writer.read() as connection:
            assert len(parts.find_waiting(writer.folder, connection).live["replies"]) <= MOST_PARTS
        assert cells(root) == list(range(60))
    assert cells(root) == list(range(60))
    assert not list((root / "parts").iterdir())
