from dataclasses import replace

import pytest
import torch

import flowbench
from flowbench import Finding, Probe, Score, Task
from flowbench.engine import attention
from flowbench.engine.cuts import CutTable
from flowbench.testing import Literal, check_model, check_probe, check_task
from flowbench_plugins.models import Gemma3, Qwen3VL, Qwen25VL, SmolVLM
from support import PICTURE, TWO_PICTURES
from tiny_models import FAMILIES

SETTINGS = [
    *((family, {}) for family in FAMILIES),
    ("idefics3", {"do_image_splitting": False}),
    ("llava", {"do_pad": True, "prompt": "chat"}),
    ("llava", {"prompt": "aif"}),
    ("gemma3", {"do_pan_and_scan": True}),
    ("internvl", {"crop_to_patches": False}),
    ("internvl", {"max_patches": 2}),
    ("qwen2_5_vl", {"max_pixels": 6400}),
    ("qwen3_vl", {"video_as_pictures": True}),
    ("qwen3_vl", {"dtype": "bfloat16"}),
]


def failures(model, only=()):
    return {check.name: check.detail for check in check_model(model, only) if not check.passed}


@pytest.mark.parametrize(("family", "options"), SETTINGS, ids=str)
def test_every_family_conforms(tiny, family, options):
    assert failures(tiny(family, **options)) == {}


def shifted(self, encoding, locate=SmolVLM.locate):
    layout = locate(self, encoding)
    return replace(
        layout,
        patches=replace(
            layout.patches, box=layout.patches.box[[-1, *range(len(layout.patches) - 1)]]
        ),
    )


def short_span(self, encoding, locate=SmolVLM.locate):
    layout = locate(self, encoding)
    return replace(layout, spans=tuple(span[1:] for span in layout.spans))


def flat_positions(self, feed, arguments, encoding):
    return replace(feed, positions=feed.positions[:1].expand(3, -1))


@pytest.mark.parametrize(
    ("family", "adapter", "method", "broken", "caught_by"),
    [
        ("smolvlm", SmolVLM, "locate", shifted, "geometry, wide"),
        ("smolvlm", SmolVLM, "locate", short_span, "isolation"),
        ("qwen2_5_vl", Qwen25VL, "feed", flat_positions, "stock, picture"),
        ("qwen3_vl", Qwen3VL, "feed", flowbench.Adapter.feed, "flows, picture"),
        ("gemma3", Gemma3, "feed", flowbench.Adapter.feed, "stock, picture"),
    ],
)
def test_a_broken_adapter_is_caught(
    tiny_folder, monkeypatch, family, adapter, method, broken, caught_by
):
    monkeypatch.setattr(adapter, method, broken)
    found = failures(flowbench.load_model(tiny_folder(family)), [caught_by])
    assert caught_by in found and "Error" not in found[caught_by]


@pytest.mark.parametrize("dtype", ["float32", "mixed", "bfloat16", "float16"])
@pytest.mark.parametrize("family", ["llava", "qwen2_5_vl_large_keys"])
def test_in_any_dtype_a_healthy_model_passes_and_an_ignored_cut_fails(
    tiny, monkeypatch, family, dtype
):
    model, only = tiny(family, dtype), ["flows, picture", "aif", "isolation"]
    assert failures(model, only) == {}
    monkeypatch.setattr(CutTable, "acting", lambda *_: ())
    found = failures(model, only)
    assert list(found) == only and not any("Error" in detail for detail in found.values())


def test_scores_rounded_to_16_bits_are_caught(tiny, monkeypatch):
    def rounding(rows, matrices, product=attention.by_key_head):
        return product(rows, matrices).half().float()

    model = tiny("qwen2_5_vl_large_keys", "mixed")
    monkeypatch.setattr(attention, "by_key_head", rounding)
    assert "aif" in failures(model, ["aif"])


def test_the_checks_leave_the_model_as_it_was(tiny_folder):
    model = flowbench.load_model(tiny_folder("gemma3"), dtype="bfloat16")
    before = Literal(model, PICTURE).logits()
    check_model(model, ["stock, picture", "geometry, tiny"])
    assert (Literal(model, PICTURE).logits() == before).all()
    assert {weight.dtype for weight in model.module.parameters()} == {torch.bfloat16}


def test_an_unknown_check_is_refused(tiny):
    with pytest.raises(flowbench.UsageError, match="Did you mean 'isolation'"):
        check_model(tiny(), ["flows", "isolaton"])


def test_the_command_prints_a_table_and_fails_when_a_check_does(cli, tiny_folder, monkeypatch):
    status, out, _ = cli("check", "--model", tiny_folder())
    assert status == 0 and "14 of 14 passed" in out
    monkeypatch.setattr(SmolVLM, "locate", shifted)
    status, out, _ = cli("check", "--model", tiny_folder())
    assert status == 1 and "FAIL" in out


def test_a_task_that_accepts_anything_is_caught():
    class Lenient(Task):
        name = "lenient"

        def samples(self, data):
            return [PICTURE]

        def score(self, sample, reply):
            return Score(1.0)

    with pytest.raises(AssertionError, match="empty reply counts as right"):
        check_task(Lenient())


def test_a_probe_that_keeps_state_between_samples_is_caught(tiny):
    seen = []

    class Counting(Probe):
        name = "counting"

        def run(self, trace):
            seen.append(trace)
            return Finding(answer=str(len(seen)))

    with pytest.raises(AssertionError, match="depend on the other samples"):
        check_probe(Counting(), tiny(), [PICTURE, TWO_PICTURES])
