"""Finds what a source knows of its targets, for a pipeline that does not say."""

import itertools
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from keras_augment.data.codecs.instances import PaintedClasses
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.data.core.fields import ORIGINAL_SIZES, ImageSize
from keras_augment.data.core.index import Size, StreamedIndex
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import survey
from keras_augment.data.reading.selection import Selection
from keras_augment.engine.feeding import Described, Feeder
from keras_augment.targets.labels import no_such_class
from keras_augment.targets.table import CLASS_MASKS
from keras_augment.targets.value_range import check_range

_CHECKED_BYTES = 2**28  # of stored records, whose labels are read before a dataset starts
_SAMPLED_IMAGES = 4
_highest: weakref.WeakKeyDictionary[Reader, dict[int | None, int]] = weakref.WeakKeyDictionary()


def inform(feeder: Feeder, reader: Reader, selection: Selection) -> None:
    """Tells the pipeline what the source knows of its targets. Raises if they do not agree."""
    program, with_labels = feeder.program, "labels" in selection.kept
    stated = program.stated_classes if with_labels else None
    if stated and (label := label_beyond(reader, stated)):
        raise ValueError(no_such_class(f"The source's label {label}", stated))
    if feeder.value_range and reader.format.images.dtype != "uint8":
        # No graph checks the values, so a few records stand for them all.
        found = survey.results(reader, lambda record: record["images"].ravel(), "Reading images")
        if sample := [pixels for _, pixels in itertools.islice(found, _SAMPLED_IMAGES)]:
            check_range(np.concatenate(sample), feeder.value_range)
    if CLASS_MASKS in selection.kept and isinstance(reader.format[CLASS_MASKS], PaintedClasses):
        _check_fill(program.mask_fills, reader.index.class_names() or [])
    arrays: dict[str, Any] = dict.fromkeys(selection.offered)
    arrays |= {key: reader.format[key] for key in selection.kept}
    arrays["images"] = Described((*(reader.index.sizes.common or (None, None)), None), "uint8")
    known = facts_of(reader, counts=with_labels and program.mixes and not stated)
    feeder.learn(known | {"blended": selection.blended}, arrays)


def _check_fill(fills: set[float], names: list[str]) -> None:
    """The usual class to ignore is a real one in a set that has so many."""
    if IGNORED_CLASS in fills and len(names) >= IGNORED_CLASS:
        raise ValueError(
            f"The pipeline fills masks with {IGNORED_CLASS}, which in this source's is the class "
            f"{names[IGNORED_CLASS - 1]!r}. Make its `ignore_class` or `mask_fill_value` -1."
        )


def facts_of(reader: Reader, *, counts: bool) -> dict[str, Any]:
    """The classes are counted only if `counts` asks for that, since it takes time."""
    index, count = reader.index, None
    if counts and _has_classes(reader):
        # The parts of a holdout must agree, even if one of them lacks the last class.
        count = len(index.class_names() or ()) or _highest_label(reader.whole or reader) + 1 or None
    found = {"keypoint_pairs": index.keypoint_pairs, "ignored_class": index.ignored_class}
    return found | {"num_classes": count}


def label_beyond(reader: Reader, num_classes: int) -> int | None:
    """A label of the source that this number of classes leaves no place for, if one is found."""
    if not _has_classes(reader) or 0 < len(reader.index.class_names() or ()) <= num_classes:
        return None
    index, most = reader.index, None
    if isinstance(index, StreamedIndex):
        most = _CHECKED_BYTES // max(index.record_bytes, 1) + 1
    highest = _highest_label(reader, most)
    return highest if highest >= num_classes else None


def resized_sizes(reader: Reader) -> dict[Size, set[Size]] | None:
    """The sizes that images have in the source, by their original size. None if all are that."""
    if type(reader.format[ORIGINAL_SIZES]) is ImageSize:
        return None
    found = defaultdict(set)
    for _, sizes in survey.results(reader, lambda r: (r[ORIGINAL_SIZES], r.size), "Reading sizes"):
        found[tuple(sizes[0].tolist())].add(sizes[1])
    return dict(found)


def _has_classes(reader: Reader) -> bool:
    """Whether each record's label is one integer."""
    labels = reader.format.fields.get("labels")
    return labels is not None and "int" in labels.dtype and labels.shape in ((), (1,))


def _highest_label(reader: Reader, most: int | None = None) -> int:
    """Among the first `most` records, or all of them."""
    known = _highest.setdefault(reader, {})
    if most not in known:
        found = survey.results(
            reader.without_pixels(), lambda record: record["labels"].item(), "Reading labels"
        )
        known[most] = max((label for _, label in itertools.islice(found, most)), default=-1)
    return known[most]
