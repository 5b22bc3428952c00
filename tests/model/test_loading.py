import json
import os
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import transformers
from accelerate.hooks import attach_align_device_hook_on_blocks
from safetensors.torch import load_file, save_file

import flowbench
import tiny_models
from devices import gpu_model
from flowbench import FlowbenchError, UsageError
from flowbench.engine import kernels
from flowbench.testing import check_model
from support import FLOWBENCH, PICTURE


@pytest.mark.parametrize(
    ("text_model", "reason"),
    [
        ({"model_type": "gemma2", "head_dim": 12}, "capped scores"),
        ({"model_type": "granite", "embedding_multiplier": 1.0, "residual_multiplier": 1.0}, None),
    ],
)
def test_attention_that_the_engine_cannot_reproduce_is_refused_by_name(
    cli, tmp_path, text_model, reason
):
    folder = tiny_models.save("llava", tmp_path / "odd-model", **text_model)
    status, _, err = cli(
        "eval",
        "--plugin",
        "baseline",
        "--task",
        "demo",
        "--limit",
        1,
        "--model",
        folder,
        "--out",
        "run",
    )
    if reason is None:
        assert status == 0
    else:
        assert status == 2 and "odd-model" in err and reason in err
        assert not (tmp_path / "run").exists()


def test_a_decoder_that_does_more_than_run_its_layers_is_refused(tiny_folder, monkeypatch):
    from transformers.models.llama.modeling_llama import LlamaModel

    def forward(self, *args, stock=LlamaModel.forward, **kwargs):
        output = stock(self, *args, **kwargs)
        output.last_hidden_state = output.last_hidden_state * 2
        return output

    monkeypatch.setattr(LlamaModel, "forward", forward)
    with pytest.raises(UsageError, match="logits differ from the stock model's"):
        flowbench.load_model(tiny_folder("llava"))


def test_a_family_without_an_adapter_is_named_with_those_that_have_one(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "internvl_chat"}))
    with pytest.raises(
        UsageError, match=r"'internvl_chat'\. Supported: gemma3, .* Remote code is never run"
    ):
        flowbench.load_model(tmp_path)


def test_remote_code_is_not_run(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder(), tmp_path / "model")
    (folder / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(
        ["AutoConfig", "AutoModelForImageTextToText"], "theirs.Model"
    )
    (folder / "config.json").write_text(json.dumps(config))
    assert flowbench.load_model(folder).depth == 6
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(tiny_folder, tmp_path):
    file = shutil.copytree(tiny_folder(), tmp_path / "model") / "model.safetensors"
    save_file({key: value for key, value in load_file(file).items() if "layers.3" not in key}, file)
    with pytest.raises(FlowbenchError, match="lacks 9 of the model's weights"):
        flowbench.load_model(file.parent)


@pytest.mark.parametrize("family", ["qwen3_vl", "mllama"])
def test_the_engine_works_through_the_hooks_that_spread_a_model(tiny_folder, family):
    model = flowbench.load_model(tiny_folder(family), device="auto")
    blocks = {
        name: "cpu" for name, part in model.module.named_modules() if part in model.decoder.layers
    }
    attach_align_device_hook_on_blocks(model.module, {"": "cpu", **blocks}, offload=False)
    assert all(check.passed for check in check_model(model, ["stock", "flows, picture"]))


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        gated = "gated" in self.path
        self.send_response(403 if gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if gated else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("model", "task", "words"),
    [
        ("someone/gated", "demo", "Accept its licence"),
        ("someone/missing", "demo", "neither a folder nor a model on the hub"),
        (None, "pope", "Give --data"),
    ],
)
def test_what_the_hub_will_not_give_is_explained(tiny_folder, tmp_path, model, task, words):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        command = [
            *FLOWBENCH,
            "eval",
            "--plugin",
            "aif",
            "--task",
            task,
            "--model",
            model or tiny_folder(),
        ]
        done = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode and words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("model_is_local", [True, False])
def test_a_hub_that_never_answers_is_given_up_on(tiny_folder, tmp_path, model_is_local):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
        }
        model = ["--model", tiny_folder()] if model_is_local else []
        command = [*FLOWBENCH, "eval", "--plugin", "aif", "--task", "pope", *model]
        done = subprocess.run(
            command, env=os.environ | hub, capture_output=True, text=True, timeout=120
        )
    assert done.returncode == 1 and "--data" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("dtype", ["float32", "mixed", "bfloat16"])
@pytest.mark.parametrize("fault", ["an ignored bias", "a wrong log-sum-exp"])
def test_a_fault_in_this_devices_kernel_is_found_at_load(tiny_folder, monkeypatch, dtype, fault):
    def faulty(query, stored, bias, causal, scale, kernel=kernels._cuda_kernel):
        if fault == "an ignored bias":
            return kernel(query, stored, None, causal, scale)
        output, log_sum = kernel(query, stored, bias, causal, scale)
        return output, log_sum * 0

    monkeypatch.setattr(kernels, "_cuda_kernel", faulty)
    with pytest.raises(UsageError, match="logits differ"), gpu_model(tiny_folder(), dtype):
        pass


def test_the_default_is_mixed_on_a_gpu_and_a_model_too_large_says_what_to_do(
    tiny_folder, monkeypatch
):
    def no_room(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(transformers.AutoModelForImageTextToText, "from_pretrained", no_room)
    with pytest.raises(FlowbenchError, match=r"in mixed does not fit .* cuda.*--device auto"):
        flowbench.load_model(tiny_folder())
    with pytest.raises(FlowbenchError, match="use --dtype mixed"):
        flowbench.load_model(tiny_folder(), dtype="float32")


def test_no_kernel_is_taken_from_the_hub_and_a_module_with_them_gives_no_gradient(tiny_folder):
    with gpu_model(tiny_folder("llava")) as (model, _):
        assert not model.module.use_kernels
        model.module._use_kernels = True
        with pytest.raises(UsageError, match="use_kernels=False"):
            model.trace([PICTURE])[0].gradient(flowbench.At("mlp", "last"), [1])
