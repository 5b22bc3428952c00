import json
import math

import pytest

import flowbench
from flowbench import Sample
from flowbench_tasks import ChartQA, Coco, CountBench, RefCoco, Star, TextVQA
from flowbench_tasks.metrics.official import is_relaxed_match, pope_reading
from flowbench_tasks.metrics.yes_no import YES_NO_METRICS
from support import PICTURE, write_lines


def scored(task, pairs, tmp_path, **more):
    rows = [
        {"id": n, "prediction": reply, "references": [label]}
        for n, (reply, label) in enumerate(pairs)
    ]
    return flowbench.score(task, write_lines(tmp_path / "replies.jsonl", rows), **more)


@pytest.mark.parametrize(
    ("task", "tolerance", "differing"),
    [("textvqa", 1e-6, []), ("coco", 0.02, []), ("chartqa", 0, ["287"])],
)
def test_scores_agree_with_the_official_scorers(shared, task, tolerance, differing):
    """ChartQA's row 287 replies "[No No No]" to the label "No". We read that as no."""
    file = shared / "golden" / f"scores-{task}.jsonl"
    expected = {
        row["id"]: row["expected"] for row in map(json.loads, file.read_text().split("\n")[:-1])
    }
    run = flowbench.score(task, file)
    assert len(run.samples) == len(expected)
    assert [r.id for r in run.samples if abs(r.score - expected[r.id]) > tolerance] == differing


def test_an_unreadable_reply_is_wrong_and_stays_in_every_denominator(tmp_path):
    run = scored("pope", [("Yes.", "yes"), ("No", "no"), ("", "yes"), ("A dog", "no")], tmp_path)
    values = {name: found.value for name, found in run.summary.metrics.items()}
    official = {name: values.pop(f"official_{name}") for name in YES_NO_METRICS}
    assert (official["accuracy"], official["yes_ratio"]) == (0.75, 0.75)  # both pass for yes
    assert values == {
        "accuracy": 0.5,
        "precision": 0.5,
        "recall": 0.5,
        "f1": 0.5,
        "yes_ratio": 0.25,
    }
    assert run.summary.n_unreadable == 2


def test_popes_figure_is_the_mean_of_its_subsets(shared, tmp_path):
    replies = {"random-1": "Yes", "random-2": "No", "random-3": "Yes", "popular-1": "No"}
    file = write_lines(
        tmp_path / "r.jsonl", [{"id": k, "prediction": v} for k, v in replies.items()]
    )
    metrics = flowbench.score("pope", file, data=shared / "data/pope").summary.metrics
    assert [
        metrics[name].value for name in ("accuracy", "random/accuracy", "popular/accuracy")
    ] == [0.5, 1, 0]


@pytest.mark.parametrize(
    ("reply", "label", "score", "correct"),
    [
        ("95.1", "100", 1, True),
        ("100", "95.1", 0, False),
        ("0.0", "0", 1, True),
        ("0.01", "0", 0, False),
        ("2011", "1990", 1, False),
        ("1990.", "1990", 1, True),
        ("70%", "70", 1, True),
        ("70%", "0.7", 1, True),
        ("1,250", "1250", 1, True),
        ("1", "2019", 0, False),
        ("No.", "No", 1, True),
        ("It rose by 3.\n**FINAL ANSWER:** Western Cape.", "Western Cape", 1, True),
    ],
)
def test_relaxed_accuracy_and_the_stricter_filter(reply, label, score, correct):
    found = flowbench.Answer.scored(reply, ChartQA().score(Sample("", (), "", (label,)), reply))
    assert (found.score, found.correct) == (score, correct)


def test_cider_of_a_caption_does_not_depend_on_which_others_are_scored(shared, tmp_path):
    rows = [
        {"id": key, "prediction": "A kitchen with a table."} for key in ("37777", "17627", "41888")
    ]
    alone, among = (
        flowbench.score(
            "coco", write_lines(tmp_path / f"{n}.jsonl", rows[:n]), data=shared / "data/coco"
        ).samples[0]
        for n in (1, 3)
    )
    assert alone.score == among.score > 0.2 and alone.correct


def test_letters_are_read_without_the_options_texts(tmp_path):
    run = scored("mmstar", [("Answer: B", "B"), ("a person", "A")], tmp_path)
    assert [(record.score, record.unreadable) for record in run.samples] == [(1, False), (0, True)]


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("smolvlm", "[0.25, 0.2, 0.75, 0.8]"),
        ("qwen3_vl", "[250, 200, 750, 800]"),
        ("gemma3", "[200, 250, 800, 750]"),
        ("qwen2_5_vl", "[36, 19, 108, 77]"),
        ("llava", "[0.167, 0.2, 0.833, 0.8]"),
        ("llava_next", "[0.25, 0.275, 0.75, 0.725]"),
    ],
)
def test_a_box_is_converted_as_the_family_writes_it(tiny, family, reply):
    units = tiny(family).trace([PICTURE])[0].scene.box_units
    sample = Sample("", (), "", ("[50, 30, 150, 120]",), box_units=units)
    assert RefCoco().score(sample, reply).details["iou"] > 0.98


@pytest.mark.parametrize(
    ("task", "reply", "references"),
    [
        (TextVQA, "Stop", ("stop",) * 10),
        (Coco, "A dog on a red sofa.", ("A dog on a red sofa.",)),
        (ChartQA, "Peru", ("Peru",)),
        (Star, "cup", ("cup",)),
    ],
)
def test_reasoning_is_no_part_of_any_answer(task, reply, references):
    task, sample = task(), Sample("", (), "", references)
    task.prepare([sample, Sample("", (), "", ("Two birds fly.",))])
    plain = task.score(sample, reply)
    assert plain.value > 0 and task.score(sample, f"<think>Hmm, a cat?</think>\n{reply}") == plain
    assert task.score(sample, f"<think>{reply}").unreadable


@pytest.mark.parametrize(
    ("task", "reference", "reply"),
    [
        (ChartQA(), "5", "The first bar is at 5"),
        (CountBench(), "5", "On the top shelf are 5 jars, and"),
        (RefCoco(units="pixels"), "[0, 0, 50, 50]", "[0, 0, 50, 50"),
    ],
)
def test_tasks_tell_the_reader_that_a_reply_was_cut_off(task, reference, reply):
    assert task.score(Sample("", (), "", (reference,)), reply).value == 1
    assert task.score(Sample("", (), "", (reference,), reply_cut_off=True), reply).unreadable


def test_chartqas_official_score_stands_beside_ours(tmp_path):
    pairs = [
        ("70%", "0.7"),
        ("70%", "70"),
        ("4.5.", "4.5"),
        ("0.0", "0"),
        ("FINAL ANSWER: 96", "100"),
    ]
    plain, reasoned = (
        scored(task, pairs, tmp_path).summary.metrics for task in ("chartqa", "chartqa_cot")
    )
    assert (plain["accuracy"].value, plain["official_accuracy"].value) == (1, 0.2)
    assert reasoned["official_accuracy"].value == 0.6


def test_the_official_rules_agree_with_the_scripts(shared):
    lines = (shared / "golden/scores-chartqa.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    ours = [is_relaxed_match(row["prediction"].strip(), row["references"][0]) for row in rows]
    assert ours == [bool(row["expected"]) for row in rows]
    replies = "No, none.", "It is not.", "NO", "I don't see one.", "Hm. No.", ""
    assert list(map(pope_reading, replies)) == ["no", "no", "yes", "yes", "yes", "yes"]


def test_precision_is_undefined_for_a_model_that_never_says_yes(tmp_path):
    metrics = scored("pope", [("No", "yes"), ("No", "no")], tmp_path).summary.metrics
    assert math.isnan(metrics["precision"].value) and metrics["f1"].value == 0


def test_cocos_own_cider_is_that_of_the_answered_pictures(shared, tmp_path):
    results = [
        {"image_id": key, "caption": "A kitchen with a table."} for key in (37777, 17627, 41888)
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    run = flowbench.score("coco", tmp_path / "results.json", data=shared / "data/coco")
    alone = flowbench.score("coco", run.folder / "samples.jsonl", out="alone").summary.metrics
    assert run.summary.metrics["official_cider"].value == alone["cider"].value
    assert run.summary.metrics["cider"].value != alone["cider"].value
