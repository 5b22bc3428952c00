"""Samples and files that several test modules use."""

import base64
import json
import re
import sys
import zlib
from dataclasses import replace
from pathlib import Path

from flowbench import Region, Sample
from flowbench.testing import noise_picture, noise_video

ROOT = Path(__file__).resolve().parents[1]
FLOWBENCH = [sys.executable, "-m", "flowbench"]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"

PICTURE = Sample(
    "picture",
    (noise_picture(200, 150),),
    "What is it?",
    references=("Cat",),
    regions=(Region((70, 50, 95, 70)),),
    names=("cat",),
    max_new_tokens=4,
)
TWO_PICTURES = replace(
    PICTURE, id="two", media=(noise_picture(200, 150, 1), noise_picture(90, 170, 2))
)
VIDEO = replace(
    PICTURE,
    id="video",
    media=(noise_video(200, 150, 3),),
    regions=(Region((70, 50, 95, 70), frame=1), Region((100, 60, 130, 90), frame=2)),
)


def write_lines(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def questions(folder, n_pictures=4, each=2, **more):
    """A `custom` file in which the questions on one picture stand far apart."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(n_pictures):
        noise_picture(120, 90, n).load().frames[0].save(folder / f"{n}.png")
    rows = [
        {
            "id": f"{n}-{q}",
            "image": f"{n}.png",
            "question": "Is it" + " so" * q + "?",
            "answer": "yes",
            "box": [40, 30, 60, 50],
            **more,
        }
        for q in range(each)
        for n in range(n_pictures)
    ]
    return write_lines(folder / "questions.jsonl", rows)


def write_video(file, frames, fps=10, rotation=0):
    import av  # the engine's tests run without it

    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(file, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("mpeg4", rate=fps, options={"qmax": "2"})
        stream.width, stream.height = frames[0].size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    if rotation:  # as a phone does: in the track header's matrix
        content = bytearray(file.read_bytes())
        start = content.index(b"tkhd") + 44
        turn = (0, 0x10000, 0, -0x10000, 0)
        content[start : start + 20] = b"".join(n.to_bytes(4, "big", signed=True) for n in turn)
        file.write_bytes(content)
    return file


def with_views(page):
    """A report's HTML, followed by the samples' views that it holds compressed."""
    stored = map(base64.b64decode, re.findall(r'id="store-\d+">([^<]*)', page))
    return page + "".join(zlib.decompress(s).decode() for s in stored if s[:2] != b"\xff\xd8")


def slack(family):
    """A factor for tolerances, where the stock model's own float32 rounding is larger.

    Scores near 1,500 are rounded to 1e-4, and a linear layer's state sums hundreds of updates.
    """
    return {"qwen2_5_vl_large_keys": 5, "qwen3_5": 2, "qwen3_5_moe": 2}.get(family, 1)
