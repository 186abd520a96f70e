"""Each layer against tf.image, SciPy or NumPy, at the parameters that it drew."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, stats

import keras_augment as ka
from tests.helpers import close, drawn, each, equal, noise, numpy, run

IMAGES = noise(5, 14, 19, 3)
FLOATS = IMAGES.astype("float32")
FILLS = ["constant", "reflect", "edge", "wrap"]


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
@pytest.mark.parametrize(
    ("layer", "argument", "span", "reference"),
    [
        (ka.RandomBrightness, "shift", 0.5, tf.image.adjust_brightness),
        (ka.RandomContrast, "scale", (0, 3), tf.image.adjust_contrast),
        (ka.RandomSaturation, "scale", (0, 3), tf.image.adjust_saturation),
        (ka.RandomHue, "shift", 0.5, tf.image.adjust_hue),
    ],
)
def test_colour(layer, argument, span, reference, low, high, clip, route):
    images = IMAGES.copy()
    images[0, 0, :4] = [[0, 0, 0], [255, 255, 255], [128, 128, 128], [255, 255, 0]]
    made = layer(**{argument: span}, clip=clip)
    augment = ka.Pipeline([ka.Rescale(to=(low, high)), made])
    output, params = run(augment, images), numpy(augment.parameters(images, key=0)[made.name])
    expected = each(reference, images / np.float32(255), params[argument])
    close((output - low) / (high - low), expected.clip(0, 1) if clip else expected, 1e-5)


def test_deterministic_colour(route):
    flat = np.concatenate([IMAGES, np.full_like(IMAGES[:1], 77)])
    close(run(ka.PerImageStandardization(), flat), tf.image.per_image_standardization(flat).numpy())
    close(run(ka.Grayscale(), IMAGES), tf.image.rgb_to_grayscale(FLOATS).numpy())
    close(run(ka.Grayscale(channels=3), IMAGES), run(ka.Grayscale(), IMAGES).repeat(3, -1))
    close(run(ka.Rescale(to=(-1, 1)), IMAGES), FLOATS / 127.5 - 1, 1e-6)
    close(run(ka.Rescale(to=(0, 1)), IMAGES.astype("uint16") * 257), FLOATS / 255, 1e-6)
    close(run(ka.Normalize(mean=(1, 2, 3), std=4), IMAGES), (FLOATS - [1, 2, 3]) / 4)
    edges = tf.image.sobel_edges(tf.constant(FLOATS)).numpy()
    close(run(ka.Sobel(), IMAGES), np.hypot(edges[..., 0], edges[..., 1]))
    close(run(ka.Sobel(output="gradients"), IMAGES), edges.reshape(5, 14, 19, 6))


@pytest.mark.parametrize("size", [(7, 5), (28, 38), (5, 31), (14, 19), (1, 1)])
@pytest.mark.parametrize(
    ("method", "antialias"),
    [("bilinear", False), ("bilinear", True), ("nearest", False), ("area", False)],
)
def test_resize(size, method, antialias, route):
    output = run(ka.Resize(*size, interpolation=method, antialias=antialias), IMAGES)
    close(output, tf.image.resize(FLOATS, size, method, antialias=antialias).numpy(), 0.005)


def test_resize_by_shorter_side(route):
    close(run(ka.Resize(shorter_side=7), IMAGES), tf.image.resize(FLOATS, (7, 10)).numpy())


@pytest.mark.parametrize("antialias", [False, True])
def test_random_resized_crop_is_a_crop_and_a_resize(antialias, route):
    def reference(image, top, left, height, width):
        window = image[int(top) : int(top + height), int(left) : int(left + width)]
        return tf.image.resize(window, (6, 9), antialias=antialias)

    layer = ka.RandomResizedCrop(6, 9, antialias=antialias)
    output, p = drawn(layer, IMAGES)
    close(output, each(reference, FLOATS, p["top"], p["left"], p["height"], p["width"]), 0.005)
    close(run(layer, IMAGES, training=False)[0], reference(FLOATS[0], 1, 1, 11, 17).numpy(), 0.005)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("fill_mode", "mode"),
    list(zip(FILLS, ["grid-constant", "mirror", "nearest", "grid-wrap"], strict=True)),
)
def test_rotation(fill_mode, mode, interpolation, route):
    def reference(image, degrees):
        order = int(interpolation == "bilinear")
        return ndimage.rotate(image, float(degrees), reshape=False, order=order, mode=mode, cval=9)

    options = {"fill_mode": fill_mode, "fill_value": 9, "interpolation": interpolation}
    output, params = drawn(ka.RandomRotation(degrees=180, **options), IMAGES)
    close(output, each(reference, FLOATS, params["degrees"]), 0.01)


@pytest.mark.parametrize("turn", [0, 40])
def test_affine(turn, route):
    def reference(image, degrees, shift_x, shift_y, scale, shear_x, shear_y):
        (cos, sin), tan = (f(np.radians(degrees)) for f in (np.cos, np.sin)), np.tan
        shear = np.array([[1, 0], [tan(np.radians(shear_y)), 1]]) @ [
            [1, tan(np.radians(shear_x))],
            [0, 1],
        ]
        forward = np.array([[cos, sin], [-sin, cos]]) @ shear * scale
        centre, points = np.array([[9], [6.5]]), np.mgrid[:14, :19][::-1].reshape(2, -1)
        x, y = np.linalg.solve(forward, points - centre - [[shift_x * 19], [shift_y * 14]]) + centre
        planes = [
            ndimage.map_coordinates(image[..., c], [y, x], order=1, mode="grid-constant")
            for c in range(3)
        ]
        return np.stack(planes, -1).reshape(14, 19, 3)

    layer = ka.RandomAffine(degrees=turn, shift=0.2, scale=(0.6, 1.5), shear_degrees=turn / 2)
    output, params = drawn(layer, IMAGES)
    names = ("degrees", "shift_x", "shift_y", "scale", "shear_x", "shear_y")
    close(output, each(reference, FLOATS, *(params[name] for name in names)), 0.01)


@pytest.mark.parametrize("fill_mode", FILLS)
@pytest.mark.parametrize(("size", "padding"), [((10, 12), (3, 5)), ((20, 25), (0, 0))])
def test_random_crop(fill_mode, size, padding, route):
    def reference(image, top, left):
        padded = np.pad(image, ((30, 30), (30, 30), (0, 0)), fill_mode)
        return padded[int(top) + 30 :, int(left) + 30 :][: size[0], : size[1]]

    output, params = drawn(ka.RandomCrop(*size, padding=padding, fill_mode=fill_mode), IMAGES)
    equal(output, each(reference, IMAGES, params["top"], params["left"]))


@pytest.mark.parametrize("size", [(9, 10), (17, 24), (7, 22)])
def test_center_crop_and_random_crop_at_inference(size, route):
    expected = tf.image.resize_with_crop_or_pad(IMAGES, *size).numpy()
    equal(run(ka.CenterCrop(*size), IMAGES), expected)
    equal(run(ka.RandomCrop(*size, padding=3), IMAGES, training=False), expected)


def test_crop_and_pad(route):
    equal(run(ka.Crop(4, 5, top=2, left=3), IMAGES), IMAGES[:, 2:6, 3:8])
    sides = ((0, 0), (1, 2), (3, 4), (0, 0))
    equal(run(ka.Pad(sides[1:3], fill_mode="reflect"), IMAGES), np.pad(IMAGES, sides, "reflect"))
    corner = run(ka.Pad(to=(16, 8), anchor="top_left", fill_value=(1, 2, 0.5)), IMAGES)
    equal(corner[:, :14], IMAGES)
    equal(corner[:, 14:], np.broadcast_to([1, 2, 0.5], (5, 2, 19, 3)))


def test_flips_and_quarter_turns(route):
    equal(run(ka.RandomFlip(p=1), IMAGES), IMAGES[:, :, ::-1])
    equal(run(ka.RandomFlip("vertical", p=1), IMAGES), IMAGES[:, ::-1])
    equal(run(ka.RandomFlip("both", p=1), IMAGES), IMAGES[:, ::-1, ::-1])
    squares = noise(24, 5, 5, 3)
    output, params = drawn(ka.RandomQuarterTurn(), squares)
    assert set(params["turns"]) == {0, 1, 2, 3}
    equal(output, each(np.rot90, squares, params["turns"].astype(int)))


@pytest.mark.parametrize(
    ("shape", "route"),
    [
        *itertools.product(["square", "rectangle"], ["kernel", "definition"]),
        ("strokes", "definition"),
    ],
    indirect=["route"],
)
def test_inpaint_mask_has_its_area_and_marks_what_it_blanked(shape, route):
    images = np.full((16, 60, 80, 3), 200, "uint8")
    output = run(ka.RandomInpaintMask(area=0.2, shape=shape, fill_value=3), {"images": images})
    masks = output["inpaint_masks"]
    equal(output["images"], np.where(masks == 1, 3, images))
    close(masks.mean((1, 2, 3)), np.full(16, 0.2), 0.025)
    if shape == "square":
        equal(masks.any(1).sum((1, 2)), masks.any(2).sum((1, 2)))


def test_random_erasing_has_several_holes_of_noise(route):
    layer = ka.RandomInpaintMask(area=0.03, shape="rectangle", num_holes=3, fill_value="noise")
    output = run(layer, {"images": np.zeros((20, 60, 80, 3), "uint8")})
    holes = output["inpaint_masks"][..., 0] == 1
    assert np.median([ndimage.label(mask)[1] for mask in holes]) == 3
    assert stats.kstest(output["images"][holes].ravel() / 255, "uniform").pvalue > 0.001
    assert not output["images"][~holes].any()


def test_draws_are_uniform_and_reach_both_ends(many_shapes):
    layers = [
        ka.RandomCrop(3, 4, padding=(1, 0), name="crop"),
        ka.RandomRotation(degrees=(-10, 30), name="turn"),
        ka.RandomRotation(degrees=ka.Choice([-5, 0, 20]), p=0.25, name="step"),
    ]
    params = ka.Pipeline(layers).parameters(noise(20_000, 5, 6, 1), key=0)
    crop, turn, step = (
        {n: np.asarray(v) for n, v in params[layer.name].items()} for layer in layers
    )
    for values, expected in (
        (crop["top"], range(-1, 4)),
        (crop["left"], range(3)),
        (crop["top"] * 3 + crop["left"], range(-3, 12)),
        (step["degrees"], [-5, 0, 20]),
    ):
        found, counts = np.unique(values, return_counts=True)
        assert list(found) == list(expected)
        assert stats.chisquare(counts).pvalue > 0.001
    assert stats.kstest(turn["degrees"], "uniform", (-10, 40)).pvalue > 0.001
    assert -10 <= turn["degrees"].min() < -9.98 and 29.98 < turn["degrees"].max() <= 30
    assert step["applied"].mean() == pytest.approx(0.25, abs=0.01)
    others = [crop["top"], turn["degrees"], step["degrees"], step["applied"]]
    close(np.corrcoef(others), np.eye(4), 0.03)
