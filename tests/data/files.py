"""Writes test data with plain TensorFlow and Pillow, and reads it back through a source."""

import io
import json
import struct

import numpy as np
import tensorflow as tf
from PIL import Image

import keras_augment as ka


def encoded(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


def decoded(data, mode=None):
    image = Image.open(io.BytesIO(data))
    return np.atleast_3d(np.asarray(image.convert(mode) if mode else image))


def over_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def save(path, pixels, kind="PNG", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(pixels, kind, **options))
    return path


def flat(value):
    return np.full((4, 4, 3), value, "uint8")


def pack(data, prefix, **options):
    """Writes a set with this package, and opens it."""
    ka.write_tfrecords(data, prefix, progress=False, **options)
    return ka.TFRecordSource(prefix)


def feature(value):
    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], bytes | str):
        texts = [v.encode() if isinstance(v, str) else v for v in values]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=texts))
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def example(values):
    features = tf.train.Features(feature={key: feature(value) for key, value in values.items()})
    return tf.train.Example(features=features).SerializeToString()


def write(path, records, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else example(record))
    return path


def declare(folder, features):
    """Writes TFDS's features.json. A tuple is a feature's kind and facts, and a list a sequence."""
    classes = {"boundingBox": "BBoxFeature", "classLabel": "ClassLabel"}

    def node(value):
        if isinstance(value, dict):
            return node(("featuresDict", {"features": {k: node(v) for k, v in value.items()}}))
        if isinstance(value, list):
            return node(("sequence", {"feature": node(value[0]), "length": "-1"}))
        kind, facts = value
        if "shape" in facts:
            facts = facts | {"shape": {"dimensions": list(map(str, facts["shape"]))}}
        name = classes.get(kind, kind[0].upper() + kind[1:])
        return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", kind: facts}

    (folder / "features.json").write_text(json.dumps(node(features)))


def numbered(count, start=0, side=4):
    """Slim records whose label and every pixel are their number."""
    return [
        {
            "image/encoded": encoded(np.full((side, side, 3), n % 256, "uint8")),
            "image/class/label": n,
        }
        for n in range(start, start + count)
    ]


def numbered_raw(count, start=0, side=4):
    """The same as raw bytes, for tests that are not about decoding. It is quicker to trace."""
    shape = {"height": side, "width": side, "depth": 3}
    return [
        {"image_raw": bytes([n % 256]) * (side * side * 3), "label": n, **shape}
        for n in range(start, start + count)
    ]


def offsets(path):
    """Where each record of an uncompressed file starts."""
    data, found = path.read_bytes(), [0]
    while found[-1] < len(data):
        found.append(found[-1] + struct.unpack_from("<Q", data, found[-1])[0] + 16)
    return found


def read(source):
    return list(source.records().as_numpy_iterator())


def peek(source, count=1000):
    """Like `read`, but op by op, which is quicker. Training does not take this way.

    It is for what a source finds, such as its files and labels. Each way of decoding needs a test
    through `read` or `dataset` too.
    """
    return source._peek(count)


def labelled(source):
    """The first pixel and the label of each record."""
    return [(int(r["images"][0, 0, 0]), r["labels"].item()) for r in peek(source)]


def labels_of(dataset):
    return np.concatenate([labels for _, labels in dataset.as_numpy_iterator()]).tolist()
