import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from flowbench import Media, SampleError
from support import write_video

GREYS = np.kron([[0, 255, 128], [64, 192, 255]], np.ones((16, 16))).astype(np.uint8)
PICTURE = Image.fromarray(GREYS).convert("RGB")


def turned(file):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(file, exif=exif, quality=100)


def see_through(file):
    black = np.where(GREYS == 255, 0, GREYS)
    Image.fromarray(np.dstack([black] * 3 + [255 * (GREYS != 255)]).astype(np.uint8)).save(file)


FORMS = {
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


def test_a_phones_video_is_turned_upright(tmp_path):
    file = write_video(tmp_path / "v.mp4", [PICTURE.rotate(90, expand=True)] * 3, rotation=90)
    clip = Media.video(file).load()
    assert len(clip.frames) == 3 and clip.times == pytest.approx((0, 0.1, 0.2))
    assert np.abs(np.asarray(clip.frames[0], dtype=int) - np.asarray(PICTURE)).mean() < 4


def test_a_cut_off_video_is_not_passed_off_as_whole(tmp_path):
    frames = [PICTURE.rotate(9 * n) for n in range(30)]
    content = write_video(tmp_path / "v.mp4", frames).read_bytes()
    (tmp_path / "v.mp4").write_bytes(content[: len(content) // 2])
    with pytest.raises(SampleError, match=r"ends before frame|cut off"):
        Media.video(tmp_path / "v.mp4").load()
    with pytest.raises(SampleError, match="limits are 1 to 512"):
        Media.video(tmp_path / "v.mp4", 513).load()
