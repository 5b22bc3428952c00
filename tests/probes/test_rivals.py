from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import definitions
from flowbench.testing import Literal
from flowbench_plugins.probes.rivals.vcd import Vcd
from flowbench_plugins.probes.rivals.vicrop import crop_box
from support import PICTURE
from tiny_models import FAMILIES


def test_vcd_equals_two_whole_passes_a_token(tiny):
    changed = [definitions.agrees_on_vcd(tiny(family), PICTURE) for family in FAMILIES]
    assert any(changed)


@pytest.mark.parametrize("family", FAMILIES)
def test_vcd_without_contrast_is_the_baseline(tiny, family):
    trace, finding = definitions.run(Vcd(a=0), tiny(family), PICTURE)
    assert finding.answer.reply == trace.reply


@pytest.mark.parametrize("family", FAMILIES)
def test_vicrop_equals_eager_attention_and_a_second_generate(tiny, family):
    definitions.agrees_on_vicrop(tiny(family), PICTURE)


@pytest.mark.parametrize("family", ["smolvlm", "mllama"])
def test_a_function_can_pick_the_tokens_even_against_a_trace_with_no_picture(tiny, family):
    model, blind = tiny(family), replace(PICTURE, media=())
    seeing, unseeing = model.trace([PICTURE, blind])
    literals, tokens = [Literal(model, sample) for sample in (PICTURE, blind)], []
    for _ in range(4):
        tokens.append(int((literals[0].logits(tokens) - literals[1].logits(tokens) / 2).argmax()))
    reply = seeing.reply_with(unseeing, lambda first, second: (first - second / 2).argmax())
    assert reply.tokens == tuple(tokens) != seeing.reply.tokens


def test_the_crop_is_the_smallest_square_around_a_hot_block():
    heat = np.zeros((10, 10))
    heat[2:4, 6:8] = 1
    assert crop_box(heat, (0, 0, 1000, 1000), (1000, 1000), 200) == (600, 200, 800, 400)
    assert crop_box(heat, (0, 0, 100, 100), (100, 100), 200) == (0, 0, 100, 100)


@given(st.integers(30, 3000), st.integers(30, 3000), st.integers(1, 12), st.integers(0, 99))
def test_the_crop_lies_in_the_picture(width, height, cells, seed):
    heat = np.random.default_rng(seed).random((cells, cells + 1))
    x1, y1, x2, y2 = crop_box(heat, (0, 0, width, height), (width, height), 336)
    assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
