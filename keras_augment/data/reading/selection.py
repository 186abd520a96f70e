"""Works out which of a source's keys go into a batch, and how they are padded."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keras_augment.arguments import refuse
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES, RUNS, Field
from keras_augment.data.core.reader import Reader
from keras_augment.engine.points import (
    BOX_LABELS,
    BOXES,
    CLASS_MASKS,
    FLAGS,
    INSTANCE_MASKS,
    KEYPOINTS,
)

Keys = str | Sequence[str] | None

SLOT_COUNTS = [8 * 2**power for power in range(24)]  # for sets whose fullest image is not known
# In these, 0 is black, unmarked or invisible, which is what padding should be.
_BLANK_AT_ZERO = ("images", CLASS_MASKS, INSTANCE_MASKS, "inpaint_masks", KEYPOINTS, *FLAGS)


def padding(key: str, dtype: str) -> Any:
    """Returns the value that pads shorter arrays: 0 or "", but -1 where 0 may be a class or id."""
    if dtype in ("string", "object", "bool"):
        return False if dtype == "bool" else b""
    return -1 if dtype.startswith("int") and key not in _BLANK_AT_ZERO else 0


def too_many_boxes(count: object, max_boxes: int) -> str:
    return f"An image has {count} boxes, above max_boxes={max_boxes}. Raise that."


class Selection:
    """Holds the keys that `x` and `y` ask for. It raises for whatever would fail in every batch."""

    def __init__(self, reader: Reader, x: Keys, y: Keys, *, mixes: bool) -> None:
        index, format = reader.index, reader.format
        self.offered = [key for key in format.fields if key != RUNS]
        if y == "auto":
            y = "labels" if "labels" in self.offered and index.labelled else None
        self._x, self._y = x or (), y
        self.wanted = wanted = {"images", *_listed("x", self._x), *_listed("y", y)}
        if INSTANCE_MASKS in wanted and index.lacks_masks:
            raise ValueError(
                f"Some objects have only a box, so their {INSTANCE_MASKS!r} would be empty. To "
                "leave out their images, open the annotations with segmented=True."
            )
        if mixes and INSTANCE_MASKS in wanted:
            wanted |= {"iscrowd"} & index.per_object  # which CopyPaste leaves behind
        self.per_object = wanted & index.per_object
        wanted |= {"bounding_boxes"} if self.per_object else set()  # which say what slots are used
        self.kept = [key for key in self.offered if _outer_key(key) in wanted]  # flat, to be read
        if mixes and not set(self.kept) - {"images", NAMES, ORIGINAL_SIZES}:
            self.kept += {"labels"} & set(self.offered)  # it would refuse images alone
        fields = {key: format[key] for key in self.kept}
        _check_padding(fields, self.per_object, mixes=mixes)
        # These become int64, to be padded with -1. Arrays with more axes are taken for pixels.
        self.unsigned = [
            key
            for key, each in fields.items()
            if each.dtype.startswith("uint") and key not in _BLANK_AT_ZERO
            if len(each.shape) in (1, 2)
            if key in self.per_object or (each.shape[0] is None and None not in each.shape[1:])
        ]

    def check_available(self, views: Collection[str], made: Collection[str]) -> None:
        """Takes the names of the pipeline's views, and the keys that it adds."""
        available = set(map(_outer_key, self.offered))
        if taken := sorted(available & set(views)):
            raise ValueError(
                f"The records have the key {taken[0]!r}, so a view needs another name."
            )
        available |= {*views, *made} - {""}
        for name, keys in (("x", self._x), ("y", self._y)):
            if set(_listed(name, keys)) - available:
                raise refuse(name, keys, f"among the keys of the batch, {sorted(available)}")

    def picked(self, batch: Mapping[str, Any]) -> Any:
        """Returns the pair of `x` and `y`, or only `x`."""

        def part(keys: str | Sequence[str]) -> Any:
            return batch[keys] if isinstance(keys, str) else {key: batch[key] for key in keys}

        return part(self._x) if self._y is None else (part(self._x), part(self._y))


def _outer_key(name: str) -> str:
    return "bounding_boxes" if name in (BOXES, BOX_LABELS) else name


def _check_padding(fields: Mapping[str, Field], per_object: set[str], *, mixes: bool) -> None:
    """Looks for arrays of varying length whose padding could pass for data."""
    varying = {name: each.shape for name, each in fields.items() if None in each.shape}
    if mixes and "labels" in varying:
        raise ValueError(
            "The labels are lists of varying length, which cannot be mixed. Store each as a "
            "vector with a 1 for every class that it holds."
        )
    if mixes and (others := sorted(per_object - {INSTANCE_MASKS, KEYPOINTS, *FLAGS})):
        raise ValueError(
            f"Mixing adds box slots, which {others} would not follow. Leave those out."
        )
    shape = varying.get(KEYPOINTS, ())
    if shape[-1:] == (2,) and KEYPOINTS not in per_object and None in shape[-3:]:
        raise ValueError(
            "The number of keypoints varies, so a batch pads them. Store a third column, of "
            "visibility, to tell the padding from real points."
        )


def _listed(name: str, keys: Keys) -> list[str]:
    if keys is None or isinstance(keys, str):
        return [] if keys is None else [keys]
    if not isinstance(keys, list | tuple) or not keys or not all(isinstance(k, str) for k in keys):
        raise refuse(name, keys, "a key, or a list of keys")
    return list(keys)
