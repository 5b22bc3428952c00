from dataclasses import replace

import pytest

from flowbench.testing import Literal
from support import PICTURE


def test_candidates_are_ranked_by_their_total_or_by_their_mean(tiny):
    model, literal = tiny(), Literal(tiny(), PICTURE)
    [trace] = model.trace([PICTURE])
    candidates = ("a", *(letter * 6 for letter in "bcdefgh"))
    logprobs = {text: literal.logprobs(trace.tokens_of(text)) for text in candidates}
    by_total, by_mean = (
        trace.ask(candidates=candidates, rank_by_mean=flag).reply.text for flag in (False, True)
    )
    assert by_total == max(candidates, key=lambda text: logprobs[text].sum())
    assert by_mean == max(candidates, key=lambda text: logprobs[text].mean()) != by_total


def test_a_list_of_messages_is_no_prompt():
    with pytest.raises(TypeError, match="question as text, not a list"):
        replace(PICTURE, prompt=[{"role": "user", "content": "What is it?"}])
