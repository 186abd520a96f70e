"""Dtypes and value ranges."""

import copy
import gc
import json
import weakref

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.helpers import BACKEND, close, equal, long_except, noise, run
from tests.layers.examples import CLASSES, NEED_TARGETS, make

pytestmark = pytest.mark.every_backend

IMAGES = noise(2, 6, 8, 3)


def test_uint8_output_rounds_and_saturates(route):
    layer = ka.RandomBrightness(shift=(0.101, 0.101), clip=False, output_dtype="uint8")
    output = run(layer, IMAGES)
    assert output.dtype == "uint8"
    equal(output, np.minimum(IMAGES + 26.0, 255))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float16"])
def test_whole_pixel_geometry_never_passes_through_float(many_shapes, dtype):
    images = (IMAGES + np.int32(2**30 + 1 if dtype == "int32" else 1000)).astype(dtype)
    output = ka.Pipeline([ka.RandomFlip(p=1), ka.Pad(1)], output_dtype="input")(images)
    assert keras.backend.standardize_dtype(output.dtype) == dtype
    equal(output[:, 1:-1, 1:-1], images[:, :, ::-1])


def test_rescale_changes_the_range_for_what_follows(route):
    augment = ka.Pipeline([ka.Rescale(to=(-1, 1)), ka.RandomBrightness(shift=(0.25, 0.25))])
    close(run(augment, IMAGES), np.minimum(IMAGES / 127.5 - 0.5, 1))


def test_rescale_clips_to_a_window_only_if_asked(route):
    scan = np.int16([-1000, -160, 40, 240, 3000]).reshape(1, 1, 5, 1)
    window = {"to": (0, 1), "value_range": (-160, 240)}
    close(run(ka.Rescale(**window, clip=True), scan).ravel(), np.array([0, 0, 0.5, 1, 1]))
    close(run(ka.Rescale(**window), scan).ravel(), np.array([-2.1, 0, 0.5, 1, 7.9]))
    narrow = ka.Rescale(to=(-1, 1), value_range=(50, 150), clip=True)
    close(run(narrow, IMAGES), np.clip(IMAGES / 50 - 2, -1, 1))


def test_many_channels_and_one_pixel(many_shapes):
    augment = ka.Pipeline([ka.RandomRotation(degrees=9), ka.RandomContrast(scale=(0.5, 2))])
    assert run(augment, noise(2, 1, 1, 7)).shape == (2, 1, 1, 7)


@pytest.mark.oldest
def test_the_global_data_format_is_the_default_and_is_saved(route):
    keras.config.set_image_data_format("channels_first")
    try:
        config = ka.CenterCrop(2, 4).get_config()
    finally:
        keras.config.set_image_data_format("channels_last")
    assert run(ka.CenterCrop.from_config(config), noise(1, 3, 6, 8)).shape == (1, 3, 2, 4)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch", reason="it compiles nothing itself")
@pytest.mark.parametrize("backend", long_except([BACKEND], ["jax"]))
def test_an_empty_batch_compiles_through_every_layer(backend, without_kernel):
    names = sorted(set(CLASSES) - NEED_TARGETS - {"Rescale", "Snapshot", "Views"})
    names.sort(key=lambda name: name != "RandomTranspose")  # first, while the images are square
    last = ["Grayscale", "Sobel", "Normalize", "PerImageStandardization"]
    layers = [make(n, value_range=None) for n in [*(n for n in names if n not in last), *last]]
    assert run(ka.Pipeline(layers), IMAGES[:0, :, :6]).shape[::3] == (0, 1)


def test_output_shapes_need_no_range():
    assert ka.Normalize(mean=0.4, std=0.2).compute_output_shape((None, 6, 6, 3)) == (None, 6, 6, 3)
    assert ka.recipes.cifar_distorted().compute_output_shape((2, 32, 32, 3)) == (2, 24, 24, 3)


def test_arguments_cannot_change_once_in_use():
    flip = ka.RandomFlip()
    ka.Pipeline([flip]).trainable = False
    with pytest.raises(AttributeError, match="`p` is compiled in"):
        flip.p = 0


def test_an_argument_that_is_set_before_use_is_checked_saved_and_keeps_the_draws():
    def shifter(shift):
        keras.utils.set_random_seed(1)
        return ka.RandomBrightness(shift=shift, name="light")

    layer, images = shifter(0.1), noise(2, 4, 4, 3)
    layer.shift = 0.5
    with pytest.raises(ValueError, match="`shift` must be"):
        layer.shift = "much"
    restored = ka.RandomBrightness.from_config(layer.get_config())
    assert layer.get_config() == shifter(0.5).get_config()
    equal(layer(images), shifter(0.5)(images))
    equal(run(restored, images), run(layer, images))


def test_setting_an_argument_of_a_users_layer_leaves_its_other_state():
    class Lift(ka.ColorLayer):
        def __init__(self, amount=0, percent=0, **kwargs):
            super().__init__(**kwargs)
            self.amount, self.percent, self.extra = amount, percent / 100, 0

    layer = Lift()
    layer.extra, layer.amount = 50, 7
    layer.percent = 0.5
    assert (layer.extra, layer.percent, layer.get_config()["amount"]) == (50, 0.5, 7)
    config = json.loads(json.dumps(layer.get_config()))
    for other in (Lift.from_config(config), copy.deepcopy(layer)):
        assert (other.percent, other.amount, other.get_config()) == (0.5, 7, layer.get_config())


def test_floats_of_unknown_range_are_not_rounded_to_integers():
    images = np.float32(noise(1, 4, 4, 3))
    with pytest.raises(ValueError, match="To round to uint8, RandomFlip needs the value range"):
        ka.RandomFlip(output_dtype="uint8")(images / 255)
    flip = ka.RandomFlip(p=1, output_dtype="uint8", value_range=(0, 255))
    equal(run(flip, images), images[:, :, ::-1])


@pytest.mark.oldest
@pytest.mark.every_backend
def test_a_dropped_pipeline_is_freed_and_an_equal_one_compiles_nothing_new(without_kernel):
    def use():
        augment = ka.Pipeline([ka.RandomRotation(degrees=10), ka.RandomCrop(3, 3)])
        augment(np.zeros((2, 4, 4, 3), "float32"))
        return weakref.ref(augment), list(augment._program._compiler._compiled.values())

    (first, compiled), (_, again) = use(), use()
    if BACKEND == "tensorflow":  # which never frees what it has compiled
        assert again[0] is compiled[0]
    del compiled, again
    gc.collect()
    assert first() is None
