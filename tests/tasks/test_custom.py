import base64
import io
import json
import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from flowbench import FlowbenchError, Region, Turn
from flowbench.runner.job import read_split
from flowbench_tasks import Custom
from flowbench_tasks.kinds.prompts import BY_LETTER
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


@pytest.mark.parametrize(("encoding", "form"), [("cp1252", "semicolons"), ("utf-16", "tabs")])
def test_excels_exports_read_the_same(tmp_path, encoding, form):
    (tmp_path / "q.txt").write_bytes(FORMS[form].replace("\n", "\r\n").encode(encoding))
    assert essentials(tmp_path / "q.txt") == EXPECTED


def test_a_workbook_reads_the_same(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["My list"], [], ["ID", "Image", "Question", "Answer"]):
        sheet.append(row)
    for key, image, question, (answer,) in EXPECTED:
        sheet.append([8 if key == "8" else key, image, question, answer])
    workbook.save(tmp_path / "q.xlsx")
    assert essentials(tmp_path / "q.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("question", "options", "prompt"),
    [
        ("Which?", {}, f"Which?\nA. dog\nB. cat\n{BY_LETTER}"),
        ("Which?", {"template": "{options}\n{question}"}, "A. dog\nB. cat\nWhich?"),
        ("Which? (A) dog (B) cat", {}, "Which? (A) dog (B) cat"),
        ("At A: x, B: y?", {}, f"At A: x, B: y?\nA. dog\nB. cat\n{BY_LETTER}"),
        ("Which?", {"show_choices": False}, "Which?"),
    ],
)
def test_the_model_sees_the_choices_once(tmp_path, question, options, prompt):
    row = {"image": "a", "question": question, "choices": ["dog", "cat"], "answer": "cat"}
    [sample] = read(write_lines(tmp_path / "q.jsonl", [row]), **options)
    assert (sample.prompt, sample.references) == (prompt, ("B",))


def test_vlmevalkits_option_columns_hint_and_inline_picture(tmp_path):
    picture, content = (
        Image.frombytes("RGB", (200, 200), random.Random(0).randbytes(120_000)),
        io.BytesIO(),
    )
    picture.save(content, "PNG")
    cell = base64.b64encode(content.getvalue()).decode()
    (tmp_path / "q.tsv").write_text(
        f"index\timage\thint\tquestion\tA\tB\tC\tanswer\n7\t{cell}\tLook.\tWhich?\tB\tA\t\tA\n"
    )
    [sample] = read(tmp_path / "q.tsv")
    assert (sample.id, sample.choices, sample.references) == ("7", ("B", "A"), ("A",))
    assert sample.prompt.startswith("Hint: Look.\nWhich?\nA. B\nB. A\n")
    assert sample.media[0].load().frames[0].tobytes() == picture.tobytes()


def test_llavas_columns_the_home_folder_and_pandas_gaps(tmp_path):
    row = {"question_id": 5, "image": "~/a.png", "text": "Dog?", "answer": float("nan")}
    [sample] = read(write_lines(tmp_path / "q.jsonl", [row]))
    assert (sample.id, sample.prompt, sample.references) == ("5", "Dog?", ())
    assert sample.media[0].file == Path.home() / "a.png"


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
        (CLEAN.replace("Où", "这是什么").encode("gbk"), "line 3: it is not UTF-8"),
        (b"image,question,box\na.png,Q,0.1 0.2 0.5 0.6", "line 2: .* from 0 to 1"),
        (
            b"image,question,choices,answer\na.png,Q,C|A|B,A",
            "letter of option A and the text of option B",
        ),
        (b"image,question,A,B,D\na.png,Q,x,y,z", "an option D, but none just before"),
        (b"image,question\n\na.png,Q\na.png,", "line 4: it needs a question"),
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
        (True, "Yes, it is.", 1),
        ("TRUE", "Yes", 1),
        ([{"answer": "cat", "answer_confidence": "yes"}], "cat", 1),
        ("I don't know", "I don't know.", 1),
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
    assert order != "swapped" or max(abs(frame - n) for n, frame in enumerate(shown)) == 1


def test_a_row_can_name_its_counterfactual_and_contrast(tmp_path):
    for name in ("red", "blue"):
        Image.new("RGB", (8, 8), name).save(tmp_path / f"{name}.png")
    header = "image,counterfactual,question,choices,answer,contrast\n"
    file = tmp_path / "q.csv"
    file.write_text(f"{header}red.png,blue.png,Hue?,red|blue,red,blue\nred.png,,Hue?,,red,\n")
    paired, alone = read(file)
    assert paired.counterfactual[0].load().frames[0].getpixel((0, 0)) == (0, 0, 255)
    assert (paired.contrast, alone.contrast, alone.counterfactual) == ("B", "", ())
    file.write_text(f"{header}red.png,blue.png,Hue?,,red,Red\n")
    with pytest.raises(FlowbenchError, match="is a right answer"):
        read(file)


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
        "b.tsv": f"image\tquestion\tchoices\n{text}".encode(),
        "c.jsonl": json.dumps({"image": "a", "question": "q"} | row).encode(),
        **dict.fromkeys(["d.csv", "d.jsonl", "d.parquet", "d.xlsx", "d.tsv"], noise),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with suppress(FlowbenchError):
            assert all(
                isinstance(sample.prompt, str) and sample.media for sample in read(tmp_path / name)
            )


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_a_history_and_a_system_prompt_are_read_from_any_table(tmp_path, suffix):
    shown = {"question": "This?", "answer": "It's a dog.", "image": "a.png"}
    rows = [
        {"question": "Why?", "image": "b.png", "history": [shown | {"image": None}] * 2},
        {"question": "And this?", "image": "b.png", "history": [shown], "system": "Be brief."},
        {"question": "Why?", "history": [shown]},
    ]
    table, file = pandas.DataFrame(rows), tmp_path / f"q{suffix}"
    {
        ".jsonl": lambda: table.to_json(file, orient="records", lines=True),
        ".csv": lambda: table.to_csv(file, index=False),
        ".parquet": lambda: table.to_parquet(file),
    }[suffix]()
    samples = list(Custom(system="Look.").samples(file))
    assert [[media.file.name for media in s.media] for s in samples] == [
        ["b.png"],
        ["a.png", "b.png"],
        ["a.png"],
    ]
    turn = Turn("This?", "It's a dog.", 1)
    assert [s.earlier for s in samples] == [(turn, replace(turn, n_media=0)), (turn,), (turn,)]
    assert [s.system for s in samples] == ["Look.", "Be brief.", "Look."]


def test_examples_are_asked_and_answered_before_each_question(tmp_path):
    solved = [
        {"question": q, "image": f"{q}.png", "answer": "b", "choices": ["b", "c"]} for q in "xy"
    ]
    examples = write_lines(
        tmp_path / "shots" / "e.jsonl", [row | {"answer": "c"} for row in solved]
    )
    row = {"question": "z", "image": "z.png", "history": [["Hello?", "Yes."]], "box": [1, 2, 8, 9]}
    [sample] = Custom(examples=examples).samples(write_lines(tmp_path / "q.jsonl", [row]))
    assert [(t.prompt[0], t.reply, t.n_media) for t in sample.earlier] == [
        ("x", "B", 1),
        ("y", "B", 1),
        ("H", "Yes.", 1),
    ]
    assert sample.media[0].file == examples.parent / "x.png" and sample.regions[0].media == 2


@pytest.mark.parametrize("history", ["we talked", [{"question": "Well?"}], ["a", "b", "c"], 3])
def test_a_history_of_another_form_is_refused(tmp_path, history):
    file = write_lines(tmp_path / "q.jsonl", [{"question": "?", "image": "a", "history": history}])
    with pytest.raises(FlowbenchError, match="turn 1: a history is a list"):
        list(Custom().samples(file))
