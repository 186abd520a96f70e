"""JPEG artefacts, motion blur and scaled brightness, against Pillow, OpenCV and SciPy."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage

import keras_augment as ka
from tests.data.files import decoded, encoded
from tests.helpers import close, drawn, each, equal, noise, run, smooth

pytestmark = pytest.mark.usefixtures("many_shapes")


@pytest.mark.slow(quick_cases=1)
@pytest.mark.every_backend
@pytest.mark.parametrize("shape", [(32, 16, 3), (21, 38, 3), (10, 7, 3), (13, 18, 1)])
def test_jpeg_is_what_pillow_saves_and_opens_to_the_last_bit(shape, route):
    images = np.concatenate([noise(6, *shape), smooth(6, *shape)])
    output, params = drawn(ka.RandomJPEG(quality=(1, 100)), images)

    def saved(image, quality):
        return decoded(encoded(image, "JPEG", quality=int(quality))).reshape(shape)

    equal(output, each(saved, images, params["quality"]))


def test_jpeg_follows_the_value_range(route):
    images = noise(2, 8, 8, 3)
    output = run(ka.RandomJPEG(quality=30, value_range=(-1, 1)), np.float32(images / 127.5 - 1))
    close(output, run(ka.RandomJPEG(quality=30), images) / 127.5 - 1)


@pytest.mark.parametrize(("degrees", "kernel"), [(0, (5, 1)), (90, (1, 5))])
def test_motion_blur_along_an_axis_is_opencvs_box_filter(degrees, kernel, route):
    images = np.float32(noise(2, 9, 12, 3))
    output = run(ka.RandomMotionBlur(length=5, degrees=(degrees, degrees)), images)
    close(output, each(lambda image: cv2.blur(image, kernel), images), 0.01)


def test_motion_blur_averages_along_the_drawn_line(route):
    images = np.float32(noise(5, 9, 12, 1))
    output, params = drawn(ka.RandomMotionBlur(length=(1, 4)), images)

    def blurred(image, length, degrees):
        up, right = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
        steps = np.linspace(-0.5, 0.5, 4) * (length - 1)
        copies = [
            ndimage.shift(image, (-t * up, t * right, 0), order=1, mode="mirror") for t in steps
        ]
        return np.mean(copies, axis=0)

    close(output, each(blurred, images, params["length"], params["degrees"]), 0.01)


@pytest.mark.parametrize(
    ("kind", "argument"),
    [(ka.RandomBrightness, "scale"), (ka.RandomColorJitter, "brightness_scale")],
)
def test_scaled_brightness_is_pillows(kind, argument, route):
    images = noise(4, 6, 8, 3)
    output, params = drawn(kind(**{argument: (0.2, 1.8)}), images)

    def enhanced(image, scale):
        return ImageEnhance.Brightness(Image.fromarray(image)).enhance(scale)

    close(output - 0.5, each(enhanced, images, params[argument]), 0.501)  # Pillow rounds down
    centred = ka.Pipeline([ka.Rescale(to=(-1, 1)), kind(**{argument: (0.2, 1.8)})])
    close(run(centred, images), output / 127.5 - 1)
