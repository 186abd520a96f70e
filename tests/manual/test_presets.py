"""The cookbook's entry for each preset from a paper gives batches of the right form.

Its draws are held to the figures in the code of the paper's authors.
"""

import re

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import keras_augment as ka
from tests.helpers import close, noise, run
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sides"),
    [
        ("SimCLR", {"a": 32, "b": 32}),
        ("DINO", {"global_0": 32, "global_1": 32, "local_0": 96, "local_1": 96}),
    ],
)
def test_each_image_has_views_that_differ(name, sides, users_folder):
    views = next(dataset_of(name).as_numpy_iterator())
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


def draws_of(pipeline, targets=()):
    """What each layer draws for many images of 400 by 400, in the order of the layers."""
    inputs = {"images": np.broadcast_to(np.uint8(0), (4000, 400, 400, 3)), **dict(targets)}
    with on_numpy():
        return list(pipeline.parameters(inputs, key=0).values())


def check_uniform(values, low, high):
    assert stats.kstest(np.ravel(values), "uniform", (low, high - low)).pvalue > 1e-4


def check_chance(drawn, p):
    assert drawn["applied"].mean() == pytest.approx(p, abs=0.025)


def check_crop(crop, least, most):
    """torchvision's rule, drawn again here: the first window that fits."""
    rng = np.random.default_rng(0)
    area, aspect = rng.uniform(least, most, 9000), (4 / 3) ** rng.uniform(-1, 1, 9000)
    fits = np.round(400 * np.sqrt(area * np.maximum(aspect, 1 / aspect))) <= 400
    assert stats.ks_2samp(crop["height"] * crop["width"] / 400**2, area[fits]).pvalue > 1e-4


def test_deit_draws_as_timm_does():
    labels = {"labels": np.zeros(4000, "int32")}
    crop, flip, policy, erasing, mix_up, cut_mix, _ = draws_of(ka.recipes.deit(), labels)
    check_crop(crop, 0.08, 1)
    for drawn, p in ((flip, 0.5), (erasing, 0.25), (mix_up, 0.5), (cut_mix, 0.5)):
        check_chance(drawn, p)
    chosen, sizes = policy["operations"], np.abs(policy["magnitudes"])
    counts = np.bincount(chosen.ravel() + 1)
    assert len(counts) == 16 and stats.chisquare(counts, [4000] + [4000 / 15] * 15).pvalue > 1e-3
    assert (chosen < 0).all(1).mean() == pytest.approx(0.25, abs=0.025)
    assert stats.kstest(sizes[sizes < 1], "truncnorm", (-18, 2, 0.9, 0.05)).pvalue > 1e-4
    assert (sizes == 1).mean() == pytest.approx(0.023, abs=0.008)
    check_uniform(erasing["height"] * erasing["width"] / 224**2, 0.02, 1 / 3)
    assert stats.kstest(mix_up["weight"], "beta", (0.8, 0.8)).pvalue > 1e-4


def test_deits_policy_leaves_over_a_quarter_of_the_images_untouched():
    """Beside those that skip both operations, some get an autocontrast that has nothing to do."""
    images = np.tile(
        noise(1, 40, 40, 3) // 8 * 8 + noise(1, 40, 40, 3, seed=1) % 2 * 7, (4000, 1, 1, 1)
    )
    output = run(ka.recipes.deit().layers[2], images)
    assert (np.abs(output - images).max((1, 2, 3)) < 0.01).mean() == pytest.approx(0.28, abs=0.025)


@pytest.mark.parametrize(
    ("make", "view", "area", "changes", "blurred"),
    [
        (ka.recipes.simclr, 1, (0.08, 1), (0.8, 0.8, 0.2), 0.5),
        (ka.recipes.dino, 0, (0.4, 1), (0.4, 0.2, 0.1), 1),
        (ka.recipes.dino, 1, (0.4, 1), (0.4, 0.2, 0.1), 0.1),
        (ka.recipes.dino, 9, (0.05, 0.4), (0.4, 0.2, 0.1), 0.5),
    ],
)
def test_each_view_draws_as_its_source_does(make, view, area, changes, blurred):
    crop, flip, jitter, gray, blur, *solarize = draws_of(make().layers[0].layers[view])
    tone, saturation, hue = changes
    check_crop(crop, *area)
    for drawn, p in ((flip, 0.5), (jitter, 0.8), (gray, 0.2), (blur, blurred)):
        check_chance(drawn, p)
    for name, change in (("brightness", tone), ("contrast", tone), ("saturation", saturation)):
        check_uniform(jitter[f"{name}_scale"], 1 - change, 1 + change)
    check_uniform(jitter["hue_shift"], -hue, hue)
    check_uniform(blur["sigma"], 0.1, 2)
    assert [round(drawn["applied"].mean(), 1) for drawn in solarize] == [0.2] * (blurred == 0.1)


def photos_with_boxes(count, height, width, boxes):
    return {
        "images": np.tile(np.uint8([200, 30, 30]), (count, height, width, 1)),
        "bounding_boxes": {
            "boxes": np.tile(np.float32(boxes), (count, 1, 1)),
            "labels": np.tile(np.arange(len(boxes)), (count, 1)),
        },
    }


@pytest.mark.slow
def test_yolo_gives_what_ultralytics_gives():
    """The figures are those of 2,000 examples from its version 8.4, for the same photos."""
    squares = [[270, 190, 370, 290], [20, 20, 120, 120], [500, 360, 600, 460]]
    inputs = photos_with_boxes(20, 480, 640, [*squares, [150, 300, 152.5, 340]])
    augment, gray, boxes = ka.recipes.yolo(), [], []
    for key in range(25):
        output = run(augment, inputs, key)
        pixels, found = output["images"][:, ::8, ::8], output["bounding_boxes"]
        gray += list((np.ptp(pixels, axis=-1) < 0.02).mean((1, 2)))
        boxes += list(found["boxes"][found["labels"] >= 0])
    width, height = np.diff(np.reshape(boxes, (-1, 2, 2)), axis=1)[:, 0].T
    scales = width[(np.abs(width - height) < 0.01) & (width > 40)] / 100
    assert np.mean(gray) == pytest.approx(0.12, abs=0.02)
    assert len(boxes) / len(gray) == pytest.approx(6.0, abs=0.4)
    close(
        np.quantile(scales, [0, 0.25, 0.5, 0.75, 1]), np.array([0.5, 0.61, 0.76, 0.98, 1.5]), 0.05
    )
    assert 2 < np.minimum(width, height).min() < 2.1
    assert (width < 4).sum() / len(gray) == pytest.approx(0.77, abs=0.12)


def test_large_scale_jitter_scales_pads_and_filters_as_detectron2_does():
    """It resizes with Pillow, and pads at the bottom and the right before it flips."""
    stripes = np.tile(np.uint8([[0], [200]]), (400, 60, 40, 1))  # of 60 by 80 pixels
    inputs = {"images": stripes, "segmentation_masks": np.ones((400, 60, 80), "uint8")}
    output = run(ka.recipes.large_scale_jitter(80), inputs)
    images, masks = output["images"][..., 0], output["segmentation_masks"]
    assert set(np.unique(masks)) == {1, 255} and (images[masks == 255] == 128).all()
    heights = (masks == 1).any(2).sum(1)
    scales = heights[heights < 80] / 60  # the others are cropped
    assert len(scales) / 400 == pytest.approx((80 / 60 - 0.1) / 1.9, abs=0.07)
    check_uniform(scales, 0.1, 80 / 60)
    for row in np.nonzero(heights < 20)[0]:  # unfiltered, the stripes would stay at full strength
        assert np.abs(images[row][masks[row] == 1] - 100).max() < 25


def test_large_scale_jitter_takes_boxes_from_masks():
    inputs = photos_with_boxes(50, 60, 80, [[0, 0, 80, 60]])
    inputs["instance_masks"] = np.zeros((50, 1, 60, 80), "uint8")
    inputs["instance_masks"][..., 5:25, 10:30] = 1
    output = run(ka.recipes.large_scale_jitter(64), inputs)
    found, masks = output["bounding_boxes"], output["instance_masks"][:, 0]
    is_kept = found["labels"][:, 0] == 0
    assert 0 < is_kept.sum() < 50 and (is_kept == masks.any((1, 2))).all()
    for box, mask in zip(found["boxes"][is_kept, 0], masks[is_kept], strict=True):
        close(box, np.array(Image.fromarray(mask).getbbox()))


@pytest.mark.parametrize(
    ("dtype", "value_range", "most"),
    [("uint8", None, 255), ("uint16", None, 65535), ("float32", (0, 1), 1)],
)
def test_the_presets_pad_with_the_same_gray_in_any_range(dtype, value_range, most, route):
    images = np.zeros((1, 4, 16, 3), dtype)
    yolo = run(ka.recipes.yolo(16, value_range=value_range), images, training=False)
    jitter = run(ka.recipes.large_scale_jitter(16, value_range=value_range), images, training=False)
    close(np.array([yolo.max(), jitter.max() / most]), np.array([114, 128]) / 255, 1e-6)
    with pytest.raises(ValueError, match="needs the value range"):
        ka.recipes.large_scale_jitter(16)(images.astype("float32"))


def test_large_scale_jitter_ignores_the_padding_only_in_masks_of_classes():
    ones = np.ones((1, 4, 16, 2), "uint8")
    augment = ka.recipes.large_scale_jitter(16, targets={"valid": "mask"})
    ids = ones[..., 0]
    for masks, fill in ((ids, 255), (ones, 0), (ids > 0, 0), (np.float32(ids), 0)):
        inputs = {"images": ones, "segmentation_masks": masks, "valid": ids}
        output = run(augment, inputs, training=False)
        assert set(np.unique(output["segmentation_masks"])) == {1, fill}
        assert set(np.unique(output["valid"])) == {0, 1}
