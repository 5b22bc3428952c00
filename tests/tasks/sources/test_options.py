import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowbench import read_table
from flowbench_tasks import MMStar
from flowbench_tasks.sources.options import split_options


@pytest.mark.parametrize(
    "text",
    [
        "Is A. Smith here?\n(A) left, up\n(B) right\nAnswer with the letter.",
        "Is A. Smith here?\nOptions: A: left, up, B: right",
        "Is A. Smith here?\n\nA. left, up\nB. right\nPlease answer directly.",
        "Is A. Smith here?\nChoices:\n(A) left, up\n(B) right",
    ],
)
def test_options_are_found_as_each_benchmark_writes_them(text):
    assert split_options(text) == ("Is A. Smith here?", ["left, up", "right"])


@pytest.mark.parametrize(
    ("text", "question", "options"),
    [
        (
            "Which?\nOptions: A: x = 1\nf(x), B: x = 2\n\nf(x)",
            "Which?",
            ["x = 1\nf(x)", "x = 2\n\nf(x)"],
        ),
        ("Of (A) and (B)?\nOptions: A: (B), B: (A)", "Of (A) and (B)?", ["(B)", "(A)"]),
        ("Which?\nOptions: A: plan B: go, B: stay", "Which?", ["plan B: go", "stay"]),
        ("Where?\nA. Left\nB Right\nC.Up\nReply with a letter.", "Where?", ["Left", "Right", "Up"]),
        ("Where?\n(A) left\n(B) right,\nby the door", "Where?", ["left", "right,\nby the door"]),
        ("Which?\nOptions: A: nan, B: one, C: two, D: nan", "Which?", ["", "one", "two"]),
        ("Is it vitamin A. Or not?", "Is it vitamin A. Or not?", []),
    ],
)
def test_no_option_is_cut_lost_or_made_up(text, question, options):
    assert split_options(text) == (question, options)


options = st.lists(
    st.text("xy ,.()\n", min_size=1).map(lambda text: f"x{text}y"), min_size=2, max_size=5
)
styles = [("\nOptions: ", ", ", "{}: "), ("\nChoices:\n", "\n", "({}) "), ("\n", "\n", "{}. ")]


@given(options, st.sampled_from(styles))
def test_options_come_back_as_they_were_written(options, style):
    heading, gap, mark = style
    listed = gap.join(
        mark.format(letter) + text for letter, text in zip("ABCDE", options, strict=False)
    )
    assert split_options(f"Is (A) or (B) next?{heading}{listed}") == (
        "Is (A) or (B) next?",
        options,
    )


def test_a_blank_option_is_neither_shown_nor_ranked():
    sample = MMStar(scoring="probability").lettered_sample(1, None, "Which?", ["", "x", "y"], "B")
    assert "Options: B. x\nC. y\n" in sample.prompt and sample.candidates == ("B", "C")


def test_all_of_mmstars_options_are_whole(shared):
    rows = read_table(shared / "data/published/mmstar/llava_next.xlsx", "question")
    assert len(rows) == 1500
    for row in rows:
        question, options = split_options(row["question"])
        rest = row["question"].replace(question, "", 1)
        assert "nan" not in options
        for option in filter(None, reversed(options)):
            rest = "".join(rest.rsplit(option, 1))
        assert options and re.fullmatch(r"(Options:|Choices:|nan|[\s,():A-F])*", rest), row
