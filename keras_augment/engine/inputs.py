"""Checks what a layer is called on, and separates the arrays it handles from those it passes on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_augment import arguments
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

# The names of keys that hold geometry, in lower case. Masks of other names are known by their size.
_MASKS = re.compile(r"((gt|instance|semantic|seg\w*)_?)?masks?|seg|segmentations?")
_COORDINATES = re.compile(
    r"segments|(.*[_ /.-])?((o?b|r|bounding|rotated|oriented)?box(es)?|obbs?|poly(gon|line)?s?"
    r"|quads?|contours?|corners|(key)?points?|kpts?|landmarks?|joints)(_?[23]d|_[xywhcrn]{2,7})?"
)
_OF_A_BOX = re.compile(
    r"(.*_)?(angle|theta|rotation|orientation|yaw|heading|cent(er|re)|corner|mask)s?(_deg|_rad)?"
)
_LEAST_GRID = 8  # rows and columns. Smaller matrices, such as a camera's, are not taken for grids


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
        keys = arguments.describe(list(inputs))
        raise ValueError(f"A dict input needs the key 'images'. Received keys: {keys}")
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
                f"{arguments.describe(list(boxes) if isinstance(boxes, Mapping) else boxes)}"
            )
        flat |= {BOXES: boxes["boxes"], BOX_LABELS: boxes["labels"]}
    others = [name for name in FLAGS if kinds.get(name) == OTHER and not _is_flag(name, flat)]
    return {name: value for name, value in flat.items() if name not in others}


def _is_flag(name: str, flat: Mapping[str, Any]) -> bool:
    """Whether it has a value for each object. If not, the key means what the user means by it."""
    if name not in flat or not {BOX_LABELS, INSTANCE_MASKS} & set(flat):
        return False
    slots = shape_of(flat[BOX_LABELS]) if BOXES in flat else shape_of(flat[INSTANCE_MASKS])[:-2]
    shape = shape_of(flat[name])
    return len(shape) == len(slots) and _same(shape, slots)


def check_keys(inputs: Mapping[str, Any], settings: Settings, *, moves: bool) -> None:
    """Raises for arrays that belong on the images, but have a key that does not move with them."""
    declared = dict(settings.targets)
    handled = {*KNOWN_KEYS, *declared, BOXES, BOX_LABELS} - {"bounding_boxes", "labels"}
    others = {name: value for name, value in inputs.items() if name not in handled}
    missing = sorted(set(declared) - set(inputs))
    if not (others and (moves or missing)):
        return
    size, leading = size_of(inputs["images"], settings), len(shape_of(inputs["images"])) - 3
    for path, value in arrays_in(others):
        name = "/".join(path)
        if name in (*handled, "bounding_boxes") or {name, *path} & set(settings.unchanged):
            continue
        # A list has as many axes as it takes, since it may be ragged or empty.
        own = (None,) * 2 if isinstance(value, list | tuple) else shape_of(value)[leading:]
        is_plane = covers(shape_of(value)[max(leading, 0) :], size)
        if is_plane and missing:
            raise ValueError(
                f"`targets` names {missing[0]!r}, which the input lacks, while {[name]} would stay "
                f"as they are. Correct the key, or put {missing[0]!r}: None into the input."
            )
        if moves and (is_plane or is_named_as_target(path, own)):
            raise ValueError(_left_behind(name, path[0], is_plane))


def _left_behind(name: str, key: str, is_plane: bool) -> str:
    start = f"{name!r} would stay where it is while the images move."
    if key == "labels":
        return f"{start} Use the key 'segmentation_masks', or one that you declare in `targets`."
    ways = (
        "Use the key 'segmentation_masks', or declare a key of your own in `targets`, as a "
        "'mask', a 'map' or an 'image'."
        if is_plane
        else "Only 'segmentation_masks', 'instance_masks', 'keypoints' and the upright 'boxes' of "
        "'bounding_boxes' move, so pass the corners of any other shape as 'keypoints'."
    )
    return f"{start} {ways} If it is right as it is, pass targets={{{name!r}: 'unchanged'}}."


def arrays_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """What may hold numbers in nested dicts and lists, with the keys that lead there."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from arrays_in(inner, (*path, str(key)))
    elif isinstance(value, list | tuple):
        if not (value and isinstance(value[0], str | bytes)):
            yield path, value
        for inner in value:
            if isinstance(inner, Mapping) or shape_of(inner):
                yield from arrays_in(inner, path)
    elif shape_of(value) and not re.search("string|^.[SU]", str(getattr(value, "dtype", ""))):
        yield path, value


def is_named_as_target(path: Sequence[str], own: Shape) -> bool:
    """Whether the last of these keys names geometry, and one image's share has the axes for it."""
    name = path[-1].lower() if path else ""
    if "bounding_boxes" in path[:-1] and (len(own) > 2 or _OF_A_BOX.fullmatch(name)):
        return True
    is_mask = len(own) > 1 and _MASKS.fullmatch(name)
    return bool(is_mask or (own not in ((), (1,)) and _COORDINATES.fullmatch(name)))


def check_axes(images: Any, settings: Settings) -> None:
    """Raises if the images' shape makes far better sense in the other data format."""
    shape, first = shape_of(images), settings.data_format == "channels_first"
    if len(shape) < 4:  # which is refused in any case, if it has many channels
        return
    side, middle, channels = (each or 0 for each in (shape[:-4:-1] if first else shape[-3:]))
    least = min(middle, channels)
    if side and least > 4 and (side == 3 or 4 * side <= least or side < middle == channels):
        other = "channels_last" if first else "channels_first"
        raise ValueError(
            f"Images of shape {shape} would be read as {size_of(images, settings)} pixels with "
            f"{channels} channels. Pass data_format={other!r} if they have {side}, and "
            f"data_format={settings.data_format!r} if that reading is right."
        )


def shape_of(value: Any) -> Shape:
    if isinstance(value, Image.Image):
        return value.height, value.width
    sides = getattr(value, "shape", None) or ()
    return tuple(side if is_integer(side) else None for side in sides)


def size_of(images: Any, settings: Settings) -> Shape:
    first = settings.data_format == "channels_first"
    return shape_of(images)[slice(-2, None) if first else slice(-3, -1)]


def lies_on(value: Any, size: Shape) -> bool:
    """Whether it is an array that has this height and width, with or without channels."""
    shape = shape_of(value)
    return len(size) == 2 and size in (shape[-2:], shape[-3:-1])


def covers(shape: Shape, size: Shape) -> bool:
    """Whether one image's array has a value for each place in an image of this size.

    It may have channels. Its grid may be flattened, or scaled, or lack a border on all sides.
    """
    grids = {shape[-2:], shape[-3:-1]}
    if len(size) != 2 or {size, (None, None)} & grids:
        return len(size) == 2
    height, width = size[0] or 0, size[1] or 0
    if shape[:1] == (height * width,) and len(shape) < 3 and min(height, width) >= _LEAST_GRID:
        return True
    return bool(height and width) and any(
        min(rows or 0, columns or 0) >= _LEAST_GRID
        and (rows * width == columns * height or rows - height == columns - width)  # type: ignore[operator]
        for rows, columns in (grid for grid in grids if len(grid) == 2)
    )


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
