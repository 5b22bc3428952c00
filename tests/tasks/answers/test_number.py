import pytest
from hypothesis import given
from hypothesis import strategies as st
from num2words import num2words

from flowbench_tasks.answers import read_number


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
        ("<think>4? No.</think>\n\n6", 6),
        ("$$\\boxed{\\frac{3}{4}}$$", 0.75),
        ("\\boxed{1{,}250}", 1250),
        ("The share is \\(12.5\\%\\).", 12.5),
        ('{"count_left": 2, "answer": 6}', 6),
        ("**Final Answer**\n\n18", 18),
        ("Answer: 42\nThe answer is in millions.", 42),
        ("The answer is 42. The answer is based on the 2019 bar.", 42),
        ("6\n\n2 are red and 4 are green.", 6),
        ("6 apples (2 red, 4 green)", 6),
        ("There are **six** apples. Two are red and four are green.", 6),
        ("There are 3 people in the image:\n\n1. A man\n2. A woman with 2 bags\n3. A child", 3),
        ("I can see 6 apples: 2 red and 4 green.", 6),
        ("There are 3 bars above 50.", 3),
        ("There is only one dog.", 1),
        ("The red one has 4 wheels.", 4),
        ("It is not 5, but 6.", 6),
        ("The share in 2019 was 45%.", 45),
        ("The peak was in 2019.", 2019),
        ("First, we need to find 2020 on the axis. The value in 2020 was $125.9 billion.", 125.9),
        ("The red bar is 5. The blue bar is 8. So the difference is 3.", 3),
        ("Step 1: Red is 5.\nStep 2: Blue is 8.\nStep 3: 8 - 5 = 3", 3),
        ("FINAL ANSWER: 29/70 = 0.414", 0.414),
        ("Approximately 8.5 billion", 8.5),
        ("a thousand and one", 1001),
        ("two and a half", 2.5),
        ("1 3/4", 1.75),
        ("¾", 0.75),
        ("negative three", -3),
        ("- 5", 5),
        ("COVID-19 cases: 40", 40),
        ("The 2nd bar is 7.", 7),
        ("The red bar is 5. The blue bar is 8.", None),
        ("There are 4 on the left. There are 3 on the right.", None),
        ("Step 1: Find the bar for 2019.", None),
        ("Red is 45 and blue is 30.\n\n**15**", 15),
        ("There are 12 eggs, arranged in 2 rows.", 12),
        ("The share who do not know is 4%.", 4),
        ("There are 3 dogs, with 2 more behind.", None),
        ("at least five", None),
        ("5 or more", None),
        ("> 5", None),
        ("10+", None),
        ("between 3 and 4", None),
        ("more than 3 or 4", None),
        ("3–4", None),
        ("5, maybe 6", None),
        ("1,5", None),
        ("2019/20", None),
        ("two dozen", None),
        ("two thirds", None),
        ("hundreds", None),
        ("It isn't 5.", None),
        ("No one is there.", None),
        ("I cannot count them, sorry. Try 1 more photo.", None),
        ("I see 3 bars.\nFINAL ANSWER: unknown", None),
    ],
)
def test_a_number(reply, reading):
    assert read_number(reply) == reading


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("7\n\nI counted 3 on the left and", 7),
        ("7\n", 7),
        ("7 cups", 7),
        ("There are 7 cups in the", 7),
        ("There are 7 cups. They stand on a", 7),
        ("FINAL ANSWER: 42\nThis is because", 42),
        ("<answer>42</answer> I hope", 42),
        ("7, because 3 + 4", 7),
        ("The answer is 45 - 3", None),
        ("3 to 4", None),
        ("12", None),
        ("FINAL ANSWER: 4.", None),
        ("There are 3 cups on the left and", None),
        ("The bar for 2019 is the", None),
        ("2019 has the tallest bar, so", None),
        ("There are 5 bars. First, we add the", None),
        ("The red bar is 5. So we take the", None),
    ],
)
def test_a_cut_off_reply_is_not_mined_for_a_number(reply, reading):
    assert read_number(reply, cut_off=True) == reading


@given(st.integers(0, 999_999), st.sampled_from(["{}", "It is {}.", "Answer: **{}**"]))
def test_a_number_reads_the_same_in_digits_and_in_words(number, frame):
    forms = str(number), f"{number:,}", num2words(number).replace(",", "")
    assert [read_number(frame.format(form)) for form in forms] == [number] * 3
