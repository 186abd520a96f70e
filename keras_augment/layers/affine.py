"""Rotation, and the general affine warp."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.geometric import AffineLayer
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import FILL_MODES, Shrinking, Size, Warp
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, ends
from keras_augment.engine.random.strengths import Chance

RADIANS = math.pi / 180


def about_centre(
    size: Size, slopes: Sequence[Tensor], right: Tensor = 0.0, down: Tensor = 0.0
) -> Affine:
    """The map with these four slopes, for an image whose centre has moved by so many pixels."""
    x, y = (size.width - 1) / 2, (size.height - 1) / 2
    return Affine._make((*slopes, x + right, y + down, x, y))


def _cos_and_sin(degrees: Tensor) -> tuple[Tensor, Tensor]:
    return ops.cos(degrees * RADIANS), ops.sin(degrees * RADIANS)


def _tan(degrees: Tensor) -> Tensor:
    cos, sin = _cos_and_sin(degrees)
    return sin / cos


class RandomRotation(AffineLayer):
    """Turns images about their centre. Positive angles turn counter-clockwise.

    Args:
        degrees: The angle: a number for plus or minus that, a `(low, high)` pair or a `Choice`.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`. "crop" zooms in
            instead, just until no border shows.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is turned.
    """

    _native = True
    _fill_modes: tuple[str, ...] = (*FILL_MODES, "crop")

    def __init__(
        self,
        *,
        degrees: RangeLike,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value, p=p, **kwargs
        )
        self.degrees = as_range("degrees", degrees, single="plus_minus", low=-360, high=360)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"degrees": rng.sample(self.degrees)}

    def _affine(self, params: Parameters, size: Size) -> Affine:
        cos, sin = _cos_and_sin(params["degrees"])
        if self.fill_mode == "crop":  # the turned output has to fit along both of the input's axes
            aspect = ops.maximum(size.width / size.height, size.height / size.width)
            zoom = ops.abs(cos) + ops.abs(sin) * aspect
            cos, sin = cos / zoom, sin / zoom
        return about_centre(size, (cos, -sin, sin, cos))

    def _stays_inside(self, size: Size) -> bool:
        return self.fill_mode == "crop"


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

    _native = True
    _fill_modes = FILL_MODES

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
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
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

    def _affine(self, params: Parameters, size: Size) -> Affine:
        """Undoes the shift, the turn, the shears in y and in x, and the zoom."""
        shift = params["shift_x"] * size.width, params["shift_y"] * size.height
        shrink = 1 / params["scale"]
        if self.degrees == self.shear_degrees == (0, 0):
            return about_centre(size, (shrink, 0.0, 0.0, shrink), *shift)
        cos, sin = _cos_and_sin(params["degrees"])
        slant_x, slant_y = _tan(params["shear_x"]), _tan(params["shear_y"])
        y_per_x, y_per_y = sin - slant_y * cos, cos + slant_y * sin
        slopes = cos - slant_x * y_per_x, -sin - slant_x * y_per_y, y_per_x, y_per_y
        return about_centre(size, [slope * shrink for slope in slopes], *shift)

    def _with_scaling(self, warp: Warp, params: Parameters) -> Warp:
        most = 1 / ends(self.scale)[0]
        return replace(warp, shrinking=Shrinking(1 / params["scale"], most)) if most > 1 else warp
