"""Layers that change the range of values: rescaling and standardization."""

from collections.abc import Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.layers.pixels import image_means
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange


class Rescale(ColorLayer):
    """Maps the value range linearly onto another, which then holds for the layers that follow.

    For example, `Rescale(to=(0, 1), value_range=(-160, 240), clip=True)` shows a window of a scan.

    Args:
        to: The new `(low, high)`.
        clip: Whether to clip the result to that. It makes `value_range` a window on values that
            reach further, as those of a CT scan do.
    """

    _native = True
    _pointwise = True

    def __init__(self, *, to: Sequence[float], clip: bool = False, **kwargs: Any) -> None:
        super().__init__(clip=clip, **kwargs)
        self.to = arguments.interval("to", to)

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        (low, high), (new_low, new_high) = value_range, self.to
        return (images - low) * ((new_high - new_low) / (high - low)) + new_low

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        gain = (self.to[1] - self.to[0]) / (colors.high - colors.low)
        after = Colors(*self.to, self.clip)
        return [after.linear(centre=colors.low, gain=gain, offset=self.to[0])]

    def _spec_after(self, spec: Spec) -> Spec:
        return super()._spec_after(spec).with_range(self.to)


class _Standardization(ColorLayer):
    """The base of layers whose output has no fixed range."""

    needs_range = False
    _standardizes = True
    _fixed_clip = False

    def __init__(self, **kwargs: Any) -> None:  # hides `clip` from the signature
        super().__init__(**kwargs)

    def _spec_after(self, spec: Spec) -> Spec:
        return spec.without_range(type(self).__name__)


class PerImageStandardization(_Standardization):
    """Gives each image mean 0 and standard deviation 1, as `tf.image` does."""

    _native = True

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        images = ops.barrier(images)
        _, height, width, channels = ops.shape(images)
        centred = images - image_means(images)
        least = 1 / ops.cast(height * width * channels, "float32")  # keeps flat images finite
        return centred * ops.barrier(
            1 / ops.sqrt(ops.maximum(image_means(centred * centred), least))
        )

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.standardize()]


class Normalize(_Standardization):
    """Computes `(images - mean) / std`.

    Args:
        mean: One number, or one per channel, in the units of the images that reach the layer.
        std: The standard deviation, given in the same way.
    """

    _native = True
    _pointwise = True

    def __init__(
        self, *, mean: float | Sequence[float], std: float | Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.mean = arguments.per_channel("mean", mean)
        self.std = arguments.per_channel("std", std)
        if min(self.std) <= 0:
            raise arguments.refuse("std", std, "above 0")

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return (images - ops.constant(self.mean)) / ops.constant(self.std)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        gain = tuple(1 / deviation for deviation in self.std)
        return [colors.linear(centre=tuple(self.mean), gain=gain)]

    def _spec_after(self, spec: Spec) -> Spec:
        spec.require_per_channel("Normalize", "mean", self.mean)
        spec.require_per_channel("Normalize", "std", self.std)
        fractions = all(0 < value < 1 for value in (*self.mean, *self.std))
        if fractions and spec.value_range and spec.value_range[1] >= 255:
            raise ValueError(
                f"Normalize has mean={self.mean} and std={self.std}, which suit values from 0 to "
                f"1, but its input goes up to {spec.value_range[1]:g}. "
                "Put ka.Rescale(to=(0, 1)) before it."
            )
        return super()._spec_after(spec)
