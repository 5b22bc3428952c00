import math

import pytest
from PIL import Image

import flowbench
from flowbench import FlowbenchError, Sample
from flowbench.testing import noise_picture
from flowbench_plugins.probes import Amplify
from flowbench_tasks import ChartQA, Pope
from hub_copies import hub_copy
from lmms.evaluations import in_lmms, own_task
from support import SMOLVLM, write_video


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


def test_amplify_takes_its_window_and_factor(tiny, tiny_folder, tmp_path):
    frames = [noise_picture(64, 48, n).load().frames[0] for n in range(4)]
    video = write_video(tmp_path / "v.mp4", frames)
    sample = Sample("0", (flowbench.Media.video(video, 4),), "What?", max_new_tokens=12)
    [trace] = tiny().trace([sample])
    expected = Amplify(layers=(0, 3), factor=6).run(trace).answer.reply.text
    row = {"file": str(video), "question": "What?", "answer": "a"}
    folder = own_task(tmp_path, row, {"generation_kwargs": {"max_new_tokens": 12}})
    arguments = f"pretrained={tiny_folder()},frames=4,plugin=amplify,layers=0..3,factor=6"
    assert in_lmms("own", arguments, folder)[0] == [expected] != [trace.reply.text]


def test_a_blank_line_does_not_cut_a_reply_by_default(tiny_folder, tmp_path, monkeypatch):
    noise_picture(64, 64).load().frames[0].save(tmp_path / "a.png")
    row = {"file": str(tmp_path / "a.png"), "question": "Why?", "answer": "a"}
    folder = own_task(tmp_path, row, {"generation_kwargs": {"max_new_tokens": 3}})
    monkeypatch.setattr("flowbench.model.prompts.Prompter.spell", lambda *a, **k: "So:\n\nB")
    assert in_lmms("own", f"pretrained={tiny_folder()}", folder)[0] == ["So:\n\nB"]


@pytest.mark.parametrize("kind", ["generate_until", "loglikelihood"])
def test_bad_samples_do_not_lose_the_evaluation(tiny_folder, tmp_path, caplog, kind):
    noise_picture(64, 64).load().frames[0].save(tmp_path / "a.png")
    files = [str(tmp_path / "missing.png"), str(tmp_path / "a.png"), ""]
    rows = [{"file": file, "question": "What?", "answer": "a"} for file in files]
    settings = {"output_type": kind}
    if kind == "generate_until":
        settings["generation_kwargs"] = {"max_new_tokens": 6}

    def evaluate(rows, name):
        folder = own_task(tmp_path, rows, settings, name)
        simple = kind == "loglikelihood"
        return in_lmms(name, f"pretrained={tiny_folder()}", folder, force_simple=simple)[0]

    [alone], nothing = (
        evaluate(rows[1:2], "good"),
        "" if kind == "generate_until" else (math.inf, False),
    )
    assert evaluate(rows, "mixed") == [nothing, alone, nothing] and alone != nothing
    assert "document 0 failed. There is no picture" in caplog.text
    assert "no such video" in caplog.text and "2 of 3 samples failed" in caplog.text
    with pytest.raises(FlowbenchError, match="All 2 samples failed"):
        evaluate(rows[::2], "bad")
