"""Each cookbook entry runs, and equals hand-written code given the same draws."""

import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

import keras_augment as ka
from tests.helpers import ROOT, close, equal, long_except, noise, numpy, run

ENTRIES = {
    section.split("\n")[0].split(". ")[0]: "".join(
        re.findall(r"```python\n(.*?)```", section, re.S)
    )
    for section in (ROOT / "docs/cookbook.md").read_text().split("\n## ")[1:]
}
image = tf.image
standardize, fit_to = image.per_image_standardization, image.resize_with_crop_or_pad


def entry(name, with_data=False):
    """Runs an entry: all of it, or its pipelines alone."""
    names = {"ka": ka, "keras": keras}
    exec(
        ENTRIES[name]
        if with_data
        else re.split("^(?:source|dataset|slider) =", ENTRIES[name], flags=re.M)[0],
        names,
    )
    return SimpleNamespace(**names)


def draws(augment, images, row):
    """One image's draws, as attributes named for the layers that applied to it."""
    found = {}
    for name, params in numpy(augment.parameters(images, key=0)).items():
        kind = re.sub(r"^random_|_\d+$", "", name)
        if params["applied"][row] or kind not in found:
            found[kind] = SimpleNamespace(**{n: value[row] for n, value in params.items()})
    return SimpleNamespace(**found)


def crop(x, at, height, width=None, padding=(0, 0)):
    top, left = int(at.top) + padding[0], int(at.left) + padding[1]
    return x[top : top + int(height), left : left + int(width or height)]


def flip(x, d):
    return image.flip_left_right(x) if d.flip.applied else x


def brighten(x, d, most):
    assert abs(d.brightness.shift * 255) <= most
    return x + d.brightness.shift * 255


def tones(x, d, most=63):
    return image.adjust_contrast(brighten(x, d, most), d.contrast.scale)


def zoom(x, d, size):
    at = d.resized_crop
    return image.resize(crop(x, at, at.height, at.width), (size, size))


def turn(x, d):
    return ndimage.rotate(
        x, float(d.rotation.degrees), reshape=False, order=1, mode="grid-constant"
    )


def edges(x):
    return tf.norm(image.sobel_edges(image.rgb_to_grayscale(x)[None])[0], axis=-1)


def padded(x, rows, columns, mode="constant"):
    return np.pad(x, ((rows, rows), (columns, columns), (0, 0)), mode)


def inception(x, d):
    at = d.resized_crop
    assert abs(at.height / 60 - at.width / 80) < 0.02 and at.height >= 30
    steps = [
        lambda x: image.adjust_saturation(x, d.saturation.scale),
        lambda x: image.adjust_hue(x, d.hue.shift),
        lambda x: image.adjust_contrast(x, d.contrast.scale),
    ]
    x = brighten(flip(zoom(x, d, 299), d), d, 32) / 255
    for step in ([0, 1, 2], [2, 0, 1])[d.one_of.index]:
        x = steps[step](x)
    return 2 * x - 1


def expressions(x, d):
    assert {48 - d.resized_crop.height, 48 - d.resized_crop.width} <= {0, 1, 2, 3}
    return zoom(tones(flip(x, d), d, 32), d, 48)


def stepped(x, d):
    assert d.rotation.degrees in range(-72, 55, 18)
    return standardize(brighten(flip(crop(turn(padded(x, 4, 4), d), d.crop, 32), d), d, 63))


def restoration(x, d):
    target, hole = crop(x, d.crop, 96), d.inpaint_mask
    small = target.reshape(24, 4, 24, 4, 3).mean((1, 3))
    mask = np.zeros((24, 24, 1))
    crop(mask, SimpleNamespace(top=hole.top[0], left=hole.left[0]), 8)[:] = 1  # a tenth of 24 x 24
    return {"images": small * (1 - mask), "targets": target, "inpaint_masks": mask}


def imagenet(x):
    return (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


# The input's shape, the training result, and the evaluation result.
REFERENCES = {
    "1": (
        (32, 32, 3),
        lambda x, d: flip(crop(padded(x, 4, 4), d.crop, 32, 32, (4, 4)), d),
        lambda x: x,
    ),
    "2": (
        (32, 32, 3),
        lambda x, d: standardize(tones(flip(crop(x, d.crop, 24), d), d)),
        lambda x: standardize(fit_to(x, 24, 24)),
    ),
    "3": (
        (32, 32, 3),
        lambda x, d: flip(crop(fit_to(x, 36, 36), d.crop, 32), d) / 255,
        lambda x: x / 255,
    ),
    "4": (
        (32, 32, 3),
        lambda x, d: crop(
            fit_to(fit_to(standardize(edges(tones(x[:, ::-1], d))), 30, 30), 42, 42), d.crop, 32
        ),
        lambda x: edges(standardize(x)),
    ),
    "5": ((100, 110, 1), lambda x, d: standardize(tones(flip(crop(x, d.crop, 96), d), d)), None),
    "6": (
        (40, 50, 3),
        lambda x, d: np.clip(
            tones(crop(image.resize(x, (346, 346)), d.crop, 299), d, 32) / 127.5 - 1, -1, 1
        ),
        lambda x: fit_to(image.resize(x, (346, 346)), 299, 299) / 127.5 - 1,
    ),
    "7": (
        (40, 50, 3),
        lambda x, d: tones(flip(crop(image.resize(x, (74, 74)), d.crop, 64), d), d) / 127.5 - 1,
        None,
    ),
    "8": ((60, 80, 3), inception, lambda x: image.resize(x[3:56, 5:75], (299, 299)) / 127.5 - 1),
    "9": ((48, 48, 1), expressions, lambda x: x),
    "10": (
        (170, 182, 3),
        lambda x, d: standardize(flip(crop(turn(x, d), d.crop, 160), d)),
        lambda x: standardize(fit_to(x, 160, 160)),
    ),
    "11": ((32, 32, 3), stepped, None),
    "12": (
        (32, 32, 3),
        lambda x, d: np.roll(x, (-int(d.crop.top), -int(d.crop.left)), (0, 1)),
        lambda x: x,
    ),
    "13": (
        (40, 50, 3),
        lambda x, d: crop(image.resize(flip(x, d), (286, 286)), d.crop, 256) / 127.5 - 1,
        None,
    ),
    "14": (
        (218, 178, 3),
        lambda x, d: flip(image.resize(x[45:173, 25:153], (64, 64)), d) / 127.5 - 1,
        None,
    ),
    "15": ((100, 110, 3), restoration, None),
    "19": ((8, 8, 3), lambda x, d: (x - 128) / 33, None),
    "20": ((240, 250, 3), lambda x, d: crop(x, d.crop, 224), lambda x: fit_to(x, 224, 224)),
    "ImageNet": (
        (64, 80, 3),
        lambda x, d: imagenet(flip(zoom(x, d, 224), d)),
        lambda x: imagenet(image.resize(x[4:60, 12:68], (224, 224))),
    ),
}


@pytest.mark.slow(quick_cases=8)
@pytest.mark.parametrize("name", REFERENCES)
def test_equals_the_hand_written_version(name, route, in_worker):
    shape, training, evaluation = REFERENCES[name]
    made, images = entry(name), noise(4, *shape)
    order = (0, 3, 1, 2) if name == "3" else (0, 1, 2, 3)
    inputs = images.transpose(order)

    def check(output, reference):
        for row, x in enumerate(images.astype("float32")):
            found = keras.tree.map_structure(
                lambda a, row=row: a.transpose(np.argsort(order))[row], output
            )
            expected = numpy(reference(x, row))
            close(
                found, expected, 1e-4 * max(np.abs(a).max() for a in keras.tree.flatten(expected))
            )

    check(run(made.augment, inputs), lambda x, row: training(x, draws(made.augment, inputs, row)))
    if evaluation:
        resting = getattr(made, "evaluation", made.augment)
        check(run(resting, inputs, training=False), lambda x, _: evaluation(x))


def test_segmentation_pads_at_the_bottom_and_right(route):
    augment = entry("16").augment
    inputs = {"images": noise(2, 400, 600, 3), "segmentation_masks": noise(2, 400, 600, 1) % 21}
    output = run(augment, inputs)
    for name, fill in (("images", 0), ("segmentation_masks", 255)):
        whole = np.pad(inputs[name][1], ((0, 113), (0, 0), (0, 0)), constant_values=fill)
        equal(output[name][1], crop(whole, draws(augment, inputs, 1).crop, 513))


def test_a_whole_crop_keeps_int32():
    for shape in ((2, 1, 1), (2, 1, 3), (4, 5, 3)):
        values = np.arange(np.prod(shape), dtype="int32").reshape(shape) + 2**30
        whole = entry("17").augment if shape[0] == 4 else ka.RandomCrop(2, 1, output_dtype="input")
        equal(run(whole, values), values)


def test_the_modern_recipe_gives_soft_labels(many_shapes):
    output = run(
        entry("A modern recipe").augment, {"images": noise(2, 20, 20, 3), "labels": np.arange(2)}
    )
    assert output["images"].shape == (2, 176, 176, 3)
    close(output["labels"][:, :2].sum(1), np.ones(2))


BATCHES = {
    "2": ((3, 24, 24, 3), (3,)),
    "3": ((1, 3, 32, 32), (1,)),
    "5": ((6, 96, 96, 1), (6,)),
    "6": ({"images": (1, 299, 299, 3), "id": (1,)}, (1, 2)),
    "7": ((2, 64, 64, 3), (2,)),
    "10": ((2, 160, 160, 3), (2,)),
    "13": (1, 256, 256, 3),
    "14": (3, 64, 64, 3),
    "15": ((6, 24, 24, 3), (6, 96, 96, 3)),
    "16": ((6, 513, 513, 3), (6, 513, 513, 1)),
    "18": ((6, 180, 180, 1), (6,)),
    "20": ((16, 224, 224, 3), (16,)),
}
IN_CI = {"2", "3", "6", "15", "16"}  # the others read their data as one of these does
PRESETS = {"DeiT", "SimCLR", "DINO", "YOLO", "Large-scale jitter"}  # which test_presets.py runs


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", long_except(BATCHES, IN_CI))
def test_its_dataset_gives_batches(name, users_folder):
    batch = next(entry(name, with_data=True).dataset.as_numpy_iterator())
    assert tf.nest.map_structure(np.shape, batch) == BATCHES[name]


def test_browsing_and_that_no_entry_is_left_out(users_folder):
    assert entry("19", with_data=True).slider.children[1].value == "cat"
    assert set(ENTRIES) == {*REFERENCES, *BATCHES, *PRESETS, "17", "A modern recipe"}
    assert {name for name, code in ENTRIES.items() if "dataset =" in code} == {*BATCHES, *PRESETS}
