"""Tone, histogram and filter layers against Pillow, OpenCV and SciPy. Tolerances are in levels."""

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage, stats

import keras_augment as ka
from tests.helpers import close, drawn, each, equal, noise, run, smooth

pytestmark = pytest.mark.usefixtures("many_shapes")

IMAGES = (smooth(8, 40, 48) // 2 + noise(8, 40, 48, 3) // 4 + 20).astype("uint8")
IMAGES[-1, :, :, 0] = 90


def pillow(function):
    return lambda image, *args: np.asarray(function(Image.fromarray(image), *args))


def sharpen(image, scale):
    return ImageEnhance.Sharpness(image).enhance(float(scale))


def blur(image, sigma):
    return ndimage.gaussian_filter(image / 1.0, float(sigma), mode="mirror", radius=6, axes=(0, 1))


@pytest.mark.parametrize("channels", [1, 2, 4, 5, 12, 13])
def test_each_of_any_number_of_channels_is_equalized_by_itself(channels):
    images = noise(2, 37, 41, channels) // np.arange(1, channels + 1, dtype="uint8")
    bands = images.transpose(0, 3, 1, 2).reshape(-1, 37, 41)
    expected = np.stack(list(map(pillow(ImageOps.equalize), bands)))
    found = run(ka.RandomEqualize(), images)
    close(found.transpose(0, 3, 1, 2).reshape(-1, 37, 41), expected, 1e-4)


@pytest.mark.parametrize(
    ("value_range", "dtype"), [((0, 255), "uint8"), ((0, 255), "float32"), ((-1, 1), "float32")]
)
@pytest.mark.parametrize(
    ("layer", "arguments", "reference", "tolerance"),
    [
        (ka.RandomInvert, {}, pillow(ImageOps.invert), 0),
        (ka.RandomEqualize, {}, pillow(ImageOps.equalize), 0),
        (ka.RandomAutoContrast, {}, pillow(ImageOps.autocontrast), 1),  # Pillow rounds down
        (ka.RandomGrayscale, {}, pillow(lambda i: i.convert("L").convert("RGB")), 0.53),
        (
            ka.RandomPosterize,
            {"bits": (1, 8)},
            pillow(lambda i, b: ImageOps.posterize(i, int(b))),
            0,
        ),
        (
            ka.RandomSolarize,
            {"threshold": ka.Choice([0, 100 / 255, 0.5, 1])},
            pillow(lambda i, t: ImageOps.solarize(i, round(float(t) * 255, 3))),
            0,
        ),
        (ka.RandomSharpness, {"scale": (0, 2)}, pillow(sharpen), 1.5),  # Pillow rounds twice
        (ka.RandomGamma, {"exponent": (0.3, 3)}, lambda x, g: (x / 255) ** g * 255, 0),
        (ka.RandomGaussianBlur, {"sigma": (0, 2)}, blur, 0),
    ],
)
def test_reference(layer, arguments, reference, tolerance, value_range, dtype, route):
    low, high = value_range
    images = (IMAGES * ((high - low) / 255) + low).astype(dtype)
    output, params = drawn(layer(**arguments, value_range=value_range), images)
    expected = each(reference, IMAGES, *(params[name] for name in arguments))
    close((output - low) * (255 / (high - low)), expected, tolerance + 0.002)


@pytest.mark.parametrize("tiles", [(4, 4), (3, 4), (1, 7)])
def test_clahe_equals_opencv_on_the_luma(tiles, route):
    def reference(image, limit):
        luma = np.asarray(Image.fromarray(image).convert("L"))
        change = cv2.createCLAHE(float(limit), tiles[::-1]).apply(luma) - luma.astype(int)
        return (image + change[..., None]).clip(0, 255)

    output, params = drawn(ka.RandomCLAHE(clip_limit=(1, 12), num_tiles=tiles), IMAGES)
    # OpenCV rounds the halves in its curves to even (1 level), and rounds the result (0.5).
    close(output, each(reference, IMAGES, params["clip_limit"]), 1.5 + 1e-4)
    assert np.abs(output - each(reference, IMAGES, params["clip_limit"])).mean() < 0.3


def test_noise_is_normal_and_independent(route):
    output = run(ka.RandomGaussianNoise(sigma=0.1, clip=False), IMAGES)
    added = (output - IMAGES) / 25.5
    assert stats.kstest(added.ravel(), "norm").pvalue > 0.001
    views = [
        added[0, :-1, :-1, 0],
        added[0, 1:, :-1, 0],
        added[0, :-1, 1:, 0],
        added[0, :-1, :-1, 1],
    ]
    close(np.corrcoef([v.ravel() for v in [*views, added[1, :-1, :-1, 0]]]), np.eye(5), 0.08)


def test_color_jitter_is_the_four_layers_in_the_order_drawn(route):
    steps = {
        "brightness_shift": (0.3, tf.image.adjust_brightness),
        "contrast_scale": ((0.5, 2), tf.image.adjust_contrast),
        "saturation_scale": ((0.2, 2), tf.image.adjust_saturation),
        "hue_shift": (0.5, tf.image.adjust_hue),
    }
    images = noise(150, 4, 5, 3)
    output, params = drawn(
        ka.RandomColorJitter(**{n: step[0] for n, step in steps.items()}), images
    )
    for row, image in enumerate(images / np.float32(255)):
        for name in np.array(list(steps))[np.argsort(params["places"][row])]:
            image = steps[name][1](image, params[name][row]).numpy().clip(0, 1)
        close(output[row], image * 255, 0.02)
    assert len(np.unique(params["places"], axis=0)) == 24
    gray = run(ka.RandomColorJitter(brightness_shift=(0.2, 0.2)), images[..., :1])
    equal(gray.round(), np.minimum(images[..., :1] + 51.0, 255))


def test_perspective_equals_opencv(route):
    def reference(image, shifts):
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        before, after = (np.float32(c * [48, 40] - 0.5) for c in (corners, corners + shifts))
        return cv2.warpPerspective(image, cv2.getPerspectiveTransform(before, after), (48, 40))

    images = smooth(8, 40, 48).astype("float32")
    output, params = drawn(ka.RandomPerspective(shift=0.24), images)
    expected = each(reference, images, params["corner_shifts"])
    close(output, expected, 255 / 32)  # OpenCV may place samples to 1/32 of a pixel
    assert np.abs(output - expected).mean() < 0.1


def test_elastic_equals_a_scipy_spline(route):
    def reference(image, shifts_x, shifts_y):
        y, x = np.mgrid[:40, :48]
        places = [(y + 0.5) / 40 * 3 + 1, (x + 0.5) / 48 * 3 + 1]
        dy, dx = (ndimage.map_coordinates(s, places, prefilter=False) for s in (shifts_y, shifts_x))
        at = [y + dy * 40, x + dx * 48]
        return ndimage.map_coordinates(image[..., 0] / 1.0, at, order=1, mode="mirror")[..., None]

    output, params = drawn(
        ka.RandomElastic(shift=0.13, num_cells=3, fill_mode="reflect"), IMAGES[..., :1]
    )
    close(output, each(reference, IMAGES, params["shifts_x"], params["shifts_y"]), 0.01)
