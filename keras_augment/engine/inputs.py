"""Checks what a layer is called on, and separates the arrays it handles from those it passes on."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_augment.arguments import is_integer
from keras_augment.backend import Tensor
from keras_augment.engine.points import BOX_LABELS, BOXES, FLAGS, INSTANCE_MASKS, KEYPOINTS
from keras_augment.engine.settings import KNOWN_KEYS, Settings
from keras_augment.engine.spec import (
    HOLES,
    IMAGE,
    INSTANCES,
    MAP,
    MASK,
    OTHER,
    PLANES,
    Spec,
    range_of_dtype,
)

Shape = tuple[int | None, ...]

_LIKE_A_TARGET = re.compile(r"(seg\w*_?)?masks?|b?box(es)?|bounding_?box(es)?|key_?points?")


def handled_kinds(settings: Settings, mixes: bool, takes_instances: bool) -> dict[str, str]:
    kinds = {"images": IMAGE, "segmentation_masks": MASK, "inpaint_masks": HOLES}
    kinds |= dict.fromkeys([BOXES, BOX_LABELS, KEYPOINTS] + ["labels", *FLAGS] * mixes, OTHER)
    kinds |= {INSTANCE_MASKS: INSTANCES} if takes_instances else {}
    return kinds | dict(settings.targets)


def images_of(inputs: Any) -> Any:
    if isinstance(inputs, list | tuple):
        raise TypeError(
            f"Expected images or a dict, but received a {type(inputs).__name__} of {len(inputs)}. "
            "Stack images of one size into an array, and pass those of mixed sizes one at a time "
            "or through source.dataset. In a dict, name targets by key: "
            '{"images": images, "segmentation_masks": masks}.'
        )
    if isinstance(inputs, Mapping) and "images" not in inputs:
        raise ValueError(f"A dict input needs the key 'images'. Received keys: {list(inputs)}")
    return inputs["images"] if isinstance(inputs, Mapping) else inputs


def flatten(inputs: Any, kinds: Mapping[str, str]) -> dict[str, Tensor]:
    """The arrays of `inputs` that the engine handles, in one flat dict."""
    if not isinstance(inputs, Mapping):
        return {"images": inputs}
    flat = {name: value for name, value in inputs.items() if name in kinds and value is not None}
    boxes = inputs.get("bounding_boxes")
    if boxes is not None:
        if not isinstance(boxes, Mapping) or not {"boxes", "labels"} <= set(boxes):
            raise ValueError(
                "'bounding_boxes' must be a dict with the keys 'boxes' and 'labels'. Received: "
                f"{list(boxes) if isinstance(boxes, Mapping) else type(boxes).__name__}"
            )
        flat |= {BOXES: boxes["boxes"], BOX_LABELS: boxes["labels"]}
    others = [name for name in FLAGS if kinds.get(name) == OTHER and not _is_flag(name, flat)]
    return {name: value for name, value in flat.items() if name not in others}


def _is_flag(name: str, flat: Mapping[str, Any]) -> bool:
    """Whether it has a value for each object. If not, the key means what the user means by it."""
    if name not in flat or not {BOX_LABELS, INSTANCE_MASKS} & set(flat):
        return False
    slots = _shape_of(flat[BOX_LABELS]) if BOXES in flat else _shape_of(flat[INSTANCE_MASKS])[:-2]
    shape = _shape_of(flat[name])
    return len(shape) == len(slots) and _same(shape, slots)


def check_keys(inputs: Mapping[str, Any], settings: Settings, *, moves: bool) -> None:
    """Looks for arrays that were meant to move with the images, but have a key that says not."""
    declared = dict(settings.targets)
    others = [
        name
        for name, value in inputs.items()
        if name not in (*KNOWN_KEYS, *declared, BOXES, BOX_LABELS) and value is not None
    ]
    size = size_of(inputs["images"], settings)
    for missing in sorted(set(declared) - set(inputs)):
        if planes := [name for name in others if lies_on(inputs[name], size)]:
            raise ValueError(
                f"`targets` names {missing!r}, which the input lacks, while {planes} would stay "
                f"as they are. Correct the key, or put {missing!r}: None into the input."
            )
    for name in others:
        if moves and _LIKE_A_TARGET.fullmatch(str(name).lower()):
            warnings.warn(
                f"{name!r} does not move with the images. Use the key 'segmentation_masks', "
                "'bounding_boxes' or 'keypoints', or declare it in `targets`.",
                stacklevel=2,
            )


def _shape_of(value: Any) -> Shape:
    sides = getattr(value, "shape", None) or ()
    return tuple(side if is_integer(side) else None for side in sides)


def size_of(images: Any, settings: Settings) -> Shape:
    first = settings.data_format == "channels_first"
    return _shape_of(images)[slice(-2, None) if first else slice(-3, -1)]


def lies_on(value: Any, size: Shape) -> bool:
    """Whether it is an array that has this height and width, with or without channels."""
    shape = _shape_of(value)
    return len(size) == 2 and size in (shape[-2:], shape[-3:-1])


def flatten_all(inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    return flatten(inputs, {name: "any" for name in inputs if name != "bounding_boxes"})


def by_key(views: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One batch from those of the views, for `x` and `y` to pick from.

    Each key holds a dict by view, and the name of each view holds its images.
    """
    if "" in views:
        return dict(views[""])
    keys = dict.fromkeys(key for batch in views.values() for key in batch)
    joined = {key: {v: batch[key] for v, batch in views.items() if key in batch} for key in keys}
    return joined | joined["images"]


def unflatten(flat: Mapping[str, Tensor], inputs: Any) -> Any:
    """`inputs`, with the arrays in `flat` put in or added."""
    outputs = dict(inputs) if isinstance(inputs, Mapping) else {}
    outputs |= {name: array for name, array in flat.items() if name not in (BOXES, BOX_LABELS)}
    if BOXES in flat:
        boxes = {"boxes": flat[BOXES], "labels": flat[BOX_LABELS]}
        _check_further_box_keys(outputs.get("bounding_boxes", {}), boxes["labels"].shape[-1])
        outputs["bounding_boxes"] = {**outputs.get("bounding_boxes", {}), **boxes}
    if not isinstance(inputs, Mapping) and set(outputs) <= {"images", "inpaint_masks"}:
        return outputs["images"]
    return outputs


def _check_further_box_keys(given: Mapping[str, Any], slots: int | None) -> None:
    further = sorted(set(given) - {"boxes", "labels"})
    if further and np.shape(given["labels"])[-1] not in (None, slots):
        raise ValueError(
            f"Mixing adds box slots, which {further} would not follow. Leave those out."
        )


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

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: shape for name, shape, _ in self.arrays}

    @property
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


def describe(signature: Signature, settings: Settings, kinds: Mapping[str, str]) -> Spec:
    """The spec of an input. Raises if its arrays do not belong together."""
    first = settings.data_format == "channels_first"
    shapes, dtype = signature.shapes, signature.dtypes["images"]
    _check_images(shapes["images"], dtype, first)
    spec = Spec.of_shape(*signature.plane("images", first))
    present = {name: kinds[name] for name in shapes}
    for name, kind in present.items():
        if kind in PLANES:
            _check_plane(name, kind, signature, first)
        elif kind == INSTANCES:
            _check_instances(signature, first)
    _check_points(shapes, signature.leading, settings)
    return replace(spec, dtype=dtype, value_range=range_of_dtype(dtype), kinds=present)


def _check_images(shape: Shape, dtype: str, channels_first: bool) -> None:
    axes = "channels, height, width" if channels_first else "height, width, channels"
    if len(shape) not in (3, 4, 5):
        raise ValueError(
            f"Images must be ({axes}), a batch of those, or a batch of clips (rank 5). "
            f"Received shape {shape}. A gray image needs a channel axis too."
        )
    if "int" not in dtype and "float" not in dtype:
        raise ValueError(f"Images must be integers or floats. Received dtype {dtype}.")
    channels = shape[-3 if channels_first else -1]
    if channels is None:
        raise ValueError(
            f"The number of channels must be known, but the images have shape {shape}. "
            "Pass `channels` when decoding, or state it with tf.ensure_shape."
        )
    if len(shape) == 3 and channels > 4:
        gray = "images[:, None]" if channels_first else "images[..., None]"
        raise ValueError(
            f"Shape {shape} is ambiguous. For a batch of gray images, pass {gray}. For one image "
            f"with {channels} channels, pass images[None]. If the axes are not ({axes}), pass "
            f"`data_format` as {'channels_last' if channels_first else 'channels_first'!r}."
        )
    if not channels_first and shape[-3] in (1, 3) and min(shape[-2] or 0, channels) > 16:
        warnings.warn(
            f"Images of shape {shape} look channels first. If so, set `data_format`.", stacklevel=2
        )
    if 0 in shape[-3:]:
        raise ValueError(f"An image needs at least one pixel. Received shape {shape}.")


def _same(first: Shape, second: Shape) -> bool:
    return all(None in (a, b) or a == b for a, b in zip(first, second, strict=True))


def _check_plane(name: str, kind: str, signature: Signature, first: bool) -> None:
    shape, images, leading = signature.shapes[name], signature.shapes["images"], signature.leading
    dtypes = {signature.dtypes[name], signature.dtypes["images"]}
    if kind == IMAGE and len(set(map(range_of_dtype, dtypes)) - {None}) > 1:
        raise ValueError(f"{name!r} and the images share a value range, but are {sorted(dtypes)}.")
    compared = 3 if kind == IMAGE else 2
    ranks = (2, 3) if kind in (MASK, MAP, HOLES) else (3,)
    if not (
        len(shape) - leading in ranks
        and _same(shape[:leading], images[:leading])
        and _same(*(signature.plane(n, first)[:compared] for n in (name, "images")))
    ):
        raise ValueError(
            f"{name!r} has shape {shape}, which does not match the images' {images}. It needs "
            + ("the same shape." if kind == IMAGE else "their count, height and width.")
        )


def _check_instances(signature: Signature, first: bool) -> None:
    shapes = signature.shapes
    lead, size = shapes["images"][: signature.leading], signature.plane("images", first)[:2]
    slots = shapes[BOX_LABELS][-1:] if BOXES in shapes else ()
    shape, needed = shapes[INSTANCE_MASKS], (*lead, *(slots or [None]), *size)
    if len(shape) != len(needed) or not _same(shape, needed):
        raise ValueError(
            f"For images of shape {shapes['images']}, 'instance_masks' must be "
            f"{(*lead, *(slots or 'B'), *size)}: one mask for each box slot. Received {shape}. "
            "For masks with the images' own layout, pass targets={'instance_masks': 'mask'}."
        )


def _check_points(shapes: Mapping[str, Shape], leading: int, settings: Settings) -> None:
    lead = shapes["images"][:leading]
    if BOXES in shapes:
        boxes, labels = shapes[BOXES], shapes[BOX_LABELS]
        ranks_fit = len(boxes) == leading + 2 and len(labels) == leading + 1
        if not (ranks_fit and _same(boxes, (*lead, None, 4)) and _same(labels, boxes[:-1])):
            raise ValueError(
                f"For images of shape {shapes['images']}, boxes must be {(*lead, 'B', 4)} and "
                f"their labels {(*lead, 'B')}, padded with label -1. "
                f"Received {boxes} and {labels}."
            )
    if KEYPOINTS in shapes:
        shape = shapes[KEYPOINTS]
        if (
            len(shape) - leading not in (2, 3)
            or shape[-1] not in (2, 3)
            or not _same(shape[:leading], lead)
        ):
            raise ValueError(
                f"For images of shape {shapes['images']}, keypoints must be {(*lead, 'K', 3)} or "
                f"{(*lead, 'objects', 'K', 3)}, as x, y and an optional visibility. "
                f"Received {shape}."
            )
        highest = max((max(pair) for pair in settings.keypoint_pairs), default=-1)
        if highest >= (shape[-2] or 0):
            raise ValueError(
                f"`keypoint_pairs` names keypoint {highest}, but the keypoints have shape "
                f"{shape}. Their number must be known, and indices count from 0."
            )
