import json

import pytest

from flowbench import FlowbenchError, read_table
from flowbench.host.registry import registry
from flowbench.runner.saved_answers import read_answers

THINGS = {"random": "canoe", "popular": "car", "adversarial": "cup"}


def write(file, rows):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def ask(thing):
    return f"Is there a {thing} in the image?"


@pytest.fixture
def pope(tmp_path):
    """POPE's files without pictures. Each subset asks for the dog, and for one absent thing."""
    for subset, absent in THINGS.items():
        rows = [
            {"question_id": n, "image": f"{n}.jpg", "text": ask(thing), "label": label}
            for n, thing, label in ((1, "dog", "yes"), (2, absent, "no"))
        ]
        write(tmp_path / f"pope/coco_pope_{subset}.json", rows)
    return tmp_path / "pope"


@pytest.fixture
def score(tmp_path):
    """The records and the metrics' values, of a file or of rows."""

    def run(name, answers, data=None, **options):
        file = write(tmp_path / "answers.jsonl", answers) if isinstance(answers, list) else answers
        task = registry().task(name, options)
        records = read_answers(task, file, data).records
        return records, {name: metric.value for name, metric in task.metrics(records).items()}

    return run


def llava(key, thing):
    return {"question_id": key, "prompt": f"{ask(thing)}\nOne word.", "text": "Yes", "metadata": {}}


def lmms(place, thing, target):
    return {
        "doc_id": place,
        "input": f"{ask(thing)} Be brief.",
        "target": target,
        "filtered_resps": ["No"],
    }


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        (
            [llava(2, "cup"), llava(10_000_001, "dog"), llava(20_000_002, "car")],
            ["adversarial-2", "random-1", "popular-2"],
        ),
        ([llava(1, "dog"), llava(2, "car")], ["popular-1", "popular-2"]),
        (
            [lmms(0, "dog", "yes"), lmms(1, "cup", "no"), lmms(3, "car", "no")],
            ["adversarial-1", "adversarial-2", "popular-2"],
        ),
        (
            [{"id": "random-2", "prediction": "No", "question": "is there an canoe in the imange"}],
            ["random-2"],
        ),
    ],
)
def test_each_tools_ids_find_their_samples_without_pictures(score, pope, rows, ids):
    records, _ = score("pope", rows, pope)
    assert [record.id for record in records] == ids
    assert [record.category for record in records] == [key.partition("-")[0] for key in ids]


def test_clusters_and_the_size_of_the_split_come_from_the_data(pope, tmp_path):
    rows = [{"id": key, "prediction": "Yes"} for key in ("random-1", "popular-1", "popular-2")]
    answers = read_answers(registry().task("pope", {}), write(tmp_path / "a.jsonl", rows), pope)
    first, second, third = (record.group for record in answers.records)
    assert answers.split_size == 6 and first == second != third


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([llava(1, "dog"), llava(2, "kite")], "1 of the 2 rows .* row 2 asks 'Is there a kite"),
        ([{"id": "random-2", "prediction": "No", "question": ask("can")}], "random-2 asks"),
        ([{"id": "random-1", "prediction": "No", "references": ["no"]}], "random-1 has 'Yes'"),
        ([lmms(1, "cup", "yes")], "contradict the data"),
        ([llava(1, "dog")], "several ways.* -T split="),
        ([llava(2, "cup")] * 2, "more than once"),
        ([{"id": "random-9", "prediction": "No", "references": ["no"]}], "no sample 'random-9'"),
        ([{"id": "random-1", "prediction": ["Yes", "No"]}], "row 1: it has 2 replies"),
        (
            [{"question_id": 1, "text": ask("dog"), "label": "yes"}],
            "no rows with an id and a prediction",
        ),
    ],
)
def test_answers_that_do_not_fit_the_data_are_refused(score, pope, rows, words):
    with pytest.raises(FlowbenchError, match=words):
        score("pope", rows, pope)


def test_a_run_still_needs_its_pictures(score, pope):
    task = registry().task("pope", {"split": "random"})
    read_answers(task, write(pope / "a.jsonl", [llava(1, "dog")]), pope)
    with pytest.raises(FlowbenchError, match="has no val2014"):
        list(task.samples(pope))


@pytest.mark.parametrize("name", ["gqa_pope_random.json", "gqa_pope_seem_random.json"])
def test_popes_gqa_variant_under_both_its_names(tmp_path, name):
    write(
        tmp_path / name, [{"question_id": 1, "image": "7.jpg", "text": ask("dog"), "label": "yes"}]
    )
    (tmp_path / "gqa/images").mkdir(parents=True)
    [sample] = registry().task("pope", {"variant": "gqa", "split": "random"}).samples(tmp_path)
    assert sample.media[0].file == tmp_path / "gqa/images/7.jpg"


def test_subsets_and_clusters_are_kept_without_the_data(score):
    rows = [
        {
            "index": 0,
            "answer": "Yes",
            "prediction": "Yes",
            "category": "popular,random",
            "image_path": "a",
        },
        {"index": 1, "answer": "No", "prediction": "Yes", "category": "popular", "image_path": "a"},
        {"index": 2, "answer": "No", "prediction": "Yes", "category": "popular", "image_path": "b"},
        {"index": 3, "answer": "No", "prediction": "Yes", "category": "popular", "image_path": "b"},
    ]
    records, metrics = score("pope", rows)
    assert [metrics[f"{part}accuracy"] for part in ("", "random/", "popular/")] == [0.625, 1, 0.25]
    assert len({record.group for record in records}) == 2


def test_lmms_evals_logs_are_scored_by_their_own_targets(score):
    def logged(place, reply, target, **more):
        return {"doc_id": place, "filtered_resps": reply, "target": target, "input": "?", **more}

    rows = [logged(0, "4", "4", relaxed_human_split=1.0)]
    rows += [logged(n, "9", "4", relaxed_augmented_split=0.0) for n in (1, 2)]
    assert score("chartqa", rows)[1]["accuracy"] == 0.5
    [record], _ = score("coco", [logged(0, [["A cat."]], "['A cat.', \"It's a cat\"]")])
    assert (record.prediction, record.references) == ("A cat.", ["A cat.", "It's a cat"])
    row = logged(0, "calm", "B") | {"input": "Mood?\nOptions: A: sad, B: calm\nAnswer directly."}
    assert score("mmstar", [row])[1]["accuracy"] == 1


def test_textvqa_as_llava_lmms_eval_and_the_server_have_it(score, tmp_path):
    questions = {5: "what is the name?", 6: "what is the name of the shop?"}
    data = [
        {"question_id": key, "image_id": "0a", "question": text, "answers": [f"n{key}"] * 10}
        for key, text in questions.items()
    ]
    folder = write(tmp_path / "data/TextVQA_0.5.1_val.json", [{"data": data}]).parent
    for row in (
        {"question_id": "0a", "prompt": f"{questions[6]}\nReference OCR token: x", "text": "n6"},
        {
            "doc_id": 1,
            "input": questions[6].capitalize(),
            "target": "answer",
            "filtered_resps": "n6",
        },
        {"question_id": 6, "answer": "n6"},
    ):
        [record], metrics = score("textvqa", [row], folder)
        assert (record.id, metrics) == ("6", {"accuracy": 1})


@pytest.mark.parametrize(("task", "words"), [("textvqa", "needs all ten"), ("pope", "yes or no")])
def test_references_that_the_metric_cannot_use_are_refused(score, task, words):
    with pytest.raises(FlowbenchError, match=f"row 1: .*{words}"):
        score(task, [{"id": 1, "prediction": "cat", "references": ["cat"]}])


def test_our_own_samples_keep_their_failures_and_cut_offs(score):
    rows = [
        {"id": "1", "references": ["5"], "prediction": "The first is 5", "cut_off": True},
        {"id": "2", "references": ["5"], "prediction": None, "error": "No picture."},
        {"id": "3", "references": ["5"], "prediction": ""},
    ]
    records, _ = score("custom", rows)
    assert [(r.id, r.cut_off, r.unreadable) for r in records] == [
        ("1", True, True),
        ("3", False, True),
    ]


def test_lists_in_cells_and_an_options_text_as_the_reference(score, tmp_path):
    (tmp_path / "a.csv").write_text(
        'id,prediction,references,choices\n1,B,"[""cat""]",dog|cat\n2,3,[3],\n'
    )
    assert score("custom", tmp_path / "a.csv")[1] == {"accuracy": 1}


@pytest.mark.parametrize(
    ("task", "file", "data", "options", "published"),
    [
        ("pope", "llava_answers.jsonl", "old", {}, {"f1": "85.9", "official_f1": "85.9"}),
        ("mmstar", "llava_next.xlsx", None, {}, {"accuracy": "52.1"}),
        ("textvqa", "llava.jsonl", None, {}, {"accuracy": "61.3"}),
        ("chartqa", "qwen.jsonl", None, {}, {"official_accuracy": "87.84", "accuracy": "88.40"}),
        ("coco", "magic.jsonl", None, {}, {"cider": "49.3"}),
        ("refcoco", "qwen25vl.jsonl", None, {"units": "pixels"}, {"accuracy": "91.8"}),
    ],
)
def test_published_files_give_their_published_scores(
    score, shared, task, file, data, options, published
):
    folder = shared / "data/published" / task
    records, metrics = score(task, folder / file, data and folder / data, **options)
    assert len(records) == len(read_table(folder / file, "prediction"))
    for name, figure in published.items():
        assert f"{100 * metrics[name]:.{len(figure.partition('.')[2])}f}" == figure


def test_answers_to_popes_old_release_are_refused_on_the_new(score, shared):
    folder = shared / "data/published/pope"
    with pytest.raises(
        FlowbenchError, match=r"of the 8910 rows .* contradict the data: .* but random-"
    ):
        score("pope", folder / "llava_answers.jsonl", folder / "new")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"id": 1, "prediction": "a", "references": ["a"]}] * 2, "more than once"),
        ([{"prediction": "a", "references": ["a"]}], "row 1 has no id"),
        ([{"id": 1, "answer": "a"}], "no rows with an id and a prediction"),
        ([{"id": 1, "prediction": "a", "references": "a"}], "must be a JSON list"),
        ([{"id": "nope", "prediction": "a"}], "has no sample 'nope'"),
    ],
)
def test_faults_in_saved_answers_are_named(cli, tmp_path, rows, words):
    status, _, err = cli(
        "score", "--task", "demo", "--predictions", write(tmp_path / "r.jsonl", rows)
    )
    assert status == 1 and words in err
