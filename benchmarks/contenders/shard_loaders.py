"""Parquet through `datasets`, and tar shards through `webdataset`, each with albumentations.

Both run in a torch `DataLoader` with a worker for each core, which stays between epochs. Both
decode with OpenCV, which is quicker than the Pillow that they use by default.
"""

from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import numpy as np
import torch

from benchmarks import timing


class _Augmenting:
    """Decodes and augments one JPEG."""

    def __init__(self, side: int) -> None:
        cv2.setNumThreads(0)
        crop: Any = [A.RandomResizedCrop((side, side), area_for_downscale="image")]
        if side == 32:
            crop = [A.Pad(4), A.RandomCrop(32, 32)]
        self._augment = A.Compose([*crop, A.HorizontalFlip(), A.ToFloat()])

    def __call__(self, data: bytes) -> np.ndarray:
        image = cv2.imdecode(np.frombuffer(data, "uint8"), cv2.IMREAD_COLOR_RGB)
        return self._augment(image=image)["image"]


def _loader(data: Any, batch_size: int, **options: Any) -> Any:
    options |= {"num_workers": timing.cores(), "persistent_workers": True}
    return torch.utils.data.DataLoader(data, batch_size, **options)


def with_datasets(folder: Path, batch_size: int, side: int) -> Any:
    """It first copies the files into its own memory-mapped format, which is not timed."""
    import datasets

    files, augment = sorted(map(str, folder.glob("*.parquet"))), _Augmenting(side)
    table = datasets.Dataset.from_parquet(files, cache_dir=str(folder.parent / "arrow"))
    table = table.cast_column("image", datasets.Image(decode=False))

    def collate(rows: list[Any]) -> Any:
        pairs = [(augment(row["image"]["bytes"]), row["label"]) for row in rows]
        return torch.utils.data.default_collate(pairs)

    return _loader(table, batch_size, shuffle=True, collate_fn=collate)


def with_webdataset(folder: Path, batch_size: int, side: int) -> Any:
    import webdataset

    shards = webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=100)
    pairs = shards.shuffle(1000).to_tuple("jpg", "cls").map_tuple(_Augmenting(side), int)
    return _loader(pairs, batch_size)
