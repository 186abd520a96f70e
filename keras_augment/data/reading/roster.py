"""Reads the id, name, label and class of each of a source's records, without decoding an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.core.fields import NAMES, Field
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import survey
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.oriented import ORIENTED_LABELS

NO_CLASS = -1


@dataclass(frozen=True)
class Roster:
    """Holds the id, name, label and class of each record, in the stored order."""

    ids: np.ndarray
    names: np.ndarray | None  # as bytes. None if the user's feature "names" holds other data
    classes: np.ndarray | None  # each record's rarest class. None if labels are not classes
    boxes: np.ndarray | None = None  # how many each record has, if the records have any
    labels: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "Roster":
        columns = self.names, self.classes, self.boxes, self.labels
        return Roster(self.ids[rows], *(None if a is None else a[rows] for a in columns))


def read(reader: Reader, *, skips: bool) -> Roster:
    reader, format = reader.without_pixels(), reader.format
    keys = [key for key in ("labels", BOX_LABELS, ORIENTED_LABELS) if key in format.usual]
    # One label for the image goes first. Lists of labels usually just repeat the boxes' classes.
    keys.sort(key=lambda key: (len(format[key].shape), key))
    has_names = not (format[NAMES].shape or "float" in format[NAMES].dtype)
    wanted = [*keys, NAMES] if has_names else keys
    found = survey.results(reader, lambda r: r.arrays(wanted), "Reading labels", strict=not skips)
    ids, columns = [], {key: list[Any]() for key in wanted}
    for id_, arrays in found:
        ids.append(id_)
        for key, array in arrays.items():
            columns[key].append(array)
    if not ids:
        raise ValueError("No record can be read. See source.verify().")
    texts = [n if isinstance(n, bytes) else b"%d" % n for n in columns.get(NAMES, ())]
    classes = (_classes(columns[key], format[key]) for key in keys)
    first = next((each for each in classes if each is not None), None)
    counts = [list(map(len, columns[key])) for key in keys if key != "labels"]
    boxes = np.max(counts, axis=0) if counts else None
    names = np.array(texts, object) if has_names else None
    labels = _stacked(columns["labels"]) if "labels" in keys and reader.index.labelled else None
    return Roster(np.array(ids), names, first, boxes, labels)


def _stacked(labels: list[Any]) -> np.ndarray:
    """Lists of different lengths become an array of arrays, since padding would pass for labels."""
    if len({label.shape for label in labels}) == 1:
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def _classes(labels: list[Any], field: Field) -> np.ndarray | None:
    """Returns each record's rarest class, or None unless the labels show two or more classes.

    The labels may be one number for each record, a list, or a vector with a weight for each class,
    of which the largest count.
    """
    if len(field.shape) > 1:
        return None
    if field.shape not in ((), (None,), (1,)):
        if not _are_weights(vectors := np.stack(labels)):
            return None
        owners, values = np.nonzero((vectors == vectors.max(1, keepdims=True)) & (vectors > 0))
    else:
        values = np.concatenate(labels) if field.shape else np.array(labels)
        owners = np.repeat(np.arange(len(labels)), [each.size for each in labels])
        if not ("int" in field.dtype or np.isin(values, (0, 1)).all()):
            return None
    owners, values = owners[values != NO_CLASS], values[values != NO_CLASS]
    classes, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return None
    by_rarity = np.argsort(counts, kind="stable")  # of equally rare classes, the lowest goes first
    ranks = np.full(len(labels), len(classes))
    np.minimum.at(ranks, owners, np.argsort(by_rarity)[places])
    return np.append(classes[by_rarity].astype("int64"), NO_CLASS)[ranks]


def _are_weights(vectors: np.ndarray) -> bool:
    """Tells weights of classes from measurements: some rows are 0 and 1, or all add up to 1."""
    is_within = vectors.min() >= 0 and vectors.max() <= 1
    has_hard_row = np.isin(vectors, (0, 1)).all(axis=1).any()
    return bool(is_within and (has_hard_row or np.allclose(vectors.sum(axis=1), 1, atol=0.02)))
