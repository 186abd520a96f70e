"""Carries records from Python into a graph, for the sources that only Python can read.

Python packs the computed fields of each record into one string, which can wait in a shuffle buffer
as a TFRecord does. The string is a row of *slots*, led by their lengths. Images stay encoded.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs import computed
from keras_augment.data.codecs.computed import Computed, ComputedImages
from keras_augment.data.core.fields import NAMES, Field, Record
from keras_augment.data.core.index import Item, ListedIndex, Segment, StreamedIndex
from keras_augment.data.core.problems import Unreadable
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata import python
from keras_augment.data.tfdata.columns import Column, Fixed, Varying
from keras_augment.data.tfdata.decoders.encoded import EncodedImages
from keras_augment.data.tfdata.decoders.held import Decoded
from keras_augment.data.tfdata.functions import Dataset, generated
from keras_augment.data.tfdata.loops import require, when

# What stands in for the records around a fault in one file. It does not parse, so the fault is
# found, and then explained, like any other.
BROKEN = b"\xffbroken"

_NUMBER_BYTES = 8  # of a slot's length, or of an array's side


class Relay:
    """Packs and unpacks what a graph needs of a source, to decode its images and these keys."""

    def __init__(self, reader: Reader, keys: Iterable[str]) -> None:
        self._reader, self._fields = reader, computed.needed_for(reader.format, keys)
        self._packers = list(map(_packer, self._fields))
        self._slot_counts = list(map(_slot_count, self._fields))
        # The first number is always 0, which no stand-in begins with.
        self._lengths = struct.Struct(f"<{_NUMBER_BYTES}x{sum(self._slot_counts)}q")

    def _packed(self, items: Iterable[Item]) -> np.ndarray:
        """Each call in here costs a small image a hundredth of its time, so there are few."""
        format, packers, lengths = self._reader.format, self._packers, self._lengths.pack
        place = self._reader.index.place if format[NAMES] in self._fields else None
        packed = []
        for id_, data in items:
            if isinstance(data, Unreadable):
                packed.append(BROKEN)
            elif not packers:  # the graph parses such bytes itself, but cannot open their file
                packed.append(data)
            else:
                record = Record(format, data, place(id_)) if place else Record(format, data)
                slots: list[bytes] = []
                try:
                    for packer in packers:
                        slots += packer(record)
                    packed.append(b"".join((lengths(*map(len, slots)), *slots)))
                except ValueError:
                    packed.append(BROKEN)
        return np.array(packed, object)

    def at(self, index: ListedIndex | StreamedIndex, ids: Tensor, places: Tensor) -> Tensor:
        """The packed records of a list by their rows, or of a stream by their offsets."""

        def read(ids: np.ndarray, places: np.ndarray) -> np.ndarray:
            pairs = zip(ids.tolist(), places.tolist(), strict=True)
            return self._packed((id_, index.data_at(id_, place)) for id_, place in pairs)

        return tf.ensure_shape(python.call(read, [ids, places], tf.string), [None])

    def blocks(
        self, index: StreamedIndex, segments: Sequence[Segment], number: Tensor, length: int
    ) -> Dataset:
        """The packed records of one of the segments, `length` at a time."""
        cursors: dict[int, Iterator[Item]] = {}
        unused = itertools.count()

        def start(number: np.ndarray) -> np.int64:
            key = next(unused)
            cursors[key] = index.items_of(segments[int(number)])
            return np.int64(key)

        def block(key: np.ndarray) -> np.ndarray:
            return self._packed(itertools.islice(cursors[int(key)], length))

        def close(key: np.ndarray) -> bool:
            return cursors.pop(int(key), None) is not None

        def closed(key: Tensor) -> Tensor:  # an iterator may outlive Python
            return when(
                python.is_present(),
                lambda: tf.reshape(python.call(close, [key], tf.bool), []),
                tf.constant(False),
            )

        def next_block(key: Tensor) -> Tensor:
            return tf.ensure_shape(python.call(block, [key], tf.string), [None])

        found = generated(lambda: python.call(start, [number], tf.int64), next_block, closed)
        return found.take_while(lambda data: tf.size(data) > 0)

    def columns(self, ids: Tensor, data: Tensor) -> dict[Field, Column]:
        """The column of each computed field. `data` holds packed records, or else their rows."""
        if not self._fields:
            return {}
        index, format = self._reader.index, self._reader.format
        packed = self.at(index, ids, data) if isinstance(index, ListedIndex) else data
        slots = iter(self._slots(packed))
        keys = {field: key for key, field in format.fields.items()}
        return {
            field: _column(field, keys.get(field, ""), *itertools.islice(slots, count))
            for field, count in zip(self._fields, self._slot_counts, strict=True)
        }

    def _slots(self, packed: Tensor) -> list[Tensor]:
        head = self._lengths.size
        numbers = tf.io.decode_raw(packed, tf.int64, fixed_length=head)
        lengths = require(numbers[:, 1:], numbers[:, 0] == 0)
        starts = head + tf.cumsum(lengths, 1, exclusive=True)
        count = sum(self._slot_counts)
        places = zip(tf.unstack(starts, count, 1), tf.unstack(lengths, count, 1), strict=True)
        return [tf.strings.substr(packed, start, length) for start, length in places]


def _is_file(field: Computed) -> bool:
    return isinstance(field, ComputedImages) and field.wanted is not None


def _slot_count(field: Computed) -> int:
    """A file has its orientation beside it, an array its shape, and texts their lengths too."""
    return 1 if not field.shape else 3 if field.dtype == "string" else 2


def _packer(field: Any) -> Callable[[Record], Sequence[bytes]]:
    def numbers(values: Iterable[int]) -> bytes:
        return np.array(list(values), "<i8").tobytes()

    def file(record: Record) -> Sequence[bytes]:
        data, orientation = field.as_file(record)
        return data, orientation.to_bytes(_NUMBER_BYTES, "little")

    def array(record: Record) -> Sequence[bytes]:
        found = record.of(field)
        if field.dtype != "string":
            return found.tobytes(), numbers(found.shape)
        return b"".join(found.flat), numbers(found.shape), numbers(map(len, found.flat))

    if _is_file(field):
        return file
    if field.shape:
        return array
    if field.dtype == "string":
        return lambda record: (field.decode(record),)
    # A number's own `tobytes` first makes an array of it.
    return lambda record: (bytes(field.decode(record).data),)


def _column(field: Any, key: str, data: Tensor, *more: Tensor) -> Column:
    if _is_file(field):
        return EncodedImages(data, field.wanted, tf.cast(_numbers(more[0], "int64"), tf.int32))
    if field.dtype != "string":
        values = _numbers(data, field.dtype)
    elif field.shape:
        lengths = _numbers(more[1], "int64")
        starts = tf.cumsum(lengths, exclusive=True)
        values = tf.ensure_shape(
            tf.strings.substr(tf.strings.reduce_join(data), starts, lengths), [None]
        )
    else:
        values = data
    if not field.shape:
        return Fixed(values)
    shapes = tf.reshape(_numbers(more[0], "int64"), (-1, len(field.shape)))
    starts = tf.cumsum(tf.reduce_prod(shapes, 1), exclusive=True)
    varying = Varying(values, starts, shapes, field.shape, key)
    if isinstance(field, ComputedImages):
        return Decoded(varying, _stack_of(varying))
    return varying if None in field.shape else Fixed(tf.reshape(values, (-1, *field.shape)))


def _stack_of(images: Varying) -> Callable[[], Tensor]:
    """Images are stacked only if their sizes agree. Clips may still differ in their frames."""
    if None in images.known_shape[:-3]:
        return images.stacked
    shape = tf.concat([tf.shape(images.starts, tf.int64), images.shapes[0]], 0)
    return lambda: tf.ensure_shape(tf.reshape(images.values, shape), (None, *images.known_shape))


def _numbers(slot: Tensor, dtype: str) -> Tensor:
    """The numbers in all the records' slots, end to end."""
    data, size = tf.io.decode_raw(tf.strings.reduce_join(slot), tf.uint8), np.dtype(dtype).itemsize
    if dtype == "bool":
        return data > 0
    return tf.bitcast(data if size == 1 else tf.reshape(data, (-1, size)), dtype)
