"""Sharpness, blur and noise."""

import math
from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine import sampling
from keras_augment.engine.batch import Parameters
from keras_augment.engine.color import ColorLayer
from keras_augment.engine.geometry import Affine, Border, Size, Walk, Warp, grid
from keras_augment.engine.keys import Rng
from keras_augment.engine.ranges import RangeLike, as_range, ends
from keras_augment.engine.spec import ValueRange
from keras_augment.engine.strengths import Chance
from keras_augment.layers.affine import RADIANS
from keras_augment.layers.color import ScalingLayer
from keras_augment.layers.pixels import neighbours
from keras_augment.native.script import Colors, Instruction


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


class RandomGaussianBlur(ColorLayer):
    """Blurs, reflecting at the border. The kernel reaches three times the largest `sigma`.

    Args:
        sigma: The deviation in pixels: a number, a `(low, high)` pair or a `Choice`.
        p: The chance that an image is blurred.
    """

    needs_range = False
    _fixed_clip = False

    def __init__(self, *, sigma: RangeLike, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.sigma = as_range("sigma", sigma, single="exact", low=0, high=16)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"sigma": rng.sample(self.sigma)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        radius = max(math.ceil(3 * ends(self.sigma)[1]), 1)
        steps = ops.arange(radius + 1, "float32") / ops.maximum(params["sigma"], 0.01)
        bell = ops.exp(-0.5 * ops.minimum(steps * steps, 60.0))  # smaller numbers are slow
        bell = ops.barrier(bell / (2 * ops.sum(bell, axis=3, keepdims=True) - 1))
        weights = [bell[..., step : step + 1] for step in range(radius + 1)]
        for axis in (1, 2):
            moved = neighbours(images, radius, axis)
            images = moved[radius] * weights[0]
            for step in range(1, radius + 1):
                images = images + (moved[radius - step] + moved[radius + step]) * weights[step]
        return ops.barrier(images)


class RandomMotionBlur(ColorLayer):
    """Averages each pixel over a straight line through it, as a moving camera does.

    The border is reflected. The work grows with the largest `length`.

    Args:
        length: The line's length in pixels, where 1 changes nothing: a number, a `(low, high)` pair
            or a `Choice`.
        degrees: Its counter-clockwise angle from the horizontal: a number for plus or minus that, a
            `(low, high)` pair or a `Choice`. The default allows every direction.
        p: The chance that an image is blurred.
    """

    needs_range = False
    _fixed_clip = False

    def __init__(
        self, *, length: RangeLike, degrees: RangeLike = 90, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(p=p, **kwargs)
        self.length = as_range("length", length, single="exact", low=1, high=64)
        self.degrees = as_range("degrees", degrees, single="plus_minus", low=-360, high=360)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"length": rng.sample(self.length), "degrees": rng.sample(self.degrees)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        images, size = ops.barrier(images), Size.of(*ops.shape(images)[1:3])
        span, angle = params["length"][..., 0] - 1, params["degrees"][..., 0] * RADIANS
        right, down = span * ops.cos(angle), -span * ops.sin(angle)
        count = math.ceil(ends(self.length)[1])  # so that the samples lie at most a pixel apart
        walk = Walk(snap=False, fill_of=lambda border: border.value)

        def shifted(share: float) -> Tensor:
            shift = Affine(to_x=right * share, to_y=down * share)
            warp = Warp(self.name, size, size, shift.apply, Border("reflect"))
            return sampling.sample(images, walk([warp], *grid(size)), blend=True)

        shares = ((number - (count - 1) / 2) / max(count - 1, 1) for number in range(count))
        return ops.barrier(sum(map(shifted, shares)) * (1 / count))


class RandomGaussianNoise(ColorLayer):
    """Adds independent normal noise to every value.

    Args:
        sigma: The deviation, as a fraction of the value range: a number, a `(low, high)` pair or
            a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image gets noise.
    """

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
