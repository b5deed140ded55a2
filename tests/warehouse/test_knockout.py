"""The range of layers that a knock-out curve suggests."""

import pytest

from warehouse.database import VIEWS, connect_in_memory


@pytest.mark.parametrize(
    ("curve", "suggested"),
    [
        ([50, 51, 50, 60, 70, 79, 80], [2, 3, 4, 5]),
        ([50, 79, 50, 60, 70], [2, 3, 4]),  # It never gets there, and an early lucky layer does not count.
        ([80, 81, 80], []),
        ([50, None, 80], []),
    ],
)
def test_the_suggested_layers_are_where_the_curve_climbs(curve, suggested):
    with connect_in_memory() as connection:
        connection.execute("CREATE TABLE scores (method VARCHAR, layer INTEGER, score DOUBLE)")
        rows = [("baseline", None, 80), *(("knockout", *point) for point in enumerate(curve))]
        connection.executemany("INSERT INTO scores VALUES (?, ?, ?)", rows)
        keys = "1 AS job, 1 AS study, 1 AS model, 1 AS dataset, 1 AS split, 1 AS n"
        connection.execute(f"CREATE VIEW cells AS SELECT *, {keys}, score NOT NULL AS complete FROM scores")
        connection.execute(next(view for view in VIEWS if view.stem.endswith("knockout")).read_text())
        assert connection.sql("SELECT layer FROM knockout WHERE suggested ORDER BY ALL").fetchall() == [
            (n,) for n in suggested
        ]
