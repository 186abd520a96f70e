import numpy as np
import pytest
from scipy import stats

import keras_augment as ka
from tests.helpers import close, equal, noise, numpy, run

pytestmark = pytest.mark.every_backend

IMAGES = noise(600, 4, 4, 3)
FLOATS = IMAGES.astype("float32")


def brighten():
    return ka.RandomBrightness(shift=(0.2, 0.2), clip=False)


@pytest.mark.parametrize("fuse", [True, False])
def test_one_of_picks_by_weight_for_each_image(fuse):
    options = [ka.RandomFlip(p=1), brighten(), ka.RandomQuarterTurn(turns=(1, 1)), ka.Pipeline([])]
    augment = ka.Pipeline([ka.OneOf(options, weights=[4, 3, 2, 1], name="one")], fuse=fuse)
    params = numpy(augment.parameters(IMAGES, key=2))
    index = params["one"]["index"]
    results = np.stack([FLOATS[:, :, ::-1], FLOATS + 51, np.rot90(FLOATS, axes=(1, 2)), FLOATS])
    close(run(augment, IMAGES, 2), results[index, np.arange(600)])
    assert stats.chisquare(np.bincount(index), [240, 180, 120, 60]).pvalue > 0.001
    equal(params[options[1].name]["applied"], index == 1)


def test_random_order_runs_every_layer_in_the_order_drawn():
    layers = [brighten(), ka.Normalize(mean=0, std=1), ka.RandomFlip(p=1)]
    with pytest.raises(ValueError, match="must keep the shape and the range"):
        ka.RandomOrder(layers)
    shift = ka.Pipeline([ka.Pad(((0, 0), (1, 0))), ka.Crop(4, 4)])
    augment = ka.Pipeline([ka.RandomOrder([layers[0], shift, layers[2]], name="all")])
    steps = [lambda x: x + 51, lambda x: np.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :4], np.fliplr]
    orders = numpy(augment.parameters(IMAGES, key=0))["all"]["order"]
    expected = [
        steps[c](steps[b](steps[a](x))) for x, (a, b, c) in zip(FLOATS, orders, strict=True)
    ]
    close(run(augment, IMAGES), np.stack(expected))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_skipped_pipeline_gives_its_inference_behaviour():
    inner = ka.Pipeline([ka.RandomCrop(2, 2), brighten(), ka.Rescale(to=(0, 1))], p=0.3, name="in")
    augment = ka.Pipeline([inner])
    applied = numpy(augment.parameters(IMAGES, key=0))["in"]["applied"]
    output = run(augment, IMAGES)
    assert applied.mean() == pytest.approx(0.3, abs=0.06)
    close(output[~applied], FLOATS[~applied, 1:3, 1:3] / 255)
    assert output[applied].min() >= 0.199
