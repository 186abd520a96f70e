"""`ParquetSource`, on files that Hugging Face's `datasets` wrote and is asked to read too."""

import json
import pickle
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from keras_augment.data.formats.shards import parquet_rows
from tests.data.files import decoded, encoded, labelled, pack, peek, read, save
from tests.data.shards import (
    firsts,
    hugging_face,
    noise,
    numbered_image,
    numbered_parquet,
    write_parquet,
)


@pytest.fixture(scope="module")
def hf():
    return hugging_face()


def turned(pixels, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(pixels, kind, exif=exif)


def test_records_equal_what_datasets_decodes(hf, tmp_path):
    pixels = noise(6)
    files = [encoded(p, k) for p, k in zip(pixels, ("JPEG", "PNG", "TIFF", "WEBP"), strict=False)]
    files += [turned(pixels[4], "JPEG"), turned(pixels[5], "PNG")]
    masks = [Image.fromarray(p[..., 0] % 3) for p in pixels[:4]]
    masks += [Image.fromarray(p[..., 0].T % 3) for p in pixels[4:]]
    columns = {
        "image": [{"bytes": data, "path": f"{n}.img"} for n, data in enumerate(files)],
        "label": [2, 0, 1, 1, 0, 2],
        "annotation": masks,
        "caption": ["a", None, "é", "d", "e", "f"],
        "age": [0.5, 1, 2, 3, 4, 5],
        "visits": [1, None, 3, 4, 5, 6],
    }
    features = {"image": hf.Image(), "label": hf.ClassLabel(names=["z", "y", "x"])}
    features |= {"annotation": hf.Image(), "caption": hf.Value("string")}
    features |= {"age": hf.Value("float64"), "visits": hf.Value("int32")}
    path = write_parquet(tmp_path / "a.parquet", columns, features, rows_per_group=4)
    expected = hf.Dataset.from_dict(columns, hf.Features(features))
    assert set(peek(ka.ParquetSource(path))[0]) == {
        "images",
        "labels",
        "segmentation_masks",
        "caption",
    }
    source = ka.ParquetSource(path, features=["caption", "age"])
    assert source.class_names == ["z", "y", "x"] and source.names == [f"{n}.img" for n in range(6)]
    packed = peek(pack(source, tmp_path / "copy"))
    for records in (read(source), list(source.examples()), peek(source.cached()), packed):
        for number, (record, wanted) in enumerate(zip(records, expected, strict=True)):
            assert record["images"].shape == np.shape(wanted["image"])
            if not (records is packed and number == 4):  # the writer saves a turned JPEG anew
                np.testing.assert_array_equal(record["images"], wanted["image"])
            np.testing.assert_array_equal(
                record["segmentation_masks"][..., 0], wanted["annotation"]
            )
            assert (record["labels"], record["age"]) == (wanted["label"], wanted["age"])
            assert record["caption"] in (text := wanted["caption"] or "", text.encode())

    with pytest.raises(ValueError, match=r"record 1: it has no 'visits'.*defaults="):
        peek(ka.ParquetSource(path, features=["visits"]))
    filled = ka.ParquetSource(path, features={"n": ["visits", "age"]}, defaults={"visits": 0})
    assert [record["n"].tolist() for record in read(filled)][:3] == [[1, 0.5], [0, 1], [3, 2]]


def test_plain_bytes_and_text_labels_as_pandas_writes_them(tmp_path):
    def write(name, labels):
        images = list(map(numbered_image, range(len(labels))))
        pq.write_table(pa.table({"picture": images, "label": labels}), tmp_path / name)

    write("train.parquet", ["dog", "ant", "cat"])
    write("test.parquet", ["dog", "cat"])
    test = ka.ParquetSource(tmp_path / "test.parquet")
    assert test.class_names == ["ant", "cat", "dog"] and labelled(test) == [(0, 2), (1, 1)]
    assert [r["labels"] for r in read(test)] == [2, 1]
    assert test.names == ["test.parquet:0", "test.parquet:1"]


def test_images_that_are_only_paths_are_read_and_watched_by_a_cache(hf, tmp_path):
    paths = [str(save(tmp_path / f"{n}.png", image)) for n, image in enumerate(noise(2))]
    file = write_parquet(tmp_path / "a.parquet", {"image": paths}, {"image": hf.Image()})
    assert pq.read_table(file)["image"][0]["bytes"].as_py() is None
    for pixels in (noise(2), ~noise(2)):
        save(tmp_path / "0.png", pixels[0])
        cache = ka.ParquetSource(file).cached(tmp_path / "cache")
        np.testing.assert_array_equal(peek(cache)[0]["images"], pixels[0])
    (tmp_path / "1.png").unlink()
    (problem,) = ka.ParquetSource(file).verify()
    assert problem.record == 1 and "only the path" in problem.cause


def test_floats_stay_as_they_are(hf, tmp_path):
    depths = noise(3, channels=1).astype("float32") / 7
    columns = {"image": [Image.fromarray(depth[..., 0]) for depth in depths]}
    source = ka.ParquetSource(write_parquet(tmp_path / "a.parquet", columns, {"image": hf.Image()}))
    np.testing.assert_array_equal(next(iter(source.dataset(3, training=False))), depths)


def with_objects(hf, path, boxes, as_structs=False, areas=None):
    """Two images of 100x60, of which the second has no objects."""
    objects = {"bbox": boxes, "category": [1, 0], "iscrowd": [0, 1], "area": areas or [1.0, 1.0]}
    kinds = {"bbox": hf.List(hf.Value("float32")), "category": hf.ClassLabel(names=["p", "q"])}
    kinds |= {"iscrowd": hf.Value("int64"), "area": hf.Value("float32")}
    if as_structs:
        rows = [[{key: values[n] for key, values in objects.items()} for n in range(2)], []]
        feature = hf.List(kinds)
    else:
        rows = [objects, {key: [] for key in objects}]
        feature = {key: hf.List(kind) for key, kind in kinds.items()}
    columns = {"image": list(noise(2, (60, 100))), "objects": rows}
    return write_parquet(path, columns, {"image": hf.Image(), "objects": feature})


CORNERS = [[10, 5, 30, 25], [60, 30, 95, 55]]


@pytest.mark.parametrize(
    ("stored", "options", "arguments"),
    [
        ([[10, 5, 20, 20], [60, 30, 35, 25]], {}, {}),
        (CORNERS, {"as_structs": True}, {}),
        (
            [[0.2, 0.25, 0.2, 1 / 3], [0.775, 17 / 24, 0.35, 5 / 12]],
            {},
            {"box_format": "rel_center_xywh"},
        ),
    ],
)
def test_objects_become_pixel_corners(hf, tmp_path, stored, options, arguments):
    source = ka.ParquetSource(
        with_objects(hf, tmp_path / "a.parquet", stored, **options), **arguments
    )
    assert source.class_names == ["p", "q"]
    keys = ["bounding_boxes", "iscrowd"]
    examples = source.examples(y=keys)
    batches = (
        next(iter(source.dataset(2, training=False, y=keys))),
        examples.collate(list(examples)),
    )
    for _, y in batches:
        np.testing.assert_allclose(y["bounding_boxes"]["boxes"][0, :2], CORNERS, atol=1e-4)
        assert np.asarray(y["bounding_boxes"]["labels"])[:, :3].tolist() == [[1, 0, -1], [-1] * 3]
        assert np.asarray(y["iscrowd"])[0, :2].tolist() == [0, 1]


def test_boxes_that_fit_both_forms_go_by_their_areas_or_are_refused(hf, tmp_path):
    boxes = [[1, 2, 11, 22], [5, 5, 15, 10]]
    with pytest.raises(ValueError, match="do not show which form.*box_format='xywh'"):
        ka.ParquetSource(with_objects(hf, tmp_path / "a.parquet", boxes))
    source = ka.ParquetSource(with_objects(hf, tmp_path / "b.parquet", boxes, areas=[200, 50]))
    assert peek(source)[0]["bounding_boxes"]["boxes"].tolist() == boxes


def test_lists_of_classes_and_class_names_in_another_order(hf, tmp_path):
    columns = {"image": list(noise(2)), "labels": [[0, 2], [1, 2]]}
    features = {"image": hf.Image(), "labels": hf.List(hf.ClassLabel(names=["a", "b", "c"]))}
    path = write_parquet(tmp_path / "a.parquet", columns, features)
    source = ka.ParquetSource(path, class_names=["c", "b", "a"])
    assert [record["labels"].tolist() for record in read(source)] == [[2, 0], [1, 0]]


def test_the_schema_of_older_versions_of_datasets_names_the_classes(tmp_path):
    category = {"names": ["p", "q"], "_type": "ClassLabel"}
    features = {"objects": {"feature": {"category": category}, "_type": "Sequence"}}
    objects = [{"bbox": [[1.0, 3.0, 2.0, 1.0]], "category": [1]}]
    table = pa.table({"image": [{"bytes": numbered_image(0), "path": None}], "objects": objects})
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(notes), tmp_path / "a.parquet")
    assert ka.ParquetSource(tmp_path).class_names == ["p", "q"]


def test_splits_go_by_file_names_or_folders(tmp_path):
    for name, numbers in {
        "a/data/train-00000-of-00002": [0, 1],
        "a/data/train-00001-of-00002": [2],
        "a/data/train_small-00000-of-00001": [7],
        "a/data/validation-00000-of-00001": [3],
        "b/default/train/0000": [4],
        "b/default/test/0000": [5],
    }.items():
        numbered_parquet(tmp_path / f"{name}.parquet", numbers)

    def numbers(place, split):
        return [n for n, _ in labelled(ka.ParquetSource(tmp_path / place, split=split))]

    assert numbers("a", "train") == numbers("a/data/train-*", None) == [0, 1, 2]
    assert (numbers("a", "val"), numbers("a", "train_small"), numbers("b", "test")) == (
        [3],
        [7],
        [5],
    )
    for place, offered in (("a", "'train', 'train_small', 'validation'"), ("b", "'test', 'train'")):
        with pytest.raises(ValueError, match=f"several splits.*{offered}"):
            numbers(place, None)
    (tmp_path / "a/data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(ValueError, match="train-00001-of-00002.parquet: this shard is missing"):
        numbers("a", "train")
    assert numbers("a/data/train-00000-of-00002.parquet", None) == [0, 1]


def test_files_with_other_class_names_are_refused(tmp_path):
    numbered_parquet(tmp_path / "a-0.parquet", [0], names=["cat", "dog"])
    numbered_parquet(tmp_path / "a-1.parquet", [0], names=["dog", "cat"])
    with pytest.raises(ValueError, match="different class names.*ka.concatenate"):
        ka.ParquetSource(tmp_path)


def test_a_split_without_labels_gives_images_alone(tmp_path):
    path = numbered_parquet(tmp_path / "test.parquet", [1, 2], [-1, -1], names=["a"])
    assert ka.ParquetSource(path).dataset(2, training=False).element_spec.shape.rank == 4


def test_labels_and_objects_that_the_first_rows_lack_are_found(tmp_path):
    objects = [None] * 50 + [[]] * 49 + [[{"bbox": [3.0, 3.0, 1.0, 1.0], "category": 2}]]
    columns = {
        "image": [numbered_image(0)] * 100,
        "label": [-1] * 70 + [1] * 30,
        "objects": objects,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    source = ka.ParquetSource(tmp_path)
    assert source.labels.tolist() == columns["label"]
    assert source.examples()[99]["bounding_boxes"]["boxes"].tolist() == [[3, 3, 4, 4]]


def test_boxes_of_a_turned_image_go_by_its_stated_size(tmp_path):
    columns = {"image": [turned(noise(1, (40, 60))[0], "JPEG")], "bbox": [[[42.0, 2, 15, 10]]]}
    options = {"box_format": "xywh", "box_label_key": ""}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="do not fit its image once that is turned"):
        ka.ParquetSource(tmp_path, **options)
    pq.write_table(pa.table(columns | {"width": [60], "height": [40]}), tmp_path / "a.parquet")
    assert read(ka.ParquetSource(tmp_path, **options))[0]["images"].shape == (40, 60, 3)


def test_a_partitioned_set_has_its_labels_in_its_folders(tmp_path):
    table = pa.table({"image": list(map(numbered_image, range(3))), "label": ["b c", "a", "b c"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["label"])
    source = ka.ParquetSource(tmp_path)
    assert source.class_names == ["a", "b c"] and labelled(source) == [(1, 0), (0, 1), (2, 1)]
    assert source.examples()[2]["labels"] == 1


def test_a_second_image_moves_with_the_first(hf, tmp_path):
    pixels, features = noise(2), {"image": hf.Image(), "edges": hf.Image()}
    path = write_parquet(
        tmp_path / "a.parquet", {"image": [*pixels], "edges": [*~pixels]}, features
    )
    flip = ka.Pipeline([ka.RandomFlip(p=1.0)], targets={"edges": "image"})
    examples = ka.ParquetSource(path, features=["edges"]).examples(flip, training=True, y="edges")
    np.testing.assert_array_equal(examples[1][1], ~pixels[1, :, ::-1])


@pytest.fixture
def damaged(tmp_path):
    """Its second row group of ten has a corrupt page, and record 150 is no image."""
    path = tmp_path / "train-0.parquet"
    images = [numbered_image(n)[: 45 if n == 150 else None] for n in range(200)]
    pq.write_table(pa.table({"image": images, "label": range(200)}), path, row_group_size=10)
    data = bytearray(path.read_bytes())
    start = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    data[start : start + 40] = bytes([255]) * 40
    path.write_bytes(data)
    return path


@pytest.mark.slow
def test_damage_is_named_or_counted(damaged):
    with pytest.raises(
        tf.errors.OpError, match="train-0.parquet, record 10: its row group is corrupt"
    ):
        firsts(ka.ParquetSource(damaged).dataset(8, training=False))
    with pytest.raises(tf.errors.OpError, match="train-0.parquet, record 150: the image cannot"):
        firsts(ka.ParquetSource(damaged).dataset(8, training=False, shard=(1, 2)))
    source, lost = ka.ParquetSource(damaged, on_error="skip"), [*range(10, 20), 150]
    assert sorted(firsts(source.dataset(8, training=True))) == sorted({*range(200)} - {*lost})
    assert source.num_skipped == 11 and [p.record for p in source.verify()] == lost
    assert len(source.examples()) == 189


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-30], "truncated, or is no Parquet"),
        (lambda data: b"", "truncated, or is no Parquet"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_without_its_footer_is_named(tmp_path, change, cause):
    numbered_parquet(tmp_path / "a-0.parquet", [0, 1])
    path = numbered_parquet(tmp_path / "a-1.parquet", [2])
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"a-1.parquet: .*{cause}"):
        ka.ParquetSource(tmp_path)
    with pytest.warns(UserWarning, match="a-1.parquet"):
        cache = ka.ParquetSource(tmp_path, on_error="skip").cached()
    assert (cache.num_records, cache.num_skipped) == (2, 1)


def test_images_past_the_limit_are_refused_before_they_are_read(tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "a.parquet", {"image": [bytes(5000), bytes(5001)]})
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", None)
    with pytest.raises(ValueError, match="record 0: .*above max_record_bytes=1000"):
        ka.ParquetSource(path, max_record_bytes=1000)


def test_a_large_set_is_read_by_position_from_where_its_images_lie(hf, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "HELD_BYTES", 1000)
    monkeypatch.setattr(parquet_rows, "_SMALL_GROUP_BYTES", 3000)
    monkeypatch.setattr(parquet_rows, "_LOOK_AHEAD", 600)
    pixels = noise(60)[[*range(60), 3, 3]]
    masks = [Image.fromarray(image[..., 0] % 5) for image in pixels]
    columns = {"image": list(pixels), "mask": masks, "label": list(range(62))}
    features = {"image": hf.Image(), "mask": hf.Image(), "label": hf.Value("int64")}
    how = {"data_page_size": 500, "write_batch_size": 4}
    path = write_parquet(tmp_path / "a.parquet", columns, features, 40, **how)
    examples = pickle.loads(pickle.dumps(ka.ParquetSource(path).examples()))
    for number in np.random.default_rng(0).permutation(62):
        assert examples[number]["labels"] == number
        np.testing.assert_array_equal(examples[number]["images"], pixels[number])
        np.testing.assert_array_equal(examples[number]["segmentation_masks"][..., 0], masks[number])

    pq.write_table(pq.read_table(path), tmp_path / "snappy.parquet")
    with pytest.raises(ValueError, match=r"only from their start.*source.cached\(folder\)"):
        ka.ParquetSource(tmp_path / "snappy.parquet").examples()
    pq.write_table(pq.read_table(path), tmp_path / "small.parquet", row_group_size=1)
    assert ka.ParquetSource(tmp_path / "small.parquet").examples()[-2]["labels"] == 60


@pytest.mark.parametrize(
    ("columns", "options", "error"),
    [
        ({"a": "image", "b": "image"}, {}, r"Several columns hold images: \['a', 'b'\].*image_key"),
        ({"url": ["http://x/a.jpg"]}, {}, "No column holds images"),
        ({"url": ["http://x/a.jpg"]}, {"image_key": "url"}, "only the path"),
        ({"image": "image", "y": [1]}, {"label_key": "x"}, r"names 'x'.*\['image', 'y'\]"),
        ({"image": "image", "label": [float("nan")]}, {}, "NaN"),
        ({"image": "image", "age": [float("nan")]}, {"features": ["age"]}, "only NaN.*defaults"),
        ({"image": "image", "label": [2]}, {"class_names": ["a", "b"]}, "label 2 is not among"),
    ],
)
def test_what_the_columns_leave_open_is_refused(tmp_path, columns, options, error):
    columns = {k: [numbered_image(0)] if v == "image" else v for k, v in columns.items()}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=error):
        ka.ParquetSource(tmp_path, **options)


def test_without_pyarrow_the_error_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match="pip install pyarrow"):
        ka.ParquetSource(tmp_path)


def test_the_real_file(real_data):
    folder = real_data / "packed/parquet"
    expected = json.loads((folder / "expected.json").read_text())
    records = read(ka.ParquetSource(folder))
    assert len(records) == expected["records"] and "labels" not in records[0]
    assert records[0]["text"].decode() == expected["first"]["text"]
    stored = pq.read_table(next(folder.glob("*.parquet")))["image"].to_pylist()
    for record, image in zip(records, stored, strict=True):
        np.testing.assert_array_equal(record["images"], decoded(image["bytes"]))
