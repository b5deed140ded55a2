import io
import json
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, PngImagePlugin
from scipy import ndimage

from steering.datasets import Settings, file, pictures, scenes
from steering.datasets.samples import Task
from steering.errors import InputError, SampleError
from tests import tiny

CLEAN = 'id,image,question,answer,choices,split\n1,a.png,"Red, or not?",3,3|4,train\n2,b.png,Où?,no,yes|no,test\n'
RECORDS = [
    {"id": 1, "image": "a.png", "question": "Red, or not?", "answer": 3.0, "choices": [3, 4], "split": "train"},
    {"id": 2, "image": "b.png", "question": "Où?", "answer": "no", "choices": ["yes", "no"], "split": "test"},
]


@pytest.fixture
def read(tmp_path):
    for seed, name in enumerate(["a.png", "b.png"]):
        (tmp_path / name).write_bytes(tiny.noise(seed))

    def read(content, name="questions.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return file.read(Settings(tmp_path / name))

    return read


def contents(items):
    return [replace(item, where="") for item in items]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("Red;", "Red,"),
        CLEAN.replace(",", "\t").replace("Red\t", "Red,"),
        CLEAN.replace("id,image,question", "ID, Image , QUESTION").replace("train", " Train "),
        "My questions\n\n" + CLEAN.replace("\n2", "\n,,,,,\n\n2"),
        CLEAN.replace("ù", "u\u0300").replace(" or ", "\xa0or "),
        CLEAN.replace("3|4", '"[3, ""4""]"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert contents(read(saved)) == contents(read(CLEAN))


def test_all_three_formats_read_alike(read, tmp_path):
    assert [(item.id, item.answers[0], item.choices) for item in read(CLEAN)][1] == ("2", "no", ("yes", "no"))
    assert contents(read("\n".join(map(json.dumps, RECORDS)), "q.jsonl")) == contents(read(CLEAN))
    embedded = RECORDS[1] | {"image": {"bytes": (tmp_path / "b.png").read_bytes(), "path": None}}
    pq.write_table(pa.Table.from_pylist([embedded]), buffer := io.BytesIO())
    assert contents(read(buffer.getvalue(), "q.parquet")) == contents(read(CLEAN))[1:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\n2,", "\n1,"), r"csv:3: the id '1' is also at .*csv:2"),
        (CLEAN.replace("b.png", "c.png"), "csv:3: there is no image"),
        (CLEAN.replace("test", "tset"), "csv:3: unknown split 'tset'"),
        (CLEAN.replace("test", ""), "csv:3: no value for 'split'"),
        (CLEAN.replace(",no,", ",,"), "csv:3: no value for 'answer'"),
        (CLEAN.replace('"', ""), "csv:2: more fields than the header"),
        (CLEAN.replace("answer", "label"), "csv:1: expected a header with the columns question, answer"),
        (CLEAN.replace("image", "picture"), "csv:2: the column 'picture' names an image"),
        (CLEAN.encode("cp1252"), "csv:3: this is not UTF-8"),
        ("question,answer\n", "no rows"),
        ('question,answer\n"Red" or "blue"?,red\n', "csv:2: .*put quotes round"),
        ('question,answer\nWhy?,1\n"Open,1\nA "b",2\n', "csv:3: .*put quotes round"),
        ("question;answer\nHow many?;1.200\n", "csv:2: 1.200 may hold a thousands mark"),
        (CLEAN.replace("b.png", "x" * 5000), "csv:3: there is no image"),
    ],
)
def test_a_bad_row_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_quarter_goes_to_test_and_added_rows_move_nothing(read):
    rows = [f"Is {n} odd?,no\n" for n in range(800)]
    few, many = ({i.question: i.split for i in read("question,answer\n" + "".join(r))} for r in (rows[400:], rows))
    assert few.items() <= many.items()
    assert 170 < list(many.values()).count("test") < 230


def test_questions_about_one_image_stay_on_one_side(read):
    items = read("image,question,answer\n" + "".join(f"a.png,{n}?,1\n" for n in range(30)))
    assert len({item.split for item in items}) == 1


def test_a_sample_in_both_splits_is_refused(read):
    with pytest.raises(InputError, match="csv:3: this test sample is also in train"):
        Task("number", "", False).pose(read("question,answer,split\nWhy?,1,train\nWhy?,1,test\n"))


def test_the_question_goes_as_written_unless_asked(read):
    assert Task("choice", "", False).pose(read(CLEAN))[1].prompt == "Où?"
    assert Task("choice", "Pick.", True).pose(read(CLEAN))[1].prompt == "Pick. Où?\n(A) yes\n(B) no"


@pytest.mark.parametrize("generate", [scenes.counting, scenes.spatial])
def test_scenes_follow_their_seed(generate):
    assert generate(Settings(size=12))[:8] == generate(Settings(size=8)) != generate(Settings(size=8, seed=1))


def test_counting_scenes_show_their_answer():
    for item in scenes.counting(Settings(size=60)):
        ink = (np.asarray(pictures.decode(item.pictures[0].read())) < 255).any(axis=2)
        assert ndimage.label(ink)[1] == int(item.answers[0])


def test_spatial_scenes_show_their_answer():
    items = scenes.spatial(Settings(size=60))
    assert {item.answers[0] for item in items} == {"left", "right", "above", "below"}
    for item in items:
        pixels = np.asarray(pictures.decode(item.pictures[0].read()))
        colours = [bytes.fromhex(scenes.COLOURS[w][1:]) for w in item.question.split() if w in scenes.COLOURS]
        first, second = (np.argwhere((pixels == list(colour)).all(axis=2)).mean(axis=0) for colour in colours)
        dy, dx = first - second
        assert {"left": -dx, "right": dx, "above": -dy, "below": dy}[item.answers[0]] > 60


def test_images_are_decoded_as_a_viewer_shows_them():
    def seen(image):
        return pictures.decode(pictures.encode(image))

    assert seen(Image.new("RGBA", (2, 2), (0, 0, 0, 0))).getpixel((0, 0)) == (255, 255, 255)
    assert seen(Image.fromarray(np.full((2, 2), 128 * 257, np.uint16))).getpixel((0, 0)) == (128, 128, 128)
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6  # turned a quarter
    Image.new("CMYK", (4, 2)).save(buffer, "JPEG", exif=exif)
    assert pictures.decode(buffer.getvalue()).size == (2, 4)


def test_an_image_that_changes_during_a_run_is_not_answered_under_its_old_key(read, tmp_path):
    [picture] = read(CLEAN)[0].pictures
    (tmp_path / "a.png").write_bytes(tiny.noise(5))
    with pytest.raises(SampleError, match="changed"):
        picture.read()


@pytest.mark.parametrize(
    "saved", [json.dumps(RECORDS, indent=2), "\n".join(map(json.dumps, RECORDS)), json.dumps({"data": RECORDS})]
)
def test_a_json_file_may_hold_an_array_or_lines(read, saved):
    assert contents(read(saved, "q.json")) == contents(read(CLEAN))


@pytest.mark.parametrize("listed", ["\"['tea', 'a tea']\"", '"[""tea"", ""a tea""]"'])
def test_a_list_of_answers_in_a_csv_field_is_a_list(read, listed):
    [sample] = Task("anls").pose(read(f"question,answer\nWhat?,{listed}\n"))
    assert sample.rubric.grade("tea") == ("ok", 1)


def test_choices_as_pandas_writes_them(read):
    [item] = read("question,answer,choices\nWhere?,left,\"['left', 'right']\"\n")
    assert item.choices == ("left", "right")


def test_a_decimal_comma_in_a_semicolon_file_is_a_decimal_mark(read):
    [sample] = Task("number").pose(read("question;answer\nHow much?;0,125\n"))
    assert [sample.rubric.grade(reply)[1] for reply in ("0.125", "125")] == [1, 0]


def test_a_listed_option_keeps_all_its_sentences(read):
    question = "Go?\n(A) No. I would rather stay.\n(B) Yes. At once."
    [sample] = Task("choice").pose(read(json.dumps({"question": question, "answer": "(A)"}), "q.json"))
    assert sample.rubric.choices == ("No. I would rather stay.", "Yes. At once.")


@pytest.mark.parametrize(("name", "split"), [("val", "validation"), ("valid", "validation"), ("Dev", "validation")])
def test_the_usual_names_of_splits(read, name, split):
    assert read(f"question,answer,split\nWhy?,1,{name}\n")[0].split == split


def test_a_quote_in_a_tsv_is_text(read):
    for questions in (['"Red" or not?', "So?"], ['"Why is it', "so?", 'Is it 5"']):
        items = read("answer\tquestion\n" + "".join(f"1\t{question}\n" for question in questions), "q.tsv")
        assert [item.question for item in items] == questions


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "question,answer,img\nA?,1,\nB?,1,a.png\n", "the column 'img' names an image"),
        ("q.csv", "question,answer,shot\nA?,1,a.avif\n", "the column 'shot' names an image"),
        ("q.json", '{"question": "A?", "answer": "x", "choices": ["x", null, "y"]}', "choice B is blank or null"),
        ("q.csv", "question,answer,split\nWhy so?,1,train\nwhy  SO?,1,test\n", "is also in train"),
        ("q.csv", "question,answer,options\nWhich?,A,up|down\n", "if 'options' holds them"),
        ("q.csv", "question,answer,image\n<image> or <image>?,A,a.png\n", r"2 <image> placeholder\(s\), but 1"),
    ],
)
def test_what_would_be_misread_is_refused_by_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        Task("choice", list_choices="options" in content).pose(read(content, name))


def test_a_leading_placeholder_asks_what_the_bare_question_asks(read):
    placed, bare = Task("exact").pose(read('question,answer,image\n"<image>\nWhy?",1,a.png\nWhy?,1,a.png\n'))
    assert placed.key == bare.key


@pytest.mark.parametrize(
    ("pixels", "format"),
    [(np.uint16(32896), "PPM"), (np.uint16(32896), "PNG"), (np.float32(0.502), "TIFF")],
)
def test_mid_grey_in_a_deep_image_stays_mid_grey(pixels, format):
    buffer = io.BytesIO()
    Image.fromarray(np.full((4, 4), pixels)).save(buffer, format)
    assert pictures.decode(buffer.getvalue()).getpixel((0, 0)) == (128, 128, 128)


def test_an_image_with_no_known_white_is_refused():
    buffer = io.BytesIO()
    Image.fromarray(np.full((4, 4), np.int32(32896))).save(buffer, "TIFF")
    with pytest.raises(SampleError, match="nothing says which value is white"):
        pictures.decode(buffer.getvalue())


def test_a_png_with_a_large_text_chunk_and_a_tilde_in_its_name(read, tmp_path):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("workflow", "x" * 2_000_000, zip=True)
    Image.new("RGB", (4, 4), "red").save(tmp_path / "~0.png", pnginfo=notes)
    [item] = read("question,answer,image\nWhy?,1,~0.png\n")
    assert pictures.decode(item.pictures[0].read()).getpixel((0, 0)) == (255, 0, 0)


def test_each_left_or_right_scene_is_asked_both_ways_round_in_one_split():
    items = scenes.left_right(Settings(size=10))
    assert len({item.id for item in items}) == 20
    for one, other in zip(items[::2], items[1::2], strict=True):
        assert (one.pictures, one.split) == (other.pictures, other.split)
        assert {*one.answers, *other.answers} == {"left", "right"}
        shapes = [re.findall(r"\w+ (?:circle|square|triangle)", item.question) for item in (one, other)]
        assert shapes[0] == shapes[1][::-1] != shapes[1]
