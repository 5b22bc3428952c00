"""The documents of a loaded lmms-eval task, as samples."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from flowbench.errors import UsageError
from flowbench.inputs.sample import Sample
from flowbench.lmms.few_shot import SEED, with_examples
from flowbench.lmms.generation import generation
from flowbench.lmms.messages import Messages, to_sample, user_turn


def read_samples(task: Any, frames: int, *, greedy: bool) -> Iterator[Sample]:
    """A sample's id is its document's index. A task's choices become the sample's candidates."""
    ranks_choices = task.OUTPUT_TYPE == "multiple_choice" and not task.multiple_input
    if not ranks_choices and task.OUTPUT_TYPE != "generate_until":
        raise UsageError(
            f"lmms:{task.config.task} is a {task.OUTPUT_TYPE} task. flowbench runs those that "
            "generate one reply, or rank choices for it."
        )
    settings = {} if ranks_choices else generation(task.config.generation_kwargs, greedy=greedy)
    if task.config.repeats > 1 and settings and settings["decoding"].temperature:
        raise UsageError(
            f"lmms:{task.config.task} draws {task.config.repeats} replies to each question, and a "
            "run holds one. Use lmms-eval --model flowbench, or -T greedy=true."
        )
    task.set_fewshot_seed(SEED)
    documents = task.eval_docs

    def messages(index: int) -> Messages:
        document = documents[index]
        if ranks_choices or not hasattr(task, "doc_to_messages"):
            context = task.fewshot_context(document, task.config.num_fewshot or 0)
            return user_turn(task.doc_to_visual(document), context)
        return with_examples(task, index, task.doc_to_messages(document))

    for index, document in enumerate(task.eval_docs_no_media):
        target = task.doc_to_target(document)
        targets = target if isinstance(target, list) else [] if target is None else [target]
        choices: tuple[str, ...] = ()
        if ranks_choices:
            choices = tuple(str(choice).strip() for choice in task.doc_to_choice(document))
            targets = [_choice_text(target, choices) for target in targets]
        yield replace(
            to_sample(str(index), partial(messages, index), frames),
            references=tuple(map(str, targets)),
            candidates=choices,
            rank_by_mean=ranks_choices,
            **settings,
        )


def _choice_text(target: Any, choices: tuple[str, ...]) -> str:
    """A target is a choice or its index."""
    is_index = isinstance(target, int) and 0 <= target < len(choices)
    return choices[target] if is_index else str(target).strip()
