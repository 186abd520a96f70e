"""Brightness, contrast, saturation and hue, as `tf.image` defines them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.geometry.warps import Size, per_image
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.pixels import channel_means, planes
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange

_TINY = 1e-9  # stands in for the chroma of gray pixels
_FAR = 1e20  # a limit that no value reaches


# Red, green and blue, each with a channel axis. XLA keeps work on these in one pass, while it
# would store each result that has all three and is then taken apart.
Planes = Sequence[Tensor]


def _extremes(rgb: Planes) -> tuple[Tensor, Tensor]:
    """Each pixel's value, which is its largest channel, and its chroma."""
    red, green, blue = rgb
    value = ops.maximum(ops.maximum(red, green), blue)
    return value, value - ops.minimum(ops.minimum(red, green), blue)


def _saturation_factor(rgb: Planes, scale: Tensor, black: Tensor) -> Tensor:
    """With hue and value fixed, each channel's distance from the value scales with saturation."""
    value, chroma = _extremes(rgb)
    return ops.minimum(scale, ops.maximum(value - black, 0.0) / ops.maximum(chroma, _TINY))


def _level(low: float, high: float) -> float:
    """A chroma below this gets only part of a shift, or rounding errors would become colours."""
    return (high - low) / 255


def _hue_turned(rgb: Planes, shift: Tensor, factor: Tensor = 1.0) -> Planes:
    """It also scales the saturation by `factor`, which costs next to nothing here."""
    (red, green, blue), (value, chroma) = rgb, _extremes(rgb)
    not_red = ops.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    # Hues are measured in units in which a sixth of a turn is the chroma, so nothing is divided.
    hue = ops.where(value == red, green - blue, not_red) + 6 * shift * chroma
    hue = hue + ops.where(hue < 0, 6 * chroma, ops.where(hue > 6 * chroma, -6 * chroma, 0.0))
    # A channel is full within a sixth of a turn of its own hue, and least beyond two sixths.
    lacking = (
        2 * chroma - ops.abs(hue - 3 * chroma),
        ops.abs(hue - 2 * chroma) - chroma,
        ops.abs(hue - 4 * chroma) - chroma,
    )
    return [value - ops.clip(amount, 0.0, chroma) * factor for amount in lacking]


def _joined(rgb: Planes) -> Tensor:
    return ops.barrier(ops.concatenate(list(rgb), axis=3))


def _brightening(
    scale: Tensor | None, shift: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    """The gain and the offset that scale values about black, and then shift them."""
    offset = shift * (high - low)
    return (1.0, offset) if scale is None else (scale, offset + low * (1 - scale))


def _slots(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether a jitter's brightness precedes its contrast, and the slots of saturation and hue.

    Saturation and hue commute, so three slots hold them in every order: one before the other two
    changes, one between those, and one after them.
    """
    brightness, contrast, *others = (places[:, i] for i in range(4))
    saturation, hue = (
        ops.cast(brightness < place, "int32") + ops.cast(contrast < place, "int32")
        for place in others
    )
    return brightness < contrast, saturation, hue


class RandomBrightness(ColorLayer):
    """Adds one amount to every value of an image, or multiplies them by one factor, or does both.

    Args:
        shift: The amount, as a fraction of the value range: a number for plus or minus that, a
            `(low, high)` pair or a `Choice`. This is the brightness of `tf.image`.
        scale: The factor, where 0 gives black and 1 changes nothing: a `(low, high)` pair or a
            `Choice`. This is the brightness of Pillow and torchvision.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    _native = True
    _pointwise = True

    def __init__(
        self,
        *,
        shift: RangeLike | None = None,
        scale: RangeLike | None = None,
        clip: bool = True,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        if shift is None and scale is None:
            raise TypeError("RandomBrightness needs `shift` or `scale`, such as shift=0.2.")
        shift = 0 if shift is None else shift
        self.shift = as_range("shift", shift, single="plus_minus", low=-1, high=1)
        self.scale = None if scale is None else as_range("scale", scale, single="refused", low=0)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        shift = {"shift": rng.sample(self.shift)}
        return {**shift, "scale": rng.sample(self.scale)} if self.scale else shift

    def _brightening(self, params: Parameters, low: float, high: float) -> tuple[Tensor, Tensor]:
        return _brightening(params["scale"] if self.scale else None, params["shift"], low, high)

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        gain, offset = self._brightening(params, *value_range)
        return images * gain + offset

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        gain, offset = self._brightening(params, colors.low, colors.high)
        return [colors.linear(gain=gain, offset=offset)]


class ScalingLayer(ColorLayer):
    """A colour layer that draws one factor per image."""

    def __init__(
        self, *, scale: RangeLike, clip: bool = True, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        self.scale = as_range("scale", scale, single="refused", low=0)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"scale": rng.sample(self.scale)}


class RandomContrast(ScalingLayer):
    """Scales each channel about its mean, as `tf.image` does.

    Args:
        scale: The factor, where 1 changes nothing: a `(low, high)` pair or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    _native = True
    needs_range = False

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        images = ops.barrier(images)
        means = channel_means(images)
        return (images - means) * params["scale"] + means

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.contrast(params["scale"])]


class RandomSaturation(ColorLayer):
    """Scales the HSV saturation of RGB images, or adds to it, or does both.

    Gray pixels have no hue, so they stay gray.

    Args:
        scale: The factor, where 0 gives gray and 1 changes nothing: a `(low, high)` pair or a
            `Choice`.
        shift: The amount that is then added, where saturation runs from 0 to 1: a number for plus
            or minus that, a `(low, high)` pair or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    _native = True
    needs_rgb = True

    def __init__(
        self,
        *,
        scale: RangeLike | None = None,
        shift: RangeLike | None = None,
        clip: bool = True,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        if scale is None and shift is None:
            raise TypeError("RandomSaturation needs `scale` or `shift`, such as scale=(0.5, 1.5).")
        self.scale = as_range("scale", (1, 1) if scale is None else scale, single="refused", low=0)
        self.shift = (
            None if shift is None else as_range("shift", shift, single="plus_minus", low=-1, high=1)
        )

    def draw(self, rng: Rng, size: Size) -> Parameters:
        scale = {"scale": rng.sample(self.scale)}
        return {**scale, "shift": rng.sample(self.shift)} if self.shift else scale

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        rgb, scale, (low, high) = planes(images), params["scale"], value_range
        value, chroma = _extremes(rgb)
        if self.shift:
            per_saturation = ops.maximum(value - low, 0.0) / ops.maximum(chroma, _level(low, high))
            scale = ops.maximum(scale + params["shift"] * per_saturation, 0.0)
        return ops.barrier(value - (value - images) * _saturation_factor(rgb, scale, low))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        faintest = _level(colors.low, colors.high)
        return [colors.saturate(params["scale"], params.get("shift", 0.0), faintest)]


class RandomHue(ColorLayer):
    """Turns the HSV hue of RGB images.

    Args:
        shift: In turns of the colour wheel, up to 0.5: a number for plus or minus that, a
            `(low, high)` pair or a `Choice`.
        clip: Whether to clip the result to the value range.
        p: The chance that an image is changed.
    """

    _native = True
    needs_rgb = True
    needs_range = False

    def __init__(
        self, *, shift: RangeLike, clip: bool = True, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(clip=clip, p=p, **kwargs)
        self.shift = as_range("shift", shift, single="plus_minus", low=-0.5, high=0.5)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"shift": rng.sample(self.shift)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        return _joined(_hue_turned(planes(images), params["shift"]))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [colors.turn_hue(params["shift"])]


class RandomColorJitter(ColorLayer):
    """Changes brightness, contrast, saturation and hue, in a random order for each image.

    Each is the change that the layer of its name makes, and is clipped. Give at least one.

    Args:
        brightness_shift: As `shift` of `RandomBrightness`.
        brightness_scale: As `scale` of `RandomBrightness`.
        contrast_scale: As `scale` of `RandomContrast`.
        saturation_scale: As `scale` of `RandomSaturation`.
        hue_shift: As `shift` of `RandomHue`.
        p: The chance that an image is changed.
    """

    _native = True
    _fixed_clip = True

    def __init__(
        self,
        *,
        brightness_shift: RangeLike = 0,
        brightness_scale: RangeLike = (1, 1),
        contrast_scale: RangeLike = (1, 1),
        saturation_scale: RangeLike = (1, 1),
        hue_shift: RangeLike = 0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(p=p, **kwargs)
        self.brightness_shift = as_range(
            "brightness_shift", brightness_shift, single="plus_minus", low=-1, high=1
        )
        self.brightness_scale = as_range(
            "brightness_scale", brightness_scale, single="refused", low=0
        )
        self.contrast_scale = as_range("contrast_scale", contrast_scale, single="refused", low=0)
        self.saturation_scale = as_range(
            "saturation_scale", saturation_scale, single="refused", low=0
        )
        self.hue_shift = as_range("hue_shift", hue_shift, single="plus_minus", low=-0.5, high=0.5)
        self.needs_rgb = (self.saturation_scale, self.hue_shift) != ((1, 1), (0, 0))
        others = self.brightness_shift, self.brightness_scale, self.contrast_scale
        if not self.needs_rgb and others == ((0, 0), (1, 1), (1, 1)):
            raise ValueError(
                "RandomColorJitter would change nothing. Pass `brightness_shift`, "
                "`brightness_scale`, `contrast_scale`, `saturation_scale` or `hue_shift`."
            )

    def draw(self, rng: Rng, size: Size) -> Parameters:
        names = ("brightness_shift", "contrast_scale", "saturation_scale", "hue_shift")
        params = {name: rng.sample(getattr(self, name)) for name in names}
        params["places"] = rng.order(4)
        if self.brightness_scale != (1, 1):  # drawn last, so that released keys keep their draws
            params["brightness_scale"] = rng.sample(self.brightness_scale)
        return params

    def _brightening(self, params: Parameters, low: float, high: float) -> tuple[Tensor, Tensor]:
        return _brightening(params.get("brightness_scale"), params["brightness_shift"], low, high)

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        first, saturation_slot, hue_slot = (per_image(each, 4) for each in _slots(params["places"]))
        low, high = value_range
        gain, lift = self._brightening(params, low, high)

        def drawn(is_turn: Tensor, amount: Tensor, neutral: float) -> Tensor:
            return ops.barrier(ops.where(is_turn, ops.cast(amount, "float32"), neutral))

        def in_slot(parts: Planes, slot: int, gate: Tensor = True) -> Planes:
            if not self.needs_rgb:
                return parts
            saturates, turns = (saturation_slot == slot) & gate, (hue_slot == slot) & gate
            scale = drawn(saturates, params["saturation_scale"], 1.0)
            factor = _saturation_factor(parts, scale, drawn(saturates, low, -_FAR))
            turned = _hue_turned(parts, drawn(turns, params["hue_shift"], 0.0), factor)
            return list(map(ops.barrier, turned))

        def brightened(parts: Planes, gate: Tensor) -> Planes:
            scale, offset = drawn(gate, gain, 1.0), drawn(gate, lift, 0.0)
            limits = drawn(gate, low, -_FAR), drawn(gate, high, _FAR)
            return [ops.clip(part * scale + offset, *limits) for part in parts]

        # Each side of the contrast has room for the brightness and the middle slot, which get
        # neutral amounts on the other side. So the pixels wait for one mean only.
        apart: Callable[[Tensor], Planes] = planes if self.needs_rgb else lambda x: [x]
        images = _joined(in_slot(brightened(in_slot(apart(images), 0), first), 1, first))
        means = channel_means(images)
        images = ops.clip((images - means) * params["contrast_scale"] + means, low, high)
        return _joined(in_slot(brightened(in_slot(apart(images), 1, ~first), ~first), 2))

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        first, saturation_slot, hue_slot = _slots(params["places"])
        gain, lift = self._brightening(params, colors.low, colors.high)
        brighten = colors.linear(gain=gain, offset=lift)
        contrast = colors.contrast(params["contrast_scale"])
        before, after = brighten.only(first), brighten.only(~first)
        if not self.needs_rgb:
            return [before, contrast, after]
        scale, shift = params["saturation_scale"], params["hue_shift"]

        loose = replace(colors, clip=False)  # they keep values in range, if those were

        def in_slot(slot: int, gate: Tensor | None = None) -> list[Instruction]:
            saturate = loose.saturate(scale).only(saturation_slot == slot)
            turn_hue = loose.turn_hue(shift).only(hue_slot == slot)
            return [saturate.only(gate), turn_hue.only(gate)]

        return [
            *in_slot(0),
            before,
            *in_slot(1, first),  # the middle slot lies on the same side of contrast as brightness
            contrast,
            *in_slot(1, ~first),
            after,
            *in_slot(2),
        ]
