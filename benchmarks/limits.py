"""What a wait is set beside: its arithmetic at the machine's best rate, and a bare start-up."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

from flowbench.engine import kernels, onednn, onednn_attention

BARE_SCRIPT = Path(__file__).with_name("bare_script.py")


@torch.no_grad()
def multiply_rate(model):
    """The best of many tries at one of the model's own large products, with either kernel."""
    layer, best = model.decoder.layers[0].mlp.up_proj, 0
    rows = torch.randn(1536, layer.in_features).to(layer.weight.device, model.decoder.dtype)
    for kernels_in_use in (nullcontext(), model.decoder.products):
        for _ in range(60 if layer.in_features < 1000 else 3):
            start = time.perf_counter()
            with kernels_in_use:
                layer(rows)[0, 0].item()
            best = max(best, 2 * len(rows) * layer.weight.numel() / (time.perf_counter() - start))
    return best


@contextmanager
def counted_arithmetic():
    """Gives a list of the operations in each matrix product and attention of the block.

    It sees float32 on an x86 CPU. It misses gradients and attention readouts, so a limit errs low.
    """
    counts = []

    def counting(owner, name, operations):
        function = getattr(owner, name)

        def count_and_call(*args, **options):
            counts.append(operations(*args, **options))
            return function(*args, **options)

        return patch.object(owner, name, count_and_call)

    def of_fused(query, stored, bias, causal, scale):
        is_counted_as_products = not causal and onednn_attention.is_faster(query, stored.keys)
        return (
            (2 if causal else 4)
            * query.numel()
            * stored.keys.shape[2]
            * (not is_counted_as_products)
        )

    def of_product(rows, weight, bias=None):
        return 2 * rows.numel() * weight.shape[0]

    with ExitStack() as patches:
        patches.enter_context(
            counting(onednn.OneDnnLinear, "_linear", lambda _, *a: of_product(*a))
        )
        patches.enter_context(counting(onednn_attention, "product", of_product))
        patches.enter_context(counting(kernels, "_cpu_kernel", of_fused))
        yield counts


def with_limit(table, work, model):
    """A race's table, with a row for so many operations at the machine's best rate."""
    rate = multiply_rate(model)
    name = f"the limit: {work / 1e9:.0f} GFLOP at {rate / 1e9:.0f} GFLOP/s"
    over = f"flowbench takes {table.rows[0][1] * rate / work:.2f} times it"
    table.rows.append([name, work / rate, over, ""])
    return table


def seconds_of(*command):
    """Of a whole command of this environment, which must succeed. Gives its output too."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done.stdout
