"""Scripts: what the kernel is to do to each image, as instructions whose arguments were drawn.

An argument is a number, or a tensor with one value for each image. The order of the codes and of
their arguments is that of the headers in `c/`.
"""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keras_augment.backend import Tensor, ops

VERSION = 5  # raised with SCRIPT_VERSION in `c/kernel.h` whenever an instruction changes

Code = enum.IntEnum(
    "Code",
    "MOVE RESAMPLE FORK JOIN TAKE CANVAS PLACE SHOW "
    "LINEAR SATURATE TURN_HUE COLORFULNESS GRAY SHUFFLE "
    "POSTERIZE SOLARIZE LIFT GAMMA NOISE ERASE STROKES MIX "
    "CONTRAST GRAY_CONTRAST STANDARDIZE STRETCH EQUALIZE CLAHE JPEG "
    "SHARPEN BLUR STREAK MEDIAN SOBEL",
)
_BORDERS = ("edge", "constant", "reflect", "wrap", "wrap at the source")
_MAPS = ("Affine", "Projective", "Spline", "Piecewise", "Radial")
_SAMPLINGS = ("nearest", "bilinear", "triangle", "area", "cubic")
_FILLINGS = ("plain", "uniform", "normal")
_UNLIMITED = (-math.inf, math.inf)

PerChannel = Tensor | tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Instruction:
    """One thing to do, to the images for which `gate` holds, or without a gate, to all."""

    code: Code
    arguments: tuple[Tensor, ...]
    gate: Tensor | None = None

    def only(self, condition: Tensor | None) -> "Instruction":
        if condition is None:
            return self
        condition = _flat(condition)
        return replace(self, gate=condition if self.gate is None else self.gate & condition)


def move(
    map_name: str,
    numbers: Sequence[Tensor],
    size: Sequence[Tensor],
    border: str,
    fill: Sequence[float],
    window: Sequence[Tensor],
) -> Instruction:
    """Adds one layer's geometry to what the next `resample` carries out. `size` is its input's."""
    kinds = _BORDERS.index(border), _MAPS.index(map_name)
    return Instruction(Code.MOVE, (*size, *window, *kinds, len(fill), *fill, *numbers))


def resample(
    sampling: str,
    size: Sequence[Tensor],
    widens: Tensor = False,
    limits: tuple[float, float] | None = None,
) -> Instruction:
    """A filter is for the first move, and the moves after it then take whole pixels."""
    arguments = _SAMPLINGS.index(sampling), *size, widens, *(limits or _UNLIMITED)
    return Instruction(Code.RESAMPLE, arguments)


def weighted_sum(branches: Sequence[tuple[Sequence[Instruction], Tensor]]) -> list[Instruction]:
    """Takes a copy of the image through each branch, and adds the results up by their weights."""
    instructions = [Instruction(Code.FORK, ())]
    for number, (branch, weight) in enumerate(branches, start=1):
        instructions += [*branch, Instruction(Code.JOIN, (weight, number == len(branches)))]
    return instructions


@dataclass(frozen=True)
class Colors:
    """Makes the instructions that change values, for images whose range is `low` to `high`."""

    low: float
    high: float
    clip: bool = False  # whether each result is clipped to that range
    size: Sequence[Tensor] = ()  # the images' height and width, for the layers that need them

    def linear(
        self, *, centre: PerChannel = 0.0, gain: PerChannel = 1.0, offset: PerChannel = 0.0
    ) -> Instruction:
        """`(value - centre) * gain + offset`."""
        terms = [each if isinstance(each, tuple) else (each,) for each in (centre, gain, offset)]
        channels = range(max(map(len, terms)))
        return self._make(Code.LINEAR, *(term[c % len(term)] for c in channels for term in terms))

    def contrast(self, scale: Tensor) -> Instruction:
        """Scales each channel about its mean."""
        return self._make(Code.CONTRAST, scale)

    def gray_contrast(self, scale: Tensor) -> Instruction:
        """Scales all channels about the mean luma."""
        return self._make(Code.GRAY_CONTRAST, scale)

    def colorfulness(self, scale: Tensor) -> Instruction:
        """Scales each pixel's difference from its luma."""
        return self._make(Code.COLORFULNESS, scale)

    def saturate(self, scale: Tensor, shift: Tensor = 0.0, faintest: float = 1.0) -> Instruction:
        """Scales the saturation, and then shifts it: fully from a chroma of `faintest` on."""
        return self._make(Code.SATURATE, scale, shift, faintest)

    def turn_hue(self, turns: Tensor) -> Instruction:
        return self._make(Code.TURN_HUE, turns)

    def gray(self, channels: int) -> Instruction:
        return self._make(Code.GRAY, channels)

    def standardize(self) -> Instruction:
        return self._make(Code.STANDARDIZE)

    def stretch(self) -> Instruction:
        return self._make(Code.STRETCH)

    def equalize(self) -> Instruction:
        return self._make(Code.EQUALIZE)

    def posterize(self, bits: Tensor) -> Instruction:
        return self._make(Code.POSTERIZE, bits)

    def solarize(self, edge: Tensor) -> Instruction:
        """Inverts the values from `edge` up."""
        return self._make(Code.SOLARIZE, edge)

    def lift(self, edge: Tensor, amount: Tensor) -> Instruction:
        """Adds to the values below `edge`."""
        return self._make(Code.LIFT, edge, amount)

    def gamma(self, exponent: Tensor) -> Instruction:
        return self._make(Code.GAMMA, exponent)

    def shuffle(self, order: Tensor) -> Instruction:
        """Channel c becomes what channel `order[:, c]` was."""
        return self._make(Code.SHUFFLE, *columns(order))

    def noise(self, deviation: Tensor, key: Tensor) -> Instruction:
        """Adds the normal values that `Rng` spreads from an int32 key."""
        return self._make(Code.NOISE, deviation, *_halves(key))

    def erase(self, rectangle: Sequence[Tensor], filling: Sequence[Tensor]) -> Instruction:
        """Fills (top, left, height, width), as `plain_filling` or `noise_filling` says."""
        return self._make(Code.ERASE, *filling, *rectangle)

    def strokes(self, covered: Tensor, corners: Tensor, filling: Sequence[Tensor]) -> Instruction:
        """Likewise fills strokes, which are as wide as it takes to cover so much of the survey."""
        return self._make(Code.STROKES, *filling, covered, *columns(corners))

    def clahe(self, clip_limit: Tensor, tiles: Sequence[int]) -> Instruction:
        return self._make(Code.CLAHE, clip_limit, *tiles)

    def jpeg(self, steps: Tensor) -> Instruction:
        """`steps` has 64 for luma, and then 64 for chroma."""
        return self._make(Code.JPEG, *columns(steps))

    def sharpen(self, scale: Tensor) -> Instruction:
        return self._make(Code.SHARPEN, scale)

    def blur(self, weights: Tensor) -> Instruction:
        """Along both axes. `weights` goes from the centre outwards."""
        return self._make(Code.BLUR, *columns(weights))

    def streak(self, shifts: Sequence[tuple[Tensor, Tensor]]) -> Instruction:
        """Averages the bilinear samples at these distances to the right and down."""
        return self._make(Code.STREAK, *itertools.chain(*shifts))

    def median(self, radius: int, exchanges: Sequence[tuple[int, int]]) -> Instruction:
        return self._make(Code.MEDIAN, radius, *itertools.chain(*exchanges))

    def sobel(self, gradients: bool) -> Instruction:
        return self._make(Code.SOBEL, gradients)

    def _make(self, code: Code, *arguments: Tensor) -> Instruction:
        limits = (self.low, self.high) if self.clip else _UNLIMITED
        return Instruction(code, (*limits, self.low, self.high, *arguments))


def plain_filling(fill: Sequence[float]) -> tuple[Tensor, ...]:
    return _FILLINGS.index("plain"), 0, 0, len(fill), *fill


def noise_filling(noise: str, key: Tensor) -> tuple[Tensor, ...]:
    """The "uniform" or "normal" values that `Rng` spreads from an int32 key."""
    return _FILLINGS.index(noise), *_halves(key), 1, 0.0


@dataclass(frozen=True, eq=False)
class Script:
    """Stands for an array of images that the kernel is yet to make, and says how."""

    size: tuple[Tensor, Tensor]
    channels: int
    dtype: str
    instructions: tuple[Instruction, ...] = ()
    frames: Tensor = 1  # the rows from one image or clip to the next
    source: Tensor | None = None  # the pixels that it starts from, if a layer is to look at them
    stencil: Tensor | None = None  # (images, height, width), for the pieces that are cut by one

    @classmethod
    def blank(cls, size: tuple[Tensor, Tensor]) -> "Script":
        """Zeros. Its source must be a single black pixel."""
        return cls(size, 1, "float32", (resample("nearest", size),))

    @classmethod
    def picked(cls, index: Tensor, options: Sequence["Script"]) -> "Script":
        """Image i follows `options[index[i]]`. All were made from one source."""
        shared = 0
        for alike in zip(*(option.instructions for option in options), strict=False):
            if len(set(alike)) > 1:
                break
            shared += 1
        takers: dict[Script, Tensor] = {}
        for number, option in enumerate(options):
            takers[option] = (
                takers[option] | (index == number) if option in takers else index == number
            )
        own = [each.only(gate) for s, gate in takers.items() for each in s.instructions[shared:]]
        first, dtypes = options[0], {option.dtype for option in options}
        dtype = first.dtype if len(dtypes) == 1 else "float32"
        stencil = None
        for option, gate in takers.items():
            if stencil is None:
                stencil = option.stencil
            elif option.stencil is not None:
                stencil = ops.where(gate[:, None, None], option.stencil, stencil)
        instructions = (*first.instructions[:shared], *own)
        return replace(first, dtype=dtype, instructions=instructions, stencil=stencil)

    def then(self, instructions: Sequence[Instruction], **changes: Tensor) -> "Script":
        """With further instructions, whose result is float32 unless `changes` says otherwise."""
        changes = {"dtype": "float32", **changes}
        return replace(self, instructions=(*self.instructions, *instructions), **changes)

    def mixed(self, weight: Tensor, rectangle: Sequence[Tensor] = ()) -> "Script":
        """Keeps `weight` of each value, and takes the rest from the next image's source.

        A rectangle of (top, left, height, width) confines that. Nothing may come before it.
        """
        assert not self.instructions, "A mixer has to start a stretch."
        arguments = self.frames, weight, *(rectangle or (0, 0, math.inf, math.inf))
        return self.then([Colors(0, 0)._make(Code.MIX, *arguments)])

    def ahead(self, steps: int) -> "Script":
        """The source of the image that is `steps` further on. Nothing may come before it."""
        assert not self.instructions, "A mixer has to start a stretch."
        return self.then([Instruction(Code.TAKE, (steps * self.frames,))], dtype=self.dtype)

    def cells(self) -> list[Tensor]:
        """What the kernel reads, in its order. Each is a number, or has one for each image."""
        cells: list[Tensor] = []
        for each in self.instructions:
            code = float(each.code)  # which a closed gate turns into 0, for "skip"
            cells.append(code if each.gate is None else ops.cast(each.gate, "float32") * code)
            cells += [len(each.arguments), *each.arguments]
        return cells

    def table(self, count: int) -> np.ndarray:
        """The cells of `count` images, a row for each, from draws that NumPy made."""
        cells = self.cells()
        table = np.empty((len(cells), count), "float32")
        for place, cell in enumerate(cells):
            table[place] = cell.ravel() if isinstance(cell, np.ndarray) else cell
        return table.T


class Piece(NamedTuple):
    """What a script makes, and where that goes on a canvas."""

    script: Script
    top: Tensor = 0.0
    left: Tensor = 0.0
    channel: int = 0
    gate: Tensor | None = None  # the images that have this piece, if not all do
    stencil: Tensor | None = None  # the pixels of the canvas that it may cover, if not all


def collage(
    pieces: Sequence[Piece],
    size: tuple[Tensor, Tensor],
    channels: int,
    dtype: str,
    fill: Sequence[float] = (),
) -> Script:
    """Places the pieces in turn on a canvas, whose `dtype` is that of their source or float32.

    Each piece but the first has to start from a source, with `Script.ahead`.
    """
    instructions: list[Instruction] = []
    stencil = None
    for piece in pieces:
        instructions += [each.only(piece.gate) for each in piece.script.instructions]
        if piece is pieces[0]:  # which may itself be a collage, and so goes before the new canvas
            instructions.append(
                Instruction(Code.CANVAS, (*size, channels, dtype != "float32", *fill))
            )
        spot = piece.top, piece.left, piece.channel, piece.stencil is not None
        instructions.append(Instruction(Code.PLACE, spot).only(piece.gate))
        stencil = next((s for s in (piece.stencil, piece.script.stencil) if s is not None), stencil)
    instructions.append(Instruction(Code.SHOW, ()))
    first = pieces[0].script
    return Script(size, channels, dtype, tuple(instructions), first.frames, first.source, stencil)


def _flat(values: Tensor) -> Tensor:
    return ops.reshape(values, (-1,)) if len(values.shape) > 1 else values


def _halves(key: Tensor) -> tuple[Tensor, Tensor]:
    """Of an int32, which one float cannot hold."""
    return ops.shift_right(key, 16) & 0xFFFF, key & 0xFFFF


def columns(values: Tensor) -> list[Tensor]:
    """An argument for each of the values that every image has."""
    count = math.prod(values.shape[1:])
    rows = ops.reshape(values, (-1, count))
    return [rows[:, column] for column in range(count)]
