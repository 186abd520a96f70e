"""Works out a schema from a sample. What the data leaves open is asked for, never guessed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_augment.arguments import describe, is_sequence, option
from keras_augment.data.codecs import headers
from keras_augment.data.codecs.features import SHAPE_SUFFIX
from keras_augment.data.codecs.instances import class_dtype_for
from keras_augment.data.formats.tfrecord import image_inference, tfds
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord.evidence import Evidence
from keras_augment.data.formats.tfrecord.schema import Feature, Schema
from keras_augment.targets.oriented import CORNERS

_LABEL_KEYS = (keys.LABEL, "class", "label", "labels", "target")
_NAME_KEYS = (
    *(keys.FILE_NAME, "filename", "file_name", "image_name", "image/name"),
    *("image/source_id", "image/id", "image_id", "id"),
)
_BOX_FORMATS = ("rel_yxyx", "rel_xyxy", "yxyx", "xyxy", "xywh")  # that TFDS has
# What the Object Detection API, TFDS and CVAT store for each box, other than its class.
_NO_CLASS = re.compile(
    r"(is_)?(crowd|difficult|truncated|occluded|depiction|group_of)|area|id|mask|view|weight"
)


def infer(known: Evidence) -> Schema:
    sample, given, manifest = known.sample, known.given, known.manifest
    stored = dict(manifest.features) if manifest else {}
    has_instance_masks = stored.pop(keys.MASK_RUNS, None) is not None
    has_original_size = stored.pop(keys.ORIGINAL_SIZE, None) is not None
    schema = image_inference.images(known)
    label = _label(known, stored.pop("labels", None))
    mask_key = image_inference.mask_key(known)
    deep = any(mask[24:25] == b"\x10" for mask in sample.firsts(mask_key or ""))
    mask_dtype = (manifest and manifest.mask_dtype) or ("int32" if deep else "uint8")
    if has_instance_masks := has_instance_masks or keys.MASK_RUNS in sample.kinds:
        count = len(manifest.class_names or ()) if manifest else None
        mask_dtype = mask_dtype if mask_key else class_dtype_for(count)
    schema = _with_boxes(schema, known, label)
    if CORNERS + SHAPE_SUFFIX in sample.kinds:  # which shows them even without a manifest
        stored |= keys.ORIENTED
    wanted = {key: key for key in stored} | dict(given.features)
    wanted.pop("bounding_boxes", None)
    absent = {}
    if not (manifest or label or mask_key or schema.box_keys):
        usual = dict.fromkeys(_LABEL_KEYS, "int64") | {keys.BOX_SIDES[0]: "float32"}
        absent = {key: kind for key, kind in usual.items() if key not in wanted.values()}
    features = {n: _feature(known, "features", k, stored.get(k)) for n, k in wanted.items()}
    features |= {n: _image_feature(known, k, schema) for n, k in given.image_features.items()}
    if unused := set(given.defaults) - set(wanted.values()) - {label and label.key}:
        raise ValueError(
            f"`defaults` names {sorted(unused)}, which is neither the label's key nor among "
            "`features`."
        )
    return replace(
        schema,
        label=label,
        label_names=given.class_names if label and label.kind == "string" else None,
        label_offset=given.label_offset,
        mask_key=mask_key,
        mask_dtype=mask_dtype,
        features=features,
        absent=absent,
        has_instance_masks=has_instance_masks and bool(schema.box_keys),
        per_object=[n for n, f in features.items() if _is_per_object(f, schema, known, stored)],
        name=_name(known),
        over_white=not manifest or manifest.over_white,
        ignored_class=manifest.ignored_class if manifest else None,
        lacks_masks=bool(manifest and manifest.lacks_masks),
        has_original_size=has_original_size or keys.ORIGINAL_SIZE in sample.kinds,
    )


def _name(known: Evidence) -> Feature | None:
    for key in _NAME_KEYS:
        kind = known.sample.kinds.get(key)
        if kind in ("string", "int64") and max(map(len, known.sample.values(key))) == 1:
            return Feature(key, kind, [], kind)
    return None


def _label(known: Evidence, stored: Mapping[str, Any] | None) -> Feature | None:
    sample, given = known.sample, known.given
    if stored and given.label_key in (None, keys.LABEL):  # the writer saw their lengths vary
        return _feature(known, "label_key", keys.LABEL, stored)
    key = given.label_key or (
        sample.first_of(_LABEL_KEYS, "int64", "float32")
        or sample.first_of(_LABEL_KEYS, "string")
        or next((key for key in _LABEL_KEYS if key in given.defaults), None)
    )
    if key is None:
        return None
    label = _feature(known, "label_key", key, None)
    lengths = {len(values) for values in sample.values(key)}
    lengths |= {len(label.default)} if is_sequence(label.default) else set()
    if label.shape and len(lengths) == 1 and key not in known.described:
        label = replace(label, shape=[lengths.pop()])
    if label.kind == "string" and given.class_names is None:
        raise ValueError(
            f"The labels under {key!r} are text. "
            f"Pass {option('class_names')} to give them their numbers."
        )
    return label


def _feature(known: Evidence, argument: str, key: str, stored: Mapping[str, Any] | None) -> Feature:
    sample, defaults = known.sample, known.given.defaults
    default: Any = defaults.get(key)
    items = list(default) if is_sequence(default) else [] if default is None else [default]
    kinds = {
        "string" if isinstance(v, str) else "float32" if isinstance(v, float) else "int64"
        for v in items
    }
    if stored:  # it may be empty in all of the sample
        kind = (
            stored["dtype"]
            if stored["dtype"] == "string"
            else "float32"
            if "float" in stored["dtype"]
            else "int64"
        )
    elif key in sample.kinds or not kinds:
        kind = sample.kinds[sample.require(argument, key)]
    else:
        kind = min(kinds)
    if kinds - {kind} - ({"int64"} if kind == "float32" else set()):
        raise ValueError(
            f"The default for {key!r} must be {kind}, like the feature. "
            f"Received: {describe(default)}"
        )
    if stored:
        return Feature(key, kind, stored["shape"], stored["dtype"], default)
    declared = known.described[key].shape if key in known.described else ()
    if declared and kind != "string" and declared.count(None) < 2:
        return Feature(key, kind, list(declared), kind, default, states_shape=False)
    in_sequence = any(key in example.sequences for example in sample.examples)
    single = all(len(values) == 1 for values in sample.values(key))
    shape: list[int | None] = (
        [] if single and not in_sequence and not is_sequence(default) else [None]
    )
    if ranks := {len(values) for values in sample.values(key + SHAPE_SUFFIX)}:
        shape = [None] * max(ranks)
    return Feature(key, kind, shape, kind, default, in_sequence)


def _image_feature(known: Evidence, key: str, schema: Schema) -> Feature:
    """Describes a further feature that holds an image file."""
    probed = known.probed(known.sample.require("image_features", key, "string"))
    if not probed:
        raise known.sample.refuse(f"{option('image_features')} names {key!r}, which is no image.")
    main = known.probed(schema.image_key)
    sizes = (
        (h.height, h.width) == (main[p].height, main[p].width)
        for p, h in probed.items()
        if p in main
    )
    channels = headers.common_channels([header.channels for header in probed.values()])
    dtype = headers.common_dtype(header.dtype for header in probed.values())
    if key in known.described and known.described[key].dtype == "float32":
        channels, dtype = 1, "float32"
    return Feature(key, "string", [], dtype, channels=channels, on_grid=all(sizes))


def _is_per_object(
    feature: Feature, schema: Schema, known: Evidence, stored: Mapping[str, Any]
) -> bool:
    """Returns whether a feature has a row for each box.

    The manifest decides. Without one, the feature must share the boxes' prefix and their count.
    """
    if feature.key in stored or not (schema.box_keys and feature.shape):
        return bool(schema.box_keys and stored.get(feature.key, {}).get("per_box"))
    boxes = schema.box_keys[0]
    group = "image/object/" if boxes == keys.BOX_SIDES[0] else boxes.rpartition("/")[0] + "/"
    if not feature.key.startswith(group) or feature.shape[0] is not None:
        return False
    sides = 4 // len(schema.box_keys)
    return feature.key in known.described or all(
        len(e.values.get(feature.key, ())) * sides == len(e.values.get(boxes, ()))
        for e in known.sample.examples
    )


def _with_boxes(schema: Schema, known: Evidence, label: Feature | None) -> Schema:
    sample, given, manifest = known.sample, known.given, known.manifest
    own = replace(schema, box_keys=list(keys.BOX_SIDES))
    declared = [key for key, each in sorted(known.described.items()) if each.kind == tfds.BOX]
    declared = [key for key in declared if len(known.described[key].shape) <= 2]
    if manifest and manifest.max_boxes:
        return _labelled(own, known, keys.BOX_LABEL)
    if keys.TFDS_BOXES in (*sample.kinds, *declared) or len(declared) == 1:
        key = declared[0] if len(declared) == 1 else keys.TFDS_BOXES
        return _with_tfds_boxes(schema, known, key, label)
    if keys.BOX_SIDES[0] in sample.kinds:
        usual = sample.first_of([keys.BOX_LABEL, "image/object/bbox/label"], "int64")
        usual = usual or sample.first_of([keys.BOX_TEXT], "string")
        return _labelled(own, known, usual, _beside(known, "image/object/"))
    if (chosen := given.features.get("bounding_boxes")) in declared:
        return _with_tfds_boxes(schema, known, str(chosen), label)
    # Detection records leave the box keys out where there is no box.
    is_detection = "image/source_id" in sample.kinds and keys.LABEL not in sample.kinds
    has_boxes = is_detection or "bounding_boxes" in given.features
    return _labelled(own, known, keys.BOX_LABEL) if has_boxes else schema


def _with_tfds_boxes(schema: Schema, known: Evidence, key: str, label: Feature | None) -> Schema:
    """Adds TFDS's boxes to the schema.

    Their labels are the one class feature beside them. A lone box takes its image's label.
    """
    described, group = known.described.get(key), key.rpartition("/")[0] + "/"
    form = str((described and described.details.get("bboxFormat")) or "rel_yxyx").lower()
    if form not in _BOX_FORMATS:
        raise ValueError(f"The boxes under {key!r} are {form}, which is none of {_BOX_FORMATS}.")
    classes = [k for k, each in sorted(known.described.items()) if each.kind == tfds.CLASS_LABEL]
    classes = [k for k in classes if k.startswith(group)]
    schema = replace(schema, box_keys=[key], box_format=form)
    if described and not described.in_sequence:
        is_class = label and label.kind == "int64" and not label.shape
        return _labelled(schema, known, label.key if label and is_class else None)
    usual = known.sample.first_of([group + "label"], "int64")
    usual = usual or (classes[0] if len(classes) == 1 else None)
    return _labelled(schema, known, usual, classes if described else _beside(known, group))


def _labelled(
    schema: Schema, known: Evidence, usual: str | None, others: Sequence[str] = ()
) -> Schema:
    """Adds the given key of the boxes' labels, or the `usual` one. `others` make it unclear."""
    given = known.given.box_label_key
    if given and given != usual:
        known.sample.require("box_label_key", given, "int64", "string")
    if given is None and usual is None and others:
        none = option("box_label_key", "''")
        raise ValueError(
            f"It is not clear which of {list(others)} holds the labels of the boxes. Name it in "
            f"{option('box_label_key')}, or pass {none} to give all boxes the label 0."
        )
    return replace(schema, box_label_key=usual if given is None else given or None)


def _beside(known: Evidence, group: str) -> list[str]:
    """Returns the keys under this prefix that could hold the boxes' classes."""
    kinds = known.sample.kinds
    beside = (key for key in kinds if key.startswith(group) and kinds[key] != "float32")
    return sorted(key for key in beside if not _NO_CLASS.fullmatch(key.removeprefix(group)))
