"""Warps that are not affine: perspective, elastic, grid and lens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.geometric import MappedLayer
from keras_augment.engine.geometry.maps import Piece, Piecewise, Projective, Radial, Spline
from keras_augment.engine.geometry.warps import Map, Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, ends
from keras_augment.engine.random.strengths import Chance

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_MOST_CELL_SHIFT = 0.4  # a cubic B-spline grid cannot fold while its points move less, in cells
_LENS_STEPS = 8  # of Newton's method, which needs the most where the lens is strongest


def _homography(params: Parameters) -> list[Tensor]:
    """The nine entries of the matrix that takes the unit square to the moved corners."""
    corners = params["corner_shifts"] + ops.constant(_CORNERS)
    (x0, x1, x2, x3), (y0, y1, y2, y3) = (
        [corners[:, corner, axis] for corner in range(4)] for axis in range(2)
    )
    skew_x, skew_y = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
    cross = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
    g = (skew_x * (y3 - y2) - (x3 - x2) * skew_y) / cross
    h = ((x1 - x2) * skew_y - skew_x * (y1 - y2)) / cross
    top, middle = [x1 - x0 + g * x1, x3 - x0 + h * x3, x0], [y1 - y0 + g * y1, y3 - y0 + h * y3, y0]
    return [*top, *middle, g, h, 1 + 0 * g]


def _in_pixels(matrix: Sequence[Tensor], size: Size) -> Projective:
    """From a matrix for which the image is the unit square."""
    rows = []
    for a, b, c in (matrix[0:3], matrix[3:6], matrix[6:9]):
        a, b = a / size.width, b / size.height
        rows.append([a, b, c + (a + b) / 2])  # the square starts half a pixel before pixel 0
    entries = [
        entry * side - weight / 2
        for row, side in ((rows[0], size.width), (rows[1], size.height))
        for entry, weight in zip(row, rows[2], strict=True)
    ]
    return Projective(ops.barrier(ops.stack([*entries, *rows[2]], axis=1)))


class RandomPerspective(MappedLayer):
    """Moves the image's four corners, and keeps straight lines straight.

    Args:
        shift: Each corner's move along each axis, as a fraction of the side, up to 0.24: a number
            for plus or minus that, a `(low, high)` pair or a `Choice`.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is warped.
    """

    _native = True

    def __init__(
        self,
        *,
        shift: RangeLike,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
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

    def _map(self, params: Parameters, size: Size) -> Projective:
        a, b, c, d, e, f, g, h, i = _homography(params)
        adjugate = [e * i - f * h, c * h - b * i, b * f - c * e]
        adjugate += [f * g - d * i, a * i - c * g, c * d - a * f]
        adjugate += [d * h - e * g, b * g - a * h, a * e - b * d]
        return _in_pixels(adjugate, size)

    def _inverse(self, params: Parameters, size: Size) -> Map:
        return lambda x, y: _in_pixels(_homography(params), size).apply(x, y)


class RandomElastic(MappedLayer):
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

    _native = True

    def __init__(
        self,
        *,
        shift: RangeLike,
        num_cells: int = 4,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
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

    def _map(self, params: Parameters, size: Size) -> Spline:
        return Spline(params["shifts_x"], params["shifts_y"], *size)


class RandomGridDistortion(MappedLayer):
    """Cuts images into a grid, and stretches each column and each row of it by a factor of its own.

    The cells then share the image's size in proportion, so nothing is cut off and no border shows.

    Args:
        scale: The factors, where above 1 widens a cell: a `(low, high)` pair or a `Choice`.
        num_cells: The grid's cells along each side.
        interpolation: "bilinear" or "nearest".
        p: The chance that an image is distorted.
    """

    _native = True
    _fill_modes = ("constant",)  # it shows no border

    def __init__(
        self,
        *,
        scale: RangeLike = (0.7, 1.3),
        num_cells: int = 5,
        interpolation: str = "bilinear",
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation=interpolation, p=p, **kwargs)
        self.scale = as_range("scale", scale, single="refused", low=0.1, high=10)
        self.num_cells = arguments.integer("num_cells", num_cells, 2, 16)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {
            name: rng.sample(self.scale, (self.num_cells,)) for name in ("scales_x", "scales_y")
        }

    def _map(self, params: Parameters, size: Size) -> Piecewise:
        return self._between(params, size, to_input=True)

    def _inverse(self, params: Parameters, size: Size) -> Map:
        return lambda x, y: self._between(params, size, to_input=False).apply(x, y)

    def _between(self, params: Parameters, size: Size, *, to_input: bool) -> Piecewise:
        def pieces(scales: Tensor, side: Tensor) -> list[Piece]:
            factors = [scales[:, cell, None, None] for cell in range(self.num_cells)]
            unit, even = side / sum(factors[1:], factors[0]), side / self.num_cells
            found: list[Piece] = []
            for factor in factors:
                own, other = (factor * unit, even) if to_input else (even, factor * unit)
                start = found[-1].start + found[-1].length if found else -0.5
                found.append(Piece(start, own, other - own))
            return found

        across, down = (
            pieces(params["scales_x"], size.width),
            pieces(params["scales_y"], size.height),
        )
        return Piecewise(across, down)

    def _stays_inside(self, size: Size) -> bool:
        return True


class RandomLensDistortion(MappedLayer):
    """Bends images about their centre as a lens does, by the first radial term of OpenCV's model.

    A pixel at r half diagonals from the centre shows what lay at `r * (1 + shift * r * r)`.

    Args:
        shift: A `(low, high)` pair or a `Choice`, from -0.3 to 1, or a number up to 0.3 for plus or
            minus that. Above 0 gives a barrel, with a border around it, and below 0 a pincushion.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is bent.
    """

    _native = True

    def __init__(
        self,
        *,
        shift: RangeLike = 0.1,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value, p=p, **kwargs
        )
        # At minus a third, the corners would start to fold back.
        self.shift = as_range("shift", shift, single="plus_minus", low=-0.3, high=1)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"shift": rng.sample(self.shift)}

    def _map(self, params: Parameters, size: Size) -> Radial:
        height, width = size
        per_area = 4 / (height * height + width * width)
        return Radial((width - 1) / 2, (height - 1) / 2, per_area, params["shift"])

    def _inverse(self, params: Parameters, size: Size) -> Map:
        centre_x, centre_y, per_area, shift = self._map(params, size)

        def to_output(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            across, down = x - centre_x, y - centre_y
            # Past the corners' distance, the factor is the corners' own.
            wanted = ops.minimum(ops.sqrt((across * across + down * down) * per_area), 1 + shift)
            r = ops.minimum(wanted, 1.0)
            for _ in range(_LENS_STEPS):
                r = ops.barrier(r - (r + shift * r * r * r - wanted) / (1 + 3 * shift * r * r))
            factor = 1 + shift * r * r
            return centre_x + across / factor, centre_y + down / factor

        return to_output
