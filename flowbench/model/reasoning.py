"""Thinking models: whether a prompt leaves the reasoning open, and how a reply shows it."""

from collections.abc import Callable, Sequence
from typing import Any

from flowbench.errors import SampleError, UsageError
from flowbench.inputs.sample import Sample
from flowbench.model.adapter import Adapter


class Reasoning:
    def __init__(self, adapter: Adapter, processor: Any) -> None:
        self._adapter, self._processor = adapter, processor
        self.opening, self.closing = adapter.reasoning_marks
        added = processor.tokenizer.get_added_vocab()
        self._marks = {added.get(self.opening): "<think>", added.get(self.closing): "</think>"}

    def check_option(self, source: str) -> None:
        """Refuse `thinking` where it would do nothing."""
        if self._adapter.thinking:
            question, off = (
                Sample("", (), "?"),
                self._adapter.model_copy(update={"thinking": False}),
            )
            with_it, without = (
                own.render(self._processor, question) for own in (self._adapter, off)
            )
            if with_it == without and not self.is_open(with_it):
                raise UsageError(f"{source} is no thinking model. Leave out -M thinking.")

    def is_open(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opening)

    def closed_if_off(self, prompt: str) -> str:
        """Some templates always open the reasoning. It is then closed, with nothing in it."""
        is_unwanted = self.is_open(prompt) and not self._adapter.thinking
        return f"{prompt}\n{self.closing}\n\n" if is_unwanted else prompt

    def settled(self, prompt: str, sample: Sample) -> str:
        if self._adapter.thinking and (sample.reply_start or sample.candidates):
            raise SampleError(
                "This task begins the reply or chooses it, which leaves no room for reasoning. "
                "Leave out -M thinking."
            )
        return self.closed_if_off(prompt)

    def spelt(
        self, prompt: str, tokens: Sequence[int], spell: Callable[[Sequence[int]], str]
    ) -> str:
        """A reply's text, with any reasoning between <think> and </think>, whatever its marks."""
        text, first = "<think>" * self.is_open(prompt), 0
        for index, token in enumerate(tokens):
            if token in self._marks:
                text, first = text + spell(tokens[first:index]) + self._marks[token], index + 1
        return text + spell(tokens[first:])
