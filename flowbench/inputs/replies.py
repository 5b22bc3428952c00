"""What counts as the answer in a model's reply, whatever the task."""


def without_reasoning(reply: str) -> str:
    """What follows the model's reasoning. A chat template may have opened `<think>` itself.

    Reasoning that is opened and never closed leaves nothing.
    """
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()
