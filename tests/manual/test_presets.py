"""The cookbook's entry for each preset from a paper gives batches of the right form.

The datasets of views take long to trace, so CI calls those pipelines directly.
"""

import re

import keras
import numpy as np
import pytest
from PIL import Image

import keras_augment as ka
from tests.helpers import close, noise, run, smooth
from tests.manual.test_cookbook import ENTRIES
from tests.routes import on_numpy


def smaller(name):
    """The entry's code, with a smaller size in the call of the preset."""
    return re.sub(r"(recipes\.\w+\()\d+", r"\g<1>32", ENTRIES[name])


def dataset_of(name):
    exec(smaller(name), names := {"ka": ka, "keras": keras})
    return names["dataset"]


@pytest.mark.slow
def test_deit(users_folder):
    images, labels = next(dataset_of("DeiT").as_numpy_iterator())
    assert images.shape == (4, 32, 32, 3) and -3 < images.mean() < 3
    close(labels.sum(1), np.ones(4))


@pytest.mark.parametrize("in_dataset", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("name", "sides"),
    [
        ("SimCLR", {"a": 32, "b": 32}),
        ("DINO", {"global_0": 32, "global_1": 32, "local_0": 96, "local_1": 96}),
    ],
)
def test_each_image_has_views_that_differ(name, sides, in_dataset, request):
    if in_dataset:
        request.getfixturevalue("users_folder")
        views = next(dataset_of(name).as_numpy_iterator())
    else:
        (call,) = re.findall(r"ka\.recipes\.\w+\(.*?\)", smaller(name))
        with on_numpy():
            views = run(eval(call), smooth(4, 120, 130))
    assert {view: images.shape for view, images in views.items()} == {
        view: (4, side, side, 3) for view, side in sides.items()
    }
    first, second, *_ = views.values()
    assert np.abs(first - second).mean((1, 2, 3)).min() > 0.01


@pytest.mark.long
def test_yolo(users_folder):
    images, boxes = next(dataset_of("YOLO").as_numpy_iterator())
    is_object = boxes["labels"] >= 0
    assert images.shape[1:] == (32, 32, 3) and 0 <= images.min() < images.max() <= 1
    assert is_object.any(1).all() and boxes["boxes"].max() <= 1


@pytest.mark.slow
def test_large_scale_jitter(users_folder):
    images, y = next(dataset_of("Large-scale jitter").as_numpy_iterator())
    masks = y["instance_masks"]
    assert masks.any() and masks.shape == (*y["bounding_boxes"]["labels"].shape, 32, 32)
    assert images.shape == (len(masks), 32, 32, 3)


def test_imagenet_evaluates_as_pillow_does_when_asked(route):
    image = noise(64, 80, 3)
    augment = ka.recipes.imagenet(20, interpolation="bicubic", antialias=True)
    resized = Image.fromarray(image[4:60, 12:68]).resize((20, 20), Image.Resampling.BICUBIC)
    right = (np.asarray(resized) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    close(run(augment, image, training=False), right, 1.2 / 255 / 0.224)
