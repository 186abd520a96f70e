"""Converts between a caller's arrays and the one layout that layers see, and back.

Inside the engine every array has one leading axis, with a row for each image or video frame.
Arrays on the pixel grid are channels last, and boxes are pixel xyxy.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from keras_augment.backend import Tensor, ops
from keras_augment.engine.batch import saturate
from keras_augment.engine.geometry import Size
from keras_augment.engine.inputs import Shape, Signature
from keras_augment.engine.plan import Plan
from keras_augment.engine.points import (
    BOX_LABELS,
    BOX_VISIBILITY,
    BOXES,
    FLAGS,
    KEYPOINTS,
    from_xyxy,
    to_xyxy,
)
from keras_augment.engine.sampling import indexable
from keras_augment.engine.settings import Settings
from keras_augment.engine.spec import (
    HOLES,
    IMAGE,
    INSTANCES,
    MAP,
    MASK,
    OTHER,
    PLANES,
    SNAPSHOT,
    Spec,
)


def repeat_rows(array: Tensor, times: Tensor) -> Tensor:
    if isinstance(times, int) and times == 1:
        return array
    count, *rest = ops.shape(array)
    return ops.reshape(
        ops.broadcast_to(array[:, None], (count, times, *rest)), (count * times, *rest)
    )


@dataclass(frozen=True)
class Packing:
    """How the arrays of one kind of call are laid out, going into a plan and coming out of it."""

    signature: Signature
    settings: Settings
    plan: Plan
    compute_dtype: str
    output_dtype: str | None
    num_classes: int | None = None  # of integer labels that are to be mixed

    @property
    def before(self) -> Spec:
        return self.plan.before

    @property
    def after(self) -> Spec:
        return self.plan.after

    @property
    def _first(self) -> bool:
        return self.settings.data_format == "channels_first"

    def _own_rank(self, name: str) -> int:
        shape = self.signature.shapes.get(name)
        return 3 if shape is None else len(shape) - self.signature.leading

    def channels(self, name: str) -> int | None:
        """Of a given array on the pixel grid."""
        return self.signature.plane(name, self._first)[2]

    def lead(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The number of images or clips, and of frames in each."""
        count, frames = (*ops.shape(images)[: self.signature.leading], 1, 1)[:2]
        return count, frames

    def pack(
        self,
        flat: Mapping[str, Tensor],
        size: Size | None = None,
        lead: tuple[Tensor, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """`size` and `lead` are needed only where `flat` has no images to take them from."""
        count, frames = lead or self.lead(flat["images"])
        leading = self.signature.leading
        arrays = {}
        for name, array in flat.items():
            if name == "labels":
                arrays[name] = repeat_rows(self._class_weights(array, count), frames)
                continue
            array = ops.reshape(array, (count * frames, *ops.shape(array)[leading:]))
            if self.before.kinds[name] in PLANES:
                if self._own_rank(name) == 2:
                    array = array[..., None]
                elif self._first:
                    array = ops.transpose(array, (0, 2, 3, 1))
            arrays[name] = array
        if "images" in arrays and ops.in_dataset(arrays["images"]):
            self._check_unknown_sizes(arrays)
        if BOXES in arrays:
            size = size or Size.of(*ops.shape(arrays["images"])[1:3])
            arrays[BOXES] = to_xyxy(arrays[BOXES], self.settings.box_format, size)
            arrays[BOX_VISIBILITY] = ops.cast(
                ops.cast(arrays[BOX_LABELS], "float32") >= 0, "float32"
            )
        if KEYPOINTS in arrays:
            keypoints = ops.cast(arrays[KEYPOINTS], "float32")
            arrays[KEYPOINTS] = keypoints[:, None] if self._own_rank(KEYPOINTS) == 2 else keypoints
        return arrays

    def _check_unknown_sizes(self, arrays: Mapping[str, Tensor]) -> None:
        """In a dataset, sides that were unknown while tracing are compared while it runs."""
        images = arrays["images"]
        for name in sorted(set(self.before.names(*PLANES, INSTANCES)) & set(arrays) - {"images"}):
            sides = slice(2, 4) if self.before.kinds[name] == INSTANCES else slice(1, 3)
            if None in (*images.shape[1:3], *arrays[name].shape[sides]):
                (height, width), own = ops.shape(images)[1:3], ops.shape(arrays[name])[sides]
                matches = (own[0] == height) & (own[1] == width)
                ops.check(matches, f"{name!r} needs the height and the width of the images.")

    def _classes(self) -> tuple[int | None, bool]:
        """The number of classes, and whether the labels are class indices."""
        shape = self.signature.shapes["labels"]
        own = shape[min(self.signature.leading, 1) :]
        if len(own) == 1 and own != (1,) and self.num_classes in (None, own[0]):
            return own[0], False
        if own in ((), (1,)) and self.num_classes:
            return self.num_classes, True
        if own == (1,) and "float" in self.signature.dtypes["labels"]:
            return 1, False
        raise ValueError(
            f"Labels of shape {shape} cannot be mixed with num_classes={self.num_classes}. Pass "
            "one class index per image and `num_classes`, one-hot labels, or (N, 1) floats."
        )

    def _class_weights(self, labels: Tensor, count: Tensor) -> Tensor:
        classes, are_indices = self._classes()
        labels = ops.cast(labels, "float32")
        if not are_indices:
            return ops.reshape(labels, (count, ops.shape(labels)[-1]))
        labels = ops.reshape(labels, (count, 1))
        one_hot = ops.cast(labels == ops.arange(classes, "float32"), "float32")
        # Compiled code cannot raise. NaN keeps a label that is no class from passing as unlabelled.
        known = ops.sum(one_hot, axis=1, keepdims=True) > 0
        return ops.where(known | (labels == -1), one_hot, math.nan)

    def dtype(self, name: str) -> str:
        """The dtype in which an array comes out."""
        kind, given = self.after.kinds[name], self.signature.dtypes
        if kind in (IMAGE, SNAPSHOT):
            if self.output_dtype == "input":
                return given.get(name, given["images"])
            return self.output_dtype or self.compute_dtype
        if (
            kind in (MASK, INSTANCES)
            or (kind == OTHER and name in FLAGS)
            or (kind == MAP and "float" in given[name])
        ):
            return given[name]
        if kind == HOLES:
            return given.get(name, self.compute_dtype)
        if name == BOX_LABELS:
            return "int32" if given[name].startswith(("uint", "bool")) else given[name]
        return "float32"

    def unpack(
        self, packed: Mapping[str, Tensor], lead: tuple[Tensor, Tensor], size: Size
    ) -> dict[str, Tensor]:
        arrays = dict(packed)
        if BOXES in arrays:
            kept = self.settings.keeps_box(arrays.pop(BOX_VISIBILITY))
            boxes = from_xyxy(arrays[BOXES], self.settings.box_format, size)
            labels = ops.cast(arrays[BOX_LABELS], self.dtype(BOX_LABELS))
            arrays[BOXES] = ops.where(kept[..., None], boxes, 0.0)
            arrays[BOX_LABELS] = ops.where(kept, labels, ops.zeros_like(labels) - 1)
            for name in set(self.after.names(INSTANCES)) & set(arrays):
                masks = indexable(arrays[name])
                arrays[name] = ops.where(kept[..., None, None], masks, ops.zeros_like(masks))
        if KEYPOINTS in arrays and self._own_rank(KEYPOINTS) == 2 and self.after.box_multiple == 1:
            arrays[KEYPOINTS] = arrays[KEYPOINTS][:, 0]
        flat = {}
        for name, array in arrays.items():
            kind = self.after.kinds[name]
            convert = saturate if kind in (IMAGE, SNAPSHOT) else ops.cast
            array = convert(array, self.dtype(name))
            if kind in PLANES and self._own_rank(name) == 2:
                array = array[..., 0]
            elif kind in PLANES and self._first:
                array = ops.transpose(array, (0, 3, 1, 2))
            if name == "labels":
                flat[name] = self.per_input(array, *lead)
            else:
                axes = lead[: self.signature.leading]
                flat[name] = ops.reshape(array, (*axes, *ops.shape(array)[1:]))
        return flat

    def per_input(self, rows: Tensor, count: Tensor, frames: Tensor) -> Tensor:
        """From a row for each frame to one for each clip or image, as the caller gave them."""
        if self.signature.leading == 2:
            return ops.reshape(rows, (count, frames, *ops.shape(rows)[1:]))[:, 0]
        return rows if self.signature.leading else rows[0]

    def shape(self, name: str) -> Shape:
        """The shape in which an array comes out."""
        kind, leading = self.after.kinds[name], self.signature.leading
        lead = self.signature.shapes["images"][:leading]
        if kind in PLANES:
            height, width, channels = self.after.snapshots.get(name, self.after.shape)
            if self._own_rank(name) == 2:
                return (*lead, height, width)
            if kind not in (IMAGE, SNAPSHOT):
                given = name in self.before.kinds
                channels = self.channels(name) if given else 1
            return lead + ((channels, height, width) if self._first else (height, width, channels))
        if name == "labels":
            return (*lead[:1], self._classes()[0])
        own = self.signature.shapes[name][leading:]
        if name == KEYPOINTS and len(own) == 2 and self.after.box_multiple > 1:
            own = (1, *own)  # the points of one object, which others then join
        slots = own[0] and own[0] * self.after.box_multiple
        return (*lead, slots, *(self.after.shape[:2] if kind == INSTANCES else own[1:]))
