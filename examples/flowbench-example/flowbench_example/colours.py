from collections.abc import Iterator
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw

from flowbench import Media, Region, Sample, Task

BOXES = {"left": (30, 90, 150, 210), "right": (250, 90, 370, 210)}


class Colours(Task):
    """Name the colour of a square on the left or on the right."""

    name = "colours"

    def samples(self, data: Path | None) -> Iterator[Sample]:
        for colour, side in product(("red", "green", "blue"), BOXES):
            picture = Image.new("RGB", (400, 300), "white")
            ImageDraw.Draw(picture).rectangle(BOXES[side], colour)
            yield Sample(
                id=f"{colour}-{side}",
                media=(Media.picture(picture),),
                prompt=self.prompt(question="What colour is the square? Answer in one word."),
                references=(colour,),
                regions=(Region(BOXES[side]),),
            )
