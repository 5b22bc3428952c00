from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import causal_definitions as causal
import flowbench
from flowbench import Media
from flowbench.testing import Literal, noise_picture
from support import PICTURE, slack
from tiny_models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("site", ["residual", "attention", "mlp"])
def test_the_saved_states_are_the_stock_models(tiny, family, site):
    model = tiny(family)
    causal.agrees_on_activations(
        model, PICTURE, Literal(model, PICTURE), site, 1e-4 * slack(family)
    )


def probed(model, pictures, labels, each=1, **options):
    samples = [
        replace(PICTURE, id=f"{n}-{q}", media=(picture,), references=(label,), max_new_tokens=1)
        for n, (picture, label) in enumerate(zip(pictures, labels, strict=True))
        for q in range(each)
    ]
    options = {"groups": "image", "layers": "0,5"} | options
    return flowbench.evaluate("activations", samples, model=model, plugin_options=options)


def test_a_label_that_the_picture_holds_is_read_and_shuffled_ones_are_not(tiny):
    labels = ["red", "blue"] * 15
    pictures = [
        Media.picture(
            Image.blend(
                noise_picture(64, 64, n).load().frames[0], Image.new("RGB", (64, 64), label), 0.7
            )
        )
        for n, label in enumerate(labels)
    ]
    run = probed(tiny("llava"), pictures, labels)
    assert min(run.summary.probe["accuracy"]["image"]) > 0.9 and not run.summary.notes
    assert max(run.summary.probe["shuffled"]["image"]) < 0.75
    saved = load_file(run.folder / run.samples[0].probe["file"])
    assert saved["image.mean"].shape == (2, tiny("llava").decoder.hidden_size)


def test_a_picture_is_never_in_both_the_training_and_the_test_part(tiny):
    """Its questions share a label that nothing in it foretells, so a leak would score 100%."""
    labels = np.random.default_rng(0).permutation(["a", "b"] * 10).tolist()
    run = probed(tiny("llava"), [noise_picture(64, 64, n) for n in range(20)], labels, each=4)
    assert max(run.summary.probe["accuracy"]["image"]) < 0.8


def test_with_too_few_pictures_the_states_are_saved_and_the_table_says_why(tiny):
    run = probed(tiny("llava"), [noise_picture(64, 64, n) for n in range(4)], "abab")
    [table] = [piece for piece in run.summary.pieces if piece.title == "Best layers"]
    assert "No linear probe for image" in table.caption and len(run.probed) == 4
