"""Chooses some of a source's records, for a subset or a holdout, and makes a reader of them."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment.arguments import refuse
from keras_augment.data.index import ListedIndex, PickedStream, Sizes, StreamedIndex
from keras_augment.data.lazy import tf
from keras_augment.data.reader import Reader, on_host
from keras_augment.data.roster import Roster


def checked_indices(indices: Any, count: int) -> np.ndarray:
    """Turns integers, a slice, or a truth value for each record into indices below `count`."""
    if isinstance(indices, slice):
        indices = range(count)[indices]
    places = np.asarray(indices if np.ndim(indices) == 1 else [])
    if places.dtype == bool and len(places) == count:
        places = np.flatnonzero(places)
    if places.dtype.kind not in "iu" or not len(places):
        allowed = f"a list of one or more integers, a slice, or a list of {count} truth values"
        raise refuse("indices", indices if np.size(indices) < 10 else type(indices), allowed)
    if len(outside := places[(places < -count) | (places >= count)]):
        raise IndexError(
            f"`indices` holds {outside[0]}, but the source has {count} readable records, "
            f"numbered 0 to {count - 1}."
        )
    return places.astype("int64") % count


def held_out(roster: Roster, fraction: float, seed: int) -> np.ndarray:
    """Returns whether each record is held out. Each class gives its share, to within one record.

    A released seed must keep its split, and `RandomState` is the one that NumPy never changes.
    """
    # A subset may hold a record twice, and then both go the same way.
    _, rows, copies = np.unique(roster.ids, return_index=True, return_inverse=True)
    count, rng = len(rows), np.random.RandomState(seed % 2**32)
    wanted = round(count * fraction)
    if not 0 < wanted < count:
        raise ValueError(
            f"Holding out {fraction:g} of {count} record(s) leaves one part empty. "
            "Choose another fraction."
        )
    labels = np.zeros(count) if roster.classes is None else roster.classes[rows]
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)

    shares = sizes * wanted / count
    quotas = shares.astype("int64")
    # The records that rounding leaves over come first from classes that keep one for training.
    claims = np.lexsort((rng.random_sample(len(sizes)), quotas - shares, quotas + 1 >= sizes))
    quotas[claims[: wanted - quotas.sum()]] += 1

    by_class = np.lexsort((rng.random_sample(count), classes))
    ranks = np.empty(count, "int64")
    ranks[by_class] = np.arange(count) - (np.cumsum(sizes) - sizes)[classes[by_class]]
    return (ranks < quotas[classes])[copies]


def picked(origin: Reader, ids: np.ndarray, title: Any = None) -> Reader:
    """Returns a reader of the records with these ids, in this order.

    `title` tells this choice from others of the same source, in a folder of caches.
    """
    digest, own = hashlib.sha256(ids.tobytes()).hexdigest(), origin.identity
    location, settings = (own.location, title or digest), (own.settings, digest)
    reader = replace(origin, identity=replace(own, location=location, settings=settings))
    if isinstance(origin.index, StreamedIndex):
        return replace(reader, index=PickedStream(origin.index, ids))

    assert isinstance(origin.index, ListedIndex)
    by_id = np.argsort(origin.index.ids)
    rows = by_id[np.searchsorted(origin.index.ids, ids, sorter=by_id)]
    table, files = on_host(rows), origin.as_files
    return replace(
        reader,
        index=_PickedRows(origin.index, rows),
        decode=lambda chosen: origin.decode(tf.gather(table, chosen)),
        as_files=files and replace(files, record=lambda row: files.record(rows[row])),
    )


class _PickedRows(ListedIndex):
    """Picks some rows of another index. They keep their ids, and so their random draws."""

    def __init__(self, origin: ListedIndex, rows: np.ndarray) -> None:
        self.take_after(origin, origin.ids[rows])
        self.sizes = Sizes.of(origin.sizes.seen[rows], certain=True)
