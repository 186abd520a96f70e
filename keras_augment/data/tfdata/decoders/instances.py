"""Paints instance masks and class masks from their regions, inside a graph."""

import tensorflow as tf

from keras_augment.backend import Tensor, library_for, using
from keras_augment.data.codecs import instances as fields
from keras_augment.data.codecs.instances import ignored_in
from keras_augment.data.core.index import Size
from keras_augment.data.tfdata.columns import Column, Images
from keras_augment.data.tfdata.decoders.group import Group, column
from keras_augment.data.tfdata.decoders.regions import RegionMaps
from keras_augment.data.tfdata.loops import rows_where
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.regions import REGION_MAP, painted


@column.register
def _instances(field: fields.Instances, group: Group) -> Column:
    return _InstanceMasks(*map(group.of, (group.format[REGION_MAP], group.format[BOX_LABELS])))


@column.register
def _painted(field: fields.PaintedClasses, group: Group) -> Column:
    maps, labels = group.columns([REGION_MAP, BOX_LABELS]).values()
    assert isinstance(maps, RegionMaps)
    boxes = group.of(group.format[BOXES]) if field.lacks_masks else None
    return _ClassMasks(maps, labels, field.dtype, boxes)


class _InstanceMasks(Images):
    """Paints each record's (objects, height, width) masks of 0 and 1. Stacking adds empty ones."""

    dtype = "uint8"

    def __init__(self, maps: RegionMaps, labels: Column) -> None:
        self._maps, self._labels, self.sizes = maps, labels, maps.sizes

    def row(self, number: Tensor) -> Tensor:
        members = tf.gather(self._maps.members, number)[: tf.size(self._labels.row(number))]
        with using(library_for(number)):
            return painted(self._maps.row(number)[None], members[None])[0]

    def _stacked(self, count: Tensor) -> Tensor:
        with using(library_for(count)):
            return painted(self._maps.stacked(), self._maps.members)

    def _shape_at(self, size: Size, stacked: Tensor) -> tuple[int | None, ...]:
        return (None, None, *size)


class _ClassMasks(Images):
    """Paints class masks: 0 for the background, and else the last object's label plus 1.

    Given `boxes`, the background is ignored inside those of the objects that have no mask.
    """

    def __init__(self, maps: RegionMaps, labels: Column, dtype: str, boxes: Column | None) -> None:
        self._maps, self._labels, self._boxes = maps, labels, boxes
        self.sizes, self.dtype = maps.sizes, dtype

    def row(self, number: Tensor) -> Tensor:
        labels = self._labels.row(number)
        members = tf.gather(self._maps.members, number)[: tf.size(labels)]
        slots = tf.range(1, tf.size(labels) + 1)[:, None] * tf.sign(members)
        regions = tf.maximum(tf.reduce_max(members), 0) + 1
        last = tf.maximum(tf.math.unsorted_segment_max(slots, members, regions), 0)
        classes = tf.gather(tf.cast(tf.pad(labels + 1, [[1, 0]]), self.dtype), last)
        mask = tf.gather(classes, tf.cast(self._maps.row(number), tf.int32))
        if self._boxes is None:
            return mask
        bare = tf.gather(self._boxes.row(number), rows_where(members[:, 0] == 0))
        ignored = tf.constant(ignored_in(self.dtype), self.dtype)
        is_bare = _covered(bare, tf.gather(self.sizes, number))[..., None]
        return tf.where(is_bare & (mask == 0), ignored, mask)


def _covered(boxes: Tensor, size: Tensor) -> Tensor:
    """Returns which pixels have their centre in any of the boxes."""

    def spans(starts: Tensor, ends: Tensor, length: Tensor) -> Tensor:
        centers = tf.range(length, dtype=tf.float32) + 0.5
        return tf.cast((starts[:, None] <= centers) & (centers <= ends[:, None]), tf.float32)

    left, top, right, bottom = tf.unstack(boxes, 4, axis=1)
    return tf.matmul(spans(top, bottom, size[0]), spans(left, right, size[1]), transpose_a=True) > 0
