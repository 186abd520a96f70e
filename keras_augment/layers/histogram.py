"""Tone curves made from an image's own values: autocontrast, equalization and CLAHE."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer, SwitchLayer
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import pixels
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange

_LEVELS = 256
_MOST_NATIVE_TILES = 256  # along a side. The kernel keeps a kilobyte for each tile.


def stretching(images: Tensor, value_range: ValueRange) -> tuple[Tensor, Tensor]:
    """For each channel, the value that goes to the range's low end, and the gain around it."""
    low, high = value_range
    fixed = ops.stop_gradient(ops.barrier(images))  # under XLA, an extreme's gradient can be 0 / 0
    least, most = (
        extreme(ops.barrier(extreme(fixed, axis=1, keepdims=True)), axis=2, keepdims=True)
        for extreme in (ops.min, ops.max)
    )
    flat = most - least < 1e-5 * (high - low)  # rounding errors are no contrast
    gain = (high - low) / ops.where(flat, high - low, most - least)
    return ops.barrier(ops.where(flat, low, least)), ops.barrier(gain)


def slots_of(images: Tensor, value_range: ValueRange) -> Tensor:
    """Each value's place in its image's table, which has 256 levels for each channel in turn."""
    channels = ops.shape(images)[3]
    return ops.barrier(pixels.as_levels(images, value_range) + ops.arange(channels) * _LEVELS)


def equalizing_curves(slots: Tensor) -> Tensor:
    """The new level of each old one, shaped (images, channels, 256)."""
    count, height, width, channels = ops.shape(slots)
    counts = ops.barrier(ops.count_each(slots, channels * _LEVELS))
    counts = ops.reshape(counts, (count, channels, _LEVELS))
    up_to = ops.barrier(ops.cumsum(counts, axis=2))
    below_brightest = ops.max(ops.where(up_to < height * width, up_to, 0), axis=2, keepdims=True)
    step = ops.barrier(below_brightest // 255)
    curves = ops.minimum((step // 2 + up_to - counts) // ops.maximum(step, 1), 255)
    return ops.where(step > 0, curves, ops.arange(_LEVELS))


def through_curves(
    images: Tensor, slots: Tensor, curves: Tensor, value_range: ValueRange
) -> Tensor:
    count, _, _, channels = ops.shape(slots)
    tables = ops.broadcast_to(pixels.from_levels(curves, value_range), (count, channels, _LEVELS))
    tables = ops.barrier(ops.reshape(tables, (count, channels * _LEVELS)))
    return pixels.straight_through(ops.barrier(ops.look_up(tables, slots)), images)


class RandomAutoContrast(SwitchLayer):
    """Stretches each channel over the whole value range, as Pillow does.

    Args:
        p: The chance that an image is changed.
    """

    _native = True

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        images = ops.barrier(images)
        least, gain = stretching(images, value_range)
        return ops.clip((images - least) * gain + value_range[0], *value_range)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [replace(colors, clip=True).stretch()]


class RandomEqualize(SwitchLayer):
    """Rounds to 256 levels and flattens each channel's histogram, as Pillow does.

    Args:
        p: The chance that an image is changed.
    """

    _native = True

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        slots = slots_of(images, value_range)
        return through_curves(images, slots, equalizing_curves(slots), value_range)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.equalize()]


class RandomCLAHE(ColorLayer):
    """Contrast-limited adaptive histogram equalization, as OpenCV does it.

    Of an RGB image it equalizes the luma, so hues stay as they are.

    Args:
        clip_limit: How high a bar of a tile's histogram may be, as a multiple of the mean bar.
            Higher values give more contrast. It is a number, a `(low, high)` pair or a `Choice`.
        num_tiles: The number of tiles along each side: one number, or `(down, across)`.
        p: The chance that an image is changed.
    """

    _native = True
    _fixed_clip = True

    def __init__(
        self,
        *,
        clip_limit: RangeLike = (1, 4),
        num_tiles: int | Sequence[int] = 8,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(p=p, **kwargs)
        self.clip_limit = as_range("clip_limit", clip_limit, single="exact", low=0.01, high=256)
        self.num_tiles = arguments.height_and_width("num_tiles", num_tiles)
        self._native = self._native and max(self.num_tiles) <= _MOST_NATIVE_TILES

    def _spec_after(self, spec: Spec) -> Spec:
        spec.require_gray_or_rgb("RandomCLAHE")
        return super()._spec_after(spec)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"clip_limit": rng.sample(self.clip_limit)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        _, height, width, channels = ops.shape(images)
        levels = pixels.as_levels(images, value_range)
        if channels == 3:
            red, green, blue = pixels.planes(levels)
            levels = ops.shift_right(red * 19595 + green * 38470 + blue * 7471 + 32768, 16)
        levels = ops.barrier(levels[..., 0])
        down, across = self.num_tiles
        spare = ops.minimum(height % down + width % across, 1)  # OpenCV pads both axes or neither
        tile = height // down + spare, width // across + spare
        curves = self._curves(levels, tile, params["clip_limit"][..., 0])

        equal: Tensor = 0.0
        for row, row_weight in _nearest_tiles(height, tile[0], down):
            for column, column_weight in _nearest_tiles(width, tile[1], across):
                slots = levels + (row[:, None] * across + column) * _LEVELS
                equal += (
                    ops.barrier(ops.look_up(curves, slots)) * row_weight[:, None] * column_weight
                )
        change = (equal - ops.cast(levels, "float32")) * ((value_range[1] - value_range[0]) / 255)
        return images + ops.barrier(change)[..., None]

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.clahe(params["clip_limit"], self.num_tiles)]

    def _curves(self, levels: Tensor, tile: tuple[Tensor, Tensor], clip_limit: Tensor) -> Tensor:
        """The new level of each old one, with all the tiles of an image in one row."""
        count, (down, across) = ops.shape(levels)[0], self.num_tiles
        padded = pixels.reflected(
            pixels.reflected(levels, 0, down * tile[0], 1), 0, across * tile[1], 2
        )
        rows = ops.arange(down * tile[0])[:, None] // tile[0]
        tiles = ops.barrier(rows * across) + ops.barrier(ops.arange(across * tile[1]) // tile[1])
        counts = ops.barrier(ops.count_each(tiles * _LEVELS + padded, down * across * _LEVELS))
        counts = ops.reshape(counts, (count, down * across, _LEVELS))

        area = ops.cast(tile[0] * tile[1], "float32")
        cut = ops.minimum(counts, ops.maximum(ops.cast(clip_limit * area / _LEVELS, "int32"), 1))
        excess = ops.barrier(ops.sum(counts - cut, axis=2, keepdims=True))
        rest, level = excess % _LEVELS, ops.arange(_LEVELS)
        stride = ops.barrier(_LEVELS // ops.maximum(rest, 1))  # the rest goes to evenly spaced bars
        shared = excess // _LEVELS * (level + 1) + ops.minimum(level // stride + 1, rest)
        totals = ops.cast(ops.cumsum(cut, axis=2) + shared, "float32")
        curves = ops.floor(totals * 255 / area + 0.5001)  # halves go up on every backend
        return ops.barrier(ops.reshape(curves, (count, down * across * _LEVELS)))


def _nearest_tiles(side: Tensor, length: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
    """The two tiles whose centres each pixel lies between, with their weights."""
    position = ops.arange(side, "float32") / ops.cast(length, "float32") - 0.5
    before = ops.floor(position)
    pairs = (before, 1 + before - position), (before + 1, position - before)
    return [
        (ops.barrier(ops.cast(ops.clip(tile, 0.0, count - 1.0), "int32")), ops.barrier(weight))
        for tile, weight in pairs
    ]
