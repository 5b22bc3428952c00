"""Log-likelihoods of given continuations, as lmms-eval's own models define them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from lmms_eval.api.instance import GenerationResult

from flowbench.engine.decoding_settings import GREEDY
from flowbench.errors import NotApplicable, SampleError, UsageError
from flowbench.host.probe import Probe
from flowbench.inputs.sample import Sample
from flowbench.model.model import Model
from flowbench.model.trace import Trace
from flowbench.runner.batches import make_batches


class Likelihood(tuple[float, bool], GenerationResult):  # type: ignore[misc]
    """A continuation's mean loss, and whether it is the greedy reply.

    The evaluator would turn a plain pair into a string.
    """


IMPOSSIBLE = Likelihood((math.inf, False))
"""What a sample that failed gives for each of its continuations."""


def likelihoods(
    model: Model, probe: Probe, samples: Sequence[Sample], continuations: Sequence[str], seed: int
) -> Iterator[tuple[int, Likelihood | SampleError]]:
    """For each sample's index, its continuation's likelihood or why it has none."""
    model = model.variant(seed=seed)
    probe.check_model(model)
    probe.prepare(model, samples, seed)
    by_picture = (index for batch in make_batches(samples, 1) for index in batch)
    for sample, same_question in groupby(by_picture, key=samples.__getitem__):
        indices = list(same_question)
        try:
            trace = _edited_trace(model, probe, sample)
            results = [_likelihood(trace, continuations[index]) for index in indices]
        except SampleError as error:
            yield from ((index, error) for index in indices)
        else:
            yield from zip(indices, results, strict=True)


def _edited_trace(model: Model, probe: Probe, sample: Sample) -> Trace:
    [trace] = model.trace([sample])
    try:
        answer = probe.run(trace).answer
    except NotApplicable:
        return trace
    if answer is not None and not isinstance(answer, Trace):
        raise UsageError(f"{probe.name} gives replies only, and no log-likelihoods.")
    return trace if answer is None else answer


def _likelihood(trace: Trace, continuation: str) -> Likelihood:
    tokens = trace.tokens_of(continuation.strip())
    if not tokens:
        raise SampleError("One of its continuations is empty.")
    as_long = replace(
        trace, sample=replace(trace.sample, max_new_tokens=len(tokens), decoding=GREEDY)
    )
    loss = -trace.loglikelihood(tokens) / len(tokens)
    return Likelihood((loss, list(as_long.reply.tokens) == tokens))
