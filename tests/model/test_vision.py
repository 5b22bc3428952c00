from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from flowbench import Cut, UsageError, load_model
from flowbench.engine import onednn_attention, packed_attention
from flowbench.model import tiles
from flowbench.testing import Literal, noise_picture, noise_video
from support import PICTURE, TWO_PICTURES, VIDEO, slack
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


@pytest.mark.parametrize("family", FAMILIES)
def test_the_routes_for_large_pictures_give_the_stock_logits(tiny, family, monkeypatch):
    """Tiles go one at a time, and all attention goes through oneDNN."""
    monkeypatch.setattr(tiles, "FEWEST_VALUES", 1)
    monkeypatch.setattr(onednn_attention, "FEWEST_KEYS", 1)
    monkeypatch.setattr(onednn_attention, "FEWEST_SCORES", 0)
    model = tiny(family)
    for sample in (TWO_PICTURES, VIDEO):
        [trace] = model.variant().trace([sample])
        cut = Cut("image", "after_image", layers="1..2")
        found = trace.logprobs_under([[], [cut]], trace.tokens_of("Cat"))
        expected = [Literal(model, sample).logprobs(trace.tokens_of("Cat"), e) for e in ([], [cut])]
        np.testing.assert_allclose(found, expected, atol=3e-4 * slack(family))


@pytest.mark.parametrize("family", ["smolvlm", "llava", "gemma3"])
@pytest.mark.parametrize("dtype", ["mixed", "bfloat16", "float16"])
def test_in_16_bits_tiles_one_at_a_time_are_as_near_the_truth_as_in_a_batch(
    tiny_folder, family, dtype, monkeypatch
):
    def features(dtype):
        model = load_model(tiny_folder(family), dtype=dtype, device="cpu")
        return model.patch_features(TWO_PICTURES), len(model._prefixes._tiles._outputs)

    (truth, _), (batched, n_kept_before) = features("float32"), features(dtype)
    monkeypatch.setattr(tiles, "FEWEST_VALUES", 1)
    split, n_kept = features(dtype)
    assert n_kept_before == 0 and n_kept >= 2
    assert np.linalg.norm(split - truth) < 1.5 * np.linalg.norm(batched - truth)


def test_a_tile_goes_through_the_tower_once_until_the_weights_change(tiny_folder, monkeypatch):
    monkeypatch.setattr(tiles, "FEWEST_VALUES", 1)
    model = load_model(tiny_folder(), device="cpu")
    encoder, calls = model.module.model.vision_model.encoder, []
    forward = type(encoder).forward
    monkeypatch.setattr(
        type(encoder), "forward", lambda *a, **k: calls.append(1) or forward(*a, **k)
    )
    swapped = replace(TWO_PICTURES, media=TWO_PICTURES.media[::-1])
    model.trace([TWO_PICTURES])
    n_tiles = len(calls)
    [trace] = model.trace([swapped])
    assert len(calls) == n_tiles > 2
    np.testing.assert_allclose(trace.next_logits(), Literal(model, swapped).logits(), atol=3e-4)

    encoder.layers[0].mlp.fc2.weight.data *= 3
    [trace] = model.trace([swapped])
    np.testing.assert_allclose(trace.next_logits(), Literal(model, swapped).logits(), atol=3e-4)

    no_room = model.variant(budget=replace(model.decoder.budget, total=16))
    no_room.patch_features(swapped)
    calls.clear()
    no_room.patch_features(swapped)
    assert len(calls) == n_tiles


def test_a_hook_in_the_tower_gets_all_tiles_at_once(tiny, monkeypatch):
    monkeypatch.setattr(tiles, "FEWEST_VALUES", 1)
    model, sizes = tiny(), []
    tower = model.module.model.vision_model
    with tower.encoder.layers[0].register_forward_pre_hook(lambda _, a: sizes.append(len(a[0]))):
        model.variant().trace([PICTURE])
    assert len(sizes) == 1 and sizes[0] > 1


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_qwens_tower_takes_as_many_calls_of_attention_for_six_pictures_as_for_one(tiny, family):
    model, counts = tiny(family), []
    samples = [replace(PICTURE, media=(noise_picture(200, 150, n),)) for n in range(6)]
    for batch in (samples[:1], samples):
        kernel = packed_attention.scaled_dot_product_attention
        with patch.object(packed_attention, kernel.__name__, wraps=kernel) as calls:
            model.variant().trace(batch)
        counts.append(calls.call_count)
    assert counts[0] == counts[1] > 0
    assert model.module.config.vision_config._attn_implementation == "sdpa"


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
