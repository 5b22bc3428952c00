from collections.abc import Iterator
from pathlib import Path

from flowbench import Sample
from flowbench_tasks.kinds.multiple_choice import MultipleChoice
from flowbench_tasks.kinds.prompts import AIF_SELECT
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows
from flowbench_tasks.sources.options import split_options


class RealWorldQA(MultipleChoice):
    """RealWorldQA. A question without options is sent as it is, with its own instruction."""

    name = "realworldqa"

    template: str = AIF_SELECT
    """The prompt, with {question} and {options}; or aif_llava."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        for index, (row, picture) in enumerate(hub_rows(f"{LMMS_LAB}/RealWorldQA", "test", data)):
            question, choices = split_options(row["question"])
            answer = row["answer"].strip()
            if choices:
                yield self.lettered_sample(index, picture, question, choices, answer)
            else:
                candidates = self.candidates(answer)
                yield Sample(str(index), (picture,), question, (answer,), candidates=candidates)
