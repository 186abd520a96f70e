"""The operations that policies choose from. One pass applies another to each image of a batch."""

import functools
import math
import operator
from dataclasses import dataclass

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Size, per_image
from keras_augment.layers.affine import RADIANS, about_centre
from keras_augment.layers.filters import detail
from keras_augment.layers.histogram import equalizing_curves, slots_of, stretching, through_curves
from keras_augment.layers.pixels import channel_means, luma
from keras_augment.layers.tone import posterized, solarized, solarizing_edge
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange

GEOMETRIC = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
ENHANCING = ("brightness", "color", "contrast", "sharpness")
CURVES = ("autocontrast", "equalize", "posterize", "solarize")
COLORING = (*ENHANCING, *CURVES, "invert", "solarize_add")
ALL = ("identity", *GEOMETRIC, *COLORING)

_LIFTED_BELOW, _MOST_LIFT = 128 / 255, 110 / 255  # of the value range, for "solarize_add"


@dataclass(frozen=True)
class Limits:
    """What the operations do at magnitude 1."""

    degrees: float
    shear: float
    shift: float  # a fraction of the side, or above 1, pixels
    enhancement: float
    bits: tuple[int, int]  # that posterizing keeps at magnitude 0 and at 1
    floors_bits: bool = False  # whether the bits that it drops are rounded down
    shears_about_corner: bool = False  # rather than about the centre


@dataclass(frozen=True)
class Round:
    """Image i gets `names[index[i]]`, or nothing if its index is -1."""

    names: tuple[str, ...]
    limits: Limits
    index: Tensor
    magnitude: Tensor  # from -1 to 1; operations with no direction ignore the sign

    def offers(self, names: tuple[str, ...]) -> bool:
        return bool(set(names) & set(self.names))

    def _takes(self, name: str, rank: int) -> Tensor:
        number = self.names.index(name) if name in self.names else -2
        return per_image(self.index == number, rank)

    def _takes_any(self, names: tuple[str, ...]) -> Tensor:
        return functools.reduce(operator.or_, (self._takes(name, 4) for name in names))

    def _amount(self, name: str, rank: int) -> Tensor:
        return ops.where(self._takes(name, rank), per_image(self.magnitude, rank), 0.0)

    def affine(self, size: Size) -> Affine:
        """One map for all the geometric operations."""
        limits, angle = self.limits, self._amount("rotate", 3) * (self.limits.degrees * RADIANS)
        cos, sin = ops.cos(angle), ops.sin(angle)
        slant_x, slant_y = (self._amount(name, 3) * limits.shear for name in ("shear_x", "shear_y"))
        right, down = (
            ops.round(self._amount(name, 3) * (limits.shift * (side if limits.shift <= 1 else 1)))
            for name, side in (("translate_x", size.width), ("translate_y", size.height))
        )
        if limits.shears_about_corner:
            right, down = right + slant_x * (size.height / 2), down + slant_y * (size.width / 2)
        slopes = cos, -sin - slant_x, sin - slant_y, cos
        return about_centre(size, slopes, right, down).computed_once()

    def _bits(self, strength: Tensor) -> Tensor:
        most, fewest = self.limits.bits
        dropped = strength * (most - fewest)
        return most - (ops.floor(dropped) if self.limits.floors_bits else ops.round(dropped))

    def instructions(self, value_range: ValueRange) -> list[Instruction]:
        """What `adjust` does, for the native kernel."""
        colors, strength = Colors(*value_range), ops.abs(self.magnitude)
        scale = 1 + self.magnitude * self.limits.enhancement
        operations = {
            "brightness": colors.linear(centre=colors.low, gain=scale, offset=colors.low),
            "color": colors.colorfulness(scale),
            "contrast": colors.gray_contrast(scale),
            "sharpness": colors.sharpen(scale),
            "autocontrast": colors.stretch(),
            "equalize": colors.equalize(),
            "posterize": colors.posterize(self._bits(strength)),
            "solarize": colors.solarize(solarizing_edge(1 - strength, value_range)),
            "invert": colors.linear(gain=-1.0, offset=sum(value_range)),
            "solarize_add": colors.lift(*_lifting(strength, value_range)),
        }
        chosen = [op.only(self._takes(n, 1)) for n, op in operations.items() if n in self.names]
        return [*chosen, Colors(*value_range, clip=True).linear().only(self.index >= 0)]

    def adjust(self, images: Tensor, moved: Tensor, value_range: ValueRange) -> Tensor:
        """Compiled code does the same to every image, so the operations are folded together.

        Most differ only in the weights of one sum, and two in the entries of one table. Those small
        things are chosen for each image, and only they and solarizing then meet the pixels.
        The images that take a geometric operation come from `moved`.
        """
        is_apart, images = moved is not images, ops.barrier(images)
        result = self._weighted(images, value_range)
        if "solarize" in self.names:
            threshold = 1 - ops.abs(self._amount("solarize", 4))
            threshold = ops.where(self._takes("solarize", 4), threshold, math.inf)
            result = solarized(result, ops.barrier(threshold), value_range)
        if "solarize_add" in self.names:
            edge, amount = _lifting(ops.abs(self._amount("solarize_add", 4)), value_range)
            result = ops.where(result < edge, result + ops.barrier(amount), result)
        if self.offers(("equalize", "posterize")):
            by_table = ops.barrier(self._takes_any(("equalize", "posterize")))
            result = ops.where(by_table, self._looked_up(images, value_range), result)
        if is_apart:
            result = ops.where(ops.barrier(self._takes_any(GEOMETRIC)), moved, result)
        spare = ops.barrier(ops.where(per_image(self.index >= 0, 4), 0.0, math.inf))
        return ops.barrier(ops.clip(result, value_range[0] - spare, value_range[1] + spare))

    def _weighted(self, images: Tensor, value_range: ValueRange) -> Tensor:
        """Autocontrast, inverting, and the enhancements, which all scale a difference."""
        if not self.offers((*ENHANCING, "autocontrast", "invert")):
            return images
        low = value_range[0]
        change = {name: self._amount(name, 4) * self.limits.enhancement for name in ENHANCING}
        gain = 1 + change["brightness"] + change["color"] + change["contrast"]
        offset = -low * change["brightness"]
        if "contrast" in self.names:
            offset = offset - luma(channel_means(images)) * change["contrast"]
        if "autocontrast" in self.names:
            chosen, (least, stretch) = (
                self._takes("autocontrast", 4),
                stretching(images, value_range),
            )
            gain, offset = (
                ops.where(chosen, stretch, gain),
                ops.where(chosen, low - least * stretch, offset),
            )
        if "invert" in self.names:
            chosen = self._takes("invert", 4)
            gain, offset = (
                ops.where(chosen, -1.0, gain),
                ops.where(chosen, sum(value_range), offset),
            )
        result = images * ops.barrier(gain) + ops.barrier(offset)
        if "color" in self.names:
            result = result - luma(images) * ops.barrier(change["color"])
        if "sharpness" in self.names:
            result = result + detail(images, ops.barrier(change["sharpness"]))
        return result

    def _looked_up(self, images: Tensor, value_range: ValueRange) -> Tensor:
        slots = slots_of(images, value_range)
        curves = posterized(ops.arange(256), self._bits(ops.abs(per_image(self.magnitude, 3))))
        if "equalize" in self.names:
            curves = ops.where(self._takes("equalize", 3), equalizing_curves(slots), curves)
        return through_curves(images, slots, curves, value_range)


def _lifting(strength: Tensor, value_range: ValueRange) -> tuple[Tensor, Tensor]:
    """The edge below which "solarize_add" adds, and the amount."""
    low, high = value_range
    return solarizing_edge(_LIFTED_BELOW, value_range), strength * (_MOST_LIFT * (high - low))
