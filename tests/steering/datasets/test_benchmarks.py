"""The paper's benchmarks, from stand-in files: the authors' rows, splits and wording."""

import numpy as np
import pytest

from steering.datasets import NotFetched, Settings
from steering.errors import InputError
from steering.registry import SOURCES
from tests import stand_ins

VQA_ORDER, COCO_ORDER = [176639, 139854, 109308], [1535, 1183, 3378]


@pytest.fixture
def read(benchmarks):
    def items(name, **settings):
        repo = next(benchmarks / repo for repo in SOURCES.load(name).repos if (benchmarks / repo).exists())
        return SOURCES.load(name)(Settings(**{"repo": str(repo)} | settings))

    return items


def rows(items, tuning):
    return [int(item.where.split()[1]) for item in items if (item.split != "test") == tuning]


@pytest.mark.parametrize(
    ("name", "offset", "sizes", "tuning", "test"),
    [
        ("cv_count", 0, (638, 150), [571, 39, 211], [577, 85, 242]),
        ("cv_relation", 788, (500, 150), [637, 220, 428], [410, 577, 197]),
        ("cv_depth", 1438, (450, 150), [110, 419, 565], [12, 35, 28]),
        ("cv_distance", 2038, (450, 150), [110, 419, 565], [12, 35, 28]),
        ("whatsup_a", 0, (50, 362), [272, 55, 238], [271, 399, 93]),
        ("whatsup_b", 0, (50, 358), [70, 218, 258], [145, 22, 116]),
        ("blink_localization", 0, (25, 97), [18, 45, 47], [42, 105, 93]),
        ("clevr", 0, (50, 450), [361, 73, 374], [72, 182, 131]),
        ("super_clevr", 0, (25, 175), [95, 15, 30], [60, 84, 67]),
        ("chartqa", 0, (50, 500), [195, 79, 480], [394, 70, 210]),
        ("vtabfact", 0, (50, 200), [142, 6, 97], [132, 225, 238]),
    ],
)
def test_the_splits_are_the_authors(read, name, offset, sizes, tuning, test):
    items = read(name)
    for found, size, first in zip((rows(items, True), rows(items, False)), sizes, (tuning, test), strict=True):
        assert (len(found), [row - offset for row in found[:3]]) == (size, first)
    assert len({item.id for item in items}) == len(items)


@pytest.mark.parametrize(("name", "first"), [("vqav2", VQA_ORDER), ("coco_captions", COCO_ORDER)])
def test_large_sets_are_shuffled_as_the_datasets_library_does(read, name, first):
    ids = [int(item.id) for item in read(name)]
    order = np.random.RandomState(42).permutation(550).tolist()
    assert [ids[order.index(place)] for place in range(3)] == first


@pytest.mark.parametrize(("name", "kinds"), [("docvqa_layout", (0, 3)), ("docvqa_number", (2, 3))])
def test_documents_pass_the_authors_filters(read, name, kinds):
    passing = [n for n in range(5349) if n % 4 in kinds][:550]
    assert rows(read(name), True)[:3] == [passing[195], passing[79], passing[480]]


def test_whats_up_rotates_its_options_by_the_row(read):
    first = sorted(read("whatsup_a"), key=lambda item: int(item.id))[:4]
    assert [item.answers for item in first] == [("(A)",), ("(D)",), ("(C)",), ("(B)",)]
    assert first[1].question.startswith("Please select the correct caption for the image:\n(A) A beer bottle under")
    assert first[1].question.endswith("\n(D) A beer bottle on a chair")


def test_a_true_statement_about_a_table_is_a(read):
    item = next(item for item in read("vtabfact") if item.id == "1")
    assert (item.question, item.answers) == ("the team win 1\n(A) Yes\n(B) No", ("(A)",))


def test_a_limit_takes_the_first_of_each_split_and_a_plan_takes_nothing(read):
    with pytest.raises(NotFetched) as unfetched:
        read("blink_localization", limit=30, fetch=False)
    assert unfetched.value.sizes == {"validation": 25, "test": 30}
    assert rows(read("blink_localization", limit=2), False) == [42, 105]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "has 249 rows in data/vtabfact-\\*, not 250"),
        (
            lambda rows: [{"image": row["image"], "query": "?"} for row in rows],
            "no column 'question'; it has: image, query",
        ),
        (lambda rows: [row | {"gt": "maybe"} for row in rows], "does not hold what was expected"),
    ],
)
def test_files_that_differ_are_refused_with_what_was_found(read, tmp_path, change, message):
    stand_ins.write_parquet(tmp_path / "data/vtabfact-0.parquet", change(list(map(stand_ins.table, range(250)))))
    with pytest.raises(InputError, match=message):
        read("vtabfact", repo=str(tmp_path))
