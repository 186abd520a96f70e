"""Crops and pads: layers that only shift the frame."""

from collections.abc import Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.geometric import AffineLayer
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Rectangle, Size
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import foregrounds
from keras_augment.targets.base import Target


def centred(side: Tensor, window: Tensor) -> Tensor:
    """Where a centred window starts. An odd pixel, cut or added, goes to the bottom or right."""
    return ops.floor(ops.maximum(side - window, 0.0) / 2) - ops.floor(
        ops.maximum(window - side, 0.0) / 2
    )


def _rounded_up(side: Tensor, multiple: int) -> Tensor:
    return ops.floor((side + multiple - 0.5) / multiple) * multiple  # the half outweighs rounding


class _Shift(AffineLayer):
    """Shows a window of the input, which may reach outside it."""

    whole_pixels = True

    def _corner(self, params: Parameters, size: Size) -> tuple[Tensor, Tensor]:
        """The window's top and left."""
        raise NotImplementedError

    def _affine(self, params: Parameters, size: Size) -> Affine:
        top, left = self._corner(params, size)
        return Affine(to_x=left, to_y=top)


class _FixedSize(_Shift):
    """Shows a window of a given size, by default the centred one."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height = arguments.integer("height", height, 1)
        self.width = arguments.integer("width", width, 1)

    def output_size(self, size: Size) -> tuple[Tensor, Tensor]:
        return self.height, self.width

    def _corner(self, params: Parameters, size: Size) -> tuple[Tensor, Tensor]:
        return centred(size.height, self.height), centred(size.width, self.width)

    def _stays_inside(self, size: Size) -> bool:
        known = isinstance(size.height, float) and isinstance(size.width, float)
        return known and size.height >= self.height and size.width >= self.width

    def _shown(self, size: Size) -> Rectangle | None:
        if not self._stays_inside(size):
            return None
        corner = self._corner(self.inference_parameters(size) or {}, size)
        return Rectangle(*corner, float(self.height), float(self.width))


class RandomCrop(_FixedSize):
    """Cuts a window at a random place. At inference it cuts the centre.

    An image smaller than the window lands whole at a random place in it.

    Args:
        height: The window's height, in pixels.
        width: The window's width, in pixels.
        padding: Pixels added on each side before cropping: one number, or
            `(top and bottom, left and right)`.
        foreground: The chance that the window is put on a pixel whose class is above 0, or without
            class masks, on an object's mask or box. The other windows, and those of images that
            have no foreground, lie anywhere. Ignored classes are no foreground. Masks are searched
            as they enter the pipeline, so put this before other layers that crop or paste.
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is cropped at random rather than at its centre.

    What counts as foreground:
        The layer goes by the first of these targets that it gets. With none, it raises an error.

        - In "segmentation_masks", it is a pixel whose class is above 0 and is not ignored. 255
          counts only in a mask that has no other such class.
        - In "instance_masks" or "oriented_boxes", it is a point of an object.
        - In "bounding_boxes", it is a whole box, or a part of one that is too large.
        - In a further "mask", it is a pixel above 0.

        An even sample of 256 pixels is taken from each mask. That reads the whole mask once for all
        of a record's copies, so use many copies. They then take turns, even from a cache.
    """

    _native = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        padding: int | Sequence[int] = 0,
        foreground: float = 0.0,
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, fill_mode=fill_mode, fill_value=fill_value, p=p, **kwargs)
        self.padding = arguments.height_and_width("padding", padding, low=0)
        self.foreground = arguments.number("foreground", foreground, 0, 1)
        self._reads_targets = self.foreground > 0

    def _implied(self, spec: Spec, ignored: tuple[float, ...]) -> Target | None:
        return foregrounds.needed(spec, ignored) if self._reads_targets else None

    def _spec_after(self, spec: Spec) -> Spec:
        if self._reads_targets:
            foregrounds.require(spec)
        return super()._spec_after(spec)

    def _limits(self, size: Size) -> list[tuple[Tensor, Tensor]]:
        """The first and the last place at which the window may start, down and across."""
        limits = []
        for side, window, padding in zip(size, self.output_size(size), self.padding, strict=True):
            slack = side + 2 * padding - window
            limits.append((ops.minimum(slack, 0.0) - padding, ops.maximum(slack, 0.0) - padding))
        return limits

    def draw(self, rng: Rng, size: Size) -> Parameters:
        top, left = (rng.integers(*limits) for limits in self._limits(size))
        return {"top": top, "left": left}

    def _draw_for(self, batch: Batch, rng: Rng) -> Parameters:
        params = self.draw(rng, batch.size)
        if not self._reads_targets:
            return params
        is_wanted = rng.chance(self.foreground)
        box, is_found = foregrounds.drawn(batch, rng)
        axes = ("top", box[:, 1::2], self.height), ("left", box[:, ::2], self.width)
        for (name, ends, window), limits in zip(axes, self._limits(batch.size), strict=True):
            # Between these two, the window holds the whole box, or else lies within it.
            one, other = -ops.floor(-ends[:, 1]) - window, ops.floor(ends[:, 0])
            one, other = ops.clip(one, *limits), ops.clip(other, *limits)
            start = rng.integers(ops.minimum(one, other), ops.maximum(one, other))
            params[name] = ops.where(is_wanted & is_found, start, params[name])
        return params

    def inference_parameters(self, size: Size) -> Parameters:
        top, left = super()._corner({}, size)
        return {"top": top, "left": left}

    def _corner(self, params: Parameters, size: Size) -> tuple[Tensor, Tensor]:
        return params["top"], params["left"]

    def _stays_inside(self, size: Size) -> bool:
        return not any(self.padding) and super()._stays_inside(size)


class CenterCrop(_FixedSize):
    """Cuts the centre, or pads evenly where the image is smaller.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
    """

    _native = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, fill_mode=fill_mode, fill_value=fill_value, **kwargs)


class Crop(_FixedSize):
    """Cuts the window `[top : top + height, left : left + width]`, filling what lies outside.

    Args:
        height: The window's height, in pixels.
        width: The window's width, in pixels.
        top: The window's first row.
        left: The window's first column.
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
    """

    _native = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        top: int = 0,
        left: int = 0,
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, fill_mode=fill_mode, fill_value=fill_value, **kwargs)
        self.top = arguments.integer("top", top, 0)
        self.left = arguments.integer("left", left, 0)

    def _corner(self, params: Parameters, size: Size) -> tuple[Tensor, Tensor]:
        return float(self.top), float(self.left)

    def _stays_inside(self, size: Size) -> bool:
        return super()._stays_inside(Size(size.height - self.top, size.width - self.left))


class Pad(_Shift):
    """Adds a border: of a given width, or as much as it takes to reach a size or a multiple.

    Args:
        padding: Pixels added on each side: one number, `(top and bottom, left and right)`, or
            `((top, bottom), (left, right))`.
        to: Instead of `padding`, a `(height, width)` to pad up to. Larger sides stay as they are.
        multiple: Instead of those, a number that the output's height and width must be multiples
            of, such as a network's stride. It may also be a `(height, width)` pair.
        anchor: Where the image goes under `to` or `multiple`: "center" or "top_left".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
    """

    _native = True

    def __init__(
        self,
        padding: int | Sequence[int] | Sequence[Sequence[int]] | None = None,
        *,
        to: int | Sequence[int] | None = None,
        multiple: int | Sequence[int] | None = None,
        anchor: str = "center",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode=fill_mode, fill_value=fill_value, **kwargs)
        if sum(given is not None for given in (padding, to, multiple)) != 1:
            raise ValueError(
                "Pass either `padding` or `to` or `multiple`. "
                f"Received: padding={padding}, to={to}, multiple={multiple}"
            )
        axes: Any = padding if arguments.is_sequence(padding, 2) else [padding or 0] * 2
        self.padding = tuple(arguments.height_and_width("padding", axis, low=0) for axis in axes)
        self.to = arguments.height_and_width("to", 1 if to is None else to)
        self.multiple = arguments.height_and_width("multiple", 1 if multiple is None else multiple)
        self.anchor = arguments.one_of("anchor", anchor, ("center", "top_left"))
        if padding is not None and anchor != "center":
            raise arguments.refuse("anchor", anchor, "left out unless `to` or `multiple` is given")

    def _padded(self, size: Size) -> Size:
        return Size(*(side + sum(ends) for side, ends in zip(size, self.padding, strict=True)))

    def output_size(self, size: Size) -> tuple[Tensor, Tensor]:
        height, width = self._padded(size)
        if self.multiple != (1, 1):
            return _rounded_up(height, self.multiple[0]), _rounded_up(width, self.multiple[1])
        if self.to == (1, 1):
            return height, width
        return ops.maximum(height, float(self.to[0])), ops.maximum(width, float(self.to[1]))

    def _corner(self, params: Parameters, size: Size) -> tuple[Tensor, Tensor]:
        if self.anchor == "top_left":
            return 0.0, 0.0
        top, left = map(centred, self._padded(size), self.output_size(size))
        return top - self.padding[0][0], left - self.padding[1][0]
