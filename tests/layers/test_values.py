"""Dtypes and value ranges."""

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.helpers import close, equal, noise, run
from tests.layers.examples import CLASSES, MIXING, make

pytestmark = pytest.mark.every_backend

IMAGES = noise(2, 6, 8, 3)


def test_uint8_output_rounds_and_saturates(quick):
    layer = ka.RandomBrightness(shift=(0.101, 0.101), clip=False, output_dtype="uint8")
    output = run(layer, IMAGES)
    assert output.dtype == "uint8"
    equal(output, np.minimum(IMAGES + 26.0, 255))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float16"])
def test_whole_pixel_geometry_never_passes_through_float(quick, dtype):
    images = (IMAGES + np.int32(2**30 + 1 if dtype == "int32" else 1000)).astype(dtype)
    output = ka.Pipeline([ka.RandomFlip(p=1), ka.Pad(1)], output_dtype="input")(images)
    assert keras.backend.standardize_dtype(output.dtype) == dtype
    equal(output[:, 1:-1, 1:-1], images[:, :, ::-1])


def test_rescale_changes_the_range_for_what_follows(quick):
    augment = ka.Pipeline([ka.Rescale(to=(-1, 1)), ka.RandomBrightness(shift=(0.25, 0.25))])
    close(run(augment, IMAGES), np.minimum(IMAGES / 127.5 - 0.5, 1))


def test_many_channels_and_one_pixel(quick):
    augment = ka.Pipeline([ka.RandomRotation(degrees=9), ka.RandomContrast(scale=(0.5, 2))])
    assert run(augment, noise(2, 1, 1, 7)).shape == (2, 1, 1, 7)


def test_the_global_data_format_is_the_default_and_is_saved(quick):
    keras.config.set_image_data_format("channels_first")
    try:
        config = ka.CenterCrop(2, 4).get_config()
    finally:
        keras.config.set_image_data_format("channels_last")
    assert run(ka.CenterCrop.from_config(config), noise(1, 3, 6, 8)).shape == (1, 3, 2, 4)


def test_an_empty_batch_compiles_through_every_layer():
    names = sorted(set(CLASSES) - MIXING - {"Rescale", "Snapshot"})
    last = ["Grayscale", "Sobel", "Normalize", "PerImageStandardization"]
    layers = [make(n, value_range=None) for n in [*(n for n in names if n not in last), *last]]
    assert run(ka.Pipeline(layers), IMAGES[:0]).shape[::3] == (0, 1)


def test_output_shapes_need_no_range():
    assert ka.Normalize(mean=0.4, std=0.2).compute_output_shape((None, 6, 6, 3)) == (None, 6, 6, 3)
    assert ka.recipes.cifar_distorted().compute_output_shape((2, 32, 32, 3)) == (2, 24, 24, 3)


def test_arguments_cannot_change_once_in_use():
    flip = ka.RandomFlip()
    ka.Pipeline([flip]).trainable = False
    with pytest.raises(AttributeError, match="`p` is compiled in"):
        flip.p = 0


def test_a_channels_first_batch_is_remarked_on():
    with pytest.warns(UserWarning, match="look channels first"):
        ka.RandomFlip()(keras.Input((3, 32, 32)))
