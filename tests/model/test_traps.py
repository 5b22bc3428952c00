"""What the published checkpoints do, on stand-ins with their templates, sizes and limits."""

from dataclasses import replace

import pytest

import flowbench
import tiny_models
from flowbench import SampleError, UsageError
from flowbench.testing import noise_picture, noise_video, save_tiny
from support import PICTURE, TWO_PICTURES, write_lines, write_video


def with_real_sizes(family, folder):
    """LLaVA's 576 patches to a tile; the stand-ins have its context of 4,096 tokens already."""
    config, processor = tiny_models.FAMILIES[family]()
    config.vision_config.update({"image_size": 336, "patch_size": 14})
    sizes = {"size": {"shortest_edge": 336}, "crop_size": {"height": 336, "width": 336}}
    if family == "llava_next":
        tiles = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
        config.image_grid_pinpoints = sizes["image_grid_pinpoints"] = tiles
    processor.image_processor, processor.patch_size = type(processor.image_processor)(**sizes), 14
    return save_tiny(config, processor, folder)


@pytest.mark.parametrize(("family", "n_frames"), [("llava", 6), ("llava_next", 3)])
def test_the_default_frames_fit_llavas_context(tmp_path, family, n_frames):
    frames = noise_video(640, 640, 12).load().frames
    row = {"video": write_video(tmp_path / "v.mp4", frames).name, "question": "What happens?"}
    settings = {
        "data": write_lines(tmp_path / "q.jsonl", [row]),
        "model": flowbench.load_model(with_real_sizes(family, tmp_path / "model")),
    }
    run = flowbench.evaluate("baseline", "custom", task_options={"max_new_tokens": 1}, **settings)
    [preview] = run.samples[0].media
    assert len(preview.files) == run.manifest.task_options["frames"] == n_frames
    assert preview.size == (640, 640)
    chosen = flowbench.evaluate("baseline", "custom", task_options={"frames": 8}, **settings)
    assert "the model's limit is 4,096" in chosen.samples[0].error


@pytest.mark.parametrize(
    ("family", "side", "budget"), [("qwen2_5_vl", 14, 12845056), ("qwen3_vl", 16, 25165824)]
)
def test_a_qwens_frames_get_what_its_own_code_gives_them(tiny, family, side, budget):
    """qwen-vl-utils gives 8 frames of 1080p 2,880 tokens."""
    prompter, clip = tiny(family).prompter, noise_video(1920, 1080, 8).load()
    processor = tiny_models.FAMILIES[family]()[1]
    size = {"shortest_edge": 4096, "longest_edge": budget}
    processor.video_processor = type(processor.video_processor)(patch_size=side, size=size)

    def n_patches(**options):
        own = replace(prompter, adapter=type(prompter.adapter)(**options), processor=processor)
        sample = replace(PICTURE, media=(noise_video(1920, 1080, 8),))
        return len(own.encode(own.text(sample, [clip]), [clip]).placeholders)

    assert n_patches() == 2880
    assert 4 * 80 < n_patches(max_pixels=100 * (2 * side) ** 2) <= 4 * 100


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma4"])
def test_a_video_may_have_one_frame(tiny, family):
    [trace] = tiny(family).trace([replace(PICTURE, media=(noise_video(200, 150, 1),))])
    assert len(trace.patches) and not trace.patches.frames.any()


@pytest.mark.parametrize("family", ["llava", "smolvlm"])
def test_the_question_is_all_the_users_text_wherever_the_template_puts_it(tiny, family):
    sample = replace(TWO_PICTURES, before=("Compare", "with"), prompt="Is it so?")
    [trace] = tiny(family).trace([sample])
    words = trace.model.spell([trace.ids[row] for row in trace.group("question").positions])
    assert words.replace(" ", "") == "ComparewithIsitso?"


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_vl_thinking"])
def test_a_thinking_model_answers_at_once_unless_it_is_asked_to_think(tiny, family):
    [plain], [thinking] = (tiny(family, thinking=on).trace([PICTURE]) for on in (False, True))
    assert plain.text.endswith("assistant\n<think>\n\n</think>\n\n")
    assert thinking.text.endswith("assistant\n<think>\n")
    assert flowbench.without_reasoning(plain.reply.text)
    assert thinking.reply.cut_off and not flowbench.without_reasoning(thinking.reply.text)
    with pytest.raises(SampleError, match="no room for reasoning"):
        thinking.ask(reply_start="It is")


def test_thinking_is_refused_where_it_would_do_nothing(tiny):
    with pytest.raises(UsageError, match="no thinking model"):
        tiny("qwen3_vl", thinking=True)


@pytest.mark.parametrize(
    ("family", "written"), [("gemma4", "<|channel>Hm.<channel|>Cat"), ("qwen3_5", "Hm.</think>Cat")]
)
def test_a_run_scores_the_final_answer_and_flow_shows_the_reasoning_beside_it(
    tiny, monkeypatch, family, written
):
    model = tiny(family, thinking=True)

    def say_it(search, offers):
        search.result = (*model.tokens(written), min(model.stop_tokens))

    monkeypatch.setattr(flowbench.Search, "step", say_it)
    sample = replace(PICTURE, media=(noise_picture(64, 64),))
    run = flowbench.evaluate("flow", [sample], model=model)
    [record] = run.probed
    assert record.prediction == "<think>Hm.</think>Cat" and record.correct
    assert "".join(record.found["pieces"][record.found["final_answer_from"] :]) == "Cat"
    panels = [piece.title for piece in run.summary.pieces if piece.figure == "Chain of thought"]
    assert panels == ["Whole response", "Reasoning", "Final answer"]
    assert run.manifest.model_options["thinking"] is True
