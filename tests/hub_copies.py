"""Local files in the layout that each benchmark has on the hub."""

import datasets

from flowbench.testing import noise_picture


def hub_copy(folder, splits, config="default", subfolder="data"):
    """Rows without an `image` get one of two pictures, by turns."""
    (folder / subfolder).mkdir(parents=True, exist_ok=True)
    card = f"---\nconfigs:\n- config_name: {config}\n  data_files:\n"
    for split, rows in splits.items():
        rows = [
            {"image": noise_picture(80, 60, n % 2).load().frames[0], **row}
            for n, row in enumerate(rows)
        ]
        datasets.Dataset.from_list(rows).to_parquet(
            folder / subfolder / f"{split}-00000-of-00001.parquet"
        )
        card += f"  - split: {split}\n    path: {subfolder}/{split}-*\n"
    (folder / "README.md").write_text(card + "---\n")
    return folder
