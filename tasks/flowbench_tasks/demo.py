from collections.abc import Iterator, Sequence
from pathlib import Path

from flowbench import Box, Estimate, Media, Record, Region, Sample, UsageError
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.metrics.yes_no import YES_NO_METRICS, yes_no_metrics

PHOTOS = Path(__file__).parent / "photos"

# Model-labelled. For each photo: things in it with their boxes, and things that are not in it.
THINGS: dict[str, tuple[dict[str, Box], list[str]]] = {
    "cat": (
        {"cat": (0, 0, 400, 300), "eye": (135, 85, 210, 150), "nose": (228, 220, 298, 270)},
        ["dog", "bowl", "person"],
    ),
    "coffee": (
        {"cup": (170, 18, 412, 305), "spoon": (322, 65, 425, 328), "saucer": (75, 70, 482, 392)},
        ["fork", "cake", "laptop"],
    ),
    "astronaut": (
        {"woman": (20, 15, 365, 512), "flag": (0, 0, 98, 290), "helmet": (278, 342, 512, 512)},
        ["chair", "car", "umbrella"],
    ),
    "rocket": (
        {"rocket": (305, 125, 338, 410), "tower": (0, 0, 92, 427), "sky": (100, 0, 550, 115)},
        ["airplane", "boat", "bird"],
    ),
}


class Demo(Closed):
    """24 model-labelled yes/no questions on four photos that come with flowbench."""

    name = "demo"
    metric_names = YES_NO_METRICS

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if data is not None:
            raise UsageError("The demo brings its own photos. For yours, use --task custom.")
        for photo, (present, absent) in THINGS.items():
            for thing in (*present, *absent):
                article = "an" if thing[0] in "aeiou" else "a"
                question = f"Is there {article} {thing} in the image?"
                yield Sample(
                    f"{photo}-{thing}",
                    (Media.picture(PHOTOS / f"{photo}.jpg"),),
                    self.prompt(question=question),
                    references=("Yes" if thing in present else "No",),
                    regions=(Region(present[thing]),) if thing in present else (),
                    names=(thing,),
                    candidates=self.candidates("yes"),
                    question=question,
                )

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        scored = [record for record in records if record.score is not None]
        return yes_no_metrics(scored, [record.reading for record in scored])
