"""Both SmolVLM checkpoints, against the stock model and against values computed elsewhere."""

import json
from dataclasses import replace
from functools import cache

import nbclient
import nbformat
import pytest

import causal_definitions as causal
import definitions
import flowbench
from flowbench import Clip, Media, Region, Sample
from flowbench.testing import Literal, check_model
from flowbench_plugins.probes import Patching
from flowbench_tasks import Pairs
from flowbench_tasks.demo import PHOTOS
from support import ROOT, SMOLVLM, SMOLVLM2, write_lines

pytestmark = pytest.mark.weights
CAT = Sample("cat", (Media.picture(PHOTOS / "cat.jpg"),), "Which animal is this?", max_new_tokens=2)
COFFEE = replace(
    CAT, id="coffee", media=(Media.picture(PHOTOS / "coffee.jpg"),), prompt="Is it tea?"
)
UNTILED, TILED = '{"do_image_splitting": false}', '{"size": {"longest_edge": 1024}}'


@cache
def real(options, name=SMOLVLM):
    return flowbench.load_model(name, dtype="float32", **json.loads(options))


def golden_runs(shared, plugin, tmp_path):
    for index, case in enumerate(json.loads((shared / "golden" / f"{plugin}.json").read_text())):
        row = {"image": str(shared / "data" / case["image"]), "question": case["question"]}
        run = flowbench.evaluate(
            plugin,
            "custom",
            data=write_lines(tmp_path / f"{index}.jsonl", [row]),
            model=real(json.dumps(case["model_options"])),
            keep="all",
            plugin_options={"rule": "shift"} if plugin == "aif" else {},
            task_options={"max_new_tokens": case["max_new_tokens"]},
        )
        yield case, run.samples[0]


def test_aif_matches_the_golden_values(shared, tmp_path):
    for case, record in golden_runs(shared, "aif", tmp_path):
        assert (record.prediction, record.baseline.prediction) == (
            case["prediction"],
            case["baseline"],
        )
        assert all(record.probe[key] == case[key] for key in ("ratio", "masked", "patches"))
        assert record.probe["ratio_by_rule"] == case["ratio_by_rule"] | {"shift": case["ratio"]}


def test_flow_matches_the_golden_values(shared, tmp_path):
    for case, record in golden_runs(shared, "flow", tmp_path):
        assert (record.prediction, record.probe["tokens"]) == (case["prediction"], case["tokens"])
        assert record.probe["logprobs"] == pytest.approx(case["logprobs"], abs=1e-4)
        for flow, by_layer in case["delta"].items():
            ours = {layer: record.probe["delta"][flow][int(layer)] for layer in by_layer}
            assert ours == pytest.approx(by_layer, abs=0.05)


def test_untiled_aif_and_flow_equal_their_definitions():
    model = real(UNTILED)
    samples = [CAT, COFFEE, replace(CAT, prompt="Is there a dog in the picture or not?")]
    literals = [Literal(model, sample) for sample in samples]
    definitions.agrees_on_aif(model, samples, literals)
    definitions.agrees_on_aif(model, samples[1:2], literals[1:2])
    definitions.agrees_on_flow(model, CAT, {0: [0], 1: [29], 2: [14], 3: [2]}, literals[0])
    two = replace(CAT, media=CAT.media + COFFEE.media, max_new_tokens=1)
    definitions.agrees_on_flow(model, two, [3], flows="image->text,text->last")


def test_tiled_aif_and_flow_equal_their_definitions():
    model, wide = real(TILED), CAT.media[0].load().frames[0].crop((0, 60, 451, 280))
    sample = replace(CAT, media=(Media.picture(wide),))
    literal = Literal(model, sample)
    definitions.agrees_on_aif(model, [sample, sample], [literal, literal])
    definitions.agrees_on_flow(
        model, sample, {0: [4], 1: [27]}, literal, flows="image->text,image->last"
    )


def test_the_video_model_passes_the_conformance_checks_on_a_picture():
    only = ["stock, picture", "flows, picture", "aif", "isolation", "geometry, tall"]
    assert [check.passed for check in check_model(real(UNTILED, SMOLVLM2), only)] == [True] * 5


def test_the_video_probes_equal_their_definitions():
    frames = tuple(sample.media[0].load().frames[0].resize((450, 300)) for sample in (CAT, COFFEE))
    video = Sample(
        "video",
        (Media("two frames", lambda: Clip(frames, (0.0, 1.0)), is_video=True),),
        "Which animal?",
        references=("Cat",),
        names=("cat",),
        regions=(Region((135, 85, 300, 200)),),
        max_new_tokens=1,
    )
    model = real(UNTILED, SMOLVLM2)
    case = model, video, Literal(model, video)
    definitions.agrees_on_ablation(*case, only=["object+1"])
    definitions.agrees_on_injection(*case, only=["ablated", "right name and action"])
    definitions.agrees_on_lens(*case, tokens="object")
    definitions.agrees_on_knockout(*case, flows="object->last", layers=[(20, 29)])
    definitions.agrees_on_sensitivity(*case, layers=[23])
    causal.agrees_on_amplify(*case, (21, 27))


def test_the_causal_probes_equal_their_definitions():
    model, sample = real(UNTILED), next(Pairs().samples(None))
    sample = replace(sample, references=(sample.references[0].title(),), max_new_tokens=2)
    pair = causal.Pair(model, replace(sample, contrast=sample.contrast.title()))
    causal.agrees_on_patching(
        pair, [(3, "image", None), (12, "question", None), (26, "last", None)]
    )
    screened = {"method": "attribution", "top": "all"}
    causal.agrees_on_patching(pair, [(26, "last", n) for n in (1, 4)], by="head", **screened)
    on_object = int(pair.trace.object_patches().nonzero()[0].mean())
    causal.agrees_on_patching(pair, [(9, None, on_object)], by="patch", layers=9, **screened)
    whole = Patching(groups="all", layers="0,15,29").run(pair.trace)
    assert whole.values["restored"]["all"] == pytest.approx([1, 1, 1], abs=1e-4)
    causal.agrees_on_heads(model, sample, pair.sample, [(0, 2), (17, 8), (29, 0)])
    causal.agrees_on_activations(model, sample, pair.sample)


def test_the_example_notebook_runs():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    nbclient.execute(notebook, kernel_name="python3")
    shown = [
        out.data.get("text/html", "")
        for cell in notebook.cells
        for out in cell.get("outputs", ())
        if "data" in out
    ]
    assert "<iframe" in shown[0] and "image-&gt;text" in shown[1] and "probe.ratio" in shown[2]
