"""Readers of replies: yes or no, an option, a number, a box or a phrase. None means unreadable.

Each finds the part of the reply that states the answer (statement.py), then reads its own kind of
answer there. `cut_off` says that the token limit ended the reply.
"""

from flowbench_tasks.answers.box import read_box
from flowbench_tasks.answers.choice import read_choice
from flowbench_tasks.answers.number import as_number, read_number
from flowbench_tasks.answers.text import affirms, contains_phrase, read_text, same_text
from flowbench_tasks.answers.yes_no import as_yes_no, read_yes_no

__all__ = [
    "affirms",
    "as_number",
    "as_yes_no",
    "contains_phrase",
    "read_box",
    "read_choice",
    "read_number",
    "read_text",
    "read_yes_no",
    "same_text",
]
