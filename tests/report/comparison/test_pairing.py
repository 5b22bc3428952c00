import random
import shutil

from PIL import Image

from flowbench.report.comparison.pairing import match_samples
from made_runs import asked, made_run, scored


def pairs(first, second):
    return {m[0].id: m[1].id for m in match_samples({0: first, 1: second}) if len(m) == 2}


def test_renumbered_rows_are_paired_by_their_picture_and_question(tmp_path):
    questions = [(picture, prompt) for picture in range(4) for prompt in ("A cat?", "A dog?")]
    order = random.Random(0).sample(range(8), 8)
    first = made_run(tmp_path / "a", [asked(n, p, prompt=q) for n, (p, q) in enumerate(questions)])
    second = made_run(
        tmp_path / "b",
        [
            asked(n, questions[i][0], prompt=f"{questions[i][1]}\nBe brief.")
            for n, i in enumerate(order)
        ],
        task_options={"template": "{question}\nBe brief."},
    )
    assert pairs(first, second) == {str(i): str(n) for n, i in enumerate(order)}


def test_one_id_with_another_picture_or_question_is_not_paired(cli, tmp_path):
    first = made_run(tmp_path / "a", [asked(n, n) for n in range(3)])
    second = made_run(tmp_path / "b", [asked(0, 0), asked(1, 9), asked(2, 2, prompt="Is it red?")])
    assert pairs(first, second) == {"0": "0"}
    out = " ".join(cli("compare", first.folder, second.folder)[1].split())
    assert "n = 1." in out and "2 ids stand for other media or questions" in out


def test_saved_answers_to_other_questions_are_not_compared(cli, tmp_path):
    status, _, err = cli(
        "compare", scored(tmp_path / "a", [1]), scored(tmp_path / "b", [1], "Why?")
    )
    assert status == 1 and "no scored sample in common" in err


def test_previews_that_are_saved_anew_or_missing_still_pair(tmp_path):
    first, second = (made_run(tmp_path / name, [asked(n, n) for n in range(2)]) for name in "ab")
    for file in (second.folder / "media").iterdir():
        Image.open(file).save(file, quality=95)
    assert len(pairs(first, second)) == 2
    shutil.rmtree(second.folder / "media")
    assert len(pairs(first, second)) == 2


def test_other_frames_of_one_video_pair(tmp_path):
    def video(frames):
        results = [asked(0, frame, group="one video") for frame in frames]
        [preview] = results[0].record.media
        preview.files.extend(result.record.media[0].files[0] for result in results[1:])
        results[0].files.update(item for result in results[1:] for item in result.files.items())
        return results[:1]

    forwards = made_run(tmp_path / "a", video([0, 1, 2]))
    assert pairs(forwards, made_run(tmp_path / "b", video([2, 0]))) == {"0": "0"}
