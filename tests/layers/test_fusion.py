"""Fusion changes speed, not meaning."""

import numpy as np
import pytest
from scipy import ndimage

import keras_augment as ka
from tests.helpers import BACKEND, close, equal, noise, run, smooth
from tests.layers.chains import SCALING, TURNING, chains, on_both_routes, pipeline, whole_pixel
from tests.routes import on_numpy


@on_both_routes(chains(whole_pixel(("constant", "reflect", "edge", "wrap"))), examples=40)
def test_whole_pixel_chains_are_bit_identical(route, chain, key):
    inputs = {"images": noise(3, 17, 23, 3), "segmentation_masks": noise(3, 17, 23)}
    options = {"output_dtype": "input", "mask_fill_value": 255}
    fused = run(pipeline(chain, **options), inputs, key)
    assert fused["images"].dtype == "uint8"
    equal(fused, run(pipeline(chain, fuse=False, **options), inputs, key))


@on_both_routes(chains(whole_pixel(), SCALING, TURNING, longest=3), examples=30)
def test_interpolated_chains_differ_only_in_blur(route, chain, key):
    images = np.concatenate([smooth(3, 24, 30, 2), np.full((3, 24, 30, 1), 255, "uint8")], -1)
    inputs = {"images": images, "segmentation_masks": noise(3, 24, 30)}
    fused, apart = (run(pipeline(chain, fuse=fuse), inputs, key) for fuse in (True, False))
    equal(fused["segmentation_masks"], apart["segmentation_masks"])
    fused, apart = fused["images"], apart["images"]
    shown, filled = apart[..., 2] > 254.9, apart[..., 2] == 0
    inner = ndimage.binary_erosion(shown, np.ones((1, 3, 3)))
    close(fused[inner], apart[inner], 8)
    assert (fused[filled] < 64).all()
    assert (fused[shown, 2] > 191).all()


@pytest.mark.parametrize(
    "first",
    [
        lambda: ka.RandomCrop(8, 12, padding=(3, 1), fill_value=7),
        lambda: ka.RandomCrop(14, 16, padding=1),
        lambda: ka.CenterCrop(13, 8),
        lambda: ka.Crop(8, 12, top=5, left=2),
        lambda: ka.Pad(((0, 3), (2, 1))),
        lambda: ka.Pad(to=15, anchor="top_left"),
    ],
)
def test_windows_that_the_kernel_copies_equal_gathered_ones(first, request):
    def augment():
        layers = [first(), ka.RandomFlip(), ka.RandomCrop(8, 7)]
        inputs = {"images": noise(64, 9, 11, 3), "segmentation_masks": noise(64, 9, 11)}
        return run(ka.Pipeline(layers, mask_fill_value=255), inputs)

    copied = augment()
    request.getfixturevalue("uncompiled")
    equal(copied, augment())


def test_what_a_crop_cut_off_does_not_come_back():
    images = np.full((1, 30, 30, 1), 255, "uint8")
    images[:, 10:20, 10:20] = 100
    output = run(ka.Pipeline([ka.CenterCrop(10, 10), ka.RandomRotation(degrees=(45, 45))]), images)
    assert output.max() == pytest.approx(100)
    assert output[0, 0, 0, 0] == 0


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.skipif(BACKEND == "torch", reason="it compiles nothing itself")
@pytest.mark.parametrize("count", [pytest.param(7, marks=pytest.mark.oldest), 12])
def test_large_images_run_in_chunks_with_the_same_result(count, without_kernel):
    def augment():
        layers = [
            ka.RandomRotation(degrees=18),
            ka.RandomCrop(200, 210),
            ka.RandomFlip(),
            ka.RandomSaturation(scale=(0.5, 1.5)),
            ka.RandomHue(shift=0.1),
            ka.RandomContrast(scale=(0.5, 1.5)),
            ka.RandomInpaintMask(area=0.1),
            ka.PerImageStandardization(),
        ]
        return run(ka.Pipeline(layers), smooth(count, 256, 256), 3)

    compiled = augment()
    with on_numpy():
        close(compiled, augment(), 1e-3)


def test_summary_shows_shapes_ranges_and_what_is_fused():
    layers = [
        ka.RandomRotation(degrees=10, p=0.5, name="turn"),
        ka.Pipeline([ka.RandomCrop(24, 20, name="crop")]),
        ka.Resize(12, 10, interpolation="area", name="shrink"),
        ka.RandomFlip(name="flip"),
        ka.Rescale(to=(-1, 1), name="scale"),
        ka.PerImageStandardization(name="level"),
    ]
    printed = []
    ka.Pipeline(layers, value_range=(0, 255)).summary((32, 32, 3), print_fn=printed.append)
    assert [" ".join(line.split()) for line in printed[0].splitlines()[2:]] == [
        "input 32x32x3 (0, 255)",
        "turn (RandomRotation, p=0.5) 32x32x3 (0, 255) native warp 1: bilinear, 2 layers fused",
        "crop (RandomCrop) 24x20x3 (0, 255) native warp 1: bilinear, 2 layers fused",
        "shrink (Resize) 12x10x3 (0, 255) native warp 2: area, 2 layers fused",
        "flip (RandomFlip, p=0.5) 12x10x3 (0, 255) native warp 2: area, 2 layers fused",
        "scale (Rescale) 12x10x3 (-1, 1) native",
        "level (PerImageStandardization) 12x10x3 no fixed range native",
    ]
