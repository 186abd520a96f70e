"""The policies against Pillow's version of each operation."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage, stats

import keras_augment as ka
from keras_augment.engine.geometry import sampling
from keras_augment.layers.operations import ALL, GEOMETRIC
from tests.helpers import close, drawn, run, smooth
from tests.layers.test_targets import check_box_holds_rectangle, scene

pytestmark = pytest.mark.usefixtures("many_shapes")

IMAGES = smooth(120, 36, 44) // 2 + 60
# degrees, shear, shift in pixels along x and y, enhancement, and bits at magnitudes 0 and 1
RAND = (30, 0.3, (44 * 150 / 331, 36 * 150 / 331), 0.9, (8, 4))
WIDE = (135, 0.99, (32, 32), 0.99, (8, 2))
MIX = (30, 0.3, (44 / 3, 36 / 3), 0.9, (4, 0))


def operation(pixels, name, amount, limits):
    degrees, shear, shift, enhancement, (most, fewest) = limits
    amount = float(amount)
    if name == "rotate":
        return ndimage.rotate(
            pixels / 1.0, amount * degrees, reshape=False, order=1, mode="grid-constant"
        )
    if name in GEOMETRIC:
        axis, matrix, move = "yx".index(name[-1]), np.eye(3), np.zeros(3)
        if name.startswith("shear"):
            matrix[axis, 1 - axis] = -amount * shear
        else:
            move[axis] = round(amount * shift[1 - axis])
        centre = np.array([17.5, 21.5, 0])
        offset = centre - matrix @ centre - move
        return ndimage.affine_transform(pixels / 1.0, matrix, offset, order=1, mode="grid-constant")
    if name == "solarize":
        return np.where(pixels >= 255 * (1 - abs(amount)), 255 - pixels, pixels)
    image = Image.fromarray((pixels + 0.5).astype("uint8"))
    if name == "posterize":
        whole = int if limits is MIX else round  # as the code of each one's authors does
        return np.asarray(ImageOps.posterize(image, most - whole(abs(amount) * (most - fewest))))
    if name in ("autocontrast", "equalize"):
        return np.asarray(getattr(ImageOps, name)(image))
    if name == "identity":
        return pixels
    return np.asarray(getattr(ImageEnhance, name.title())(image).enhance(1 + amount * enhancement))


def chain(image, names, operations, magnitudes, limits):
    for number, magnitude in zip(operations, magnitudes, strict=True):
        image = operation(image, names[number], magnitude, limits) if number >= 0 else image
    return image


@pytest.mark.parametrize(
    ("make", "limits"),
    [(lambda: ka.RandAugment(num_operations=1, magnitude=(0, 1)), RAND), (ka.TrivialAugment, WIDE)],
)
def test_each_operation(make, limits, route):
    output, params = drawn(make(), IMAGES)
    assert set(params["operations"][:, 0]) == set(range(14))
    assert 0.3 < (params["magnitudes"] < 0).mean() < 0.7
    for row, image in enumerate(IMAGES):
        expected = chain(image, ALL, params["operations"][row], params["magnitudes"][row], limits)
        close(output[row], expected, 1.51)  # Pillow rounds twice


def test_rand_augment_runs_its_operations_in_order(route):
    names = ["rotate", "translate_x", "brightness", "solarize"]
    output, params = drawn(ka.RandAugment(operations=names, magnitude=0.5), IMAGES[:40])
    rows = zip(IMAGES, params["operations"], params["magnitudes"], strict=False)
    expected = np.stack([chain(image, names, *draws, RAND) for image, *draws in rows])
    assert (np.abs(output - expected) > 1.51).mean((1, 2, 3)).max() < 0.02  # at the threshold
    assert len(np.unique(params["operations"], axis=0)) > 12


def test_aug_mix_follows_the_paper(route):
    names = ["rotate", "shear_y", "translate_y", "posterize"]
    output, params = drawn(ka.AugMix(operations=names), IMAGES[:60])
    for row, image in enumerate(IMAGES[:6]):
        draws = zip(params["operations"][row], params["magnitudes"][row], strict=True)
        copies = np.stack([chain(image, names, *each, MIX) for each in draws], -1)
        own = params["weight"][row]
        expected = own * image + (1 - own) * (copies @ params["chain_weights"][row])
        assert np.abs(output[row] - expected).mean() < 0.1
    assert stats.kstest(params["chain_weights"][:, 0], "beta", (1, 2)).pvalue > 0.001
    assert set((params["operations"] >= 0).sum(2).ravel()) == {1, 2, 3}


def test_aug_mix_keeps_three_bits_in_a_sixth_of_its_draws(route):
    ramp = np.tile(np.arange(256, dtype="uint8")[:, None], (3000, 1, 1, 1))
    output, params = drawn(ka.AugMix(operations=["posterize"], num_chains=1, depth=1), ramp)
    lost, share = 255 - output[:, 0, 255, 0], 1 - params["weight"]
    steps = np.round(lost[share > 0.01] / share[share > 0.01])
    assert set(steps) == {15, 31} and (steps == 31).mean() == pytest.approx(0.05 / 0.29, abs=0.02)


def as_in_timm(pixels, name, amount):
    """The operations that timm calls increasing, by the calls of Pillow that it makes."""
    image, (height, width), size = Image.fromarray(pixels), pixels.shape[:2], abs(amount)
    matrices = {
        "shear_x": (1, -0.3 * amount, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, -0.3 * amount, 1, 0),
        "translate_x": (1, 0, -round(0.45 * amount * width), 0, 1, 0),
        "translate_y": (1, 0, 0, 0, 1, -round(0.45 * amount * height)),
    }
    if name in matrices:
        return image.transform(image.size, Image.AFFINE, matrices[name], Image.BILINEAR)
    if name == "rotate":
        return image.rotate(30 * amount, Image.BILINEAR)
    if name == "posterize":
        return pixels & (0xFF00 >> 4 - int(4 * size)) % 256
    if name == "solarize":
        return ImageOps.solarize(image, 256 - int(256 * size))
    if name == "solarize_add":
        return np.where(pixels < 128, pixels + int(110 * size), pixels)
    return ImageOps.invert(image) if name == "invert" else operation(pixels, name, amount, RAND)


def test_each_of_timms_operations(route):
    layer = ka.RandAugment(num_operations=1, magnitude=(0, 1), variant="timm")
    output, params = drawn(layer, IMAGES)
    assert set(params["operations"][:, 0]) == set(range(15))
    for image, found, (number,), (amount,) in zip(
        IMAGES, output, *map(params.get, ("operations", "magnitudes")), strict=True
    ):
        name = layer.operations[number]
        wrong = np.abs(found - np.asarray(as_in_timm(image, name, float(amount)))) > 1.51
        # Pillow's border is hard, and a threshold may differ by a level.
        assert wrong.mean() <= (0.12 if name in GEOMETRIC[:3] else 0.05 * (name == "solarize")), (
            name
        )


def test_a_round_resamples_once_whatever_is_on_offer(monkeypatch, without_kernel):
    calls, sample = [], sampling.sample
    monkeypatch.setattr(sampling, "sample", lambda *a, **k: calls.append(1) or sample(*a, **k))
    run(ka.Pipeline([ka.RandomCrop(8, 8), ka.RandAugment(operations=GEOMETRIC)]), IMAGES[:2])
    assert len(calls) == 1


def test_targets_stay_right_or_the_layer_raises():
    layer = ka.RandAugment(operations=GEOMETRIC, magnitude=0.5)
    output = run(layer, scene())
    check_box_holds_rectangle(output)
    assert ((output["segmentation_masks"] == 7) == (output["images"][..., 0] > 0.5)).mean() > 0.98
    with pytest.raises(ValueError, match="cannot keep 'bounding_boxes' right"):
        ka.AugMix(value_range=(0, 255))(scene())
