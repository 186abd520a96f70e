"""Rotation, and the general affine warp."""

import math
from collections.abc import Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.batch import Parameters
from keras_augment.engine.geometric import GeometricLayer
from keras_augment.engine.geometry import Size
from keras_augment.engine.keys import Rng
from keras_augment.engine.ranges import RangeLike, as_range

RADIANS = math.pi / 180


def affine_to_input(x: Tensor, y: Tensor, params: Parameters, size: Size) -> tuple[Tensor, Tensor]:
    """Undoes a zoom, shears in x and y, a turn and a shift, done in that order about the centre."""
    angle = params["degrees"] * RADIANS
    cos, sin = ops.barrier(ops.cos(angle)), ops.barrier(ops.sin(angle))
    centre_x, centre_y = (size.width - 1) / 2, (size.height - 1) / 2
    x, y = x - centre_x, y - centre_y
    if "shift_x" in params:
        x, y = x - params["shift_x"] * size.width, y - params["shift_y"] * size.height
    x, y = cos * x - sin * y, sin * x + cos * y
    if "shear_x" in params:
        y = y - _tan(params["shear_y"]) * x
        x = x - _tan(params["shear_x"]) * y
    if "scale" in params:
        x, y = x / params["scale"], y / params["scale"]
    return x + centre_x, y + centre_y


def _tan(degrees: Tensor) -> Tensor:
    return ops.barrier(ops.sin(degrees * RADIANS) / ops.cos(degrees * RADIANS))


class RandomRotation(GeometricLayer):
    """Turns images about their centre. Positive angles turn counter-clockwise.

    Args:
        degrees: The angle: a number for plus or minus that, a `(low, high)` pair or a `Choice`.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is turned.
    """

    linear = True

    def __init__(
        self,
        *,
        degrees: RangeLike,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: float | Sequence[float] = 0.0,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value, p=p, **kwargs
        )
        self.degrees = as_range("degrees", degrees, single="plus_minus", low=-360, high=360)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"degrees": rng.sample(self.degrees)}

    def to_input(
        self, x: Tensor, y: Tensor, params: Parameters, size: Size
    ) -> tuple[Tensor, Tensor]:
        return affine_to_input(x, y, params, size)


class RandomAffine(RandomRotation):
    """Zooms, shears, turns and shifts images, in that order, about their centre.

    Args:
        degrees: The counter-clockwise turn.
        shift: The move right and down, as a fraction of the side. Drawn for each axis.
        scale: The zoom; above 1 enlarges. A `(low, high)` pair or a `Choice`.
        shear_degrees: The slant. Drawn for each axis.
        axis: "both", or "horizontal" or "vertical" to shift and shear along that axis only.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is warped.
    """

    def __init__(
        self,
        *,
        degrees: RangeLike = 0,
        shift: RangeLike = 0,
        scale: RangeLike = (1, 1),
        shear_degrees: RangeLike = 0,
        axis: str = "both",
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: float | Sequence[float] = 0.0,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            degrees=degrees,
            interpolation=interpolation,
            fill_mode=fill_mode,
            fill_value=fill_value,
            p=p,
            **kwargs,
        )
        self.shift = as_range("shift", shift, single="plus_minus", low=-1, high=1)
        self.scale = as_range("scale", scale, single="refused", low=0.01, high=100)
        self.shear_degrees = as_range(
            "shear_degrees", shear_degrees, single="plus_minus", low=-80, high=80
        )
        self.axis = arguments.one_of("axis", axis, ("both", "horizontal", "vertical"))

    def draw(self, rng: Rng, size: Size) -> Parameters:
        across, down = float(self.axis != "vertical"), float(self.axis != "horizontal")
        return {
            "degrees": rng.sample(self.degrees),
            "shift_x": rng.sample(self.shift) * across,
            "shift_y": rng.sample(self.shift) * down,
            "scale": rng.sample(self.scale),
            "shear_x": rng.sample(self.shear_degrees) * across,
            "shear_y": rng.sample(self.shear_degrees) * down,
        }

    def to_input(
        self, x: Tensor, y: Tensor, params: Parameters, size: Size
    ) -> tuple[Tensor, Tensor]:
        if self.degrees != (0, 0) or self.shear_degrees != (0, 0):
            return affine_to_input(x, y, params, size)
        # Keeping x and y apart lets the engine resample rows and columns separately.
        x, y = (
            (position - (side - 1) / 2 - params[shift] * side) / params["scale"] + (side - 1) / 2
            for position, side, shift in ((x, size.width, "shift_x"), (y, size.height, "shift_y"))
        )
        return x, y
