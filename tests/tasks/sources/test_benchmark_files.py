import shutil

import pytest

import flowbench
from flowbench import FlowbenchError
from flowbench.host.registry import registry
from flowbench.testing import check_task
from hub_copies import hub_copy

POPE = [{"question_id": str(n), "question": "Is there a cat?", "answer": "yes"} for n in range(3)]
SEED = {f"choice_{letter}": letter * 2 for letter in "ABCD"}
HUB = {
    "pope": (
        dict.fromkeys(["random", "popular", "adversarial"], POPE),
        "Is there a cat?\nAnswer the",
        ("Yes",),
    ),
    "textvqa": (
        {
            "validation": [
                {
                    "question_id": 5,
                    "question": "what?",
                    "answers": ["c"] + ["b"] * 9,
                    "ocr_tokens": ["SECRET"],
                }
            ]
        },
        "what?\nAnswer the",
        ("b",) * 9 + ("c",),
    ),
    "coco": (
        {
            "val": [
                {"question_id": f"COCO_val2014_00000000004{n}.jpg", "id": 9, "answer": [text]}
                for n, text in enumerate(["A big cat.", "One dog"])
            ]
        },
        "Provide a detailed",
        ("A big cat.",),
    ),
    "chartqa": (
        {"test": [{"question": "How?", "answer": "4", "type": "human_test"}]},
        "How?\nAnswer",
        ("4",),
    ),
    "chartqa_cot": (
        {"test": [{"question": "How?", "answer": "4", "type": "augmented_test"}]},
        "You are provided a chart",
        ("4",),
    ),
    "vstar": (
        {
            "test": [
                {
                    "question_id": "0",
                    "text": "Where?\n(A) up\n(B) down\nAnswer so.",
                    "label": "B",
                    "category": "relative_position",
                }
            ]
        },
        "Question: Where? Options: A. up\nB. down\nAnswer the question using",
        ("B",),
    ),
    "realworldqa": (
        {
            "test": [
                {"question": "Which?\n\nA. One\nB. Two\nPlease answer.", "answer": "A"},
                {"question": "How many?", "answer": "2"},
            ]
        },
        "Question: Which? Options: A. One\nB. Two\nPlease select",
        ("A",),
    ),
    "mmstar": (
        {
            "val": [
                {
                    "index": 0,
                    "question": "Mood?\nOptions: A: sad, B: calm",
                    "answer": "B",
                    "category": "coarse",
                    "l2_category": "emotion",
                }
            ]
        },
        "Question: Mood? Options: A. sad\nB. calm\nAnswer",
        ("B",),
    ),
    "seedbench2plus": (
        {
            "test": [
                {
                    "question_id": "7",
                    "question": "What?",
                    "answer": "D",
                    "question_image_type": "Map",
                    **SEED,
                }
            ]
        },
        "Question: What? Options: A. AA\nB. BB\nC. CC\nD. DD\nPlease select",
        ("D",),
    ),
    "countbench": (
        {"test": [{"question": "How many?", "number": 4, "text": "SECRET"}]},
        "How many? Note that",
        ("4",),
    ),
    "refcoco": (
        {
            "testA": [
                {"question_id": "3", "answer": ["the cup", "left"], "bbox": [10.0, 20.0, 30.0, 5.0]}
            ]
        },
        "Locate the cup in this image",
        ("[10.0, 20.0, 40.0, 25.0]",),
    ),
}


@pytest.mark.parametrize("name", HUB)
def test_each_task_reads_a_copy_of_its_hub_files_and_runs(tiny, tmp_path, name):
    splits, prompt, references = HUB[name]
    folder = hub_copy(tmp_path / name, splits, *("Full", "Full") if name == "pope" else ())
    options = {"units": "pixels"} if name == "refcoco" else {}
    first, *_ = check_task(registry().tasks[name](**options), folder)
    assert first.prompt.startswith(prompt) and "SECRET" not in first.prompt
    assert first.references == references
    run = flowbench.evaluate(
        "baseline", name, data=folder, model=tiny(), task_options={"max_new_tokens": 2}
    )
    assert run.summary.n_failed == 0
    assert set(registry().tasks[name].metric_names) <= set(run.summary.metrics)


def test_equal_pictures_in_hub_rows_are_one_picture(tmp_path):
    samples = check_task(
        registry().tasks["pope"](), hub_copy(tmp_path, HUB["pope"][0], "Full", "Full")
    )
    assert len(samples) == 9 and len({sample.media for sample in samples}) == 2


def test_closed_questions_can_be_scored_by_probability(tiny, tmp_path):
    folder = hub_copy(tmp_path / "seed", HUB["seedbench2plus"][0])
    run = flowbench.evaluate(
        "aif", "seedbench2plus", data=folder, model=tiny(), task_options={"scoring": "probability"}
    )
    assert {run.samples[0].prediction, run.samples[0].baseline.prediction} <= set("ABCD")


@pytest.mark.parametrize(
    ("name", "folder", "options", "count"),
    [
        ("pope", "pope", {}, 54),
        ("pope", "pope", {"variant": "aokvqa"}, 396),
        ("textvqa", "textvqa", {}, 9),
        ("textvqa", "textvqa", {"split": "test"}, 2),
        ("coco", "coco", {}, 38),
        ("coco", "coco", {"split": "train"}, 35),
        ("chartqa", "chartqa", {}, 134),
        ("vstar", "vstar", {}, 3),
    ],
)
def test_each_task_reads_its_publishers_files(shared, name, folder, options, count):
    assert len(check_task(registry().tasks[name](**options), shared / "data" / folder)) == count


def test_coco_reads_the_2014_names(shared, tmp_path):
    shutil.copytree(shared / "data/coco/val2017", tmp_path / "val2014")
    shutil.copy(
        shared / "data/coco/annotations/captions_val2017.json", tmp_path / "captions_val2014.json"
    )
    assert len(check_task(registry().tasks["coco"](), tmp_path)) == 38


def test_boxes_come_with_vstar_and_coco_objects(shared):
    [first, *_] = check_task(registry().tasks["vstar"](), shared / "data/vstar")
    assert first.regions[0].box == (1353, 305, 1453, 458)
    for sample in check_task(
        registry().tasks["coco_objects"](questions="closed"), shared / "data/coco"
    ):
        assert (
            sample.choices["ABCD".index(sample.references[0])] == sample.names[0] and sample.regions
        )


def test_a_wrong_folder_is_told_what_it_lacks(tmp_path):
    with pytest.raises(FlowbenchError, match=r"has no coco_pope_random\.json"):
        check_task(registry().tasks["pope"](), tmp_path)
    with pytest.raises(FlowbenchError, match="a record has no 'number'"):
        check_task(registry().tasks["countbench"](), hub_copy(tmp_path, HUB["chartqa"][0]))


def test_an_empty_half_is_named_and_a_missing_label_is_no_reference(tmp_path):
    (tmp_path / "png").mkdir()
    (tmp_path / "test_human.json").write_text('[{"imgname": "a.png", "query": "?", "label": null}]')
    (tmp_path / "test_augmented.json").write_text("")
    chartqa = registry().tasks["chartqa"]
    assert [sample.references for sample in chartqa(split="human").samples(tmp_path)] == [()]
    with pytest.raises(FlowbenchError, match=r"test_augmented\.json is empty"):
        list(chartqa().samples(tmp_path))
