"""Decodes and preprocesses pictures on other threads, while a GPU works on earlier ones."""

import copy
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from flowbench.inputs.sample import Sample
from flowbench.model.prompts import Prompter
from flowbench.model.scenes import Prompt, encode_prompt

THREADS = min(4, os.cpu_count() or 1)


class Encoded(NamedTuple):
    """The questions on one picture."""

    prompts: list[Prompt]
    failures: list[tuple[Sample, Exception]]

    @property
    def nbytes(self) -> int:
        return sum(scene.nbytes for scene in {prompt.scene for prompt in self.prompts})


def encode_picture(prompter: Prompter, questions: Sequence[Sample]) -> Encoded:
    """A fault in one question costs that question alone."""
    encoded = Encoded([], [])
    for sample in questions:
        scene = encoded.prompts[-1].scene if encoded.prompts else None
        try:
            encoded.prompts.append(encode_prompt(prompter, sample, scene))
        except Exception as error:
            encoded.failures.append((sample, error))
    return encoded


class EncodingThreads:
    """Each has a copy of the processor, since a tokenizer changes its own settings as it works."""

    def __init__(self, prompter: Prompter) -> None:
        self._prompter, self._local = prompter, threading.local()
        self._pristine = copy.deepcopy(prompter.processor)
        self._executor = ThreadPoolExecutor(THREADS, "flowbench-encode")

    def ahead(
        self, pictures: Iterable[Sequence[Sample]], most: int, most_bytes: int
    ) -> Iterator[Encoded]:
        """In order, up to `most` pictures ahead, if so many of the largest yet fit `most_bytes`."""
        queue: deque[Future[Encoded]] = deque()
        largest = 0
        try:
            for questions in pictures:
                queue.append(self._executor.submit(self._encode, questions))
                while queue and len(queue) > min(most, most_bytes // largest if largest else 0):
                    largest = max(largest, queue[0].result().nbytes)
                    yield queue.popleft().result()
            while queue:
                yield queue.popleft().result()
        finally:
            for future in queue:
                future.cancel()

    def _encode(self, questions: Sequence[Sample]) -> Encoded:
        if not hasattr(self._local, "prompter"):
            self._local.prompter = replace(self._prompter, processor=copy.deepcopy(self._pristine))
        return encode_picture(self._local.prompter, questions)
