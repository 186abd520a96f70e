"""What else an object may have beside its box: a mask, and marks such as "iscrowd"."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.base import Cover, Extents, Slots, Target, ones_where
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides, may_match, shape_of
from keras_augment.targets.oriented import ORIENTED_LABELS

INSTANCE_MASKS = "instance_masks"
_HAD_PIXELS = "instance_masks/had_pixels"  # while packed, 1 for each mask that went in with any


class ObjectMasks(Target):
    """The base of the two forms in which each object slot can have a mask."""

    per_object = True

    def extents(self, arrays: Arrays) -> Extents:
        raise NotImplementedError

    def covered(self, arrays: Arrays) -> Tensor:
        """Whether any object covers each of the (images, height, width) pixels."""
        raise NotImplementedError

    def marks(self, arrays: Arrays, ignored: tuple[float, ...]) -> Tensor:
        return self.covered(arrays)

    def areas(self, arrays: Arrays, hidden: Tensor | None = None) -> Tensor:
        """The pixels of each object, less those that are `hidden`."""
        raise NotImplementedError


class InstanceMasks(ObjectMasks):
    """A mask for each object slot, as (slots, height, width) in any data format."""

    is_resampled = True
    own_rank = 3
    mixed_with = ("iscrowd",)

    @property
    def names(self) -> tuple[str, ...]:
        return self.key, _HAD_PIXELS

    def check(self, layout: Layout) -> None:
        shapes, lead, size = layout.signature.shapes, layout.leading, layout.plane("images")[:2]
        slots = shapes.get(BOX_LABELS, shapes.get(ORIENTED_LABELS, ()))[-1:]
        if not may_match(shapes[self.key], (*lead, *(slots or [None]), *size)):
            raise ValueError(
                f"For images of shape {shapes['images']}, 'instance_masks' must be "
                f"{(*lead, *(slots or 'B'), *size)}: one mask for each box slot. Received "
                f"{shapes[self.key]}. For masks with the images' own layout, pass "
                "targets={'instance_masks': 'mask'}."
            )

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        masks = layout.as_rows(flat[self.key], lead)
        had_pixels = ops.cast(ops.any(_marks(masks), axis=(2, 3)), "float32")
        return {self.key: masks, _HAD_PIXELS: had_pixels}

    def extents(self, arrays: Arrays) -> Extents:
        return Extents(extents_of(arrays[self.key]), arrays[_HAD_PIXELS] > 0)

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        masks = arrays[self.key]
        if slots is not None:
            masks = ops.indexable(masks)
            masks = ops.where(slots.kept[..., None, None], masks, ops.zeros_like(masks))
        return super().unpack({self.key: masks}, layout, lead, size, slots)

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        return (*super().shape(name, layout, image)[:-2], *image[:2])

    def covered(self, arrays: Arrays) -> Tensor:
        return ops.sum(ones_where(arrays[self.key]), axis=1) > 0

    def areas(self, arrays: Arrays, hidden: Tensor | None = None) -> Tensor:
        marks = ones_where(arrays[self.key])
        marks = marks if hidden is None else ops.where(hidden[:, None], 0.0, marks)
        return ops.sum(marks, axis=(2, 3))

    def uncovered(self, arrays: Arrays, cover: Cover) -> Arrays:
        masks = arrays[self.key]
        return {self.key: ops.where(cover.pixels[:, None], ops.zeros_like(masks), masks)}

    def for_preview(self, array: np.ndarray) -> np.ndarray:
        return array.astype("uint8")

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        return {"instances": arrays[self.key] if kept is None else arrays[self.key][kept]}


def _marks(masks: Tensor) -> Tensor:
    """A soft mask is seldom exactly 0 outside its object."""
    return masks >= 0.5 if "float" in ops.dtype(masks) else ops.cast(masks, "bool")


def extents_of(masks: Tensor) -> Tensor:
    """The xyxy box around each of the (images, slots, height, width) masks."""
    marks, starts, ends = _marks(masks), [], []
    for other_axis in (2, 3):
        is_marked = ops.barrier(ops.any(marks, axis=other_axis))
        side = ops.shape(is_marked)[2]
        places = ops.arange(side, "float32")
        starts.append(ops.min(ops.where(is_marked, places, ops.cast(side, "float32")), axis=2))
        ends.append(ops.max(ops.where(is_marked, places + 1, 0.0), axis=2))
    return ops.stack(starts + ends, axis=-1)


class Flag(Target):
    """A mark on each object, which has to follow it when images are mixed."""

    per_object = True

    def is_meant(self, flat: Mapping[str, Any]) -> bool:
        for labels in (flat[name] for name in (BOX_LABELS, ORIENTED_LABELS) if name in flat):
            return may_match(shape_of(flat[self.key]), shape_of(labels))
        masks = flat.get(INSTANCE_MASKS)
        return masks is not None and may_match(shape_of(flat[self.key]), shape_of(masks)[:-2])


class CrowdFlag(Flag):
    """Marks a mask that covers many objects, and so is never pasted."""

    def may_paste(self, arrays: Arrays, settings: Settings) -> Tensor:
        return ones_where(arrays[self.key]) < 1
