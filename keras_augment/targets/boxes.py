"""Upright boxes with their labels. Packed, they are xyxy in pixels."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor, is_tensorflow_graph, ops, readable
from keras_augment.targets.base import Extents, Motion, Slots, forward
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides, may_match
from keras_augment.targets.slots import WHOLE, SlotOwner, sides_around, signed_area
from keras_augment.targets.value_range import ON_HOST, ValueRange, reading_library

BOXES = "bounding_boxes/boxes"  # (images, boxes, 4)
BOX_LABELS = "bounding_boxes/labels"
# While they are packed, the boxes also have these.
BOX_VISIBILITY = "bounding_boxes/visibility"
_AT_FIRST = "bounding_boxes/at_first"  # the share of each that lay within the input
# Points round each box, as (images, boxes, points). They turn with it, and are never cut.
_OUTLINE_X, _OUTLINE_Y = "bounding_boxes/outline_x", "bounding_boxes/outline_y"

_ORDERS = ("xyxy", "xywh", "yxyx", "center_xywh")
BOX_FORMATS = tuple(prefix + order for prefix in ("", "rel_") for order in _ORDERS)
_POINTS_PER_EDGE = 16  # of a box's outline, where a map can bend it
_MOST_RELATIVE = 2.0  # a box may reach past the image, but not by as much again


class Boxes(SlotOwner):
    """Upright boxes. Each carries its first outline along, so that turns do not add up."""

    own_rank = 2
    _field, _shape = "boxes", (4,)

    @property
    def names(self) -> tuple[str, ...]:
        return BOXES, BOX_LABELS, BOX_VISIBILITY, _AT_FIRST, _OUTLINE_X, _OUTLINE_Y

    def check_values(
        self, flat: Arrays, settings: Settings, size: Shape, value_range: ValueRange | None
    ) -> None:
        boxes, labels = readable(flat[BOXES]), readable(flat[BOX_LABELS])
        if boxes is not None and labels is not None and _belong_together(boxes, labels):
            _check_format(boxes, labels, settings.box_format, size)

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        boxes = _to_xyxy(layout.as_rows(flat[BOXES], lead), layout.given.box_format, size)
        sides = sides_of(boxes)
        x, y = _outline(sides, layout.given)
        # The images of a group have a size each.
        height, width = (s if isinstance(s, Real) else ops.reshape(s, (-1, 1, 1)) for s in size)
        _, inside = clipped(sides, (height, width))
        arrays = {BOXES: boxes, _AT_FIRST: inside, _OUTLINE_X: x, _OUTLINE_Y: y}
        return arrays | self._packed_labels(flat, layout, lead)

    def bounds(self, arrays: Mapping[str, Tensor]) -> Tensor:
        return arrays[BOXES]

    def _shorter_side(self, arrays: Mapping[str, Tensor]) -> Tensor:
        return ops.min(arrays[BOXES][..., 2:] - arrays[BOXES][..., :2], axis=2)

    def _is_cut(self, arrays: Mapping[str, Tensor]) -> Tensor:
        """Annotations often overhang their image a little, and losing that part is no cut."""
        return arrays[BOX_VISIBILITY] < WHOLE * arrays[_AT_FIRST]

    def moved(self, arrays: Arrays, motion: Motion, settings: Settings) -> Arrays:
        """The object lies within its outline and within the box that cuts have left of it."""
        sides, x, y = sides_of(arrays[BOXES]), arrays[_OUTLINE_X], arrays[_OUTLINE_Y]
        if not motion.linear:  # such a map need make no sense outside the image
            x, y = ops.clip(x, *sides[0::2]), ops.clip(y, *sides[1::2])
        (x, y), sides = forward(x, y, motion), sides_after(sides, motion, settings)
        if not motion.keeps_axes_apart:
            sides = [
                ops.clip(side, *sides[n % 2 :: 2]) for n, side in enumerate(sides_around(x, y))
            ]
        boxes, share = clipped(sides, motion.target)
        visibility = arrays[BOX_VISIBILITY] * share
        return {BOXES: boxes, BOX_VISIBILITY: visibility, _OUTLINE_X: x, _OUTLINE_Y: y}

    def settled(
        self, arrays: Arrays, masks: Callable[[], Extents] | None, settings: Settings
    ) -> Arrays:
        """A box that was cut or turned may no longer fit its object, but the object's mask does."""
        if masks is None or settings.boxes_from_masks is False:
            return {}
        boxes, visibility = arrays[BOXES], arrays[BOX_VISIBILITY]
        extents, is_taken = masks()
        if not settings.boxes_from_masks:
            area = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
            is_turned = ops.abs(signed_area(arrays[_OUTLINE_X], arrays[_OUTLINE_Y])) < WHOLE * area
            is_taken = is_taken & (is_turned | self._is_cut(arrays))
        is_gone = is_taken & (extents[..., 2] <= extents[..., 0])
        return {
            BOXES: ops.where(is_taken[..., None], extents, boxes),
            BOX_VISIBILITY: ops.where(is_gone, 0.0, visibility),
        }

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        boxes = _from_xyxy(arrays[BOXES], layout.wanted.box_format, size)
        return self._unpacked(boxes, arrays, layout, lead)

    def scaled(self, name: str, array: np.ndarray, across: float, down: float) -> np.ndarray:
        return array * np.array([across, down] * 2) if name == BOXES else array

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        labels = map(int, arrays[BOX_LABELS][kept])
        return {"boxes": list(zip(arrays[BOXES][kept], labels, strict=True))}


def sides_of(boxes: Tensor) -> list[Tensor]:
    """The left, top, right and bottom of xyxy boxes, each as (images, boxes, 1)."""
    return [boxes[..., i : i + 1] for i in range(4)]


def sides_after(sides: Sequence[Tensor], motion: Motion, settings: Settings) -> list[Tensor]:
    """The sides of the upright box around each moved one."""
    if not motion.keeps_axes_apart:
        return sides_around(*forward(*_outline(sides, settings), motion))
    corners = forward(sides[0], sides[1], motion), forward(sides[2], sides[3], motion)
    return [*map(ops.minimum, *corners), *map(ops.maximum, *corners)]


def _outline(sides: Sequence[Tensor], settings: Settings) -> tuple[Tensor, Tensor]:
    """The x and y of points round each box."""
    along = np.linspace(0, 1, _POINTS_PER_EDGE if settings.bends else 1, endpoint=False)
    across = np.concatenate([along, np.ones_like(along), 1 - along, np.zeros_like(along)])

    def between(start: Tensor, end: Tensor, shares: np.ndarray) -> Tensor:
        return start * ops.constant(1 - shares) + end * ops.constant(shares)

    left, top, right, bottom = sides
    return between(left, right, across), between(top, bottom, np.roll(across, len(along)))


def _to_xyxy(boxes: Tensor, box_format: str, size: Sides) -> Tensor:
    height, width = size
    a, b, c, d = (ops.cast(boxes[..., i], "float32") for i in range(4))
    if box_format.endswith("yxyx"):
        a, b, c, d = b, a, d, c
    elif box_format.endswith("center_xywh"):
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    elif box_format.endswith("xywh"):
        c, d = a + c, b + d
    if box_format.startswith("rel_"):
        a, b, c, d = a * width, b * height, c * width, d * height
    return ops.stack([a, b, c, d], axis=-1)


def _from_xyxy(boxes: Tensor, box_format: str, size: Sides) -> Tensor:
    height, width = size
    a, b, c, d = (boxes[..., i] for i in range(4))
    if box_format.startswith("rel_"):
        a, b, c, d = a / width, b / height, c / width, d / height
    if box_format.endswith("yxyx"):
        a, b, c, d = b, a, d, c
    elif box_format.endswith("center_xywh"):
        a, b, c, d = (a + c) / 2, (b + d) / 2, c - a, d - b
    elif box_format.endswith("xywh"):
        c, d = c - a, d - b
    return ops.stack([a, b, c, d], axis=-1)


def clipped(given: Sequence[Tensor], size: Sides) -> tuple[Tensor, Tensor]:
    """The boxes with these sides, cut to the image, and the share of each that is left."""
    limits = size[::-1] * 2
    sides = [ops.clip(side, 0.0, limit) for side, limit in zip(given, limits, strict=True)]
    share: Tensor = 1.0
    for i in (0, 1):
        before, after = given[i + 2] - given[i], sides[i + 2] - sides[i]
        line_in_view = ops.cast(sides[i] == given[i], "float32")
        share = share * ops.where(before > 0, after / ops.maximum(before, 1e-30), line_in_view)
    return ops.concatenate(sides, axis=2), share[..., 0]


def _check_format(boxes: Tensor, labels: Tensor, box_format: str, size: Shape) -> None:
    """Raises if the boxes in use cannot be of this format, on images of this size."""
    library = reading_library(boxes)
    if library is ON_HOST and is_tensorflow_graph(labels):
        return
    is_used = library.cast(labels, "float32")[..., None] >= 0
    boxes = library.where(is_used, library.cast(boxes, "float32"), 0.0)

    def anywhere(condition: Tensor) -> Tensor:
        return library.sum(library.cast(condition, "int32")) > 0

    def refuse(condition: Tensor, cause: str, example: str) -> None:
        library.check(
            ~condition,
            f"Under box_format={box_format!r}, {cause}. Give the pipeline the `box_format` that "
            f"the boxes have, such as {example!r}, and give unused slots the label -1.",
        )

    order = box_format.removeprefix("rel_")
    if order.endswith("wh"):
        refuse(anywhere(boxes[..., 2:] < 0), "a box has a negative width or height", "xyxy")
    else:
        sized = box_format.replace(order, "xywh")
        refuse(anywhere(boxes[..., 2:] < boxes[..., :2]), "a box ends before it starts", sized)
    if order != box_format:
        refuse(anywhere(boxes > _MOST_RELATIVE), "a box reaches far outside its image", order)
    elif 1 not in size:
        # What a crop leaves of a box may be as small, but then it touches the corner.
        are_fractions = anywhere(boxes[..., :2] > 0) & ~anywhere(boxes > 1)
        refuse(are_fractions, "all boxes lie within the first pixel", f"rel_{order}")


def _belong_together(boxes: Tensor, labels: Tensor) -> bool:
    """If not, the check of the shapes has the right message."""
    if any(getattr(array.shape, "rank", 0) is None for array in (boxes, labels)):
        return False
    return may_match(tuple(boxes.shape), (*labels.shape, 4))
