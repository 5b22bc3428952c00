from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from flowbench import Media, SampleError
from flowbench.inputs import videos
from support import write_video

GREYS = np.kron([[0, 255, 128], [64, 192, 255]], np.ones((16, 16))).astype(np.uint8)
PICTURE = Image.fromarray(GREYS).convert("RGB")
SCENERY = np.kron(np.random.default_rng(0).integers(0, 256, (6, 30, 3)), np.ones((8, 8, 1)))
OPEN_GOP = {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}
FORMS = {
    "h264.mp4": ("libx264", {}),
    "open-gop.mp4": ("libx264", OPEN_GOP),
    "open-gop.mkv": ("libx264", OPEN_GOP),
    "open-gop.ts": ("libx264", OPEN_GOP),
    "hevc.mov": ("libx265", {"x265-params": "log-level=none:keyint=12"}),
    "vp9.webm": ("libvpx-vp9", {"deadline": "realtime"}),
    "mpeg4.avi": ("mpeg4", {}),
    "reordered.avi": ("libx264", OPEN_GOP),
    "unstamped.h264": ("libx264", {}),
    "program.mpg": ("mpeg2video", {"bf": "2"}),
}


def pan(file, ticks=range(100), aspect=1, sound_seconds=0):
    """A camera that moves a pixel a frame. `ticks` are the frames' times, 30 to a second."""
    codec, options = FORMS.get(file.name, ("libx264", {}))
    header_first = {"movflags": "faststart"} if file.suffix in (".mp4", ".mov") else {}
    with av.open(file, "w", options=header_first) as container:
        stream = container.add_stream(codec, rate=30, options={"g": "12", **options})
        stream.width, stream.height = 64, 48
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        sound = sound_seconds and container.add_stream("aac", rate=8000, layout="mono")
        for index, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(SCENERY[:, index : index + 64].astype(np.uint8))
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            silence = np.zeros((1, 8000 * sound_seconds), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(sound.encode(frame) + sound.encode())
    return file


def numbers(file, *wanted):
    """For each of `wanted`, which frames of a plain decoding from the start we get, bit for bit."""
    with av.open(file) as container:
        every = [frame.to_image().tobytes() for frame in container.decode(video=0)]
    with ThreadPoolExecutor(4) as threads:
        clips = threads.map(lambda frames: Media.video(file, frames).load(), wanted)
    return [[every.index(frame.tobytes()) for frame in clip.frames] for clip in clips]


@pytest.mark.parametrize("name", FORMS)
def test_the_frames_are_those_of_a_plain_decoding(tmp_path, name):
    counts, indices = (1, 2, 3, 8, 13, 40, 200), [97, 0, 35, 35, 36]
    even = [sorted({round(place) for place in np.linspace(0, 99, count)}) for count in counts]
    assert numbers(pan(tmp_path / name), *counts, indices) == [*even, indices]


def test_frames_are_even_in_time_where_the_rate_varies(tmp_path):
    file = pan(tmp_path / "v.mkv", [*range(61), 120, 180, 240])
    assert numbers(file, 5) == [[0, 60, 61, 62, 63]]
    assert Media.video(file, 5).load().times == (0, 2, 4, 6, 8)


def test_a_dropped_frame_is_no_fault(tmp_path):
    file = pan(tmp_path / "mpeg4.avi", [tick for tick in range(101) if tick != 30])
    assert numbers(file, 3) == [[0, 49, 99]]


def test_frames_hidden_by_a_trim_are_not_shown(tmp_path):
    assert numbers(pan(tmp_path / "v.mp4", range(-17, 81)), 3) == [[0, 40, 80]]


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
def test_sound_may_outlast_the_pictures(tmp_path, name):
    assert numbers(pan(tmp_path / name, sound_seconds=8), 2) == [[0, 99]]


@pytest.mark.parametrize("name", ["h264.mp4", "open-gop.mkv", "vp9.webm", "mpeg4.avi"])
@pytest.mark.parametrize("share", [0.5, 0.8])
def test_a_cut_off_file_is_refused_in_any_container(tmp_path, name, share):
    content = pan(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(SampleError, match="cut off"):
        Media.video(tmp_path / name).load()


@pytest.mark.parametrize(("aspect", "width"), [("4/3", 85), ("3/4", 48), ("1280/1281", 64)])
def test_pixels_are_made_square(tmp_path, aspect, width):
    clip = Media.video(pan(tmp_path / "v.mp4", range(3), aspect)).load()
    assert clip.size == clip.frames[0].size == (width, 48)


def test_a_long_clip_is_shrunk_and_keeps_its_upright_size(tmp_path, monkeypatch):
    monkeypatch.setattr(videos, "MAX_CLIP_PIXELS", 20 * 24 * 16)
    file = write_video(tmp_path / "v.mp4", [PICTURE.rotate(90, expand=True)] * 20, rotation=90)
    media = Media.video(file, 30)
    for clip in (media.load(), media.outline()):
        assert (clip.size, clip.frames[-1].size, len(clip.frames)) == ((48, 32), (24, 16), 20)
        assert np.abs(np.asarray(clip.frames[-1], dtype=int) - PICTURE.reduce(2)).mean() < 8


@pytest.mark.parametrize(("frames", "words"), [([3], "before frame 4"), ([-1], "first is 0")])
def test_a_frame_that_is_not_there_is_named(tmp_path, frames, words):
    with pytest.raises(SampleError, match=words):
        Media.video(pan(tmp_path / "v.mp4", range(3)), frames).load()


def test_the_faulty_videos_read_rightly(shared):
    def load(name):
        return Media.video(shared / "faults/media" / name).load()

    assert len(load("dropped.avi").frames) == 8 and load("sar.mp4").size == (853, 480)
    assert load("vfr.mp4").times == pytest.approx(range(0, 57, 8), abs=3)  # 6 s between frames
    for name, words in (
        ("cut.mkv", "cut off"),
        ("cut.webm", "cut off"),
        ("aud.mp4", "no pictures"),
    ):
        with pytest.raises(SampleError, match=words):
            load(name)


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
