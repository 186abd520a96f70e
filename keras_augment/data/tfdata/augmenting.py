"""Runs the two stages of a pipeline inside a dataset.

Images of one size are stacked first, and have no head to go through.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from keras_augment.backend import Arrays, Tensor, library_for, using
from keras_augment.data.core.index import Size
from keras_augment.data.tfdata.columns import Columns, Fixed, Images, stack
from keras_augment.data.tfdata.copies import draws_of, for_each_copy
from keras_augment.data.tfdata.functions import dtypes_of
from keras_augment.data.tfdata.loops import for_each, require
from keras_augment.data.tfdata.windows import warped
from keras_augment.engine.feeding import ByView, Draws, Feeder, Stages
from keras_augment.targets.labels import no_such_class
from keras_augment.targets.table import LABELS


class Augmenter:
    """Takes the groups of one dataset through the heads, and its batches through the tails."""

    def __init__(self, feeder: Feeder, stages: Stages, copies: int, *, reduced: bool) -> None:
        self._feeder, self.stages, self._copies, self._reduced = feeder, stages, copies, reduced
        self._epochs: Any = None  # counts those that start, once the pipeline wants to know

    def tell_of(self, resized: Mapping[Size, set[Size]] | None) -> None:
        """Lets the pipeline's `invert` know how the source has resized the original images."""
        from keras_augment.backend.tensorflow_keys import Counter

        self._epochs = epochs = Counter()
        untouched = [0]  # the count that comes next unless an epoch starts. Reading counts too

        def has_started() -> bool:
            with tf.init_scope():
                count, expected = int(epochs.next()), untouched[0]
            untouched[0] = count + 1
            return count != expected

        self._feeder.tell_sizes(resized, has_started)

    def counted(self, value: Tensor) -> Tensor:
        """The epoch's `value`, which counts that epoch as started when it is used."""
        if self._epochs is not None:
            with tf.control_dependencies([self._epochs.next()]):
                value = tf.identity(value)
        return value

    def one_by_one(self, columns: Columns, size: Size | None, time: Tensor, ids: Tensor) -> ByView:
        """A group's arrays, stacked once each record has been through the heads.

        Where there are no heads, all views share the arrays under the name "". Otherwise
        several copies of each record get an axis, after that of the records.
        """
        if not self.stages.has_head:
            return {"": stack(columns, size)}
        images = columns["images"]
        assert isinstance(images, Images)
        with using(library_for(ids)):
            ids = tf.reshape(draws_of(ids, self._copies), [-1]) if self._copies > 1 else ids
            draws = self._feeder.draws(time[0], time[1], ids)
            # No pixel is decoded yet, so the ids stand for the group's arrays.
            sides = images.sizes[:, 0], images.sizes[:, 1]
            group = draws._replace(arrays={"ids": draws.seeds[1]}, lead=(1, 1), size=sides)
            points = {
                name: column.stacked()
                for name, column in columns.items()
                if not self.stages.kinds[name].is_resampled
            }
            moved = self._moved_together(points, group)
            views = moved or {view: {} for view in self.stages.heads}
            # Points that go one by one are padded now, to be stacked afterwards.
            rows: Columns = {} if moved else {name: Fixed(each) for name, each in points.items()}
            for name, column in columns.items():
                if name in points:
                    continue
                if isinstance(column, Images) and (
                    done := warped(
                        self.stages, name, column, group, self._copies, reduced=self._reduced
                    )
                ):
                    for view, array in done.items():
                        views[view][name] = array
                else:
                    rows[name] = column
            if rows or (self.stages.implied and not moved):
                one = partial(self._one, rows, images.sizes, draws, not moved)
                count = tf.shape(images.sizes)[0]
                for view, arrays in for_each(one, count, dtypes_of(one)).items():
                    views[view] = views[view] | arrays
        return views

    def _moved_together(self, points: Arrays, group: Draws) -> ByView | None:
        """These arrays after the heads, laid out as if they had gone through one by one."""
        assert group.size
        copies = self._copies

        def for_copies(array: Tensor) -> Tensor:
            return array if copies == 1 else tf.repeat(array, copies, 0)

        def by_record(array: Tensor) -> Tensor:
            if copies == 1:
                return array[:, None]
            rest = tf.unstack(tf.shape(array))[1:]
            stacked = tf.reshape(array, (tf.size(group.like) // copies, copies, 1, *rest))
            return tf.ensure_shape(stacked, (None, copies, 1, *array.shape[1:]))

        points, size = tf.nest.map_structure(for_copies, (points, group.size))
        views = self.stages.moved_together(points, group._replace(size=size))
        return views and {
            view: tf.nest.map_structure(by_record, own) for view, own in views.items()
        }

    def _one(
        self, columns: Columns, sizes: Tensor, draws: Draws, implies: bool, row: Tensor
    ) -> ByView:
        flat = {name: column.row(row)[None] for name, column in columns.items()}
        packed = self.stages.packed(flat, (sizes[row, 0], sizes[row, 1]), draws, implies=implies)
        epoch, ids = draws.seeds

        def copy(place: Tensor) -> ByView:
            own = packed._replace(seeds=(epoch, tf.gather(ids, place[None])))
            return self.stages.through_heads(own)

        return for_each_copy(copy, row, self._copies)

    def together(self, views: ByView, time: Tensor, ids: Tensor) -> ByView:
        """Takes a batch through the tails, and lays it out as the pipeline's caller expects it."""
        with using(library_for(ids)):
            results = self.stages.through_tails(views, self._feeder.draws(time[0], time[1], ids))
        for view, arrays in results.items():
            if LABELS.key in arrays and (count := self.stages.layouts[view].num_classes):
                # A label that is no class has become NaN, in a head or in the tail.
                weights, cause = arrays[LABELS.key], no_such_class("A label", count)
                arrays[LABELS.key] = require(weights, ~tf.math.is_nan(weights), cause)
        return results
