import json

import pytest
from lmms_eval.tasks import TaskManager

import flowbench
from flowbench import FlowbenchError, UsageError
from flowbench.lmms import catalogue
from flowbench.testing import Literal, noise_picture
from hub_copies import hub_copy
from lmms.evaluations import own_task
from support import PICTURE


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("mmvet", "allow_judge=true"),
        ("chartqaa", "Did you mean 'chartqa'"),
        ("mmbench_en", "allow_judge=true"),
    ],
)
def test_a_task_that_cannot_be_run_says_what_to_do(tiny, task, words):
    with pytest.raises(UsageError, match=words):
        flowbench.evaluate("baseline", f"lmms:{task}", model=tiny())


def test_a_task_without_sample_scores_says_what_keep_can_do(tiny, tmp_path):
    rows = [
        {"question_id": n, "question": "What?", "answers": None, "ocr_tokens": ["a"]}
        for n in range(2)
    ]
    settings = {
        "model": tiny(),
        "data": hub_copy(tmp_path / "copy", {"test": rows}),
        "task_options": {"max_new_tokens": 2},
    }
    with pytest.raises(FlowbenchError, match="Use --keep all"):
        flowbench.evaluate("flow", "lmms:textvqa_test", **settings)
    assert (
        flowbench.evaluate("flow", "lmms:textvqa_test", keep="all", **settings).summary.n_probed
        == 2
    )


@pytest.fixture
def row(tmp_path):
    noise_picture(200, 150).load().frames[0].save(tmp_path / "a.png")
    return {"file": str(tmp_path / "a.png"), "question": PICTURE.prompt, "answer": "7"}


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    """Runs a task of the scratch folder as lmms:NAME. The model says `reply`, if one is given."""

    def evaluate(name, reply=None, limit=None, **options):
        manager = TaskManager(
            "ERROR", str(tmp_path), include_defaults=False, model_name="flowbench"
        )
        monkeypatch.setattr(catalogue, "task_manager", lambda: manager)
        if reply:
            monkeypatch.setattr("flowbench.model.prompts.Prompter.spell", lambda *a, **k: reply)
        options["max_new_tokens"] = 2
        return flowbench.evaluate(
            "baseline", f"lmms:{name}", model=tiny(), task_options=options, limit=limit
        )

    return evaluate


def values(run):
    return {name: estimate.value for name, estimate in run.summary.metrics.items()}


def test_the_reasoning_is_dropped_and_a_blank_line_is_kept(run, row, tmp_path):
    own_task(tmp_path, row, {})
    [record] = run("own", "8?\n\nNo.</think> 7").samples
    assert (record.prediction, record.score) == ("8?\n\nNo.</think> 7", 1)


def test_every_filter_is_reported(run, row, tmp_path):
    filters = [
        {"name": name, "filter": [{"function": "regex", "regex_pattern": pattern}]}
        for name, pattern in (("strict", r"#### (\d+)"), ("loose", r"(\d+)"))
    ]
    own_task(tmp_path, row, {"filter_list": filters})
    by_first = run("own", "It is 7.")
    assert values(by_first) == {"one,strict": 0, "one,loose": 1} and by_first.samples[0].score == 0
    assert run("own", "It is 7.", metric="one,loose").samples[0].score == 1
    with pytest.raises(UsageError, match="Did you mean 'one,loose'"):
        run("own", metric="one,lose")


def test_a_document_that_cannot_be_read_fails_alone(run, row, tmp_path):
    own_task(tmp_path, [row | {"file": ""}, row], {})
    result = run("own", "7")
    assert "no such video" in result.samples[0].error and values(result) == {"one": 1}


@pytest.mark.parametrize("target", ["text", "index"])
def test_a_likelihood_task_takes_the_likeliest_choice(run, row, tiny, tmp_path, target):
    choices, literal = ["cat", "dog", "owl"], Literal(tiny(), PICTURE)
    best = max(choices, key=lambda text: literal.logprobs(tiny().tokens(f" {text}")).mean())
    rows = [row | {"answer": answer} for answer in (choices if target == "text" else range(3))]
    metrics = [{"metric": name} for name in ("acc", "acc_norm")]
    settings = {"output_type": "multiple_choice", "doc_to_choice": choices, "metric_list": metrics}
    own_task(tmp_path, rows, settings)
    result = run("own")
    assert [(r.prediction, r.references, r.correct) for r in result.samples] == [
        (best, [choice], choice == best) for choice in choices
    ]
    assert values(result) == pytest.approx({"accuracy": 1 / 3, "acc": 1 / 3})


@pytest.mark.parametrize(("by_size", "combined"), [(True, 2 / 4), (False, (1 + 1 / 3) / 2)])
def test_a_group_reports_its_tasks_and_combines_them(run, row, tmp_path, by_size, combined):
    wrong = row | {"answer": "8"}
    own_task(tmp_path, [row], {}, "small")
    own_task(tmp_path, [row, wrong, wrong], {"tag": "tagged"}, "large")
    rule = {"metric": "one", "weight_by_size": by_size}
    group = {"group": "both", "task": ["small", "tagged"], "aggregate_metric_list": [rule]}
    (tmp_path / "both.yaml").write_text(json.dumps(group))
    result = run("both", "7")
    assert [record.id for record in result.samples] == ["small-0", "large-0", "large-1", "large-2"]
    assert values(result) == pytest.approx({"one": combined, "small.one": 1, "large.one": 1 / 3})
    assert values(run("both", "7", limit=1)) == {"small.one": 1}


def test_nested_groups_and_tags_lead_to_their_tasks():
    tasks = catalogue.find_entry({"task": "mmlu"}, allow_judge=False).tasks
    assert len(tasks) == 57 and tasks["mmlu_anatomy"].setting("dataset_name") == "anatomy"
