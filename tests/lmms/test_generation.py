import pytest

from flowbench import Decoding, UsageError
from flowbench.lmms.generation import generation, generation_kwargs


@pytest.mark.parametrize(
    ("settings", "decoding"),
    [
        ({"do_sample": True}, Decoding(temperature=1)),
        ({"temperature": 0.2, "top_p": 0.9}, Decoding(temperature=0.2, top_p=0.9)),
        ({"temperature": 0.7, "do_sample": False, "top_p": 0}, Decoding()),
        ({"temperature": 0, "do_sample": True, "top_k": 1, "seed": 3}, Decoding()),
        ({"temperature": 1, "top_k": -1, "top_p": None}, Decoding(temperature=1)),
        ({"num_beams": 3, "length_penalty": 2}, Decoding(num_beams=3, length_penalty=2)),
        ({"repetition_penalty": 1.2, "length_penalty": 2}, Decoding(repetition_penalty=1.2)),
    ],
)
def test_settings_are_honoured(settings, decoding):
    assert generation(settings)["decoding"] == decoding
    assert generation(generation_kwargs(9, decoding))["decoding"] == decoding
    assert generation(settings, greedy=True)["decoding"] == Decoding()


@pytest.mark.parametrize("setting", [{"odd": 1}, {"image_aspect_ratio": "pad"}, {"num_beams": 0}])
def test_a_setting_that_we_cannot_honour_is_refused(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        generation(setting)
    assert generation(setting | {"until": "x"}, greedy=True)["stop"] == ("x",)


@pytest.mark.parametrize(
    ("until", "stop"),
    [(["\n\n"], ()), ("\n\n", ()), (None, ()), (["\n"], ("\n",)), (["Q:", "\n\n"], ("Q:", "\n\n"))],
)
def test_only_the_default_blank_line_is_no_stop(until, stop):
    assert generation({"until": until})["stop"] == stop
