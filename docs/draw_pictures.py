"""Draws the manual's pictures, from the calls that layers.md shows."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import keras_augment as ka

HERE = Path(__file__).parent
NAMES = ["cat", "coffee"]


def photos(side: int) -> np.ndarray:
    opened = (Image.open(HERE / f"pictures/source-{name}.jpg") for name in NAMES)
    return np.stack([image.resize((side, side)) for image in opened])


def with_objects(images: np.ndarray) -> dict[str, Any]:
    """The cat's nose and the cup, each with a box and the ellipse in that box as its mask."""
    side = images.shape[1]
    boxes = np.float32([[[0.4, 0.68, 0.68, 0.95]], [[0.2, 0.04, 0.81, 0.77]]]) * side
    masks = [Image.new("L", (side, side)) for _ in boxes]
    for mask, (box,) in zip(masks, boxes.tolist(), strict=True):
        ImageDraw.Draw(mask).ellipse(box, 1)
    objects = {"boxes": boxes, "labels": np.array([[0], [1]])}
    return {"images": images, "bounding_boxes": objects, "instance_masks": np.stack(masks)[:, None]}


def main() -> None:
    images = photos(128)
    for call, name in re.findall(r"^`(ka\.(\w+)\(.*?\))`", (HERE / "layers.md").read_text(), re.M):
        layer, options = eval(call), {"tile_size": 96, "class_names": NAMES}
        if name in ("Normalize", "PerImageStandardization"):
            picture = ka.preview(np.stack([images[0], np.asarray(layer(images[0]))]), **options)
        elif name in ("MixUp", "CutMix", "Mosaic", "CopyPaste", "RandomIoUCrop"):
            needs_objects = name in ("CopyPaste", "RandomIoUCrop")
            batch = with_objects(images) if needs_objects else (images, np.arange(2))
            picture = ka.preview(batch, layer, variants=3, **{**options, "tile_size": 128})
            picture = picture.crop((0, 0, picture.width, picture.height // 2 + 3))
        else:
            variants = 4 if layer._program.draws else 1
            picture = ka.preview(images[:1], layer, variants=variants, seed=1, **options)
        picture.save(HERE / f"pictures/{name}.jpg", quality=85)

    boxes = {"boxes": np.float32([[[50, 10, 208, 196]]]), "labels": np.array([[0]])}
    layers = [ka.RandomAffine(degrees=20, shift=0.15, scale=(0.6, 1.1)), ka.RandomFlip()]
    layers += [
        ka.RandomColorJitter(brightness_shift=0.15, saturation_scale=(0.4, 1.3), hue_shift=0.15)
    ]
    batch = {"images": photos(256)[1:], "bounding_boxes": boxes}
    picture = ka.preview(batch, ka.Pipeline(layers), variants=5, class_names=["cup"], tile_size=140)
    picture.save(HERE / "pictures/readme.jpg", quality=88)


if __name__ == "__main__":
    main()
