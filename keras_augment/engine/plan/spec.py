"""What is known about a batch before it runs. Layers check their input against it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

from keras_augment.backend import Unknown
from keras_augment.targets.base import Target
from keras_augment.targets.table import Kinds, among
from keras_augment.targets.value_range import ValueRange, show_range

ANY_HEIGHT, ANY_WIDTH = Unknown("height"), Unknown("width")


@dataclass(frozen=True)
class Spec:
    """The size, values and targets of a batch.

    The default is input that is not known yet, for the checks made at construction.
    """

    height: int | Unknown = ANY_HEIGHT
    width: int | Unknown = ANY_WIDTH
    channels: int | None = None
    dtype: str | None = None  # of the input
    value_range: ValueRange | None = None
    range_stated: bool = False  # rather than taken from the dtype
    range_lost_to: str | None = None  # the layer after which values have no range
    range_restatable: bool = True  # whether a later layer may be told the range
    kinds: Kinds = field(default_factory=dict)  # of the arrays present, by name
    snapshots: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)  # their shapes
    box_multiple: int = 1  # object slots for each slot of the input
    training: bool = True  # False only where the call is known to be at inference
    view: str = ""  # the one that is being made, where the pipeline has `Views`

    @classmethod
    def of_shape(cls, height: int | None, width: int | None, channels: int | None) -> "Spec":
        return cls(height or ANY_HEIGHT, width or ANY_WIDTH, channels)

    @property
    def shape(self) -> tuple[int | None, ...]:
        sides = (None if isinstance(s, Unknown) else s for s in (self.height, self.width))
        return (*sides, self.channels)

    @property
    def has_fixed_size(self) -> bool:
        return None not in self.shape[:2]

    @property
    def needs_targets(self) -> bool:
        """Whether a layer that works on targets has to insist on them."""
        return self.dtype is not None and self.training

    @property
    def targets(self) -> list[Target]:
        return among(self.kinds, self.kinds)

    @property
    def objects(self) -> list[Target]:
        """The targets that have a slot for each object."""
        return [target for target in self.targets if target.per_object]

    def with_target(self, target: Target) -> "Spec":
        return replace(self, kinds={**self.kinds, target.key: target})

    def with_range(self, value_range: ValueRange) -> "Spec":
        return replace(self, value_range=value_range, range_stated=True, range_lost_to=None)

    def without_range(self, layer: str, *, restatable: bool = False) -> "Spec":
        lost = replace(self, value_range=None, range_stated=False, range_lost_to=layer)
        return replace(lost, range_restatable=restatable)

    def declare(self, value_range: ValueRange | None, layer: str) -> "Spec":
        """Takes in the `value_range` that a layer was given."""
        if value_range is None:
            return self
        if not self.range_restatable:
            self.require_range(layer)
        if self.range_stated and self.value_range != value_range:
            raise ValueError(
                f"{layer} has value_range={show_range(value_range)}, but the images that reach it "
                f"span {show_range(self.value_range)}. Give `value_range` once, to the Pipeline."
            )
        of_dtype = None if self.range_stated else self.value_range
        if of_dtype and not 1 < value_range[1] < 2 * of_dtype[1]:
            raise ValueError(
                f"{layer} has value_range={show_range(value_range)}, but its input is "
                f"{self.dtype}. `value_range` describes the input: leave it out, and add "
                f"ka.Rescale(to={show_range(value_range)}) to change the range."
            )
        return self.with_range(value_range)

    def require_range(self, layer: str) -> None:
        if self.range_lost_to:
            raise ValueError(
                f"{layer} needs a value range, but it comes after {self.range_lost_to}, whose "
                f"output has none. Move it before {self.range_lost_to}."
            )
        if self.value_range is None and self.dtype is not None:
            raise ValueError(
                f"{layer} needs the value range of its {self.dtype} input. Pass "
                "value_range=(0, 255) or value_range=(0, 1), whichever your images use, to the "
                "Pipeline or to a lone layer. uint8 images need none, but a keras.Input turns "
                'them into floats unless it has dtype="uint8", and so does each of our layers '
                "unless they stand in one Pipeline."
            )

    def require_fill(self, layer: str, fill: tuple[float | Fraction, ...]) -> None:
        self.require_per_channel(layer, "fill_value", fill)
        if isinstance(fill[0], Fraction):
            self.require_range(layer)

    def require_rgb(self, layer: str) -> None:
        if self.channels not in (None, 3):
            raise ValueError(
                f"{layer} needs RGB images, but its input has {self.channels} channel(s). Remove "
                "the layer, or convert the images: a source does so when given channels=3."
            )

    def require_gray_or_rgb(self, layer: str) -> None:
        if self.channels != 1:
            self.require_rgb(layer)

    def require_per_channel(self, layer: str, name: str, values: tuple[object, ...]) -> None:
        if len(values) > 1 and self.channels not in (None, len(values)):
            raise ValueError(
                f"{layer} has {len(values)} values in `{name}`, but its input has "
                f"{self.channels} channel(s). Pass one number, or one per channel."
            )
