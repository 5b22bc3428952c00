import pytest

from flowbench import BoxUnits
from flowbench_tasks.answers import read_box


@pytest.mark.parametrize(
    ("reply", "units"),
    [
        ("[0.1, 0.2, 0.5, 0.6]", BoxUnits.up_to(1, (200, 100))),
        ("<box>(100,200),(500,600)</box>", BoxUnits.up_to(1000, (200, 100))),
        ('[{"box_2d": [200, 100, 600, 500]}]', BoxUnits.up_to(1000, (200, 100), y_first=True)),
        ('```json\n[{"bbox_2d": [40, 40, 200, 120], "label": "2 cups"}]```', BoxUnits(0.5, 0.5)),
        ("[0.1, 0.35, 0.5, 0.55]", BoxUnits(200, 200, 0, -50)),
    ],
)
def test_a_box_in_each_familys_units(reply, units):
    assert read_box(reply, units) == pytest.approx((20, 20, 100, 60))


@pytest.mark.parametrize(
    "reply",
    [
        "<think>[1, 1, 2, 2]?</think>[5, 6, 70, 80]",
        "Not [1, 1, 2, 2].\nFinal answer: [5, 6, 70, 80]",
        "Dog 2 [5, 6, 70, 80]",
        "5 6 70 80",
        '{"ymin": 6, "xmin": 5, "ymax": 80, "xmax": 70}',
        '{"x": 5, "y": 6, "width": 65, "height": 74}',
        "- **Top-left corner**: (x1, y1) = (5, 6)\n- **Bottom-right corner**: (x2, y2) = (70, 80)",
        "From (x=5, y=6) to (x=70, y=80).",
        '{"bbox_2d": [5, 6, 70, 80], "answer": "the dog"}',
    ],
)
def test_the_ways_to_write_a_box(reply):
    assert read_box(reply, BoxUnits()) == (5, 6, 70, 80)


@pytest.mark.parametrize(
    "reply", ["At (5, 6).", "Top right (70, 6), bottom left (5, 80)", "<think>[5, 6, 70, 80]"]
)
def test_what_is_no_box(reply):
    assert read_box(reply, BoxUnits()) is None


def test_a_box_that_is_cut_off_in_its_last_number_is_unreadable():
    assert read_box("[5, 6, 70, 8", BoxUnits(), cut_off=True) is None
    assert read_box('[5, 6, 70, 80], "lab', BoxUnits(), cut_off=True) == (5, 6, 70, 80)
