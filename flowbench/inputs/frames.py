"""From picture and video files to upright RGB frames."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from flowbench.errors import SampleError

MAX_PIXELS = 120_000_000
MAX_FRAMES = 512
MAX_VIDEO_PIXELS = 2_000_000_000


def decode_picture(source: Path | bytes) -> Image.Image:
    name = source if isinstance(source, Path) else "The picture"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return upright_rgb(image)
    except Image.DecompressionBombError:
        raise SampleError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except FileNotFoundError:
        raise SampleError(f"There is no picture at {name}.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise SampleError(f"{name} cannot be read as a picture: {error}") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """As a viewer shows it: turned by its EXIF tag, on white, with 16 bits scaled to 8."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise SampleError("A picture of floating-point values has no set range. Save it in 8 bits.")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode_video(
    file: Path, wanted: int | Sequence[int]
) -> tuple[tuple[Image.Image, ...], tuple[float, ...]]:
    """The frames as asked for, and their times in rising order."""
    import av

    count = wanted if isinstance(wanted, int) else len(wanted)
    if not 0 < count <= MAX_FRAMES:
        raise SampleError(f"{count} frames of {file} were asked for. The limits are 1 to 512.")
    if not file.is_file():
        raise SampleError(f"There is no video at {file}.")
    found: dict[int, tuple[Image.Image, float]] = {}
    try:
        indices = _spread(file, wanted) if isinstance(wanted, int) else wanted
        with av.open(file) as container:
            stream = container.streams.video[0]
            if stream.width * stream.height * count > MAX_VIDEO_PIXELS:
                raise SampleError(
                    f"{count} frames of {file} have more than {MAX_VIDEO_PIXELS:,} pixels."
                )
            for index, frame in enumerate(container.decode(stream)):
                if index in indices:
                    image = frame.to_image().rotate(frame.rotation, expand=True)  # type: ignore[no-untyped-call]
                    found[index] = image, frame.time or index / float(stream.average_rate or 25)
                if index == max(indices):
                    times = sorted(found[index][1] for index in indices)
                    return tuple(found[index][0] for index in indices), tuple(times)
    except (av.FFmpegError, IndexError) as error:
        raise SampleError(f"{file} is cut off, or is not a video: {error}") from None
    missing = min(set(indices) - set(found))
    raise SampleError(f"{file} ends before frame {missing + 1}, which the sample needs.")


def _spread(file: Path, count: int) -> list[int]:
    """Over the length that the header states, if it does, so that a cut-off file is noticed."""
    import av

    with av.open(file) as container:
        stream = container.streams.video[0]
        packets = [packet.is_discard for packet in container.demux(stream) if packet.size]
        total = max(stream.frames, len(packets), 1) - sum(packets)
    return sorted(set(np.linspace(0, total - 1, count).round().astype(int).tolist()))
