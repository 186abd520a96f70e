"""Blurs that average the pixels around each one: in a bell, in a square, or along a line."""

import math
from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.geometry import sampling
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Border, Size, Walk, Warp, grid
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_odd_range, as_range, ends
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.affine import RADIANS
from keras_augment.layers.pixels import neighbours
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange


class _SeparableBlur(ColorLayer):
    """The base of blurs that go down and then across, with the same symmetric weights."""

    needs_range = False
    _fixed_clip = False

    def _weights(self, params: Parameters) -> Tensor:
        """(images, radius + 1), from the centre outwards."""
        raise NotImplementedError

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        weights = ops.barrier(self._weights(params))[:, None, None]
        radius = int(weights.shape[-1]) - 1
        for axis in (1, 2):
            moved = neighbours(images, radius, axis)
            images = moved[radius] * weights[..., :1]
            for step in range(1, radius + 1):
                pair = moved[radius - step] + moved[radius + step]
                images = images + pair * weights[..., step : step + 1]
        return ops.barrier(images)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.blur(self._weights(params))]


class RandomGaussianBlur(_SeparableBlur):
    """Blurs, reflecting at the border. The kernel reaches three times the largest `sigma`.

    Args:
        sigma: The deviation in pixels: a number, a `(low, high)` pair or a `Choice`.
        p: The chance that an image is blurred.
    """

    _native = True

    def __init__(self, *, sigma: RangeLike, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.sigma = as_range("sigma", sigma, single="exact", low=0, high=16)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"sigma": rng.sample(self.sigma)}

    def _weights(self, params: Parameters) -> Tensor:
        radius = max(math.ceil(3 * ends(self.sigma)[1]), 1)
        sigma = ops.maximum(ops.reshape(params["sigma"], (-1, 1)), 0.01)
        steps = ops.arange(radius + 1, "float32") / sigma
        bell = ops.exp(-0.5 * ops.minimum(steps * steps, 60.0))  # smaller numbers are slow
        return bell / (2 * ops.sum(bell, axis=1, keepdims=True) - 1)


class RandomBoxBlur(_SeparableBlur):
    """Gives each pixel the mean of a square around it, as `cv2.blur` does. The border reflects.

    Args:
        size: The square's side in pixels, which is odd and at most 63: a number, a `(low, high)`
            pair or a `Choice`.
        p: The chance that an image is blurred.
    """

    _native = True

    def __init__(self, *, size: RangeLike = (3, 7), p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.size = as_odd_range("size", size, high=63)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"size": rng.sample(self.size)}

    def _weights(self, params: Parameters) -> Tensor:
        side, radius = ops.reshape(params["size"], (-1, 1)), int(ends(self.size)[1]) // 2
        return ops.cast(2 * ops.arange(radius + 1, "float32") < side, "float32") / side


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

    _native = True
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

    def _shifts(self, length: Tensor, degrees: Tensor) -> list[tuple[Tensor, Tensor]]:
        """From a pixel to each of its samples, to the right and down."""
        span, angle = length - 1, degrees * RADIANS
        right, down = span * ops.cos(angle), -span * ops.sin(angle)
        count = math.ceil(ends(self.length)[1])  # so that the samples lie at most a pixel apart
        shares = ((number - (count - 1) / 2) / max(count - 1, 1) for number in range(count))
        return [(right * share, down * share) for share in shares]

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        images, size = ops.barrier(images), Size.of(*ops.shape(images)[1:3])
        walk = Walk(snap=False, fill_of=Border.color)

        def shifted(right: Tensor, down: Tensor) -> Tensor:
            warp = Warp(
                self.name, size, size, Affine(to_x=right, to_y=down).apply, Border("reflect")
            )
            return sampling.sample(images, walk([warp], *grid(size)), blend=True)

        shifts = self._shifts(params["length"][..., 0], params["degrees"][..., 0])
        return ops.barrier(sum(shifted(*shift) for shift in shifts) * (1 / len(shifts)))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.streak(self._shifts(params["length"], params["degrees"]))]
