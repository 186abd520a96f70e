"""What a source knows of its targets reaches the pipeline, and its padding is no data."""

import copy
import json

import keras
import numpy as np
import pytest

import keras_augment as ka
from keras_augment.data.reading.facts import facts_of
from keras_augment.engine.plan.facts import Facts
from tests.data import annotated
from tests.data.files import pack
from tests.helpers import ROOT, close, equal, noise, run

LABELS = np.int64([0, 9, 3, 4])


def first(source, augment=None, **options):
    options = {"training": True, "shuffle": False, "seed": 0} | options
    return next(source.dataset(4, augment, **options).as_numpy_iterator())


@pytest.fixture(scope="module")
def nameless(tmp_path_factory):
    return pack((noise(4, 4, 4, 3), LABELS), tmp_path_factory.mktemp("set") / "set", num_shards=1)


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return ka.CocoSource(annotated.write_coco(tmp_path_factory.mktemp("coco")))


def test_a_dataset_mixes_as_many_classes_as_its_source_has(nameless):
    _, labels = first(nameless, ka.MixUp(), training=False)
    equal(labels, np.eye(10)[[record["labels"] for record in nameless._peek(4)]])
    with pytest.raises(ValueError, match="label 9 is not among.*num_classes=5"):
        nameless.dataset(4, ka.CutMix(num_classes=5), training=True)


def test_class_names_give_the_count_and_deit_falls_back_on_imagenets(tmp_path):
    source = pack((noise(4, 4, 4, 3), LABELS), tmp_path / "set", class_names=list("abcdefghijkl"))
    program = ka.recipes.deit(4)._program
    known = Facts.of(facts_of(source._reader, counts=True))
    assert program.knowing(known).facts.num_classes == 12
    images, deit = keras.KerasTensor((4, 4, 4, 3), "uint8"), ka.recipes.deit(4)
    for augment in (deit, copy.deepcopy(deit), ka.Pipeline.from_config(deit.get_config())):
        for shape, width in (((4,), 1000), ((4, 7), 7)):
            inputs = {"images": images, "labels": keras.KerasTensor(shape, "int32")}
            assert augment.compute_output_spec(inputs)["labels"].shape == (4, width)


def test_only_class_masks_get_the_ignored_class_and_only_by_default(tmp_path, in_worker):
    source = ka.VocSource(annotated.write_voc(tmp_path)).subset([2])  # which has no object
    _, y = first(source, ka.Pad(1), y=["segmentation_masks"])
    equal(y["segmentation_masks"][0, ..., 0], np.pad(np.zeros((24, 24)), 1, constant_values=255))

    ones = np.ones((1, 1, 1, 1), "uint8")
    inputs = {"images": ones, "segmentation_masks": ones, "own": ones}
    known = Facts.of(facts_of(source._reader, counts=False))
    for options, corners in (({}, [255, 0]), ({"mask_fill_value": 7}, [7, 7])):
        output = run(ka.Pad(1, targets={"own": "mask"}, **options), inputs, facts=known)
        assert [output[key][0, 0, 0, 0] for key in ("segmentation_masks", "own")] == corners
    del inputs["own"]
    assert run(stored("Pad"), inputs, facts=known)["segmentation_masks"][0, 0, 0, 0] == 0


def stored(name):
    configs = json.loads((ROOT / "tests/release/0.2.0/configs.json").read_text())
    return keras.saving.deserialize_keras_object(configs[name])


def test_a_mirror_must_know_the_sides_of_several_keypoints(in_worker):
    points = np.float32([[[1, 1], [2, 1]]])
    inputs = {"images": noise(1, 4, 4, 3), "keypoints": points}
    flip = ka.Pipeline([ka.RandomFlip(p=1)])
    for augment in (flip, ka.RandomTranspose(), ka.Pipeline.from_config(flip.get_config())):
        with pytest.raises(ValueError, match="mirrors images.*`keypoint_pairs`"):
            augment(inputs)
    with pytest.raises(ValueError, match="`keypoint_pairs`"):
        flip.invert({"keypoints": points}, key=0, original_size=(4, 4))
    equal(run(flip, inputs, training=False)["keypoints"], points)
    equal(run(flip, inputs | {"keypoints": points[:, :1]})["keypoints"], np.array([[[3, 1]]]))
    sideless = ka.RandomFlip(p=1, keypoint_pairs=[])
    equal(run(sideless, inputs)["keypoints"], np.array([[[3, 1], [2, 1]]]))
    old = ka.RandomFlip.from_config(copy.deepcopy(stored("RandomFlip")).get_config())
    for key in range(4):
        equal(run(old, inputs, key), run(ka.RandomFlip("both", keypoint_pairs=[]), inputs, key))


def test_invert_undoes_the_resize_of_a_source_too(coco):
    """A pad leaves every box whole, and lands elsewhere on a photo of another size."""
    augment, small = ka.Pipeline([ka.CenterCrop(64, 64)]), coco.cached(resize=20)
    right = np.array([annotated.box_of(polygon) for _, _, polygon in annotated.OBJECTS])
    keys = ["bounding_boxes", "original_sizes"]
    plain, resized = (s.dataset(3, augment, training=False, y=keys) for s in (coco, small))

    def boxes(y, **options):
        back = augment.invert(y, original_size=y["original_sizes"], training=False, **options)
        return back["bounding_boxes"]["boxes"][back["bounding_boxes"]["labels"] >= 0]

    for dataset in (resized, plain, resized):
        _, y = next(dataset.as_numpy_iterator())
        close(boxes(y), right)
        close(boxes(y), right)
    masks = augment.invert(
        {"segmentation_masks": np.ones((64, 64), "uint8")}, original_size=(40, 60), training=False
    )
    equal(masks["segmentation_masks"], np.ones((40, 60)))

    (_, y), _ = (next(dataset.as_numpy_iterator()) for dataset in (resized, plain))
    with pytest.raises(ValueError, match="40x60 as 20x30 and as 40x60.*`input_size`"):
        boxes(y)
    close(boxes(y, input_size=[(20, 30), (33, 20), (20, 20)]), right)


def test_integers_of_varying_length_are_padded_with_minus_one(tmp_path):
    def record(count):
        boxes = {"boxes": np.float32([[0, 0, 2, 2]] * count), "labels": np.zeros(count, "int64")}
        own = {"iscrowd": np.ones(count, "int64"), "tracks": np.zeros(count, "uint8")}
        lists = {"words": np.zeros(3 - count, "int32"), "bytes": np.full(3 - count, 255, "uint8")}
        return {"images": noise(4, 4, 3), "bounding_boxes": boxes, **own, **lists}

    source = pack([record(1), record(2)], tmp_path / "set", shuffle=False)
    _, y = first(source, y=["words", "bytes", "tracks", "iscrowd"], max_boxes=3)
    assert {key: value.tolist() for key, value in y.items()} == {
        "words": [[0, 0], [0, -1]],
        "bytes": [[255, 255], [255, -1]],
        "tracks": [[0, -1, -1], [0, 0, -1]],
        "iscrowd": [[1, 0, 0], [1, 1, 0]],
    }
