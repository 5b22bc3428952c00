"""The fastest other ways that we know to answer POPE. None of them does AIF."""

import base64
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import groupby
from urllib.request import ProxyHandler, Request, build_opener

import torch

MOST_TOKENS = 8


@torch.no_grad()
def cached_stock(model, samples):
    """Stock transformers, with each picture's prefix computed once and its questions in a batch."""
    module, processor, replies = model.module, model.prompter.processor, []
    tokenizer = processor.tokenizer
    for media, questions in groupby(samples, lambda sample: sample.media[0]):
        content = [[{"type": "image"}, {"type": "text", "text": s.prompt}] for s in questions]
        chats = [[{"role": "user", "content": own}] for own in content]
        texts = processor.apply_chat_template(chats, add_generation_prompt=True)
        before = texts[0].partition("<image>")[0] + "<image>"
        inputs = processor(
            text=before,
            images=[media.load().frames[0]],
            return_tensors="pt",
            **model.adapter.model_dump(include={"do_image_splitting", "size"}, exclude_none=True),
        ).to(module.device)
        cache = module(**inputs, logits_to_keep=1, use_cache=True).past_key_values
        cache.batch_repeat_interleave(len(texts))
        after = tokenizer(
            [text.removeprefix(before) for text in texts],
            add_special_tokens=False,
            padding=True,
            padding_side="left",
            return_tensors="pt",
        ).to(module.device)
        ids, mask = (
            torch.cat([inputs[key].expand(len(texts), -1), after[key]], dim=1)
            for key in ("input_ids", "attention_mask")
        )
        output = module.generate(ids, attention_mask=mask, cache=cache, max_new_tokens=MOST_TOKENS)
        replies += tokenizer.batch_decode(output[:, ids.shape[1] :], skip_special_tokens=True)
    return [reply.strip() for reply in replies]


@contextmanager
def llama_server(folder, kind):
    """A function from samples to llama.cpp's replies. It keeps each picture's prefix.

    `folder` holds `llama-server`, and `KIND.gguf` and `mmproj-KIND.gguf` from its converter.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = "-m", folder / f"{kind}.gguf", "--mmproj", folder / f"mmproj-{kind}.gguf"
    settings = f"--host 127.0.0.1 --port {port} -t {torch.get_num_threads()} -np 1 -c 4096"
    command = [folder / "llama-server", *files, *settings.split(), "--cache-ram", "0"]
    address, opener = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({}))

    def reply(sample):
        picture = base64.b64encode(sample.media[0].file.read_bytes()).decode()
        content = [
            {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{picture}"}},
            {"type": "text", "text": sample.prompt},
        ]
        body = {"messages": [{"role": "user", "content": content}], "temperature": 0}
        data = json.dumps(body | {"max_tokens": MOST_TOKENS}).encode()
        request = Request(
            f"{address}/v1/chat/completions", data, {"Content-Type": "application/json"}
        )
        return json.load(opener.open(request))["choices"][0]["message"]["content"].strip()

    def is_ready():
        with suppress(OSError):
            return opener.open(f"{address}/health")

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_ready():
                if server.poll() is not None:
                    sys.exit("llama-server did not start.")
                time.sleep(0.2)
            yield lambda samples: [reply(sample) for sample in samples]
        finally:
            server.terminate()
