"""Upright boxes with their labels. Packed, they are xyxy in pixels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, is_tensorflow_graph, ops, readable
from keras_augment.targets.base import Cover, Motion, Target, Tile, forward, ones_where
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides, may_match
from keras_augment.targets.value_range import ON_HOST, ValueRange, reading_library

BOXES = "bounding_boxes/boxes"  # (images, boxes, 4)
BOX_LABELS = "bounding_boxes/labels"  # -1 marks an unused slot
BOX_VISIBILITY = "bounding_boxes/visibility"  # while packed, the share of each that is in view

_ORDERS = ("xyxy", "xywh", "yxyx", "center_xywh")
BOX_FORMATS = tuple(prefix + order for prefix in ("", "rel_") for order in _ORDERS)
_POINTS_PER_EDGE = 16  # of a box's outline, where a map can bend it
_MOST_RELATIVE = 2.0  # a box may reach past the image, but not by as much again


class Boxes(Target):
    """The boxes say which object slots are in use, for all the targets that are per object."""

    per_object = has_coordinates = owns_slots = True
    pads_with_zero = False
    own_rank = 2

    @property
    def names(self) -> tuple[str, ...]:
        return BOXES, BOX_LABELS, BOX_VISIBILITY

    def flattened(self, value: Any) -> Arrays:
        if not isinstance(value, Mapping) or not {"boxes", "labels"} <= set(value):
            raise ValueError(
                "'bounding_boxes' must be a dict with the keys 'boxes' and 'labels'. Received: "
                f"{arguments.describe(list(value) if isinstance(value, Mapping) else value)}"
            )
        return {BOXES: value["boxes"], BOX_LABELS: value["labels"]}

    def nested(self, flat: Mapping[str, Tensor], given: Any) -> Any:
        further = sorted(set(given or ()) - {"boxes", "labels"})
        if further and np.shape(given["labels"])[-1] not in (None, flat[BOX_LABELS].shape[-1]):
            raise ValueError(
                f"Mixing adds box slots, which {further} would not follow. Leave those out."
            )
        return {**(given or {}), "boxes": flat[BOXES], "labels": flat[BOX_LABELS]}

    def check(self, layout: Layout) -> None:
        shapes, lead = layout.signature.shapes, layout.leading
        boxes, labels = shapes[BOXES], shapes[BOX_LABELS]
        if not (may_match(boxes, (*lead, None, 4)) and may_match(labels, boxes[:-1])):
            raise ValueError(
                f"For images of shape {shapes['images']}, boxes must be {(*lead, 'B', 4)} and "
                f"their labels {(*lead, 'B')}, padded with label -1. "
                f"Received {boxes} and {labels}."
            )

    def check_values(
        self, flat: Arrays, settings: Settings, size: Shape, value_range: ValueRange | None
    ) -> None:
        boxes, labels = readable(flat[BOXES]), readable(flat[BOX_LABELS])
        if boxes is not None and labels is not None and _belong_together(boxes, labels):
            _check_format(boxes, labels, settings.box_format, size)

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        boxes, labels = (layout.as_rows(flat[name], lead) for name in (BOXES, BOX_LABELS))
        return {
            BOXES: _to_xyxy(boxes, layout.given.box_format, size),
            BOX_LABELS: labels,
            BOX_VISIBILITY: ops.cast(ops.cast(labels, "float32") >= 0, "float32"),
        }

    def kept(self, arrays: Mapping[str, Tensor], settings: Settings) -> Tensor:
        return settings.keeps_box(arrays[BOX_VISIBILITY])

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, kept: Tensor
    ) -> Arrays:
        boxes = _from_xyxy(arrays[BOXES], layout.wanted.box_format, size)
        labels = ops.cast(arrays[BOX_LABELS], self.dtype(BOX_LABELS, layout))
        return {
            BOXES: layout.from_rows(ops.where(kept[..., None], boxes, 0.0), lead),
            BOX_LABELS: layout.from_rows(ops.where(kept, labels, ops.zeros_like(labels) - 1), lead),
        }

    def dtype(self, name: str, layout: Layout) -> str:
        given = "float32" if name == BOXES else layout.signature.dtypes[name]
        return "int32" if given.startswith(("uint", "bool")) else given  # which must hold -1

    def moved(self, arrays: Arrays, motion: Motion, settings: Settings) -> Arrays:
        along = np.linspace(0, 1, 1 if motion.linear else _POINTS_PER_EDGE, endpoint=False)
        across = np.concatenate([along, np.ones_like(along), 1 - along, np.zeros_like(along)])
        u, v = ops.constant(across), ops.constant(np.roll(across, len(along)))
        left, top, right, bottom = (arrays[BOXES][..., i : i + 1] for i in range(4))
        x, y = forward(left * (1 - u) + right * u, top * (1 - v) + bottom * v, motion)
        sides = [ops.min(x, axis=2), ops.min(y, axis=2), ops.max(x, axis=2), ops.max(y, axis=2)]
        boxes, share = _clipped(ops.stack(sides, axis=-1), motion.target)
        return {BOXES: boxes, BOX_VISIBILITY: arrays[BOX_VISIBILITY] * share}

    def placed(self, arrays: Arrays, tile: Tile) -> Arrays:
        boxes = arrays[BOXES] * tile.scale - ops.concatenate(tile.cut * 2, axis=2)
        boxes, share = _clipped(boxes, tile.size)
        boxes = boxes + ops.concatenate(tile.corner * 2, axis=2)
        return {BOXES: boxes, BOX_VISIBILITY: arrays[BOX_VISIBILITY] * share}

    def may_paste(self, arrays: Arrays, settings: Settings) -> Tensor:
        return self.kept(arrays, settings)

    def uncovered(self, arrays: Arrays, cover: Cover) -> Arrays:
        """A box whose object is partly covered shrinks to what is left of that."""
        columns, rows = (ops.barrier(ops.sum(ones_where(cover.left), axis=a)) for a in (2, 3))
        before, after = ops.sum(ones_where(cover.masks), axis=(2, 3)), ops.sum(rows, axis=2)
        is_touched, (height, width) = after < before, cover.size
        x, y = (ops.arange(ops.shape(counts)[2], "float32") for counts in (columns, rows))
        axes = (columns, x, width), (rows, y, height)
        starts = [ops.min(ops.where(counts > 0, at, side), axis=2) for counts, at, side in axes]
        ends = [ops.max(ops.where(counts > 0, at + 1, 0.0), axis=2) for counts, at, _ in axes]
        boxes = ops.where(is_touched[..., None], ops.stack(starts + ends, axis=-1), arrays[BOXES])
        share = ops.where(is_touched, after / ops.maximum(before, 1.0), 1.0)
        return {BOXES: boxes, BOX_VISIBILITY: arrays[BOX_VISIBILITY] * share}

    def scaled(self, name: str, array: np.ndarray, across: float, down: float) -> np.ndarray:
        return array * np.array([across, down] * 2) if name == BOXES else array

    def for_preview(self, array: np.ndarray) -> np.ndarray:
        return array.astype("int32") if array.dtype.kind in "ub" else array  # to be padded with -1

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        labels = map(int, arrays[BOX_LABELS][kept])
        return {"boxes": list(zip(arrays[BOXES][kept], labels, strict=True))}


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


def _clipped(boxes: Tensor, size: Sides) -> tuple[Tensor, Tensor]:
    """The boxes cut to the image, and the share of each that is left."""
    given, limits = [boxes[..., i : i + 1] for i in range(4)], size[::-1] * 2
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
