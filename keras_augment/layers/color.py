"""Brightness, contrast, saturation and hue, as `tf.image` defines them."""

from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine.batch import Parameters
from keras_augment.engine.color import ColorLayer
from keras_augment.engine.geometry import Size
from keras_augment.engine.keys import Rng
from keras_augment.engine.ranges import RangeLike, as_range
from keras_augment.engine.spec import ValueRange
from keras_augment.layers.pixels import channel_means, planes

_TINY = 1e-9  # stands in for the chroma of gray pixels


def _extremes(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's value, which is its largest channel, and its chroma."""
    red, green, blue = planes(images)
    value = ops.maximum(ops.maximum(red, green), blue)
    return value, value - ops.minimum(ops.minimum(red, green), blue)


class RandomBrightness(ColorLayer):
    """Adds one amount to every value of an image.

    Args:
        shift: The amount, as a fraction of the value range: a number for plus or minus that, a
            `(low, high)` pair or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    def __init__(
        self, *, shift: RangeLike, clip: bool = True, p: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        self.shift = as_range("shift", shift, single="plus_minus", low=-1, high=1)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"shift": rng.sample(self.shift)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return images + params["shift"] * (value_range[1] - value_range[0])


class ScalingLayer(ColorLayer):
    """A colour layer that draws one factor per image."""

    def __init__(
        self, *, scale: RangeLike, clip: bool = True, p: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        self.scale = as_range("scale", scale, single="refused", low=0)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"scale": rng.sample(self.scale)}


class RandomContrast(ScalingLayer):
    """Scales each channel about its mean.

    Args:
        scale: The factor, where 1 changes nothing: a `(low, high)` pair or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    needs_range = False

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        images = ops.barrier(images)
        means = channel_means(images)
        return (images - means) * params["scale"] + means


class RandomSaturation(ScalingLayer):
    """Scales the HSV saturation of RGB images.

    Args:
        scale: The factor, where 0 gives gray and 1 changes nothing: a `(low, high)` pair or a
            `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    needs_rgb = True

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        # With hue and value fixed, each channel's distance from the value scales with saturation.
        value, chroma = _extremes(images)
        fullest = ops.maximum(value - value_range[0], 0.0) / ops.maximum(chroma, _TINY)
        return ops.barrier(value - (value - images) * ops.minimum(params["scale"], fullest))


class RandomHue(ColorLayer):
    """Turns the HSV hue of RGB images.

    Args:
        shift: In turns of the colour wheel, up to 0.5: a number for plus or minus that, a
            `(low, high)` pair or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    needs_rgb = True
    needs_range = False

    def __init__(
        self, *, shift: RangeLike, clip: bool = True, p: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        self.shift = as_range("shift", shift, single="plus_minus", low=-0.5, high=0.5)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"shift": rng.sample(self.shift)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        red, green, blue = planes(images)
        value, chroma = _extremes(images)
        not_red = ops.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        sixths = ops.where(value == red, green - blue, not_red) / ops.maximum(chroma, _TINY)
        # A channel is full within a sixth of a turn of its own hue, and empty beyond two sixths.
        offset = sixths + 6 * params["shift"] - 2 * ops.arange(3, "float32")
        distance = ops.abs(offset - 6 * ops.floor(offset / 6 + 0.5))
        return value - chroma * ops.clip(distance - 1, 0.0, 1.0)
