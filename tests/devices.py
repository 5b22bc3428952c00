"""Where the tests run. `FLOWBENCH_TEST_DEVICE=cuda pytest tests/engine` puts them on a GPU."""

import os
from contextlib import contextmanager, nullcontext

DEVICE = os.environ.get("FLOWBENCH_TEST_DEVICE", "cpu")
if DEVICE == "cpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def a_gpu():
    """A context in which "cuda" works: the real one if the tests run there, or a pretend one."""
    from pretend_gpus import PretendGpus

    return PretendGpus() if DEVICE == "cpu" else nullcontext()


@contextmanager
def gpu_model(folder, dtype="float32", *, spread=False, watched=False, **settings):
    """A checkpoint on `a_gpu`, and the pretence if it is one. `spread` always pretends two.

    Unless `watched`, the model does not look for changed weights, which waits for the device.
    """
    import flowbench
    import pretend_gpus
    from flowbench.host.registry import registry
    from flowbench.model.loading import load_module

    checkpoint = registry().checkpoint(str(folder), {})
    module, processor = load_module(checkpoint, dtype, "cpu")
    with pretend_gpus.PretendGpus() if spread else a_gpu() as pretence:
        if pretence:  # the other implementations ask about the card
            module.config.get_text_config()._experts_implementation = "eager"
        place = pretend_gpus.spread if spread else pretend_gpus.on_one_gpu
        module = place(module) if pretence else module.to(DEVICE)
        model = flowbench.Model(module, processor, checkpoint, **settings)
        yield model if watched else model.variant(), pretence
