"""What else an object may have beside its box: a mask, and marks such as "iscrowd"."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.base import Cover, Target, ones_where
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides, may_match, shape_of

INSTANCE_MASKS = "instance_masks"


class InstanceMasks(Target):
    """A mask for each object slot, as (slots, height, width) in any data format."""

    per_object = is_resampled = True
    own_rank = 3
    mixed_with = ("iscrowd",)

    def check(self, layout: Layout) -> None:
        shapes, lead, size = layout.signature.shapes, layout.leading, layout.plane("images")[:2]
        slots = shapes.get(BOX_LABELS, ())[-1:]
        if not may_match(shapes[self.key], (*lead, *(slots or [None]), *size)):
            raise ValueError(
                f"For images of shape {shapes['images']}, 'instance_masks' must be "
                f"{(*lead, *(slots or 'B'), *size)}: one mask for each box slot. Received "
                f"{shapes[self.key]}. For masks with the images' own layout, pass "
                "targets={'instance_masks': 'mask'}."
            )

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, kept: Tensor | None
    ) -> Arrays:
        masks = arrays[self.key]
        if kept is not None:
            masks = ops.indexable(masks)
            masks = ops.where(kept[..., None, None], masks, ops.zeros_like(masks))
        return super().unpack({self.key: masks}, layout, lead, size, kept)

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        return (*super().shape(name, layout, image)[:-2], *image[:2])

    def may_paste(self, arrays: Arrays, settings: Settings) -> Tensor:
        return ops.sum(ones_where(arrays[self.key]), axis=(2, 3)) > 0

    def uncovered(self, arrays: Arrays, cover: Cover) -> Arrays:
        return {self.key: cover.left}

    def for_preview(self, array: np.ndarray) -> np.ndarray:
        return array.astype("uint8")

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        return {"instances": arrays[self.key] if kept is None else arrays[self.key][kept]}


class Flag(Target):
    """A mark on each object, which has to follow it when images are mixed."""

    per_object = True

    def is_meant(self, flat: Mapping[str, Any]) -> bool:
        if BOX_LABELS in flat:
            return may_match(shape_of(flat[self.key]), shape_of(flat[BOX_LABELS]))
        masks = flat.get(INSTANCE_MASKS)
        return masks is not None and may_match(shape_of(flat[self.key]), shape_of(masks)[:-2])


class CrowdFlag(Flag):
    """Marks a mask that covers many objects, and so is never pasted."""

    def may_paste(self, arrays: Arrays, settings: Settings) -> Tensor:
        return ones_where(arrays[self.key]) < 1
