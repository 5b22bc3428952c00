from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

import flowbench
from flowbench import Cut, Sample, SampleError, Turn, UsageError
from flowbench.engine.rows import Rows
from flowbench.testing import Literal, noise_picture
from support import PICTURE, SMOLVLM, VIDEO, slack
from tiny_models import FAMILIES

EXAMPLE = Sample("example", (noise_picture(90, 170, 7),), "What is it?", system="Be brief.")
FURTHER = Sample("further", (), "And why?", max_new_tokens=4)


def assert_stock(trace, family=""):
    expected = Literal(trace.model, trace.sample).logits().numpy()
    np.testing.assert_allclose(trace.next_logits(), expected, atol=2e-4 * slack(family))


@pytest.mark.parametrize("family", FAMILIES)
def test_conversations_equal_the_stock_model_on_the_templates_own_text(tiny, family):
    model, few_shot = tiny(family), PICTURE.after(EXAMPLE, "A dog.")
    talks = [FURTHER.after(asked, "A cat.") for asked in (few_shot, VIDEO, PICTURE)]
    # The same pictures in other turns, which must not share a scene.
    moved = replace(few_shot, earlier=(replace(few_shot.earlier[0], n_media=2),))
    for trace in model.trace([few_shot, moved, *talks, replace(talks[-1], prompt="Sure?")]):
        assert_stock(trace, family)

    def text(words):
        return {"type": "text", "text": words}

    turns = [
        ("system", [text("Be brief.")]),
        ("user", [{"type": "image"}, text("What is it?")]),
        ("assistant", [text("A dog.")]),
        ("user", [{"type": "image"}, text("What is it?")]),
        ("assistant", [text("A cat.")]),
        ("user", [text("And why?")]),
    ]
    messages = [{"role": role, "content": content} for role, content in turns]
    settings = {"add_generation_prompt": True, "enable_thinking": False}
    expected = model.prompter.processor.apply_chat_template(messages, **settings)
    assert model.trace(talks[:1])[0].text == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_a_follow_up_computes_only_the_new_rows(tiny, family):
    [first] = tiny(family).trace([PICTURE])
    with patch.object(Rows, "of", wraps=Rows.of) as computed:
        second = first.follow_up("And why?", "A cat.", references=("So",))
    [(_, [new_rows])] = (call.args for call in computed.call_args_list)
    assert new_rows.start > max(first.group("question").positions) and new_rows.stop == len(second)
    assert second.sample.references == ("So",) and second.sample.regions == PICTURE.regions
    third = second.follow_up("Sure?")
    assert third.sample.earlier[1] == Turn("And why?", second.reply.text)
    assert_stock(second, family)
    assert_stock(third, family)
    edit = [Cut("image", "question"), Cut("text", "last", 2)]
    expected = Literal(third.model, third.sample).logprobs([5, 6], edit)
    np.testing.assert_allclose(third.edited(*edit).logprobs([5, 6]), expected, atol=1e-3)


def test_a_follow_up_keeps_replaced_patches_and_refuses_to_lose_an_edit(tiny):
    [trace] = tiny().trace([PICTURE])
    blank = np.zeros(trace.model.decoder.hidden_size)
    after = trace.replace_patches([1, 2], blank).follow_up("Why?", "So.")
    before = trace.follow_up("Why?", "So.").replace_patches([1, 2], blank)
    np.testing.assert_allclose(after.next_logits(), before.next_logits(), atol=1e-4)
    with pytest.raises(UsageError, match="An edit belongs to one prompt"):
        trace.cut(Cut("image", "last")).follow_up("Why?")


@pytest.mark.parametrize("prompt", ["What is it?", "A"])
def test_the_question_is_the_last_turns_even_if_others_hold_its_words(tiny, prompt):
    [trace] = tiny().trace([replace(FURTHER, prompt=prompt).after(PICTURE, "A cat.")])
    rows = trace.group("question").positions
    assert trace.model.spell(trace.ids[rows[0] : rows[-1] + 1]) == prompt
    assert trace.model.spell(trace.ids[rows[-1] + 1 :]).strip() == "Assistant:"


def test_an_example_moves_the_boxes_and_is_no_part_of_the_cluster(tiny):
    few_shot = PICTURE.after(EXAMPLE, "A dog.")
    [trace] = tiny().trace([few_shot])
    assert set(trace.patches.media[trace.object_patches()]) == {1}
    assert few_shot.cluster == PICTURE.cluster
    assert trace.blind().sample.earlier == (Turn("What is it?", "A dog."),)


def test_earlier_turns_stay_text_and_are_never_left_out(tiny, monkeypatch):
    model = tiny()
    closing = model.prompter.closing_token()
    plain, odd = model.trace([FURTHER.after(PICTURE, r) for r in ("a", "a<end_of_utterance>")])
    assert odd.ids.count(closing) == plain.ids.count(closing) == 3
    monkeypatch.setattr(type(model.adapter), "render", lambda *given: "<image>And why?")
    with pytest.raises(SampleError, match="leaves out the earlier turns"):
        model.trace([plain.sample])
    with pytest.raises(ValueError, match="take 1 media"):
        replace(plain.sample, media=())


def test_llavas_one_line_format_has_turns_too(tiny):
    [trace] = tiny("llava", prompt="aif").trace([FURTHER.after(EXAMPLE, "A dog.")])
    turns = "USER: <image> What is it? ASSISTANT: A dog.</s>USER: And why? ASSISTANT:"
    assert trace.text == f"Be brief. {turns}"


@pytest.mark.weights
def test_a_real_model_answers_a_follow_up_as_generate_does():
    model = flowbench.load_model(SMOLVLM, do_image_splitting=False)
    [first] = model.trace([replace(PICTURE, prompt="Name one colour.", max_new_tokens=8)])
    second = first.follow_up("And another?").decoded(num_beams=3, repetition_penalty=1.2)
    expected = Literal(model, second.sample).generate(8, num_beams=3, repetition_penalty=1.2)
    assert second.reply.tokens == expected
