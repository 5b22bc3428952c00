import numpy as np
from PIL import ImageColor
from scipy import ndimage

from flowbench_tasks import Pairs
from flowbench_tasks.pairs import COLOURS

FILLED = {"triangle": 0.5, "circle": np.pi / 4, "square": 1}


def seen(picture, kind):
    """The answer, from the pixels alone."""
    drawn = (picture != 255).any(-1)
    rows, columns = np.nonzero(drawn)
    share = drawn.sum() / ((np.ptp(rows) + 1) * (np.ptp(columns) + 1))
    return {
        "colour": {ImageColor.getrgb(v): k for k, v in COLOURS.items()}[tuple(picture[drawn][0])],
        "shape": min(FILLED, key=lambda shape: abs(FILLED[shape] - share)),
        "count": str(ndimage.label(drawn)[1]),
        "side": "left" if columns.max() < 224 else "right" if columns.min() >= 224 else None,
    }[kind]


def test_each_picture_shows_its_answer_and_the_two_differ_only_within_the_boxes():
    samples = list(Pairs().samples(None))
    assert len({sample.id for sample in samples}) == 100
    for sample in samples:
        own, other = (np.array(m.load().frames[0]) for m in sample.media + sample.counterfactual)
        assert seen(own, sample.category) == sample.references[0]
        assert seen(other, sample.category) == sample.contrast != sample.references[0]
        for x1, y1, x2, y2 in (region.box for region in sample.regions):
            other[y1:y2, x1:x2] = own[y1:y2, x1:x2]
        assert (own == other).all()


def test_a_pair_depends_on_its_id_alone():
    everything = {sample.id: sample.media[0].key for sample in Pairs().samples(None)}
    some = {s.id: s.media[0].key for s in Pairs(kind="count", pairs=3).samples(None)}
    assert len(some) == 3 and some.items() <= everything.items()
