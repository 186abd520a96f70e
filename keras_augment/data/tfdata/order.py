"""Decides which records a worker reads in an epoch, and in what order. Nothing here reads a file.

A released seed must keep its order, so the shuffles here may not change. TensorFlow's own wrappers
mix the global seed into every seed, which is why the raw operations are used.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.core.index import (
    FILE,
    FROM_THE_START,
    READ_OTHERWISE,
    Counting,
    Index,
    ListedIndex,
    PickedStream,
    Segment,
    StreamedIndex,
    total,
)
from keras_augment.data.tfdata.functions import Dataset
from keras_augment.data.tfdata.tensors import on_host

_BUFFER_RECORDS, _BUFFER_BYTES = 10_000, 2**28
_WHOLE_SET_BYTES = 2**30


@dataclass(frozen=True)
class Order:
    """Describes the records that one worker reads in each epoch, and how they are shuffled."""

    index: Index
    rows: np.ndarray | None  # indices into the index's `ids`, if it has those
    segments: Sequence[Segment]  # of a streamed index
    count: int  # in each epoch
    leaves_one_out: bool = False  # so that this worker has as many as the others
    seed: int | None = None  # None keeps the stored order
    buffer: int | None = None
    class_sizes: np.ndarray | None = None  # if the rows go class by class, and are to be balanced
    copies: int = 1  # of each row that is read, which `count` includes
    offsets: np.ndarray | None = None  # of a stream's records, if each is to be read by itself

    @classmethod
    def of(cls, index: Index, counting: Counting = "stated") -> "Order":
        """Returns the order of all the records, as they are stored."""
        if isinstance(index, ListedIndex | PickedStream):
            return cls._of_rows(index, np.arange(index.count()))
        assert isinstance(index, StreamedIndex)
        segments = index.segments(counting)
        return cls(
            index, None, segments, index.count() if counting == "stated" else total(segments)
        )

    @classmethod
    def of_dataset(
        cls,
        index: Index,
        classes: np.ndarray | None,
        shard: tuple[int, int] | None,
        seed: int | None,
        buffer: int | None,
        training: bool,
    ) -> "Order":
        """A `seed` shuffles the records, and their `classes` are balanced if they are given."""
        if isinstance(index, StreamedIndex) and seed is not None and buffer is None:
            sees_a_part = shard is not None or index.count() > default_buffer(index.record_bytes)
            if sees_a_part and index.seems_sorted():
                index = PickedStream(index, index.all_ids())
                index.is_sorted = True
        if classes is not None:
            order = cls._balanced(index, classes, *(shard or (0, 1)))
        else:
            order = cls._of_shard(index, *shard, equal=training) if shard else cls.of(index)
        if seed is None:
            return order
        return replace(order, seed=seed % 2**62, buffer=buffer)._fully_mixed()

    @classmethod
    def _of_rows(cls, index: Index, rows: np.ndarray) -> "Order":
        streamed = isinstance(index, PickedStream) and index.segments_with(index.ids[rows])
        return cls(index, rows, streamed or (), len(rows))

    @classmethod
    def _of_shard(cls, index: Index, number: int, shards: int, *, equal: bool) -> "Order":
        """Returns one worker's part. Parts are fixed, so they are disjoint under any seeds."""
        # A run of sorted rows would hold only some of the classes.
        if isinstance(index, ListedIndex) or (isinstance(index, PickedStream) and index.is_sorted):
            part = cls._of_rows(index, np.arange(number, index.count(), shards))
        elif isinstance(index, PickedStream):  # a run of records lies in few of the files
            by_place = np.argsort(index.ids, kind="stable")
            part = cls._of_rows(index, np.sort(np.array_split(by_place, shards)[number]))
        else:
            segments = _part(cls.of(index, "exact").segments, number, shards)
            part = cls(index, None, segments, total(segments))
        size = part.count
        spare = equal and size > index.count() // shards
        return replace(part, count=size - spare, leaves_one_out=spare)

    @classmethod
    def _balanced(cls, index: Index, classes: np.ndarray, number: int, shards: int) -> "Order":
        """Returns one worker's part of an order in which all classes come equally often.

        Each worker owns a part of every class. Only a class too small to divide is shared.
        """
        by_class = np.argsort(classes, kind="stable")
        members = np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1)
        parts = [
            np.array_split(rows, min(shards, len(rows)))[number % len(rows)] for rows in members
        ]
        return replace(
            cls._of_rows(index, np.concatenate(parts)),
            count=len(classes) // shards,
            class_sizes=np.array(list(map(len, parts))),
        )

    def _fully_mixed(self) -> "Order":
        """Returns an order that mixes sorted records and copies, which a usual buffer cannot.

        A set that fits in memory is shuffled there. Of a larger one, each record is read from its
        own place in its file.
        """
        index, count = self.index, self.count
        if not isinstance(index, PickedStream) or self.buffer or count <= self.buffer_records:
            return self
        if not index.is_sorted and self.most_copies <= max(self.buffer_records // 8, 1):
            return self
        if count * index.record_bytes <= _WHOLE_SET_BYTES:
            return replace(self, buffer=count)
        if not index.fixed_length and (offsets := index.offsets(index.ids)) is not None:
            return replace(self, offsets=offsets)
        if index.is_sorted and self.most_copies == 1 and index.mixes_in(self.buffer_records):
            return self
        cause = f"A record comes {self.most_copies} times in a row"
        raise ValueError(
            f"{'The records are sorted by class' if index.is_sorted else cause}, so the batches "
            f"would be poorly mixed. {FROM_THE_START} and not in any order. {READ_OTHERWISE} Or "
            f"pass shuffle_buffer={count}, which takes "
            f"{count * index.record_bytes / 1e9:.1f} GB."
        )

    def repeated(self, copies: int) -> "Order":
        """For a listed index, an order that reads each of its rows that many times."""
        return replace(self, copies=copies, count=self.count * copies)

    @property
    def buffer_records(self) -> int:
        assert isinstance(self.index, StreamedIndex)
        return self.buffer or default_buffer(self.index.record_bytes)

    @property
    def most_copies(self) -> int:
        """The most times that one record may come in an epoch."""
        listed = self.index.most_copies
        if self.class_sizes is None:
            return listed * self.copies
        return listed * -(-self.count // int(len(self.class_sizes) * self.class_sizes.min()))

    def rows_in(self, epoch: Tensor) -> Tensor:
        """Returns the rows that the epoch reads, in its order."""
        assert self.rows is not None
        if self.copies > 1:
            once = replace(self, copies=1, count=self.count // self.copies)
            return tf.gather(once.rows_in(epoch), self._permutation(self.count, epoch) % once.count)
        places = self._permutation(len(self.rows), epoch)
        if self.class_sizes is not None:
            places = self._class_by_class(places, self.class_sizes, epoch)
        if self.leaves_one_out:
            places = tf.boolean_mask(places, places != epoch % len(self.rows))
        return tf.gather(on_host(self.rows), places)

    def _class_by_class(self, places: Tensor, sizes: np.ndarray, epoch: Tensor) -> Tensor:
        """The classes take turns, and each gives all its records before it gives one again."""
        assert self.seed is not None
        classes = tf.gather(on_host(np.repeat(np.arange(len(sizes)), sizes)), places)
        queues = tf.gather(places, tf.argsort(classes, stable=True))
        turns = replace(self, seed=~self.seed)._permutation(self.count, epoch)
        # The spare turns rotate among the classes.
        chosen = (turns + epoch % len(sizes)) % len(sizes)
        starts = tf.gather(np.cumsum(sizes) - sizes, chosen)
        return tf.gather(queues, starts + turns // len(sizes) % tf.gather(sizes, chosen))

    def segments_in(self, epoch: Tensor) -> Tensor:
        """Returns indices into `segments`, in the order in which the epoch opens them."""
        return self._permutation(len(self.segments), epoch)

    def through_buffer(self, records: Dataset, epoch: Tensor) -> Dataset:
        """Shuffles (id, data) pairs, as far as a buffer can."""
        assert self.seed is not None
        shuffled = tf.raw_ops.ShuffleDataset(
            input_dataset=tf.data.experimental.to_variant(records),
            buffer_size=self.buffer_records,
            seed=self.seed * 2 + 1,  # never 0, since two zero seeds mean an unseeded shuffle
            seed2=epoch,
            output_types=[tf.int64, tf.string],
            output_shapes=[[], []],
            reshuffle_each_iteration=False,
        )
        return tf.data.experimental.from_variant(shuffled, records.element_spec)

    def left_out(self, epoch: Tensor) -> Tensor:
        """Returns the id of the record that this epoch leaves out. The records take turns."""
        place = epoch % total(self.segments)
        ends = np.cumsum([segment.count for segment in self.segments])
        id_ends = np.array([s.file * FILE + s.first + s.count for s in self.segments])
        return tf.gather(id_ends - ends, tf.searchsorted(ends, [place], side="right")[0]) + place

    def _permutation(self, count: int, epoch: Tensor) -> Tensor:
        if self.seed is None:
            return tf.range(count, dtype=tf.int64)
        seed = tf.stack([tf.constant(self.seed, tf.int64), epoch])
        scores = tf.random.stateless_uniform([count], seed, dtype=tf.float64, alg="philox")
        return tf.cast(tf.argsort(scores, stable=True), tf.int64)


def default_buffer(record_bytes: int) -> int:
    """Returns how many records of this size the shuffle buffer holds by default."""
    return max(16, min(_BUFFER_RECORDS, _BUFFER_BYTES // max(record_bytes, 1)))


def _part(segments: Sequence[Segment], number: int, count: int) -> list[Segment]:
    """Returns part `number` of `count` consecutive parts, whose sizes differ by at most 1."""
    start, end = (total(segments) * i // count for i in (number, number + 1))
    chosen = []
    for segment in segments:
        low, high = max(start, 0), min(end, segment.count)
        if low < high:
            chosen.append(
                replace(
                    segment,
                    first=segment.first + low,
                    count=high - low,
                    skip=segment.skip + low,
                    ends_file=segment.ends_file and high == segment.count,
                )
            )
        start, end = start - segment.count, end - segment.count
    return chosen


def epoch_numbers(steps_before: int, datasets_before: int) -> Dataset:
    """Returns a dataset of one number, which is new for each iterator but repeats across runs.

    The arguments say what the run has done so far. Others give other numbers.
    """
    numbers = tf.raw_ops.RandomDatasetV2(
        seed=1 + steps_before,
        seed2=1 + datasets_before,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        output_types=[tf.int64],
        output_shapes=[[]],
        rerandomize_each_iteration=True,
    )
    return tf.data.experimental.from_variant(numbers, tf.TensorSpec([], tf.int64)).take(1)
