import json
import re
from collections import Counter

import pytest

import flowbench
from flowbench import FlowbenchError, Sample
from flowbench.testing import noise_picture
from flowbench_tasks import Chair
from flowbench_tasks.metrics.chair import CLASS_OF, mentions
from hub_copies import hub_copy
from support import write_lines


def classes(caption):
    return [mention.coco_class for mention in mentions(caption)]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Two Men, geese and mice.", ["person", "bird", "mouse"]),
        ("Knives on buses; the ladies' wine glasses", ["knife", "bus", "person", "wine glass"]),
        ("A dog's hot dogs, hot. Dog", ["dog", "hot dog", "dog"]),
        ("Baby elephants, a baby, adult cubs", ["elephant", "person"]),
        ("A passenger train on train tracks, by home plate", ["train"]),
        ("A bow tie and teddy\nbears", ["tie", "teddy bear"]),
        ("The seat of the toilet, a toilet seat, a cat", ["toilet", "toilet", "cat"]),
        ("A seat, **skis** and sports balls", ["chair", "skis", "sports ball"]),
        ("A cat-like carpet; he is seated and skiing", []),
        ("A laptop computer on a dining table", ["laptop", "dining table"]),
    ],
)
def test_a_caption_names_these_classes(caption, expected):
    assert classes(caption) == expected


def test_each_name_of_lmms_evals_list_is_read_as_its_class():
    from lmms_eval.tasks.coco_cap_chair import utils

    listed = utils.INVERSE_SYNONYM_DICT
    others = {name for name, coco_class in listed.items() if classes(name) != [coco_class]}
    assert others == {" motor bike", " cheesecake", "iPhone", "stove top oven"}
    assert CLASS_OF.keys() == listed.keys() - others


def test_marks_lie_on_the_words_even_after_reasoning():
    reply = "<think>a cat?</think> 🐈 Two Teddy bears and a dog."
    score = Chair().score(Sample("1", (), "", ("dog",)), reply)
    assert [(reply[mark.start : mark.end], mark.is_fault) for mark in score.marks] == [
        ("Teddy bears", True),
        ("dog", False),
    ]


@pytest.fixture
def coco(tmp_path):
    """Picture 1 has a dog and, by its caption, a couch; 2 a cat; 3 nothing."""
    folder = tmp_path / "coco"
    (folder / "val2014").mkdir(parents=True)
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2, 3)]
    for n in (1, 2, 3):
        noise_picture(64, 64, n).load().frames[0].save(folder / "val2014" / f"{n}.jpg")
    files = {
        "instances": [{"image_id": 1, "category_id": 18}, {"image_id": 2, "category_id": 17}],
        "captions": [{"image_id": 1, "caption": "Puppies on a sofa."}],
    }
    categories = [{"id": 17, "name": "cat"}, {"id": 18, "name": "dog"}]
    for kind, rows in files.items():
        content = {"images": images, "annotations": rows, "categories": categories}
        (folder / f"{kind}_val2014.json").write_text(json.dumps(content))
    return folder


def test_the_metrics_are_pooled_over_the_captions(coco, tmp_path):
    captions = {1: "A dog, a dog and a car.", 2: "A kitten.", 3: "A bus, a bus."}
    rows = [{"image_id": key, "caption": caption} for key, caption in captions.items()]
    file = write_lines(tmp_path / "a.jsonl", rows)
    run = flowbench.score("chair", file, data=coco, task_options={"subset": 1})
    assert {name: metric.value for name, metric in run.summary.metrics.items()} == pytest.approx(
        {"chair_s": 2 / 3, "chair_i": 3 / 6, "recall": 2 / 3, "length": 13 / 3}
    )
    assert [record.correct for record in run.samples] == [False, True, False]


def test_captions_are_not_taken_for_classes(tmp_path):
    rows = [{"id": 1, "prediction": "A dog.", "references": ["A dog on a sofa."]}]
    with pytest.raises(FlowbenchError, match="none of COCO's classes"):
        flowbench.score("chair", write_lines(tmp_path / "a.jsonl", rows))


def test_the_hubs_files_give_the_objects(tmp_path):
    rows = [{"question_id": "42", "gt_object": ["dog", "cat", "dog"]}]
    [sample] = Chair().samples(hub_copy(tmp_path, {"test": rows}))
    assert (sample.id, sample.references) == ("42", ("cat", "dog"))


def test_flow_follows_hallucinated_objects_by_default(coco, tiny, monkeypatch):
    monkeypatch.setattr("flowbench.model.model.Model.spell", lambda *_: "dog cat")
    monkeypatch.setattr("flowbench.model.model.Model.pieces", lambda *_: ["dog", " cat"])
    options = {"max_new_tokens": 2}
    run = flowbench.evaluate("flow", "chair", data=coco, model=tiny(), task_options=options)
    assert Counter(mark.is_fault for r in run.probed for mark in r.marks) == {True: 4, False: 2}
    assert list(run.summary.probe["by_label"]) == ["hallucinated object", "real object"]


@pytest.mark.parametrize("plural", ["men", "gentlemen", "grandchildren", "thieves", "people"])
def test_an_irregular_plural_is_a_mention(plural):
    assert [each.coco_class for each in mentions(f"Two {plural} wait.")] == ["person"]


def test_lmms_evals_scorer_differs_only_in_verbs_and_in_plurals_that_it_misses(shared):
    from lmms_eval.tasks.coco_cap_chair.utils import caption_to_words

    try:
        caption_to_words("A dog.")
    except LookupError:
        pytest.skip("lmms-eval's scorer needs NLTK's punkt, tagger and WordNet data")
    data, captions = shared / "data", set()
    for file in data.glob("**/captions_*.json"):
        captions |= {row["caption"] for row in json.loads(file.read_text())["annotations"]}
    for file in data.glob("**/scoring/coco.jsonl"):
        for row in map(json.loads, file.read_text().splitlines()):
            captions |= {row["prediction"], *row["references"]}
    unexplained = []
    for caption in captions:
        found, theirs = mentions(caption), Counter(caption_to_words(caption)[1])
        ours = Counter(each.coco_class for each in found)
        plurals = {m.coco_class for m in found if caption[m.start : m.end].lower() not in CLASS_OF}
        stems = re.findall(r"(\w+?)(?:ing|ed)\b", caption.lower())
        verbs = {CLASS_OF.get(name) for stem in stems for name in (stem, f"{stem}e", stem[:-1])}
        if set(ours - theirs) - plurals or set(theirs - ours) - verbs:
            unexplained.append(caption)
    assert len(captions) > 3000
    assert ["stove" in caption for caption in unexplained] == [True]  # it reads a verb, "stave"
