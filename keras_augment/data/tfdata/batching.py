"""Turns groups of stored records into the batches that `fit` gets."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES, is_plane
from keras_augment.data.core.index import ListedIndex, Size, Sizes
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import facts
from keras_augment.data.reading.selection import UNBATCHABLE, Selection
from keras_augment.data.tfdata import guard, python, slots, streams
from keras_augment.data.tfdata.augmenting import Augmenter
from keras_augment.data.tfdata.columns import padding_for, signed, stack, tried
from keras_augment.data.tfdata.copies import records_in_turn
from keras_augment.data.tfdata.decoders.group import once_for_each
from keras_augment.data.tfdata.functions import Dataset, output_spec_of, unbatched
from keras_augment.data.tfdata.order import Order
from keras_augment.data.tfdata.reading import group_of
from keras_augment.data.tfdata.relay import Relay
from keras_augment.engine.feeding import ByView, Feeder, Stages
from keras_augment.native import kernel, tensorflow_op
from keras_augment.targets.regions import REGION_MAP
from keras_augment.targets.table import BUILT_IN

_LARGE_PIXELS = 2**19  # above which a batch is not decoded at its full size, if that can be helped
_GROUP_RECORDS, _GROUP_PIXELS = 32, 2**23  # the most in a group of images that are not small


@once_for_each
@tf.autograph.experimental.do_not_convert
def all_sizes(reader: Reader) -> Sizes:
    """Returns the images' sizes. If only a sample says that they agree, all headers are read."""
    sizes = reader.index.sizes
    if sizes.certain or not sizes.common:
        return sizes
    with tf.init_scope():  # the dataset that asks may be made inside a traced function
        zero, relay = tf.constant(0, tf.int64), Relay(reader, [])
        order, length = Order.of(reader.index), group_size_for(256, sizes)
        groups = streams.groups(order, relay, zero, zero, length)
        found = guard.skipping(groups, lambda *group: group_of(reader, relay, *group).sizes)
        return Sizes.of(np.concatenate([sizes.seen, *found.as_numpy_iterator()]), certain=True)


def group_size_for(batch_size: int, sizes: Sizes, copies: int = 1, in_place: bool = False) -> int:
    """How many records one thread decodes at a time. The cores share a batch of larger images.

    Images that are read `in_place` take no memory, however large they are.
    """
    if sizes.are_small and copies == 1:
        return batch_size
    fitting = _GROUP_RECORDS if in_place else int(_GROUP_PIXELS / sizes.mean_pixels)
    most = max(1, min(_GROUP_RECORDS // copies, fitting))
    return max(size for size in range(1, most + 1) if batch_size % size == 0)


class Batching:
    """How one dataset decodes, augments and lays out its batches.

    It raises, when it is made, for whatever would fail for every batch.
    """

    def __init__(
        self,
        reader: Reader,
        selection: Selection,
        feeder: Feeder | None,
        *,
        batch_size: int,
        drop_remainder: bool,
        skips: bool,
        keeps_order: bool,
        copies: int,
        reduced_decoding: bool,
    ) -> None:
        self.copies = copies  # of each decoded record
        self._reader, self.batch_size, self.drop_remainder = reader, batch_size, drop_remainder
        self.needs_steps = bool(feeder and feeder.schedules)
        self._selection, self._kept = selection, selection.kept
        # Damage in an unwanted target must cost its record here too, or `source.names` would list
        # other records than the batches hold.
        unwanted = (key for key in reader.format.stored if key not in (*self._kept, NAMES))
        self._only_tried = list(unwanted) if skips and keeps_order else []
        self.relay = Relay(reader, [*self._kept, *self._only_tried])
        self.size, stages = self._arrange(feeder)
        self._augmenter = None
        if feeder and stages:
            self._augmenter = Augmenter(feeder, stages, copies, reduced=reduced_decoding)
        if self._augmenter and ORIGINAL_SIZES in selection.wanted:
            self._augmenter.tell_of(facts.resized_sizes(reader))
        self.group_size = group_size_for(batch_size, reader.index.sizes)
        self.has_head = bool(stages and stages.has_head)
        if self.has_head:  # which makes all the copies of a group at once
            self.group_size = group_size_for(
                batch_size, reader.index.sizes, copies, reader.is_cache
            )
        # Records that would be padded twice, in their group and in their batch, go one at a time.
        fields = {key: reader.format[key] for key in self._kept}
        is_padded = any(None in each.shape for k, each in fields.items() if not is_plane(k, each))
        clips_vary = None in fields["images"].shape[:-3]
        if (skips and is_padded) or clips_vary:
            self.group_size = 1
        # Epochs can share one stream only if batches can be cut where each epoch ends. Skipping
        # moves that place, and `padded_batch` cuts to one length only.
        pads_again = (is_padded or clips_vary) and self.group_size != batch_size
        self.can_span_epochs = not (skips or pads_again or copies > 1)
        selection.check_available(stages)

    def _arrange(self, feeder: Feeder | None) -> tuple[Size | None, Stages | None]:
        """The size at which images are stacked, or None if each first goes through the pipeline."""
        reader, sizes = self._reader, self._reader.index.sizes
        resizes = feeder is not None and feeder.fixes_size
        if self.batch_size == 1 or (resizes and sizes.are_small):
            sizes = all_sizes(reader)

        def at(size: Size | None) -> tuple[Size | None, Stages | None]:
            if feeder is None:
                return size, None
            stages = Stages(feeder, self._selection.described(size), self._selection.wanted)
            if self.copies > 1:
                stages.check_copies()
            stages.check_sizes(sizes.seen)
            return size, stages

        if sizes.common is None:
            if not resizes and self.batch_size > 1:
                raise ValueError(UNBATCHABLE)
            return at(None)
        is_large = sizes.mean_pixels > _LARGE_PIXELS or (feeder and feeder.mixes_unscaled)
        if resizes and (not sizes.certain or is_large):
            with contextlib.suppress(ValueError):  # from a pipeline that takes only one size
                return at(None)
        return at(sizes.common)

    def in_turn(self, order: Order) -> int:
        """How many records take turns to give their copies."""
        ids = tf.TensorSpec([None], tf.int64)
        data = ids if isinstance(order.index, ListedIndex) else tf.TensorSpec([None], tf.string)
        specs = output_spec_of(self.decode, (ids, data, ids, tf.TensorSpec([None, 2], tf.int64)))
        return records_in_turn(specs, self.batch_size, order.count)

    def checked(self, epoch: Tensor) -> Tensor:
        """The epoch, which fails in a process that lacks the kernel or the Python that it needs.

        A failure while records are decoded would pass for damage.
        """
        if self._reader.index.needs_python:
            epoch = python.required(epoch)
        is_native = REGION_MAP in self._reader.format.fields and kernel.is_on()
        if self._augmenter:
            epoch = self._augmenter.counted(epoch)
            is_native |= self._augmenter.stages.heads_are_native
        if is_native and tensorflow_op.is_registered():
            return tensorflow_op.if_present(epoch)
        return epoch

    def steps(self, order: Order) -> int:
        whole, rest = divmod(order.count * self.copies, self.batch_size)
        return whole + bool(rest and not self.drop_remainder)

    def decode(
        self, ids: Tensor, data: Tensor, draws: Tensor, times: Tensor
    ) -> tuple[Tensor, Tensor, ByView, Arrays]:
        """A group's `draws` and `times`, its arrays for the pipeline, and those that go round it.

        `draws` holds the number that picks each record's draws, which is usually its id. `times`
        holds each record's epoch and training step.
        """
        group = group_of(self._reader, self.relay, ids, data)
        columns = group.columns([*self._kept, *self._only_tried])
        if trials := [tried(columns.pop(key)) for key in self._only_tried]:
            with tf.control_dependencies(trials):
                draws = tf.identity(draws)
        columns |= {name: signed(columns[name]) for name in self._selection.unsigned}
        if self._augmenter is None:
            return draws, times, {}, stack(columns, self.size)
        handled = {name: columns.pop(name) for name in self._augmenter.stages.kinds}
        views = self._augmenter.one_by_one(handled, self.size, times[0], draws)
        return draws, times, views, stack(columns, self.size)

    def regrouped(self, groups: Dataset, epoch_length: int | None) -> Dataset:
        """Batches from groups of any length.

        If the groups span several epochs, `epoch_length` ends a batch with each of them.
        """
        if epoch_length:
            lengths = np.diff(np.arange(0, epoch_length, self.batch_size), append=epoch_length)
            return groups.rebatch(lengths)  # which cycles through them
        if all(spec.shape[1:].is_fully_defined() for spec in tf.nest.flatten(groups.element_spec)):
            return groups.rebatch(self.batch_size)
        return self.batched(unbatched(groups))

    def batched(self, records: Dataset) -> Dataset:
        if all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(records.element_spec)):
            return records.batch(self.batch_size)
        _, _, views, others = records.element_spec
        # Whatever else a pipeline moves is pixels or points, for which None pads with 0.
        classes = {name for name, target in BUILT_IN.items() if not target.pads_with_zero}
        moved = {
            view: dict.fromkeys(specs) | _paddings(specs, classes) for view, specs in views.items()
        }
        paddings = None, None, moved, _paddings(others, set(others))
        return records.padded_batch(self.batch_size, padding_values=paddings)

    def finish(self, draws: Tensor, times: Tensor, views: ByView, others: Arrays) -> Any:
        """Augments a batch, and picks `x` and `y` from it."""
        if self.drop_remainder:
            draws, views, others = tf.nest.map_structure(
                lambda array: tf.ensure_shape(array, (self.batch_size, *array.shape[1:])),
                (draws, views, others),
            )
        augmenter, first = self._augmenter, next(iter(views.values()), others)
        axis = augmenter.stages.box_axis if augmenter else 1
        if names := self._selection.slotted:
            rule = self._selection.slots
            count = slots.wanted(rule, tf.shape(first[names[0]])[axis])
            views = {
                v: slots.padded(own, names, axis, count, rule.fixed) for v, own in views.items()
            }
            others = slots.padded(others, names, 1, count, rule.fixed)
        if augmenter:
            views = augmenter.together(views, times[0], draws)
        return self._selection.picked(views, others)


def _paddings(specs: Mapping[str, Any], names: set[str]) -> Arrays:
    return {name: padding_for(name, specs[name].dtype) for name in names & set(specs)}
