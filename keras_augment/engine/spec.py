"""What is known about a batch before it runs. Layers check their input against it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from keras_augment.backend import Unknown

ValueRange = tuple[float, float]

# The kinds of array that lie on the pixel grid.
IMAGE = "image"  # follows geometry and colour
MASK = "mask"  # follows geometry, sampled nearest
MAP = "map"  # follows geometry, interpolated
HOLES = "holes"  # a mask of blanked pixels
SNAPSHOT = "snapshot"  # stays as it was taken
PLANES = (IMAGE, MASK, MAP, HOLES, SNAPSHOT)
INSTANCES = "instances"  # a mask for each box slot, as (slots, height, width), sampled nearest
OTHER = "other"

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
    kinds: Mapping[str, str] = field(default_factory=dict)  # of the arrays present, by name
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

    def names(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]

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

    def require_rgb(self, layer: str) -> None:
        if self.channels not in (None, 3):
            raise ValueError(
                f"{layer} needs RGB images, but its input has {self.channels} channel(s). Remove "
                "the layer, or convert the images: a source does so when given channels=3."
            )

    def require_gray_or_rgb(self, layer: str) -> None:
        if self.channels != 1:
            self.require_rgb(layer)

    def require_per_channel(self, layer: str, name: str, values: tuple[float, ...]) -> None:
        if len(values) > 1 and self.channels not in (None, len(values)):
            raise ValueError(
                f"{layer} has {len(values)} values in `{name}`, but its input has "
                f"{self.channels} channel(s). Pass one number, or one per channel."
            )


def range_of_dtype(dtype: str) -> ValueRange | None:
    return (0.0, float(np.iinfo(dtype).max)) if dtype.startswith("uint") else None


def holds_exactly(dtype: str, value: float) -> bool:
    if dtype == "bool":
        return value in (0, 1)
    if "int" in dtype:
        survives = value == int(value) == float(np.float32(value))  # fills are worked in float32
        return survives and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return dtype in ("float32", "float64") or value == 0


def show_range(value_range: ValueRange | None) -> str:
    return "no fixed range" if value_range is None else f"({value_range[0]:g}, {value_range[1]:g})"


def show_shape(shape: tuple[int | None, ...]) -> str:
    return "x".join("?" if side is None else str(side) for side in shape)
