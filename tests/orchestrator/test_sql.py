import json
import re
import sys
from pathlib import Path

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


def test_the_manual_s_queries_run(empty):
    manual = (Path(__file__).parents[2] / "docs/sql.md").read_text()
    assert [empty.sql(query) for query in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)] == [[]] * 3
    assert empty.sql("PIVOT (SELECT 1 AS layer, 0.5 AS alpha, 7 AS score) ON alpha USING max(score)") == [(1, 7)]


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


@pytest.mark.parametrize("words", [["status"], ["sql", "SELECT 1"], ["report"]])
def test_a_missing_warehouse_is_named_and_not_created(project, words):
    assert "there is no warehouse" in project.call(*words).stderr
    assert not project.warehouse.exists()


@pytest.mark.parametrize("words", [["status"], ["sql", "FROM results"], ["report"]])
def test_reading_loads_neither_torch_nor_ray(empty, words):
    imports = set(re.findall(r"\| +(\w+)", empty.run(*words, before=[sys.executable, "-X", "importtime"]).stderr))
    assert "duckdb" in imports
    assert imports.isdisjoint({"torch", "ray", "transformers"})
