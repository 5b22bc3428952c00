import subprocess
import sys

import pytest
import torch
import transformers

from support import ROOT

WITHOUT_EXTRAS = """
import runpy, sys
sys.modules.update(dict.fromkeys(["av", "datasets", "lmms_eval", "nnsight", "plotly", "ray"]))
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_the_gpu_command_runs_at_a_tiny_size_with_no_data_video_or_lmms_eval():
    command = [sys.executable, "-c", WITHOUT_EXTRAS, "--tiny"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("4 of 4 passed") == 2 and "4 passed in" in done.stdout
    for title in ("Flow sweep", "heads", "AIF", "Decoding"):
        assert all(
            f"{title}, a tiny {name}" in done.stdout for name in ("LLaVA-1.5-7B", "Qwen2.5-VL-7B")
        )


@pytest.mark.parametrize(("name", "billions"), [("LLaVA-1.5-7B", 7.06), ("Qwen2.5-VL-7B", 8.29)])
def test_the_whole_shapes_have_the_published_number_of_weights(monkeypatch, name, billions):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import subjects

    with torch.device("meta"):
        module = transformers.AutoModelForImageTextToText.from_config(subjects.whole(name)[1])
    assert round(module.num_parameters() / 1e9, 2) == billions
