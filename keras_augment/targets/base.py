"""The base class of all targets, whose defaults are those of an array that nothing changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides, Signature
from keras_augment.targets.value_range import ValueRange


class Motion(Protocol):
    """One layer's geometry, as far as coordinates need to know it."""

    @property
    def target(self) -> Sides: ...
    @property
    def linear(self) -> bool: ...
    @property
    def keeps_axes_apart(self) -> bool: ...
    def to_output(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]: ...
    def mirrors(self) -> Tensor: ...


class Cover(NamedTuple):
    """What has been pasted over an image's own objects."""

    pixels: Tensor  # true where something lies
    shares: Tensor  # of each object's mask that still show
    size: Sides


class Slots(NamedTuple):
    """What has become of the object in each slot. An unused slot is neither."""

    kept: Tensor
    dropped: Tensor


class Extents(NamedTuple):
    """Where each object's mask lies."""

    boxes: Tensor  # xyxy, which ends before it starts if the mask is empty
    had_pixels: Tensor  # whether the mask went in with any


@dataclass(frozen=True)
class Target:
    """What one key of the input holds. The methods take all arrays, and return the changed ones."""

    key: str

    is_plane: ClassVar[bool] = False  # whether it is packed as (height, width, channels)
    is_picture: ClassVar[bool] = False  # whether it comes out in the images' dtype
    is_colored: ClassVar[bool] = False  # whether colour layers change it
    is_resampled: ClassVar[bool] = False  # whether geometry moves it as pixels
    has_coordinates: ClassVar[bool] = False  # whether geometry moves it as points
    blends: ClassVar[bool] = False  # whether it is interpolated, rather than sampled nearest
    fades: ClassVar[bool] = False  # whether the mean of two images' arrays makes sense
    holds_classes: ClassVar[bool] = False  # whether it says what an image or a pixel shows
    has_layers: ClassVar[bool] = False  # whether an image that is laid over it adds channels
    is_internal: ClassVar[bool] = False  # whether no caller ever sees its arrays
    is_compact: ClassVar[bool] = False  # whether unpacking expands it, which cannot be compiled
    starts_blank: ClassVar[bool] = False  # whether a layer adds it, as zeros, if it is absent
    per_image: ClassVar[bool] = False  # whether it is one vector for a whole image or clip
    per_object: ClassVar[bool] = False  # whether it has a slot for each object
    owns_slots: ClassVar[bool] = False  # whether it says which of those slots are in use
    pads_with_zero: ClassVar[bool] = True  # False where 0 is a class, and -1 has to pad
    own_rank: ClassVar[int | None] = None  # of one image's array, if only one is allowed
    mixed_with: ClassVar[tuple[str, ...]] = ()  # the keys that a source adds for the mixers

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its arrays in a flat dict. The first is always there."""
        return (self.key,)

    def flattened(self, value: Any) -> Arrays:
        return {self.key: value}

    def nested(self, flat: Mapping[str, Tensor], given: Any) -> Any:
        """Undoes `flattened`. `given` is what the input had under the key, or None."""
        return flat[self.key]

    def is_meant(self, flat: Mapping[str, Any]) -> bool:
        """False if the user means something else by the key, which is then passed on."""
        return True

    # Checks, each of which raises an error that names the way out.

    def check(self, layout: Layout) -> None:
        """Checks that the shapes go with the images'."""

    def check_values(
        self, flat: Arrays, settings: Settings, size: Shape, value_range: ValueRange | None
    ) -> None:
        """Checks the numbers, if they can be read without waiting for a device."""

    def check_sides(self, shape: Shape, layer: str) -> None:
        """Is called if `layer` mirrors images, and nothing says what is left and right."""

    def check_mixable(self, arrays: Mapping[str, Tensor], layer: str) -> None:
        """Checks that `layer` can join the packed arrays of several images."""

    def check_padding(self, shape: Shape, *, mixes: bool, per_object: bool) -> None:
        """Checks that a source can pad arrays whose `shape` varies, with no misreading."""

    # Into the engine, and out of it.

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        return {self.key: layout.as_rows(flat[self.key], lead)}

    def settled(
        self, arrays: Arrays, masks: Callable[[], Extents] | None, settings: Settings
    ) -> Arrays:
        """Its packed arrays in their final form. `masks` finds the objects' masks, if any."""
        return {}

    def slots(self, arrays: Mapping[str, Tensor], settings: Settings) -> Slots:
        """For a target that `owns_slots`."""
        raise NotImplementedError

    def result_name(self, name: str) -> str | None:
        """The name under which a packed array comes out, if it does."""
        return None if self.is_internal else name

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        array = ops.cast(arrays[self.key], self.dtype(self.key, layout))
        return {self.key: layout.from_rows(array, lead)}

    def dtype(self, name: str, layout: Layout) -> str:
        """The dtype in which an array comes out."""
        return layout.signature.dtypes[name]

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        """The shape in which an array comes out, beside images of the shape `image`."""
        slots, *rest = layout.own(name)
        return (*layout.leading, slots and slots * layout.box_multiple, *rest)

    # Geometry and mixing, on packed arrays.

    def fill(
        self, color: tuple[float, ...], mask_value: float | None, settings: Settings
    ) -> tuple[float, ...]:
        """Picks, among a layer's fill values, the one for pixels from outside the image."""
        return (0.0,)

    def moved(self, arrays: Arrays, motion: Motion, settings: Settings) -> Arrays:
        return {}

    def as_part(self, array: Tensor, number: int, parts: int) -> Tensor:
        """One of its arrays, ready to be joined with those of other images as part `number`."""
        return array

    def joined(self, array: Tensor, parts: int) -> Tensor:
        """One of its arrays, from those of several parts side by side along the second axis."""
        return array

    def marks(self, arrays: Arrays, ignored: tuple[float, ...]) -> Tensor:
        """For a mask, whether each of the (images, height, width) pixels is foreground."""
        raise NotImplementedError

    def may_paste(self, arrays: Arrays, settings: Settings) -> Tensor | None:
        """Whether each object may be pasted onto another image. None rules out none."""
        return None

    def uncovered(self, arrays: Arrays, cover: Cover) -> Arrays:
        return {}

    # For `invert`, for stored copies and for previews.

    def as_prediction(self, signature: Signature, channels_first: bool) -> "Target":
        """The target that a model's prediction under this key is moved as."""
        return self

    def leading_axes(self, shape: Shape, size: Shape, channels_first: bool) -> int:
        """Counts a prediction's axes before an image's own. In doubt, that is one batch axis."""
        return len(shape) - self.own_rank if self.own_rank else min(len(shape) - 2, 1)

    def scaled(self, name: str, array: np.ndarray, across: float, down: float) -> np.ndarray:
        """One record's coordinates, on its image resized by these factors."""
        return array

    def has_slots(self, array: np.ndarray, count: int) -> bool:
        """Whether one record's array has a row for each of its `count` objects."""
        return self.per_object and len(array) == count

    def for_preview(self, array: np.ndarray) -> np.ndarray:
        """One record's array, in a form that every layer takes."""
        return array

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        """What a preview draws of one image's packed arrays, as fields of a `Scene`."""
        return {}


def forward(x: Tensor, y: Tensor, motion: Motion) -> tuple[Tensor, Tensor]:
    """Moves points. For targets a pixel's centre lies at 0.5, where for geometry it lies at 0."""
    x, y = motion.to_output(x - 0.5, y - 0.5)
    return x + 0.5, y + 0.5


def ones_where(marks: Tensor) -> Tensor:
    """1.0 where an array of any dtype is not zero, and 0.0 elsewhere."""
    return ops.cast(ops.cast(marks, "bool"), "float32")
