import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowbench import BoxUnits
from flowbench_tasks.answers import read_box, read_choice, read_number, read_text, read_yes_no
from flowbench_tasks.sources.options import split_options

OPTIONS = ("The cup.", "a red box", "The box.", "Put down")


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("Yes.", "yes"),
        ("Yes, there is a dog.", "yes"),
        ("**YES**", "yes"),
        ("Yes, but no cat.", "yes"),
        ("Answer: yes", "yes"),
        ("I would say yes", "yes"),
        ("No.", "no"),
        ("There is no dog.", "no"),
        ("There isn't one.", "no"),
        ("Nothing", None),
        ("Eyes.", None),
        ("Yes or no", None),
        ("I have no idea.", None),
        ("It is not clear.", None),
        ("", None),
    ],
)
def test_yes_or_no(reply, reading):
    assert read_yes_no(reply) == reading


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("Answer: B", "B"),
        ("Based on this, (C)", "C"),
        ("b", "B"),
        ("(d).", "D"),
        ("B. a red box", "B"),
        ("A. The cup.", "A"),
        ("The answer is **C**.", "C"),
        ("I choose option A because it fits", "A"),
        ("A is correct", "A"),
        ("I think B", "B"),
        ("the cup", "A"),
        ("A red box.", "B"),
        ("They put down something", "D"),
        ("a person opens it", None),
        ("A person opens it", None),
        ("A or B", None),
        ("A. The cup. B. a red box", None),
        ("E", None),
        ("", None),
    ],
)
def test_an_option(reply, reading):
    assert read_choice(reply, OPTIONS) == reading


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("4.5.", 4.5),
        ("3.", 3),
        ("three", 3),
        ("Twenty-one cats", 21),
        ("There are 7 cups.", 7),
        ("$1,234.5", 1234.5),
        ("−.5%", -0.5),
        ("In 2019 it was 4.\nFINAL ANSWER: 17.5", 17.5),
        ("51 - 44 = 7\nThe answer is: 7", 7),
        ("5, because 2 and 3", 5),
        ("3 or 4", None),
        ("1. Look at the chart.\n2. Add 4 and 5.", None),
        ("1. Look at the chart", None),
        ("someone", None),
        ("9" * 400, None),
        ("", None),
    ],
)
def test_a_number(reply, reading):
    assert read_number(reply) == reading


@pytest.mark.parametrize(
    ("reply", "units"),
    [
        ("[0.1, 0.2, 0.5, 0.6]", BoxUnits.up_to(1, (200, 100))),
        ("<box>(100,200),(500,600)</box>", BoxUnits.up_to(1000, (200, 100))),
        ('[{"box_2d": [200, 100, 600, 500]}]', BoxUnits.up_to(1000, (200, 100), y_first=True)),
        ('```json\n[{"bbox_2d": [40, 40, 200, 120], "label": "2 cups"}]```', BoxUnits(0.5, 0.5)),
        ("[0.1, 0.35, 0.5, 0.55]", BoxUnits(200, 200, 0, -50)),
    ],
)
def test_a_box_in_each_familys_units(reply, units):
    assert read_box(reply, units) == pytest.approx((20, 20, 100, 60))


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


words = st.sampled_from(
    [
        *"AaBb().:,-−%$*\n 0\u0131\u017fİ٣",
        "yes",
        "no",
        "answer",
        "is",
        "1e999",
        "six",
        "\u017fix",
        "1,000",
        "Option",
    ]
)


@settings(max_examples=600)
@given(st.text() | st.lists(words).map("".join), st.lists(st.text(max_size=4), max_size=4))
def test_any_reply_is_read_or_found_unreadable(reply, choices):
    assert read_yes_no(reply) in ("yes", "no", None)
    assert read_choice(reply, choices) in (*"ABCD"[: len(choices)], None)
    assert (number := read_number(reply)) is None or abs(number) < float("inf")
    assert (box := read_box(reply, BoxUnits())) is None or len(box) == 4
    assert "\n" not in read_text(reply)
