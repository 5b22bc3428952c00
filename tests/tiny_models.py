"""Each family's real model class and processor, at a size that runs in milliseconds.

The chat templates render what the published ones render for one user turn. Tile and patch sizes
keep each family's awkward ratio, such as OneVision's odd grid that leaves pixels unseen.
"""

import string

import transformers as tf
from safetensors.torch import load_file, save_file

from flowbench.testing import save_tiny, tiny_tokenizer


def template(turn, end, prompt, image, video="", start=""):
    return (
        f"{start}{{% for m in messages %}}{turn}{{% for c in m.content %}}"
        f"{{% if c.type == 'image' %}}{{{{ {image!r} }}}}"
        f"{{% elif c.type == 'video' %}}{{{{ {video!r} }}}}"
        f"{{% else %}}{{{{ c.text }}}}{{% endif %}}{{% endfor %}}{{{{ {end!r} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {prompt!r} }}}}{{% endif %}}"
    )


def chatml(image, video):
    turn = "<|im_start|>{{ m.role + '\\n' }}"
    return template(turn, "<|im_end|>\n", "<|im_start|>assistant\n", image, video)


VICUNA = (
    "{% for m in messages %}{% if m.role != 'system' %}{{ m.role.upper() }}: {% endif %}"
    "{% for c in m.content if c.type != 'text' %}{{ '<' + c.type + '>\\n' }}{% endfor %}"
    "{% for c in m.content if c.type == 'text' %}{{ c.text }} {% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
"""As llava-hf's, it moves a turn's pictures before all its text."""
THINKS = "{{ '<think>\\n' if add_generation_prompt }}"
"""As Qwen3-VL's thinking models end their prompts."""
MAY_THINK = (
    THINKS + "{{ '\\n</think>\\n\\n' if add_generation_prompt and enable_thinking is false }}"
)
"""As Qwen3.5 does."""
CHATML = ["<|im_start|>", "<|im_end|>"]
VISION = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def text(tokenizer, model_type, **more):
    return {
        "model_type": model_type,
        "vocab_size": len(tokenizer),
        "hidden_size": 48,
        "intermediate_size": 64,
        "num_hidden_layers": 6,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        **more,
    }


def smolvlm(classes="SmolVLM"):
    tiles = [f"<row_{r}_col_{c}>" for r in range(1, 7) for c in range(1, 7)]
    special = ["<fake_token_around_image>", "<global-img>", "<image>", "<|im_start|>", *tiles]
    tokenizer = tiny_tokenizer(special, eos="<end_of_utterance>")
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}}
    video = {"video_processor": tf.SmolVLMVideoProcessor(**sizes)} if classes == "SmolVLM" else {}
    processor = getattr(tf, f"{classes}Processor")(
        image_processor=getattr(tf, f"{classes}ImageProcessor")(**sizes),
        tokenizer=tokenizer,
        image_seq_len=16,
        chat_template=template(
            "{{ m.role | capitalize }}:",
            "<end_of_utterance>\n",
            "Assistant:",
            "<image>",
            start="<|im_start|>",
        ),
        **video,
    )
    config = getattr(tf, f"{classes}Config")(
        text_config=text(tokenizer, "llama"),
        vision_config={**VISION, "image_size": 64, "patch_size": 8},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    return config, processor


def idefics3():
    return smolvlm("Idefics3")


CLIP = {**VISION, "model_type": "clip_vision_model", "image_size": 48, "patch_size": 8}
CROP = {"size": {"shortest_edge": 48}, "crop_size": {"height": 48, "width": 48}}
PINPOINTS = {"image_grid_pinpoints": [[48, 96], [96, 48], [96, 96], [144, 48], [48, 144]]}


def _vicuna(name, config=None, text_model=None, **parts):
    # Llama's own tokenizer class, which marks the start of a word and drops a leading space.
    pieces = [f"<0x{byte:02X}>" for byte in range(256)]
    pieces += [*string.ascii_letters, "▁", "<unk>", "<s>", "</s>"]
    tokenizer = tf.LlamaTokenizer(
        vocab={piece: index for index, piece in enumerate(pieces)},
        merges=[],
        pad_token="<pad>",
        add_bos_token=True,
        extra_special_tokens={"image_token": "<image>", "video_token": "<video>"},
    )
    processor = getattr(tf, f"{name}Processor")(
        tokenizer=tokenizer,
        patch_size=8,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=VICUNA,
        **parts,
    )
    ids = {"image_token_index": tokenizer.image_token_id}
    if "video_processor" in parts:
        ids["video_token_index"] = tokenizer.video_token_id
    language = text(tokenizer, **text_model or {"model_type": "llama", "num_key_value_heads": 4})
    return getattr(tf, f"{name}Config")(
        vision_config=CLIP, text_config=language, **ids, **config or {}
    ), processor


def llava(**text_model):
    return _vicuna("Llava", text_model=text_model, image_processor=tf.CLIPImageProcessor(**CROP))


def llava_wide_heads():
    """A key head for each query head, of a width that CUDA's kernel takes without padding."""
    return llava(model_type="llama", num_key_value_heads=4, hidden_size=64)


def llava_dynamic_rope():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    return llava(model_type="mistral", sliding_window=40, rope_parameters=rope)


def llava_next():
    images = tf.LlavaNextImageProcessor(**CROP, **PINPOINTS)
    mistral = {"model_type": "mistral", "sliding_window": 150}
    return _vicuna("LlavaNext", PINPOINTS, mistral, image_processor=images)


def llava_next_video():
    images, videos = (
        tf.LlavaNextImageProcessor(**CROP, **PINPOINTS),
        tf.LlavaNextVideoVideoProcessor(**CROP),
    )
    return _vicuna("LlavaNextVideo", PINPOINTS, image_processor=images, video_processor=videos)


def llava_onevision():
    tokenizer = tiny_tokenizer(
        CHATML, eos="<|endoftext|>", image_token="<image>", video_token="<video>"
    )
    size = {"size": {"height": 58, "width": 58}}
    pinpoints = {"image_grid_pinpoints": [[58 * r, 58 * c] for r in (1, 2, 3) for c in (1, 2, 3)]}
    features = {"vision_feature_select_strategy": "full", "vision_aspect_ratio": "anyres_max_2"}
    processor = tf.LlavaOnevisionProcessor(
        image_processor=tf.LlavaOnevisionImageProcessor(**size, **pinpoints),
        video_processor=tf.LlavaOnevisionVideoProcessor(**size),
        tokenizer=tokenizer,
        num_image_tokens=49,
        chat_template=chatml("<image>", "<video>"),
        **features,
    )
    config = tf.LlavaOnevisionConfig(
        vision_config={
            **VISION,
            "model_type": "siglip_vision_model",
            "image_size": 58,
            "patch_size": 8,
            "vision_use_head": False,
        },
        text_config=text(tokenizer, "qwen2"),
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        **pinpoints,
        **features,
    )
    return config, processor


def _qwen(name, videos, language, vision, processor_name=None, ending=""):
    marks = {
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
    }
    tokenizer = tiny_tokenizer(
        CHATML, eos="<|im_end|>", **{f"{k}_token": v for k, v in marks.items()}
    )
    if ending:
        tokenizer.add_tokens(["<think>", "</think>"])
    size = {"patch_size": 8, "size": {"shortest_edge": 32 * 32, "longest_edge": 128 * 128}}
    processor = getattr(tf, f"{processor_name or name}Processor")(
        image_processor=tf.Qwen2VLImageProcessor(**size),
        video_processor=videos(**size),
        tokenizer=tokenizer,
        chat_template=chatml(
            *(f"<|vision_start|>{marks[k]}<|vision_end|>" for k in ("image", "video"))
        )
        + ending,
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 2, 2]}
    shape = {
        "depth": 2,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_heads": 2,
        "patch_size": 8,
    }
    config = getattr(tf, f"{name}Config")(
        text_config=text(tokenizer, **{"rope_parameters": rope} | language),
        vision_config={**shape, "out_hidden_size": 48, **vision},
        **{f"{k}_token_id": tokenizer.convert_tokens_to_ids(v) for k, v in marks.items()},
    )
    return config, processor


def qwen2_5_vl():
    vision = {"window_size": 32, "fullatt_block_indexes": [1]}
    return _qwen("Qwen2_5_VL", tf.Qwen2VLVideoProcessor, {"model_type": "qwen2_5_vl_text"}, vision)


def qwen2_5_vl_large_keys():
    """`save` gives it the published checkpoint's biases. Its heads have a width that CUDA takes."""
    config, processor = qwen2_5_vl()
    language = config.text_config
    language.update({"hidden_size": 64})
    language.rope_parameters |= {"rope_theta": 1e6, "mrope_section": [2, 3, 3]}
    config.vision_config.out_hidden_size = 64
    return config, processor


def enlarge_keys(folder):
    """As in Qwen2.5, keys reach ±175 through their bias, in the channels that rotate slowest."""
    file = folder / "model.safetensors"
    weights = load_file(file)
    for name, bias in weights.items():
        for kind, sizes in (("k", [175.0, -175.0]), ("q", [20.0, -15.0])):
            if name.endswith(f"self_attn.{kind}_proj.bias"):
                bias.view(-1, 16)[:, [7, 15]] = bias.new_tensor(sizes)
                if kind == "k":  # or these channels alone would decide every softmax
                    weights[name.replace("bias", "weight")].view(-1, 16, 64)[:, [7, 15]] *= 0.1
    save_file(weights, file, {"format": "pt"})


def qwen2_vl():
    vision = {"embed_dim": 16, "hidden_size": 48, "mlp_ratio": 2}
    return _qwen("Qwen2VL", tf.Qwen2VLVideoProcessor, {"model_type": "qwen2_vl_text"}, vision)


DEEPSTACK = {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}


def qwen3_vl(ending=""):
    language = {"model_type": "qwen3_vl_text", "head_dim": 12}
    return _qwen("Qwen3VL", tf.Qwen3VLVideoProcessor, language, DEEPSTACK, ending=ending)


def qwen3_vl_thinking():
    return qwen3_vl(THINKS)


def qwen3_vl_moe():
    language = {"model_type": "qwen3_vl_moe_text", "head_dim": 12, **EXPERTS}
    return _qwen("Qwen3VLMoe", tf.Qwen3VLVideoProcessor, language, DEEPSTACK, "Qwen3VL")


def qwen3_5(name="Qwen3_5", **more):
    linear, full = "linear_attention", "full_attention"
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.75}
    language = {
        "model_type": "qwen3_5_text",
        "head_dim": 16,
        "layer_types": [linear, full, linear, linear, full, full],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 12,
        "rope_parameters": rope | {"mrope_section": [2, 2, 2], "mrope_interleaved": True},
    }
    vision = {"num_position_embeddings": 16}
    return _qwen(name, tf.Qwen3VLVideoProcessor, language | more, vision, "Qwen3VL", MAY_THINK)


def qwen3_5_moe(n_chosen=2):
    experts = EXPERTS | {"shared_expert_intermediate_size": 16, "num_experts_per_tok": n_chosen}
    config, processor = qwen3_5("Qwen3_5Moe", model_type="qwen3_5_moe_text", **experts)
    del config.text_config.intermediate_size  # as in the published configs
    return config, processor


def qwen3_5_every_expert():
    return qwen3_5_moe(n_chosen=4)


def scale_as_trained(folder):
    """Some heads' states last through a whole picture, and the norms scale by about 1."""
    weights = load_file(file := folder / "model.safetensors")
    for name, weight in weights.items():
        if name.endswith("A_log"):
            weight.copy_(weight.new_tensor([-6, -4, -2, 2]))
        elif name.endswith(("layernorm.weight", "q_norm.weight", "k_norm.weight")):
            weight -= 1  # these norms add 1 to their weight
    save_file(weights, file, {"format": "pt"})


def mllama():
    special = ["<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"]
    tokenizer = tiny_tokenizer(
        special, bos="<|begin_of_text|>", eos="<|eot_id|>", image_token="<|image|>"
    )
    turn = "<|start_header_id|>{{ m.role }}<|end_header_id|>{{ '\\n\\n' }}"
    prompt = "<|start_header_id|>assistant<|end_header_id|>\n\n"
    processor = tf.MllamaProcessor(
        tf.MllamaImageProcessor(size={"height": 40, "width": 40}),
        tokenizer,
        chat_template=template(turn, "<|eot_id|>", prompt, "<|image|>", start="{{ bos_token }}"),
    )
    vision = {
        **VISION,
        "attention_heads": 2,
        "image_size": 40,
        "patch_size": 8,
        "num_global_layers": 1,
        "intermediate_layers_indices": [0],
        "vision_output_dim": 32,
    }
    language = text(tokenizer, "mllama_text_model", cross_attention_layers=[1, 4])
    config = tf.MllamaConfig(
        vision_config=vision, text_config=language, image_token_index=tokenizer.image_token_id
    )
    return config, processor


def gemma3():
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = tiny_tokenizer(["<start_of_turn>", "<end_of_turn>"], bos="<bos>", **marks)
    turn, prompt = "<start_of_turn>{{ m.role + '\\n' }}", "<start_of_turn>model\n"
    processor = tf.Gemma3Processor(
        tf.Gemma3ImageProcessor(size={"height": 80, "width": 80}),
        tokenizer,
        chat_template=template(
            turn, "<end_of_turn>\n", prompt, "<start_of_image>", start="{{ bos_token }}"
        ),
        image_seq_length=25,
    )
    kinds = ["sliding_attention", "sliding_attention", "full_attention"] * 2
    config = tf.Gemma3Config(
        text_config=text(
            tokenizer,
            "gemma3_text",
            head_dim=12,
            query_pre_attn_scalar=100,
            sliding_window=20,
            layer_types=kinds,
        ),
        vision_config={**VISION, "image_size": 80, "patch_size": 8, "vision_use_head": False},
        mm_tokens_per_image=25,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    return config, processor


def gemma4(**language):
    """Like the small published ones: an embedding for each layer, and keys that layers share."""
    marks = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>"}
    marks |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>"}
    special = ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|video|>"]
    tokenizer = tiny_tokenizer(special, bos="<bos>", **{f"{k}_token": v for k, v in marks.items()})
    start = "{{ bos_token }}{{ '<|turn>system\\n<|think|><turn|>\\n' if enable_thinking }}"
    turn, sizes = "<|turn>{{ m.role + '\\n' }}", {"patch_size": 4, "max_soft_tokens": 70}
    processor = tf.Gemma4Processor(
        tf.Gemma4AudioFeatureExtractor(),
        tf.Gemma4ImageProcessor(**sizes),
        tokenizer,
        tf.Gemma4VideoProcessor(**sizes),
        template(turn, "<turn|>\n", "<|turn>model\n", "<|image|>", "<|video|>", start),
    )
    small = {
        "head_dim": 8,
        "global_head_dim": 16,
        "sliding_window": 40,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": len(tokenizer),
        "hidden_size_per_layer_input": 8,
        "final_logit_softcapping": 3.0,
    }
    ids = {k: tokenizer.convert_tokens_to_ids(marks[k]) for k in ("boi", "eoi", "image", "audio")}
    vision = {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 256}
    config = tf.Gemma4Config(
        text_config=text(tokenizer, "gemma4_text", **small | language),
        vision_config={**VISION, **vision, "patch_size": 4},
        video_token_id=processor.video_token_id,
        tie_word_embeddings=False,
        **{f"{k}_token_id": token for k, token in ids.items()},
    )
    return config, processor


def gemma4_large(n_chosen=2):
    """Like the large ones: patches that see each other, keys that are the values, and experts."""
    return gemma4(
        use_bidirectional_attention="vision",
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        num_kv_shared_layers=0,
        hidden_size_per_layer_input=0,
        enable_moe_block=True,
        num_experts=4,
        top_k_experts=n_chosen,
        moe_intermediate_size=16,
    )


def gemma4_every_expert():
    return gemma4_large(n_chosen=4)


def internvl():
    marks = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
    }
    tokenizer = tiny_tokenizer(CHATML, eos="<|endoftext|>", video_token="<video>", **marks)
    processor = tf.InternVLProcessor(
        image_processor=tf.GotOcr2ImageProcessor(size={"height": 64, "width": 64}, max_patches=6),
        video_processor=tf.InternVLVideoProcessor(),
        tokenizer=tokenizer,
        image_seq_length=16,
        chat_template=chatml("<IMG_CONTEXT>\n", "<video>\n"),
    )
    config = tf.InternVLConfig(
        vision_config={**VISION, "image_size": [64, 64], "patch_size": [8, 8]},
        text_config=text(tokenizer, "qwen2"),
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=16,
    )
    return config, processor


BUILDERS = (
    idefics3,
    smolvlm,
    llava,
    llava_next,
    llava_next_video,
    llava_onevision,
    qwen2_5_vl,
    qwen2_5_vl_large_keys,
    qwen3_vl,
    mllama,
    gemma3,
    internvl,
    qwen2_vl,
    qwen3_vl_moe,
    qwen3_5,
    qwen3_5_moe,
    gemma4,
    gemma4_large,
)
FAMILIES = {build.__name__: build for build in BUILDERS}
ROUTED = {"qwen3_vl_moe", "qwen3_5_moe", "gemma4_large"}
EVERY_EXPERT = qwen3_5_every_expert, gemma4_every_expert
"""In these, rounding cannot change which experts a row goes to."""
VARIANTS = {
    build.__name__: build
    for build in (llava_wide_heads, llava_dynamic_rope, qwen3_vl_thinking, *EVERY_EXPERT)
}
"""Only the tests that name one run on it."""


def save(family, folder, **changes):
    build = (FAMILIES | VARIANTS)[family]
    save_tiny(*build(**changes), folder)
    if family == "qwen2_5_vl_large_keys":
        enlarge_keys(folder)
    if family.startswith("qwen3_5"):
        scale_as_trained(folder)
    return folder
