"""Column mappings, several images, and datasets on a hub that runs on loopback."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steering.datasets import NotFetched, Settings, file, hub, shards
from steering.errors import InputError
from steering.identity import digest
from steering.metrics import Rubric
from tests import servers, tiny

MAPPING = {"question": ["Prompt"], "image": ["before", "after"], "answer": ["label"]}


def images(item):
    return [picture.digest for picture in item.pictures]


@pytest.mark.parametrize(
    ("header", "cells", "columns"),
    [
        ("question,answer,image", "1.png | 0.png", {}),
        ("question,answer,Image 2,image1", "0.png,1.png", {}),
        ("Prompt,label,after,before", "0.png,1.png", MAPPING),
    ],
)
def test_several_images_keep_their_order_and_a_row_may_have_none(tmp_path, header, cells, columns):
    for number in range(2):
        (tmp_path / f"{number}.png").write_bytes(tiny.noise(number))
    (tmp_path / "rows.csv").write_text(f"{header}\nSame?,no,{cells}\nWhy?,yes\n")
    pair, bare = file.read(Settings(tmp_path / "rows.csv", columns=columns))
    assert (pair.question, pair.answers, images(pair)) == ("Same?", ("no",), [digest(tiny.noise(n)) for n in (1, 0)])
    assert images(bare) == []


def test_choices_from_several_columns_with_the_answer_as_an_index(tmp_path):
    (path := tmp_path / "rows.csv").write_text("question,a,b,right\nWhich?,4,0,1\n")
    columns = {"choices": ["a", "b"], "answer_index": ["right"]}
    assert [(item.choices, item.answers) for item in file.read(Settings(path, columns=columns))] == [
        (("4", "0"), ("0",))
    ]
    path.write_text("question,a,b,right\nWhich?,4,0,2\n")
    with pytest.raises(InputError, match=r"rows\.csv:2: .* none at 2"):
        file.read(Settings(path, columns=columns))


def test_a_blank_between_choices_is_refused_since_it_would_shift_the_answer(tmp_path):
    (path := tmp_path / "rows.csv").write_text("question,a,b,c,d,right\nWhich?,cat,,dog,eel,2\n")
    with pytest.raises(InputError, match="the choice 'b' is blank"):
        file.read(Settings(path, columns={"choices": [*"abcd"], "answer_index": ["right"]}))


def test_whole_numbers_as_pandas_writes_them(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,question,answer,choices\n1.0,A?,3.0\n2,B?,3.50\n3,C?,1.0,1.0|2.5\n")
    assert [(item.id, *item.answers) for item in file.read(Settings(path))] == [("1", "3"), ("2", "3.50"), ("3", "1.0")]
    assert [Rubric("exact", ("3",)).grade(reply)[1] for reply in ("3", "3.0", "30", "3.000")] == [1, 1, 0, 0]


def test_one_question_under_many_ids_stays_on_one_side(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,question,answer\n" + "".join(f"{n},Why?,so\n" for n in range(30)))
    assert len({item.split for item in file.read(Settings(path))}) == 1


@pytest.fixture
def served(tmp_path, monkeypatch):
    (folder := tmp_path / "hub/datasets/some/pairs/data").mkdir(parents=True)
    features = json.dumps({"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}})
    for split in ("train", "test"):
        rows = [
            {"Prompt": f"{split} {n}?", "label": n % 2, "split": split, "id": 7}
            | {
                side: {"bytes": tiny.noise(2 * n + shift), "path": None}
                for shift, side in enumerate(["before", "after"])
            }
            for n in range(60)
        ]
        table = pa.Table.from_pylist(rows).replace_schema_metadata({"huggingface": features})
        pq.write_table(table, folder / f"{split}-00000-of-00001.parquet", row_group_size=10)
    with servers.Hub(tmp_path / "hub") as server:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        files = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr("huggingface_hub.HfFileSystem.cachable", False)
        shards.open_shards.cache_clear()
        yield server


def draw(**changes):
    return hub.read(Settings(**{"repo": "some/pairs", "files": "data/test*", "columns": MAPPING, "size": 24} | changes))


def test_a_hub_dataset_is_drawn_once_with_its_class_names_and_a_larger_draw_holds_a_smaller(served):
    with pytest.raises(NotFetched) as unfetched:
        draw(fetch=False)
    assert (unfetched.value.sizes, unfetched.value.nbytes > 0) == ({"train": 18, "test": 6}, True)
    items, asked = draw(), len(served.requests)
    assert (len(items), {item.split for item in items}) == (24, {"train", "test"})
    for item in items:
        number = int(item.id)
        assert (item.question, item.answers) == (f"test {number}?", (["no", "yes"][number % 2],))
        assert images(item) == [digest(tiny.noise(2 * number + shift)) for shift in range(2)]
    assert (draw(fetch=False), len(served.requests)) == (items, asked)
    assert set(items) < set(draw(size=40))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"files": "*"}, "several subsets or splits.* data/test-"),
        ({"columns": {}}, "no column 'question'.* prompt, label"),
        ({"columns": MAPPING | {"answer": ["lable"]}}, "did you mean 'label'"),
        ({"columns": {"question": ["Prompt"], "answer": ["label"]}}, "the column 'before' may hold images"),
    ],
)
def test_what_is_unclear_about_a_hub_dataset_is_asked(served, changes, message):
    with pytest.raises(InputError, match=message):
        draw(**changes)
