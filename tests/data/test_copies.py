"""`copies_per_image`: several examples from one decoding."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.data.tfdata import augmenting
from tests.data import files
from tests.helpers import close, equal, noise, smooth

pytestmark = pytest.mark.slow(quick_cases=1)


def ramps(number):
    """Each pixel says where it lies, and in which record. The sizes vary."""
    y, x = np.mgrid[: 40 + number, : 70 - number]
    return np.uint8(np.stack([y, x, 0 * x + number], -1))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    boxes = np.float32([[0, 0, 40, 40]] * 3)
    records = [
        {
            "images": ramps(n),
            "labels": n,
            "segmentation_masks": ramps(n)[..., 1],
            "bounding_boxes": {"boxes": boxes[: n % 3], "labels": np.full(n % 3, n)},
        }
        for n in range(22)
    ]
    return files.pack(records, tmp_path_factory.mktemp("copies") / "set", encoding="png")


@pytest.mark.oldest
@pytest.mark.parametrize("cached", [False, True])
def test_each_copy_is_another_patch_of_its_record_with_its_own_targets(source, cached):
    keys = ["labels", "segmentation_masks", "bounding_boxes"]
    dataset = (source.cached() if cached else source).dataset(
        4, ka.RandomCrop(8, 8), training=True, seed=0, y=keys, copies_per_image=5
    )
    batches = list(dataset.as_numpy_iterator())
    assert len(dataset) == len(batches) == 28 and len(batches[-1][0]) == 2
    corners = {}
    for images, y in batches:
        for n, (image, label) in enumerate(zip(np.int32(images), y["labels"], strict=True)):
            top, left, _ = image[0, 0]
            equal(image, ramps(label)[top : top + 8, left : left + 8])
            equal(y["segmentation_masks"][n], image[..., 1:2])
            shown = label % 3 if top < 40 and left < 40 else 0
            assert (y["bounding_boxes"]["labels"][n] == label).sum() == shown
            corners.setdefault(label, []).append((top, left))
    assert {label: len(set(own)) for label, own in corners.items()} == dict.fromkeys(range(22), 5)
    distinct = [len(set(y["labels"])) / len(y["labels"]) for _, y in batches]
    assert np.mean(distinct) > 0.9 if cached else min(distinct) == 1


def test_patches_of_large_cached_images_of_one_size_are_read_in_place(tmp_path, monkeypatch):
    read, call = set(), augmenting.warped

    def noted(stages, name, *others, **options):
        result = call(stages, name, *others, **options)
        read.update([name] if result else [])
        return result

    monkeypatch.setattr(augmenting, "warped", noted)
    image = noise(800, 700, 3) // 2
    image[..., 0], image[..., 1] = np.mgrid[:800, :700] // 4
    source = files.pack(
        [{"images": image, "segmentation_masks": image[..., 2]}] * 2, tmp_path / "a"
    )
    augment = ka.Pipeline([ka.RandomCrop(24, 24), ka.RandomFlip("both")])
    options = {"training": True, "seed": 0, "y": "segmentation_masks", "copies_per_image": 6}
    ((patches, masks),) = source.cached().dataset(12, augment, **options).as_numpy_iterator()
    assert read == {"images", "segmentation_masks"}
    equal(masks, patches[..., 2:])
    for patch in patches:
        top, left = np.int32(patch[..., :2].min((0, 1))) * 4
        windows = [image[top + y :, left + x :][:24, :24] for y, x in np.ndindex(4, 4)]
        flips = [np.flip(patch, axes) for axes in ((), 0, 1, (0, 1))]
        assert any(np.array_equal(flip, window) for flip in flips for window in windows)


def test_a_record_is_decoded_once_for_all_its_copies_and_views(tmp_path, monkeypatch):
    decoded, decode = tf.Variable(0), tf.io.decode_and_crop_jpeg

    def counted(*arguments, **options):
        with tf.control_dependencies([decoded.assign_add(1, use_locking=True)]):
            return tf.identity(decode(*arguments, **options))

    monkeypatch.setattr(tf.io, "decode_and_crop_jpeg", counted)
    images = [smooth(1, 60 + 9 * n, 200 - 5 * n, seed=n)[0] for n in range(6)]
    source = files.pack(images, tmp_path / "set", encoding="jpeg")
    crops = {"a": ka.RandomResizedCrop(8, 8, area=0.1), "b": ka.RandomCrop(9, 9)}

    def views(*first):
        augment = ka.Pipeline([*first, ka.Views(crops)])
        return list(source.dataset(6, augment, training=True, seed=0, copies_per_image=3))

    found = views()
    assert len(found) == 3 and decoded == 6
    close(found, views(ka.RandomInvert(p=0)), 0.51)  # for which whole images are decoded


@pytest.mark.parametrize("cached", [False, True])
def test_a_resumed_run_goes_on_as_the_unbroken_one_does(source, cached):
    brighter = ka.RandomInvert(p=ka.Schedule({30: 0.0, 31: 1.0}))
    augment = ka.Pipeline([ka.RandomCrop(8, 8), brighter])

    def batches(start, count):
        options = {"seed": 1, "repeat": True, "start_step": start, "copies_per_image": 4}
        dataset = (source.cached() if cached else source).dataset(
            4, augment, training=True, **options
        )
        return list(dataset.take(count).as_numpy_iterator())

    whole = batches(0, 46)  # an epoch has 22
    equal(batches(39, 7), whole[39:])
    assert [images.mean() > 127 for images, _ in whole] == [False] * 31 + [True] * 15
    assert Counter(np.concatenate([y for _, y in whole[22:44]])) == dict.fromkeys(range(22), 4)


def test_no_batch_holds_a_record_twice_even_if_few_are_left_at_the_end(source):
    dataset = source.subset(range(17)).dataset(
        4, ka.RandomCrop(8, 8), training=True, seed=0, copies_per_image=16
    )
    assert [len(set(labels)) for _, labels in dataset.as_numpy_iterator()] == [4] * 68


def test_a_schedule_is_refused_where_the_steps_of_the_copies_are_not_known(source):
    later = {"p": ka.Schedule({4: 0.0, 5: 1.0}), "name": "later"}
    options = {"training": True, "repeat": True, "copies_per_image": 2}
    early = ka.Pipeline([ka.RandomInvert(**later), ka.RandomCrop(8, 8)])
    with pytest.raises(ValueError, match=r"later follows a Schedule.*cached\(\)"):
        source.dataset(4, early, **options)
    turning = ka.Pipeline([ka.RandomCrop(8, 8), ka.RandomFlip(**later)], fuse=False)
    for dataset, changed in (
        (source.cached().dataset(4, early, **options), lambda x: x.mean() > 127),
        (source.dataset(4, turning, **options), lambda x: x[0, 0, 0, 1] > x[0, 0, 1, 1]),
    ):
        assert [changed(x) for x, _ in dataset.take(7).as_numpy_iterator()] == [0] * 5 + [1] * 2


def test_images_of_one_size_are_repeated_for_the_model_and_damage_is_counted_once(tmp_path):
    records = files.numbered(20)
    records[7] = b"\xff"
    source = ka.TFRecordSource(files.write(tmp_path / "a.tfrecord", records), on_error="skip")
    labels = files.labels_of(source.dataset(4, training=True, copies_per_image=3))
    assert Counter(labels) == {n: 3 for n in range(20) if n != 7} and source.num_skipped == 1


@pytest.mark.parametrize(("copies", "training"), [(2, False), (0, True), (1.5, True), (5000, True)])
def test_copies_that_make_no_sense_are_refused(source, copies, training):
    with pytest.raises(ValueError, match="`copies_per_image` must be"):
        source.dataset(1, training=training, copies_per_image=copies)
