"""Turns a group of serialized Examples into columns of images and targets, inside a graph."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from keras_augment.arguments import option
from keras_augment.backend import Tensor
from keras_augment.data.formats.tfrecord import classes, renumbering
from keras_augment.data.formats.tfrecord.fields import Fields, exactly, parse
from keras_augment.data.formats.tfrecord.schema import (
    MASK_RUNS,
    ORIGINAL_SIZE,
    SHAPE_SUFFIX,
    Feature,
    Schema,
)
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import require
from keras_augment.data.tfdata.columns import (
    CLASS_MASKS,
    NAMES,
    ORIGINAL_SIZES,
    Checked,
    Column,
    Deferred,
    Fixed,
    Images,
    Offer,
    Varying,
    images_in,
)
from keras_augment.data.tfdata.decoders import images as image_parsing
from keras_augment.data.tfdata.decoders.encoded import PixelFormat
from keras_augment.data.tfdata.decoders.instances import RUNS, with_masks
from keras_augment.data.tfdata.decoders.masks import Masks
from keras_augment.engine.points import BOX_LABELS, BOXES

_ROUNDING = 0.01  # pixels


def decode(serialized: Tensor, *, schema: Schema, max_pixels: int) -> Offer:
    fields = _usual_fields(serialized, schema)
    for key, kind in schema.absent.items():
        advice = f"defaults={{{key!r}: -1}}" if kind == "int64" else "features=['bounding_boxes']"
        cause = f"it has {key!r}, which the first records lack. To read that, pass {advice}."
        require(serialized, tf.size(fields[key].values) == 0, cause)
    offer: Offer = {"images": Deferred(lambda: image_parsing.images(fields, schema, max_pixels))}
    # These are parsed by themselves, so that they cost nothing unless they are wanted.
    if schema.name:
        offer[NAMES] = Deferred(functools.partial(_names, serialized, schema.name), on_request=True)
    if schema.has_original_size:
        offer[ORIGINAL_SIZES] = Deferred(
            lambda: _sizes(serialized, images_in(offer)), on_request=True
        )
    if schema.has_instance_masks:
        offer[RUNS] = Deferred(lambda: _runs(serialized), on_request=True)
    for name, feature in schema.features.items():
        if feature.channels:
            offer[name] = Deferred(
                functools.partial(_further_images, fields, feature, schema, max_pixels)
            )
        else:
            offer[name] = _feature(fields, name, feature)
    if schema.label:
        offer["labels"] = _image_labels(fields, schema.label, schema)
    if mask_key := schema.mask_key or "":
        offer[CLASS_MASKS] = Deferred(
            lambda: _Masks(exactly(1, fields, mask_key), schema, images_in(offer).sizes)
        )
    if schema.box_keys:
        boxes = functools.cache(lambda: _boxes(fields, schema, images_in(offer).sizes))
        offer[BOXES] = Deferred(lambda: boxes()[BOXES])
        offer[BOX_LABELS] = Deferred(lambda: boxes()[BOX_LABELS])
    return with_masks(offer, schema.mask_dtype, schema.lacks_masks)


def _usual_fields(serialized: Tensor, schema: Schema) -> Fields:
    kinds = schema.absent | image_parsing.kinds(schema) | dict.fromkeys(schema.box_keys, "float32")
    if schema.box_label_key:
        kinds[schema.box_label_key] = "string" if schema.box_label_names else "int64"
    if schema.mask_key:
        kinds[schema.mask_key] = "string"
    steps: dict[str, str] = {}
    for feature in filter(None, [schema.label, *schema.features.values()]):
        (steps if feature.in_sequence else kinds)[feature.key] = feature.kind
        if len(feature.shape) > 1 and feature.states_shape:
            kinds[feature.key + SHAPE_SUFFIX] = "int64"
    return parse(serialized, kinds, steps)


def _names(serialized: Tensor, feature: Feature) -> Column:
    """Returns the records' names, with an empty one for a record that has none."""
    rows = parse(serialized, {feature.key: feature.kind})[feature.key]
    rows = rows if feature.kind == "string" else rows.with_values(tf.as_string(rows.values))
    return Fixed(rows.to_tensor(shape=[None, 1])[:, 0])


def _sizes(serialized: Tensor, images: Images) -> Column:
    rows = parse(serialized, {ORIGINAL_SIZE: "int64"})[ORIGINAL_SIZE]
    stated = tf.cast(rows.to_tensor(shape=[None, 2]), tf.int32)
    return Fixed(tf.where(stated > 0, stated, images.sizes))


def _runs(serialized: Tensor) -> Column:
    rows = parse(serialized, {MASK_RUNS: "string"})[MASK_RUNS]
    return Varying(rows.values, rows.row_starts(), rows.row_lengths()[:, None], (None,), RUNS)


def _further_images(fields: Fields, feature: Feature, schema: Schema, max_pixels: int) -> Column:
    data = exactly(1, fields, feature.key)
    wanted = PixelFormat(feature.channels or 3, feature.dtype, max_pixels)
    images = image_parsing.encoded(data, replace(wanted, over_white=schema.over_white))
    images.on_grid = feature.on_grid
    return images


def _image_labels(fields: Fields, label: Feature, schema: Schema) -> Column:
    def numbered(values: Tensor) -> Tensor:
        if values.dtype.is_floating:
            values = require(values, tf.math.is_finite(values), classes.NAN_LABEL)
        return _labels(values, "labels", schema.label_names, schema)

    column = _feature(fields, "labels", label, numbered)
    table = (schema.renumbering or {}).get("labels")
    if not (table and schema.has_vectors()):
        return column
    vectors = column.stacked()
    with tf.control_dependencies([_looked_up(tf.where(vectors != 0)[:, 1], table, schema)]):
        padded = tf.pad(vectors, [[0, 0], [0, 1]])
    return Fixed(tf.gather(padded, renumbering.origins(table, schema.class_count or 0), axis=1))


def _feature(
    fields: Fields, name: str, feature: Feature, convert: Callable[[Tensor], Tensor] | None = None
) -> Column:
    key, rows = feature.key, fields[feature.key]
    if feature.default is not None:
        rows = _filled(rows, tf.reshape(tf.constant(feature.default, feature.kind), [-1]))

    def converted(values: Tensor) -> Tensor:
        values = tf.cast(values, feature.dtype)
        return convert(values) if convert else values

    if not feature.shape:
        advice = (
            f" Pass defaults={{{key!r}: value}} for a missing one, "
            "or a list as the value if its length varies."
        )
        return Fixed(converted(exactly(1, {key: rows}, key, advice)))
    sides = [side for side in feature.shape if side is not None]
    if len(sides) == len(feature.shape) and (len(sides) == 1 or not feature.states_shape):
        values = converted(exactly(math.prod(sides), {key: rows}, key))
        return Fixed(tf.reshape(values, (rows.nrows(), *sides)))
    shapes = rows.row_lengths()[:, None]
    if (rank := len(feature.shape)) > 1:
        known = tf.constant([-1 if side is None else side for side in feature.shape], tf.int64)
        if feature.states_shape:
            shapes = tf.reshape(exactly(rank, fields, key + SHAPE_SUFFIX), (-1, rank))
        else:  # the one side that is open takes what the others leave
            shapes = tf.where(known == -1, shapes // math.prod(sides), known)
        fits = tf.reduce_all((shapes >= 0) & ((shapes == known) | (known == -1)), 1)
        fits &= tf.reduce_prod(shapes, 1) == rows.row_lengths()
        shapes = require(
            shapes, fits, f"the feature {key!r} does not have the shape that it states."
        )
    return Varying(converted(rows.values), rows.row_starts(), shapes, feature.shape, name)


def _filled(rows: Any, default: Tensor) -> Any:
    """Returns the same rows, with `default` in each that is empty."""
    last = tf.RaggedTensor.from_row_lengths(default, [tf.size(default, tf.int64)], validate=False)
    chosen = tf.where(rows.row_lengths() == 0, rows.nrows(), tf.range(rows.nrows()))
    return tf.gather(tf.concat([rows, last], 0), chosen)


def _labels(values: Tensor, target: str, names: list[str] | None, schema: Schema) -> Tensor:
    if names is not None:
        matches = values[:, None] == tf.constant(names, tf.string)
        cause = "its label '", values, f"' is not among {option('class_names')}."
        return tf.argmax(require(matches, tf.reduce_any(matches, 1), *cause), 1)
    labels, table = _shifted(values, schema.label_offset), (schema.renumbering or {}).get(target)
    if table and not (target == "labels" and schema.has_vectors()):
        return _looked_up(labels, table, schema)
    if schema.has_named_classes(target):
        return require(labels, labels < schema.class_count, *classes.unnamed(values))
    return labels


def _looked_up(labels: Tensor, table: renumbering.Table, schema: Schema) -> Tensor:
    """Renumbers labels. Padding stays as it is."""
    whole = tf.cast(labels, tf.int64)
    new = tf.gather([*table, renumbering.DROPPED], tf.clip_by_value(whole, 0, len(table)))
    is_named = (new != renumbering.DROPPED) & (tf.cast(whole, labels.dtype) == labels)
    new = require(new, is_named | (labels < 0), *classes.unnamed(labels + schema.label_offset))
    return tf.where(labels < 0, labels, tf.cast(new, labels.dtype))


class _Masks(Masks):
    """Decodes masks, and renumbers their classes. A value that has no name stays as it is."""

    def __init__(self, data: Tensor, schema: Schema, sizes: Tensor) -> None:
        super().__init__(data, schema.mask_dtype, sizes)
        self._new_classes = (schema.renumbering or {}).get(CLASS_MASKS)

    def row(self, number: Tensor) -> Tensor:
        mask, table = super().row(number), self._new_classes
        if not table:
            return mask
        old = tf.cast(mask, tf.int32)
        new = tf.where(old < len(table), tf.gather(table, tf.minimum(old, len(table) - 1)), old)
        cause = "its mask has the class ", old, f", which is not among {option('class_names')}."
        return tf.cast(require(new, new != renumbering.DROPPED, *cause), mask.dtype)


def _shifted(labels: Tensor, offset: int) -> Tensor:
    if not offset:
        return labels
    advice = (
        f", below {option('label_offset', offset)}. Pass the number that the labels start from."
    )
    labels = require(
        labels, (labels >= offset) | (labels == -1), "it has the label ", labels, advice
    )
    return tf.where(labels == -1, labels, labels - offset)


def _boxes(fields: Fields, schema: Schema, sizes: Tensor) -> dict[str, Column]:
    stored = [fields[key] for key in schema.box_keys]
    is_flat = len(stored) == 1
    form = schema.box_format if is_flat else "rel_xyxy"
    counts = stored[0].row_lengths() // (4 if is_flat else 1)
    lengths = [rows.row_lengths() == counts * (4 if is_flat else 1) for rows in stored]
    labels = tf.zeros([tf.reduce_sum(counts)], tf.int64)
    if schema.box_label_key:
        lengths.append(fields[schema.box_label_key].row_lengths() == counts)
        given = fields[schema.box_label_key].values
        labels = _labels(given, BOX_LABELS, schema.box_label_names, schema)
    flat = tf.concat([rows.values for rows in stored], 0)
    flat = require(flat, tf.stack(lengths), "its boxes' sides and labels differ in number.")
    if form.startswith("rel_"):
        cause = "its boxes are not fractions of the image, as their keys require."
        flat = require(flat, tf.abs(flat) <= 2, cause)
    if is_flat:
        sides = tf.reshape(flat, (-1, 4))
        sides = tf.gather(sides, [1, 0, 3, 2], axis=1) if form.endswith("yxyx") else sides
    else:
        sides = tf.transpose(tf.reshape(flat, (4, tf.size(flat) // 4)))
    if form == "xywh":
        sides += tf.pad(sides[:, :2], [[0, 0], [2, 0]])
    if form.startswith("rel_"):
        sides *= tf.repeat(tf.cast(tf.gather(sizes, [1, 0, 1, 0], axis=1), tf.float32), counts, 0)
    boxes = tf.reshape(sides, [-1])
    starts, shapes = tf.cumsum(counts, exclusive=True), counts[:, None]
    corners = Varying(boxes, starts * 4, shapes * [1, 0] + [0, 4], (None, 4), BOXES)
    return {
        BOXES: Checked(corners, _in_order),
        BOX_LABELS: Varying(labels, starts, shapes, (None,), BOX_LABELS),
    }


def _in_order(boxes: Tensor) -> Tensor:
    cause = "one of its boxes has xmin above xmax, or ymin above ymax."
    return require(boxes, boxes[..., :2] <= boxes[..., 2:] + _ROUNDING, cause)
