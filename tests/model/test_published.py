"""Checkpoints as people have them: LoRA folders, LLaVA's original layout, and quantised weights."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import flowbench
from flowbench import FlowbenchError, UsageError
from flowbench.testing import check_model
from support import PICTURE, SMOLVLM, questions


def logits(folder, **settings):
    return flowbench.load_model(folder, **settings).trace([PICTURE])[0].next_logits()


def changed(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def save_lora(base, folder):
    """A LoRA that does something, and in `merged` the model with it."""
    module = transformers.AutoModelForImageTextToText.from_pretrained(base)
    targets = r".*language_model.*\.(q_proj|down_proj|in_proj_qkv)"
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    trained = peft.get_peft_model(module, config)
    trained.save_pretrained(folder)
    merged = shutil.copytree(base, folder.with_name("merged"))
    trained.merge_and_unload().save_pretrained(merged)
    return folder, merged


@pytest.mark.parametrize("family", ["llava", "qwen3_5"])
def test_a_lora_folder_gives_the_logits_of_its_merged_model(tiny_folder, tmp_path, family):
    lora, merged = save_lora(tiny_folder(family), tmp_path / "lora")
    expected = logits(merged)
    assert np.abs(expected - logits(tiny_folder(family))).max() > 0.1
    np.testing.assert_allclose(logits(lora), expected, atol=1e-4)
    np.testing.assert_allclose(logits(lora, dtype="mixed"), expected, atol=0.1)
    effect = np.abs(expected - logits(tiny_folder(family))).mean()
    assert np.abs(logits(lora, quantize="8bit") - expected).mean() < effect / 5


def test_a_lora_saved_under_the_older_names_of_the_layers_loads_alike(tiny_folder, tmp_path):
    lora, merged = save_lora(tiny_folder("llava"), tmp_path / "lora")
    weights = load_file(file := lora / "adapter_model.safetensors")
    older = {
        k.replace("model.language_model", "language_model.model"): w for k, w in weights.items()
    }
    save_file(older, file)
    np.testing.assert_allclose(logits(lora), logits(merged), atol=1e-4)


def test_a_run_records_a_loras_base_and_notices_a_change_to_either(tiny_folder, tmp_path):
    base = shutil.copytree(tiny_folder("llava"), tmp_path / "base")
    lora, _ = save_lora(base, tmp_path / "lora")
    settings = {"data": questions(tmp_path / "data", 1, 1), "model": lora, "out": "run"}
    run = flowbench.evaluate("baseline", "custom", **settings)
    assert run.manifest.checkpoint.loaded == {"lora": f"on {base}"}
    changed(base / "config.json", note="another")
    with pytest.raises(FlowbenchError, match="weights or files have changed"):
        flowbench.evaluate("baseline", "custom", **settings)


def test_a_lora_whose_base_has_moved_or_does_not_fit_says_what_to_do(tiny_folder, tmp_path):
    lora, merged = save_lora(tiny_folder("llava"), tmp_path / "lora")
    changed(lora / "adapter_config.json", base_model_name_or_path="/gone/llava")
    with pytest.raises(FlowbenchError, match="LoRA on /gone/llava; -M base="):
        logits(lora)
    np.testing.assert_allclose(
        logits(lora, base=str(tiny_folder("llava"))), logits(merged), atol=1e-4
    )
    weights = load_file(file := lora / "adapter_model.safetensors")
    save_file({key.replace("layers.3", "blocks.3"): w for key, w in weights.items()}, file)
    with pytest.raises(FlowbenchError, match="do not fit its base model"):
        logits(lora, base=str(tiny_folder("llava")))


def save_original(twin, folder, *, with_tower):
    """The tiny LLaVA as its authors' code would have saved it, with no token for the picture."""
    module = transformers.AutoModelForImageTextToText.from_pretrained(twin)
    processor, inner = transformers.AutoProcessor.from_pretrained(twin), module.model
    tower, n_words = folder.with_name("clip"), module.config.image_token_id
    inner.vision_tower.save_pretrained(tower)
    processor.image_processor.save_pretrained(tower)
    weights = {f"model.{name}": w for name, w in inner.language_model.state_dict().items()}
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"][:n_words]
    weights["lm_head.weight"] = module.lm_head.weight[:n_words]
    for name, weight in inner.multi_modal_projector.state_dict().items():
        name = name.replace("linear_1", "0").replace("linear_2", "2")
        weights[f"model.mm_projector.{name}"] = weight
    for name, weight in inner.vision_tower.state_dict().items() if with_tower else ():
        name = name.removeprefix("vision_model.")
        weights[f"model.vision_tower.vision_tower.vision_model.{name}"] = weight
    folder.mkdir()
    save_file(
        {name: w.detach().clone() for name, w in weights.items()}, folder / "model.safetensors"
    )
    words = {word: n for word, n in processor.tokenizer.get_vocab().items() if n < n_words}
    transformers.LlamaTokenizer(vocab=words, merges=[], add_bos_token=True).save_pretrained(folder)
    own = {
        "model_type": "llava_llama" if with_tower else "llava",
        "architectures": ["LlavaLlamaForCausalLM"],
        "vocab_size": n_words,
        "mm_vision_tower": str(tower),
        "mm_projector_type": "mlp2x_gelu",
        "mm_vision_select_layer": -2,
        "image_aspect_ratio": "pad",
    }
    (folder / "config.json").write_text(json.dumps(module.config.text_config.to_dict() | own))
    return folder


@pytest.mark.parametrize("with_tower", [False, True])
def test_llavas_original_layout_gives_the_logits_of_its_twin(tiny_folder, tmp_path, with_tower):
    original = save_original(tiny_folder("llava"), tmp_path / "original", with_tower=with_tower)
    model = flowbench.load_model(original)
    ours = model.trace([PICTURE])[0].next_logits()
    twin = logits(tiny_folder("llava"), do_pad=True)
    np.testing.assert_allclose(ours, twin[: len(ours)], atol=1e-4)
    assert "original" in model.checkpoint.particulars["layout"]
    assert all(check.passed for check in check_model(model, ["flows, picture", "geometry, wide"]))
    changed(original / "config.json", image_aspect_ratio="anyres")
    with pytest.raises(UsageError, match=r"only version 1\.5 .*'anyres'"):
        flowbench.load_model(original)


def test_the_command_that_we_give_for_bin_files_makes_them_load(tiny_folder, tmp_path, cli):
    folder = shutil.copytree(tiny_folder("llava"), tmp_path / "model")
    weights = list(load_file(folder / "model.safetensors").items())
    for number in (0, 1):
        torch.save(dict(weights[number::2]), folder / f"pytorch_model-0000{number}-of-00002.bin")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin.index.json")
    status, _, err = cli("eval", "--plugin", "aif", "--task", "pope", "--model", folder)
    assert status == 2 and "in .bin files" in err  # and not that the hub has no POPE
    with pytest.raises(UsageError) as refusal:
        logits(folder)
    _, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True)
    np.testing.assert_array_equal(logits(folder), logits(tiny_folder("llava")))


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, [], "pip install gptqmodel"),
        ({}, ["-M", "quantize=4bit"], "pip install bitsandbytes"),
        ({"quantization_config": {"load_in_4bit": True}}, ["-M", "quantize=8bit"], "already"),
    ],
)
def test_what_cannot_be_loaded_is_said_before_the_data_is_read(
    tiny_folder, tmp_path, cli, monkeypatch, settings, options, words
):
    monkeypatch.setattr("flowbench.model.published.find_spec", lambda name: None)
    folder = shutil.copytree(tiny_folder(), tmp_path / "model")
    changed(folder / "config.json", **settings)
    command = "eval", "--plugin", "aif", "--task", "pope", "--data", "nowhere", "--model", folder
    status, _, err = cli(*command, *options)
    assert status == 2 and words in re.sub(r"\s+", " ", err)


@pytest.mark.parametrize("dtype", ["float32", "mixed"])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_model_in_fewer_bits_passes_the_checks(tiny_folder, bits, dtype):
    model = flowbench.load_model(
        tiny_folder("llava_wide_heads"), dtype=dtype, quantize=f"{bits}bit"
    )
    assert model.checkpoint.particulars == {"quantisation": f"bitsandbytes, {bits} bits"}
    packed = {name for name, w in model.module.named_parameters() if not w.is_floating_point()}
    assert len(packed) == 7 * model.depth and all("language_model" in name for name in packed)
    assert [c for c in check_model(model, ["stock", "flows, picture", "aif"]) if not c.passed] == []


@pytest.mark.parametrize("bits", [4, 8])
def test_a_checkpoint_that_was_saved_quantised_loads_alike(tiny_folder, tmp_path, bits):
    from flowbench.model.quantised import settings_for

    base = tiny_folder("llava_wide_heads")
    settings = settings_for(
        f"{bits}bit", transformers.AutoConfig.from_pretrained(base), torch.float32
    )
    module = transformers.AutoModelForImageTextToText.from_pretrained(
        base, quantization_config=settings, device_map="cpu"
    )
    module.save_pretrained(saved := shutil.copytree(base, tmp_path / "saved"))
    np.testing.assert_allclose(logits(saved), logits(base, quantize=f"{bits}bit"), atol=1e-4)
    assert 1e-3 < np.abs(logits(saved) - logits(base)).max() < {4: 1.5, 8: 0.15}[bits]


@pytest.mark.weights
def test_a_real_model_in_4_bits_passes_against_its_own_stock_pass():
    model = flowbench.load_model(SMOLVLM, quantize="4bit", do_image_splitting=False)
    assert [c for c in check_model(model, ["stock, picture", "flows, video"]) if not c.passed] == []
