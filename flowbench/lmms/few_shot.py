"""Few-shot examples as earlier turns. lmms-eval itself leaves out their pictures."""

import random
from typing import Any

from flowbench.errors import UsageError
from flowbench.lmms.messages import Messages

SEED = 1234
"""The default of lmms-eval's command line."""


def with_examples(task: Any, index: int, messages: Messages) -> Messages:
    """A document's messages, after `num_fewshot` solved ones if the task has pictures.

    They are the first of the few-shot split if the task says so, or else drawn for this document.
    """
    config = task.config
    if not config.num_fewshot or (config.doc_to_visual is None and not config.doc_to_messages):
        return messages
    pool, count = task.fewshot_docs(), config.num_fewshot
    own_split = config.test_split or config.validation_split
    pool_split = config.fewshot_split or config.training_split or config.validation_split
    holds_itself = pool_split in (own_split, None) and index < len(pool)
    others = range(len(pool) - holds_itself)
    if len(others) < count:
        raise UsageError(f"{config.task} has {len(others)} documents for {count} examples.")
    is_first = (config.fewshot_config or {}).get("sampler") == "first_n"
    drawn = others[:count] if is_first else random.Random(f"{SEED} {index}").sample(others, count)
    chosen = [number + (holds_itself and number >= index) for number in drawn]

    turns = [message for message in messages if message["role"] == "system"]
    for example in (pool[number] for number in chosen):
        turns += [turn for turn in task.doc_to_messages(example) if turn["role"] != "system"]
        turns.append({"role": "assistant", "content": _solution(task, example)})
    return turns + [message for message in messages if message["role"] != "system"]


def _solution(task: Any, document: Any) -> str:
    target = task.doc_to_target(document)
    target = target[0] if isinstance(target, list) else target
    is_index = isinstance(target, int) and task.config.doc_to_choice is not None
    return str(task.doc_to_choice(document)[target] if is_index else target)
