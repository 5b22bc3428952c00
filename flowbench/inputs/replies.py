"""What counts as the answer in a model's reply, whatever the task."""

import re

_OPENS_REASONING = re.compile(r"<(?:think|thinking|reasoning)>|\[THINK\]|◁think▷", re.I)
_CLOSES_REASONING = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]|◁/think▷", re.I)


def without_reasoning(reply: str) -> str:
    """What follows the model's reasoning. A chat template may have opened `<think>` itself.

    Reasoning that is opened and never closed leaves nothing.
    """
    return _OPENS_REASONING.split(_CLOSES_REASONING.split(reply)[-1])[0].strip()
