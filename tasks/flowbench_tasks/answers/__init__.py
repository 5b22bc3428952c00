"""Readers of replies: yes or no, an option, a number, a box or a phrase. None means unreadable."""

from flowbench_tasks.answers.box import read_box
from flowbench_tasks.answers.choice import read_choice
from flowbench_tasks.answers.number import as_number, read_number
from flowbench_tasks.answers.text import contains_phrase, read_text, same_text
from flowbench_tasks.answers.yes_no import read_yes_no

__all__ = [
    "as_number",
    "contains_phrase",
    "read_box",
    "read_choice",
    "read_number",
    "read_text",
    "read_yes_no",
    "same_text",
]
