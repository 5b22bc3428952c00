import pytest

from flowbench_tasks.answers import affirms, read_text


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("[THINK]A shop?[/THINK]bakery", "bakery"),
        ("<answer>\n**Western Cape**\n</answer>", "Western Cape"),
        ("\\boxed{\\text{New Zealand}}", "New Zealand"),
        ("Final answer:\n\nPeru\n\nIt has the tallest bar.", "Peru"),
        ("The final answer is St. Louis. It has the tallest bar.", "St. Louis"),
        ("Answer: J. K. Rowling", "J. K. Rowling"),
        ("Peru, because its bar is the tallest.", "Peru"),
        ("Peru\n\nThe answer is based on the legend.", "Peru"),
        ("Peru. Its bar is the tallest.", "Peru"),
        ("STOP\nAHEAD", "STOP AHEAD"),
        ("Don't know", "Don't know"),
        ("snake_case", "snake_case"),
        ("I don't know.", ""),
        ("<think>Peru", ""),
    ],
)
def test_a_phrase(reply, reading):
    assert read_text(reply) == reading


def test_a_thing_that_is_denied_or_only_thought_of_is_not_named():
    replies = "two cups", "not a cup", "<think>cup</think>bowl", "cupboard"
    assert [affirms(reply, "cup") for reply in replies] == [True, False, False, False]
