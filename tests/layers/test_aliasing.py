"""By default, an image that shrinks by more than 2 is filtered, and any other is not."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data import files
from tests.helpers import close, drawn, equal, noise, run
from tests.layers.examples import needed_targets

pytestmark = pytest.mark.usefixtures("many_shapes")

RESIZERS = {
    "Resize": lambda **how: ka.Resize(20, 20, **how),
    "by its shorter side": lambda **how: ka.Resize(shorter_side=20, **how),
    "RandomResizedCrop": lambda **how: ka.RandomResizedCrop(20, 20, area=(0.5, 1), **how),
    "RandomIoUCrop": lambda **how: ka.RandomIoUCrop(20, 20, side=(0.7, 1), **how),
    "Letterbox": lambda **how: ka.Letterbox(20, 20, **how),
    "RandomScaleJitter": lambda **how: ka.RandomScaleJitter(20, 20, scale=(1, 1.5), **how),
    "imagenet": lambda **how: ka.Pipeline(ka.recipes.imagenet(20, **how).layers[:2]),
}


def by_tensorflow(image, size):
    """The rule, with TensorFlow's filter."""
    shrinks_much = max(np.divide(image.shape[:2], size)) > 2
    return tf.image.resize(image, size, antialias=bool(shrinks_much)).numpy()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", RESIZERS)
def test_fine_stripes_turn_gray_unless_the_filter_is_turned_off(name, training, route):
    stripes = np.tile(np.uint8([0, 0, 255])[:, None], (4, 183, 61, 1))
    inputs = {"images": stripes, **needed_targets("RandomIoUCrop", (4,), 183, 183)}
    filtered, aliased = (
        run(RESIZERS[name](**how), inputs, training=training)["images"]
        for how in ({}, {"antialias": False})
    )
    assert np.abs(filtered[:, :, 1:-1] - 85).max() < 10 and np.abs(aliased - 85).max() > 80


@pytest.mark.every_backend
@pytest.mark.parametrize("size", [(20, 30), (19, 30), (45, 29), (7, 9)])
def test_the_edge_lies_at_exactly_two_along_either_axis(size, route):
    image = noise(40, 60, 3)
    close(run(ka.Resize(*size), image), by_tensorflow(image, size), 0.01)


@pytest.mark.every_backend
def test_each_image_of_a_batch_goes_by_its_own_window(route):
    images = noise(16, 40, 60, 3)
    output, at = drawn(ka.RandomResizedCrop(16, 18), images)
    top, left, height, width = (np.int32(at[name]) for name in ("top", "left", "height", "width"))
    for n, image in enumerate(images):
        window = image[top[n] :, left[n] :][: height[n], : width[n]]
        close(output[n], by_tensorflow(window, (16, 18)), 0.01)
    assert 2 < ((height > 32) | (width > 36)).sum() < 14


def test_scale_jitter_filters_by_each_images_scale(route):
    images = noise(12, 30, 50, 3)
    output, at = drawn(ka.RandomScaleJitter(20, 24, fill_value=5), images)
    top, left, height, width = (np.int32(at[name]) for name in ("top", "left", "height", "width"))
    for n, image in enumerate(images):
        scaled = by_tensorflow(image, (height[n], width[n]))
        padded = np.pad(scaled, [(0, 20), (0, 24), (0, 0)], constant_values=5)
        close(output[n], padded[top[n] :, left[n] :][:20, :24], 0.02)
    assert width.min() < 25 < width.max()


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_only_the_images_that_are_filtered_lose_their_fusion(in_a_branch, route):
    def pipeline(fuse=True, **how):
        crop = ka.RandomResizedCrop(16, 18, name="crop", **how)
        middle = ka.OneOf([crop, crop], weights=[1, 0]) if in_a_branch else crop
        turns = ka.RandomRotation(degrees=20), ka.RandomRotation(degrees=20)
        return ka.Pipeline([turns[0], middle, turns[1]], fuse=fuse)

    images = noise(16, 40, 60, 3)
    at = pipeline().parameters(images, key=0)["crop"]
    is_filtered = (np.asarray(at["height"]) > 32) | (np.asarray(at["width"]) > 36)
    apart, fused = (
        run(pipeline(False, antialias=True), images),
        run(pipeline(antialias=False), images),
    )
    close(run(pipeline(), images), np.where(is_filtered[:, None, None, None], apart, fused), 0.01)
    assert 2 < is_filtered.sum() < 14


def test_bicubic_and_maps_follow_the_rule_and_masks_stay_sharp(route):
    images = noise(2, 40, 60, 3)
    inputs = {"images": images, "depth": np.float32(images), "segmentation_masks": images}
    for size, antialias in (((9, 9), True), ((25, 35), False)):
        how = {"interpolation": "bicubic", "targets": {"depth": "map"}}
        output = run(ka.Resize(*size, **how), inputs)
        close(output, run(ka.Resize(*size, antialias=antialias, **how), inputs))
        equal(output["segmentation_masks"], tf.image.resize(images, size, "nearest"))


def test_a_config_keeps_the_rule_and_one_from_before_it_keeps_its_pixels(route):
    images, layer = noise(4, 90, 90, 3), ka.RandomScaleJitter(16, 16)
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    equal(run(keras.saving.deserialize_keras_object(config), images), run(layer, images))
    del config["config"]["antialias"]
    plain = run(ka.RandomScaleJitter(16, 16, antialias=False), images)
    equal(run(keras.saving.deserialize_keras_object(config), images), plain)


SECOND_SHRINKERS = {
    "a resize": lambda: ka.Resize(26, 26),
    "a resized crop": lambda: ka.RandomResizedCrop(26, 26, area=(0.9, 1)),
    "a zoom": lambda: ka.RandomAffine(scale=(0.52, 0.6), fill_mode="edge"),
    "a choice": lambda: ka.OneOf([ka.Resize(26, 26), ka.RandomResizedCrop(26, 26, area=(0.9, 1))]),
}


@pytest.mark.every_backend
@pytest.mark.parametrize("second", SECOND_SHRINKERS)
def test_layers_that_shrink_much_only_together_do_not_alias_by_fusing(second, route):
    stripes = np.tile(np.uint8([0, 255])[:, None], (4, 100, 50, 1))
    default, plain = (
        run(ka.Pipeline([ka.Resize(50, 50, **how), SECOND_SHRINKERS[second]()]), stripes)
        for how in ({}, {"antialias": False})
    )
    close(default, np.full_like(default, 127.5), 0.01)
    assert second != "a zoom" or plain.std() > 50  # the other resizes stand apart by themselves


def test_resizes_that_shrink_little_together_stay_fused(route):
    images = noise(4, 40, 40, 3)
    both = ka.Pipeline([ka.Resize(30, 30), ka.Resize(21, 21)])
    close(run(both, images), tf.image.resize(images, (21, 21)), 0.01)


def test_two_resizes_do_not_alias_in_a_dataset_of_mixed_sizes(tmp_path):
    stripes = [np.tile(np.uint8([0, 255])[:, None], (90 + n, 50, 3)) for n in range(4)]
    source = files.pack(stripes, tmp_path / "set", encoding="png")
    both = ka.Pipeline([ka.Resize(50, 50), ka.RandomResizedCrop(26, 26, area=(0.9, 1))])
    (batch,) = source.dataset(4, both, training=True, y=None).as_numpy_iterator()
    close(batch, np.full_like(batch, 127.5), 0.51)
