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
    FILES_AT_ONCE,
    HELD_BYTES,
    UNKNOWN,
    Index,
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
    mapped_in_parallel,
    unbatched,
)
from keras_augment.data.tfdata.loops import when
from keras_augment.data.tfdata.order import Order
from keras_augment.data.tfdata.relay import BROKEN, Relay
from keras_augment.data.tfdata.tensors import on_host

MISCOUNTED = b"\xffmiscounted"  # as `BROKEN`, for a fault in the total
_END = b"\xffend"
_BLOCK_RECORDS, _BLOCK_BYTES = 128, 2**20
# Copying within a block is four times as fast as record by record, but holds all copies at once.
_BLOCK_COPIES = 32
_RELAYED_BLOCKS = 2  # that Python reads in one call
_OPENED_EARLY = 4  # segments that Python starts on before their turn, since a bucket answers slowly

Sieve = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # from a block's ids and data to others
# Columns with a row for each segment, and a function from one row to its blocks of (ids, data).
Segments = tuple[tuple[Tensor, ...], Callable[..., Dataset]]


def groups(order: Order, relay: Relay, epoch: Tensor, start: Tensor, size: int) -> Dataset:
    """(ids, data) of `size` records at a time, from the one at position `start` on.

    The data are the bytes of each record, as stored or as relayed, or its row in a listed index.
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
    return read(order, relay, epoch).skip(start).batch(size)


def _whole(order: Order, relay: Relay, epoch: Tensor) -> Dataset:
    """All the records of the order's segments."""
    records = _stream(order, relay, epoch)
    if order.seed is not None:
        records = order.through_buffer(records, epoch)
    if order.leaves_one_out:
        left_out = order.left_out(epoch)
        records = filtered(records, lambda id_, _: id_ != left_out)
    if order.count and any(segment.count == UNKNOWN for segment in order.segments):
        count, block = tf.constant(order.count, tf.int64), _block_length(order.index)
        records = unbatched(_as_counted(records, count, _block_for(order.count, block), MISCOUNTED))
    return records


def _picked(order: Order, relay: Relay, epoch: Tensor) -> Dataset:
    """Only the records that the order's rows name, each as often as it is named."""
    assert isinstance(order.index, PickedStream)
    rows = order.rows_in(epoch)
    wanted = tf.gather(on_host(order.index.ids), rows)
    if order.offsets is not None:
        return _by_position(order.index, relay, wanted, tf.gather(on_host(order.offsets), rows))
    if order.seed is None and (np.diff(order.index.ids[order.rows]) < 0).any():
        return _out_of_turn(order, relay, epoch, wanted)
    wanted = tf.sort(wanted)
    at_once = order.most_copies <= _BLOCK_COPIES
    records = _stream(order, relay, epoch, _among(wanted, repeats=at_once))

    def repeated(id_: Tensor, data: Tensor) -> Dataset:
        copies = tf.maximum(_copies(wanted, id_[None])[0], 1)
        return tf.data.Dataset.from_tensors((id_, data)).repeat(copies)

    if not at_once:
        records = flat_mapped(records, repeated)
    return records if order.seed is None else order.through_buffer(records, epoch)


def _by_position(index: StreamedIndex, relay: Relay, ids: Tensor, offsets: Tensor) -> Dataset:
    """Opens a record's file for it alone, which allows any order."""
    places = tf.data.Dataset.from_tensor_slices((ids, offsets))
    if index.needs_python:
        blocks = places.batch(_RELAYED_BLOCKS * _block_length(index))
        return unbatched(mapped_in_parallel(blocks, lambda i, at: (i, relay.at(index, i, at))))
    paths = on_host(as_bytes(index.files))

    def read(id_: Tensor, offset: Tensor) -> Dataset:
        record = _tfrecords(tf.gather(paths, id_ // FILE), "", offset, buffer_bytes=0)
        stand_in = tf.data.Dataset.from_tensors(BROKEN)
        data = record.take(1).ignore_errors().concatenate(stand_in).take(1)
        return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(id_), data)

    return flat_mapped_in_parallel(places, read)


def _tfrecords(path: Tensor, compression: Tensor, offset: Tensor, buffer_bytes: int) -> Dataset:
    """A file's records from a byte on, which `tf.data.TFRecordDataset` has no argument for."""
    records = tf.raw_ops.TFRecordDatasetV2(
        filenames=path[None],
        compression_type=compression,
        buffer_size=buffer_bytes,
        byte_offsets=offset[None],
    )
    return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))


def _out_of_turn(order: Order, relay: Relay, epoch: Tensor, wanted: Tensor) -> Dataset:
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

        records = _stream(order, relay, epoch, _among(tf.sort(own), repeats=False))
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


def _block_length(index: Index) -> int:
    assert isinstance(index, StreamedIndex)
    return max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES // max(index.record_bytes, 1)))


def _stream(order: Order, relay: Relay, epoch: Tensor, sieve: Sieve | None = None) -> Dataset:
    """(id, data) of the segments' records. A shuffled order takes them from several in turn."""
    index, block = order.index, _block_length(order.index)
    table, blocks_of = _relayed(order, relay) if index.needs_python else _stored(order)

    def read(*row: Tensor) -> Dataset:
        blocks = mapped(blocks_of(*row), sieve) if sieve else blocks_of(*row)
        return unbatched(blocks.prefetch(1) if block > 1 else blocks)  # each file on its own thread

    places = order.segments_in(epoch)
    opened = tf.data.Dataset.from_tensor_slices(tuple(tf.gather(c, places) for c in table))
    # Opening early costs something for every record, which small ones would feel.
    ahead = _OPENED_EARLY * (index.needs_python and not index.sizes.are_small)
    if order.seed is None and not ahead:
        return flat_mapped(opened, read)
    return interleaved(opened, read, 1 if order.seed is None else FILES_AT_ONCE, ahead)


def _relayed(order: Order, relay: Relay) -> Segments:
    """Has Python read the segments."""
    index: Any = order.index.origin if isinstance(order.index, PickedStream) else order.index
    length = _RELAYED_BLOCKS * _block_length(index)

    def blocks_of(number: Tensor, first_id: Tensor) -> Dataset:
        def with_ids(block: Tensor, data: Tensor) -> tuple[Tensor, Tensor]:
            return first_id + block * length + tf.range(tf.size(data, tf.int64)), data

        return mapped(relay.blocks(index, order.segments, number, length).enumerate(), with_ids)

    first_ids = np.array([s.file * FILE + s.first for s in order.segments], "int64")
    return (on_host(np.arange(len(first_ids))), on_host(first_ids)), blocks_of


def _stored(order: Order) -> Segments:
    """Has TensorFlow read the segments."""
    index, shuffles = order.index, order.seed is not None
    assert isinstance(index, StreamedIndex)
    containers = [index.container(segment) for segment in order.segments]
    block = _block_length(index)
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

    def blocks_of(path: Tensor, compression: Tensor, *numbers: Tensor) -> Dataset:
        first_id, count, skip, ends_file, footer_bytes, length = numbers
        if index.fixed_length:
            data = tf.data.FixedLengthRecordDataset(path, index.record_bytes, 0, footer_bytes)
        else:
            data = tf.data.TFRecordDataset(path, compression)
        if not whole_files:  # each stage costs something for every record
            data = data.skip(skip).take(tf.where(count == UNKNOWN, count, count + ends_file))
        return _as_counted(data, count, length, BROKEN, first_id)

    return table, blocks_of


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
