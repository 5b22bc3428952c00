import pytest

from flowbench.testing import Literal, noise_picture
from lmms.evaluations import in_lmms, own_task
from support import PICTURE


def test_log_likelihoods_are_the_stock_models_mean_loss(tiny, tiny_folder, tmp_path):
    noise_picture(200, 150).load().frames[0].save(tmp_path / "a.png")
    row = {"file": str(tmp_path / "a.png"), "question": PICTURE.prompt, "answer": "A cat"}
    folder = own_task(tmp_path, row, {"output_type": "loglikelihood"})
    [(loss, greedy)], _ = in_lmms("own", f"pretrained={tiny_folder()}", folder, force_simple=True)
    assert loss == pytest.approx(
        -Literal(tiny(), PICTURE).logprobs(tiny().tokens(" A cat")).mean(), abs=1e-4
    )
    assert not greedy


@pytest.mark.parametrize("answer", ["cat", "a tall dog"])
def test_multiple_choice_takes_the_lowest_loss(tiny, tiny_folder, tmp_path, answer):
    noise_picture(200, 150).load().frames[0].save(tmp_path / "a.png")
    choices, literal = ["cat", "a tall dog"], Literal(tiny(), PICTURE)
    best = max(choices, key=lambda text: literal.logprobs(tiny().tokens(f" {text}")).mean())
    row = {"file": str(tmp_path / "a.png"), "question": PICTURE.prompt, "answer": answer}
    settings = {
        "output_type": "multiple_choice",
        "doc_to_choice": choices,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    folder = own_task(tmp_path, row, settings)
    _, metrics = in_lmms("own", f"pretrained={tiny_folder()}", folder, force_simple=True)
    assert metrics["acc,none"] == (answer == best)
