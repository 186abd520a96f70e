"""Reads the id, name and class of each of a source's records, without decoding an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.backend import Tensor
from keras_augment.data.core import survey
from keras_augment.data.core.reader import Reader
from keras_augment.data.lazy import tf, traced_as_written
from keras_augment.data.tfdata import guard
from keras_augment.data.tfdata.blame import unwrapping
from keras_augment.data.tfdata.columns import NAMES, stack
from keras_augment.data.tfdata.order import Order
from keras_augment.engine.points import BOX_LABELS

NO_CLASS = -1


@dataclass(frozen=True)
class Roster:
    """Holds the id, name and class of each record, in the stored order."""

    ids: np.ndarray
    names: np.ndarray | None  # as bytes. None if the user's feature "names" holds other data
    classes: np.ndarray | None  # each record's rarest class. None if labels are not classes

    def __getitem__(self, rows: np.ndarray) -> "Roster":
        names, classes = (None if a is None else a[rows] for a in (self.names, self.classes))
        return Roster(self.ids[rows], names, classes)


@traced_as_written
def read(reader: Reader, *, skips: bool) -> Roster:
    keys = [NAMES, *(key for key in ("labels", BOX_LABELS) if key in reader.keys.usual)]
    specs = reader.element_spec(None, keys)
    if specs[NAMES].shape.rank or specs[NAMES].dtype.is_floating:
        keys.remove(NAMES)

    def facts(ids: Tensor, data: Tensor) -> dict[str, Tensor]:
        found = {"ids": ids} | stack(reader.columns(ids, data, keys), None)
        if NAMES in found and found[NAMES].dtype != tf.string:
            found[NAMES] = tf.as_string(found[NAMES])
        return found

    order = Order.of(reader.index)
    stored = survey.groups_of(order, size=None if order.segments else 4096)
    read = guard.skipping(stored, facts) if skips else guard.raising(stored, facts, reader, None)
    with tf.init_scope(), unwrapping():
        groups = list(survey.shown(read, order.count, "Reading labels"))
    if not groups:
        raise ValueError("No record can be read. See source.verify().")
    ids = np.concatenate([group["ids"] for group in groups])
    names = np.concatenate([group[NAMES] for group in groups]) if NAMES in keys else None
    # One label for the image goes first. Lists of labels usually just repeat the boxes' classes.
    ranked = sorted({BOX_LABELS, "labels"} & set(keys), key=lambda k: (specs[k].shape.rank, k))
    found = (_classes([group[key] for group in groups], specs[key]) for key in ranked)
    return Roster(ids, names, next((classes for classes in found if classes is not None), None))


def _classes(groups: list[np.ndarray], spec: Any) -> np.ndarray | None:
    """Returns each record's rarest class, or None unless the labels show two or more classes.

    The labels may be one number for each record, a padded list, or a vector with a weight for each
    class, of which the largest count.
    """
    if spec.shape.rank == 1 and spec.shape[0] not in (None, 1):
        if not _are_weights(np.concatenate(groups)):
            return None
        places = np.arange(spec.shape[0])
        groups = [
            np.where((group == group.max(1, keepdims=True)) & (group > 0), places, NO_CLASS)
            for group in groups
        ]
    elif spec.shape.rank > 1 or not (spec.dtype.is_integer or _are_binary(groups)):
        return None
    lists = [
        group.reshape(len(group), group.size // len(group)).astype("int64") for group in groups
    ]
    classes, counts = np.unique(
        np.concatenate([each.ravel() for each in lists]), return_counts=True
    )
    if len(classes[classes != NO_CLASS]) < 2:
        return None
    rarity = np.where(classes == NO_CLASS, np.inf, counts)
    rarest = []
    for each in lists:
        each = each if each.size else np.full((len(each), 1), NO_CLASS)
        each = np.sort(each, axis=1)  # so that equally rare classes are chosen between alike
        places = np.searchsorted(classes, each)
        rarest.append(each[np.arange(len(each)), rarity[places].argmin(axis=1)])
    return np.concatenate(rarest)


def _are_weights(vectors: np.ndarray) -> bool:
    """Tells weights of classes from measurements: some rows are 0 and 1, or all add up to 1."""
    is_within = vectors.min() >= 0 and vectors.max() <= 1
    has_hard_row = np.isin(vectors, (0, 1)).all(axis=1).any()
    return bool(is_within and (has_hard_row or np.allclose(vectors.sum(axis=1), 1, atol=0.02)))


def _are_binary(groups: list[np.ndarray]) -> bool:
    return all(np.isin(group, (0, 1)).all() for group in groups)
