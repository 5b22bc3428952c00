"""Calls vlmprobe, which needs an older transformers and so runs in a process of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

VLMPROBE = Path(sys.prefix, "vlmprobe")
"""Where `make bench` puts it."""


@contextmanager
def vlmprobe(model, inputs, tokens, attention="sdpa"):
    """A function that takes a call's keywords, and gives what it finds: a patch's logit
    differences, or the answer's probability under a knockout.

    `inputs` are the stock model's, for a sample and any counterfactual. `tokens` are the answer's
    and the contrast's.
    """
    if not VLMPROBE.is_dir():
        sys.exit("vlmprobe is not installed. `make bench` gives it an environment of its own.")
    job = {
        "model": model.checkpoint.source,
        "device": str(model.decoder.device),
        "attention": attention,
        "inputs": [model.decoder.to_device(one) for one in inputs],
        "tokens": tokens,
    }

    def call(**keywords):
        print(json.dumps(keywords), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    with TemporaryDirectory() as folder:
        torch.save(job, file := Path(folder, "job.pt"))
        with subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("vlmprobe_server.py"), file],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(VLMPROBE)},
        ) as server:
            if server.stdout.readline() != "ready\n":
                sys.exit("vlmprobe did not start.")
            yield call
