"""Describes how the arrays of a call are laid out, going into a pipeline and coming out of it.

In between they are packed: each has one leading axis, with a row for each image or video frame.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
from PIL import Image

from keras_augment.arguments import is_integer
from keras_augment.backend import Tensor, ops

Shape = tuple[int | None, ...]
Sides = tuple[Tensor, Tensor]  # a height and a width
Lead = tuple[Tensor, Tensor]  # the number of images or clips, and of frames in each


@dataclass(frozen=True)
class Settings:
    """The layout of a pipeline's input and output, and the rules for its targets."""

    data_format: str = "channels_last"
    output_format: str | None = None  # None for that of the input
    box_format: str = "xyxy"
    min_box_visibility: float = 0.0
    min_box_size: float = 0.0
    boxes_from_masks: bool | None = None  # None takes only those that are cut or turned
    bends: bool = False  # whether a layer's map is not affine
    keypoint_pairs: tuple[tuple[int, int], ...] = ()
    targets: tuple[tuple[str, str], ...] = ()  # the further keys that move, with their kinds
    unchanged: tuple[str, ...] = ()  # the further keys that are declared to stay as they are
    ignore_class: int = 0  # fills class masks, under a layer that has no `mask_fill_value`

    @property
    def channels_first(self) -> bool:
        return self.data_format == "channels_first"

    def for_sources(self) -> "Settings":
        """The same, in the layout that every source gives."""
        return replace(self, data_format="channels_last", box_format="xyxy")

    def for_output(self) -> "Settings":
        """The same, in the layout that comes out."""
        return replace(self, data_format=self.output_format or self.data_format)

    def for_inference(self) -> "Settings":
        """The same, less the rules that would spoil true boxes for an evaluation."""
        return replace(self, min_box_size=0.0, boxes_from_masks=self.boxes_from_masks and None)

    def for_predictions(self) -> "Settings":
        """The same, for a model's output, whose boxes and masks are each a guess of their own."""
        return replace(self.for_output().for_inference(), boxes_from_masks=False)

    def keeps_box(self, visibility: Tensor) -> Tensor:
        return (visibility > 0) & (visibility >= self.min_box_visibility - 1e-6)


@dataclass(frozen=True)
class Signature:
    """The shapes and dtypes of one call's arrays."""

    arrays: tuple[tuple[str, Shape, str], ...]

    @classmethod
    def of(cls, flat: Mapping[str, Tensor], channels_first: bool = False) -> "Signature":
        described = []
        for name, array in sorted(flat.items()):
            if getattr(array.shape, "rank", 0) is None:
                raise ValueError(
                    f"The rank of {name!r} is unknown. State it with tf.ensure_shape, or decode "
                    "with tf.io.decode_image(data, channels=3, expand_animations=False)."
                )
            # torch's tracers may give any side as a tensor or a symbol, though the number
            # of channels, like that of a box's corners, cannot change.
            sides = list(array.shape)
            fixed = -3 if channels_first and len(sides) > 3 else -1
            if len(sides) > 1 and type(sides[fixed]).__module__ == "torch":
                sides[fixed] = int(sides[fixed])
            shape = tuple(int(side) if is_integer(side) else None for side in sides)
            described.append((name, shape, keras.backend.standardize_dtype(array.dtype)))
        return cls(tuple(described))

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        return {name: shape for name, shape, _ in self.arrays}

    @functools.cached_property
    def dtypes(self) -> dict[str, str]:
        return {name: dtype for name, _, dtype in self.arrays}

    @property
    def leading(self) -> int:
        """The number of axes before an image's own: 0 for one, 1 for a batch, 2 for clips."""
        return len(self.shapes["images"]) - 3

    def plane(self, name: str, channels_first: bool) -> Shape:
        """Height, width and channels of an array on the pixel grid."""
        own = self.shapes[name][self.leading :]
        if len(own) == 2:
            return (*own, 1)
        return (*own[1:], own[0]) if channels_first else own


@dataclass(frozen=True)
class Layout:
    """All that a target needs to know to pack and unpack its arrays."""

    signature: Signature
    given: Settings  # of the arrays that go in
    wanted: Settings  # of those that come out
    compute_dtype: str = "float32"
    output_dtype: str | None = None
    num_classes: int | None = None  # of integer labels that are to be mixed
    box_multiple: int = 1  # the object slots that come out for each that goes in

    @property
    def leading(self) -> Shape:
        """The sides before an image's own."""
        return self.signature.shapes["images"][: self.signature.leading]

    def own(self, name: str) -> Shape:
        """One image's share of an array. One that the pipeline makes has an image's three axes."""
        shape = self.signature.shapes.get(name)
        return (None,) * 3 if shape is None else shape[self.signature.leading :]

    def plane(self, name: str) -> Shape:
        return self.signature.plane(name, self.given.channels_first)

    def lead(self, images: Tensor) -> Lead:
        count, frames = (*ops.shape(images)[: self.signature.leading], 1, 1)[:2]
        return count, frames

    def as_rows(self, array: Tensor, lead: Lead) -> Tensor:
        return ops.reshape(array, (lead[0] * lead[1], *ops.shape(array)[self.signature.leading :]))

    def from_rows(self, rows: Tensor, lead: Lead) -> Tensor:
        return ops.reshape(rows, (*lead[: self.signature.leading], *ops.shape(rows)[1:]))

    def per_input(self, rows: Tensor, lead: Lead) -> Tensor:
        """From a row for each frame to one for each clip or image, as the caller gave them."""
        if self.signature.leading == 2:
            return self.from_rows(rows, lead)[:, 0]
        return rows if self.signature.leading else rows[0]


def repeat_rows(array: Tensor, times: Tensor) -> Tensor:
    if isinstance(times, int) and times == 1:
        return array
    count, *rest = ops.shape(array)
    return ops.reshape(
        ops.broadcast_to(array[:, None], (count, times, *rest)), (count * times, *rest)
    )


def of_first_frames(rows: Tensor, frames: Tensor) -> Tensor:
    """Gives every frame the row of its clip's first one, so that a clip is cropped as a whole."""
    if isinstance(frames, int) and frames == 1:
        return rows
    count, *rest = ops.shape(rows)
    return repeat_rows(ops.reshape(rows, (count // frames, frames, *rest))[:, 0], frames)


def shape_of(value: Any) -> Shape:
    if isinstance(value, Image.Image):
        return value.height, value.width
    sides = getattr(value, "shape", None) or ()
    return tuple(side if is_integer(side) else None for side in sides)


def may_match(first: Shape, second: Shape) -> bool:
    """Whether the shapes are the same, as far as they are known."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(None in (a, b) or a == b for a, b in pairs)


def show_shape(shape: tuple[int | None, ...]) -> str:
    return "x".join("?" if side is None else str(side) for side in shape)
