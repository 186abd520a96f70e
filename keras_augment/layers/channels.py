"""Layers that recombine channels: grayscale, shuffling and edges."""

from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer, SwitchLayer
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.layers.pixels import luma, neighbours
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange


class Grayscale(ColorLayer):
    """Converts RGB to gray, as `tf.image.rgb_to_grayscale` does. Gray images stay gray.

    Args:
        channels: How many the output has: 1, or 3 that are equal.
    """

    _native = True
    needs_range = False
    _pointwise = True
    _fixed_clip = False

    def __init__(self, *, channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = arguments.one_of("channels", channels, (1, 3))

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return ops.broadcast_to(luma(images), (*ops.shape(images)[:3], self.channels))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.gray(self.channels)]

    def _spec_after(self, spec: Spec) -> Spec:
        spec.require_gray_or_rgb("Grayscale")
        return replace(spec, channels=self.channels)


class RandomGrayscale(SwitchLayer):
    """Makes some images gray, and keeps their channels.

    Args:
        p: The chance that an image is made gray.
    """

    _native = True
    needs_range = False
    _pointwise = True

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return ops.broadcast_to(luma(images), ops.shape(images))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.colorfulness(0.0)]

    def _spec_after(self, spec: Spec) -> Spec:
        spec.require_gray_or_rgb("RandomGrayscale")
        return spec


class RandomChannelShuffle(SwitchLayer):
    """Puts each image's channels in a random order, which may be the one they have.

    Args:
        p: The chance that an image gets a random order.
    """

    _native = True
    needs_range = False
    _pointwise = True

    def _draw_for(self, batch: Batch, rng: Rng) -> Parameters:
        # Only `invert` runs without knowing the channels, and it has no use for the order.
        return {"order": rng.order(batch.spec.channels or 1)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return ops.take_each(images, params["order"], 3)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.shuffle(params["order"])]


class Sobel(ColorLayer):
    """Replaces each channel by its Sobel edges, as `tf.image.sobel_edges` finds them.

    The output has no fixed value range.

    Args:
        output: "magnitude" gives the strength of the edges. "gradients" turns each channel into
            two: the change downwards, and the change to the right.
    """

    _native = True
    needs_range = False
    _fixed_clip = False

    def __init__(self, *, output: str = "magnitude", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._gradients = (
            arguments.one_of("output", output, ("magnitude", "gradients")) == "gradients"
        )

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        above, row, below = neighbours(images, 1, axis=1)
        left, _, right = neighbours(above + 2 * row + below, 1, axis=2)
        dx = right - left
        left, middle, right = neighbours(below - above, 1, axis=2)
        dy = left + 2 * middle + right
        if self._gradients:
            *lead, channels = ops.shape(images)
            return ops.reshape(ops.stack([dy, dx], axis=-1), (*lead, 2 * channels))
        return ops.sqrt(ops.maximum(dy * dy + dx * dx, 1e-20))  # 0 has no finite gradient

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.sobel(self._gradients)]

    def _spec_after(self, spec: Spec) -> Spec:
        channels = spec.channels and spec.channels * (2 if self._gradients else 1)
        # Edges have a range that a user may know, and state to a later layer.
        return replace(spec.without_range("Sobel", restatable=True), channels=channels)
