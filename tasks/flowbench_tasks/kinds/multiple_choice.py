"""Questions with lettered options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from flowbench import Media, Row, Sample, Score
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import AIF_ONE_WORD, ONE_WORD, options_text
from flowbench_tasks.sources.options import split_options


class MultipleChoice(Closed):
    """The prompt lists the options, and the reference is a letter."""

    template_fields = ("question", "options")
    templates: ClassVar[Mapping[str, str]] = {"aif_llava": f"{{question}}\n{{options}} {ONE_WORD}"}

    template: str = AIF_ONE_WORD
    """The prompt, with {question} and {options}; or aif_llava."""

    def lettered_sample(
        self,
        key: Any,
        media: Media,
        question: str,
        choices: Sequence[str],
        letter: str,
        **fields: Any,
    ) -> Sample:
        return Sample(
            str(key),
            (media,),
            self.prompt(question=question.strip(), options=options_text(choices)),
            references=(letter.strip(),),
            choices=tuple(choices),
            candidates=self.candidates(letter, choices),
            question=question.strip(),
            **fields,
        )

    def from_saved_answer(self, sample: Sample, row: Row) -> list[Sample]:
        """The options may stand in the text of the question."""
        return [replace(sample, choices=sample.choices or tuple(split_options(sample.prompt)[1]))]

    def score(self, sample: Sample, reply: str) -> Score:
        """Saved answers may come without the options' texts; the letters still read."""
        if not sample.choices and "".join(sample.references) in list("ABCDE"):
            sample = replace(sample, choices=("",) * 5)
        return super().score(sample, reply)
