"""The operations that policies choose from. One pass applies another to each image of a batch."""

from dataclasses import dataclass

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry import Map, Size, per_image
from keras_augment.engine.spec import ValueRange
from keras_augment.layers.affine import RADIANS
from keras_augment.layers.filters import smoothed
from keras_augment.layers.histogram import equalized, stretched
from keras_augment.layers.pixels import image_means, luma
from keras_augment.layers.tone import posterized, solarized

GEOMETRIC = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
ENHANCING = ("brightness", "color", "contrast", "sharpness")
CURVES = ("autocontrast", "equalize", "posterize", "solarize")
ALL = ("identity", *GEOMETRIC, *ENHANCING, *CURVES)


@dataclass(frozen=True)
class Limits:
    """What the operations do at magnitude 1."""

    degrees: float
    shear: float
    shift: float  # a fraction of the side, or above 1, pixels
    enhancement: float
    bits: tuple[int, int]  # that posterizing keeps at magnitude 0 and at 1


@dataclass(frozen=True)
class Round:
    """Image i gets `names[index[i]]`, or nothing if its index is -1."""

    names: tuple[str, ...]
    limits: Limits
    index: Tensor
    magnitude: Tensor  # from -1 to 1; operations with no direction ignore the sign

    def offers(self, names: tuple[str, ...]) -> bool:
        return bool(set(names) & set(self.names))

    def _takes(self, name: str, rank: int) -> Tensor:
        number = self.names.index(name) if name in self.names else -2
        return per_image(self.index == number, rank)

    def _amount(self, name: str, rank: int) -> Tensor:
        return ops.where(self._takes(name, rank), per_image(self.magnitude, rank), 0.0)

    def to_input(self, size: Size) -> Map:
        """One affine map for all the geometric operations, about the centre."""
        limits, angle = self.limits, self._amount("rotate", 3) * (self.limits.degrees * RADIANS)
        cos, sin = ops.barrier(ops.cos(angle)), ops.sin(angle)
        x_per_y = ops.barrier(-sin - self._amount("shear_x", 3) * limits.shear)
        y_per_x = ops.barrier(sin - self._amount("shear_y", 3) * limits.shear)
        shift_x, shift_y = (
            ops.barrier(
                ops.round(
                    self._amount(name, 3) * (limits.shift * (side if limits.shift <= 1 else 1))
                )
            )
            for name, side in (("translate_x", size.width), ("translate_y", size.height))
        )
        centre_x, centre_y = (size.width - 1) / 2, (size.height - 1) / 2

        def to_input(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            x, y = x - centre_x - shift_x, y - centre_y - shift_y
            return cos * x + x_per_y * y + centre_x, y_per_x * x + cos * y + centre_y

        return to_input

    def adjust(self, images: Tensor, value_range: ValueRange) -> Tensor:
        images = result = ops.barrier(images)
        strength, (most, fewest) = per_image(ops.abs(self.magnitude), 4), self.limits.bits
        if self.offers(ENHANCING):  # each scales the image's difference from a plainer one
            plain: Tensor = value_range[0]
            for name, make in (
                ("color", luma),
                ("contrast", lambda images: image_means(luma(images))),
                ("sharpness", smoothed),
            ):
                if name in self.names:
                    plain = ops.where(ops.barrier(self._takes(name, 4)), make(images), plain)
            change = sum(self._amount(name, 4) for name in ENHANCING) * self.limits.enhancement
            result = images + (images - plain) * ops.barrier(change)
        curves = {
            "autocontrast": lambda: stretched(images, value_range),
            "equalize": lambda: equalized(images, value_range),
            "posterize": lambda: posterized(
                images, most - ops.round(strength * (most - fewest)), value_range
            ),
            "solarize": lambda: solarized(images, 1 - strength, value_range),
        }
        for name, curve in curves.items():
            if name in self.names:
                result = ops.where(ops.barrier(self._takes(name, 4)), curve(), result)
        changed = ops.barrier(per_image(self.index >= 0, 4))
        return ops.barrier(ops.where(changed, ops.clip(result, *value_range), images))
