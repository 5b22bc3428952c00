import pytest

from flowbench_tasks.answers import read_yes_no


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
        ("No bench here. One is by the wall.\n</think>\n\nYes", "yes"),
        ("<think>Yes? Let me look again", None),
        ("$\\boxed{\\text{No}}$", "no"),
        ('```json\n{"reason": "no collar", "answer": "yes"}\n```', "yes"),
        ("{'answer': False}", "no"),
        ("No there isn't", "no"),
        ("no\n\nThere is a cat, though.", "no"),
        ("Yes. The answer is obvious.", "yes"),
        ("Yes, there is a fork.\nQuestion: Is there a knife?\nAnswer: No", "yes"),
        (
            "Let me check the table.\n\n- There is a cup.\n- There is a plate.\n\n**Answer: No**",
            "no",
        ),
        ("Based on the image, **no**, there is a cat but nothing else.", "no"),
        ("Looking at the left side, there is a shape. So yes, it is a dog.", "yes"),
        ("I can see a bicycle leaning on the wall.", "yes"),
        ("A bicycle is clearly visible.", "yes"),
        ("There's a bus, although it is not moving.", "yes"),
        ("The image shows a kitchen. There is no dog in it.", "no"),
        ("The image shows a dog. It has no collar.", "yes"),
        ("I cannot see any dog in this picture.", "no"),
        ("There doesn’t appear to be a dog.", "no"),
        ("No dog is visible.", "no"),
        ("It is.", "yes"),
        ("It is not.", "no"),
        ("There is a cat, but there is no dog.", None),
        ("There might be a dog.", None),
        ("Is there a dog in the image?", None),
        ("I'm sorry, but I can't help with that.", None),
        ("I can't see the image.", None),
        ("It is not possible to determine whether there is a dog.", None),
        ("The photo is not sharp, so it is hard to say.", None),
        ("I am asked to say yes or no.", None),
        ("Dog.", None),
    ],
)
def test_yes_or_no(reply, reading):
    assert read_yes_no(reply) == reading


@pytest.mark.parametrize(
    ("question", "reply", "reading"),
    [
        ("Is there a dog in the image?", "There is a cat, but there is no dog.", "no"),
        ("Is there a cat in the image?", "There is a cat, but there is no dog.", "yes"),
        ("Is there a dog in the image?", "The image shows a cat, not a dog.", "no"),
        ("Is the lamp switched on?", "There is a lamp, but it is not switched on.", "no"),
        ("Is the cat white?\nAnswer briefly.", "The cat is white.", "yes"),
        ("Is there a dog in the image?", "The image shows a sofa.", None),
        ("Is there a dog in the image?", "There is a dog by a No-Parking sign.", "yes"),
        ("Is the cat white?", "The cat is black.", None),
        ("Is red taller than blue?", "Blue is taller than red.", None),
        ("Is there a dog in the image?", "Dog.", None),
        ("Is there a dog in the image?", "The dog is", None),
        ("Is there a dog in the image?", "A hot dog stand", None),
    ],
)
def test_the_question_tells_which_claim_answers_it(question, reply, reading):
    assert read_yes_no(reply, question=question) == reading


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("Yes, there is a dog in the", "yes"),
        ("No", "no"),
        ("There is a dog in the", "yes"),
        ("There is no", "no"),
        ("There is", None),
        ("There is definitely", None),
        ("Let me look. There is a shape on the left, and", None),
    ],
)
def test_a_cut_off_reply_is_read_if_it_has_stated_its_answer(reply, reading):
    assert read_yes_no(reply, cut_off=True) == reading
