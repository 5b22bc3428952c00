from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowbench
from flowbench import Clip, Media, SampleError
from flowbench.testing import Literal, noise_picture, noise_video
from support import PICTURE, TWO_PICTURES, VIDEO
from tiny_models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=8)
@given(prompt=st.text("ab \n.é猫", max_size=6), start=st.sampled_from(["", "It is"]))
def test_a_second_question_on_a_picture_gets_the_processors_own_tokens(tiny, family, prompt, start):
    second = replace(PICTURE, prompt=prompt, reply_start=start)
    traces = tiny(family).trace([PICTURE, second])
    assert traces[0].scene is traces[1].scene
    assert traces[1].ids == Literal(tiny(family), second).inputs["input_ids"][0].tolist()


def test_other_text_before_the_picture_shares_nothing(tiny):
    samples = [PICTURE, replace(PICTURE, system="Be brief."), replace(PICTURE, before=("Look:",))]
    traces = tiny().trace(samples)
    assert len({trace.scene for trace in traces}) == 3
    assert "Look:<image>" in traces[2].text


@pytest.mark.parametrize("family", ["llava", "mllama", "gemma3"])
def test_the_opening_token_stands_once(tiny, family):
    model = tiny(family)
    assert model.trace([PICTURE])[0].ids.count(model.prompter.processor.tokenizer.bos_token_id) == 1


def test_the_papers_llava_prompt(tiny):
    assert (
        tiny("llava", prompt="aif").trace([PICTURE])[0].text
        == "USER: <image> What is it? ASSISTANT:"
    )


def test_groups_are_what_the_manual_says(tiny):
    model = tiny()
    [trace] = model.trace([replace(PICTURE, prompt="Où est le 猫?")])

    def spelt(name):
        return model.prompter.spell(
            [trace.ids[at] for at in trace.group(name).positions], special=True
        )

    assert spelt("question") == "Où est le 猫?"
    assert spelt("patches") == "<image>" * 80
    assert "<row_2_col_1>" in spelt("image") and "<global-img>" in spelt("image")
    assert (
        spelt("after_image")
        == "<fake_token_around_image>Où est le 猫?<end_of_utterance>\nAssistant:"
    )
    assert spelt("text") == "<|im_start|>User:<fake_token_around_image><row_1_col_1>" + spelt(
        "after_image"
    )
    assert trace.group("text").answer and not trace.group("text").last


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"prompt": "word " * 1000}, "the model's limit is 4,096"),
        ({"prompt": "word " * 1000, "media": (noise_picture(9, 9),)}, "the model's limit is 4,096"),
        ({"prompt": "x" * 2_000_000}, "longer than 1,000,000 characters"),
        ({"prompt": "<image> What?"}, "reads as a picture"),
        ({"media": VIDEO.media + TWO_PICTURES.media}, "pictures or one video"),
    ],
)
def test_a_prompt_that_cannot_be_sent_whole_is_refused(tiny, changes, words):
    with pytest.raises(SampleError, match=words):
        tiny().trace([PICTURE, replace(PICTURE, **changes)])


def test_a_stop_text_ends_the_reply_and_is_no_part_of_it(tiny):
    model = tiny("llava")
    replies = model.replies(
        model.trace([replace(PICTURE, prompt=str(n), max_new_tokens=12) for n in range(9)])
    )
    n, text, stop = next(
        (n, reply.text, letter)
        for n, reply in enumerate(replies)
        for letter in reply.text[2:]
        if letter.isalnum() and letter not in reply.text[:2]
    )
    [trace] = model.trace([replace(PICTURE, prompt=str(n), max_new_tokens=12, stop=(stop,))])
    assert trace.reply.text == text.partition(stop)[0].strip()
    assert stop not in model.spell(trace.reply.tokens)


@pytest.mark.parametrize(
    ("family", "candidates"), [("qwen3_vl", "ABCD"), ("llava", ("Yes", "Not", "Eh?"))]
)
def test_with_candidates_the_reply_is_the_likeliest(tiny, family, candidates):
    [trace] = tiny(family).trace([replace(PICTURE, candidates=tuple(candidates))])
    literal = Literal(tiny(family), PICTURE)
    assert trace.reply.text == max(
        candidates, key=lambda text: literal.logprobs(trace.tokens_of(text)).sum()
    )


@pytest.mark.parametrize(
    ("family", "token"),
    [("gemma3", "<end_of_turn>"), ("internvl", "<|im_end|>"), ("llava_onevision", "<|im_end|>")],
)
def test_the_templates_end_of_turn_ends_a_reply_though_the_config_omits_it(tiny, family, token):
    model = tiny(family)
    [closing] = model.tokens(token)
    assert model.stop_tokens == {closing, model.module.generation_config.eos_token_id}
    assert len(model.stop_tokens) == 2


def encoded(prompter, sample):
    clips = prompter.load(sample)
    return prompter.encode(prompter.text(sample, clips), clips), clips


@pytest.mark.parametrize("family", FAMILIES)
def test_boxes_of_shrunk_frames_are_in_the_originals_pixels(tiny, family):
    prompter, small = tiny(family).prompter, noise_video(100, 50, 2)
    shrunk = Media("shrunk", lambda: replace(small.load(), original_size=(400, 150)), True)
    as_is, scaled = (encoded(prompter, replace(PICTURE, media=(m,))) for m in (small, shrunk))
    np.testing.assert_allclose(
        prompter.locate(*scaled).patches.box, prompter.locate(*as_is).patches.box * [4, 3, 4, 3]
    )
    units, expected = prompter.box_units(*scaled), prompter.box_units(*as_is)
    assert (units.x / 4, units.y / 3, units.left / 4, units.top / 3) == pytest.approx(
        (expected.x, expected.y, expected.left, expected.top)
    )


def long_video(n_frames, decoded):
    """A sample whose video notes in `decoded` that it was loaded."""
    clip = Clip(noise_picture(128, 96).load().frames * n_frames, tuple(map(float, range(n_frames))))
    media = Media("long", lambda: decoded.append(clip) or clip, True, outline=lambda: clip)
    return replace(PICTURE, media=(media,))


@pytest.mark.parametrize("family", ["smolvlm", "llava", "llava_next", "qwen2_5_vl", "gemma3"])
def test_a_video_that_cannot_fit_is_refused_before_it_is_decoded(tiny, family):
    decoded = []
    with pytest.raises(SampleError, match=r"about [\d,]+ tokens, and the model's limit is 4,096"):
        tiny(family).prompter.load(long_video(512, decoded))
    assert not decoded


@pytest.mark.parametrize(("family", "n_frames"), [("smolvlm", 107), ("qwen2_5_vl", 168)])
def test_a_video_that_just_fits_is_taken(tiny, family, n_frames):
    encoding, _ = encoded(tiny(family).prompter, long_video(n_frames, []))
    assert 4000 < len(encoding.ids) < 4096


def test_a_video_that_its_processor_makes_fit_is_taken(tiny_folder):
    prompter = flowbench.load_model(tiny_folder("qwen3_vl")).prompter
    prompter.processor.video_processor.size["longest_edge"] = 600_000  # for the whole video
    two, four, whole = (len(encoded(prompter, long_video(n, []))[0].ids) for n in (2, 4, 200))
    assert whole < 4096 < 0.9 * (two + 99 * (four - two))
