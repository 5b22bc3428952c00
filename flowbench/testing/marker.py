"""Checks an adapter's boxes against where the processor and the model really put the pixels.

With the vision tower's blocks skipped, a patch depends on its own pixels alone. So the patches
that a painted marker changes are those that hold it, whatever the cropping, tiling and pooling.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from flowbench.inputs.media import Clip, Media
from flowbench.inputs.sample import Region, Sample
from flowbench.model.model import Model
from flowbench.model.scenes import encode_prompt

PLACES = ((0.39, 0.43), (0.66, 0.58), (0.07, 0.9))
"""Where the markers are, as shares of the width and height. A centre crop loses the last."""
BLUR = 4
"""Pixels of the original over which resampling may smear a marker. A shrunk frame adds its own."""


def misplaced_patches(
    model: Model, sizes: Sequence[tuple[int, int]], n_frames: int | None = None
) -> int:
    """Patches that hold a marker and miss it, and those that show one from too far away.

    The markers are in the last picture, or in the last frame but one. Call it under `thin_vision`.
    """
    times = None if n_frames is None else tuple(map(float, range(n_frames)))
    clips = [
        Clip((Image.new("RGB", size, (90, 120, 60)),) * (n_frames or 1), times) for size in sizes
    ]
    frame, (width, height) = max((n_frames or 1) - 2, 0), sizes[-1]
    radius = max(1, min(width, height) // 50)
    centres = [(int(x * width), int(y * height)) for x, y in PLACES]
    frames = [picture.copy() for picture in clips[-1].frames]
    for x, y in centres:
        ImageDraw.Draw(frames[frame]).rectangle(
            (x - radius, y - radius, x + radius, y + radius), "white"
        )
    marked = [*clips[:-1], Clip(tuple(frames), times)]

    before, after = (model.patch_features(_sample(version))[:, 0] for version in (clips, marked))
    change = np.abs(after - before).max(axis=1)
    changed = change > 1e-3 * change.max()

    patches = encode_prompt(model.prompter, _sample(clips)).scene.layout.patches

    def markers(reach: float) -> list[Region]:
        boxes = ((x - reach, y - reach, x + reach + 1, y + reach + 1) for x, y in centres)
        return [Region(box, len(sizes) - 1, frame) for box in boxes]

    blur = BLUR + width / model.prompter.load(_sample(clips))[-1].frames[0].width - 1
    quarter = np.tile(patches.box[:, 2:] - patches.box[:, :2], 2) * [-1, -1, 1, 1] / 4
    near = replace(patches, box=patches.box + quarter).overlapping(markers(radius + blur))
    holding = replace(patches, box=patches.box - quarter / 4).overlapping(markers(radius / 2))
    return int((holding & ~changed).sum() + (changed & ~near).sum() + (not changed.any()))


def _sample(clips: Sequence[Clip]) -> Sample:
    media = (Media("marker", lambda clip=clip: clip, clip.is_video) for clip in clips)  # type: ignore[misc]
    return Sample("marker", tuple(media), "Where is it?")
