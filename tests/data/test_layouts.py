"""The record layouts of other writers, generated."""

import io
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from keras_augment.data.tfdata.decoders.encoded import reads_webp
from tests.data import files
from tests.data.files import decoded, encoded, numbered, over_white, peek, read, write
from tests.helpers import close, equal, noise

PIXELS = noise(6, 8, 3)
PNG, JPEG = encoded(PIXELS), encoded(PIXELS, "JPEG")


def test_inception_has_no_suffix_and_labels_from_one(tmp_path):
    values = {"image/encoded": JPEG, "image/format": "png"}
    records = [
        {**values, "image/class/label": n, "image/class/text": t} for n, t in ((2, "b"), (1, "a"))
    ]
    write(tmp_path / "train-00000-of-00001", records)
    assert [r["labels"] for r in peek(ka.TFRecordSource(tmp_path))] == [2, 1]
    source = ka.TFRecordSource(tmp_path, label_offset=1)
    assert source.class_names == ["a", "b"]
    equal(read(source)[0], {"images": decoded(JPEG), "labels": np.int64(1)})


@pytest.mark.slow
def test_tfds_splits_masks_boxes_and_names(tmp_path):
    mask = noise(6, 8, 1)
    values = {"image": PNG, "segmentation_mask": encoded(mask), "objects/label": [4]}
    values["objects/bbox"] = [0.5, 0.25, 1.0, 0.5]
    write(tmp_path / "pets-train.tfrecord-00000-of-00001", [{**values, "label": 1}] * 2)
    write(tmp_path / "pets-test.tfrecord-00000-of-00001", [{**values, "label": -1}])
    splits = [{"name": "train", "shardLengths": ["2"]}, {"name": "test", "shardLengths": ["1"]}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
    (tmp_path / "label.labels.txt").write_text("cat\ndog\n")
    with pytest.raises(ValueError, match=r"several splits.*\['test', 'train'\]"):
        ka.TFRecordSource(tmp_path)
    source = ka.TFRecordSource(tmp_path, split="train")
    assert (source.num_records, source.class_names) == (2, ["cat", "dog"])
    boxes = {"boxes": np.array([[2, 3, 4, 6]]), "labels": np.array([4])}
    close(
        read(source)[0],
        {
            "images": PIXELS,
            "labels": np.int64(1),
            "segmentation_masks": mask,
            "bounding_boxes": boxes,
        },
    )
    unlabelled = ka.TFRecordSource(tmp_path, split="test").dataset(1, training=False)
    assert isinstance(unlabelled.element_spec, tf.TensorSpec)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_deeplab_palette_masks_and_empty_shards(tmp_path, bits):
    classes = noise(6, 8) % 2**bits if bits < 8 else noise(6, 8)
    mask = Image.fromarray(classes, "P")
    mask.putpalette(noise(3 * 2**bits).tolist())
    mask.save(tmp_path / ".mask.png", bits=bits, transparency=1)
    values = {
        "image/encoded": PNG,
        "image/segmentation/class/encoded": (tmp_path / ".mask.png").read_bytes(),
    }
    write(tmp_path / "val-00000-of-00002.tfrecord", [])
    write(tmp_path / "val-00001-of-00002.tfrecord", [values])
    equal(peek(ka.TFRecordSource(tmp_path))[0]["segmentation_masks"][..., 0], classes)


def test_cifar_estimator_bytes_need_their_shape(tmp_path):
    planes = noise(3, 32, 32)
    path = write(tmp_path / "train.tfrecords", [{"image": planes.tobytes(), "label": 3}])
    with pytest.raises(ValueError, match=r"3072 raw bytes.*image_shape=.*\(32, 32, 3\) would fit"):
        ka.TFRecordSource(path)
    with pytest.raises(ValueError, match="has 3072 bytes, but 28x28x3 uint8 needs 2352"):
        ka.TFRecordSource(path, image_shape=(28, 28, 3))
    equal(
        read(ka.TFRecordSource(path, image_shape=(3, 32, 32)))[0]["images"],
        planes.transpose(1, 2, 0),
    )


def test_kaggle_text_labels_and_test_files(tmp_path):
    write(
        tmp_path / "a.tfrec", [{"image": PNG, "class": n, "label": t} for n, t in enumerate("xy")]
    )
    write(tmp_path / "b.tfrec", [{"image": PNG, "label": "y"}])
    write(tmp_path / "c.tfrec", [{"image": PNG, "id": "f00"}])
    assert ka.TFRecordSource(tmp_path / "a.tfrec").class_names == ["x", "y"]
    with pytest.raises(ValueError, match="are text.*`class_names`"):
        ka.TFRecordSource(tmp_path / "b.tfrec")
    assert peek(ka.TFRecordSource(tmp_path / "b.tfrec", class_names=["x", "y"]))[0]["labels"] == 1
    (record,) = peek(ka.TFRecordSource(tmp_path / "c.tfrec", features=["id"]))
    assert set(record) == {"images", "id"} and record["id"] == b"f00"


@pytest.mark.slow
def test_stylegan_files_are_resolutions_not_shards(tmp_path):
    for power in (2, 3):
        planes = noise(3, 2**power, 2**power)
        write(
            tmp_path / f"faces-r0{power}.tfrecords",
            [{"data": planes.tobytes(), "shape": list(planes.shape)}],
        )
    equal(read(ka.TFRecordSource(tmp_path)), [{"images": planes.transpose(1, 2, 0)}])
    equal(
        peek(ka.TFRecordSource(tmp_path, split="r02"))[0]["images"],
        noise(3, 4, 4).transpose(1, 2, 0),
    )


@pytest.mark.slow
def test_im2txt_captions_of_varying_length_come_along(tmp_path):
    def captioned(number, words):
        context = {"image/data": files.feature(JPEG), "image/image_id": files.feature(number)}
        steps = tf.train.FeatureList(feature=[files.feature(word) for word in words])
        lists = tf.train.FeatureLists(feature_list={"image/caption_ids": steps})
        return tf.train.SequenceExample(
            context={"feature": context}, feature_lists=lists
        ).SerializeToString()

    path = write(tmp_path / "train-00000-of-00001", [captioned(7, [1, 2, 3]), captioned(8, [4])])
    source = ka.TFRecordSource(
        path, features={"words": "image/caption_ids", "id": "image/image_id"}
    )
    inputs, words = next(iter(source.dataset(2, training=False, x=["images", "id"], y="words")))
    equal(words.numpy(), np.array([[1, 2, 3], [4, -1, -1]]))
    equal(inputs["id"].numpy(), np.array([7, 8]))


@pytest.mark.slow
def test_defaults_fill_what_is_missing(tmp_path):
    records = [
        {"image/encoded": PNG, "image/class/label": 3, "tags": [1, 2]},
        {"image/encoded": PNG},
    ]
    path = write(tmp_path / "a.tfrecord", records)
    with pytest.raises(ValueError, match="record 1.*'image/class/label'.*Pass defaults="):
        ka.TFRecordSource(path)
    defaults = {"image/class/label": 1, "tags": [9], "weight": 0.5}
    source = ka.TFRecordSource(path, features=["tags", "weight"], defaults=defaults, label_offset=1)
    found = [(r["labels"], r["tags"].tolist(), r["weight"]) for r in read(source)]
    assert found == [(2, [1, 2], 0.5), (0, [9], 0.5)]


def test_compression_is_found_whatever_the_suffix(tmp_path):
    for number, (name, kind) in enumerate({"a.gz": "", "b.tfrecord": "GZIP", "c": "ZLIB"}.items()):
        write(tmp_path / "my [data] é" / name, numbered(2, 2 * number), kind)
    for junk in ("README.md", ".DS_Store", "._a.gz", "notes.bin"):
        (tmp_path / "my [data] é" / junk).write_text("not records at all")
    assert [r["labels"] for r in read(ka.TFRecordSource(tmp_path / "my [data] é"))] == list(
        range(6)
    )


@pytest.mark.oldest
@pytest.mark.slow
def test_mixed_formats_become_rgb_and_colour_is_never_dropped(tmp_path):
    gray, rgba = encoded(PIXELS[..., :1], "JPEG"), noise(6, 8, 4)
    images = [gray, JPEG, encoded(rgba), encoded(rgba, "WEBP", lossless=True, exact=True)]
    images += [encoded(PIXELS, kind) for kind in ("GIF", "BMP", "WEBP")]
    path = write(tmp_path / "a.tfrecord", [{"image": data} for data in images])
    if not reads_webp():
        with pytest.raises(tf.errors.OpError, match="record 3: it is a WebP.*Upgrade TensorFlow"):
            read(ka.TFRecordSource(path))
        images = [data for data in images if not data.startswith(b"RIFF")]
        write(path, [{"image": data} for data in images])
    shown = [over_white(Image.open(io.BytesIO(data))) for data in images]
    found = [r["images"] for r in read(ka.TFRecordSource(path))]
    equal(found, [np.asarray(image.convert("RGB")) for image in shown])
    found = [r["images"] for r in peek(ka.TFRecordSource(path, channels=1))]
    equal(found, [np.atleast_3d(image.convert("L")) for image in shown])
    late = write(tmp_path / "b.tfrecord", [{"image": gray}] * 70 + [{"image": JPEG}])
    with pytest.raises(tf.errors.OpError, match="record 70: it has colour.*channels=3"):
        read(ka.TFRecordSource(late))


def test_records_of_others_are_not_turned_by_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = write(tmp_path / "a.tfrecord", [{"image": encoded(PIXELS, "JPEG", exif=exif)}])
    assert peek(ka.TFRecordSource(path))[0]["images"].shape == (6, 8, 3)


def test_mistakes_are_named_before_training(tmp_path):
    with pytest.raises(FileNotFoundError, match="No TFRecord file matches.*does not exist"):
        ka.TFRecordSource(tmp_path / "nowhere/train-*")
    with pytest.raises(FileNotFoundError, match="no TFRecord files in the folder"):
        ka.TFRecordSource(tmp_path)
    with pytest.raises(ValueError, match="the files are empty"):
        ka.TFRecordSource(write(tmp_path / "empty.tfrecord", []))
    with pytest.raises(ValueError, match="`files` must be a path"):
        ka.TFRecordSource("")
    with pytest.raises(
        ValueError, match=r"'img'.*'image/class/label' \(int64\), 'image/encoded' \(bytes\)"
    ):
        ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered(1)), image_key="img")


@pytest.mark.oldest
@pytest.mark.every_backend
def test_the_source_is_a_layer_that_parses_where_its_files_are_not(tmp_path):
    path = write(tmp_path / "a.tfrecord", numbered(3))
    config = json.dumps(keras.saving.serialize_keras_object(ka.TFRecordSource(path)))
    serialized = tf.data.TFRecordDataset(str(path.rename(tmp_path / "moved")))
    layer = keras.saving.deserialize_keras_object(json.loads(config))
    assert [r["labels"] for r in serialized.map(layer).as_numpy_iterator()] == [0, 1, 2]
    batch = next(serialized.batch(3).map(layer).map(ka.RandomFlip()).as_numpy_iterator())
    equal(batch["images"][:, 0, 0, 0], batch["labels"])


@pytest.mark.parametrize(
    ("names", "labels"),
    [(("data_batch_1.bin", "test_batch.bin"), 1), (("train.bin", "test.bin"), 2)],
)
def test_cifar_binary(tmp_path, names, labels):
    rows = noise(3, labels + 3072)
    rows[:, :labels] = np.array([[1, 77], [9, 99], [0, 5]])[:, :labels]
    for name in names:
        rows.tofile(tmp_path / name)
    (tmp_path / ("batches.meta.txt", "fine_label_names.txt")[labels - 1]).write_text("a\nb\n\n")
    with pytest.raises(ValueError, match="split='train'"):
        ka.CifarBinarySource(tmp_path)
    source = ka.CifarBinarySource(tmp_path, split="train")
    images, found = next(source.dataset(3, training=False).as_numpy_iterator())
    equal(images, rows[:, labels:].reshape(3, 3, 32, 32).transpose(0, 2, 3, 1))
    equal(found, rows[:, labels - 1])
    assert source.class_names == ["a", "b"]
    if labels == 2:
        assert [record["coarse_labels"] for record in read(source)] == [1, 9, 0]
    (tmp_path / names[0]).write_bytes(rows.tobytes()[:-9])
    with pytest.raises(ValueError, match=f"{names[0]}, record 2: the file is truncated"):
        ka.CifarBinarySource(tmp_path, split="train")
    with pytest.warns(UserWarning, match="Skipping 1"):
        assert len(peek(ka.CifarBinarySource(tmp_path / names[0], on_error="skip"))) == 2


def test_sets_with_like_names_are_kept_apart(tmp_path):
    for count, name in enumerate(["train", "train-256"], start=1):
        ka.write_tfrecords([PIXELS] * count, tmp_path / name, progress=False)
    assert ka.TFRecordSource(tmp_path / "train").num_records == 1
    with pytest.raises(ValueError, match=r"\['train', 'train-256'\]"):
        ka.TFRecordSource(tmp_path)
    for name in ("trainset.tfrecord", "cifarTest.tfrecord"):
        write(tmp_path / "more" / name, numbered(1))
    with pytest.raises(ValueError, match=r"\['test', 'train'\]"):
        ka.TFRecordSource(tmp_path / "more")
    with pytest.warns(UserWarning, match="not those in its subfolders"):
        assert ka.TFRecordSource(tmp_path, split="train-256").num_records == 2


def test_targets_that_start_after_the_sample_are_not_dropped(tmp_path):
    box = {f"image/object/bbox/{side}": [0.5] for side in ("xmin", "ymin", "xmax", "ymax")}
    late = {"image/encoded": PNG, "image/object/class/label": [1], **box}
    path = write(tmp_path / "a.tfrecord", [{"image/encoded": PNG}] * 70 + [late])
    with pytest.raises(ValueError, match=r"record 70: .*features=\['bounding_boxes'\]"):
        ka.TFRecordSource(path)._peek(1, start=70)
    (record,) = ka.TFRecordSource(path, features=["bounding_boxes"])._peek(1, start=70)
    close(record["bounding_boxes"]["boxes"], np.array([[4, 3, 4, 3]]))
