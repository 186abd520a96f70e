"""The base of the targets that hold labelled boxes, and so say which object slots are in use."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.base import Cover, Slots, Target
from keras_augment.targets.layout import Layout, Lead, Settings, may_match

WHOLE = 0.999  # the visibility of a box that is not cut, allowing for rounding


class SlotOwner(Target):
    """A dict of shapes and their labels, in which the label -1 marks an unused slot.

    Its `names` start with those of the shapes, the labels, and the share of each that is in view.
    """

    per_object = has_coordinates = owns_slots = True
    pads_with_zero = False
    _field: ClassVar[str]  # the key of the shapes in the dict
    _shape: ClassVar[tuple[int, ...]]  # of one of them
    _advice = ""  # for those who pass something else

    def bounds(self, arrays: Mapping[str, Tensor]) -> Tensor:
        """The upright box around each packed shape, as xyxy."""
        raise NotImplementedError

    def aims(self, arrays: Mapping[str, Tensor], along: Tensor, across: Tensor) -> Tensor:
        """For each shape, an xyxy box that a crop should show. It may use two random shares."""
        return self.bounds(arrays)

    def _shorter_side(self, arrays: Mapping[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def _is_cut(self, arrays: Mapping[str, Tensor]) -> Tensor:
        return arrays[self.names[2]] < WHOLE

    def flattened(self, value: Any) -> Arrays:
        if not isinstance(value, Mapping) or not {self._field, "labels"} <= set(value):
            received = arguments.describe(list(value) if isinstance(value, Mapping) else value)
            raise ValueError(
                f"{self.key!r} must be a dict with the keys {self._field!r} and 'labels'. "
                f"Received: {received}.{self._advice}"
            )
        return {self.names[0]: value[self._field], self.names[1]: value["labels"]}

    def nested(self, flat: Mapping[str, Tensor], given: Any) -> Any:
        shapes, labels = (flat[name] for name in self.names[:2])
        further = sorted(set(given or ()) - {self._field, "labels"})
        if further and np.shape(given["labels"])[-1] not in (None, labels.shape[-1]):
            raise ValueError(
                f"Mixing adds box slots, which {further} would not follow. Leave those out."
            )
        return {**(given or {}), self._field: shapes, "labels": labels}

    def check(self, layout: Layout) -> None:
        all_shapes, lead = layout.signature.shapes, layout.leading
        shapes, labels = (all_shapes[name] for name in self.names[:2])
        fits = may_match(shapes, (*lead, None, *self._shape))
        if not (fits and may_match(labels, shapes[: len(lead) + 1])):
            raise ValueError(
                f"For images of shape {all_shapes['images']}, {self._field} must be "
                f"{(*lead, 'B', *self._shape)} and their labels {(*lead, 'B')}, padded with label "
                f"-1. Received {shapes} and {labels}.{self._advice}"
            )

    def _packed_labels(self, flat: Arrays, layout: Layout, lead: Lead) -> Arrays:
        labels = layout.as_rows(flat[self.names[1]], lead)
        is_used = ops.cast(labels, "float32") >= 0
        return {self.names[1]: labels, self.names[2]: ops.cast(is_used, "float32")}

    def slots(self, arrays: Mapping[str, Tensor], settings: Settings) -> Slots:
        visibility, side = arrays[self.names[2]], self._shorter_side(arrays)
        is_sliver = self._is_cut(arrays) & (side < WHOLE)
        kept = settings.keeps_box(visibility) & ~is_sliver
        if settings.min_box_size:
            kept = kept & (side > settings.min_box_size)
        return Slots(kept, ~kept & (ops.cast(arrays[self.names[1]], "float32") >= 0))

    def _unpacked(self, shapes: Tensor, arrays: Arrays, layout: Layout, lead: Lead) -> Arrays:
        kept = self.slots(arrays, layout.wanted).kept
        labels = ops.cast(arrays[self.names[1]], self.dtype(self.names[1], layout))
        labels = ops.where(kept, labels, ops.zeros_like(labels) - 1)
        shapes = ops.where(kept[(..., *[None] * len(self._shape))], shapes, 0.0)
        unpacked = zip(self.names, (shapes, labels), strict=False)
        return {name: layout.from_rows(array, lead) for name, array in unpacked}

    def dtype(self, name: str, layout: Layout) -> str:
        given = "float32" if name == self.names[0] else layout.signature.dtypes[name]
        return "int32" if given.startswith(("uint", "bool")) else given  # which must hold -1

    def may_paste(self, arrays: Arrays, settings: Settings) -> Tensor:
        return self.slots(arrays, settings).kept

    def uncovered(self, arrays: Arrays, cover: Cover) -> Arrays:
        return {self.names[2]: arrays[self.names[2]] * cover.shares}

    def for_preview(self, array: np.ndarray) -> np.ndarray:
        return array.astype("int32") if array.dtype.kind in "ub" else array  # to be padded with -1


def following(points: Tensor, steps: int = 1) -> Tensor:
    """For each point of closed outlines along the third axis, the one `steps` further on."""
    return ops.concatenate([points[:, :, steps:], points[:, :, :steps]], axis=2)


def signed_area(x: Tensor, y: Tensor) -> Tensor:
    """Of outlines whose points run along the third axis. Its sign tells which way they go round."""
    x, y = x - x[..., :1], y - y[..., :1]  # small numbers keep float32 exact enough
    return ops.sum(x * following(y) - y * following(x), axis=2) / 2


def sides_around(x: Tensor, y: Tensor) -> list[Tensor]:
    """The left, top, right and bottom of the points that run along the third axis."""
    return [end(each, axis=2, keepdims=True) for end in (ops.min, ops.max) for each in (x, y)]
