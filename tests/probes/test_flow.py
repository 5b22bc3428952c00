import math
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import definitions
import flowbench
from flowbench import Mark, Record, Run
from flowbench.results.records import Manifest
from flowbench.results.run import arrays_file
from flowbench_plugins.probes.flow.probe import Flow
from support import PICTURE, TWO_PICTURES, questions
from tiny_models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_flow_equals_one_pass_a_token(tiny, family):
    definitions.agrees_on_flow(tiny(family), PICTURE, [0, 2, 5], window=3)


@pytest.mark.parametrize(
    ("sample", "options"),
    [
        (TWO_PICTURES, {"window": [1, 4, 15]}),
        (replace(PICTURE, max_new_tokens=1), {}),
        (
            PICTURE,
            {"temperature": 0.6, "target": "reference", "flows": "question->last,image->question"},
        ),
    ],
)
def test_flow_with_options_equals_one_pass_a_token(tiny, sample, options):
    definitions.agrees_on_flow(tiny(), sample, [0, 5], **options)


def test_the_reference_is_the_target_when_asked(tiny):
    _, finding = definitions.run(Flow(target="reference"), tiny(), PICTURE)
    assert "".join(finding.values["pieces"]) == " Cat"


@pytest.mark.parametrize("marker", ["FINAL ANSWER: ", "**Final answer:** ", "**FINAL ANSWER**:\n"])
def test_the_final_answer_starts_after_the_marker(tiny, marker):
    sample = replace(PICTURE, references=(f"So 3. {marker}42",))
    _, finding = definitions.run(Flow(target="reference", flows="last->last"), tiny(), sample)
    assert "".join(finding.values["pieces"][finding.values["final_answer_from"] :]) == "42"


def stored_run(folder, replies):
    """Each reply is (piece, q / p) pairs; the ratio holds in the first of two layers."""
    (folder / "arrays").mkdir(exist_ok=True)
    records = []
    for index, (reply, correct, final) in enumerate(replies):
        ratios = np.log([[ratio for _, ratio in reply], [1] * len(reply)]).astype(np.float32)
        arrays = {"clean": np.zeros(len(reply), np.float32), "cut": ratios[None, None]}
        save_file(arrays, folder / arrays_file(str(index)))
        found = {"pieces": [piece for piece, _ in reply], "final_answer_from": final}
        records.append(Record(id=str(index), group=str(index), correct=correct, probe=found))
    return Run(folder, Manifest(plugin="flow", task="custom", model="m"), records)


def test_the_analyses_follow_from_the_stored_probabilities(tmp_path):
    run = stored_run(tmp_path, [([("a", 0.25), (" b", 1.0)], True, 1), ([("c", 0.9)], False, None)])
    pieces = Flow(flows="image->text").summarise(run).pieces
    first_layer = {piece.title: piece.series[0].y[0] for piece in pieces}
    expected = {
        "Flow by layer": -30,
        "Normalised": -30,
        "Unnormalised": -42.5,
        "Whole response": -50,
        "Reasoning": -75,
        "Final answer": 0,
        "Right answers": -50,
        "Wrong answers": -10,
    }
    assert first_layer == pytest.approx(expected, abs=1e-4)


def word_table(run, flow):
    tables = [piece for piece in Flow(flows=flow).summarise(run).pieces if piece.kind == "table"]
    return tables[0] if tables else None


@pytest.mark.parametrize("flow", ["image->text", "image->last"])
def test_the_word_table_takes_frequent_words_and_clips_rises(tmp_path, flow):
    rare = [(f" w{n}", 0.01) for n in range(30)]
    replies = [
        [("Do", 0.25), ("g", 1.0), (" the", 0.8), (".", 0.1)],
        [(" dog", 3.0), (" the", 1.0), *rare],
    ]
    table = word_table(stored_run(tmp_path, [(reply, True, None) for reply in replies * 5]), flow)
    assert [(word, count) for word, count, *_ in table.rows] == [("dog", 10), ("the", 10)]
    assert math.isclose(table.rows[0][2], -25, abs_tol=1e-3) and flow in table.caption
    assert math.isclose(table.rows[1][2], -10, abs_tol=1e-3)
    for few in (replies * 4, [replies[0] * 9, replies[1]]):  # uses, and then pictures
        assert word_table(stored_run(tmp_path, [(r, True, None) for r in few]), flow) is None


def test_marked_words_get_curves_by_their_label(tmp_path):
    reply = [(" A", 1.0), (" d", 0.25), ("og", 1.0), (" and", 1.0), (" cat", 0.9)]
    run = stored_run(tmp_path, [(reply, False, None)])
    marks = [Mark(2, 5, "real"), Mark(10, 13, "made up")]
    run.samples[0] = run.samples[0].model_copy(
        update={"prediction": "A dog and cat", "marks": marks}
    )
    by_label = Flow(flows="image->text").summarise(run).values["by_label"]
    drops = {label: curves["image->text"][0] for label, curves in by_label.items()}
    assert drops == pytest.approx({"real": -50, "made up": -10}, abs=1e-3)


def test_a_run_writes_figures_and_marks_cross_attention_layers(tiny, tmp_path):
    run = flowbench.evaluate(
        "flow",
        "custom",
        data=questions(tmp_path, 2, 1),
        model=tiny("mllama"),
        keep="all",
        plugin_options={"window": [1, 3]},
        task_options={"max_new_tokens": 2},
    )
    assert run.summary.pieces[0].marks == [1, 4]
    assert [value == 0 for value in run.samples[0].probe["delta"]["image->last"]] == [
        True,
        False,
        True,
    ] * 2
    names = {file.name for file in (run.folder / "figures").iterdir()}
    assert {
        f"{name}.{kind}" for name in ("flow-by-layer", "windows") for kind in ("png", "pdf", "csv")
    } <= names
