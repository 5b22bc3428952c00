from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from flowbench import Sample
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.sources.hub import hub_rows

COUNTS = tuple(str(count) for count in range(2, 11))


class CountBench(Closed):
    """CountBenchQA: how many, from two to ten."""

    name = "countbench"
    templates: ClassVar[Mapping[str, str]] = {"aif_llava": f"{{question}} {ONE_WORD}"}

    template: str = (
        "{question} Note that: answer with a number directly e.g. 3. "
        "Do not include any additional text."
    )
    """The prompt, with {question}; or aif_llava."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """The `text` column is a caption that may state the count, and is never shown."""
        for index, (row, picture) in enumerate(hub_rows("vikhyatk/CountBenchQA", "test", data)):
            yield Sample(
                str(index),
                (picture,),
                self.prompt(question=row["question"].strip()),
                references=(str(row["number"]),),
                candidates=COUNTS if self.scoring == "probability" else (),
                question=row["question"].strip(),
            )
