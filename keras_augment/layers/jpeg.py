"""The artefacts of JPEG compression, computed without writing a file.

Every step is in int32 and rounds as libjpeg does. In floats, a last-bit difference between backends
could tip a coefficient over to its next step, and so change a whole block.
"""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_whole_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.pixels import as_levels, at, from_levels, repeated, straight_through
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange

# The first half of each row of the 8-point cosine transform, times 8192 * sqrt(8), with the
# roundings of libjpeg's "islow" method. The second half mirrors it, and in odd rows changes sign.
_HALVES = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ]
)
_COSINES = np.hstack([_HALVES, _HALVES[:, ::-1] * (-1) ** np.arange(8)[:, None]])


class RandomJPEG(ColorLayer):
    """Gives images the look that saving them as JPEG and opening them again gives, as in Pillow.

    Values are rounded to 256 levels first. Colour is kept at half the resolution (4:2:0).

    Args:
        quality: From 1 (worst) to 100: a number, a `(low, high)` pair or a `Choice`.
        p: The chance that an image is compressed.
    """

    _native = True
    _fixed_clip = False

    def __init__(self, *, quality: RangeLike, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.quality = as_whole_range("quality", quality, single="exact", low=1, high=100)

    def _spec_after(self, spec: Spec) -> Spec:
        spec.require_gray_or_rgb("RandomJPEG")
        return super()._spec_after(spec)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"quality": rng.sample(self.quality)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        quality = ops.cast(params["quality"][:, 0, 0, 0], "int32")
        steps = ops.take(ops.constant(_quantization_steps(), "int32"), quality - 1)
        levels = as_levels(images, value_range)
        if images.shape[-1] == 1:
            planes = [_compressed(levels[..., 0], steps[:, 0])]
        else:
            planes = _compressed_rgb(levels, steps)
        return straight_through(from_levels(ops.stack(planes, axis=-1), value_range), images)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        places = ops.cast(params["quality"] - 1, "int32")[:, None] * 128 + ops.arange(128)
        return [colors.jpeg(ops.take(ops.constant(_quantization_steps().ravel()), places))]


@functools.cache
def _quantization_steps() -> np.ndarray:
    """For each quality, the 8 by 8 steps of luma and of chroma, as Pillow saves them."""
    tables = []
    for quality in range(1, 101):
        file = io.BytesIO()
        Image.new("RGB", (1, 1)).save(file, "JPEG", quality=quality)
        saved: Any = Image.open(file)
        tables.append([saved.quantization[0], saved.quantization[1]])
    return np.reshape(tables, (100, 2, 8, 8))


def _descaled(values: Tensor, bits: int) -> Tensor:
    """Divided by `2 ** bits`, and rounded."""
    return ops.shift_right(values + (1 << bits - 1), bits)


def _compressed_rgb(levels: Tensor, steps: Tensor) -> list[Tensor]:
    """The weights between RGB and YCbCr are the standard's, times 65536."""
    red, green, blue = (levels[..., channel] for channel in range(3))
    luma = _compressed(_descaled(19595 * red + 38470 * green + 7471 * blue, 16), steps[:, 0])
    _, height, width = ops.shape(red)

    def chroma(difference: Tensor) -> Tensor:
        halved = _halved(_descaled(difference - 1, 16) + 128)
        halved = _compressed(halved, steps[:, 1])[:, :, : (width + 1) // 2]
        return ops.barrier(_doubled(halved)[:, :height, :width] - 128)

    blueness = chroma(32768 * blue - 11059 * red - 21709 * green)
    redness = chroma(32768 * red - 27439 * green - 5329 * blue)
    changes = 91881 * redness, -22554 * blueness - 46802 * redness, 116130 * blueness
    return [ops.clip(luma + _descaled(change, 16), 0, 255) for change in changes]


def _filled_up(plane: Tensor, down: int, across: int) -> Tensor:
    """With its last row and column repeated, until its sides are multiples of these numbers."""
    for axis, multiple in ((1, down), (2, across)):
        side = ops.shape(plane)[axis]
        if not isinstance(side, int) or side % multiple:
            length = (side + multiple - 1) // multiple * multiple
            plane = repeated(plane, 0, length, axis)
    return plane


def _halved(plane: Tensor) -> Tensor:
    plane = _filled_up(plane, 2, 16)
    rows = plane[:, 0::2] + plane[:, 1::2]
    sums = rows[:, :, 0::2] + rows[:, :, 1::2]
    return ops.shift_right(sums + 1 + (ops.arange(ops.shape(sums)[2]) & 1), 2)


def _doubled(plane: Tensor) -> Tensor:
    """Each new pixel is three parts of the nearest old one and one of the next, along each axis."""
    for axis in (1, 2):
        places = ops.arange(2 * ops.shape(plane)[axis], ops.index_dtype)
        nearest = ops.shift_right(places, 1)
        plane = 3 * at(plane, nearest, axis) + at(plane, nearest + 2 * (places & 1) - 1, axis)
    return ops.shift_right(plane + 8 - (ops.arange(ops.shape(plane)[2]) & 1), 4)


def _transformed(blocks: Tensor, matrix: np.ndarray, axis: int, bits: int) -> Tensor:
    """`matrix` times each block's columns (axis 2) or rows (axis 4)."""
    weights = ops.constant(matrix.T.reshape(8, 8, *[1] * (4 - axis)), "int32")
    before = (slice(None),) * axis
    total = sum(blocks[(*before, slice(n, n + 1))] * weights[n] for n in range(8))
    return ops.barrier(_descaled(total, bits))


def _compressed(plane: Tensor, steps: Tensor) -> Tensor:
    """Rounds the frequencies in each 8 by 8 block of (images, height, width) to their steps."""
    _, height, width = ops.shape(plane)
    plane = _filled_up(plane, 8, 8)
    count, rows, columns = ops.shape(plane)
    blocks = ops.barrier(ops.reshape(plane - 128, (count, rows // 8, 8, columns // 8, 8)))
    eightfold = _transformed(_transformed(blocks, _COSINES, 4, 11), _COSINES, 2, 15)

    # Dividing integers is slow. The added half keeps the floats' quotient clear of whole numbers.
    steps = steps[:, None, :, None, :]
    dividend = ops.cast(ops.abs(eightfold) + 4 * steps, "float32") + 0.5
    rounded = ops.cast(dividend / ops.cast(8 * steps, "float32"), "int32") * steps
    rounded = ops.barrier(ops.where(eightfold < 0, -rounded, rounded))

    blocks = _transformed(_transformed(rounded, _COSINES.T, 2, 11), _COSINES.T, 4, 18)
    plane = ops.reshape(ops.clip(blocks + 128, 0, 255), (count, rows, columns))
    return plane[:, :height, :width]
