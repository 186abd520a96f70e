"""Joins the two halves of a format: an index that finds records, and a decoder that reads them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.backend import Tensor
from keras_augment.data.core.index import Index, ListedIndex, Size, Sizes
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.columns import (
    NAMES,
    ORIGINAL_SIZES,
    Column,
    Columns,
    Decoder,
    Deferred,
    Fixed,
    Offer,
    images_in,
    made,
    stack,
    taken,
    usual_keys,
)
from keras_augment.data.tfdata.functions import output_spec_of


@dataclass(frozen=True)
class Identity:
    """Holds all that decides a source's records. A disk cache is reused while this is equal."""

    location: Any  # what the user pointed at
    settings: Any  # whatever else shapes the records, with a `repr` that shows all of it
    further_files: Sequence[str] = ()  # that are read besides the index's own `files`
    searched: Sequence[str] = ()  # folders in which every subfolder counts as data


@dataclass(frozen=True)
class AsFiles:
    """Gives the writer the records of a source of image files, without decoding them."""

    record: Callable[[int], dict[str, Any]]  # takes a row of the index
    channels: int
    dtype: str


@dataclass(frozen=True)
class ColumnKeys:
    """Lists the keys of a source's columns. They are flat, such as "bounding_boxes/labels"."""

    offered: list[str]  # all of them
    usual: list[str]  # those that a record has by default
    stored: list[str]  # those that a copy must keep, since the others are computed from them


@dataclass(eq=False)
class Reader:
    """Holds everything that datasets, caches and the writer need to read one source."""

    index: Index
    decode: Decoder
    identity: Identity
    is_cache: bool = False  # whether all is decoded already, so that reading cannot fail
    as_files: AsFiles | None = None
    all_sizes: Sizes | None = None  # set by `survey.all_sizes`, if the index has only a sample
    whole: "Reader | None" = None  # of which this one picks some records

    @functools.cached_property
    def file_names(self) -> Tensor:
        return as_names(self.index.files)

    def columns(self, ids: Tensor, data: Tensor, keys: Sequence[str] | None = None) -> Columns:
        """Returns the columns of a group of records: those in `keys`, or else the usual ones."""
        return taken(self._offer(ids, data), keys)

    def _offer(self, ids: Tensor, data: Tensor) -> Offer:
        """Returns the decoder's columns, plus the names and original sizes of every source."""
        offer = self.decode(data)
        own = offer.get(NAMES)
        sizes = Deferred(lambda: Fixed(images_in(offer).sizes), on_request=True)
        further: Offer = {ORIGINAL_SIZES: offer.get(ORIGINAL_SIZES, sizes)}
        if NAMES not in usual_keys(offer):  # a feature of the user's called "names" wins
            further[NAMES] = Deferred(
                lambda: self._names(ids, own), on_request=True, derived=own is None
            )
        return offer | further

    def _names(self, ids: Tensor, own: Column | Deferred | None) -> Column:
        """Returns the records' names. One that has none is called "file:number"."""
        if own is not None and self.index.ids_per_file == 1:  # an image file always has a name
            return made(own)
        step = self.index.ids_per_file
        files = tf.strings.regex_replace(tf.gather(self.file_names, ids // step), r".*[/\\]", "")
        places = tf.strings.join([files, ":", tf.as_string(ids % step)])
        if own is None:
            return Fixed(places)
        names = made(own).stacked()
        return Fixed(tf.where(names == b"", places, names))

    @functools.cached_property
    def keys(self) -> ColumnKeys:
        offer: Offer = {}

        def note(ids: Tensor, data: Tensor) -> Tensor:
            offer.update(self._offer(ids, data))
            return ids

        output_spec_of(note, self.group_spec)
        stored = [key for key, each in offer.items() if not getattr(each, "derived", False)]
        return ColumnKeys(list(offer), usual_keys(offer), stored)

    def element_spec(self, size: Size | None, keys: Sequence[str] | None = None) -> dict[str, Any]:
        """Returns the TensorSpec of each array of one record, by its flat key."""
        kind = size, tuple(self.keys.usual if keys is None else keys)
        if kind not in self._specs:
            self._specs[kind] = element_spec(
                lambda ids, data: self.columns(ids, data, kind[1]), self.group_spec, size
            )
        return self._specs[kind]

    @functools.cached_property
    def _specs(self) -> dict[Any, dict[str, Any]]:
        return {}

    @property
    def group_spec(self) -> tuple[Any, Any]:
        data = tf.int64 if isinstance(self.index, ListedIndex) else tf.string
        return tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], data)


def element_spec(columns: Callable[..., Columns], given: Any, size: Size | None) -> dict[str, Any]:
    specs = output_spec_of(lambda *group: stack(columns(*group), size), given)
    return {name: tf.TensorSpec(s.shape[1:], s.dtype) for name, s in specs.items()}


def as_names(paths: Sequence[str]) -> Tensor:
    """Turns paths or other text into a string tensor, even if they are not valid Unicode."""
    return on_host(np.array([path.encode(errors="surrogateescape") for path in paths], object))


def on_host(array: np.ndarray) -> Tensor:
    """Returns a CPU tensor that graphs refer to rather than copy, even if made while tracing."""
    with tf.init_scope(), tf.device("CPU"):
        return tf.constant(array, tf.string if array.dtype == object else None)
