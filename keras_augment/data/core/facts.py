"""Finds what a source knows of its targets, for a pipeline that does not say."""

import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.core import survey
from keras_augment.data.core.index import Size, StreamedIndex
from keras_augment.data.core.reader import Reader
from keras_augment.data.lazy import tf, traced_as_written
from keras_augment.data.tfdata import guard
from keras_augment.data.tfdata.columns import ORIGINAL_SIZES, images_in, stack
from keras_augment.data.tfdata.functions import output_spec_of
from keras_augment.data.tfdata.order import Order
from keras_augment.engine.facts import Facts
from keras_augment.engine.program import Program

_CHECKED_BYTES = 2**28  # of stored records, whose labels are read before a dataset starts
_GROUP_RECORDS = 256
_highest: weakref.WeakKeyDictionary[Reader, dict[int | None, int]] = weakref.WeakKeyDictionary()


def facts_of(reader: Reader, program: Program, *, with_labels: bool) -> Facts:
    """The classes are counted only for a pipeline that needs their number, since it takes time."""
    index, count = reader.index, None
    if with_labels and program.mixes and not program.stated_classes and _has_classes(reader):
        # The parts of a holdout must agree, even if one of them lacks the last class.
        count = len(index.class_names() or ()) or _highest_label(reader.whole or reader) + 1 or None
    found = {"keypoint_pairs": index.keypoint_pairs, "ignored_class": index.ignored_class}
    return Facts.of(found | {"num_classes": count})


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
    offered: list[str] = []

    def note(ids: Tensor, data: Tensor) -> Tensor:
        offered.extend(reader.decode(data))
        return ids

    output_spec_of(note, reader.group_spec)
    if ORIGINAL_SIZES not in offered:  # by the format itself, which then keeps no other size
        return None
    found = defaultdict(set)
    for group in _undecoded(reader, [ORIGINAL_SIZES, "images"], "Reading sizes"):
        for original, own in zip(group[ORIGINAL_SIZES], group["images"], strict=True):
            found[tuple(original.tolist())].add(tuple(own.tolist()))
    return dict(found)


def _has_classes(reader: Reader) -> bool:
    """Whether each record's label is one integer."""
    if "labels" not in reader.keys.offered:
        return False
    spec = reader.element_spec(None, ["labels"])["labels"]
    return bool(spec.dtype.is_integer and spec.shape.as_list() in ([], [1]))


def _highest_label(reader: Reader, most: int | None = None) -> int:
    """Among the first `most` records, or all of them."""
    known = _highest.setdefault(reader, {})
    if most not in known:
        groups = _undecoded(reader, ["labels"], "Reading labels", most)
        known[most] = max((int(group["labels"].max()) for group in groups), default=-1)
    return known[most]


@traced_as_written
def _undecoded(
    reader: Reader, keys: Sequence[str], title: str, most: int | None = None
) -> list[dict[str, np.ndarray]]:
    """Reads small columns in groups, past any damage. Of "images" it gives only their sizes."""

    def read(ids: Tensor, data: Tensor) -> Arrays:
        columns = reader.columns(ids, data, keys)
        sizes = {"images": images_in(columns).sizes} if "images" in columns else {}
        return sizes | stack({key: columns[key] for key in keys if key != "images"}, None)

    with tf.init_scope():  # the dataset that asks may be made inside a traced function
        order = Order.of(reader.index)
        groups = guard.skipping(survey.groups_of(order, size=_GROUP_RECORDS), read)
        groups = groups if most is None else groups.take(most // _GROUP_RECORDS + 1)
        return list(survey.shown(groups, order.count, title))
