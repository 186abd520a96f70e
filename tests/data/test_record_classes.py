"""The labels in TFRecords follow the names of their classes, and every label has a name."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data.files import declare, encoded, flat, labels_of, pack, peek, read, write
from tests.helpers import noise

PNG, OWN, GIVEN = encoded(flat(0)), ["bird", "cat", "dog"], ["dog", "emu", "bird", "cat"]
MASK = np.uint8([[0, 1, 2, 255]] * 4)


def with_boxes(**features):
    count = len(next(iter(features.values())))
    sides = {f"image/object/bbox/{s}": [0.5] * count for s in ("xmin", "ymin", "xmax", "ymax")}
    return {"image": PNG, **sides} | {f"image/object/class/{k}": v for k, v in features.items()}


def box_names(source):
    return [source.class_names[n] for r in peek(source) for n in r["bounding_boxes"]["labels"]]


@pytest.mark.parametrize("where", ["labels.txt", "features.json", "text"])
def test_labels_follow_their_names_wherever_those_are(tmp_path, where):
    texts = [{"image/class/text": name} if where == "text" else {} for name in OWN]
    numbers = [0] * 70 + [1, 2]  # the last two lie beyond the sample
    write(
        tmp_path / "a.tfrecord",
        [{"image": PNG, "image/class/label": n} | texts[n] for n in numbers],
    )
    if where == "labels.txt":
        (tmp_path / where).write_text("\n".join(OWN))
    if where == "features.json":
        declare(tmp_path, {"image/class/label": ("classLabel", {"names": OWN})})
    source = ka.TFRecordSource(tmp_path, class_names=GIVEN)
    assert [GIVEN[record["labels"]] for record in source._peek(3, start=69)] == OWN


BOXES = {"boxes": [[0, 0, 1, 1]] * 2, "labels": [0, 1]}


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ({"labels": [0.25, 0.75, 0]}, {"labels": [0, 0, 0.25, 0.75]}),
        ({"segmentation_masks": MASK}, {"mask": [2, 3, 0, 255]}),
        (
            {"labels": [2, -1], "bounding_boxes": BOXES, "segmentation_masks": MASK},
            {"labels": [0, -1], "boxes": [2, 3], "mask": [0, 3, 4, 255]},
        ),
    ],
)
def test_every_target_follows_in_a_source_and_in_the_writer(tmp_path, targets, expected):
    own = pack([{"images": PNG, **targets}], tmp_path / "own", class_names=OWN)
    read = ka.TFRecordSource(tmp_path / "own", class_names=GIVEN)
    for source in (read, pack(own, tmp_path / "again", class_names=GIVEN)):
        (record,) = source.records().as_numpy_iterator() if source is read else peek(source)
        found = {
            "labels": record.get("labels"),
            "boxes": record.get("bounding_boxes", {}).get("labels"),
            "mask": record.get("segmentation_masks", np.zeros((1, 1, 1)))[0, :, 0],
        }
        assert {key: found[key].tolist() for key in expected} == expected


def test_names_are_matched_or_replaced_but_never_both(tmp_path):
    def labels(names):
        return [
            int(r["labels"]) for r in peek(ka.TFRecordSource(tmp_path / "a", class_names=names))
        ]

    pack([(PNG, 0), (PNG, 1)], tmp_path / "a", class_names=OWN)
    assert labels(["Vogel", "Katze", "Hund"]) == labels(["bird", "cat"]) == [0, 1]
    assert labels(["Dog", "Bird", "Cat"]) == [1, 2]
    with pytest.raises(ValueError, match="lacks 'bird' and adds 'ant'"):
        labels(["ant", "cat", "dog"])
    with pytest.raises(ValueError, match="its label 0 is not among `class_names`"):
        labels(["dog", "cat"])
    pack(
        [{"images": PNG, "labels": 0, "segmentation_masks": MASK}], tmp_path / "b", class_names=OWN
    )
    with pytest.raises(ValueError, match="not clear whether the masks"):
        ka.TFRecordSource(tmp_path / "b", class_names=GIVEN)


def test_a_label_map_needs_no_name_for_its_gaps(tmp_path):
    write(tmp_path / "a.record", [with_boxes(label=[3, 1])])
    (tmp_path / "map.pbtxt").write_text("item {id: 1 name: 'cat'} item {id: 3 name: 'dog'}")
    for names in (["dog", "cat"], ["cat", "dog"], ["none", "dog", "cat"]):
        assert box_names(ka.TFRecordSource(tmp_path, class_names=names)) == ["dog", "cat"]


def test_a_saved_layer_keeps_the_numbers_that_it_gave(tmp_path):
    pack([(PNG, 0)], tmp_path / "a", class_names=OWN)
    config = ka.TFRecordSource(tmp_path, class_names=GIVEN).get_config()
    assert peek(ka.TFRecordSource.from_config(config))[0]["labels"] == 2
    del config["box_label_key"], config["schema"]["renumbering"], config["schema"]["class_count"]
    older = keras.saving.serialize_keras_object(ka.TFRecordSource.from_config(config))
    assert peek(keras.saving.deserialize_keras_object(older))[0]["labels"] == 0


@pytest.mark.parametrize("layout", ["{}.record", "{}/pets.tfrecord"])
def test_box_labels_that_are_text_get_the_same_numbers_in_every_split(tmp_path, layout):
    write(tmp_path / layout.format("train"), [with_boxes(text=["cat", "dog"])])
    path = write(tmp_path / layout.format("valid"), [with_boxes(text=["emu", "dog"])])
    for source in (ka.TFRecordSource(path), ka.TFRecordSource(tmp_path, split="valid")):
        assert (source.class_names, box_names(source)) == (["cat", "dog", "emu"], ["emu", "dog"])
    assert ka.TFRecordSource(tmp_path, split="train").class_names == ["cat", "dog", "emu"]


def test_labels_that_count_from_one_are_refused_until_that_is_said(tmp_path):
    write(tmp_path / "a/a.tfrecord", [{"image": PNG, "label": 1 + n // 70} for n in range(71)])
    write(tmp_path / "b/a.tfrecord", [with_boxes(label=[1, 2])])
    write(tmp_path / "c/a.tfrecord", [{"image": PNG, "label": 2}])
    (tmp_path / "c/labels.txt").write_text("x\ny")
    for name, names in (("a", ["x", "y"]), ("b", ["x", "y"]), ("c", None)):
        with pytest.raises(ValueError, match="its label 2 is not among.*label_offset=1"):
            ka.TFRecordSource(tmp_path / name, class_names=names)
        source = ka.TFRecordSource(tmp_path / name, class_names=names, label_offset=1)
        assert source.class_names == ["x", "y"]
    for targets in ({"labels": 2}, {"labels": [2]}, {"bounding_boxes": BOXES | {"labels": [1, 2]}}):
        with pytest.raises(ValueError, match="Record 0: There is a label 2"):
            pack([{"images": PNG, **targets}], tmp_path / "out", class_names=["x", "y"])


@pytest.mark.slow
def test_a_nan_label_is_damage(tmp_path):
    records = [{"image": PNG, "label": 0.5}] * 70 + [{"image": PNG, "label": np.nan}]
    with pytest.raises(ValueError, match="record 5: its label is NaN"):
        ka.TFRecordSource(write(tmp_path / "a.tfrecord", records[65:]))
    late = ka.TFRecordSource(write(tmp_path / "b.tfrecord", records))
    with pytest.raises(tf.errors.OpError, match="record 70: its label is NaN"):
        labels_of(late.dataset(8, training=False))


def test_the_writer_numbers_a_categorical_in_its_own_order(tmp_path):
    column = pd.Series(pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True))
    source = pack(([PNG, PNG], column), tmp_path / "a")
    assert (source.class_names[1], [r["labels"] for r in peek(source)]) == ("mid", [2, 0])


def test_the_values_of_masks_in_records_mean_what_they_do_in_folders(tmp_path):
    def opened(mask, **options):
        record = {"image": encoded(noise(4, 4, 3)), "segmentation_mask": encoded(np.uint8(mask))}
        return ka.TFRecordSource(write(tmp_path / "a.tfrecord", [record]), **options)

    def mask_of(source):
        return read(source)[0]["segmentation_masks"][..., 0].tolist()

    halves = np.repeat([[0, 0, 1, 1]], 4, 0)
    assert mask_of(opened(255 * halves)) == halves.tolist()
    written = pack(
        [{"images": noise(4, 4, 3), "segmentation_masks": 255 * halves}], tmp_path / "b/a"
    )
    assert peek(written)[0]["segmentation_masks"][..., 0].tolist() == halves.tolist()
    assert opened(np.where(halves, 255, 3))._reader.index.ignored_class == 255
    with pytest.raises(ValueError, match="gray levels.*mask_classes"):
        opened(np.where(halves, 255, 128))
    assert (
        mask_of(opened(np.where(halves, 255, 128), mask_classes={128: 0, 255: 1}))
        == halves.tolist()
    )
