import json

from hypothesis import given, settings
from hypothesis import strategies as st

from flowbench import BoxUnits
from flowbench_tasks.answers import read_box, read_choice, read_number, read_text, read_yes_no

PIECES = 'yes|no|answer|is|1e999|six|\u017fix|1,000|Option|1/0|½|<answer>|\\boxed{|}|"answer":|one'
words = st.sampled_from([*"AaBb().:,-−%$*=/\n 0\u0131\u017fİ٣\ue001\ue019", *PIECES.split("|")])


@settings(max_examples=600)
@given(
    st.text() | st.lists(words).map("".join),
    st.lists(st.text(max_size=4), max_size=4),
    st.booleans(),
)
def test_any_reply_is_read_or_found_unreadable(reply, choices, cut_off):
    assert read_yes_no(reply, question=reply[::-1], cut_off=cut_off) in ("yes", "no", None)
    assert read_choice(reply, choices, cut_off=cut_off) in (*"ABCD"[: len(choices)], None)
    assert (number := read_number(reply, cut_off=cut_off)) is None or abs(number) < float("inf")
    assert (box := read_box(reply, BoxUnits(), cut_off=cut_off)) is None or len(box) == 4
    assert "\n" not in read_text(reply)


@given(
    st.sampled_from(["", "<think>No: (A), 3.</think>\n", "The answer is A, or 3. No.\n</think>"]),
    st.sampled_from(
        [
            "@",
            "**@**",
            "<answer>@</answer>",
            "$\\boxed{@}$",
            '{"answer": "@"}',
            "### Answer\n@",
            "The answer is @.",
        ]
    ),
    st.sampled_from(["", "\n\nI ruled out (A): no 3 were red.", "\nQuestion: More?\nAnswer: No"]),
)
def test_reasoning_wrappers_and_explanations_change_no_reading(reasoning, wrapper, explanation):
    def reply(answer):
        return reasoning + wrapper.replace("@", answer) + explanation

    assert read_yes_no(reply("Yes")) == "yes"
    assert read_choice(reply("B"), ["red", "blue"]) == "B"
    assert read_number(reply("12.5")) == 12.5
    assert read_text(reply("New York")) == "New York"
    assert read_box(reply("[1, 2, 3, 4]"), BoxUnits()) == (1, 2, 3, 4)


def test_the_replies_that_once_were_misread(shared):
    readers = {
        "option": lambda row: read_choice(row["reply"], row["choices"]),
        "yes_no": lambda row: read_yes_no(row["reply"]),
        "number": lambda row: read_number(row["reply"]),
        "text": lambda row: read_text(row["reply"]),
        "box": lambda row: list(read_box(row["reply"], BoxUnits())),
    }
    rows = list(map(json.loads, (shared / "faults/replies.jsonl").read_text().splitlines()))
    assert rows and [row for row in rows if readers[row["asked"]](row) != row["reading"]] == []
