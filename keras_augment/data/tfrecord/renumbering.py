"""Keeps labels and class names together when a source is written under a new list of names."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data import labels
from keras_augment.data.lazy import traced_as_written
from keras_augment.data.source import Source
from keras_augment.engine.points import BOX_LABELS

Record = dict[str, Any]


def renumberer(source: Source, names: list[str]) -> Callable[[Record], Record]:
    """Returns a function that renumbers a record's labels to fit `names`.

    If `names` has one of the source's names in another place, the labels follow their names.
    Otherwise the labels stay, and `names` only renames them.
    """
    own = source.class_names or []
    if not labels.moved_name(names, own):
        if renamed := [f"{a!r} is now {b!r}" for a, b in zip(own, names, strict=False) if a != b]:
            warnings.warn(
                f"{option('class_names')} renames the classes by their place: "
                f"{', '.join(renamed[:5])}. Make sure that it has the order of source.class_names.",
                stacklevel=2,
            )
        return lambda record: record
    key, numbering = _key_of_classes(source), labels.Numbering(names)

    def moved(old: Any) -> np.ndarray:
        new = np.array(old)
        named = new >= 0
        new[named] = numbering([own[n] if n < len(own) else str(n) for n in new[named].tolist()])
        return new

    def renumbered(record: Record) -> Record:
        if key == "labels":
            return record | {"labels": moved(record["labels"])}
        boxes = record["bounding_boxes"]
        return record | {"bounding_boxes": boxes | {"labels": moved(boxes["labels"])}}

    return renumbered


def _key_of_classes(source: Source) -> str:
    reader = source._reader
    stored = traced_as_written(lambda: reader.keys.stored)()
    found = sorted({"labels", BOX_LABELS, "segmentation_masks"} & set(stored))
    if found in (["labels"], [BOX_LABELS]):
        spec = traced_as_written(reader.element_spec)(None, found)[found[0]]
        if spec.dtype.is_integer and spec.shape.as_list() in ([], [None]):  # not one-hot
            return found[0]
    raise ValueError(
        f"{option('class_names')} has another order than the source's {source.class_names}, but "
        "only a source with nothing but class labels, or box labels, can be renumbered. Leave "
        "it out, or list the classes in the source's order."
    )
