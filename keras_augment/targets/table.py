"""Says which target each key holds, and converts between a caller's dict and flat arrays.

A new kind of target needs its class, and a line in `_BUILT_IN`.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor
from keras_augment.targets.base import Slots, Target
from keras_augment.targets.blended import Blended
from keras_augment.targets.boxes import Boxes
from keras_augment.targets.keypoints import KEYPOINTS, Keypoints
from keras_augment.targets.labels import Labels
from keras_augment.targets.layout import Settings
from keras_augment.targets.objects import (
    INSTANCE_MASKS,
    CrowdFlag,
    Flag,
    InstanceMasks,
    ObjectMasks,
)
from keras_augment.targets.oriented import OrientedBoxes
from keras_augment.targets.planes import ClassMask, Holes, Image, Map, Mask
from keras_augment.targets.regions import MEMBERS, REGION_MAP, Members, RegionMap

Kinds = Mapping[str, Target]  # by the names of flat arrays

CLASS_MASKS = "segmentation_masks"
IMAGES, LABELS, HOLES = Image("images"), Labels("labels"), Holes("inpaint_masks")
_BUILT_IN = (
    IMAGES,
    LABELS,
    Boxes("bounding_boxes"),
    OrientedBoxes("oriented_boxes"),
    Keypoints(KEYPOINTS),
    ClassMask(CLASS_MASKS),
    HOLES,
    InstanceMasks(INSTANCE_MASKS),
    RegionMap(REGION_MAP),
    Members(MEMBERS),
    CrowdFlag("iscrowd"),
    Flag("difficult"),
)
# The kinds that a pipeline's `targets` can give to further keys.
DECLARABLE = {"image": Image, "mask": Mask, "map": Map, "blended": Blended}
KNOWN_KEYS = tuple(
    target.key for target in _BUILT_IN if not (isinstance(target, Flag) or target.is_internal)
)
# Masks of ids and rows of angles go by these two names too, so they may be declared.
RESERVED_KEYS = tuple(key for key in KNOWN_KEYS if key not in (INSTANCE_MASKS, "oriented_boxes"))


def by_name(targets: Iterable[Target]) -> dict[str, Target]:
    return {name: target for target in targets for name in (target.key, *target.names)}


BUILT_IN: Kinds = by_name(_BUILT_IN)


def handled(settings: Settings, blended: Iterable[str], *, moves: bool, mixes: bool) -> Kinds:
    """The targets that go through a pipeline. All other keys go round it.

    `blended` holds the further keys that a source or a model wants mixed.
    """

    def is_handled(target: Target) -> bool:
        if target.key in settings.unchanged or target.key in dict(settings.targets):
            return False
        if target.is_plane or target.has_coordinates or target.is_internal:
            return True
        return mixes or (moves and target.is_resampled)

    declared = [DECLARABLE[kind](key) for key, kind in settings.targets]
    return by_name([*filter(is_handled, _BUILT_IN), *declared, *map(Blended, blended)])


def among(names: Iterable[str], kinds: Kinds) -> list[Target]:
    """The targets that these flat arrays belong to, each once."""
    return [kinds[name] for name in names if name in kinds and kinds[name].names[0] == name]


def flatten(inputs: Any, kinds: Kinds) -> Arrays:
    """The arrays of `inputs` that belong to these targets, in one flat dict."""
    if not isinstance(inputs, Mapping):
        return {"images": inputs}
    flat: Arrays = {}
    for key, value in inputs.items():
        if key in kinds and kinds[key].key == key and value is not None:
            flat.update(kinds[key].flattened(value))  # torch 2.7 could not compile `|=`
    return {name: array for name, array in flat.items() if kinds[name].is_meant(flat)}


def flatten_all(inputs: Mapping[str, Any]) -> Arrays:
    nested = (t for t in _BUILT_IN if t.owns_slots and isinstance(inputs.get(t.key), Mapping))
    return flatten(inputs, by_name([*map(Target, inputs), *nested]))


def unflatten(flat: Mapping[str, Tensor], inputs: Any) -> Any:
    """`inputs`, with the arrays in `flat` put in or added."""
    outputs = dict(inputs) if isinstance(inputs, Mapping) else {}
    # Stored records may have a plain array under a key that now names a dict.
    outputs.update({n: a for n, a in flat.items() if n not in BUILT_IN or BUILT_IN[n].key == n})
    for target in among(flat, BUILT_IN):
        outputs[target.key] = target.nested(flat, outputs.get(target.key))
    if not isinstance(inputs, Mapping) and set(outputs) <= {IMAGES.key, HOLES.key}:
        return outputs["images"]
    return outputs


def by_key(views: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One batch from those of the views, for `x` and `y` to pick from.

    Each key holds a dict by view, and the name of each view holds its images.
    """
    if "" in views:
        return dict(views[""])
    keys = dict.fromkeys(key for batch in views.values() for key in batch)
    joined = {key: {v: batch[key] for v, batch in views.items() if key in batch} for key in keys}
    return joined | joined["images"]


def object_masks(targets: Iterable[Target]) -> ObjectMasks | None:
    return next((target for target in targets if isinstance(target, ObjectMasks)), None)


def settled(arrays: Arrays, kinds: Kinds, settings: Settings) -> tuple[Arrays, Slots | None]:
    """Packed arrays in their final form, and what became of each slot if any target says.

    Upright boxes speak for the slots if there are any, and otherwise oriented ones do.
    """
    targets = among(arrays, kinds)
    masks = object_masks(targets)
    extents = functools.partial(masks.extents, arrays) if masks else None
    for target in targets:
        arrays = arrays | target.settled(arrays, extents, settings)
    owners = [target for target in _BUILT_IN if target.owns_slots and target in targets]
    return arrays, owners[0].slots(arrays, settings) if owners else None


def count_slots(record: Mapping[str, Any]) -> int | None:
    """The objects in one record's flat arrays, or None if no target says or it is a clip."""
    for target in among(record, BUILT_IN):
        if target.owns_slots and np.ndim(record[target.names[0]]) == target.own_rank:
            return len(record[target.names[0]])
    return None


def pads_with_zero(name: str) -> bool:
    """Whether 0 is black, unmarked or invisible in these arrays, as padding should be."""
    return name in BUILT_IN and BUILT_IN[name].pads_with_zero


def padding(name: str, dtype: str) -> Any:
    """The value that pads shorter arrays: 0 or "", but -1 where 0 may be a class or an id."""
    if dtype in ("string", "object", "bool"):
        return False if dtype == "bool" else b""
    return -1 if dtype.startswith("int") and not pads_with_zero(name) else 0


def padded(name: str, array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if array.shape == tuple(shape):
        return array
    value = padding(name, array.dtype.name)
    # Zeros cost no memory until they are written, which counts for empty instance masks.
    result = np.zeros(shape, array.dtype) if value == 0 else np.full(shape, value, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result
