"""Tone curves that need no statistics: gamma, invert, solarize and posterize."""

from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer, SwitchLayer
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, as_whole_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.pixels import as_levels, from_levels, straight_through
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange


def solarizing_edge(threshold: Tensor, value_range: ValueRange) -> Tensor:
    low, high = value_range
    return low + (threshold - 1e-6) * (high - low)  # a level at the threshold must not round below


def solarized(images: Tensor, threshold: Tensor, value_range: ValueRange) -> Tensor:
    edge = solarizing_edge(threshold, value_range)
    return ops.where(images >= edge, sum(value_range) - images, images)


def posterized(levels: Tensor, bits: Tensor) -> Tensor:
    kept = ops.shift_right(ops.constant(0xFF00, "int32"), ops.cast(bits, "int32"))
    return levels & ops.barrier(kept)


class RandomGamma(ColorLayer):
    """Raises values, taken as fractions of their range, to a power. Above 1 darkens.

    Args:
        exponent: The power: a number, a `(low, high)` pair or a `Choice`.
        p: The chance that an image is changed.
    """

    _native = True
    _pointwise = True
    _fixed_clip = True

    def __init__(self, *, exponent: RangeLike, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.exponent = as_range("exponent", exponent, single="exact", low=0.01, high=100)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"exponent": rng.sample(self.exponent)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        low, high = value_range
        unit = (images - low) * (1 / (high - low))
        raised = ops.exp(ops.log(ops.clip(unit, 1e-12, 1.0)) * params["exponent"])
        return ops.where(unit > 0, raised * (high - low) + low, low)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.gamma(params["exponent"])]


class RandomInvert(SwitchLayer):
    """Turns images into their negatives.

    Args:
        p: The chance that an image is inverted.
    """

    _native = True
    _pointwise = True

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return sum(value_range) - images

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.linear(gain=-1.0, offset=colors.low + colors.high)]


class RandomSolarize(ColorLayer):
    """Inverts the values at or above a threshold, as Pillow does.

    Args:
        threshold: A fraction of the value range: a number, a `(low, high)` pair or a `Choice`.
        p: The chance that an image is changed.
    """

    _native = True
    _pointwise = True
    _fixed_clip = False

    def __init__(self, *, threshold: RangeLike, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.threshold = as_range("threshold", threshold, single="exact", low=0, high=1)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"threshold": rng.sample(self.threshold)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return solarized(images, params["threshold"], value_range)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.solarize(solarizing_edge(params["threshold"], (colors.low, colors.high)))]


class RandomPosterize(ColorLayer):
    """Rounds to 256 levels and keeps their highest bits, as Pillow does.

    Args:
        bits: How many bits to keep, from 1 to 8: a number, a `(low, high)` pair or a `Choice`.
        p: The chance that an image is changed.
    """

    _native = True
    _pointwise = True
    _fixed_clip = False

    def __init__(self, *, bits: RangeLike, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.bits = as_whole_range("bits", bits, single="exact", low=1, high=8)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"bits": rng.sample(self.bits)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        levels = posterized(as_levels(images, value_range), params["bits"])
        return straight_through(from_levels(levels, value_range), images)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.posterize(params["bits"])]
