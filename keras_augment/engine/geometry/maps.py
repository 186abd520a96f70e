"""The coordinate maps that the native kernel can follow. Each takes output pixels to the input.

An entry is a number, or a tensor that has one value for each image and broadcasts against the
coordinates. `numbers` lists the entries in the order of `c/moves.c`.
"""

from numbers import Real
from typing import NamedTuple

from keras_augment.backend import Tensor, ops
from keras_augment.native.script import columns

Point = tuple[Tensor, Tensor]


class Affine(NamedTuple):
    """A map that takes (from_x, from_y) to (to_x, to_y), and has the same slopes everywhere."""

    x_per_x: Tensor = 1.0
    x_per_y: Tensor = 0.0
    y_per_x: Tensor = 0.0
    y_per_y: Tensor = 1.0
    from_x: Tensor = 0.0
    from_y: Tensor = 0.0
    to_x: Tensor = 0.0
    to_y: Tensor = 0.0

    def apply(self, x: Tensor, y: Tensor) -> Point:
        x, y = x - self.from_x, y - self.from_y
        new_x, new_y = x * self.x_per_x, y * self.y_per_y
        # Leaving out slopes that are always 0 keeps the axes apart, for the sampler to see.
        if not (isinstance(self.x_per_y, float) and self.x_per_y == 0):
            new_x = new_x + y * self.x_per_y
        if not (isinstance(self.y_per_x, float) and self.y_per_x == 0):
            new_y = new_y + x * self.y_per_x
        return new_x + self.to_x, new_y + self.to_y

    @property
    def keeps_axes_apart(self) -> bool:
        """Whether it is certain that x depends on x alone, and y on y."""
        return all(isinstance(s, float) and s == 0 for s in (self.x_per_y, self.y_per_x))

    def numbers(self) -> list[Tensor]:
        return list(self)

    def inverse(self) -> "Affine":
        a, b, c, d, *points = self
        if self.keeps_axes_apart:
            return Affine(1 / a, 0.0, 0.0, 1 / d, *points[2:], *points[:2])
        area = self.determinant
        return Affine(d / area, -b / area, -c / area, a / area, *points[2:], *points[:2])

    @property
    def determinant(self) -> Tensor:
        return self.x_per_x * self.y_per_y - self.x_per_y * self.y_per_x

    def computed_once(self) -> "Affine":
        return Affine(*(entry if isinstance(entry, Real) else ops.barrier(entry) for entry in self))


def scaling(across: Tensor, down: Tensor, left: Tensor = 0.0, top: Tensor = 0.0) -> Affine:
    """Puts the output's corner, half a pixel before its first pixel's centre, on the window's."""
    return Affine(across, 0.0, 0.0, down, -0.5, -0.5, left - 0.5, top - 0.5)


class Projective(NamedTuple):
    """A map that keeps lines straight. `matrix` is (images, 9): three rows for (x, y, 1)."""

    matrix: Tensor

    def apply(self, x: Tensor, y: Tensor) -> Point:
        a, b, c, d, e, f, g, h, i = (self.matrix[:, n, None, None] for n in range(9))
        nearness = 1 / ops.maximum(g * x + h * y + i, 1e-3)  # past the horizon is far away
        return (a * x + b * y + c) * nearness, (d * x + e * y + f) * nearness

    def numbers(self) -> list[Tensor]:
        return columns(self.matrix)


class Spline(NamedTuple):
    """A cubic B-spline over a square grid of moved points, which reaches a cell past the image.

    The shifts are (images, lines, lines), as fractions of the image's sides.
    """

    shifts_x: Tensor
    shifts_y: Tensor
    height: Tensor
    width: Tensor

    def apply(self, x: Tensor, y: Tensor) -> Point:
        across, down = self._weights(x, self.width), self._weights(y, self.height)

        def field(points: Tensor) -> Tensor:
            rows = ops.barrier(ops.sum(points[..., None, None] * across[:, None], axis=2))
            return sum(rows[:, row] * down[:, row] for row in range(points.shape[1]))

        x = x + field(self.shifts_x) * self.width
        return ops.barrier(x), ops.barrier(y + field(self.shifts_y) * self.height)

    def _weights(self, position: Tensor, side: Tensor) -> Tensor:
        """Of each line of the grid, along a new second axis."""
        lines = int(self.shifts_x.shape[1])
        place = ops.clip((position + 0.5) / side, 0.0, 1.0) * (lines - 3) + 1
        distance = ops.abs(place[:, None] - ops.arange(lines, "float32")[:, None, None])
        outer, inner = ops.maximum(2 - distance, 0.0), ops.maximum(1 - distance, 0.0)
        return ops.barrier((outer * outer * outer - 4 * inner * inner * inner) / 6)

    def numbers(self) -> list[Tensor]:
        return [*columns(self.shifts_x), *columns(self.shifts_y)]


class Piece(NamedTuple):
    """A run of an axis, and how much longer it is in the input."""

    start: Tensor
    length: Tensor
    growth: Tensor


class Piecewise(NamedTuple):
    """A map that stretches each axis evenly within each of its pieces. Both have as many."""

    across: list[Piece]
    down: list[Piece]

    def apply(self, x: Tensor, y: Tensor) -> Point:
        def along(position: Tensor, pieces: list[Piece]) -> Tensor:
            moved = position
            for start, length, growth in pieces:
                moved = moved + ops.clip((position - start) / length, 0.0, 1.0) * growth
            return moved

        return along(x, self.across), along(y, self.down)

    def numbers(self) -> list[Tensor]:
        return [entry for piece in (*self.across, *self.down) for entry in piece]


class Radial(NamedTuple):
    """A map that scales the distance r from a centre by `1 + shift * r * r * per_area`.

    The factor stops changing where that product reaches `shift`, so the map never turns back.
    """

    centre_x: Tensor
    centre_y: Tensor
    per_area: Tensor
    shift: Tensor

    def apply(self, x: Tensor, y: Tensor) -> Point:
        across, down = x - self.centre_x, y - self.centre_y
        growth = self.shift * ops.minimum((across * across + down * down) * self.per_area, 1.0)
        return x + across * growth, y + down * growth

    def numbers(self) -> list[Tensor]:
        return list(self)


KnownMap = Affine | Projective | Spline | Piecewise | Radial
