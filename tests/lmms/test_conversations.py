"""Turns, examples, rounds and generation settings, through the real lmms-eval."""

from dataclasses import replace

import pytest

import flowbench
from flowbench import Decoding, Media, Sample
from flowbench.lmms.messages import to_sample
from flowbench.testing import noise_picture
from lmms.evaluations import in_lmms, own_task

TALK = """

def said(role, text, *files):
    pictures = [{"type": "image", "url": file} for file in files]
    return {"role": role, "content": [*pictures, {"type": "text", "text": text}]}

def messages(document, round_idx=None, previous_output=None, previous_round_info=None):
    first = [said("system", "Be brief."), said("user", document["question"], document["file"])]
    if round_idx is None:
        return first
    if round_idx == document["rounds"]:
        return None, True, previous_output, None
    return [*first, said("assistant", previous_output[0]), said("user", "Why?")], False, [], None

def text(document, round_idx=None, previous_output=None, **more):
    if round_idx is None:
        return document["question"]
    return [document["file"]], previous_output[0] + "?", round_idx == document["rounds"], [], None
"""
SHORT = {"generation_kwargs": {"max_new_tokens": 5}}


@pytest.fixture
def rows(tmp_path):
    for n in range(3):
        noise_picture(64, 64, n).load().frames[0].save(tmp_path / f"{n}.png")
    return [
        {"file": str(tmp_path / f"{n}.png"), "question": f"Is it {n}?", "answer": f"a{n}"}
        | {"rounds": 2 - n % 2}
        for n in range(3)
    ]


def sample_of(row, key="0", **fields):
    return Sample(key, (Media.picture(row["file"]),), row["question"], max_new_tokens=5, **fields)


def reply(model, sample):
    return model.trace([sample])[0].reply.text


@pytest.mark.parametrize("simple", [False, True])
def test_each_round_is_asked_as_the_task_writes_it(tiny, tiny_folder, tmp_path, rows, simple):
    own_task(tmp_path, rows, SHORT | {"output_type": "generate_until_multi_round"})
    config, scorer = tmp_path / "own.yaml", tmp_path / "scorer.py"
    scorer.write_text(scorer.read_text() + TALK)
    functions = "doc_to_text: !function scorer.text\ndoc_to_messages: !function scorer.messages"
    config.write_text(config.read_text().replace('doc_to_text: "question"', functions))
    found, _ = in_lmms("own", f"pretrained={tiny_folder()}", tmp_path, force_simple=simple)
    for row, rounds in zip(rows, found, strict=True):
        first = sample_of(row, system=None if simple else "Be brief.")
        expected = [reply(tiny(), first)]
        second = Sample("1", (), "Why?", max_new_tokens=5).after(first, expected[0])
        expected.append(
            reply(tiny(), replace(first, prompt=f"{expected[0]}?") if simple else second)
        )
        assert rounds == expected[: row["rounds"]]


def test_few_shot_examples_come_with_their_pictures(tiny, tiny_folder, tmp_path, rows):
    settings = {"fewshot_split": "test", "fewshot_config": {"sampler": "first_n"}}
    own_task(tmp_path, rows, SHORT | settings)
    found, _ = in_lmms("own", f"pretrained={tiny_folder()}", tmp_path, num_fewshot=1)
    examples = [rows[1], rows[0], rows[0]]  # never the document itself
    asked = [
        sample_of(r).after(sample_of(e), e["answer"]) for r, e in zip(rows, examples, strict=True)
    ]
    assert found == [reply(tiny(), sample) for sample in asked]
    assert found != [reply(tiny(), sample_of(row)) for row in rows]


def test_a_question_that_is_asked_again_gets_other_draws(tiny, tiny_folder, tmp_path, rows):
    drawn = {"max_new_tokens": 5, "do_sample": True, "temperature": 2}
    every = [{"name": "none", "filter": [{"function": "take_first_k", "k": 3}]}]
    own_task(tmp_path, rows, {"generation_kwargs": drawn, "repeats": 3, "filter_list": every})
    found, _ = in_lmms("own", f"pretrained={tiny_folder()}", tmp_path)
    assert all(len(set(draws)) == 3 for draws in found)
    assert found[2][0] == reply(tiny(), sample_of(rows[2], "2", decoding=Decoding(temperature=2)))


@pytest.mark.parametrize(
    ("plugin", "options"),
    [("opera", {}), ("cca", {}), ("var", {"tau": 2.2}), ("pai", {"gamma": 2}), ("fastv", {})],
)
def test_each_rival_answers_as_in_a_run_of_ours(tiny, tiny_folder, tmp_path, rows, plugin, options):
    own_task(tmp_path, rows, {"generation_kwargs": {"max_new_tokens": 5, "num_beams": 2}})
    given = {"pretrained": tiny_folder(), "plugin": plugin, **options}
    found, _ = in_lmms("own", ",".join(f"{key}={value}" for key, value in given.items()), tmp_path)
    samples = [sample_of(row, str(n)) for n, row in enumerate(rows)]
    settings = {"plugin_options": options, "task_options": {"decoding": "num_beams=2"}}
    run = flowbench.evaluate(plugin, samples, model=tiny(), **settings)
    assert found == [record.prediction for record in run.samples] and run.summary.n_probed == 3


def test_a_last_message_of_the_models_starts_its_reply():
    messages = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "It is"}]
    sample = to_sample("0", lambda: messages, 8)
    assert (sample.prompt, sample.reply_start, sample.earlier) == ("Well?", "It is", ())
