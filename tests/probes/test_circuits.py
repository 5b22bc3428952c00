from dataclasses import replace

import numpy as np
import pytest

import causal_definitions
import definitions
import flowbench
from flowbench import NotApplicable, Record, Region
from flowbench.testing import Literal, noise_picture
from flowbench_plugins.probes import Ablation, Amplify, Lens
from flowbench_plugins.probes.circuits import setup, views
from support import PICTURE, VIDEO, questions, slack, write_lines, write_video
from tiny_models import FAMILIES

every_family = pytest.mark.parametrize("family", FAMILIES)
with_patch_states = pytest.mark.parametrize("family", [f for f in FAMILIES if f != "mllama"])


@pytest.fixture
def case(tiny, family):
    return tiny(family), VIDEO, Literal(tiny(family), VIDEO)


@every_family
def test_ablation_equals_replacing_the_stock_embeddings(case):
    definitions.agrees_on_ablation(*case)


@with_patch_states
def test_injection_equals_replacing_the_stock_embeddings(case):
    definitions.agrees_on_injection(*case)


@with_patch_states
def test_the_lens_reads_the_stock_hidden_states(case):
    definitions.agrees_on_lens(*case)


@every_family
def test_knockout_equals_explicit_masks(case):
    heads = None if case[0].linear_layers else [0, 3]
    definitions.agrees_on_knockout(
        *case, flows="object+1->last,context->question", layers=[(0, 2), (4, 5)], heads=heads
    )


def test_the_default_knockout_grid_equals_explicit_masks(tiny):
    definitions.agrees_on_knockout(tiny(), PICTURE, Literal(tiny(), PICTURE))


@every_family
def test_gradients_agree_with_finite_differences(case):
    definitions.agrees_on_sensitivity(*case, layers=[0, -1])


@with_patch_states
def test_amplify_equals_scaling_the_stock_heads(case, family):
    causal_definitions.agrees_on_amplify(*case, (1, 5), 1e-4 * slack(family))


@every_family
def test_the_frame_orders_equal_asking_about_the_reordered_video(tiny, family):
    causal_definitions.agrees_on_frame_order(tiny(family), VIDEO)


def test_amplifys_window_scales_with_the_depth_and_a_picture_has_no_temporal_head(tiny):
    video, picture = tiny().trace([VIDEO, PICTURE])
    assert Amplify().run(video).values["layers"] == [4, 5]
    assert setup.scaled((20, 25), 28, 28) == (20, 25)
    with pytest.raises(NotApplicable, match="one frame"):
        Amplify().run(picture)


def test_no_head_is_temporal_if_a_sliding_window_hides_all_frames_but_one(tiny):
    sample = replace(VIDEO, prompt="What? " * 15)  # the window is 150 tokens
    finding = Amplify().run(tiny("llava_next").trace([sample])[0])
    assert finding.values["heads"] == 0 and not finding.arrays["spread"].any()


def test_the_video_probes_have_their_tables_and_amplify_can_be_swept(cli, tiny_folder, tmp_path):
    write_video(tmp_path / "v.mp4", [noise_picture(64, 48, n).load().frames[0] for n in range(4)])
    row = {"video": "v.mp4", "question": "Which object was taken by the person?", "answer": "cup"}
    data = write_lines(tmp_path / "q.jsonl", [row | {"box": [1, 1, 20, 20]}])
    common = "--task", "custom", "--data", data, "--model", tiny_folder(), "--keep", "all"
    status, out, _ = cli("eval", "--plugin", "frame_order,injection", *common)
    assert status == 0 and "0 failed" in out and "could not" not in out
    assert all(word in out for word in ("reversed", "swapped", "ablated", "wrong name and action"))
    sweep = "--sweep", "layers=0..2,3..5", "--sweep", "factor=1,3.5"
    assert cli("eval", "--plugin", "amplify", *sweep, *common, "--out", "swept")[0] == 0
    runs = [flowbench.load_run(file.parent) for file in tmp_path.glob("swept/*/run.json")]
    cells = {(r.manifest.plugin_options["factor"], r.samples[0].probe["layers"][0]) for r in runs}
    assert cells == {(1, 0), (1, 3), (3.5, 0), (3.5, 3)}
    for run in (run for run in runs if run.manifest.plugin_options["factor"] == 1):
        assert run.samples[0].prediction == run.samples[0].baseline.prediction


def test_the_papers_ranges_stand_at_32_layers_and_scale():
    assert list(setup.stages(32).values()) == [
        (0, 9),
        (5, 14),
        (11, 20),
        (15, 24),
        (21, 31),
        (0, 31),
    ]
    assert setup.stages(64)["middle"] == (22, 41)
    assert all(
        0 <= a <= b < depth for depth in range(1, 90) for a, b in setup.stages(depth).values()
    )


def test_object_tokens_are_in_every_grid_of_the_frames_that_show_it(tiny):
    sample = replace(PICTURE, media=(noise_picture(160, 160),), regions=(Region((61, 61, 79, 79)),))
    [trace] = tiny().trace([sample])  # an 8 by 8 grid of four tiles, and a 4 by 4 thumbnail
    assert [trace.object_patches(rings).sum() for rings in range(3)] == [1 + 1, 9 + 9, 25 + 16]
    [trace] = tiny().trace([VIDEO])
    assert set(trace.patches.frames[trace.object_patches(2), 0]) == {1, 2}


@pytest.mark.parametrize(
    ("family", "box"),
    [("smolvlm", (300, 300, 400, 400)), ("llava", (0, 0, 10, 150)), ("mllama", (0, 151, 200, 190))],
    ids=["outside", "cropped away", "on padding"],
)
def test_a_box_without_a_patch_gives_a_reason(tiny, family, box):
    [trace] = tiny(family).trace([replace(PICTURE, regions=(Region(box),))])
    with pytest.raises(NotApplicable, match="No patch shows the box"):
        trace.object_patches()


def test_the_vision_tower_runs_once_and_the_lens_reads_a_few_rows_at_a_time(tiny):
    model, calls, rows, probe = tiny(), [], [], Ablation()
    probe.prepare(model, [PICTURE], 0)
    sample = replace(VIDEO, prompt="So?" * 50, media=(replace(VIDEO.media[0], key="unseen"),))
    with (
        model.module.model.vision_model.register_forward_hook(lambda *_: calls.append(1)),
        model.module.lm_head.register_forward_pre_hook(lambda m, a: rows.append(len(a[0]))),
    ):
        [trace] = model.trace([sample])
        assert len(probe.run(trace).conditions) >= 4
        Lens().run(trace)
    assert len(calls) == 1 and max(rows) < len(trace)


def test_the_mean_patch_does_not_depend_on_the_limit(tiny, tmp_path):
    settings = {
        "data": questions(tmp_path),
        "model": tiny(),
        "keep": "all",
        "plugin_options": {"reference": 3},
    }
    short, long = (flowbench.evaluate("ablation", "custom", limit=n, **settings) for n in (1, 3))
    assert short.samples[0].probe["kl"] == pytest.approx(long.samples[0].probe["kl"], abs=1e-5)


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([1, 2, 1, 2, 1], "holds"),
        ([-1, -2, -1, -2, -1], "fails"),
        ([1, -2, 3, -1, 1], "too few samples"),
        ([1, 1.1, 1], "too few samples"),
    ],
)
def test_a_claim_needs_an_interval_on_one_side(values, verdict):
    records = [Record(id=str(n), group=str(n)) for n in range(len(values))]
    claim = views.Claim("a is more than b", "a - b", records, np.array(values))
    found = views.claims({"Eq. 5": claim}, main=["Eq. 5"])
    assert found.result.startswith(
        f"The paper's claim that a is more than b {views.VERDICTS[verdict]}"
    )
    assert found.values["claims"]["Eq. 5"]["verdict"] == verdict


@pytest.mark.parametrize("probe", ["lens", "injection", "amplify"])
def test_a_family_without_patch_states_is_refused_before_anything_is_written(
    cli, tiny_folder, tmp_path, probe
):
    status, _, err = cli(
        "eval", "--plugin", probe, "--task", "demo", "--model", tiny_folder("mllama")
    )
    assert status == 2 and f"{probe} cannot run on mllama" in err
    assert not (tmp_path / "runs").exists()
