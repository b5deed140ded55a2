import csv
import json
import re
import sys

import duckdb
import pyarrow.parquet as pq
import pytest

from warehouse.writer import writing


@pytest.fixture
def empty(project):
    with writing(project.warehouse):
        return project


def test_json_is_one_array_of_objects(empty):
    query = "SELECT range AS n, 'é\"' AS t, NULL AS none, 'nan'::DOUBLE AS odd, 1::HUGEINT AS big FROM range(2)"
    rows = json.loads(empty.call("sql", query, "--format", "json").stdout)
    assert rows == [{"n": n, "t": 'é"', "none": None, "odd": None, "big": 1} for n in range(2)]
    assert empty.sql("FROM answers") == []


def test_a_pivot_is_a_query(empty):
    assert empty.sql("PIVOT (SELECT 1 AS layer, 0.5 AS alpha, 7 AS score) ON alpha USING max(score)") == [(1, 7)]


def test_every_view_and_column_is_described_also_in_the_file_itself(empty):
    own = "database_name = current_database() AND schema_name = 'main' AND NOT internal"
    query = f"SELECT comment FROM duckdb_views() WHERE {own} UNION ALL SELECT comment FROM duckdb_columns() WHERE {own}"
    with duckdb.connect(empty.warehouse / "warehouse.duckdb", read_only=True) as connection:
        stored = connection.sql(query).fetchall()
    assert sorted(stored) == sorted(empty.sql(query))
    assert len(stored) > 300
    assert all(comment for (comment,) in stored)


def test_export_writes_parquet_as_it_is_and_csv_without_formulas(empty, tmp_path):
    query = """SELECT '=1+1' AS a, -3.5 AS b, 'x,\n"y"' AS c"""
    for name in ("out.parquet", "out.csv"):
        assert empty.call("export", query, tmp_path / name).exit_code == 0
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [{"a": "=1+1", "b": -3.5, "c": 'x,\n"y"'}]
    assert list(csv.reader((tmp_path / "out.csv").open())) == [["a", "b", "c"], ["'=1+1", "-3.5", 'x,\n"y"']]
    assert empty.call("export", "results", tmp_path / "results.csv").exit_code == 0
    assert (tmp_path / "results.csv").read_text().startswith("job,study,")
    for words in [("nothing", tmp_path / "out.csv"), ("results", tmp_path / "out.xlsx")]:
        assert empty.call("export", *words).exit_code == 2
    assert "x," in (tmp_path / "out.csv").read_text()


def test_csv_holds_no_formula(empty):
    query = """SELECT '=1+1' AS "@a", -3.5 AS b, '-3' AS c, '-2+3' AS d, 'x,y' AS e, NULL AS f"""
    assert empty.call("sql", query, "--format", "csv").stdout == "'@a,b,c,d,e,f\n'=1+1,-3.5,-3,'-2+3,\"x,y\",\n"


def test_a_table_shows_markup_and_escapes_as_text(empty):
    shown = empty.call("sql", "SELECT '[bold]x[/oops] :smile:' || chr(27) || '[2J' AS reply, now() AS a, 1 AS a").stdout
    assert r"[bold]x[/oops] :smile:\x1b[2J" in shown


def test_the_views_have_their_promised_columns(empty):
    keys = "job study model dataset split cell_id concept method target layer alpha params engine dtype"
    promised = {
        "answers": f"{keys} sample reply outcome score",
        "cells": f"{keys} n score complete",
        "results": f"{keys} selected_on n score baseline gain ci_low ci_high p_value",
        "transfer": "model method target dataset concept layer alpha gain p_value",
    }
    for view, columns in promised.items():
        assert set(columns.split()) <= {row[0] for row in empty.sql(f"DESCRIBE {view}")}


@pytest.mark.parametrize(
    "query", ["DELETE FROM disk.stored.replies", "SELECT 1; DROP VIEW cells", "SELEC", "FROM no", ""]
)
def test_what_is_not_one_good_query_is_refused(empty, query):
    result = empty.call("sql", query, "--format", "json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")


@pytest.mark.parametrize(
    "query",
    [
        "COPY (SELECT 1) TO '{}'",
        "COPY (PIVOT (SELECT 1 AS a) ON a) TO '{}'",
        "WITH x AS (COPY (SELECT 1) TO '{}') FROM x",
        "FROM enable_profiling(save_location = '{}', format = 'json')",
    ],
)
def test_no_query_writes_a_file(empty, query):
    assert empty.call("sql", query.format(file := empty.folder / "written.json")).exit_code == 2
    assert not file.exists()


def test_a_query_keeps_its_order_and_may_end_as_people_end_them(empty):
    for end in ("", ";", " -- last first", ";  -- last first\n"):
        assert empty.sql(f"SELECT ';', * FROM range(3) ORDER BY ALL DESC{end}") == [(";", 2), (";", 1), (";", 0)]


@pytest.mark.parametrize("words", [["status"], ["sql", "SELECT 1"], ["report"]])
def test_a_missing_warehouse_is_named_and_not_created(project, words):
    assert "there is no warehouse" in project.call(*words).stderr
    assert not project.warehouse.exists()


@pytest.mark.parametrize("words", [["status"], ["sql", "FROM results"], ["report"]])
def test_reading_loads_neither_torch_nor_ray(empty, words):
    imports = set(re.findall(r"\| +(\w+)", empty.run(*words, before=[sys.executable, "-X", "importtime"]).stderr))
    assert "duckdb" in imports
    assert imports.isdisjoint({"torch", "ray", "transformers"})
