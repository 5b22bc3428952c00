"""Local files in the layout that each benchmark has on the hub."""

import random

import datasets
from PIL import Image


def noise(seed):
    return Image.frombytes("RGB", (80, 60), random.Random(seed).randbytes(80 * 60 * 3))


def hub_copy(folder, splits, config="default", subfolder="data"):
    """Rows without an `image` get one of two pictures, by turns."""
    (folder / subfolder).mkdir(parents=True, exist_ok=True)
    card = f"---\nconfigs:\n- config_name: {config}\n  data_files:\n"
    for split, rows in splits.items():
        rows = [{"image": noise(n % 2), **row} for n, row in enumerate(rows)]
        datasets.Dataset.from_list(rows).to_parquet(
            folder / subfolder / f"{split}-00000-of-00001.parquet"
        )
        card += f"  - split: {split}\n    path: {subfolder}/{split}-*\n"
    (folder / "README.md").write_text(card + "---\n")
    return folder
