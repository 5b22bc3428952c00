"""Against the real lmms-eval."""

import json
import subprocess
import sys
from pathlib import Path

import lmms_eval
import pytest
from lmms_eval import evaluator
from lmms_eval.tasks import TaskManager
from PIL import Image

import flowbench
from flowbench import FlowbenchError, Sample, UsageError
from flowbench.lmms import their_tasks
from flowbench.lmms.judges import calls_out
from flowbench.lmms.model import ChatModel
from flowbench.lmms.requests import generation
from flowbench.testing import Literal, noise_picture
from flowbench_tasks import ChartQA, Pope
from hub_copies import hub_copy
from support import PICTURE, SMOLVLM, questions, write_lines, write_video

PACKAGE = Path(lmms_eval.__file__).parent


def in_lmms(task, model_args, include=None, **more):
    """The replies in the documents' order, and the metrics."""
    manager = (
        TaskManager("ERROR", str(include), include_defaults=False, model_name="flowbench")
        if include
        else their_tasks._manager()
    )
    found = evaluator.simple_evaluate(
        "flowbench", model_args, tasks=[task], task_manager=manager, bootstrap_iters=0, **more
    )
    rows = sorted(found["samples"][task], key=lambda row: row["doc_id"])
    return [row["filtered_resps"][0] for row in rows], found["results"][task]


@pytest.mark.weights
@pytest.mark.parametrize(
    ("task", "repository", "picked", "options", "metric"),
    [
        (Pope(split="popular"), "POPE", slice(4), {"split": "popular"}, "pope_accuracy"),
        (
            ChartQA(split="human"),
            "ChartQA",
            slice(2),
            {"split": "human", "template": "{question}\nAnswer the question with a single word."},
            "relaxed_overall",
        ),
    ],
    ids=["pope", "chartqa"],
)
def test_real_replies_are_the_same_by_all_three_roads(
    shared, tmp_path, task, repository, picked, options, metric
):
    data = shared / "data" / task.name
    rows = [
        {
            "image": s.media[0].load().frames[0],
            "question": s.prompt.split("\n")[0],
            "answer": s.references[0],
            "question_id": s.id,
            "type": "human_test",
        }
        for s in list(task.samples(data))[picked]
    ]
    copy = hub_copy(tmp_path / "lmms-lab-encoder" / repository, {"test": rows})
    settings = {
        "model": flowbench.load_model(SMOLVLM, do_image_splitting=False),
        "limit": len(rows),
    }
    ours = flowbench.evaluate(
        "aif", task.name, data=data, task_options=options | {"max_new_tokens": 6}, **settings
    )
    theirs = flowbench.evaluate(
        "aif", f"lmms:{task.name}", data=copy, task_options={"max_new_tokens": 6}, **settings
    )
    arguments = f"pretrained={SMOLVLM},plugin=aif,do_image_splitting=false"
    replies, metrics = in_lmms(task.name, arguments, gen_kwargs="max_new_tokens=6")
    assert [r.prediction for r in ours.samples] == [r.prediction for r in theirs.samples] == replies
    assert theirs.summary.metrics[metric].value == metrics[f"{metric},none"]


def test_the_command_line_runs_our_task_with_our_model(cli, tiny_folder, tiny, tmp_path):
    data = questions(tmp_path / "data", 2, 2)
    folder = cli("lmms-tasks", "--data", f"custom={data}", "-T", "custom.max_new_tokens=3")[
        1
    ].strip()
    arguments = f"pretrained={tiny_folder()},plugin=aif,order=random,layers=[1;4]"
    words = [
        "--model",
        "flowbench",
        "--model_args",
        arguments,
        "--tasks",
        "flowbench_custom",
        "--include_path",
        folder,
    ]
    done = subprocess.run(
        [sys.executable, "-m", "lmms_eval", *words, "--log_samples", "--output_path", "out"],
        capture_output=True,
        text=True,
    )
    log = (tmp_path / "out").rglob("*samples*.jsonl")
    logged = [json.loads(line) for file in log for line in file.read_text().split("\n")[:-1]]
    options = {"order": "random", "layers": [1, 4]}
    run = flowbench.evaluate(
        "aif",
        "custom",
        data=data,
        model=tiny(),
        plugin_options=options,
        task_options={"max_new_tokens": 3},
    )
    assert [row["accuracy"]["prediction"] for row in logged] == [
        r.prediction for r in run.samples
    ], done.stderr


def test_star_and_the_chain_of_thought_run_in_lmms_eval(cli, shared, tiny, tiny_folder):
    places = {"star": shared / "data/star", "chartqa_cot": shared / "data/chartqa"}
    words = [word for name, place in places.items() for word in ("--data", f"{name}={place}")]
    folder = cli("lmms-tasks", *words, "-T", "max_new_tokens=4")[1].strip()
    for (name, place), plugin in zip(places.items(), ("injection", "vcd"), strict=True):
        replies, metrics = in_lmms(
            f"flowbench_{name}", f"pretrained={tiny_folder()},plugin={plugin}", folder, limit=5
        )
        run = flowbench.evaluate(
            plugin, name, data=place, model=tiny(), limit=5, task_options={"max_new_tokens": 4}
        )
        assert replies == [record.prediction for record in run.samples]
        assert metrics["accuracy,none"] == run.summary.metrics["accuracy"].value


def own_task(folder, row, settings):
    """A task of lmms-eval's own kind, with one document."""
    write_lines(folder / "rows.jsonl", [row])
    (folder / "scorer.py").write_text("def score(document, replies): return {'one': 1}")
    config = {
        "task": "own",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}},
        "test_split": "test",
        "doc_to_visual": "file",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "one", "aggregation": "mean", "higher_is_better": True}],
    }
    lines = [f"{key}: {json.dumps(value)}" for key, value in (config | settings).items()]
    if "metric_list" not in settings:
        lines.append("process_results: !function scorer.score")
    (folder / "own.yaml").write_text("\n".join(lines))
    return folder


def test_a_video_and_until(tiny, tiny_folder, tmp_path):
    video = write_video(
        tmp_path / "v.mp4", [Image.effect_noise((64, 48), 80).convert("RGB") for _ in range(6)]
    )
    sample = Sample("0", (flowbench.Media.video(video, 2),), "What?", max_new_tokens=30)
    whole = tiny("qwen2_5_vl").trace([sample])[0].reply.text
    stop = next(letter for letter in whole[1:] if letter.isalnum() and letter != whole[0])
    row = {"file": str(video), "question": "What?", "answer": "a"}
    folder = own_task(tmp_path, row, {"generation_kwargs": {"max_new_tokens": 30, "until": [stop]}})
    replies, _ = in_lmms("own", f"pretrained={tiny_folder('qwen2_5_vl')},frames=2", folder)
    assert replies == [whole.partition(stop)[0].strip()]


def test_log_likelihoods_are_the_stock_models_mean_loss(tiny, tiny_folder, tmp_path):
    noise_picture(200, 150).load().frames[0].save(tmp_path / "a.png")
    row = {"file": str(tmp_path / "a.png"), "question": PICTURE.prompt, "answer": "A cat"}
    folder = own_task(tmp_path, row, {"output_type": "loglikelihood"})
    [(loss, greedy)], _ = in_lmms("own", f"pretrained={tiny_folder()}", folder, force_simple=True)
    assert loss == pytest.approx(
        -Literal(tiny(), PICTURE).logprobs(tiny().tokens(" A cat")).mean(), abs=1e-4
    )
    assert not greedy


@pytest.mark.parametrize("answer", ["cat", "a tall dog"])
def test_multiple_choice_takes_the_lowest_loss(tiny, tiny_folder, tmp_path, answer):
    noise_picture(200, 150).load().frames[0].save(tmp_path / "a.png")
    choices, literal = ["cat", "a tall dog"], Literal(tiny(), PICTURE)
    best = max(choices, key=lambda text: literal.logprobs(tiny().tokens(f" {text}")).mean())
    row = {"file": str(tmp_path / "a.png"), "question": PICTURE.prompt, "answer": answer}
    settings = {
        "output_type": "multiple_choice",
        "doc_to_choice": choices,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    folder = own_task(tmp_path, row, settings)
    _, metrics = in_lmms("own", f"pretrained={tiny_folder()}", folder, force_simple=True)
    assert metrics["acc,none"] == (answer == best)


@pytest.mark.parametrize(
    "setting",
    [
        {"do_sample": True},
        {"temperature": 0.2},
        {"num_beams": 3},
        {"repetition_penalty": 1.2},
        {"odd": 1},
    ],
)
def test_a_setting_that_we_cannot_honour_is_refused(setting):
    with pytest.raises(UsageError, match=f"cannot honour {next(iter(setting))}"):
        generation(setting)
    assert generation(setting | {"until": "x", "top_p": 0}, greedy=True)["stop"] == ("x",)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("plugin=flow", "does not change the answer"),
        ("plugin=aif,rul=gain", "Did you mean 'rule'"),
        ("plugin=vicrop,size=9", "P.size or M.size"),
    ],
)
def test_wrong_model_arguments_are_named(tiny_folder, arguments, words):
    with pytest.raises(UsageError, match=words):
        ChatModel.create_from_arg_string(f"pretrained={tiny_folder()},{arguments}")


def test_tasks_that_call_a_judge_are_found_from_their_source():
    index = their_tasks._manager().task_index
    judged = [
        "tempcompass_multi_choice",
        "mmvet",
        "mathvista_testmini_cot",
        "llava_in_the_wild",
        "mmbench_en_dev",
    ]
    local = [
        "pope",
        "chartqa",
        "textvqa_val",
        "gqa",
        "ai2d",
        "docvqa_val",
        "mme",
        "coco2014_cap_val",
    ]
    assert [
        name for name in judged + local if calls_out(Path(index[name]["yaml_path"]), PACKAGE)
    ] == judged


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("mmvet", "allow_judge=true"),
        ("chartqaa", "Did you mean 'chartqa'"),
        ("textvqa", "is a group"),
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


def test_without_the_extra_it_says_how_to_get_it(cli, tiny_folder, monkeypatch):
    monkeypatch.setattr("flowbench.lmms.find_spec", lambda name: None)
    for words in (
        ["lmms-tasks"],
        ["eval", "--plugin", "aif", "--task", "lmms:pope", "--model", tiny_folder()],
    ):
        status, _, err = cli(*words)
        assert status == 2 and "pip install '.[lmms]'" in err
