from dataclasses import replace

import numpy as np
import pytest

from flowbench import UsageError
from flowbench.testing import Literal, noise_picture, noise_video
from support import PICTURE
from tiny_models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_pictures_that_share_the_tower_give_the_stock_logits_of_each_alone(tiny, family):
    model, calls = tiny(family), []
    media = [
        *(noise_picture(*size, n) for n, size in enumerate([(200, 150), (200, 150), (90, 170)])),
        *(noise_video(200, 150, 4, seed, gap=seed) for seed in (11, 22)),
    ]
    samples = [
        replace(PICTURE, media=(one,), prompt="Why" * (n + 1)) for n, one in enumerate(media)
    ]
    with model.module.register_forward_pre_hook(lambda *_: calls.append(1)):
        traces = model.variant().trace(samples)
    assert len(calls) <= 3
    for trace in traces:
        expected = Literal(model, trace.sample).logits()
        np.testing.assert_allclose(trace.next_logits(), expected, atol=3e-4)


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "mllama"])
def test_a_traces_own_features_in_its_patches_change_nothing(tiny, family):
    [trace] = tiny(family).trace([PICTURE])
    everything, features = np.arange(len(trace.patches)), trace.patch_features()
    same = trace.replace_patches(everything, features)
    assert (same.next_logits() == trace.next_logits()).all()
    swapped = trace.replace_patches([0, 1], features[[1, 0]]).patch_features()
    assert (swapped == features[[1, 0, *everything[2:]]]).all()
    with pytest.raises(UsageError, match="The features have the shape"):
        trace.replace_patches(everything, features[:, 0])
