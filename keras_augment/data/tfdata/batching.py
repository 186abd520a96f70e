"""Turns groups of stored records into the batches that `fit` gets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES
from keras_augment.data.core.index import ListedIndex, Size, Sizes
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import facts
from keras_augment.data.reading.selection import Selection
from keras_augment.data.tfdata import guard, streams
from keras_augment.data.tfdata.augmenting import Augmenter, Augmenting, ByView
from keras_augment.data.tfdata.columns import padding_for, signed, stack, tried
from keras_augment.data.tfdata.copies import records_in_turn
from keras_augment.data.tfdata.decoders.group import once_for_each
from keras_augment.data.tfdata.functions import Dataset, output_spec_of, unbatched
from keras_augment.data.tfdata.order import Order
from keras_augment.data.tfdata.reading import group_of, specs_of
from keras_augment.data.tfdata.slots import Slots
from keras_augment.engine import inputs as io
from keras_augment.engine.points import BOX_LABELS, BOXES, CLASS_MASKS, INSTANCE_MASKS

MIXED_SIZES = (
    "The images have different sizes, so they cannot be batched. Pass a pipeline that ends at a "
    "fixed size: add a crop or resize, such as ka.Resize(224, 224), before any Snapshot and in "
    "every view. Or take them one at a time, with a batch size of 1."
)
_LARGE_PIXELS = 2**19  # above which a batch is not decoded at its full size, if that can be helped
_GROUP_RECORDS, _GROUP_PIXELS = 32, 2**23  # the most in a group of images that are not small


@once_for_each
@tf.autograph.experimental.do_not_convert
def all_sizes(reader: Reader) -> Sizes:
    """Returns the images' sizes. If only a sample says that they agree, it reads all the headers."""
    sizes = reader.index.sizes
    if sizes.certain or not sizes.common:
        return sizes
    with tf.init_scope():  # the dataset that asks may be made inside a traced function
        zero = tf.constant(0, tf.int64)
        groups = streams.groups(Order.of(reader.index), zero, zero, group_size_for(256, sizes))
        found = guard.skipping(groups, lambda *group: group_of(reader, *group).sizes)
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
        augmenting: Augmenting | None,
        *,
        batch_size: int,
        drop_remainder: bool,
        max_boxes: int | None,
        skips: bool,
        keeps_order: bool,
        copies: int,
    ) -> None:
        self.copies = copies  # of each decoded record
        self._reader, self.batch_size, self.drop_remainder = reader, batch_size, drop_remainder
        self.needs_steps = bool(augmenting and augmenting.follows_a_schedule)
        self._selection, self._kept = selection, selection.kept
        self._slots = Slots(max_boxes or reader.index.max_boxes, selection.per_object)
        # Damage in an unwanted target must cost its record here too, or `source.names` would list
        # other records than the batches hold.
        unwanted = (key for key in reader.format.stored if key not in (*self._kept, NAMES))
        self._only_tried = list(unwanted) if skips and keeps_order else []
        element = specs_of(reader.format, self._kept, None)
        if augmenting:
            program = facts.informed(augmenting.program, reader, selection)
            augmenting = replace(augmenting, program=program)
        self.size, self._augmenter = self._arrange(augmenting, selection.wanted)
        if self._augmenter and ORIGINAL_SIZES in selection.wanted:
            self._augmenter.tell_of(facts.resized_sizes(reader))
        self.group_size = group_size_for(batch_size, reader.index.sizes)
        self.has_head = bool(self._augmenter and self._augmenter.has_head)
        if self.has_head:  # which makes all the copies of a group at once
            self.group_size = group_size_for(
                batch_size, reader.index.sizes, copies, reader.is_cache
            )
        # Records that would be padded twice, in their group and in their batch, go one at a time.
        lists = [spec for name, spec in element.items() if name not in ("images", CLASS_MASKS)]
        is_padded = not all(spec.shape.is_fully_defined() for spec in lists)
        clips_vary = not element["images"].shape[:-3].is_fully_defined()
        if (skips and is_padded) or clips_vary:
            self.group_size = 1
        # Epochs can share one stream only if batches can be cut where each epoch ends. Skipping
        # moves that place, and `padded_batch` cuts to one length only.
        pads_again = (is_padded or clips_vary) and self.group_size != batch_size
        self.can_span_epochs = not (skips or pads_again or copies > 1)
        views = augmenting.program.views if augmenting else ()
        selection.check_available(views, self._augmenter.output_keys if self._augmenter else ())

    def _arrange(
        self, augmenting: Augmenting | None, wanted: set[str]
    ) -> tuple[Size | None, Augmenter | None]:
        """The size at which images are stacked, or None if each first goes through the pipeline."""
        reader, sizes = self._reader, self._reader.index.sizes
        resizes = augmenting is not None and augmenting.fixes_size
        if self.batch_size == 1 or (resizes and sizes.are_small):
            sizes = all_sizes(reader)

        def at(size: Size | None) -> tuple[Size | None, Augmenter | None]:
            if augmenting is None:
                return size, None
            element = specs_of(reader.format, self._kept, size)
            if size is None:  # even if the format states one, as a cache or raw records may
                *frames, _, _, channels = element["images"].shape
                shape = (*frames, None, None, channels)
                element["images"] = tf.TensorSpec(shape, element["images"].dtype)
            return size, Augmenter(augmenting, element, sizes, wanted, self.copies)

        if sizes.common is None:
            if not resizes and self.batch_size > 1:
                raise ValueError(MIXED_SIZES)
            return at(None)
        if resizes and (not sizes.certain or sizes.mean_pixels > _LARGE_PIXELS):
            try:
                return at(None)
            except ValueError:  # the pipeline takes images of one size only, as these may well be
                pass
        return at(sizes.common)

    def in_turn(self, order: Order) -> int:
        """How many records take turns to give their copies."""
        ids = tf.TensorSpec([None], tf.int64)
        data = ids if isinstance(order.index, ListedIndex) else tf.TensorSpec([None], tf.string)
        specs = output_spec_of(self.decode, (ids, data, ids, tf.TensorSpec([None, 2], tf.int64)))
        return records_in_turn(specs, self.batch_size, order.count)

    def checked(self, epoch: Tensor) -> Tensor:
        """The epoch, unless this process cannot augment it."""
        return self._augmenter.checked(epoch) if self._augmenter else epoch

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
        columns = group_of(self._reader, ids, data).columns([*self._kept, *self._only_tried])
        if trials := [tried(columns.pop(key)) for key in self._only_tried]:
            with tf.control_dependencies(trials):
                draws = tf.identity(draws)
        columns |= {name: signed(columns[name]) for name in self._selection.unsigned}
        if self._augmenter is None:
            return draws, times, {}, stack(columns, self.size)
        handled = {name: columns.pop(name) for name in self._augmenter.handled}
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
        moved = {
            view: dict.fromkeys(specs) | _paddings(specs, {"labels", BOX_LABELS})
            for view, specs in views.items()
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
        axis = augmenter.box_axis if augmenter else 1
        # Instance masks go through the pipeline with few slots, and get the others afterwards.
        is_sparing = bool(views) and INSTANCE_MASKS in set(first) & self._reader.index.per_object
        if BOXES in self._kept:
            slots = self._slots.wanted(tf.shape(first[BOXES])[axis])
            pad = self._slots.sparingly_padded if is_sparing else self._slots.padded
            views = {view: pad(arrays, axis, slots) for view, arrays in views.items()}
            others = self._slots.padded(others, 1, slots)
        batch = io.unflatten(others, {})
        if augmenter:
            views = augmenter.together(views, times[0], draws)
            for view in views if is_sparing else ():
                views[view] = self._slots.padded(
                    views[view], 1, slots, augmenter.box_multiple(view)
                )
            batch |= io.by_key({view: io.unflatten(arrays, {}) for view, arrays in views.items()})
        return self._selection.picked(batch)


def _paddings(specs: Mapping[str, Any], names: set[str]) -> Arrays:
    return {name: padding_for(name, specs[name].dtype) for name in names & set(specs)}
