import json
from contextlib import suppress

import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from flowbench import FlowbenchError, Region
from flowbench.runner.job import read_split
from flowbench_tasks import Custom
from support import write_lines, write_video

CLEAN = 'id,image,question,answer\n007,pics/a.png,"Well, what?",NA\n8,pics/b.png,Où?,None\n'
EXPECTED = [("007", "pics/a.png", "Well, what?", ("NA",)), ("8", "pics/b.png", "Où?", ("None",))]
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace('"Well; what?"', "Well, what?"),
    "tabs": CLEAN.replace(",", "\t").replace('"Well\t what?"', "Well, what?"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "header case and spaces": CLEAN.replace(
        "id,image,question,answer", "ID, Image , Question,ANSWER "
    ),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "My question list; draft,,,\n\n" + CLEAN,
    "Windows paths": CLEAN.replace("/", "\\"),
    "empty last column": CLEAN.replace("\n", ",\n"),
}


def read(file, **options):
    return read_split(Custom(**options), file)


def essentials(file):
    return [
        (s.id, s.media[0].file.relative_to(file.parent).as_posix(), s.prompt, s.references)
        for s in read(file)
    ]


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_file_reads_the_same_however_it_was_saved(tmp_path, form):
    file = tmp_path / "q.csv"
    file.write_bytes(FORMS[form].encode())
    assert essentials(file) == EXPECTED


def test_json_lines_and_parquet_read_the_same(tmp_path):
    rows = [
        {"ID": k, " Image": i.replace("/", "\\"), "question": q, "answer": a}
        for k, i, q, (a,) in EXPECTED
    ]
    lines = "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (tmp_path / "q.jsonl").write_text(lines, encoding="utf-8")
    (tmp_path / "q.json").write_text(json.dumps(rows, indent=2))
    pandas.DataFrame(rows).to_parquet(tmp_path / "q.parquet")
    assert [essentials(tmp_path / f"q.{kind}") for kind in ("jsonl", "json", "parquet")] == [
        EXPECTED
    ] * 3


def test_lists_choices_and_boxes_in_csv_cells(tmp_path):
    file = tmp_path / "q.csv"
    file.write_text(
        "image,question,choices,answer,box\n"
        '"[""p\\a.png"", ""b.png""]",Which?,cat|dog,dog,"[1, 2, 3, 4]"\n'
        "a.png,Which?,\"['x, y', 'z']\",a,1 2 3.5 4\n"
    )
    first, second = read(file)
    assert [media.file.name for media in first.media] == ["a.png", "b.png"]
    assert (first.references, first.names, first.regions) == (
        ("B",),
        ("dog",),
        (Region((1, 2, 3, 4)),),
    )
    assert (second.id, second.choices, second.references) == ("2", ("x, y", "z"), ("A",))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("\n8,", "\n007,").encode(), "more than once .* '007'"),
        (CLEAN.replace('"', "").encode(), "line 2: more cells than columns"),
        (CLEAN.replace('?"', "?").encode(), "unexpected end of data"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (
            CLEAN.replace("question", "query").encode(),
            "no header row with a column named 'question'",
        ),
        (CLEAN.replace("image", "photo").encode(), "needs a question, and an image or a video"),
        (b"image,question,box\na.png,Q,5 5 1 1", "x1 < x2"),
        (
            b"image,question,choices,answer\na.png,Q,x|y,z",
            "neither one of the choices nor its letter",
        ),
        (b"image,question\n", "found no samples"),
    ],
)
def test_a_fault_in_the_table_is_named(tmp_path, content, words):
    (tmp_path / "q.csv").write_bytes(content)
    with pytest.raises(FlowbenchError, match=words):
        read(tmp_path / "q.csv")


@pytest.mark.parametrize(
    ("answer", "reply", "score"),
    [
        ("yes", "Yes, it is.", 1),
        (3, "three", 1),
        ("3", "13", 0),
        (["sofa", "couch"], "Couch.", 1),
        ("cat", "category", 0),
        (False, "False", 1),
    ],
)
def test_a_reply_is_read_as_the_kind_of_its_answer(tmp_path, answer, reply, score):
    [sample] = read(
        write_lines(tmp_path / "q.jsonl", [{"image": "a", "question": "q", "answer": answer}])
    )
    assert Custom().score(sample, reply).value == score


@pytest.mark.parametrize("order", ["plain", "reversed", "shuffled", "swapped"])
def test_boxes_move_with_their_frames(tmp_path, order):
    write_video(tmp_path / "v.mp4", [Image.new("RGB", (64, 48), (50 * n,) * 3) for n in range(5)])
    row = {"video": "v.mp4", "question": "q", "box": [[n, 0, 20, 20] for n in range(5)]}
    [sample] = read(write_lines(tmp_path / "q.jsonl", [row]), frames=5, order=order)
    clip = sample.media[0].load()
    shown = [round(frame.getpixel((9, 9))[0] / 50) for frame in clip.frames]
    assert {region.frame: region.box[0] for region in sample.regions} == dict(enumerate(shown))
    moved = sum(frame != place for place, frame in enumerate(shown))
    assert moved in {"plain": [0], "reversed": [4], "shuffled": [2, 3, 4, 5], "swapped": [2]}[order]
    assert list(clip.times) == sorted(clip.times)


scraps = st.sampled_from(
    [
        "question",
        "image",
        "video",
        "box",
        "choices",
        "answer",
        "id",
        *',;\t\n\r"[]|\\\0',
        "1",
        "a",
        "nan",
    ]
)
cells = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(scraps, inner, max_size=2),
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(scraps, max_size=30).map("".join),
    st.dictionaries(scraps, cells, max_size=4),
    st.binary(max_size=30),
)
def test_any_table_gives_samples_or_a_clear_error(tmp_path, text, row, noise):
    contents = {
        "a.csv": text.encode(),
        "b.csv": f"image,question,box,choices\n{text}".encode(),
        "c.jsonl": json.dumps({"image": "a", "question": "q"} | row).encode(),
        **dict.fromkeys(["d.csv", "d.jsonl", "d.parquet"], noise),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with suppress(FlowbenchError):
            assert all(
                isinstance(sample.prompt, str) and sample.media for sample in read(tmp_path / name)
            )
