"""Describes the records of a schema as a format: a field for each key."""

from typing import Any

from keras_augment.data.codecs import features, images
from keras_augment.data.codecs.features import SHAPE_SUFFIX, Values
from keras_augment.data.codecs.images import Encoded, PixelFormat
from keras_augment.data.codecs.instances import with_masks
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES, RUNS, Field, Format, Images
from keras_augment.data.formats import renumbering
from keras_augment.data.formats.tfrecord.schema import MASK_RUNS, ORIGINAL_SIZE, Feature, Schema
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.oriented import ORIENTED_LABELS
from keras_augment.targets.table import CLASS_MASKS


def format_of(schema: Schema, max_pixels: int) -> Format:
    fields: dict[str, Field] = {"images": _images(schema, max_pixels)}
    if schema.name:
        fields[NAMES] = features.Name(source=Values.of(schema.name.key, schema.name.kind, None))
    if schema.has_original_size:
        fields[ORIGINAL_SIZES] = features.OriginalSize(
            source=Values.of(ORIGINAL_SIZE, "int64", None)
        )
    if schema.has_instance_masks:
        fields[RUNS] = Values.of(MASK_RUNS, "string", None, name=RUNS, on_request=True)
    for name, each in schema.features.items():
        fields[name] = _values(each, name)
        if each.channels:
            wanted = PixelFormat(
                each.channels, each.dtype, max_pixels, over_white=schema.over_white
            )
            fields[name] = Encoded.of(Values.of(each.key, "string"), wanted, on_grid=each.on_grid)
    if oriented := schema.features.get(ORIENTED_LABELS):  # which are numbered as the boxes' are
        fields[ORIENTED_LABELS] = _labels(_values(oriented, BOX_LABELS), None, schema)
    if schema.label:
        fields["labels"] = _labels(_values(schema.label, "labels"), schema.label_names, schema)
    if schema.mask_key:
        source, table = Values.of(schema.mask_key, "string"), schema.table_for(CLASS_MASKS)
        classes = MaskClasses(**schema.mask_classes) if schema.mask_classes else None
        dtype = classes.dtype if classes else schema.mask_dtype
        fields[CLASS_MASKS] = images.Masks(
            source=source, dtype=dtype, stored_dtype=schema.mask_dtype, table=table, classes=classes
        )
    if schema.box_keys:
        fields |= _boxes(schema)
    return Format(with_masks(fields, schema.mask_dtype, schema.lacks_masks), schema.absent)


def _values(feature: Feature, name: str) -> Values:
    rank, stated_shape = len(feature.shape), None
    if rank > 1 and feature.states_shape:
        stated_shape = Values.of(feature.key + SHAPE_SUFFIX, "int64", rank)
    own = {key: getattr(feature, key) for key in ("key", "kind", "dtype", "default", "in_sequence")}
    return Values(**own, name=name, shape=tuple(feature.shape), stated_shape=stated_shape)


def _labels(source: Values, names: list[str] | None, schema: Schema) -> features.Labels:
    table, count = schema.table_for(source.name), schema.class_count
    has_vectors = table and source.shape == (len(table),)
    places = renumbering.origins(table, count or 0) if table and has_vectors else None
    return features.Labels(
        source=source,
        dtype=source.dtype if names is None else "int64",
        shape=(len(places),) if places else source.shape,
        names=names,
        offset=schema.label_offset,
        table=table,
        limit=count if schema.has_named_classes(source.name) else None,
        places=places,
    )


def _boxes(schema: Schema) -> dict[str, Field]:
    sides, labels = tuple(Values.of(key, "float32", None) for key in schema.box_keys), None
    if schema.box_label_key:
        kind = "string" if schema.box_label_names else "int64"
        source = Values.of(schema.box_label_key, kind, None, name=BOX_LABELS)
        labels = _labels(source, schema.box_label_names, schema)
    box_format = schema.box_format if len(sides) == 1 else "rel_xyxy"
    return {
        BOXES: features.Boxes(sides=sides, box_format=box_format),
        BOX_LABELS: features.BoxLabels(sides=sides, labels=labels),
    }


def _images(schema: Schema, max_pixels: int) -> Images:
    key, may_drop = schema.image_key, (schema.may_drop_color, schema.may_drop_bits)
    wanted = PixelFormat(schema.channels, schema.dtype, max_pixels, *may_drop, schema.over_white)
    data = features.ImageBytes(source=Values.of(key, "string"), wrapping=schema.wrapping)
    if schema.storage in ("encoded", "frames"):
        is_clip = schema.storage == "frames"
        return Encoded.of(Values.of(key, "string", None) if is_clip else data, wanted)

    first, sides = schema.channels_first, schema.stored_shape
    known = [side if isinstance(side, int) else None for side in sides]
    if schema.storage == "tensor" or schema.shape_key:  # then each record has a size of its own
        bands = known[0 if first else 2] if len(known) == 3 else 1
        known = [bands, None, None] if first else [None, None, bands]
    size = known[-2:] if first else known[-3:-1]
    layout: dict[str, Any] = {"stored_shape": tuple(known), "channels_first": first}
    layout |= {"shape": (*known[:-3], *size, schema.channels), "dtype": schema.dtype}
    layout |= {"over_white": schema.over_white}
    if schema.storage == "tensor":
        return images.Serialized(source=data, rank=len(sides), **layout)
    lists = tuple(Values.of(band, schema.storage, None) for band in schema.band_keys or [key])
    return images.Raw(
        sources=(data,) if schema.storage == "raw" else lists,
        sides=tuple(side if isinstance(side, int) else Values.of(side, "int64") for side in sides),
        stated_shape=Values.of(schema.shape_key, "int64", 3) if schema.shape_key else None,
        **layout,
    )
