"""Chooses some of a source's records, for a subset or a holdout, and makes a reader of them."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment.arguments import refuse
from keras_augment.data.core.index import ListedIndex, PickedStream, Sizes, StreamedIndex
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading.matching import NAME
from keras_augment.data.reading.roster import Roster


def checked_indices(indices: Any, count: int) -> np.ndarray:
    """Turns integers, a slice, or a truth value for each record into indices below `count`."""
    if isinstance(indices, slice):
        indices = range(count)[indices]
    places = np.asarray(indices if np.ndim(indices) == 1 else [])
    if places.dtype == bool and len(places) == count:
        places = np.flatnonzero(places)
    if places.dtype.kind not in "iu" or not len(places):
        allowed = f"a list of one or more integers or names, a slice, or {count} truth values"
        raise refuse("indices", indices, allowed)
    if len(outside := places[(places < -count) | (places >= count)]):
        raise IndexError(
            f"`indices` holds {outside[0]}, but the source has {count} readable records, "
            f"numbered 0 to {count - 1}."
        )
    return places.astype("int64") % count


def are_names(indices: Any) -> bool:
    """Returns whether this is a list, an array or a column of text or paths."""
    is_listed = isinstance(indices, list | tuple) or len(getattr(indices, "shape", ())) == 1
    return is_listed and len(indices) > 0 and all(isinstance(each, NAME) for each in indices)


def scores_of(names: Iterable[bytes], seed: int) -> np.ndarray:
    """Returns a random number for each name, which depends on nothing but that and the seed."""
    digests = (hashlib.blake2b(b"%d:%s" % (seed, name), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), ">u8")


def held_out(roster: Roster, originals: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Returns whether each record is held out. Each class gives its share, to within one image.

    `originals` names the image that each record is a copy of. A hash of that name and the seed
    ranks it within its class, so its side hardly depends on which other images there are.
    """
    names, rows, copies = np.unique(originals, return_index=True, return_inverse=True)
    count, wanted = len(names), round(len(names) * fraction)
    if not 0 < wanted < count:
        raise ValueError(
            f"Holding out {fraction:g} of {count} different image(s) leaves one part empty. "
            "Choose another fraction."
        )
    scores, labels = scores_of(names, seed), np.zeros(count)
    if roster.classes is not None:  # copies may disagree in their class, and have no fixed order
        labels = roster.classes[rows]
        np.minimum.at(labels, copies, roster.classes)
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    by_class, starts = np.lexsort((scores, classes)), np.cumsum(sizes) - sizes

    shares = sizes * fraction
    quotas = shares.astype("int64")
    # The images that rounding leaves over come first from classes that keep one for training.
    claims = np.lexsort((scores[by_class[starts]], quotas - shares, quotas + 1 >= sizes))
    quotas[claims[: wanted - quotas.sum()]] += 1

    ranks = np.empty(count, "int64")
    ranks[by_class] = np.arange(count) - starts[classes[by_class]]
    return (ranks < quotas[classes])[copies]


def picked(origin: Reader, ids: np.ndarray, title: Any = None) -> Reader:
    """Returns a reader of the records with these ids, in this order.

    `title` tells this choice from others of the same source, in a folder of caches.
    """
    digest, own = hashlib.sha256(ids.tobytes()).hexdigest(), origin.identity
    location, settings = (own.location, title or digest), (own.settings, digest)
    identity = replace(own, location=location, settings=settings)
    reader = replace(origin, identity=identity, whole=origin.whole or origin)
    if isinstance(origin.index, StreamedIndex):
        return replace(reader, index=PickedStream(origin.index, ids))

    assert isinstance(origin.index, ListedIndex)
    by_id = np.argsort(origin.index.ids)
    rows = by_id[np.searchsorted(origin.index.ids, ids, sorter=by_id)]
    sizes = origin.index.sizes
    if sizes.certain and len(sizes.seen) == origin.index.count():  # or they are a sample's
        sizes = Sizes.of(sizes.seen[rows], certain=True)
    return replace(
        reader, index=ListedIndex.after(origin.index, ids, origin.index.rows[rows], sizes)
    )
