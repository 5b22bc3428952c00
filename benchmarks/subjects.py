"""The models and samples that the benchmarks run on."""

import sys
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import flowbench
from flowbench import Clip, Media, Region, Sample
from flowbench.host.registry import registry
from flowbench.model.checkpoint import Checkpoint
from flowbench_tasks import Pope
from flowbench_tasks.demo import PHOTOS

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
UNTILED, TILED = {"do_image_splitting": False}, {"size": {"longest_edge": 1024}}
CAT = Sample("cat", (Media.picture(PHOTOS / "cat.jpg"),), "Describe the image in one sentence.")
STORY = "In this image a tabby cat with green eyes looks past the camera at something far away. "
WIDTHS = {
    "LLaVA-1.5-7B": ("llava", 4096, 11008, 32, 32, 32064),
    "Qwen2.5-VL-7B": ("qwen2_5_vl", 3584, 18944, 28, 4, 152064),
}
HYBRID = {"Qwen3.5-9B": ("qwen3_5", 4096, 12288, 16, 4, 248320)}
DEPTHS = {"LLaVA-1.5-7B": 32, "Qwen2.5-VL-7B": 28, "Qwen3.5-9B": 32}
VISION_TOWERS = {
    "LLaVA-1.5-7B": {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "image_size": 336,
        "patch_size": 14,
    },
    "Qwen2.5-VL-7B": {
        "hidden_size": 1280,
        "intermediate_size": 3420,
        "depth": 32,
        "num_heads": 16,
        "patch_size": 14,
        "window_size": 112,
        "fullatt_block_indexes": [7, 15, 23, 31],
    },
    "Qwen3.5-9B": {
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "depth": 27,
        "num_heads": 16,
        "patch_size": 16,
        "num_position_embeddings": 2304,
    },
}


def smolvlm(options, settings, name=SMOLVLM):
    return flowbench.load_model(name, device=options.device, dtype=options.dtype, **settings)


def answer(trace, length):
    return trace.tokens_of(STORY * length)[:length]


def pope(options, count, variant="coco"):
    """The questions of the first pictures."""
    samples = [replace(s, max_new_tokens=8) for s in Pope(variant=variant).samples(options.pope)]
    return sorted(samples, key=lambda sample: sample.media[0].key)[:count]


def turning_cat(n_frames):
    cat, numbers = CAT.media[0].load().frames[0], range(n_frames)
    clip = Clip(tuple(cat.rotate(n) for n in numbers), tuple(map(float, numbers)))
    return Sample(
        "cat",
        (Media("turning cat", lambda: clip, is_video=True),),
        "Which animal is it?",
        references=("Cat",),
        regions=tuple(Region((135, 85, 300, 200), frame=n) for n in numbers),
        max_new_tokens=1,
    )


def many_pictures(options):
    """The variant of POPE for a long job. A small local copy has most pictures in A-OKVQA's."""
    return "aokvqa" if options.pope else "coco"


def tiny_models():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import tiny_models

    return tiny_models


def wide(name, options):
    """Random weights at a 7B model's language widths, behind a tiny vision tower of 324 patches."""
    import transformers

    family, config, processor = _with_language_of(name, options.layers)
    settings = {}
    if family == "llava":
        config.vision_config.image_size = 144
        processor.image_processor = transformers.CLIPImageProcessor(
            size={"shortest_edge": 144}, crop_size=144
        )
    else:
        settings = {"max_pixels": 340 * 16 * 16}
    adapter = registry().models[family](**settings)
    return random_model(name, adapter, config, processor, options.device, options.dtype)


def whole(name):
    """The adapter, config and processor of a 7B model's full shape, but for the tokenizer."""
    import transformers

    family, config, processor = _with_language_of(name, DEPTHS[name])
    config.vision_config.update(VISION_TOWERS[name])
    if family == "llava":
        config.image_seq_length, processor.patch_size = 576, 14
        processor.image_processor = transformers.CLIPImageProcessor(
            size={"shortest_edge": 336}, crop_size=336
        )
    else:
        side = config.vision_config.patch_size
        processor.image_processor = transformers.Qwen2VLImageProcessor(patch_size=side)
    return registry().models[family](), config, processor


def tiny(name):
    """As `whole`, at the size that the tests use."""
    family = (WIDTHS | HYBRID)[name][0]
    return registry().models[family](), *tiny_models().FAMILIES[family]()


def random_model(name, adapter, config, processor, device, dtype):
    """The same weights for `mixed` and for `float16`."""
    import torch
    import transformers

    from flowbench.engine.precision import to_mixed
    from flowbench.model.loading import stored_dtype

    torch.manual_seed(0)
    with torch.device(device or "cpu"):
        module = transformers.AutoModelForImageTextToText.from_config(
            deepcopy(config), dtype=stored_dtype(dtype or "float32")
        )
    module.eval().requires_grad_(False)
    module = to_mixed(module) if dtype == "mixed" else module
    return flowbench.Model(module, processor, Checkpoint(name, adapter, "random"))


def _with_language_of(name, depth):
    family, hidden, intermediate, heads, key_heads, vocabulary = (WIDTHS | HYBRID)[name]
    config, processor = tiny_models().FAMILIES[family]()
    language = config.text_config
    language.update(
        {
            "hidden_size": hidden,
            "intermediate_size": intermediate,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "head_dim": 128,
            "vocab_size": vocabulary,
            "num_hidden_layers": depth,
        }
    )
    if family == "qwen2_5_vl":
        config.vision_config.out_hidden_size = hidden
        language.layer_types = ["full_attention"] * depth
        language.rope_parameters["mrope_section"] = [16, 24, 24]
    if family == "qwen3_5":
        config.vision_config.out_hidden_size = hidden
        language.layer_types = (["linear_attention"] * 3 + ["full_attention"]) * (depth // 4)
        language.rope_parameters |= {"mrope_section": [11, 11, 10], "partial_rotary_factor": 0.25}
        language.update({"linear_key_head_dim": 128, "linear_value_head_dim": 128, "head_dim": 256})
        language.update({"linear_num_key_heads": 16, "linear_num_value_heads": 32})
    return family, config, processor
