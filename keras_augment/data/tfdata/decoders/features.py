"""Decodes the numbers and the text in a group of records' own bytes, inside a graph."""

import math
from dataclasses import replace
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs import features as fields
from keras_augment.data.codecs.features import BOX_ROUNDING, DROPPED
from keras_augment.data.tfdata.columns import Column, Fixed, Varying
from keras_augment.data.tfdata.decoders.group import Group, column
from keras_augment.data.tfdata.loops import require
from keras_augment.targets.boxes import BOX_LABELS, BOXES


@column.register
def _values(field: fields.Values, group: Group) -> Column:
    rows = group.rows(field)
    if field.default is not None:
        rows = _filled(rows, tf.reshape(tf.constant(field.default, field.kind), [-1]))
    values, lengths = tf.cast(rows.values, field.dtype), rows.row_lengths()
    if field.count is not None:
        cause = f"the feature {field.key!r} should have {field.wanted}."
        values = require(values, lengths == field.count, cause)
        return Fixed(tf.reshape(values, (rows.nrows(), *field.shape)) if field.shape else values)
    shapes = lengths[:, None]
    if len(field.shape) > 1:
        known = tf.constant([-1 if side is None else side for side in field.shape], tf.int64)
        if field.stated_shape:
            shapes = group.of(field.stated_shape).stacked()
        else:
            rest = shapes // math.prod(side for side in field.shape if side is not None)
            shapes = tf.where(known == -1, rest, known)
        fits = tf.reduce_all((shapes >= 0) & ((shapes == known) | (known == -1)), 1)
        shapes = require(shapes, fits & (tf.reduce_prod(shapes, 1) == lengths))
    return Varying(values, rows.row_starts(), shapes, field.shape, field.name)


def _filled(rows: Any, default: Tensor) -> Any:
    """Returns the same rows, with `default` in each that is empty."""
    last = tf.RaggedTensor.from_row_lengths(default, [tf.size(default, tf.int64)], validate=False)
    chosen = tf.where(rows.row_lengths() == 0, rows.nrows(), tf.range(rows.nrows()))
    return tf.gather(tf.concat([rows, last], 0), chosen)


@column.register
def _span(field: fields.Span, group: Group) -> Column:
    data = require(group.data, tf.strings.length(group.data) >= field.stop)
    part = tf.strings.substr(data, field.start, field.stop - field.start)
    if not field.limit:
        return Fixed(part)
    labels = tf.cast(tf.io.decode_raw(part, tf.uint8, fixed_length=1)[:, 0], tf.int64)
    return Fixed(require(labels, labels < field.limit))


@column.register
def _image_bytes(field: fields.ImageBytes, group: Group) -> Column:
    data = group.of(field.source).stacked()
    data = require(data, tf.strings.length(data) > 0, "a record has no image, or an empty one.")
    if field.wrapping == "base64":  # of which TensorFlow takes only the form for URLs
        for letters, stand_in in ((r"\+", "-"), ("/", "_"), (r"[\n=]", "")):
            data = tf.strings.regex_replace(data, letters, stand_in)
        return Fixed(tf.io.decode_base64(data))
    return Fixed(tf.io.decode_compressed(data, "ZLIB") if field.wrapping else data)


@column.register
def _names(field: fields.Name, group: Group) -> Column:
    rows = group.rows(field.source)
    rows = rows if field.source.kind == "string" else rows.with_values(tf.as_string(rows.values))
    names = rows.to_tensor(shape=[None, 1])[:, 0]
    return Fixed(tf.where(names == b"", group.places(), names))


@column.register
def _original_sizes(field: fields.OriginalSize, group: Group) -> Column:
    stated = tf.cast(group.rows(field.source).to_tensor(shape=[None, 2]), tf.int32)
    return Fixed(tf.where(stated > 0, stated, group.sizes))


@column.register
def _labels(field: fields.Labels, group: Group) -> Column:
    stored = group.of(field.source)
    if isinstance(stored, Varying):
        return replace(stored, values=_numbered(stored.values, field))
    return Fixed(_numbered(stored.stacked(), field))


def _numbered(labels: Tensor, field: fields.Labels) -> Tensor:
    if field.names is not None:
        matches = labels[..., None] == tf.constant(field.names, tf.string)
        return tf.argmax(require(matches, tf.reduce_any(matches, -1)), -1)
    if labels.dtype.is_floating:
        labels = require(labels, tf.math.is_finite(labels))
    if field.offset:
        labels = require(labels, (labels >= field.offset) | (labels == -1))
        labels = tf.where(labels == -1, labels, labels - field.offset)
    if field.table and field.places:
        with tf.control_dependencies([_looked_up(tf.where(labels != 0)[:, 1], field.table)]):
            return tf.gather(tf.pad(labels, [[0, 0], [0, 1]]), field.places, axis=1)
    if field.table:
        return _looked_up(labels, field.table)
    return require(labels, labels < field.limit) if field.limit else labels


def _looked_up(labels: Tensor, table: list[int]) -> Tensor:
    whole = tf.cast(labels, tf.int64)
    new = tf.gather([*table, DROPPED], tf.clip_by_value(whole, 0, len(table)))
    is_named = (new != DROPPED) & (tf.cast(whole, labels.dtype) == labels)
    return tf.where(
        labels < 0, labels, tf.cast(require(new, is_named | (labels < 0)), labels.dtype)
    )


@column.register
def _box_labels(field: fields.BoxLabels, group: Group) -> Column:
    lengths = [group.rows(side).row_lengths() * len(field.sides) for side in field.sides]
    if field.labels:
        stored = group.of(field.labels)
        labels, counts = stored.values, stored.shapes[:, 0]
    else:
        labels = tf.zeros([tf.reduce_sum(counts := lengths[0] // 4)], tf.int64)
    counts = require(counts, tf.stack(lengths) == 4 * counts)
    return Varying(labels, tf.cumsum(counts, exclusive=True), counts[:, None], (None,), BOX_LABELS)


@column.register
def _boxes(field: fields.Boxes, group: Group) -> Column:
    labels, form = group.of(group.format[BOX_LABELS]), field.box_format
    boxes = tf.reshape(tf.stack([group.rows(side).values for side in field.sides], 1), (-1, 4))
    boxes = tf.gather(boxes, [1, 0, 3, 2], axis=1) if form.endswith("yxyx") else boxes
    if form == "xywh":
        boxes += tf.pad(boxes[:, :2], [[0, 0], [2, 0]])
    if form.startswith("rel_"):
        sides = tf.cast(tf.gather(group.sizes, [1, 0, 1, 0], axis=1), tf.float32)
        boxes = require(boxes, tf.abs(boxes) <= 2) * tf.repeat(sides, labels.shapes[:, 0], 0)
    boxes = require(
        boxes, boxes[:, :2] <= boxes[:, 2:] + BOX_ROUNDING, "a box ends before it starts."
    )
    shapes = labels.shapes * [1, 0] + [0, 4]
    return Varying(tf.reshape(boxes, [-1]), labels.starts * 4, shapes, field.shape, BOXES)
