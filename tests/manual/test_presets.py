"""The cookbook's entry for each preset from a paper gives batches that a tiny model learns from."""

import re

import keras
import numpy as np
import pytest
from keras import layers, ops
from PIL import Image

import keras_augment as ka
from tests.helpers import close, noise, run
from tests.manual.test_cookbook import ENTRIES


def dataset_of(name):
    """The entry's own, with a smaller size in the call of the preset."""
    names = {"ka": ka, "keras": keras}
    exec(re.sub(r"(recipes\.\w+\()\d+", r"\g<1>32", ENTRIES[name]), names)
    return names["dataset"]


def encoder(outputs):
    return keras.Sequential(
        [
            layers.Conv2D(8, 3, strides=4, activation="tanh"),
            layers.GlobalMaxPooling2D(),
            layers.Dense(outputs),
        ]
    )


def learns(model, loss, x, y):
    model.compile(keras.optimizers.Adam(0.01), loss)
    losses = [model.train_on_batch(x, y) for _ in range(30)]
    return losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_deit(users_folder):
    images, labels = next(dataset_of("DeiT").as_numpy_iterator())
    assert images.shape == (4, 32, 32, 3) and -3 < images.mean() < 3
    close(labels.sum(1), np.ones(4))
    assert learns(encoder(2), "mse", images, labels)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    ("name", "sides"),
    [
        ("SimCLR", {"a": 32, "b": 32}),
        ("DINO", {"global_0": 32, "global_1": 32, "local_0": 96, "local_1": 96}),
    ],
)
def test_views_of_one_image_learn_to_find_each_other(name, sides, users_folder):
    views = next(dataset_of(name).as_numpy_iterator())
    assert {view: images.shape for view, images in views.items()} == {
        view: (4, side, side, 3) for view, side in sides.items()
    }
    inputs, shared = {view: keras.Input((None, None, 3), name=view) for view in views}, encoder(8)
    first, *others = (shared(images) for images in inputs.values())
    model = keras.Model(inputs, sum(ops.matmul(first, ops.transpose(other)) for other in others))
    assert learns(model, keras.losses.SparseCategoricalCrossentropy(True), views, np.arange(4))


@pytest.mark.slow
def test_yolo(users_folder):
    images, boxes = next(dataset_of("YOLO").as_numpy_iterator())
    is_object = boxes["labels"] >= 0
    assert images.shape[1:] == (32, 32, 3) and 0 <= images.min() < images.max() <= 1
    assert is_object.any(1).all() and boxes["boxes"].max() <= 1
    assert learns(
        encoder(4), "mse", images, boxes["boxes"][range(len(images)), is_object.argmax(1)]
    )


@pytest.mark.slow
def test_large_scale_jitter(users_folder):
    images, y = next(dataset_of("Large-scale jitter").as_numpy_iterator())
    masks = y["instance_masks"]
    assert masks.any() and masks.shape == (*y["bounding_boxes"]["labels"].shape, 32, 32)
    model = keras.Sequential([layers.Rescaling(1 / 255), layers.Conv2D(1, 3, padding="same")])
    assert learns(model, "mse", images, masks.max(1)[..., None])


def test_imagenet_evaluates_as_pillow_does_when_asked(quick):
    image = noise(64, 80, 3)
    augment = ka.recipes.imagenet(20, interpolation="bicubic", antialias=True)
    resized = Image.fromarray(image[4:60, 12:68]).resize((20, 20), Image.Resampling.BICUBIC)
    right = (np.asarray(resized) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    close(run(augment, image, training=False), right, 1.2 / 255 / 0.224)
