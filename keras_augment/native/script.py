"""Scripts: what the kernel is to do to each image, as instructions whose arguments were drawn.

An argument is a number, or a tensor with one value for each image. The order of the codes and of
their arguments is that of the headers in `c/`.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_augment.backend import Tensor, ops

VERSION = 2  # raised with SCRIPT_VERSION in `c/kernel.h` whenever an instruction changes

Code = enum.IntEnum(
    "Code",
    "MOVE RESAMPLE LINEAR CONTRAST GRAY_CONTRAST STANDARDIZE STRETCH EQUALIZE SATURATE TURN_HUE "
    "COLORFULNESS GRAY POSTERIZE SOLARIZE SHARPEN ERASE",
)
_BORDERS = ("edge", "constant", "reflect", "wrap", "wrap at the source")
_SAMPLINGS = ("nearest", "bilinear", "area", "antialias", "bicubic", "antialiased bicubic")
_FILLINGS = ("plain", "uniform", "normal")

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
    matrix: Sequence[Tensor],
    size: Sequence[Tensor],
    border: str,
    fill: PerChannel,
    window: Sequence[Tensor],
) -> Instruction:
    """Adds one layer's geometry to what the next `resample` carries out. `size` is its input's."""
    return Instruction(Code.MOVE, (*matrix, *size, _BORDERS.index(border), *_three(fill), *window))


def resample(sampling: str, size: Sequence[Tensor]) -> Instruction:
    return Instruction(Code.RESAMPLE, (_SAMPLINGS.index(sampling), *size))


@dataclass(frozen=True)
class Colors:
    """Makes the instructions that change values, for images whose range is `low` to `high`."""

    low: float
    high: float
    clip: bool = False  # whether each result is clipped to that range

    def linear(
        self, *, centre: PerChannel = 0.0, gain: PerChannel = 1.0, offset: PerChannel = 0.0
    ) -> Instruction:
        """`(value - centre) * gain + offset`."""
        return self._make(Code.LINEAR, *_three(centre), *_three(gain), *_three(offset))

    def contrast(self, scale: Tensor) -> Instruction:
        """Scales each channel about its mean."""
        return self._make(Code.CONTRAST, scale)

    def gray_contrast(self, scale: Tensor) -> Instruction:
        """Scales all channels about the mean luma."""
        return self._make(Code.GRAY_CONTRAST, scale)

    def colorfulness(self, scale: Tensor) -> Instruction:
        """Scales each pixel's difference from its luma."""
        return self._make(Code.COLORFULNESS, scale)

    def saturate(self, scale: Tensor) -> Instruction:
        return self._make(Code.SATURATE, scale)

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

    def sharpen(self, scale: Tensor) -> Instruction:
        return self._make(Code.SHARPEN, scale)

    def erase(self, rectangle: Sequence[Tensor], fill: PerChannel) -> Instruction:
        """Fills (top, left, height, width)."""
        return self._make(Code.ERASE, *rectangle, _FILLINGS.index("plain"), *_three(fill), 0, 0)

    def erase_with_noise(self, rectangle: Sequence[Tensor], noise: str, key: Tensor) -> Instruction:
        """Fills it with the "uniform" or "normal" values that `Rng` spreads from an int32 key."""
        halves = ops.shift_right(key, 16) & 0xFFFF, key & 0xFFFF
        return self._make(Code.ERASE, *rectangle, _FILLINGS.index(noise), *_three(0.0), *halves)

    def _make(self, code: Code, *arguments: Tensor) -> Instruction:
        limits = (self.low, self.high) if self.clip else (-math.inf, math.inf)
        return Instruction(code, (*limits, self.low, self.high, *arguments))


@dataclass(frozen=True, eq=False)
class Script:
    """Stands for an array of images that the kernel is yet to make, and says how."""

    size: tuple[Tensor, Tensor]
    channels: int
    dtype: str
    instructions: tuple[Instruction, ...] = ()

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
        return replace(first, dtype=dtype, instructions=(*first.instructions[:shared], *own))

    def then(self, instructions: Sequence[Instruction], **changes: Tensor) -> "Script":
        """With further instructions, whose result is float32 unless `changes` says otherwise."""
        changes = {"dtype": "float32", **changes}
        return replace(self, instructions=(*self.instructions, *instructions), **changes)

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


def _flat(values: Tensor) -> Tensor:
    return ops.reshape(values, (-1,)) if len(values.shape) > 1 else values


def _three(values: PerChannel) -> tuple[Tensor, ...]:
    return (values * 3)[:3] if isinstance(values, tuple) else (values,) * 3
