"""Takes from a record the features that its source does not return, so that a copy keeps them."""

import contextlib

import numpy as np

from keras_augment.data.codecs.features import SHAPE_SUFFIX
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord import tfds
from keras_augment.data.formats.tfrecord.sample import Example
from keras_augment.data.formats.tfrecord.schema import Schema

# As a few integers, these give the image's shape, which a copy states for itself.
_OF_THE_SHAPE = {*keys.SHAPE_KEYS, *(key for names in keys.SIZE_KEYS for key in names)}


def features_of(data: bytes, schema: Schema, described: tfds.Features) -> dict[str, np.ndarray]:
    """Returns them by key, each as a vector or in the shape that the record or TFDS states."""
    example = Example.parse(data)
    assert example
    features = filter(None, [schema.label, *schema.features.values()])
    read = {schema.image_key, schema.mask_key, schema.box_label_key, keys.FILE_NAME, keys.FRAMES}
    read |= {*schema.band_keys, *schema.box_keys, *keys.DESCRIPTIONS, *(f.key for f in features)}
    found = {}
    for key, values in example.values.items():
        kind, shape = example.kinds[key], example.values.get(key + SHAPE_SUFFIX)
        owner = key.removesuffix(SHAPE_SUFFIX)
        is_shape = owner != key and (owner in example.values or owner in read or 0 in values)
        is_shape = is_shape or (key in _OF_THE_SHAPE and len(values) < 5)
        if key in read or not values or (is_shape and kind == "int64"):
            continue
        if key in described and kind != "string":
            shape = [side or -1 for side in described[key].shape]
        found[key] = np.array(values, object if kind == "string" else kind)
        with contextlib.suppress(TypeError, ValueError):  # a shape that does not fit is none
            found[key] = found[key].reshape(shape or -1)
    return dict(sorted(found.items()))
