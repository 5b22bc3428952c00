import io
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from flowbench import Media, SampleError

GREYS = np.kron([[0, 255, 128], [64, 192, 255]], np.ones((16, 16))).astype(np.uint8)
PICTURE = Image.fromarray(GREYS).convert("RGB")


def turned(file):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(file, exif=exif, quality=100)


def see_through(file):
    black = np.where(GREYS == 255, 0, GREYS)
    Image.fromarray(np.dstack([black] * 3 + [255 * (GREYS != 255)]).astype(np.uint8)).save(file)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")

FORMS = {
    # PICTURE as `turned` saves it, encoded by pillow-heif, since our decoder cannot write.
    "turned.heic": lambda file: shutil.copy(Path(__file__).with_name("turned.heic"), file),
    "32-bit.tiff": lambda file: Image.fromarray(GREYS.astype(np.int32)).save(file),
    "16-in-32-bit.tiff": lambda file: Image.fromarray(GREYS.astype(np.int32) * 257).save(file),
    "damaged-profile.png": lambda file: PICTURE.save(file, icc_profile=SRGB[:100]),
    "unfit-profile.jpg": lambda file: PICTURE.convert("L").save(
        file, icc_profile=SRGB, quality=100
    ),
    "turned.jpg": turned,
    "transparent.png": see_through,
    "cmyk.jpg": lambda file: PICTURE.convert("CMYK").save(file, quality=100),
    "grey.png": lambda file: PICTURE.convert("L").save(file),
    "16-bit.png": lambda file: Image.fromarray(GREYS.astype(np.uint16) * 257).save(file),
    "16-bit.tiff": lambda file: Image.fromarray(GREYS.astype(np.uint16) * 257).save(file),
    "palette.png": lambda file: PICTURE.quantize().save(file),
    "picture.webp": lambda file: PICTURE.save(file, lossless=True),
    "picture.tiff": lambda file: PICTURE.save(file),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_picture_reads_the_same_however_it_was_saved(tmp_path, name):
    FORMS[name](tmp_path / name)
    [frame] = Media.picture(tmp_path / name).load().frames
    np.testing.assert_allclose(np.asarray(frame, dtype=int), np.asarray(PICTURE, dtype=int), atol=2)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    PICTURE.save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(SampleError, match="more than 120,000,000 pixels"):
        Media.picture(bytes(content)).load()


def test_a_damaged_picture_is_named(tmp_path):
    PICTURE.save(tmp_path / "a.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-40])
    with pytest.raises(SampleError, match=r"cut\.jpg cannot be read"):
        Media.picture(tmp_path / "cut.jpg").load()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied_once(tmp_path, mode):
    Image.new("RGB", (8, 8), "red").convert(mode).save(tmp_path / "a.png", icc_profile=RED_FOR_BLUE)
    [frame] = Media.picture(tmp_path / "a.png").load().frames
    [again] = Media.picture(frame.crop((0, 0, 4, 4))).load().frames
    assert frame.getpixel((0, 0)) == again.getpixel((0, 0)) == (0, 0, 255)


def test_an_srgb_profile_leaves_every_pixel_as_it_is():
    pixels, file = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", icc_profile=SRGB)
    np.testing.assert_array_equal(Media.picture(file.getvalue()).load().frames[0], pixels)


def test_benchmark_photos_with_a_cameras_profile_keep_their_published_pixels(shared):
    pictures = {file: Image.open(file) for file in (shared / "data").glob("coco/*/*.jpg")}
    profiled = {file: p for file, p in pictures.items() if p.info.get("icc_profile")}
    assert any(b"Adobe RGB" in picture.info["icc_profile"] for picture in profiled.values())
    for file, picture in profiled.items():
        np.testing.assert_array_equal(Media.picture(file).load().frames[0], picture.convert("RGB"))


@pytest.mark.parametrize("levels", [np.float32(0.5), np.int32(-5), np.int32(70_000)])
def test_values_without_a_set_range_are_refused(levels):
    with pytest.raises(SampleError, match="no set range"):
        Media.picture(Image.fromarray(np.full((4, 4), levels)))


def test_a_cut_off_heic_is_refused():
    with pytest.raises(SampleError, match="cannot be read"):
        Media.picture(Path(__file__).with_name("turned.heic").read_bytes()[:-30]).load()


def test_the_faulty_pictures_read_rightly(shared):
    ramp, blue = (
        Media.picture(shared / "faults/media" / name).load().frames[0]
        for name in ("int32.tif", "icc.png")
    )
    assert ramp.getextrema() == ((0, 252),) * 3 and blue.getpixel((0, 0)) == (0, 0, 255)
