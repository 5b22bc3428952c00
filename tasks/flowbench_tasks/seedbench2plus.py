from collections.abc import Iterator
from pathlib import Path

from flowbench import Sample
from flowbench_tasks.kinds.multiple_choice import MultipleChoice
from flowbench_tasks.kinds.prompts import AIF_SELECT
from flowbench_tasks.sources.hub import hub_rows
from flowbench_tasks.sources.options import without_blanks


class SeedBench2Plus(MultipleChoice):
    """SEED-Bench-2-Plus: text-rich charts, maps and web pages."""

    name = "seedbench2plus"

    template: str = AIF_SELECT
    """The prompt, with {question} and {options}; or aif_llava."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        for row, picture in hub_rows("doolayer/SEED-Bench-2-Plus", "test", data):
            options = [row[f"choice_{letter}"] for letter in "ABCD"]
            yield self.lettered_sample(
                row["question_id"],
                picture,
                row["question"],
                without_blanks(["nan" if option is None else str(option) for option in options]),
                row["answer"],
                category=row["question_image_type"].lower(),
            )
