from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from flowbench import Media, Row, Sample, Score, Task, without_reasoning
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.metrics import vqa
from flowbench_tasks.sources.folder import find, find_media, json_object
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy


class TextVQA(Task):
    """TextVQA: questions about text in photos, without OCR tokens. VQA accuracy."""

    name = "textvqa"
    templates: ClassVar[Mapping[str, str]] = {"aif": f"{{question}} {ONE_WORD}"}

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}; or aif."""
    split: Literal["val", "test"] = "val"
    """The test split has no answers."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if is_hub_copy(data):
            rows = hub_rows(
                f"{LMMS_LAB}/textvqa", "validation" if self.split == "val" else "test", data
            )
        else:
            file = find(data, f"TextVQA_0.5*_{self.split}.json")
            name = "train_images" if self.split == "val" else "test_images"
            folder = find_media(data, name, required=self.needs_media)
            rows = (
                (row, Media.picture(folder / f"{row['image_id']}.jpg"))
                for row in json_object(file)["data"]
            )
        for row, picture in rows:
            answers = Counter(row["answers"] if any(row.get("answers") or ()) else ())
            yield Sample(
                str(row["question_id"]),
                (picture,),
                self.prompt(question=row["question"].strip()),
                references=tuple(text for text, n in answers.most_common() for _ in range(n)),
                extra={"image_id": row.get("image_id")},
                question=row["question"].strip(),
            )

    def score(self, sample: Sample, reply: str) -> Score:
        answer = without_reasoning(reply)
        value = vqa.accuracy(answer, sample.references) if sample.references else None
        return Score(value, reading=vqa.normalise(answer), unreadable=not answer)

    def from_saved_answer(self, sample: Sample, row: Row) -> list[Sample]:
        if len(sample.references) == 1:  # any reply would score 0
            raise row.error("it has one reference, and VQA accuracy needs all ten")
        return [sample]

    def other_numberings(self, split: Sequence[Sample]) -> Iterator[dict[str, list[Sample]]]:
        """LLaVA's scripts give a question its picture's id."""
        by_picture = defaultdict(list)
        for sample in split:
            by_picture[sample.extra["image_id"]].append(sample)
        yield dict(by_picture)
