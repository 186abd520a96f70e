"""Joins an encoded image and its targets into an Example, and notes what the manifest needs."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_augment.arguments import describe, option, refuse
from keras_augment.data.codecs import further, headers
from keras_augment.data.codecs.features import SHAPE_SUFFIX
from keras_augment.data.codecs.messages import message_classes
from keras_augment.data.codecs.runs import Runs
from keras_augment.data.core import labels
from keras_augment.data.core.fields import NAMES
from keras_augment.data.core.index import Index, Size
from keras_augment.data.formats import renumbering
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord.manifest import Manifest
from keras_augment.data.writer import oriented
from keras_augment.data.writer.encoding import Encoded
from keras_augment.data.writer.object_features import ObjectFeatures
from keras_augment.targets.keypoints import KEYPOINTS
from keras_augment.targets.objects import INSTANCE_MASKS
from keras_augment.targets.oriented import CORNERS, ORIENTED_LABELS

# The keys for a record's name, its original size, and the features that its source did not read.
# The NUL keeps them apart from a user's keys.
NAME, ORIGINAL_SIZE, UNREAD = "\0name", "\0original size", "\0unread"
_TARGET_KEYS = ("images", "labels", "segmentation_masks", "bounding_boxes", "oriented_boxes")
_OWN_KEYS = (*_TARGET_KEYS, NAME, ORIGINAL_SIZE, UNREAD)
# An unread feature with one of these keys would be taken for something else, so it gets a prefix.
_RESERVED = {
    *_TARGET_KEYS,
    *keys.ORIENTED,
    NAMES,
    keys.LABEL,
    keys.BOX_LABEL,
    *keys.BOX_SIDES,
    keys.IMAGE,
    keys.MASK,
}


def _store(values: Any, feature: Any) -> None:
    array = values if isinstance(values, np.ndarray) else None
    items = [values] if array is None else array.ravel().tolist()
    kind = array.dtype.kind if array is not None else "i" if isinstance(values, int) else "O"
    if kind == "f":
        feature.float_list.SetInParent()  # so that an empty list keeps its type
        feature.float_list.value.extend(items)
    elif kind in "biu":
        feature.int64_list.SetInParent()
        feature.int64_list.value.extend(items if kind == "i" else np.ravel(values).astype("int64"))
    elif all(isinstance(item, str | bytes) for item in items):
        feature.bytes_list.value.extend(i.encode() if isinstance(i, str) else i for i in items)
    else:
        raise ValueError(
            f"only numbers, strings and arrays of them can be stored. Received: {describe(values)}"
        )


def require_unicode(argument: str, name: str) -> None:
    """Refuses a file name that is not valid Unicode, since no manifest could hold it."""
    if name != name.encode(errors="replace").decode():
        raise refuse(argument, name, "valid Unicode. Rename the file or folder in UTF-8")


@dataclass
class Serializer:
    """Serializes the records of one set, and checks that they are all of a kind."""

    class_names: list[str] | None
    origin: Index | None = None  # of the source that the records come from

    # What has been seen so far.
    sizes: set[tuple[int, int]] = field(default_factory=set)
    depths: set[int] = field(default_factory=set)
    dtypes: set[str] = field(default_factory=set)
    label_lengths: set[int] = field(default_factory=set)
    mask_dtype: str | None = None
    max_boxes: int | None = None
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    _objects: ObjectFeatures = field(default_factory=ObjectFeatures)
    _count: int = 0
    _unread: Counter[str] = field(default_factory=Counter)  # how many records have each
    _has_resized: bool = False
    _layout: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self._numbering = labels.Numbering(self.class_names or ())
        for name in self._numbering.names:
            require_unicode("class_names", name)

    def serialize(self, record: Mapping[str, Any], image: Encoded) -> bytes:
        """Returns one serialized Example. `record` holds the targets as arrays."""
        values = dict(image.values)
        if "segmentation_masks" in record:
            self.mask_dtype = "int32" if image.mask_is_wide else self.mask_dtype or "uint8"
        if "labels" in record:
            values[keys.LABEL] = self._label(record["labels"])
        extras = {name: value for name, value in record.items() if name not in _OWN_KEYS}
        self._check_layout([*record.keys() & _TARGET_KEYS, *extras], values, image)
        extras |= self._kept_unread(record)
        for name in sorted(extras.keys() & keys.ORIENTED):
            raise ValueError(f"{name!r} cannot be the key of a further feature. Rename it.")
        turned = None
        if "oriented_boxes" in record:
            turned = oriented.checked(record["oriented_boxes"], image.size_before, self._numbers)
            record = {"bounding_boxes": oriented.bounds_of(turned), **record}
        if "bounding_boxes" in record:
            values |= self._boxes(record["bounding_boxes"], turned, extras, image.size_before)
            if turned:
                count = len(values[keys.BOX_LABEL])
                extras[CORNERS] = turned["corners"][:count]
                extras[ORIENTED_LABELS] = turned["labels"][:count]
            if "labels" not in record:  # or else the names may be those of the labels alone
                labels.check_named(values[keys.BOX_LABEL], self.class_names)
            extras = self._objects.taken_in(extras, record, len(values[keys.BOX_LABEL]), image)
        for name, value in extras.items():
            if name in values or not isinstance(name, str):
                raise ValueError(f"{name!r} cannot be the key of a further feature. Rename it.")
            array = further.resized(name, np.asarray(value), image.size_before, image.size)
            values |= self._extra(name, array)
        if NAME in record and keys.FILE_NAME not in values:
            name = record[NAME].item()
            values[keys.FILE_NAME] = name if isinstance(name, bytes) else os.fsencode(name)
        original = tuple(record.get(ORIGINAL_SIZE, image.size_before))
        if original != image.size:
            self._has_resized = True
            values[keys.ORIGINAL_SIZE] = np.array(original)
        self._count += 1
        if len(self.sizes) < 2:
            self.sizes.add(image.size)
        self.depths.add(image.channels)
        self.dtypes.add(image.dtype)

        example = message_classes()["Example"]()
        features = example.context.feature
        for key, value in values.items():
            _store(value, features[key])
        return bytes(example.SerializeToString(deterministic=True))

    def manifest(self, shards: list[dict[str, Any]], compression: str, largest: int) -> Manifest:
        height, width = next(iter(self.sizes)) if len(self.sizes) == 1 else (None, None)
        image = {
            "height": height,
            "width": width,
            "channels": headers.common_channels(list(self.depths)),
            "dtype": headers.common_dtype(self.dtypes),
        }
        features = {n: {**f, "dtype": f["dtype"] or "float32"} for n, f in self.features.items()}
        self._objects.describe(features, self.origin)
        features |= keys.ORIENTED if CORNERS in features else {}
        for name, count in self._unread.items():  # which came as lists, whatever their length
            if count < self._count:
                features[name]["shape"] = [None]
            elif features[name]["shape"] == [1] and "per_box" not in features[name]:
                features[name]["shape"] = []
        if self._has_resized:
            features[keys.ORIGINAL_SIZE] = {"dtype": "int64", "shape": [None]}
        if len(self.label_lengths) > 1:  # no further feature can have this key
            features["labels"] = {"dtype": "int64", "shape": [None]}
        targets = self.mask_dtype, self.max_boxes, self.class_names, features
        manifest = Manifest(shards, compression, largest, image, *targets, over_white=True)
        if (origin := self.origin) is None:
            return manifest
        names, ids = self.class_names or [], origin.category_ids
        table = renumbering.table_for(names, origin.class_names() or []) if ids else None
        return replace(
            manifest,
            ignored_class=origin.ignored_class,
            lacks_masks=origin.lacks_masks,
            keypoint_pairs=origin.keypoint_pairs,
            category_ids=ids and renumbering.category_ids(ids, table, len(names)),
        )

    def _kept_unread(self, record: Mapping[str, Any]) -> dict[str, np.ndarray]:
        kept = {}
        for key, array in record.get(UNREAD, {}).items():
            is_taken = key in _RESERVED or key in record
            is_flattened = key in (KEYPOINTS, INSTANCE_MASKS) and array.ndim < 2
            kept[f"source/{key}" if is_taken or is_flattened else key] = array
        self._unread.update(kept.keys())
        return kept

    def _check_layout(self, names: list[str], values: Mapping[str, Any], image: Encoded) -> None:
        label = values.get(keys.LABEL, np.zeros(0))
        raw = image.channels, image.dtype, "clip" if keys.FRAMES in values else "image"
        layout = {
            "keys": sorted(names, key=str),
            "label shape": label.shape if label.dtype.kind == "f" else ("any",) * label.ndim,
            "label type": "float" if label.dtype.kind == "f" else "integer",
            "raw layout": raw if values[keys.FORMAT] == "raw" else (),
        }
        self._layout = self._layout or layout
        for name, first in self._layout.items():
            if layout[name] != first:
                raise ValueError(
                    f"all records need the same {name}, but it has {layout[name]} and the first "
                    f"has {first}."
                )

    def _numbers(self, given: np.ndarray) -> np.ndarray:
        """Returns the labels of an image or of its boxes as numbers, looking up class names."""
        if not given.size:  # NumPy takes an empty list for floats
            return given.astype("int64")
        if (numbers := labels.as_numbers(given)) is not None:
            return numbers
        names = [name.decode() if isinstance(name, bytes) else name for name in given.flat]
        if not self.class_names or not all(isinstance(name, str) for name in names):
            raise ValueError(
                f"labels must be numbers, or among {option('class_names')}. "
                f"Received: {describe(given) if given.ndim else repr(given.item())[:40]}"
            )
        return self._numbering(names).reshape(given.shape)

    def _label(self, given: np.ndarray) -> np.ndarray:
        label = self._numbers(given)
        if label.ndim > 1:
            raise ValueError(f"a label must be one value or a vector. Received: {describe(given)}")
        self.label_lengths.add(label.size)
        labels.check_named(label[None], self.class_names)
        return label

    def _boxes(
        self, given: Any, turned: oriented.Boxes | None, extras: Mapping[str, Any], size: Size
    ) -> dict[str, Any]:
        """Returns the features of the upright boxes, with a slot for each of the `turned` too."""
        if not isinstance(given, Mapping) or set(given) != {"boxes", "labels"}:
            raise ValueError(
                "'bounding_boxes' must be a dict with just the keys 'boxes' and 'labels'."
            )
        boxes, classes = given["boxes"], self._numbers(given["labels"])
        if classes.ndim != 1 or (boxes.size + classes.size and boxes.shape != (len(classes), 4)):
            raise ValueError(
                "boxes must be (B, 4) and their labels (B,). "
                f"Received {boxes.shape} and {classes.shape}."
            )
        if (classes % 1 != 0).any():
            fraction = classes[classes % 1 != 0][0]
            raise ValueError(f"box labels must be whole numbers, but one is {fraction}.")
        real = classes >= 0
        fractions = np.where(real[:, None], boxes.reshape(-1, 4), 0) / np.array(
            [size[1], size[0]] * 2
        )
        sound = (np.abs(fractions) <= 2).all(1) & (fractions[:, 2:] >= fractions[:, :2]).all(1)
        if not sound.all():
            raise ValueError(
                f"boxes must be pixel xyxy, within the image of {size}, but box {sound.argmin()} "
                f"is {boxes[sound.argmin()].tolist()}."
            )
        # Padding is left out, unless the boxes after it would lose their rows in a further feature.
        kept = real
        arrays = (each.counts if isinstance(each, Runs) else each for each in extras.values())
        if turned:
            oriented.require_same_objects(turned["labels"], classes)
            kept = real | (turned["labels"] >= 0)
        if turned or any(np.shape(array)[:1] == real.shape for array in arrays):
            kept = np.logical_or.accumulate(kept[::-1])[::-1]
        self.max_boxes = max(self.max_boxes or 1, int(kept.sum()))
        return {
            **dict(zip(keys.BOX_SIDES, fractions[kept].T, strict=True)),
            keys.BOX_LABEL: np.where(real, classes, -1)[kept].astype("int64"),
        }

    def _extra(self, name: str, array: np.ndarray) -> dict[str, Any]:
        dtype = (
            array.dtype.name.replace("float64", "float32")
            if array.dtype.kind in "biuf"
            else "string"
        )
        seen = self.features.setdefault(name, {"dtype": None, "shape": list(array.shape)})
        if array.size:  # NumPy takes an empty list for floats
            seen["dtype"] = seen["dtype"] or dtype
        if len(seen["shape"]) != array.ndim or (array.size and seen["dtype"] != dtype):
            raise ValueError(
                f"{name!r} is {dtype} of shape {array.shape}, "
                f"but was {seen['dtype']} of shape {seen['shape']}."
            )
        seen["shape"] = [
            a if a == b else None for a, b in zip(seen["shape"], array.shape, strict=True)
        ]
        return ({name: array} if array.size else {}) | (
            {name + SHAPE_SUFFIX: np.array(array.shape)} if array.ndim > 1 else {}
        )
