import csv
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowbench import FlowbenchError, Row, read_json, read_table


def texts(cell):
    return Row({"answer": cell}, "q.csv", "line 2").texts("answer")


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        (r'["\\frac{1}{2}", "a\nb", "caf\u00e9"]', [r"\frac{1}{2}", "a\nb", "café"]),
        (r'["\frac{1}{2}", "\nu", "\times"]', [r"\frac{1}{2}", r"\nu", r"\times"]),
        (str(np.array(["cat", "it's"])), ["cat", "it's"]),
        ("['a', 2]", ["a", "2"]),
        ("[{'answer': 'cat'}]", ["cat"]),
        ("[2014, 2016]", ["[2014, 2016]"]),
        ([True, 7.0, 0.5], ["yes", "7", "0.5"]),
        (float("nan"), []),
    ],
)
def test_a_list_in_a_cell(cell, items):
    assert texts(cell) == items


@pytest.mark.parametrize("cell", ['["a", "b"', {"text": "cat"}, [["a"]]])
def test_a_cell_that_is_no_text_or_list_of_texts_names_its_row(cell):
    with pytest.raises(FlowbenchError, match=r"q\.csv, line 2: "):
        texts(cell)


words = st.text("ab\\'\",[]é😀\n ", max_size=6).map(lambda text: f"a{text}b")


@given(st.lists(words, min_size=1, max_size=3), st.sampled_from([json.dumps, repr]))
def test_a_list_that_a_program_wrote_reads_back(items, write):
    assert texts(write(items)) == items


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(words, words), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_quoted_table_reads_back(tmp_path, rows, separator, encoding):
    with (tmp_path / "q.csv").open("w", newline="", encoding=encoding) as stream:
        csv.writer(stream, delimiter=separator).writerows([("question", "answer"), *rows])
    assert [tuple(row.values()) for row in read_table(tmp_path / "q.csv", "question")] == rows


@pytest.mark.parametrize(
    "questions", [['"Stop" is where?'], ['"Stop', 'Is it 5"'], ['"Stop', "Go"]]
)
def test_quotes_are_text_in_a_tab_separated_file_without_quoting(tmp_path, questions):
    lines = [f"a.png\t{question}\tyes\n" for question in questions]
    (tmp_path / "q.tsv").write_text("".join(["image\tquestion\tanswer\n", *lines]))
    assert [row["question"] for row in read_table(tmp_path / "q.tsv", "question")] == questions


def test_json_as_powershell_saves_it(tmp_path):
    (tmp_path / "q.jsonl").write_bytes('{"a": "é"}\r\n{"a": 2}\r\n'.encode("utf-16"))
    assert read_json(tmp_path / "q.jsonl") == [{"a": "é"}, {"a": 2}]
