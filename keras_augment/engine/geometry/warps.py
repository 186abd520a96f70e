"""Geometry as coordinate maps, and the walk from an output grid back to the source pixels.

Coordinates are float32, and pixel (row, column) has its centre at x = column, y = row. Arrays of
them have three axes, and keep a 1 wherever they do not vary: that tells the sampler when rows and
columns can be gathered apart.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.maps import Affine, KnownMap
from keras_augment.targets.value_range import ValueRange

Map = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
Window = tuple[Tensor, Tensor, Tensor, Tensor]  # left, top, right, bottom; the last pixels inside

FILL_MODES = ("constant", "reflect", "edge", "wrap")
# Up to 2, bilinear interpolation reads every pixel. The rest allows for rounding in a division.
_MOST_UNFILTERED = 2.00001
_NEWTON_STEPS = 6


class Size(NamedTuple):
    """An image's size: floats, or float32 scalars where it is unknown while tracing."""

    height: Tensor
    width: Tensor

    @classmethod
    def of(cls, height: Tensor, width: Tensor) -> "Size":
        sides = (height, width)
        return cls(*(float(s) if isinstance(s, Real) else ops.cast(s, "float32") for s in sides))


class Rectangle(NamedTuple):
    """A part of an image, in whole pixels."""

    top: Tensor
    left: Tensor
    height: Tensor
    width: Tensor


def whole(side: Tensor) -> Tensor:
    """A side of a `Size` as an integer."""
    return int(side) if isinstance(side, int | float) else ops.cast(side, "int32")


def fused(first: str | None, second: str | None) -> str | None:
    """How two neighbouring resamplings run as one, or None if they cannot.

    A sampling is "whole" (whole pixels), "nearest", "bilinear", or the name of a filter, which
    fuses only with whole pixels. None stands for a step that needs the pixels themselves.
    """
    if "whole" in (first, second):
        return second if first == "whole" else first
    return first if first == second and first in ("nearest", "bilinear") else None


def any_of(conditions: Sequence[Tensor]) -> Tensor:
    """Each is True, False, or one of those for each image. So is the result."""
    if any(condition is True for condition in conditions):
        return True
    open_ones = [condition for condition in conditions if condition is not False]
    return functools.reduce(operator.or_, open_ones) if open_ones else False


class Shrinking(NamedTuple):
    """How many of the input's pixels lie between two of the output's, along the steeper axis."""

    each: Tensor  # in each image
    most: Tensor  # in any that could be drawn

    @property
    def skips_pixels(self) -> Tensor:
        """Whether bilinear interpolation would. It is False, not a tensor, if that is certain."""
        return (self.most > _MOST_UNFILTERED) is not False and self.each > _MOST_UNFILTERED


@dataclass(frozen=True)
class Filter:
    """How a warp that scales the axes weighs all the pixels within its reach."""

    kind: str  # "triangle", "cubic" or "area"
    widens: Tensor  # whether the reach grows with the shrinking: True, False, or one for each image
    steepest: Size  # the most input pixels that any image has for each of the output's
    stands_apart: Tensor = False  # whether, fused with its neighbours, the warp would skip pixels

    @property
    def is_needed(self) -> Tensor:
        """A triangle that does not widen is plain bilinear interpolation, which can be fused."""
        return self.kind != "triangle" or any_of([self.widens, self.stands_apart])

    def reach(self, step: Tensor) -> Tensor:
        """How far from an output pixel's centre the weights end, if those lie `step` apart."""
        if self.kind == "area":
            return (step + 1) / 2
        widens = self.widens
        widening = float(widens) if isinstance(widens, bool) else ops.cast(widens, "float32")
        return ops.maximum(step * widening, 1.0) * (2 if self.kind == "cubic" else 1)


@dataclass(frozen=True)
class Border:
    """What lies outside an image. Besides `FILL_MODES` there is "cut": constant, with no blend."""

    mode: str = "edge"
    value: tuple[float | Fraction, ...] = (0.0,)  # a Fraction is a share of the value range
    mask_value: float | None = None

    def color(self, value_range: ValueRange | None = None) -> tuple[float, ...]:
        low, high = map(Fraction, value_range or (0, 1))  # there is none where no image moves
        return tuple(
            float(low + each * (high - low)) if isinstance(each, Fraction) else each
            for each in self.value
        )


@dataclass(frozen=True)
class Warp:
    """One layer's geometry, for a whole batch."""

    name: str
    source: Size
    target: Size
    to_input: Map
    border: Border = field(default_factory=Border)
    linear: bool = True
    window: Window | None = None  # the part of the source that may be read, if not all of it
    known_inverse: Map | None = None
    known: KnownMap | None = None  # what `to_input` is, for the images that `gate` lets through
    gate: Tensor | None = None
    whole_pixels: bool = False
    shown: Rectangle | None = None  # set if it only scales this part of every image to the target
    filter: Filter | None = None
    shrinking: Shrinking | None = None  # set if it may shrink

    @property
    def readable(self) -> Window:
        """The window, or without one, all of the source."""
        return self.window or (0.0, 0.0, self.source.width - 1, self.source.height - 1)

    @property
    def steps(self) -> Size:
        """For a warp that scales the axes, the input's pixels for each of the output's."""
        if self.shown:
            return Size(
                self.shown.height / self.target.height, self.shown.width / self.target.width
            )
        if isinstance(self.known, Affine):
            return Size(self.known.y_per_y, self.known.x_per_x)
        origin = ops.constant([[[0.0]]])
        across, _, _, down = self._slopes(origin, origin, 256.0)[2]
        return Size(down, across)

    @property
    def keeps_axes_apart(self) -> bool:
        """Whether it is certain to only shift, stretch and mirror."""
        return isinstance(self.known, Affine) and self.known.keeps_axes_apart

    def to_output(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Inverts `to_input`: exactly where it is linear, and by Newton's method elsewhere."""
        if self.known_inverse:
            return self.known_inverse(x, y)
        if isinstance(self.known, Affine):
            u, v = self.known.inverse().apply(x, y)
            if self.gate is None:
                return u, v
            return ops.where(self.gate, u, x), ops.where(self.gate, v, y)
        origin = ops.constant([[[0.0]]])
        if self.linear:
            return self._solve(x, y, origin, origin, 256.0)
        u, v = self._solve(x, y, origin, origin, self.target.width)
        for _ in range(_NEWTON_STEPS):
            u, v = map(ops.barrier, self._solve(x, y, u, v, 0.25))
        return u, v

    def _solve(
        self, x: Tensor, y: Tensor, u: Tensor, v: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        at_x, at_y, (a, b, c, d) = self._slopes(u, v, step)
        determinant = a * d - b * c
        determinant = ops.where(ops.abs(determinant) < 1e-12, 1e-12, determinant)
        dx, dy = x - at_x, y - at_y
        return u + (d * dx - b * dy) / determinant, v + (a * dy - c * dx) / determinant

    def _slopes(self, u: Tensor, v: Tensor, step: Tensor) -> tuple[Tensor, Tensor, Window]:
        x, y = self.to_input(u, v)
        across, down = self.to_input(u + step, v), self.to_input(u, v + step)
        rises = across[0] - x, down[0] - x, across[1] - y, down[1] - y
        a, b, c, d = (rise / step for rise in rises)
        return x, y, (a, b, c, d)

    def mirrors(self) -> Tensor:
        """Whether left and right change places, for each image."""
        origin = ops.constant([[[0.0]]])
        if isinstance(self.known, Affine):
            mirrors = origin + self.known.determinant < 0
            return mirrors if self.gate is None else mirrors & self.gate
        a, b, c, d = self._slopes(origin, origin, self.target.width)[2]
        return a * d - b * c < 0

    def inverse(self) -> "Warp":
        border = Border("cut", (0.0,), self.border.mask_value)
        return Warp(
            self.name,
            self.target,
            self.source,
            self.to_output,
            border,
            self.linear,
            known_inverse=self.to_input,
        )


@dataclass(frozen=True)
class Switch:
    """Image i goes through the moves of `branches[index[i]]`."""

    index: Tensor
    branches: tuple[tuple["Move", ...], ...]

    def inverse(self) -> "Switch":
        return Switch(self.index, tuple(map(undo, self.branches)))


Move = Warp | Switch


def undo(moves: Sequence[Move]) -> tuple[Move, ...]:
    return tuple(move.inverse() for move in reversed(moves))


def per_image(values: Tensor, rank: int) -> Tensor:
    """Adds axes to one value per image, so that it broadcasts against an array of that rank."""
    return values[(slice(None),) + (None,) * (rank - 1)]


def select(index: Tensor, options: Sequence[Tensor]) -> Tensor:
    """`options[index[i]][i]` for each image i."""
    chosen = options[0]
    index = per_image(index, len(chosen.shape))
    for number, option in enumerate(options[1:], start=1):
        chosen = ops.where(index == number, option, chosen)
    return chosen


@dataclass(frozen=True)
class Trace:
    """Each output pixel is `keep * source[y, x] + fill`. None means 1 and 0 throughout."""

    x: Tensor
    y: Tensor
    keep: Tensor | None = None
    fill: Tensor | None = None


def grid(size: Size) -> tuple[Tensor, Tensor]:
    x, y = ops.arange(whole(size.width), "float32"), ops.arange(whole(size.height), "float32")
    return x[None, None, :], y[None, :, None]


FillOf = Callable[[Border], tuple[float, ...]]  # the border's value for one kind of array


@dataclass(frozen=True)
class Walk:
    """Follows output pixels back through each move's map and border rule.

    Applying the rule at every move, not just at the source, is what keeps a fused run equal to its
    layers: whatever one of them cut off is gone for those after it.
    """

    snap: bool  # round to whole pixels after each move
    fill_of: FillOf

    def __call__(self, moves: Sequence[Move], x: Tensor, y: Tensor) -> Trace:
        return self.through(moves, Trace(x, y), at_source=True)

    def through(self, moves: Sequence[Move], trace: Trace, at_source: bool) -> Trace:
        for place, move in reversed(list(enumerate(moves))):
            first = at_source and place == 0
            if isinstance(move, Switch):
                traces = [self.through(branch, trace, first) for branch in move.branches]
                trace = _select_traces(move.index, traces)
            else:
                trace = self._back(move, trace, first)
        return trace

    def _back(self, warp: Warp, trace: Trace, at_source: bool) -> Trace:
        x, y = warp.to_input(trace.x, trace.y)
        if self.snap:
            x, y = ops.floor(x + 0.5), ops.floor(y + 0.5)
        (height, width), mode = warp.source, warp.border.mode
        if mode in ("constant", "cut"):
            inside = _coverage(x, width, mode) * _coverage(y, height, mode)
            trace = _cover(trace, inside, self.fill_of(warp.border))
        x, y = _fold(x, width, mode, at_source), _fold(y, height, mode, at_source)
        if warp.window:
            left, top, right, bottom = warp.window
            x, y = ops.clip(x, left, right), ops.clip(y, top, bottom)
        return replace(trace, x=x, y=y)


def _coverage(position: Tensor, side: Tensor, mode: str) -> Tensor:
    """How much of a bilinear sample falls on the image rather than on the fill."""
    share = ops.minimum(position + 1, side - position)
    return ops.cast(share >= 0.5, "float32") if mode == "cut" else ops.clip(share, 0.0, 1.0)


def _cover(trace: Trace, inside: Tensor, value: tuple[float, ...]) -> Trace:
    before = 1.0 if trace.keep is None else trace.keep
    keep, fill = before * inside, trace.fill
    if any(value):
        added = (before - keep)[..., None] * ops.constant(value)
        fill = added if fill is None else fill + added
    return replace(trace, keep=keep, fill=fill)


def _fold(position: Tensor, side: Tensor, mode: str, at_source: bool) -> Tensor:
    if mode == "reflect":
        period = ops.maximum(2 * side - 2, 1.0)
        position = ops.abs(position - period * ops.floor(position / period + 0.5))
    elif mode == "wrap":
        position = position - side * ops.floor((position + 0.5) / side)
        if at_source:  # only the sampler can blend the last pixel with the first
            return ops.clip(ops.where(position < 0, position + side, position), 0.0, side)
    return ops.clip(position, 0.0, side - 1)


def _select_traces(index: Tensor, traces: Sequence[Trace]) -> Trace:
    def pick(values: list[Tensor | None], default: Tensor) -> Tensor | None:
        if all(value is None for value in values):
            return None
        return select(index, [default if value is None else value for value in values])

    return Trace(
        select(index, [trace.x for trace in traces]),
        select(index, [trace.y for trace in traces]),
        pick([trace.keep for trace in traces], ops.constant([[[1.0]]])),
        pick([trace.fill for trace in traces], ops.constant([[[[0.0]]]])),
    )


def warps_in(moves: Sequence[Move]) -> list[Warp]:
    found: list[Warp] = []
    for move in moves:
        if isinstance(move, Switch):
            found += [warp for branch in move.branches for warp in warps_in(branch)]
        else:
            found.append(move)
    return found
