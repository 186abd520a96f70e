"""Sharpness and noise."""

from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.color import ScalingLayer
from keras_augment.layers.pixels import neighbours
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange


def detail(images: Tensor, gain: Tensor) -> Tensor:
    """`gain` times what Pillow's SMOOTH filter takes away. It leaves the outermost pixels alone."""
    around = sum(neighbours(sum(neighbours(images, 1, axis=1)), 1, axis=2))
    _, height, width, _ = ops.shape(images)
    y, x = ops.arange(height)[:, None, None], ops.arange(width)[:, None]
    inner = ops.barrier((y > 0) & (y < height - 1)) & ops.barrier((x > 0) & (x < width - 1))
    return (9 * images - around) * ops.where(inner, gain * (1 / 13), 0.0)


class RandomSharpness(ScalingLayer):
    """Scales an image's difference from a smoothed copy, as Pillow's `Sharpness` does.

    Args:
        scale: The factor, where 0 smooths, 1 changes nothing and 2 sharpens: a `(low, high)` pair
            or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    _native = True
    needs_range = False

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return ops.barrier(images + detail(images, params["scale"] - 1))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.sharpen(params["scale"])]


class RandomGaussianNoise(ColorLayer):
    """Adds independent normal noise to every value.

    Args:
        sigma: The deviation, as a fraction of the value range: a number, a `(low, high)` pair or
            a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image gets noise.
    """

    _native = True

    def __init__(
        self, *, sigma: RangeLike, clip: bool = True, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        self.sigma = as_range("sigma", sigma, single="exact", low=0, high=1)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"sigma": rng.sample(self.sigma), "noise_key": rng.bits()}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        noise = Rng(params["noise_key"][:, 0, 0, 0]).normal(ops.shape(images)[1:])
        return images + ops.barrier(noise) * (params["sigma"] * (value_range[1] - value_range[0]))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        deviation = params["sigma"] * (colors.high - colors.low)
        return [colors.noise(deviation, Rng(params["noise_key"])._next_key())]
