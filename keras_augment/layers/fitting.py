"""Layers that scale an image in proportion, and place it on a canvas of a fixed size."""

from collections.abc import Mapping
from typing import Any, Self

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.maps import Affine, scaling
from keras_augment.engine.geometry.warps import Rectangle, Size, Warp
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, ends
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.layers.crop import centred
from keras_augment.layers.resize import FixedResizing, rounded_side


class _Fitting(FixedResizing):
    """Makes two moves: one that scales the image, and one that shifts it by whole pixels.

    A layout holds the scaled image's height and width, and the top and left of the canvas on it.
    """

    def _fitted(self, size: Size, scale: Tensor = 1.0) -> Size:
        """`scale` times the largest size that has the image's shape and fits the canvas."""
        height = ops.minimum(size.height * self.width / size.width, float(self.height))
        width = ops.minimum(size.width * self.height / size.height, float(self.width))
        return Size(rounded_side(height * scale), rounded_side(width * scale))

    def _resting_layout(self, size: Size) -> Rectangle:
        return Rectangle(0.0, 0.0, *self._fitted(size))

    def _smallest(self, size: Size) -> Size:
        """The least that a drawn layout's height and width can be."""
        return self._fitted(size)

    def _stays_inside(self, size: Size) -> bool:
        return False

    def _move(self, batch: Batch, step: Step, params: Parameters, gate: Tensor | None) -> Batch:
        size, canvas = batch.size, Size.of(self.height, self.width)
        is_drawn = batch.training and self._draws()
        layout = Rectangle(**params) if is_drawn else self._resting_layout(size)
        scaled = Size(layout.height, layout.width)

        zoom = scaling(size.width / scaled.width, size.height / scaled.height).computed_once()
        shown = None if batch.training else Rectangle(0.0, 0.0, *size)
        first = Warp(step.name, size, scaled, zoom.apply, known=zoom, shown=shown)
        smallest = self._smallest(size) if is_drawn else None
        first = self._with_scaling(first, params, smallest)
        shift, border = Affine(to_x=layout.left, to_y=layout.top), self._border(size, step)
        second = Warp(
            step.name, scaled, canvas, shift.apply, border, known=shift, whole_pixels=True
        )

        # Even with `fuse=False` nothing resamples between the two, where the sizes may all differ.
        batch = batch if step.fuse else batch.resolved()
        batch = batch.moved(first, scaled, self._resampling()).moved(second, canvas, "whole")
        return batch if step.fuse else batch.resolved()


class Letterbox(_Fitting):
    """Scales each image, in proportion, until it just fits a size, and pads the rest.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        anchor: Where the image goes: "center" or "top_left".
        interpolation: "bilinear", "bicubic", "nearest" or "area".
        antialias: Whether shrinking averages all the pixels that it merges, not just the nearest.
            By default it does so for the images that shrink by more than 2 along either axis.
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
    """

    _native = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        anchor: str = "center",
        interpolation: str = "bilinear",
        antialias: bool | None = None,
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        **kwargs: Any,
    ) -> None:
        border: dict[str, Any] = {"fill_mode": fill_mode, "fill_value": fill_value}
        super().__init__(height, width, interpolation, antialias, **border, **kwargs)
        self.anchor = arguments.one_of("anchor", anchor, ("center", "top_left"))

    def _resting_layout(self, size: Size) -> Rectangle:
        layout = super()._resting_layout(size)
        if self.anchor == "top_left":
            return layout
        top, left = centred(layout.height, self.height), centred(layout.width, self.width)
        return layout._replace(top=top, left=left)


class RandomScaleJitter(_Fitting):
    """Scales each image by a random factor, and then crops or pads it to a size.

    This is the large-scale jitter of detectors. An image that comes out larger is cropped at a
    random place, and a smaller one is padded at the bottom and right. At inference the scale is 1.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        scale: The factor, where 1 makes the image just fit: a `(low, high)` pair or a `Choice`.
        interpolation: "bilinear", "bicubic", "nearest" or "area".
        antialias: Whether shrinking averages all the pixels that it merges, not just the nearest.
            By default it does so for the images that shrink by more than 2 along either axis.
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image gets a random scale rather than 1.
    """

    _native = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        scale: RangeLike = (0.1, 2),
        interpolation: str = "bilinear",
        antialias: bool | None = None,
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        border: dict[str, Any] = {"fill_mode": fill_mode, "fill_value": fill_value}
        super().__init__(height, width, interpolation, antialias, p=p, **border, **kwargs)
        self.scale = as_range("scale", scale, single="refused", low=0.01, high=100)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        scale = rectangles.look_up(rng.bits(), rectangles.levels(self.scale))
        height, width = self._fitted(size, scale)
        top = rng.integers(0.0, ops.maximum(height - self.height, 0.0))
        left = rng.integers(0.0, ops.maximum(width - self.width, 0.0))
        return Rectangle(top, left, height, width)._asdict()

    def inference_parameters(self, size: Size) -> Parameters:
        return self._resting_layout(size)._asdict()

    def _smallest(self, size: Size) -> Size:
        return self._fitted(size, min(ends(self.scale)[0], 1.0))  # skipped images get 1

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return super().from_config({"antialias": False, **config})  # as before it had the argument
