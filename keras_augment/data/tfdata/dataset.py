"""The way from a source's files to its batches, from top to bottom."""

import itertools
import os
import random
from typing import Any

import keras
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.core.index import Size
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata import guard, streams
from keras_augment.data.tfdata.batching import Batching, all_sizes, group_size_for
from keras_augment.data.tfdata.columns import stack
from keras_augment.data.tfdata.copies import spread
from keras_augment.data.tfdata.functions import (
    Dataset,
    filtered,
    flat_mapped,
    mapped,
    mapped_in_parallel,
    unbatched,
)
from keras_augment.data.tfdata.order import Order, epoch_numbers
from keras_augment.data.tfdata.progress import Course
from keras_augment.data.tfdata.reading import group_of
from keras_augment.data.tfdata.relay import Relay
from keras_augment.data.tfdata.tally import Tally
from keras_augment.data.tfdata.tensors import anchor
from keras_augment.targets.table import unflatten

_FOR_EVER = 2**61  # epochs
# A record's id picks its draws. Where an epoch has a record several times, each is to draw anew.
# So its place in the epoch is added to the id, times this large number, which keeps it off others.
_SCATTER = 0x2545F4914F6CDD1D
_spread_datasets = itertools.count()


@tf.autograph.experimental.do_not_convert
def batches(
    reader: Reader,
    order: Order,
    batching: Batching,
    tally: Tally | None,
    course: Course,
    first_step: int,
    sharded: bool,
) -> Dataset:
    """One epoch for each iterator, or epoch after epoch for ever, after `first_step` steps."""
    repeat = course.repeats
    size, steps = batching.batch_size, batching.steps(order)
    first_epoch, skipped_steps = divmod(first_step if repeat else 0, steps or 1)
    # Epochs that follow each other in one stream keep the decoders busy while a buffer refills.
    # They must be whole, since a worker of a tf.data service cuts its batches by counting.
    in_one_stream = repeat and batching.can_span_epochs and not skipped_steps

    copies = batching.copies

    def stored_in(epoch: Tensor, start: Tensor) -> Dataset:
        """The epoch's records from number `start` on, with what picks their draws."""
        groups = streams.groups(
            order, batching.relay, batching.checked(epoch), start, batching.group_size
        )
        if order.most_copies == 1 and not batching.needs_steps:  # then nothing has to be counted
            return mapped(groups, lambda ids, data: (ids, data, ids, _timed(ids, epoch, 0)))

        def placed(number: Tensor, group: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            ids, data = group
            first = start + number * batching.group_size
            places = first + tf.range(tf.size(ids, tf.int64))
            draws = ids if order.most_copies == 1 else ids + places * _SCATTER
            return ids, data, draws, _timed(ids, epoch, epoch * steps + first // size)

        return mapped(groups.enumerate(), placed)

    def skipped_in(epoch: Tensor) -> Tensor:
        """The number of examples."""
        return tf.cast(epoch == first_epoch, tf.int64) * skipped_steps * size

    def decoded(stored: Dataset) -> Dataset:
        return _guarded(stored, batching.decode, reader, order, batching.size, tally)

    def regrouped(stored: Dataset) -> Dataset:
        if batching.group_size == size and not tally:
            return decoded(stored)
        return batching.regrouped(decoded(stored), order.count if in_one_stream else None)

    def copied_in(epoch: Tensor) -> Dataset:
        """Records take turns in blocks, so a run resumes from the start of one."""
        block = batching.in_turn(order)
        start = skipped_in(epoch) // (block * copies) * block
        groups = decoded(stored_in(epoch, start))
        examples = spread(groups, copies, block, views_differ=batching.has_head)
        whole = batching.batched(examples.skip(skipped_in(epoch) - start * copies))

        def timed(number: Tensor, batch: tuple[Any, ...]) -> tuple[Any, ...]:
            draws, _, *arrays = batch
            return draws, _timed(draws, epoch, epoch * steps + number), *arrays

        return mapped(whole.enumerate(skipped_in(epoch) // size), timed)

    def finished(whole: Dataset) -> Dataset:
        if batching.drop_remainder:
            whole = filtered(whole, lambda ids, *_: tf.size(ids) == size)
        return mapped_in_parallel(whole, batching.finish)

    def of_epoch(epoch: Tensor) -> Dataset:
        if copies > 1:
            return finished(copied_in(epoch))
        return finished(regrouped(stored_in(epoch, skipped_in(epoch))))

    if repeat:
        epochs, length = tf.data.Dataset.range(first_epoch, _FOR_EVER), tf.data.INFINITE_CARDINALITY
    else:
        epochs, length = epoch_numbers(first_step, course.datasets_before), None if tally else steps
    if in_one_stream:
        dataset = finished(
            regrouped(flat_mapped(epochs, lambda epoch: stored_in(epoch, epoch * 0)))
        )
    else:
        dataset = flat_mapped(epochs, of_epoch)
    return _handed_over(dataset.prefetch(2), reader, length, sharded)


def _timed(ids: Tensor, epoch: Tensor, step: Tensor) -> Tensor:
    """The epoch and the training step, for each record."""
    return tf.broadcast_to(tf.stack([epoch, step]), (tf.size(ids), 2))


@tf.autograph.experimental.do_not_convert
def records(reader: Reader, tally: Tally | None) -> Dataset:
    """A dict for each record, in the stored order. Nothing in them is padded."""
    order, sizes, format = Order.of(reader.index), reader.index.sizes, reader.format
    if sizes.are_small:  # where whole groups are worth a look at all the sizes first
        sizes = all_sizes(reader)
    size = sizes.common if sizes.certain else None
    alike = not any(None in format[key].shape_at(size) for key in format.usual)
    zero, relay = tf.constant(0, tf.int64), Relay(reader, format.usual)
    stored = streams.groups(order, relay, zero, zero, group_size_for(256, sizes) if alike else 1)

    def decode(ids: Tensor, data: Tensor) -> tuple[Tensor, Any]:
        return ids, stack(group_of(reader, relay, ids, data).columns(), size)

    groups = _guarded(stored, decode, reader, order, size, tally)
    dicts = unbatched(mapped(groups, lambda _, flat: unflatten(flat, {})))
    return _handed_over(dicts, reader, None if tally else order.count)


def default_seeds(is_sharded: bool) -> tuple[int, int]:
    """For a dataset without a seed: one for its order, and a token that tells it from others."""
    is_spread = tf.distribute.has_strategy() or keras.distribution.distribution() is not None
    if not is_sharded and (is_spread or "TF_CONFIG" in os.environ):
        # Workers that leave the sharding to their strategy must all shuffle alike.
        with tf.init_scope():
            return int(tf.compat.v1.get_seed(0)[0] or 0), next(_spread_datasets)
    seed = random.getrandbits(31)  # `keras.utils.set_random_seed` seeds Python's generator
    return seed, seed


def _guarded(
    stored: Dataset,
    decode: guard.Work,
    reader: Reader,
    order: Order,
    size: Size | None,
    tally: Tally | None,
) -> Dataset:
    held = anchor(reader)  # for its temporary files, and to explain a failure

    def work(ids: Tensor, *rest: Tensor) -> Any:
        with tf.control_dependencies([tf.identity(held)]):
            ids = tf.identity(ids)
        return decode(ids, *rest)

    if reader.is_cache:
        return mapped_in_parallel(stored, decode)
    if tally is None:
        return guard.raising(stored, work, reader, size)
    return tally.watching(guard.skipping(stored, work), order.count + reader.index.lost())


def _handed_over(
    dataset: Dataset, reader: Reader, length: int | None, sharded: bool = False
) -> Dataset:
    """`dataset`, with its length if that is known, and the options that it runs best under."""
    if length is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if sharded else policies.DATA
    # These rewrite the whole graph for each iterator, and find nothing to improve in ours.
    options.experimental_optimization.apply_default_optimizations = False
    if reader.index.sizes.are_small:
        # The tuner times each record at each stage, which costs more than reading a small one.
        # Without it, every stage may use all the cores.
        options.autotune.enabled = False
    return dataset.with_options(options)
