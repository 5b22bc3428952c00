"""Conformance checks that any plugin can run on itself, and what they are built from."""

from flowbench.testing.checks import Check, check_model, results_table
from flowbench.testing.literal import Literal
from flowbench.testing.plugins import check_probe, check_task
from flowbench.testing.tiny import noise_picture, noise_video, save_tiny, tiny_tokenizer

__all__ = [
    "Check",
    "Literal",
    "check_model",
    "check_probe",
    "check_task",
    "noise_picture",
    "noise_video",
    "results_table",
    "save_tiny",
    "tiny_tokenizer",
]
