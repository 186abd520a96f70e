"""The workloads. All give float32, and draw for each image. Six are whole recipes, from JPEGs.

- deit is `recipes.deit()`, in batches of 32.
- simclr is `recipes.simclr()`, with two views of each photo, in batches of 32.
- dino is `recipes.dino()`, with two large views and eight small ones, in batches of 32.
- heavy is a resized crop to 384, a flip, brightness and contrast, a blur or noise, perspective,
  CLAHE, JPEG, a rotation, a hole and rescaling, in batches of 16.
- yolo is `recipes.yolo()` at 640, with boxes, in batches of 12.
- jitter is `recipes.large_scale_jitter(512)`, with boxes and instance masks, in batches of 4.

The others are shorter. All but jpeg take uint8 images that are in memory.

- small pads by 4, crops, flips, changes brightness and contrast, and standardizes 256 of 32x32.
- colour crops 224, flips, changes brightness, saturation, hue and contrast, and rescales 32 images
  of 256x256.
- full rotates those by up to 18 degrees first, and ends with a square mask and standardizing.
- modern gives those an antialiased resized crop to 224, a flip, RandAugment, erasing and
  normalizing.
- jpeg decodes, takes a random resized crop to 224, flips and rescales, in batches of 32.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

RECIPES = ("deit", "simclr", "dino", "heavy")
SHORT = ("small", "colour", "full", "jpeg", "modern")
DETECTION = ("yolo", "jitter")
NAMES = (*RECIPES, *DETECTION, *SHORT)

BRIGHTNESS, HUE, DEGREES, MASK_AREA = 0.25, 0.1, 18, 0.1
CONTRAST, SATURATION = (0.5, 1.5), (0.5, 1.5)
ERASING_CHANCE, ERASED_AREA = 0.25, (0.02, 1 / 3)
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
LOCAL_SIDE, CLASSES = 96, 1000

# The amounts in "heavy", and the chance of each of its steps.
HEAVY_TONE, HEAVY_LENGTH, HEAVY_SIGMA, HEAVY_NOISE = 0.2, (3, 7), (0.5, 2), (0.02, 0.1)
HEAVY_CORNERS, HEAVY_QUALITY, HEAVY_DEGREES, HEAVY_HOLE = 0.1, (50, 95), 15, 0.375
CHANCE = {
    "tone": 0.75,
    "blur": 0.7,
    "perspective": 0.5,
    "clahe": 0.5,
    "jpeg": 0.3,
    "rotation": 0.85,
    "hole": 0.7,
}

_JPEG_RECORDS = 1024


def photos_in(folder: Path | None) -> list[Path]:
    files = folder.iterdir() if folder else []
    return sorted(path for path in files if path.suffix.lower() in (".jpg", ".jpeg"))


def resized(photos: list[Path], count: int, side: int) -> np.ndarray:
    """One batch of squares: the photos, or noise if there are none."""
    if not photos:
        return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), "uint8")
    squares = [Image.open(path).convert("RGB").resize((side, side)) for path in photos[:32]]
    return np.stack([np.asarray(squares[n % len(squares)]) for n in range(count)])


@dataclass(frozen=True)
class Workload:
    """One of the workloads above, and the photos that it runs on."""

    name: str
    photos: list[Path]
    side: int = 224  # of the result, where `crop` names no other

    @property
    def batch_size(self) -> int:
        return {"small": 256, "heavy": 16, "yolo": 12, "jitter": 4}.get(self.name, 32)

    @property
    def crop(self) -> int:
        return {"small": 32, "heavy": 384, "yolo": 640, "jitter": 512}.get(self.name, self.side)

    @property
    def sides(self) -> list[int]:
        """Of each view, from the largest down."""
        views = {"simclr": [self.crop] * 2, "dino": [self.crop] * 2 + [LOCAL_SIDE] * 8}
        return views.get(self.name, [self.crop])

    @property
    def reads_files(self) -> bool:
        return self.name in (*RECIPES, *DETECTION, "jpeg")

    @property
    def mask_side(self) -> int:
        return round(self.crop * MASK_AREA**0.5)

    def images(self) -> np.ndarray:
        return resized(self.photos, self.batch_size, 32 if self.name == "small" else 256)

    def files(self) -> list[Path]:
        return [self.photos[n % len(self.photos)] for n in range(_JPEG_RECORDS)]

    def records(self, folder: Path) -> list[str]:
        import keras_augment as ka

        data = [{"images": path, "labels": n % CLASSES} for n, path in enumerate(self.files())]
        return ka.write_tfrecords(data, folder / "photos", progress=False, overwrite=True)
