"""Holds a group of records while it is being decoded."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.features import Values, unexpected
from keras_augment.data.core.fields import Field, Format, ImageSize, Place
from keras_augment.data.tfdata.columns import Column, Columns, Fixed, Images
from keras_augment.data.tfdata.loops import require

K = TypeVar("K")
T = TypeVar("T")


class Group:
    """Makes each field's column when it is asked for, only once. It mirrors the codecs' `Record`.

    `data` holds each record's stored bytes or its row. `places` gives their names by file, and
    `relayed` the columns that Python has read.
    """

    def __init__(
        self,
        format: Format,
        data: Tensor,
        places: Callable[[], Tensor] = str,
        relayed: dict[Field, Column] | None = None,
    ) -> None:
        self.format, self.data, self.places = format, data, places
        self._columns = relayed or {}

    def of(self, field: Field) -> Any:
        if field not in self._columns:
            self._columns[field] = column(field, self)
        return self._columns[field]

    def columns(self, keys: Iterable[str] | None = None) -> Columns:
        """Returns the columns of these keys, or by default of the usual ones."""
        return {k: self.of(self.format[k]) for k in (self.format.usual if keys is None else keys)}

    @property
    def sizes(self) -> Tensor:
        images: Images = self.of(self.format.images)
        return images.sizes

    def rows(self, feature: Values) -> Any:
        """Returns a RaggedTensor with a row of a feature's values for each record."""
        return self._usual[feature] if feature in self._usual else self._parsed([feature])[feature]

    @functools.cached_property
    def _usual(self) -> dict[Values, Any]:
        """One operation parses these. Those on request cost nothing unless they are wanted."""
        absent = [Values.of(key, kind, None) for key, kind in self.format.absent.items()]
        found = self._parsed(
            [*absent, *_features_in(map(self.format.fields.get, self.format.usual))]
        )
        for each in absent:
            require(self.data, tf.size(found[each].values) == 0, unexpected(each.key, each.kind))
        return found

    def _parsed(self, features: list[Values]) -> dict[Values, Any]:
        plain, in_steps = (
            {
                each.key: tf.io.RaggedFeature(each.kind, row_splits_dtype=tf.int64)
                for each in features
                if each.in_sequence == in_sequence
            }
            for in_sequence in (False, True)
        )
        rows = dict(tf.io.parse_example(self.data, plain))
        if in_steps:
            lists = tf.io.parse_sequence_example(self.data, sequence_features=in_steps)[1]
            rows |= {key: values.merge_dims(1, 2) for key, values in lists.items()}
        return {each: rows[each.key] for each in features}


def _features_in(parts: Iterable[Any]) -> Iterator[Values]:
    """Finds the features that these fields read, and those that their own parts read."""
    for part in parts:
        yield from [part] if isinstance(part, Values) else ()
        if isinstance(part, Field | tuple):
            yield from _features_in(part if isinstance(part, tuple) else vars(part).values())


@functools.singledispatch
def column(field: Field, group: Group) -> Column:
    raise NotImplementedError(f"No graph decodes {type(field).__name__}.")


@column.register
def _places(field: Place, group: Group) -> Column:
    return Fixed(group.places())


@column.register
def _image_sizes(field: ImageSize, group: Group) -> Column:
    return Fixed(group.sizes)


def once_for_each(make: Callable[[K], T]) -> Callable[[K], T]:
    """Keeps what is made of an object, such as a field's tensors, for as long as that lives."""
    made = weakref.WeakKeyDictionary[K, T]()
    return lambda owner: made[owner] if owner in made else made.setdefault(owner, make(owner))
