"""Resizes images and masks for the `resize` argument of the writer and of caches."""

from typing import Any

import numpy as np
from PIL import Image

from keras_augment import arguments

Resize = int | tuple[int, int] | None  # the most that a shorter side may be, or a size


def checked(resize: Any) -> Resize:
    if resize is None:
        return None
    size = arguments.height_and_width("resize", resize)
    return size if arguments.is_sequence(resize) else size[0]


def new_size(height: int, width: int, resize: Resize) -> tuple[int, int]:
    if not isinstance(resize, int):
        return resize or (height, width)
    scale = min(1.0, resize / min(height, width))
    return round(height * scale), round(width * scale)


def resized_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes an image or a clip bilinearly with antialiasing, as `tf.image.resize` does."""
    if pixels.shape[-3:-1] == size:
        return pixels
    resized = np.empty((*pixels.shape[:-3], *size, pixels.shape[-1]), pixels.dtype)
    for *frame, channel in np.ndindex(*pixels.shape[:-3], pixels.shape[-1]):
        place = (*frame, ..., channel)
        # In floats, since Pillow would round integers between its two passes.
        plane = Image.fromarray(pixels[place].astype("float32"))
        values = np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR))
        resized[place] = values if pixels.dtype.kind == "f" else values.round()
    return resized


def resized_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes a mask so that each new pixel takes the class under its centre."""
    rows, columns = (
        (2 * np.arange(after) + 1) * before // (2 * after)
        for before, after in zip(mask.shape, size, strict=False)
    )
    return mask[rows][:, columns]
