"""Warps that are not affine: perspective and elastic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.batch import Parameters
from keras_augment.engine.geometric import GeometricLayer
from keras_augment.engine.geometry import Map, Size
from keras_augment.engine.keys import Rng
from keras_augment.engine.ranges import RangeLike, as_range, ends
from keras_augment.engine.strengths import Chance

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_MOST_CELL_SHIFT = 0.4  # a cubic B-spline grid cannot fold while its points move less, in cells


def _homography(params: Parameters) -> list[Tensor]:
    """The nine entries of the matrix that takes the unit square to the moved corners."""
    corners = params["corner_shifts"] + ops.constant(_CORNERS)
    (x0, x1, x2, x3), (y0, y1, y2, y3) = (
        [corners[:, corner, axis, None, None] for corner in range(4)] for axis in range(2)
    )
    skew_x, skew_y = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
    cross = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
    g = (skew_x * (y3 - y2) - (x3 - x2) * skew_y) / cross
    h = ((x1 - x2) * skew_y - skew_x * (y1 - y2)) / cross
    top, middle = [x1 - x0 + g * x1, x3 - x0 + h * x3, x0], [y1 - y0 + g * y1, y3 - y0 + h * y3, y0]
    return [*top, *middle, g, h, 1 + 0 * g]


def _projected(x: Tensor, y: Tensor, matrix: Sequence[Tensor], size: Size) -> tuple[Tensor, Tensor]:
    entries = ops.barrier(ops.stack(matrix, axis=0))
    a, b, c, d, e, f, g, h, i = (entries[number] for number in range(9))
    u, v = (x + 0.5) / size.width, (y + 0.5) / size.height
    nearness = 1 / ops.maximum(g * u + h * v + i, 1e-3)  # what lies past the horizon is far away
    u, v = (a * u + b * v + c) * nearness, (d * u + e * v + f) * nearness
    return u * size.width - 0.5, v * size.height - 0.5


class RandomPerspective(GeometricLayer):
    """Moves the image's four corners, and keeps straight lines straight.

    Args:
        shift: Each corner's move along each axis, as a fraction of the side, up to 0.24: a number
            for plus or minus that, a `(low, high)` pair or a `Choice`.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is warped.
    """

    def __init__(
        self,
        *,
        shift: RangeLike,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: float | Sequence[float] = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value, p=p, **kwargs
        )
        # At a quarter, three corners could line up.
        self.shift = as_range("shift", shift, single="plus_minus", low=-0.24, high=0.24)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"corner_shifts": rng.sample(self.shift, (4, 2))}  # clockwise from top left; x, y

    def to_input(
        self, x: Tensor, y: Tensor, params: Parameters, size: Size
    ) -> tuple[Tensor, Tensor]:
        a, b, c, d, e, f, g, h, i = _homography(params)
        adjugate = [e * i - f * h, c * h - b * i, b * f - c * e]
        adjugate += [f * g - d * i, a * i - c * g, c * d - a * f]
        adjugate += [d * h - e * g, b * g - a * h, a * e - b * d]
        return _projected(x, y, adjugate, size)

    def _inverse(self, params: Parameters, size: Size) -> Map:
        return lambda x, y: _projected(x, y, _homography(params), size)


class RandomElastic(GeometricLayer):
    """Bends images smoothly, by a cubic B-spline over a grid of randomly moved points.

    Args:
        shift: Each point's move along each axis, as a fraction of the side: a number for plus or
            minus that, a `(low, high)` pair or a `Choice`. At most `0.4 / num_cells`, so that
            the image never folds.
        num_cells: The grid's cells along each side. More give finer bends.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is bent.
    """

    def __init__(
        self,
        *,
        shift: RangeLike,
        num_cells: int = 4,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: float | Sequence[float] = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value, p=p, **kwargs
        )
        self.num_cells = arguments.integer("num_cells", num_cells, 1, 16)
        self.shift = as_range("shift", shift, single="plus_minus")
        if max(map(abs, ends(self.shift))) * self.num_cells > _MOST_CELL_SHIFT + 1e-9:
            limit = f"at most {_MOST_CELL_SHIFT / self.num_cells:.3g} for num_cells={num_cells}"
            raise arguments.refuse("shift", shift, f"{limit}, or the image could fold")

    def draw(self, rng: Rng, size: Size) -> Parameters:
        grid = (self.num_cells + 3,) * 2
        return {"shifts_x": rng.sample(self.shift, grid), "shifts_y": rng.sample(self.shift, grid)}

    def to_input(
        self, x: Tensor, y: Tensor, params: Parameters, size: Size
    ) -> tuple[Tensor, Tensor]:
        across, down = self._weights(x, size.width), self._weights(y, size.height)

        def field(points: Tensor) -> Tensor:
            rows = ops.barrier(ops.sum(points[..., None, None] * across[:, None], axis=2))
            return sum(rows[:, row] * down[:, row] for row in range(self.num_cells + 3))

        x = x + field(params["shifts_x"]) * size.width
        return ops.barrier(x), ops.barrier(y + field(params["shifts_y"]) * size.height)

    def _weights(self, position: Tensor, side: Tensor) -> Tensor:
        """Of each grid point, along a new second axis."""
        place = ops.clip((position + 0.5) / side, 0.0, 1.0) * self.num_cells + 1
        distance = ops.abs(
            place[:, None] - ops.arange(self.num_cells + 3, "float32")[:, None, None]
        )
        outer, inner = ops.maximum(2 - distance, 0.0), ops.maximum(1 - distance, 0.0)
        return ops.barrier((outer * outer * outer - 4 * inner * inner * inner) / 6)
