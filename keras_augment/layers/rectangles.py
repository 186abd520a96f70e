"""Draws rectangles of a random area and shape.

Their sides are rounded to pixels, so a last-bit difference between backends could change one by a
whole pixel. Areas and shapes therefore come from tables worked out ahead, and what is left to
compute is multiplication, which every backend rounds alike.
"""

from collections.abc import Sequence

import numpy as np

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import Choice, Range

_LEVELS = 1024


def levels(span: Range, *, logarithmic: bool = False) -> np.ndarray:
    if isinstance(span, Choice):
        return np.array(span.values)
    spaced = np.geomspace if logarithmic else np.linspace
    return np.asarray(spaced(*span, 1 if span[0] == span[1] else _LEVELS))


def look_up(bits: Tensor, table: np.ndarray) -> Tensor:
    return ops.take(ops.constant(table), bits % len(table))


def first_of(candidates: Tensor) -> Tensor:
    """For each row of truth values, 1 at its first true one and 0 elsewhere."""
    marks = ops.cast(candidates, "float32")
    return marks * ops.cast(ops.cumsum(marks, axis=1) == 1, "float32")


def draw_sides(
    rng: Rng, size: Size, area: Range, aspect: Range, shape: Sequence[int] = ()
) -> tuple[Tensor, Tensor]:
    """Unrounded heights and widths. `aspect` is width over height, and is drawn log-uniformly."""
    side = look_up(rng.bits(shape), np.sqrt(levels(area)))
    stretch, bits = np.sqrt(levels(aspect, logarithmic=True)), rng.bits(shape)
    pixels = size.height * size.width
    full = pixels**0.5 if isinstance(pixels, float) else ops.sqrt(pixels)
    return side * look_up(bits, 1 / stretch) * full, side * look_up(bits, stretch) * full


def fit_inside(height: Tensor, width: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Whole sides. A rectangle that would stick out is reshaped, and keeps its area."""
    height, width = (
        ops.where(width > size.width, height * width / size.width, height),
        ops.where(height > size.height, height * width / size.height, width),
    )
    return ops.minimum(ops.round(height), size.height), ops.minimum(ops.round(width), size.width)


def place(rng: Rng, size: Size, height: Tensor, width: Tensor) -> dict[str, Tensor]:
    """Puts rectangles at random places, wholly inside the image."""
    shape = tuple(height.shape[1:])
    top = rng.integers(0.0, size.height - height, shape)
    left = rng.integers(0.0, size.width - width, shape)
    return {"top": top, "left": left, "height": height, "width": width}


def covers(
    x: Tensor, y: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor
) -> Tensor:
    """Which pixels of a grid lie in each image's rectangle."""
    top, left, height, width = (value[:, None, None] for value in (top, left, height, width))
    return ops.barrier((y >= top) & (y < top + height)) & ops.barrier(
        (x >= left) & (x < left + width)
    )
