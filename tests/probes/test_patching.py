from dataclasses import replace

import numpy as np
import pytest

import flowbench
from causal_definitions import Pair, agrees_on_patching
from flowbench import At, Cut, NotApplicable, Region, UsageError
from flowbench.testing import noise_picture, noise_video
from flowbench_plugins.probes import Patching
from flowbench_plugins.probes.causal.counterfactuals import GREY, counterfactual_of, fork_of
from support import PICTURE, TWO_PICTURES, VIDEO, questions, slack
from tiny_models import FAMILIES

every_family = pytest.mark.parametrize("family", FAMILIES)
PAIR = replace(PICTURE, counterfactual=(noise_picture(200, 150, 7),), contrast="Dog")
LATE_FORK = replace(PAIR, contrast="Cap")


def groups_of(family):
    return ["question", "last", "text", *["image"] * (family != "mllama")]


@every_family
@pytest.mark.parametrize(
    ("sample", "options"),
    [
        (PAIR, {}),
        (LATE_FORK, {"window": 3, "direction": "corrupt"}),
        (LATE_FORK, {"site": "attention"}),
        (PAIR, {"site": "mlp", "method": "attribution", "top": "all"}),
        (LATE_FORK, {"method": "attribution", "top": "all"}),
    ],
    ids=["plain", "window", "attention", "mlp, estimated", "estimated"],
)
def test_groups_equal_whole_passes_with_hooks(tiny, family, sample, options):
    names = groups_of(family)
    sites = [(layer, name, None) for layer in (0, 1, 3, 5) for name in names]
    pair = Pair(tiny(family), sample)
    agrees_on_patching(pair, sites, 2e-4 * slack(family), groups=names, **options)


@every_family
def test_heads_equal_whole_passes_with_hooks(tiny, family):
    sites = [(n, name, n % 4) for n in range(6) for name in ("last", "question")]
    options = {"by": "head", "groups": "last,question", "method": "attribution", "top": "all"}
    agrees_on_patching(Pair(tiny(family), LATE_FORK), sites, 1e-4 * slack(family), **options)


@pytest.mark.parametrize("family", [f for f in FAMILIES if f != "mllama"])
def test_patches_equal_whole_passes_with_hooks(tiny, family):
    pair = Pair(tiny(family), PAIR)
    count = len(pair.trace.patches)
    sites = [(layer, None, patch) for layer in (0, 2) for patch in (0, count // 2, count - 1)]
    options = {"by": "patch", "layers": "0,2", "method": "attribution", "top": "all"}
    agrees_on_patching(pair, sites, 2e-5 * slack(family), **options)


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma3"])
@pytest.mark.parametrize("kind", ["video", "two pictures"])
def test_a_video_and_two_pictures_are_patched_as_one_picture_is(tiny, family, kind):
    sample = replace(VIDEO, counterfactual=(noise_video(200, 150, 3, 9),), contrast="Dog")
    if kind == "two pictures":
        others = noise_picture(200, 150, 8), noise_picture(90, 170, 9)
        sample = replace(TWO_PICTURES, counterfactual=others, contrast="Dog")
    names = ["image", "patches", "object", "last"]
    sites = [(layer, name, None) for layer in (0, 3) for name in names]
    agrees_on_patching(Pair(tiny(family), sample), sites, groups=names)


@every_family
def test_all_rows_restore_1_once_the_picture_has_no_other_way_in(tiny, family):
    model = tiny(family)
    finding = Patching(groups="all", min_gap=1e-4).run(model.trace([LATE_FORK])[0])
    gap = np.subtract(*finding.values["logit_difference"].values())
    missing = np.abs((np.array(finding.values["restored"]["all"]) - 1) * gap)
    late_ways = {"qwen3_vl": 2, "qwen3_vl_moe": 2, "gemma4": 5}
    first = late_ways.get(family, max(model.cross_layers, default=0))
    assert missing[first:].max() < 1e-4 * slack(family)
    assert (missing[:first] > 1e-3).all()


def test_a_screening_patches_only_the_largest_estimates(tiny):
    [trace] = tiny().trace([PAIR])
    exact = Patching(by="head", min_gap=1e-4).run(trace).values["restored"]["last"]
    found = Patching(by="head", method="attribution", top=3, min_gap=1e-4).run(trace).values
    restored, estimated = (np.array(found[k]["last"], float) for k in ("restored", "estimated"))
    patched = ~np.isnan(restored)
    assert patched.sum() == 3 and abs(estimated[patched]).min() > abs(estimated[~patched]).max()
    np.testing.assert_allclose(restored[patched], np.array(exact)[patched], atol=1e-4)


def test_a_small_budget_gives_the_same_and_the_pictures_rows_are_not_computed(tiny, tiny_folder):
    model, rows = tiny("llava"), []
    with model.decoder.layers[-1].register_forward_pre_hook(
        lambda m, a: rows.append(a[0].shape[1])
    ):
        [trace] = model.trace([PAIR])
        roomy = Patching(min_gap=1e-4).run(trace).values["restored"]
    long_passes = [count for count in rows if count >= trace.scene.length]
    assert long_passes == [trace.scene.length] * 2
    [trace] = flowbench.load_model(tiny_folder("llava"), memory=2**-12).trace([PAIR])
    for name, shares in Patching(min_gap=1e-4).run(trace).values["restored"].items():
        np.testing.assert_allclose(shares, roomy[name], atol=1e-4)


def test_an_edited_trace_is_patched_under_its_edit(tiny):
    trace, other = tiny().trace([PAIR, replace(PAIR, media=PAIR.counterfactual)])
    cut, at = other.cut(Cut("image", "last")), At("residual", "image", 2)
    expected = cut.edited(at.set(trace)).next_logits()
    assert cut.patched(trace, [at], [5], 9)[0] == pytest.approx(expected[5] - expected[9], abs=1e-4)


def test_without_a_counterfactual_the_box_is_blanked_or_the_picture_is_grey(tiny):
    boxed, bare = tiny().trace([VIDEO, replace(PICTURE, regions=())])
    blanked, origin = counterfactual_of(boxed)
    expected = np.array(boxed.clips[0].frames)
    expected[1, 50:70, 70:95] = expected[2, 60:90, 100:130] = GREY
    assert origin == "blanked box" and (np.array(blanked.clips[0].frames) == expected).all()
    grey, origin = counterfactual_of(bare)
    assert origin == "grey" and (np.array(grey.clips[0].frames[0]) == GREY).all()


@pytest.mark.parametrize(
    ("changes", "contrasts"),
    [
        ({"references": ("Yes",)}, ["N"]),
        ({"references": ("B",), "choices": ("cat", "dog", "cow")}, ["A", "C"]),
        ({"references": ("Cat",), "contrast": "cap"}, ["Cap"]),
    ],
)
def test_the_contrast_is_a_wrong_answer_in_the_answers_case(tiny, changes, contrasts):
    [trace] = tiny().trace([replace(PICTURE, **changes)])
    tokens, contrast = fork_of(trace, counterfactual_of(trace)[0])
    assert tiny().spell([*tokens[:-1], contrast]).strip() in contrasts
    assert changes["references"][0].startswith(tiny().spell(tokens).strip())


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"counterfactual": PAIR.media}, "less than 0.5"),
        ({"counterfactual": (noise_picture(400, 400),)}, "as many tokens"),
        ({"contrast": "Cats"}, "begins the contrast"),
        ({"media": (), "regions": ()}, "no picture|no token"),
    ],
)
def test_a_pair_that_cannot_be_patched_has_its_reason(tiny, changes, reason):
    with pytest.raises(NotApplicable, match=reason):
        Patching().run(tiny("qwen2_5_vl").trace([replace(PAIR, **changes)])[0])


@pytest.mark.parametrize(
    "options",
    [
        {"window": 2},
        {"top": 3},
        {"by": "head", "site": "mlp"},
        {"groups": "imag"},
        {"layers": "3..1"},
    ],
    ids=str,
)
def test_options_that_would_be_ignored_are_refused(options):
    with pytest.raises(UsageError):
        Patching.configure(options)


def test_mistaken_calls_raise(tiny):
    trace, longer = tiny().trace([PAIR, replace(PAIR, prompt="What is it, then?")])
    at = At("residual", "image", 1)
    for call, reason in [
        (lambda: trace.patched(longer, [at], [1], 2), "as many tokens"),
        (lambda: trace.patched(trace, at, [1], 2), "a list"),
        (lambda: trace.patched(trace, [At("weights", "last")], [1], 2), "cannot be patched"),
        (lambda: trace.attribution(trace, at, [], 2), "Tokens are a list"),
        (lambda: trace.logit_differences([], [1], 2), "at least one edit"),
    ]:
        with pytest.raises(UsageError, match=reason):
            call()


def test_a_run_divides_the_mean_change_by_the_mean_gap(tiny):
    options = {"plugin_options": {"min_gap": 1e-4}, "task_options": {"pairs": 2}, "keep": "all"}
    run = flowbench.evaluate("patching", "pairs", model=tiny(), **options)
    gaps = np.array([np.subtract(*r.probe["logit_difference"].values()) for r in run.samples])
    shares = np.array([record.probe["restored"]["image"] for record in run.samples])
    pooled = run.summary.probe["restored"]["image"]
    np.testing.assert_allclose(pooled, gaps @ shares / gaps.sum(), atol=1e-6)
    assert np.abs(pooled - shares.mean(0)).max() > 1e-3 and not run.summary.notes


@pytest.mark.parametrize("by", ["group", "patch", "head"])
@pytest.mark.parametrize("method", ["exact", "attribution"])
def test_every_mode_has_an_overview_figures_and_a_view(tiny, tmp_path, by, method):
    options = {"by": by, "method": method, "min_gap": 1e-4, "layers": "0..2"}
    data = questions(tmp_path, 5, 1)
    run = flowbench.evaluate(
        "patching", "custom", data=data, model=tiny(), keep="all", plugin_options=options
    )
    assert len(run.probed) == 5 and not run.summary.notes and list(run.folder.glob("figures/*.pdf"))
    kinds = [piece.kind for piece in Patching(**options).view(run, run.probed[0])]
    assert kinds[0] == {"group": "curves", "patch": "overlay", "head": "grid"}[by]


def test_a_box_beyond_the_picture_is_blanked_as_far_as_it_reaches(tiny):
    [trace] = tiny().trace([replace(PICTURE, regions=(Region((150, -20, 400, 30)),))])
    changed = (np.array(counterfactual_of(trace)[0].clips[0].frames[0]) == GREY).all(-1)
    assert changed[:30, 150:].all() and changed.sum() < 30 * 50 + 5
