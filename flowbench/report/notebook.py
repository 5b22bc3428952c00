"""How traces, maps and charts look in a notebook. Text from users and models stays text."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING, cast

from flowbench.inputs.geometry import Patches
from flowbench.inputs.media import Clip
from flowbench.inputs.sample import Region
from flowbench.report.figures import Chart, draw_charts
from flowbench.report.overlays import Frame, draw_patches
from flowbench.results.display import PatchMap
from flowbench.results.pieces import ColouredText, Overlay, Shading, Table

if TYPE_CHECKING:
    from flowbench.model.trace import Trace

_TOKEN = "border: 1px solid #8886; border-radius: 3px; padding: 0 2px; white-space: pre-wrap"


def render(shown: object) -> str | None:
    if isinstance(shown, Chart):
        return _image(draw_charts([shown], ["png"], titled=True)["png"], shown.title, width="36em")
    if isinstance(shown, PatchMap):
        shading = Shading(shown.title, shown.values.tolist())
        return _over_frames(shading, shown.patches, shown.clips)
    if isinstance(shown, Table | Overlay | ColouredText):  # only a run's page draws these
        return None
    return _trace(cast("Trace", shown))


def _trace(trace: Trace) -> str:
    """The media, the prompt's tokens with their positions, and the reply."""
    in_image = set(trace.group("image").positions.tolist())
    pieces, tokens = trace.model.pieces(trace.ids), []
    for is_image, run in groupby(range(len(trace)), in_image.__contains__):
        positions = list(run)
        if is_image:
            tokens.append(
                _token(f"[image: {len(positions)} tokens]", f"{positions[0]}..{positions[-1]}")
            )
        else:
            tokens += [_token(pieces[at].replace("\n", "↵"), str(at)) for at in positions]
    plain = Shading("", chosen=[])
    media = _over_frames(plain, trace.patches, trace.clips, trace.sample.regions)
    facts = f"{len(trace)} tokens, {len(trace.patches)} patches, {len(trace.edit)} edits"
    return (
        f'{media}<p style="font-family: monospace; line-height: 1.8">{" ".join(tokens)}</p>'
        f"<p><b>Reply:</b> {escape(trace.reply.text)}</p>"
        f"<p><small>{facts}. Point at a token for its position.</small></p>"
    )


def _token(text: str, position: str) -> str:
    # A span for each keeps a notebook from reading dollar signs across tokens as mathematics.
    return f'<span title="{position}" style="{_TOKEN}">{escape(text)}</span>'


def _over_frames(
    shading: Shading, patches: Patches, clips: Sequence[Clip], regions: Sequence[Region] = ()
) -> str:
    frames = [
        Frame(media, number, clip.size, picture)
        for media, clip in enumerate(clips)
        for number, picture in enumerate(clip.frames)
    ]
    overlay = Overlay(title=shading.name, patches=patches.table().tolist(), shadings=[shading])
    return _image(draw_patches(overlay, frames, regions), shading.name) if frames else ""


def _image(png: bytes, description: str, width: str = "auto") -> str:
    address = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    looks = f"width: {width}; max-width: 100%"
    return f'<img src="{address}" alt="{escape(description)}" style="{looks}">'
