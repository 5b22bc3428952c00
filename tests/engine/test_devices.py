"""Every tensor must be where its operation needs it. This shows nothing about GPU kernels."""

import numpy as np
import pytest
import torch

import definitions
from devices import gpu_model
from flowbench.host.registry import registry
from flowbench.testing import check_model
from pretend_gpus import PretendGpus
from support import PICTURE, TWO_PICTURES, VIDEO
from tiny_models import FAMILIES

OPTIONS = {
    "aif": {"controls": "pruning,no_picture", "maps": True},
    "patching": {"min_gap": 1e-4, "method": "attribution"},
    "var": {"tau": 2.2},
    "flow": {"window": 3},
    "knockout": {"flows": "object->last", "layers": [(4, 5)], "heads": [0]},
}


def findings(model):
    """Every probe's replies, its numbers, and the lens's top tokens."""
    texts = [reply.text for reply in model.replies(model.trace([PICTURE, PICTURE, TWO_PICTURES]))]
    numbers, top_tokens = [], []
    for entry in registry().probes.entries:
        probe = entry.plugin.configure(OPTIONS.get(entry.plugin.name, {}))
        if not set(probe.needs) & set(model.adapter.lacks):
            sample = VIDEO if probe.name in ("amplify", "frame_order") else PICTURE
            if probe.name == "cca" and model.adapter.name.startswith(("llava_", "internvl")):
                continue  # their grids do not stand each in one piece
            _, finding = definitions.run(probe, model, sample, [PICTURE, TWO_PICTURES])
            answers = [one for one in (finding.answer, *finding.conditions.values()) if one]
            model.replies([answer for answer in answers if hasattr(answer, "reply")])
            texts += [getattr(answer, "reply", answer).text for answer in answers]
            for name, array in finding.arrays.items():
                (top_tokens if name == "top" else numbers).extend(array.ravel().tolist())
    return texts, np.array(numbers), np.array(top_tokens)


def test_pretend_gpus_refuse_to_mix():
    with PretendGpus(), pytest.raises(RuntimeError, match="got tensors on"):
        torch.ones(2, device="cuda:0") + torch.ones(2).to("cuda:1")


@pytest.mark.parametrize("family", FAMILIES)
def test_spread_over_two_pretend_gpus_every_probe_gives_the_same(tiny, tiny_folder, family):
    with gpu_model(tiny_folder(family), spread=True) as (model, _):
        texts, numbers, top_tokens = findings(model)
        checks = check_model(model, ["flows, picture", "stock, batch", "aif", "geometry, tiny"])
    expected = findings(tiny(family))
    assert model.decoder.device.type == "cuda" and texts == expected[0]
    np.testing.assert_allclose(numbers, expected[1], rtol=1e-3, atol=1e-3)
    # On some processors, a rare tie between two tokens falls the other way.
    assert np.count_nonzero(top_tokens != expected[2]) <= len(top_tokens) // 100
    assert [check for check in checks if not check.passed] == []
