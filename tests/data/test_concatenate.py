"""`concatenate`, held to what each of its sources gives alone."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from keras_augment.data.core.index import ListedIndex
from keras_augment.data.formats.shards import parquet_rows
from keras_augment.data.tfdata import order
from tests.data.files import flat, labelled, pack, peek, read, save
from tests.data.shards import firsts, noise, numbered_image, numbered_parquet, numbered_tar

PIXELS = noise(4)


def arrays(labels=None, class_names=None, images=PIXELS, **more):
    return ka.ArraySource({"images": images, **more}, labels, class_names=class_names)


@pytest.fixture
def parts(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 8
    save(tmp_path / "photos/cat/turned.jpg", PIXELS[0], "JPEG", exif=exif)
    save(tmp_path / "photos/dog/odd.tif", PIXELS[1], "TIFF")
    return [
        ka.ImageFolderSource(tmp_path / "photos"),
        pack((PIXELS[:2], [0, 1]), tmp_path / "a", class_names=["dog", "ant"], compression="gzip"),
        arrays([1, 0, 0, 1], ["ant", "cat"]).subset([3, 1, 3]),
        ka.ParquetSource(numbered_parquet(tmp_path / "a.parquet", [0, 1], names=["elk", "cat"])),
        ka.WebDatasetSource(numbered_tar(tmp_path / "a.tar", [1, 0]), class_names=["dog", "elk"]),
    ]


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("is_listed", [True, False])
def test_records_are_the_parts_own_with_their_classes_matched_by_name(parts, tmp_path, is_listed):
    if is_listed:
        parts[1] = parts[1].cached()
    source = ka.concatenate([ka.concatenate(parts[:2]), *parts[2:]])
    assert isinstance(source._reader.index, ListedIndex) == is_listed
    assert source.class_names == ["cat", "dog", "ant", "elk"]
    assert source.names == [name for part in parts for name in part.names]
    expected = [(r["images"], part.class_names[r["labels"]]) for part in parts for r in peek(part)]
    readings = [read(source), peek(source.cached(tmp_path / "cache"))]
    if is_listed:
        readings.append(list(pickle.loads(pickle.dumps(source.examples()))))
    for records in readings:
        for record, (image, name) in zip(records, expected, strict=True):
            np.testing.assert_array_equal(record["images"], image)
            assert source.class_names[record["labels"]] == name
    copy = pack(source, tmp_path / "b", shuffle=False)
    assert [r["images"].shape for r in peek(copy)] == [image.shape for image, _ in expected]
    mixed = pack(source, tmp_path / "c").names
    assert sorted(mixed) == sorted(source.names) and (mixed != source.names) == is_listed
    train, held = source.holdout(0.3)
    assert sorted(train.names + held.names) == sorted(source.names)
    batches = train.dataset(4, ka.Resize(4, 4), training=True, y="names").as_numpy_iterator()
    assert sorted(name.decode() for _, names in batches for name in names) == sorted(train.names)


@pytest.mark.slow
def test_streams_too_large_to_hold_are_mixed_and_split_among_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "HELD_BYTES", 0)
    monkeypatch.setattr(parquet_rows, "_RUN_ROWS", 4)
    monkeypatch.setattr(parquet_rows.ParquetShards, "_located", lambda *_: None)
    monkeypatch.setattr(order, "_BUFFER_RECORDS", 64)
    monkeypatch.setattr(order, "_WHOLE_SET_BYTES", 0)
    paths = [
        numbered_parquet(tmp_path / f"{n}.parquet", range(n, n + 120), rows_per_group=4)
        for n in (0, 120)
    ]
    source = ka.concatenate(
        [ka.ParquetSource(paths[0]).subset(range(0, 120, 2)), ka.ParquetSource(paths[1])]
    )
    shards = [firsts(source.dataset(30, training=True, seed=0, shard=(n, 2))) for n in range(2)]
    assert sorted(shards[0] + shards[1]) == [*range(0, 120, 2), *range(120, 240)]
    assert all(4 < np.count_nonzero(np.array(own[:30]) < 120) < 20 for own in shards)
    assert source.examples()[59]["labels"] == 118


def coco(folder, names, crowds=True):
    """One image with a triangle of each class."""
    save(folder / "a.png", noise(1, (20, 30))[0])
    objects = [
        {"id": n, "image_id": 1, "category_id": n, "bbox": [9 * n, 2, 8, 8], "iscrowd": 0}
        | {"segmentation": [[9 * n, 2, 9 * n + 8, 2, 9 * n, 10]]}
        for n in range(len(names))
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(names)]
    content = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": objects}
    (folder / "a.json").write_text(json.dumps(content | {"categories": categories}))
    return ka.CocoSource(folder / "a.json")


@pytest.mark.slow
def test_objects_and_their_masks_follow_their_classes(tmp_path):
    parts = [coco(tmp_path / "a", ["p", "q"]), coco(tmp_path / "b", ["r", "q", "p"])]
    source, keys = ka.concatenate(parts), ["bounding_boxes", "instance_masks", "segmentation_masks"]
    flip = ka.RandomFlip(p=1.0)
    _, y = next(source.dataset(2, flip, training=True, shuffle=False, y=keys).as_numpy_iterator())
    assert y["bounding_boxes"]["labels"].tolist() == [[0, 1, -1], [2, 1, 0]]
    own = peek(parts[1])[0]
    np.testing.assert_array_equal(y["instance_masks"][1], own["instance_masks"][..., ::-1])
    classes = np.array([0, 3, 2, 1])[own["segmentation_masks"]]
    np.testing.assert_array_equal(y["segmentation_masks"][1], classes[:, ::-1])

    boxes = {"boxes": [[[1, 1, 3, 3]]], "labels": [[0]]}
    plain = arrays(None, ["q"], PIXELS[:1], bounding_boxes=boxes)
    with pytest.raises(ValueError, match=r"leave_out=\['instance_masks', 'image_ids'\]"):
        ka.concatenate([parts[0], plain])
    joined = ka.concatenate([parts[0], plain], leave_out=["instance_masks", "image_ids"])
    last = read(joined)[1]
    assert last["bounding_boxes"]["labels"].tolist() == [1] and last["iscrowd"].tolist() == [0]


def test_vectors_masks_and_side_columns_follow_too():
    vectors = [arrays(np.eye(4)[:, :2], ["a", "b"]), arrays(np.eye(4)[:, :2], ["c", "a"])]
    labels = [record["labels"].tolist() for record in peek(ka.concatenate(vectors))]
    assert labels[:2] + labels[4:6] == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]

    masks = np.broadcast_to(np.array([0, 0, 0, 1, 1, 1, 255, 255], "uint8"), (4, 6, 8))
    first = arrays(
        None, ["sky", "road"], segmentation_masks=masks, age=[1, 2, 3, 4], site=["x"] * 4
    )
    second = arrays(None, ["road", "car"], segmentation_masks=masks, age=[0.5] * 4, site=["y"] * 4)
    records = read(ka.concatenate([first, second]))
    assert records[4]["segmentation_masks"][0, :, 0].tolist() == [1, 1, 1, 2, 2, 2, 255, 255]
    assert [(r["age"], r["site"]) for r in records[3:5]] == [(4, b"x"), (0.5, b"y")]


@pytest.mark.parametrize(
    ("second", "error"),
    [
        ({}, r"Source 0 has class names, but source 1 has none"),
        ({"class_names": ["cat"]}, r"Source 0 has 'labels', but source 1 does not.*leave_out"),
        ({"labels": [0] * 4, "class_names": ["Cat"]}, "the class 'cat', and another has 'Cat'"),
        ({"labels": [0] * 4, "class_names": ["cat"], "age": range(4)}, "Source 1 has 'age'"),
        ({"labels": np.ones((4, 1)), "class_names": ["cat"]}, r"'labels' is int64 of shape \(\)"),
        ({"labels": [0] * 4, "class_names": ["cat"], "images": PIXELS[..., 0]}, "1 channel"),
    ],
)
def test_records_that_do_not_fit_together_are_refused(second, error):
    with pytest.raises(ValueError, match=error):
        ka.concatenate([arrays([0, 1, 0, 1], ["cat", "dog"]), arrays(**second)])


@pytest.mark.slow
def test_each_part_keeps_its_own_way_with_damage(tmp_path):
    for number in range(3):
        path = save(tmp_path / f"{number}.png", flat(number))
    path.write_bytes(path.read_bytes()[:-20])
    strict, tolerant = (
        ka.ImageFolderSource(tmp_path, labels=range(3), on_error=way) for way in ("raise", "skip")
    )
    with pytest.raises(tf.errors.OpError, match=r"2\.png: the image cannot be decoded"):
        firsts(ka.concatenate([tolerant, strict]).dataset(2, training=False))
    mixed = ka.concatenate([tolerant, strict.subset([1])])
    assert labelled(mixed) == [(0, 0), (1, 1), (1, 1)]
    assert (mixed.num_skipped, len(mixed.verify())) == (1, 1)
    both = ka.concatenate([tolerant, tolerant])
    assert firsts(both.dataset(2, training=False)) == [0, 1, 0, 1] and both.num_skipped == 2


def test_the_classes_of_labels_are_not_those_of_masks_or_boxes(tmp_path):
    masks = (PIXELS[..., 0] > 127).astype("uint8")
    parts = [
        arrays([0, 1] * 2, names, segmentation_masks=masks) for names in (["a", "b"], ["c", "d"])
    ]
    with pytest.raises(ValueError, match="not clear whether 'segmentation_masks' has the classes"):
        ka.concatenate(parts)
    source = ka.concatenate(parts, leave_out=["labels"])
    np.testing.assert_array_equal(peek(source)[4]["segmentation_masks"][..., 0], masks[0])
    assert source.class_names is None

    def with_boxes(name):
        objects = [{"bbox": [[1.0, 1, 2, 2]], "label": [name]}]
        table = pa.table({"image": [numbered_image(0)], "label": [0], "objects": objects})
        pq.write_table(table, tmp_path / f"{name}.parquet")
        return ka.ParquetSource(tmp_path / f"{name}.parquet", box_format="xyxy")

    with pytest.raises(ValueError, match="differ in their object names"):
        ka.concatenate([with_boxes("car"), with_boxes("bus")])


def test_a_mask_value_without_a_name_does_not_become_another_sources_class():
    parts = [
        arrays(None, names, segmentation_masks=np.full((4, 6, 8), 1))
        for names in (["a"], ["a", "b"])
    ]
    with pytest.raises(ValueError, match="its mask has the value 1, which has no name"):
        peek(ka.concatenate(parts))
