"""Reads an epoch's records in their order, and hands them on in groups, still undecoded."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.held import as_bytes
from keras_augment.data.core.index import (
    FILE,
    HELD_BYTES,
    UNKNOWN,
    ListedIndex,
    PickedStream,
    StreamedIndex,
)
from keras_augment.data.tfdata.functions import (
    Dataset,
    filtered,
    flat_mapped,
    flat_mapped_in_parallel,
    interleaved,
    mapped,
    unbatched,
)
from keras_augment.data.tfdata.loops import when
from keras_augment.data.tfdata.order import FILES_AT_ONCE, Order
from keras_augment.data.tfdata.tensors import on_host

# What stands in for the records around a fault in one file, or in the total. Neither parses, so
# the fault is found, and then explained, like any other.
BROKEN, MISCOUNTED = b"\xffbroken", b"\xffmiscounted"
_END = b"\xffend"
_BLOCK_RECORDS, _BLOCK_BYTES = 128, 2**20
# Copying within a block is four times as fast as record by record, but holds all copies at once.
_BLOCK_COPIES = 32

Sieve = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # from a block's ids and data to others


def groups(order: Order, epoch: Tensor, start: Tensor, size: int) -> Dataset:
    """(ids, data) of `size` records at a time, from the one at position `start` on.

    The data are the stored bytes of each record, or its row in a listed index.
    """
    if isinstance(order.index, ListedIndex):
        ids, rows, places = (
            on_host(order.index.ids),
            on_host(order.index.rows),
            order.rows_in(epoch),
        )

        def group(first: Tensor) -> tuple[Tensor, Tensor]:
            chosen = places[first : first + size]
            return tf.gather(ids, chosen), tf.gather(rows, chosen)

        return mapped(tf.data.Dataset.range(start, order.count, size), group)
    read = _picked if isinstance(order.index, PickedStream) else _whole
    return read(order, epoch).skip(start).batch(size)


def _whole(order: Order, epoch: Tensor) -> Dataset:
    """All the records of the order's segments."""
    records = _stream(order, epoch)
    if order.seed is not None:
        records = order.through_buffer(records, epoch)
    if order.leaves_one_out:
        left_out = order.left_out(epoch)
        records = filtered(records, lambda id_, _: id_ != left_out)
    if order.count and any(segment.count == UNKNOWN for segment in order.segments):
        count, block = tf.constant(order.count, tf.int64), _block_length(order)
        records = unbatched(_as_counted(records, count, _block_for(order.count, block), MISCOUNTED))
    return records


def _picked(order: Order, epoch: Tensor) -> Dataset:
    """Only the records that the order's rows name, each as often as it is named."""
    assert isinstance(order.index, PickedStream)
    rows = order.rows_in(epoch)
    wanted = tf.gather(on_host(order.index.ids), rows)
    if order.offsets is not None:
        return _by_position(order.index, wanted, tf.gather(on_host(order.offsets), rows))
    if order.seed is None and (np.diff(order.index.ids[order.rows]) < 0).any():
        return _out_of_turn(order, epoch, wanted)
    wanted = tf.sort(wanted)
    at_once = order.most_copies <= _BLOCK_COPIES
    records = _stream(order, epoch, _among(wanted, repeats=at_once))

    def repeated(id_: Tensor, data: Tensor) -> Dataset:
        copies = tf.maximum(_copies(wanted, id_[None])[0], 1)
        return tf.data.Dataset.from_tensors((id_, data)).repeat(copies)

    if not at_once:
        records = flat_mapped(records, repeated)
    return records if order.seed is None else order.through_buffer(records, epoch)


def _by_position(index: StreamedIndex, ids: Tensor, offsets: Tensor) -> Dataset:
    """Opens a record's file for it alone, which allows any order."""
    paths = on_host(as_bytes(index.files))

    def read(id_: Tensor, offset: Tensor) -> Dataset:
        record = _tfrecords(tf.gather(paths, id_ // FILE), "", offset, buffer_bytes=0)
        stand_in = tf.data.Dataset.from_tensors(BROKEN)
        data = record.take(1).ignore_errors().concatenate(stand_in).take(1)
        return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(id_), data)

    return flat_mapped_in_parallel(tf.data.Dataset.from_tensor_slices((ids, offsets)), read)


def _tfrecords(path: Tensor, compression: Tensor, offset: Tensor, buffer_bytes: int) -> Dataset:
    """A file's records from a byte on, which `tf.data.TFRecordDataset` has no argument for."""
    records = tf.raw_ops.TFRecordDatasetV2(
        filenames=path[None],
        compression_type=compression,
        buffer_size=buffer_bytes,
        byte_offsets=offset[None],
    )
    return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))


def _out_of_turn(order: Order, epoch: Tensor, wanted: Tensor) -> Dataset:
    """Records in another order than the files', which are read once for each memory's worth."""
    assert isinstance(order.index, StreamedIndex)
    held = max(1, HELD_BYTES // max(order.index.record_bytes, 1))
    if order.count > held:
        warnings.warn(
            "This subset is not in the order of its files, so keeping its order takes "
            f"{-(-order.count // held)} readings of them. Pass subset() sorted indices.",
            stacklevel=2,
        )

    def part(first: Tensor) -> Dataset:
        own = wanted[first : first + held]

        def arranged(ids: Tensor, data: Tensor) -> tuple[Tensor, Tensor]:
            places = tf.minimum(tf.searchsorted(ids, own), tf.size(ids) - 1)
            return own, tf.where(tf.gather(ids, places) == own, tf.gather(data, places), BROKEN)

        records = _stream(order, epoch, _among(tf.sort(own), repeats=False))
        return unbatched(mapped(records.batch(held), arranged))

    return flat_mapped(tf.data.Dataset.range(0, order.count, held), part)


def _copies(wanted: Tensor, ids: Tensor) -> Tensor:
    first, end = (tf.searchsorted(wanted, ids, side, tf.int64) for side in ("left", "right"))
    return end - first


def _among(wanted: Tensor, *, repeats: bool) -> Sieve:
    """Keeps the records with these sorted ids. Damage stays too, since it may have cost one."""

    def sieve(ids: Tensor, data: Tensor) -> tuple[Tensor, Tensor]:
        copies = tf.maximum(_copies(wanted, ids), tf.cast(data == BROKEN, tf.int64))
        kept = tf.repeat(tf.range(tf.size(ids)), copies if repeats else tf.minimum(copies, 1))
        return tf.gather(ids, kept), tf.gather(data, kept)

    return sieve


def _block_length(order: Order) -> int:
    assert isinstance(order.index, StreamedIndex)
    return max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES // max(order.index.record_bytes, 1)))


def _stream(order: Order, epoch: Tensor, sieve: Sieve | None = None) -> Dataset:
    """(id, data) of the segments' records. A shuffled order takes them from several in turn."""
    index, shuffles = order.index, order.seed is not None
    assert isinstance(index, StreamedIndex)
    containers = [index.container(segment) for segment in order.segments]
    block = _block_length(order)
    numbers = []
    for segment, container in zip(order.segments, containers, strict=True):
        length = block if shuffles else _block_for(segment.count, block)
        own = segment.count, segment.skip, segment.ends_file, container.footer_bytes, length
        numbers.append((segment.file * FILE + segment.first, *own))
    table = (
        on_host(as_bytes([container.path for container in containers])),
        on_host(as_bytes([container.compression for container in containers])),
        *(on_host(column) for column in np.array(numbers, "int64").reshape(-1, 6).T),
    )

    whole_files = all(s.count == UNKNOWN or (s.ends_file and not s.skip) for s in order.segments)

    def read(path: Tensor, compression: Tensor, *numbers: Tensor) -> Dataset:
        first_id, count, skip, ends_file, footer_bytes, length = numbers
        if index.fixed_length:
            data = tf.data.FixedLengthRecordDataset(path, index.record_bytes, 0, footer_bytes)
        else:
            data = tf.data.TFRecordDataset(path, compression)
        if not whole_files:  # each stage costs something for every record
            data = data.skip(skip).take(tf.where(count == UNKNOWN, count, count + ends_file))
        blocks = _as_counted(data, count, length, BROKEN, first_id)
        blocks = mapped(blocks, sieve) if sieve else blocks
        return unbatched(blocks.prefetch(1) if block > 1 else blocks)  # each file on its own thread

    places = order.segments_in(epoch)
    opened = tf.data.Dataset.from_tensor_slices(tuple(tf.gather(c, places) for c in table))
    return interleaved(opened, read, FILES_AT_ONCE) if shuffles else flat_mapped(opened, read)


def _block_for(count: int, least: int) -> int:
    """Returns a block length by which the last of `count` records does not end its block.

    If the file has a record too many, that block then fails, and with it a batch. In a block of its
    own, the fault would come after the last batch, where `fit` and `evaluate` stop reading.
    """
    return next(length for length in itertools.count(least) if count <= 0 or count % length)


def _as_counted(
    records: Dataset, count: Tensor, block: Tensor, stand_in: bytes, first_id: Tensor | None = None
) -> Dataset:
    """Blocks of (ids, data), with `stand_in` as the data where there are not `count` records.

    The records are data that get ids from `first_id` on, or else (id, data) already. They are
    checked a block at a time, since a call for each would cost more than reading it.
    """
    end = (np.int64(0), _END) if first_id is None else _END
    blocks = records.concatenate(tf.data.Dataset.from_tensors(end)).batch(block)
    # A failed read loses its block but uses up a number, so the two numbers then differ.
    numbered = blocks.enumerate().ignore_errors().enumerate()

    def check(number: Tensor, attempt: tuple[Tensor, Any]) -> tuple[Tensor, Tensor]:
        if first_id is None:
            ids, data = attempt[1]
        else:
            data = attempt[1]
            ids = first_id + number * block + tf.range(tf.size(data, tf.int64))
        length, ends = tf.size(data, tf.int64), data[-1] == _END
        found = length - tf.cast(ends, tf.int64)
        so_far = number * block + found
        miscounted = (count != UNKNOWN) & ((so_far > count) | (ends & (so_far < count)))
        wrong = (attempt[0] != number) | miscounted
        kept = tf.where(wrong, length, found)
        # `tf.where` would copy every record.
        checked = when(wrong, lambda: tf.fill([kept], stand_in), data[:kept])
        return ids[:kept], checked

    return mapped(numbered, check)
