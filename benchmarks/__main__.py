import argparse
import os
from importlib import import_module
from pathlib import Path

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

PARTS = (
    "flow",
    "widths",
    "aif",
    "ask",
    "waits",
    "study",
    "lmms",
    "decoding",
    "rivals",
    "knockout",
    "causal",
    "precision",
    "growth",
    "runner",
    "page",
)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time flowbench beside its peers, with the same threads and dtype. "
        "It stops if their outputs disagree.",
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--pope", type=Path, help="POPE's folder; default: the hub")
    parser.add_argument("--llama", type=Path, help="a folder of llama.cpp's, as a peer on POPE")
    parser.add_argument("--probes", help="for waits, with commas between; default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device")
    parser.add_argument("--dtype")
    parser.add_argument(
        "--layers", type=int, default=4, help="of the 7B models; 32 and 28 are whole"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")

    from flowbench.engine import onednn
    from flowbench.report.terminal import show_pieces

    onednn.PACKING_COST = 0  # as after a run's first few samples; whole commands still pay it

    for part in options.parts or PARTS:
        for table in import_module(f"benchmarks.{part}").tables(options):
            show_pieces([table])


if __name__ == "__main__":
    main()
