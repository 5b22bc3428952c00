"""From a picture file to the upright sRGB picture that a viewer shows."""

import io
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from flowbench.errors import SampleError

MAX_PIXELS = 120_000_000
SLIGHT_CHANGE = 16
"""In levels of 255, over all colours. Cameras' and screens' profiles come to between 0 and 13."""


def decode_picture(source: Path | bytes) -> Image.Image:
    """Read a file, or a file's bytes. Several threads may call this at once."""
    name = source if isinstance(source, Path) else "The picture"
    _register_formats()
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return upright_rgb(image)
    except Image.DecompressionBombError:
        raise SampleError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except FileNotFoundError:
        raise SampleError(f"There is no picture at {name}.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise SampleError(f"{name} cannot be read as a picture: {error}") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """Turn a picture by its EXIF tag, convert it to 8-bit sRGB, and put it on white."""
    image = ImageOps.exif_transpose(image)
    # The result must not carry the profile, or a crop of it would be converted a second time.
    profile = image.info.pop("icc_profile", None)
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _in_srgb(image, profile) if profile else image.convert("RGB")
    if alpha is None:
        return colours
    colours.putalpha(alpha)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), colours).convert("RGB")


@cache
def _register_formats() -> None:
    """Pillow otherwise loads its decoders at their first use, which two threads can race for."""
    from pi_heif import register_heif_opener  # type: ignore[import-untyped]

    Image.init()
    register_heif_opener()


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scale a grey picture. 32-bit integers are how array libraries save 8 or 16 bits."""
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
        kind = "floating-point values" if image.mode == "F" else "values outside 0 to 65,535"
        raise SampleError(f"A picture of {kind} has no set range. Save it in 8 bits.")
    white = 255 if image.mode == "I" and levels.max() <= 255 else 65535
    return Image.fromarray((levels / (white / 255)).round().astype(np.uint8))


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Apply an ICC profile. As in a viewer, one that is damaged or does not fit is ignored."""
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return image.convert("RGB")
    if mode != "CMYK" and _is_slight(transform, mode):
        return image.convert("RGB")
    converted = transform.apply(image.convert(mode))
    converted.info.clear()
    return converted


def _is_slight(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Whether the picture has about the right colours without its profile.

    It then keeps its stored pixels, with which models are trained and benchmarks are published.
    """
    levels = np.arange(0, 256, 51, dtype=np.uint8)
    chart = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3))
    chart = chart.convert(mode)
    change = np.asarray(transform.apply(chart), dtype=int) - np.asarray(chart.convert("RGB"))
    return bool(np.abs(change).mean() <= SLIGHT_CHANGE)
