import pytest

from flowbench import UsageError
from flowbench.lmms.model import ChatModel


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("plugin=flow", "does not change the answer"),
        ("plugin=aif,rul=gain", "Did you mean 'rule'"),
        ("plugin=vicrop,size=9", "P.size or M.size"),
    ],
)
def test_wrong_model_arguments_are_named(tiny_folder, arguments, words):
    with pytest.raises(UsageError, match=words):
        ChatModel.create_from_arg_string(f"pretrained={tiny_folder()},{arguments}")
