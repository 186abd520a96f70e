"""TFDS sets by their declared features, other ways to store pixels, and files that are no data."""

import base64
import io
import json
import tarfile
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data.files import declare, encoded, pack, peek, read, write
from tests.helpers import close, equal, noise

PIXELS, OTHER = noise(6, 8, 3), noise(6, 8, 3, seed=1)
RGB, GRAY = (("image", {"dtype": "uint8", "shape": (-1, -1, c)}) for c in (3, 1))
BOX, CLASS = ("boundingBox", {"shape": [4]}), ("classLabel", {"numClasses": "3"})


def tensor(dtype, *shape, encoding="none"):
    return "tensor", {"dtype": dtype, "shape": shape, "encoding": encoding}


def tfds(folder, declared, *records, **options):
    write(folder / "set-train.tfrecord-00000", records)
    declare(folder, declared)
    return ka.TFRecordSource(folder, **options)


def test_boxes_under_any_key_with_fields_that_stay_in_their_slots(tmp_path):
    def record(count):
        boxes = {"faces/bbox": [0.5, 0.25, 1.0, 0.5] * count, "faces/blur": [2] * count}
        return {"image": encoded(PIXELS), "faces/points": [1.0, 2.0] * count, **boxes}

    faces = [{"bbox": BOX, "blur": tensor("uint8"), "points": tensor("float32", 2)}]
    wanted = {"blur": "faces/blur", "points": "faces/points"}
    source = tfds(tmp_path, {"image": RGB, "faces": faces}, record(1), record(1), features=wanted)
    ((_, y),) = source.dataset(2, training=False, y=["bounding_boxes", *wanted], max_boxes=3)
    close(y["bounding_boxes"]["boxes"][0, 0], np.array([2, 3, 4, 6]))
    assert y["blur"].numpy().tolist() == [[2, -1, -1]] * 2 and y["points"].shape == (2, 3, 2)


@pytest.mark.slow
def test_a_lone_box_takes_its_images_label_and_may_be_in_pixels(tmp_path):
    box = "boundingBox", {"shape": [4], "bboxFormat": "XYWH"}
    record = {"image": encoded(PIXELS), "label": 2, "bbox": [1.0, 2.0, 4.0, 3.0]}
    (found,) = read(tfds(tmp_path, {"image": RGB, "label": CLASS, "bbox": box}, record))
    equal(found["bounding_boxes"], {"boxes": np.array([[1, 2, 5, 5]]), "labels": np.array([2])})


@pytest.mark.slow
def test_masks_maps_and_a_second_view(tmp_path):
    features = {"image_left": RGB, "image_right": RGB, "segmentation_label": GRAY}
    features["depth"] = tensor("float32", 6, 8)
    record = {"image_left": encoded(PIXELS), "image_right": encoded(OTHER)}
    record |= {
        "segmentation_label": encoded(OTHER[..., :1] // 8),
        "depth": np.arange(48.0).tolist(),
    }
    source = tfds(tmp_path, features, record, features=["depth"], image_features=["image_right"])
    right = {"images": PIXELS, "image_right": OTHER, "segmentation_masks": OTHER[..., :1] // 8}
    equal(read(source), [right | {"depth": np.arange(48).reshape(6, 8)}])
    again = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(source))
    assert again._schema == source._schema


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_a_tensor_of_bands(tmp_path, encoding):
    bands = noise(6, 5, 13).astype("float32") / 7
    stored = {"none": bands.ravel().tolist(), "bytes": bands.tobytes()}
    value = stored.get(encoding) or zlib.compress(bands.tobytes())
    features = {"sentinel2": tensor("float32", 6, 5, 13, encoding=encoding)}
    equal(read(tfds(tmp_path, features, {"sentinel2": value})), [{"images": bands}])


@pytest.mark.slow
def test_a_video_gives_clips(tmp_path):
    clips = [noise(3, 6, 8, 3), noise(2, 6, 8, 3, seed=1)]
    video = "video", {"dtype": "uint8", "shape": (-1, 6, 8, 3)}
    source = tfds(tmp_path, {"video": video}, *({"video": list(map(encoded, c))} for c in clips))
    equal([record["images"] for record in peek(source)], clips)
    (batch,) = source.dataset(2, ka.RandomFlip(p=1), training=True, shuffle=False)
    equal(batch, np.stack([clips[0], np.pad(clips[1], [(0, 1)] + [(0, 0)] * 3)])[..., ::-1, :])


@pytest.mark.slow
def test_a_feature_for_each_band(tmp_path):
    bands = noise(6, 6, 3).astype("float32")
    path = write(
        tmp_path / "a.tfrecord", [{f"B{n}": bands[..., n].ravel().tolist() for n in range(3)}]
    )
    with pytest.raises(ValueError, match=r"image_key=\['B0', 'B1', 'B2'\]"):
        ka.TFRecordSource(path)
    with pytest.raises(ValueError, match="36 numbers.*image_shape"):
        ka.TFRecordSource(path, image_key=["B0", "B1"])
    source = ka.TFRecordSource(path, image_key=["B2", "B0"], image_shape=(6, 6, 2))
    equal(read(source), [{"images": bands[..., [2, 0]]}])
    (tmp_path / "a-mixer.json").write_text(json.dumps({"patchDimensions": [4, 4]}))
    equal(peek(ka.TFRecordSource(path, image_key=["B0", "B1", "B2"])), [{"images": bands}])


SIDES = {"image_height": 6, "image_width": 8, "image_channels": 3}


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    ("store", "pixels"),
    [
        (lambda a: {"image": tf.io.serialize_tensor(a).numpy()}, PIXELS),
        (
            lambda a: {"image": tf.io.serialize_tensor(a).numpy(), "height": 6, "width": 8},
            PIXELS / 2,
        ),
        (lambda a: {"image": tf.io.serialize_tensor(a[..., 0]).numpy()}, PIXELS[..., :1]),
        (lambda a: {"image": base64.b64encode(a.tobytes()), **SIDES}, PIXELS),
        (lambda a: {"image": base64.encodebytes(encoded(a))}, PIXELS),
        (lambda a: {"image": a.tobytes(), **SIDES}, PIXELS % 26 + ord("a")),
    ],
    ids=["tensor", "float tensor", "gray tensor", "base64", "base64 PNG", "raw letters"],
)
def test_wrapped_pixels(tmp_path, store, pixels):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", [store(pixels), store(pixels[::-1])]))
    equal(read(source), [{"images": pixels}, {"images": pixels[::-1]}])


@pytest.mark.slow
def test_a_paired_target_is_decoded_for_the_pipeline(tmp_path):
    record = {"image": encoded(PIXELS), "clean": encoded(OTHER), "area": encoded(OTHER[..., :1])}
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", [record]), features=["clean", "area"])
    assert peek(source)[0]["clean"] == record["clean"]
    flip = ka.RandomFlip(p=1, targets={"clean": "image", "area": "mask"})
    ((_, y),) = source.dataset(1, flip, training=True, y=["clean", "area"])
    equal(y, {"clean": OTHER[None, :, ::-1], "area": OTHER[None, :, ::-1, :1]})
    with pytest.raises(ValueError, match=r"image_features=\['area'\]"):
        source.dataset(1, ka.RandomFlip(targets={"area": "map"}), training=True, y="area")


@pytest.mark.slow
def test_text_labels_of_boxes_are_numbered(tmp_path):
    sides = {f"image/object/bbox/{side}": [0.5, 0.5] for side in ("xmin", "ymin", "xmax", "ymax")}
    record = {"image": encoded(PIXELS), "image/object/class/text": ["dog", "cat"], **sides}
    path, names = write(tmp_path / "a.tfrecord", [record]), ["cat", "dog"]
    boxes = {"boxes": [[0, 0, 2, 2]] * 2, "labels": ["dog", "cat"]}
    written = pack(
        [{"images": PIXELS, "bounding_boxes": boxes}], tmp_path / "b/b", class_names=names
    )
    for source in (ka.TFRecordSource(path), written):
        assert read(source)[0]["bounding_boxes"]["labels"].tolist() == [1, 0]


def tar_of_samples():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("0001.jpg"))
    return data.getvalue()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tfrecord", POINTER, "Git LFS pointer.*git lfs pull"),
        ("a.jpg", POINTER, "Git LFS pointer"),
        ("shard-000.tar", tar_of_samples(), "WebDatasetSource"),
        ("train-00000-of-00001.parquet", b"PAR1" + bytes(99), "ParquetSource"),
        ("gnu.tar", tarfile.TarInfo("a.jpg").tobuf(tarfile.GNU_FORMAT), "WebDatasetSource"),
        ("page.parquet", b"PAR1\x15\x04\x15" + bytes(99), "ParquetSource"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_what_is_no_data_is_called_by_its_name(tmp_path, name, content, cause, on_error):
    (tmp_path / name).write_bytes(content)
    attempts = [(ka.ImageFolderSource, tmp_path)] * (name != "a.tfrecord")
    attempts += [(ka.TFRecordSource, p) for p in (tmp_path, tmp_path / name) if name != "a.jpg"]
    for source, path in attempts:
        with pytest.raises((ValueError, FileNotFoundError), match=cause) as caught:
            source(path, on_error=on_error)
        assert "skip" not in str(caught.value).replace(str(tmp_path), "")


def test_no_error_under_skip_advises_skipping(tmp_path):
    raw = write(tmp_path / "raw.tfrecord", [{"image": bytes(48)}])
    text = write(tmp_path / "text.tfrecord", [b"one line of text"])
    for attempt, cause in {
        lambda: ka.TFRecordSource(raw, image_shape=(5, 5, 3), on_error="skip"): "needs 75 bytes",
        lambda: ka.TFRecordSource(text, on_error="skip"): "sound, but are no tf.train.Examples",
        lambda: pack([b"no image"], tmp_path / "out", on_error="skip"): "not an image",
    }.items():
        with pytest.raises(ValueError, match=cause) as caught:
            attempt()
        assert 'on_error="skip"' not in str(caught.value)
