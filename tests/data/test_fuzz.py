"""Every parser, on seeded mutations: it gives a sound result or a ValueError.

Each must also read the sound input rightly, accept some of the mutations and refuse others.
"""

import contextlib
import json
import random

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from keras_augment.data.codecs.images import PixelFormat
from keras_augment.data.formats import side_files
from keras_augment.data.formats.tfrecord import framing, tfds
from keras_augment.data.formats.tfrecord.manifest import Manifest
from keras_augment.data.tfdata.decoders import encoded as decoding
from keras_augment.data.tfdata.decoders.masks import Masks
from tests.data.files import decoded, encoded, example, peek, save, write
from tests.helpers import equal, noise

pytestmark = pytest.mark.filterwarnings("ignore")


def mutations(data, count):
    rng = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at, length = rng.randrange(len(changed) or 1), rng.choice([1, 1, 2, 9])
            other = rng.randrange(len(data))
            pieces = [b"", rng.randbytes(length), data[other : other + length], b"\0" * length]
            changed[at : at + rng.choice([0, length, length])] = rng.choice(pieces)
        yield bytes(changed[: rng.randrange(len(data))] if rng.random() < 0.1 else changed)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_framing_yields_only_true_records_and_reports_any_loss(tmp_path, compression):
    records = [bytes([n]) * (n * 5 + 1) for n in range(12)]
    path = write(tmp_path / "a", records, compression)
    ends = np.cumsum([0] + [len(record) + 16 for record in records])
    assert [item.data for item in framing.read(str(path), 1000)] == records
    for data in mutations(path.read_bytes(), 400):
        path.write_bytes(data)
        items = list(framing.read(str(path), 1000))
        found = [item.data for item in items if isinstance(item, framing.Record)]
        assert set(found) <= set(records)
        cut_between_records = len(data) == 0 or (not compression and len(data) in ends)
        assert found == records or len(items) > len(found) or cut_between_records


def accepted(parse, sound, count, refusal=ValueError):
    """What `parse` makes of the sound input, and of each mutation that it does not refuse."""
    results = []
    for data in mutations(sound, count):
        with contextlib.suppress(refusal):
            results.append(parse(data))
    assert 0 < len(results) < count
    return parse(sound), results


def test_manifest(tmp_path):
    ka.write_tfrecords([{"images": noise(4, 4, 3), "x": [1]}], tmp_path / "a", progress=False)
    path = tmp_path / "a-manifest.json"
    sound = path.read_bytes()

    def counts(data):
        path.write_bytes(data)
        loaded = Manifest.load(path)
        return [shard["records"] for shard in loaded.shards] if loaded else []

    right, others = accepted(counts, sound, 400)
    assert right == [1] and all(isinstance(n, int) for found in others for n in found)

    content, refused = json.loads(sound), set()
    holders = content, content["image"], content["features"]["x"]
    for holder, key in [(each, key) for each in holders for key in each]:
        original = holder[key]
        for wrong in (None, -1, 0, "x", [], ["x"], {}, 1.5):
            holder[key] = wrong
            path.write_text(json.dumps(content))
            try:
                assert ka.TFRecordSource(tmp_path).num_records == 1
            except ValueError:
                refused.add(key)
        holder[key] = original
    assert refused == {key for holder in holders for key in holder} - {"format"}
    path.write_text(json.dumps(content))
    assert ka.TFRecordSource(tmp_path).num_records == 1


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("labels.txt", "0:cat\n1:dog\n", (["cat", "dog"], [], None)),
        (
            "map.pbtxt",
            'item {\n id: 1 # one\n name: \'cat\' display_name: "C\\"t" }\nitem { id: 2 }',
            (["background", 'C"t', "2"], [], None),
        ),
        (
            "features.json",
            '{"type": "x.FeaturesDict", "content": {"label": {"type": "x.ClassLabel", '
            '"content": {"names": ["a"], "shape": [1, 2]}}}}',
            (["a"], [], (1, 2)),
        ),
        (
            "dataset_info.json",
            '{"name": "a", "splits": [{"name": "b", "shardLengths": ["1"]}]}',
            (None, [1], None),
        ),
    ],
    ids=["lines", "label map", "features", "counts"],
)
def test_side_files(tmp_path, name, content, expected):
    def facts(data):
        (tmp_path / name).write_bytes(data)
        features = tfds.features_in(tmp_path)
        names = tfds.class_names(tmp_path, features, "label") or side_files.class_names(tmp_path)
        shape = features["label"].shape if "label" in features else None
        return names, list(tfds.counts(tmp_path).values()), shape

    right, others = accepted(facts, content.encode(), 400)
    assert right == expected
    for names, counts, shape in others:
        assert all(isinstance(n, str) for n in names or ())
        assert all(isinstance(n, int) for n in counts)
        assert all(side is None or side > 0 for side in shape or ())


def test_csv(tmp_path):
    paths = [save(tmp_path / f"{name}.png", noise(2, 2, 3)) for name in "abc"]

    def rows(data):
        (tmp_path / "t.csv").write_bytes(data)
        index = ka.ImageFolderSource(paths, labels=tmp_path / "t.csv")._index
        return index.files, index.labels.tolist()

    right, others = accepted(rows, b'Title;\nfile;label\na.png;1\n"b.png";0\r\nc;2\n', 400)
    assert right == (list(map(str, paths)), [1, 0, 2])
    assert all(0 < len(files) == len(set(files)) == len(labels) for files, labels in others)


def test_examples(tmp_path):
    image = noise(2, 3, 3)
    record = {"image_raw": image.tobytes(), "height": 2, "width": 3, "depth": 3, "label": 1}

    def opened(data):
        return ka.TFRecordSource(write(tmp_path / "a.tfrecord", [data]))

    _, counts = accepted(lambda data: opened(data).num_records, example(record), 150)
    assert set(counts) == {1}
    equal(peek(opened(example(record))), [{"images": image, "labels": 1}])


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP", "WEBP", "palette mask"])
def test_image_headers(tmp_path, kind):
    if kind == "WEBP" and not decoding.reads_webp():
        pytest.skip("this TensorFlow has no WebP decoder")
    Image.fromarray(noise(5, 7, 3)).quantize(4).save(tmp_path / "mask.png")
    is_mask = kind == "palette mask"
    sound = (tmp_path / "mask.png").read_bytes() if is_mask else encoded(noise(5, 7, 3), kind)

    def pixels(data):
        if is_mask:
            return Masks(tf.constant([data]), "uint8", tf.constant([[5, 7]])).row(0).numpy()
        wanted = PixelFormat(3, "uint8", 10_000)
        return decoding.EncodedImages(tf.constant([data]), wanted).row(0).numpy()

    right, others = accepted(pixels, sound, 60, tf.errors.OpError)
    equal(right, decoded(sound, None if is_mask else "RGB"))
    assert all(image.shape[0] * image.shape[1] <= 10_000 for image in others)


def test_cifar_batches(tmp_path):
    rows = noise(2, 3073)
    rows[:, 0] = 3

    def counts(data):
        (tmp_path / "a.bin").write_bytes(data)
        return ka.CifarBinarySource(tmp_path).num_records, len(data) / 3073

    right, others = accepted(counts, rows.tobytes(), 100)
    assert right == (2, 2) and all(found == there for found, there in others)
