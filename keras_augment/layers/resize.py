"""Resizing, of whole images or of a random window."""

import operator
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.geometric import AffineLayer
from keras_augment.engine.geometry.maps import Affine, scaling
from keras_augment.engine.geometry.warps import Filter, Rectangle, Shrinking, Size, Warp, Window
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, ends
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles

_ATTEMPTS = 10  # at a window that fits, as in torchvision
_ANTIALIASED = {"bilinear": "antialias", "bicubic": "antialiased bicubic", "area": "area"}
_FILTERS = {"bilinear": "triangle", "bicubic": "cubic", "area": "area"}


def rounded_side(length: Tensor) -> Tensor:
    """Rounded, and at least 1."""
    return ops.maximum(ops.floor(length + 0.5), 1.0)


class Resizing(AffineLayer):
    """The base of layers that scale an image, or a window of it, to another size."""

    def __init__(self, interpolation: str, antialias: bool | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.interpolation = arguments.one_of(
            "interpolation", interpolation, ("bilinear", "nearest", "area", "bicubic")
        )
        self.antialias = arguments.optional_flag("antialias", antialias)
        if antialias and interpolation == "nearest":
            raise arguments.refuse("antialias", antialias, "False for nearest interpolation")

    def _resampling(self) -> str:
        return _ANTIALIASED[self.interpolation] if self.antialias else self.interpolation

    def _with_scaling(self, warp: Warp, params: Parameters, smallest: Size | None = None) -> Warp:
        """`smallest` is the least size that any image is scaled to, if they have several."""
        steepest = Size(*map(operator.truediv, warp.source, smallest or warp.target))
        shrinking = Shrinking(ops.maximum(*warp.steps), ops.maximum(*steepest))
        is_plain = self.interpolation == "bilinear" and self.antialias is False
        if is_plain or self.interpolation == "nearest":
            return replace(warp, shrinking=shrinking)
        widens = shrinking.skips_pixels if self.antialias is None else self.antialias
        how = Filter(_FILTERS[self.interpolation], widens, steepest)
        return replace(warp, shrinking=shrinking, filter=how)

    def _stays_inside(self, size: Size) -> bool:
        return True


class Resize(Resizing):
    """Resizes images, as `tf.image.resize` does, or where it antialiases, as Pillow does.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        shorter_side: Instead of those two, the new length of the shorter side. The other side
            follows in proportion.
        longer_side: Likewise, the new length of the longer side.
        interpolation: "bilinear", "bicubic", "nearest" or "area".
        antialias: Whether shrinking averages all the pixels that it merges, not just the nearest.
            By default it does so for the images that shrink by more than 2 along either axis.

    Interpolation:
        This holds for every layer that resizes. Plain interpolation reads only the pixels beside
        each new one. If an image shrinks by more than 2, that skips pixels, and fine texture turns
        into false patterns, which is why such images are filtered by default. Nearest interpolation
        is never filtered. Nor is the zoom of `ka.RandomAffine`.

        - `antialias=False` gives the pixels of `tf.image.resize` and OpenCV.
        - `antialias=True` gives those of `tf.image.resize` with that argument, and of Pillow.
        - "bicubic" with `antialias=True` is Pillow's, on which most pretrained models were trained.
          With `antialias=False` it is that of `tf.image`, but for the clipping. "area" is that of
          `tf.image` too.

        Bicubic overshoots at sharp edges. Where the value range is known, the result is clipped to
        it after each axis, as Pillow does. That also cuts off any input from outside the range.
        Maps have no range, so they are resized bilinearly instead.

    In an export:
        A resize is written as the runtime's own operation wherever that gives the same pixels.

        - On TensorFlow, bilinear is `ResizeBilinear` and nearest is `ResizeNearestNeighbor`. In a
          SavedModel, bicubic is `ScaleAndTranslate`, which runs only in TensorFlow and on a CPU. So
          export straight to LiteRT or ONNX, rather than convert a SavedModel.
        - In ONNX from torch, bilinear and antialiased bicubic are `Resize`. The latter needs opset
          18.
        - All else is written as gathers, which every runtime has. That includes masks, maps, and
          everything on JAX, since XLA has no operation for resizing.

        By default, gathers also serve where an image shrinks by more than 2, or may do so since its
        size is open. On torch, an open batch size counts too. `antialias=False` keeps the runtime's
        operation there.
    """

    _native = True

    def __init__(
        self,
        height: int | None = None,
        width: int | None = None,
        *,
        shorter_side: int | None = None,
        longer_side: int | None = None,
        interpolation: str = "bilinear",
        antialias: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation, antialias, **kwargs)
        ways = sum(given is not None for given in (height, shorter_side, longer_side))
        if ways != 1 or (height is None) != (width is None):
            shown = map(arguments.describe, (height, width, shorter_side, longer_side))
            raise ValueError(
                "Pass either `height` and `width`, or `shorter_side`, or `longer_side`. Received: "
                "height={}, width={}, shorter_side={}, longer_side={}".format(*shown)
            )
        self.height = arguments.optional_integer("height", height, 1)
        self.width = arguments.optional_integer("width", width, 1)
        self.shorter_side = arguments.optional_integer("shorter_side", shorter_side, 1)
        self.longer_side = arguments.optional_integer("longer_side", longer_side, 1)

    def output_size(self, size: Size) -> tuple[Tensor, Tensor]:
        if self.height is not None:
            return self.height, self.width
        before = ops.minimum(*size) if self.shorter_side else ops.maximum(*size)
        after = self.shorter_side or self.longer_side
        return rounded_side(size.height * after / before), rounded_side(size.width * after / before)

    def _affine(self, params: Parameters, size: Size) -> Affine:
        height, width = self.output_size(size)
        return scaling(size.width / width, size.height / height)

    def _shown(self, size: Size) -> Rectangle:
        return Rectangle(0.0, 0.0, *size)


class FixedResizing(Resizing):
    """The base of resizing layers whose output has one size, whatever the input's."""

    def __init__(
        self, height: int, width: int, interpolation: str, antialias: bool | None, **kwargs: Any
    ) -> None:
        super().__init__(interpolation, antialias, **kwargs)
        self.height = arguments.integer("height", height, 1)
        self.width = arguments.integer("width", width, 1)

    def output_size(self, size: Size) -> tuple[Tensor, Tensor]:
        return self.height, self.width


class WindowResizing(FixedResizing):
    """The base of layers that draw a window, and scale it to a fixed size."""

    def inference_parameters(self, size: Size) -> Parameters:
        shown = self._shown(size)
        assert shown, "A subclass must say which window it takes at inference."
        return shown._asdict()

    def _affine(self, params: Parameters, size: Size) -> Affine:
        across, down = params["width"] / self.width, params["height"] / self.height
        return scaling(across, down, params["left"], params["top"])

    def _window(self, params: Parameters) -> Window:
        left, top = params["left"], params["top"]
        return left, top, left + params["width"] - 1, top + params["height"] - 1


class RandomResizedCrop(WindowResizing):
    """Cuts a window of random size and place, and resizes it. At inference it takes the centre.

    The window is set by `area` and `aspect`, or by `side`.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        area: The window's fraction of the image. Defaults to (0.08, 1).
        aspect: Its width over its height, drawn log-uniformly. Defaults to (3/4, 4/3). If none of
            ten windows fits into the image, the largest one with an allowed aspect is taken.
        side: Instead of those two, the window's fraction of each side.
        per_axis: Whether `side` is drawn separately for the height and the width.
        center_fraction: How large the centre window is. At 1 it is the largest window that has the
            output's shape, or under `side`, the whole image.
        interpolation: "bilinear", "bicubic", "nearest" or "area".
        antialias: Whether shrinking averages all the pixels that it merges, not just the nearest.
            By default it does so for the images that shrink by more than 2 along either axis.
        p: The chance that an image gets a random window rather than the centre one.
    """

    _native = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        area: RangeLike | None = None,
        aspect: RangeLike | None = None,
        side: RangeLike | None = None,
        per_axis: bool = False,
        center_fraction: float = 0.875,
        interpolation: str = "bilinear",
        antialias: bool | None = None,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, interpolation, antialias, p=p, **kwargs)
        if side is not None and (area is not None or aspect is not None):
            raise arguments.refuse("side", side, "left out when `area` or `aspect` is given")
        self.per_axis = arguments.flag("per_axis", per_axis)
        if per_axis and side is None:
            raise arguments.refuse("per_axis", per_axis, "False unless `side` is given")
        area, aspect = (
            (0.08, 1) if area is None else area,
            (3 / 4, 4 / 3) if aspect is None else aspect,
        )
        self.area = as_range("area", area, single="exact", low=1e-6, high=1)
        self.aspect = as_range("aspect", aspect, single="exact", low=0.01, high=100)
        self.side = (
            None if side is None else as_range("side", side, single="exact", low=0.001, high=1)
        )
        self.center_fraction = arguments.number("center_fraction", center_fraction, 0.001, 1)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        if self.side is None:
            height, width = self._draw_by_area(rng, size)
        else:
            table, bits = rectangles.levels(self.side), rng.bits()
            height = ops.round(rectangles.look_up(bits, table) * size.height)
            width = ops.round(
                rectangles.look_up(rng.bits() if self.per_axis else bits, table) * size.width
            )
        return rectangles.place(rng, size, ops.maximum(height, 1.0), ops.maximum(width, 1.0))

    def _draw_by_area(self, rng: Rng, size: Size) -> tuple[Tensor, Tensor]:
        sides = rectangles.draw_sides(rng, size, self.area, self.aspect, (_ATTEMPTS,))
        heights, widths = (ops.barrier(ops.round(length)) for length in sides)
        first = rectangles.first_of((heights <= size.height) & (widths <= size.width))
        missed = 1 - ops.sum(first, axis=1)
        narrowest, widest = ends(self.aspect)
        height = ops.minimum(size.height, ops.floor(size.width / narrowest + 0.5))
        width = ops.minimum(size.width, ops.floor(size.height * widest + 0.5))
        return (
            ops.sum(first * heights, axis=1) + missed * height,
            ops.sum(first * widths, axis=1) + missed * width,
        )

    def _shown(self, size: Size) -> Rectangle:
        height, width = size
        if self.side is None:
            height = ops.minimum(size.height, size.width * self.height / self.width)
            width = ops.minimum(size.width, size.height * self.width / self.height)
        height, width = (rounded_side(length * self.center_fraction) for length in (height, width))
        top, left = ops.floor((size.height - height) / 2), ops.floor((size.width - width) / 2)
        return Rectangle(top, left, height, width)
