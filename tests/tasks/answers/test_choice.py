import pytest

from flowbench_tasks.answers import read_choice

OPTIONS = ("The cup.", "a red box", "The box.", "Put down")
FRUIT = ("apple", "pear", "plum", "Cannot be determined")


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
        ("<think>An apple? (A)</think><answer>C</answer>", "C"),
        ("<REASONING>(A) is round.</REASONING>\n<CONCLUSION>B. pear</CONCLUSION>", "B"),
        ("Thus \\[ \\boxed{\\textbf{(C)}} \\]", "C"),
        ('{"thought": "not A", "answer": "pear"}', "B"),
        ("## Analysis\nA is round. B is long.\n\n## Answer\nB", "B"),
        ("C\n\nAn apple would be larger.", "C"),
        ("**C. plum**\n\nWhy not the others:\nA. apple: too large\nB. pear: too long", "C"),
        ("A. apple\n\n(B) would be longer.", "A"),
        ("C, since (A) is too large.", "C"),
        ("c) plum", "C"),
        ("C. A plum is small.", "C"),
        ("The fruit is a plum because an apple is larger.", "C"),
        ("It is not an apple, it is a pear.", "B"),
        ("It is a pear rather than an apple.", "B"),
        ("(A) apple is wrong. (B) pear fits.", "B"),
        ("I think B. The apple is in the back.", "B"),
        ("I'd go with (C). Option A is tempting.", "C"),
        ("A. apple\n - too large\nB. pear\n - too long\n\nTherefore, it is a plum.", "C"),
        ("Answer: A\n\nWait, it is longer.\n\nFinal answer: B", "B"),
        ("The answer is A. No, on reflection the correct answer is B.", "B"),
        ("The best answer is: **(B)**", "B"),
        ("The answer to the question is B, as the apple is behind it.", "B"),
        ("Cannot be determined.", "D"),
        ("The kind of fruit cannot be determined from here.", "D"),
        ("The apple is far, and the pear is near.\n\nB", "B"),
        ("- A. apple: far\n- B. pear: near\n\nThe nearest is **B. pear**.", "B"),
        ("Option A is far. Option B is near. I pick B.", "B"),
        ("Option B is correct. Option A is far.", "B"),
        ("The answer is b.", "B"),
        ("Option A is far. Option B is near.", None),
        ("A pear is not there.", None),
        ("Not B.", None),
        ("B is incorrect.", None),
        ("(A) does not fit.", None),
        ("It isn't a plum.", None),
        ("Neither A nor B.", None),
        ("A, B", None),
        ("(A) or (B)", None),
        ("Is it an apple?", None),
        ("I can't tell if it is a pear.", None),
        ("I'm not sure. It could be a plum.", None),
        ("There is an apple and a pear.", None),
        ("A. apple\nB. pear\nC. plum", None),
    ],
)
def test_the_option_that_is_picked_and_not_those_that_are_discussed(reply, reading):
    assert read_choice(reply, FRUIT) == reading


@pytest.mark.parametrize(
    ("choices", "reply", "reading"),
    [
        (("5", "2.5", "5,000"), "It is 2.5 cm.", "B"),
        (("x = 1\nprint(x)", "x = 1\nprint(x + 1)"), "x = 1\nprint(x + 1)", "B"),
        (("__init__", "init"), "__init__", "A"),
        (("Yes", "No, it is not"), "I'd say no, it is not", "B"),
        (("(B)", "(A)"), "A", "A"),
        (("Bird B", "Bird A"), "It is bird A.", "B"),
    ],
)
def test_options_that_look_like_something_else(choices, reply, reading):
    assert read_choice(reply, choices) == reading


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("B", "B"),
        ("B. pe", "B"),
        ("It looks like an apple. But a pear is", None),
        ("The fruit is a pear, lying next to", "B"),
        ("Let's check each one. Option A is round, and", None),
        ("The bowl is blue. On the left is an apple, and", None),
    ],
)
def test_a_cut_off_reply_is_read_if_it_has_stated_its_answer(reply, reading):
    assert read_choice(reply, FRUIT, cut_off=True) == reading
