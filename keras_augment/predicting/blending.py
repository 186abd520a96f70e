"""Says where tiles lie, and blends their maps into one."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from keras_augment.predicting.models import Output

Corner = tuple[int, int]  # a tile's top and left, in the image's pixels


@dataclass(frozen=True)
class Axis:
    """The tiles along one side of an image, in the image's pixels."""

    length: int
    tile: int
    overlap: int
    stride: int = 1  # of which every start is a multiple, so that it falls on a pixel of each map

    @property
    def starts(self) -> list[int]:
        """The last tile moves back to the image's edge, so that the model sees little padding."""
        step = max((self.tile - self.overlap) // self.stride, 1) * self.stride
        last = math.ceil(max(self.length - self.tile, 0) / self.stride) * self.stride
        return [*range(0, last, step), last]

    def weights(self, scale: Fraction) -> dict[int, np.ndarray]:
        """By each tile's start, its share in the pixels of a map, as far as those are in the image.

        The shares in each pixel add up to 1. The tiles form a grid, so the products of two axes'
        shares do too, and no array of the map's size has to keep count.
        """
        starts, tile = self.starts, int(self.tile * scale)
        rising = np.ones(tile)
        if self.overlap:
            distance = (np.arange(tile) + 0.5) / float(self.overlap * scale)
            rising = np.sin(np.minimum(distance, 1) * np.pi / 2) ** 2
        total, windows = np.zeros(math.ceil(self.length * scale)), {}
        for start in starts:
            # A tile fades only towards its neighbours.
            window = np.ones(tile) if start == 0 else rising
            window = window if start == starts[-1] else window * rising[::-1]
            covered = total[int(start * scale) :][:tile]
            covered += window[: len(covered)]
            windows[start] = window[: len(covered)], covered
        return {start: (own / all_).astype("float32") for start, (own, all_) in windows.items()}


class Canvas:
    """One output for the whole image, to which each tile adds its share."""

    def __init__(self, output: Output, scale: Fraction, rows: Axis, columns: Axis) -> None:
        """`scale` is the number of the map's pixels for each of the image's, along a side."""
        self._scale, self._row_axis = scale, output.row_axis - 1
        self._down, self._across = rows.weights(scale), columns.weights(scale)
        shape = [side or 0 for side in output.shape[1:]]
        sides = [math.ceil(axis.length * scale) for axis in (rows, columns)]
        shape[self._row_axis : self._row_axis + 2] = sides
        self.array = np.zeros(shape, "float64" if output.dtype == "float64" else "float32")

    def add(self, tile: np.ndarray, corner: Corner) -> None:
        weights = np.outer(self._down[corner[0]], self._across[corner[1]])
        top, left = (int(start * self._scale) for start in corner)
        height, width = weights.shape
        part = self._channels_first(self.array)[..., top : top + height, left : left + width]
        part += self._channels_first(tile)[..., :height, :width] * weights

    def _channels_first(self, array: np.ndarray) -> np.ndarray:
        """A view whose last axes are the rows and the columns."""
        return np.moveaxis(array, (self._row_axis, self._row_axis + 1), (-2, -1))
