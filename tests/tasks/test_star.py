import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import flowbench
from flowbench import FlowbenchError, Media, UsageError
from flowbench.runner.job import read_split
from flowbench.testing import check_task
from flowbench_tasks import Star
from support import write_video


def record(number=1, video="V", frames=range(1, 21), box=(8, 8, 24, 24), **changes):
    return {
        "question_id": f"Interaction_T1_{number}",
        "question": "Which object was put down by the person?",
        "video_id": video,
        "start": 0.5,
        "end": 1.5,
        "answer": "The cup/glass/bottle.",
        "choices": [{"choice": "The box."}, {"choice": "The cup/glass/bottle."}],
        "situations": {
            f"{n:06}": {"bbox": [[0, 0, 64, 48], list(box)], "bbox_labels": ["o000", "o010"]}
            for n in frames
        },
        **changes,
    }


@pytest.fixture
def star(tmp_path):
    """Writes records beside a 2-second video at 10 frames a second, whose frame N has grey 10 N."""
    frames = [Image.new("RGB", (64, 48), (10 * n,) * 3) for n in range(1, 21)]
    video = write_video(tmp_path / "star/Charades_v1_480/V.mp4", frames)
    video.with_name("CUT.mp4").write_bytes(video.read_bytes()[:-200])
    (tmp_path / "star/object_classes.txt").write_bytes(
        b"\xef\xbb\xbfo000 person\r\no010 cup/glass/bottle\r\n\r\n"
    )

    def write(*records):
        (tmp_path / "star/STAR_val.json").write_text(json.dumps(records))
        return tmp_path / "star"

    return write


def test_only_key_frames_inside_the_segment_are_shown(star):
    [sample] = check_task(Star(frames=20), star(record()))
    shown = [round(frame.getpixel((5, 5))[0] / 10) for frame in sample.media[0].load().frames]
    assert shown == list(range(6, 16))
    assert [region.box for region in sample.regions] == [(8, 8, 24, 24)] * 10
    assert len(check_task(Star(), star(record()))[0].media[0].load().frames) == 8


def test_open_and_closed_questions(star):
    [sample] = check_task(Star(), star(record()))
    assert (sample.reply_start, sample.references) == (
        "The object is the",
        ("cup", "glass", "bottle"),
    )
    assert [
        Star().score(sample, reply).value for reply in ("water bottle.", "Glasses", "cupboard")
    ] == [1, 1, 0]
    [sample] = check_task(Star(questions="closed"), star(record()))
    assert sample.references == ("B",) and "A. The box.\nB. The cup" in sample.prompt
    with pytest.raises(UsageError, match="questions=closed"):
        check_task(Star(), star(record(answer="Put down.")))


def test_no_sample_is_lost_in_silence(star, tiny):
    folder = star(
        record(1),
        record(2, video="MISSING"),
        record(3, video="CUT", end=2),
        record(4, frames=[10, 25], end=9),
        record(5, frames=[1, 19]),
        record(6, box=(70, 50, 90, 60)),
    )
    run = flowbench.evaluate("sensitivity", "star", data=folder, model=tiny(), keep="all")
    reasons = [sample.error or sample.skipped for sample in run.samples]
    words = [
        "no video at",
        "CUT.mp4",
        "ends before frame 25",
        "No key frame lies between",
        "No patch shows the box",
    ]
    assert reasons[0] is None and all(
        word in reason for word, reason in zip(words, reasons[1:], strict=True)
    )
    assert (run.summary.n, run.summary.n_failed, run.summary.n_probed) == (6, 4, 1)


def test_key_frames_are_the_authors_own(shared):
    for file in (shared / "data/star/frames").glob("*/*.png"):
        video = shared / "data/star/Charades_v1_480" / file.parent.name
        clip = Media.video(video, [int(file.stem) + shift for shift in (-2, -1, 0)]).load()
        theirs = np.asarray(Image.open(file).convert("RGB"), dtype=float)
        assert np.argmin([np.abs(np.asarray(frame) - theirs).mean() for frame in clip.frames]) == 1


def test_every_type_of_the_real_records_reads(shared):
    samples = read_split(Star(types="all", questions="closed"), shared / "data/star")
    assert len(samples) == 50 and len(read_split(Star(), shared / "data/star")) == 5


values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["7", "bbox", "bbox_labels", "choice"]), inner, max_size=2
        )
    ),
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(list(record())), values, max_size=2))
def test_any_record_gives_a_sample_or_a_clear_error(star, changes):
    with suppress(FlowbenchError):
        [sample] = read_split(Star(), star(record() | changes))
        assert len(sample.media[0].load().frames) <= 8
