"""Tiles give what the whole image gives, in little memory."""

import tracemalloc

import keras
import numpy as np
import pytest
from keras import layers, ops
from PIL import Image

import keras_augment as ka
from tests.helpers import close, noise
from tests.predicting.networks import (
    Subclassed,
    called,
    classified,
    convolved,
    floats,
    mean_over_symmetries,
    model_of,
)

every_backend = pytest.mark.every_backend


def squaring(shape=(None, None, None)):
    return model_of(lambda x: x * x, shape)


@every_backend
def test_a_model_of_single_pixels_gives_what_it_gives_on_the_whole_image():
    model = squaring()
    for shape in [(1, 1), (5, 40), (16, 12), (17, 13), (45, 31)]:
        for overlap in (None, 0, 5, (15, 11)):
            image = floats(*shape, 3)
            found = ka.predict_tiled(model, image, size=(16, 12), overlap=overlap, batch_size=5)
            assert found.dtype == "float32"
            close(found, image**2, 1e-5)


@every_backend
@pytest.mark.parametrize("height, width", [(48, 36), (41, 29), (5, 7)])
def test_strides_and_upscales_are_placed_exactly(height, width):
    def outputs(x):
        return {
            "strided": [x[:, ::2, ::2], x[:, 1::3, 1::3, 0]],
            "fine": layers.UpSampling2D(3)(x),
        }

    image = floats(height, width, 3)
    mirrored = np.pad(image, [(0, -height % 3), (0, -width % 3), (0, 0)], "symmetric")
    right = {
        "strided": [image[::2, ::2], mirrored[1::3, 1::3, 0]],
        "fine": image.repeat(3, 0).repeat(3, 1),
    }
    close(ka.predict_tiled(model_of(outputs, (18, 18, 3)), image, overlap=5), right, 1e-5)


def test_tiles_that_disagree_fade_into_each_other():
    model = model_of(lambda x: x * 0 + ops.min(x, (1, 2), keepdims=True), (32, 32, 1))
    y, x = np.mgrid[:80, :80].astype("float32")
    found = ka.predict_tiled(model, 10 * y + x, overlap=8)[..., 0]  # the tiles start at 0, 24, 48
    fade = np.sin((np.arange(8) + 0.5) * np.pi / 16) ** 2
    line = 24 * np.concatenate([[0] * 24, fade, [1] * 16, 1 + fade, [2] * 24])
    close(found, 10 * line[:, None] + line)


def test_the_overlap_hides_what_a_convolution_gets_wrong_at_a_tiles_edge():
    model, image = model_of(convolved), floats(70, 90, 3)
    whole = called(model, image[None])[0]
    errors = [abs(ka.predict_tiled(model, image, size=32, overlap=o) - whole) for o in (0, 16)]
    assert errors[1].max() < errors[0].max() / 100


def test_the_model_gets_one_shape_and_each_tile_once(monkeypatch):
    model, shapes = squaring(), []
    monkeypatch.setattr(model, "predict_on_batch", lambda x: shapes.append(x.shape) or x)
    ka.predict_tiled(model, floats(30, 30, 3), size=10, overlap=0, batch_size=4)
    assert shapes == [(4, 10, 10, 3)] * 3


def test_memory_is_the_output_and_a_batch(tmp_path):
    np.save(tmp_path / "a.npy", floats(1500, 1500))
    image, model = np.load(tmp_path / "a.npy", mmap_mode="r"), squaring((128, 128, 1))
    ka.predict_tiled(model, image[:9, :9], batch_size=4)  # which traces the model
    tracemalloc.start()
    try:
        found = ka.predict_tiled(model, image, batch_size=4)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.nbytes < peak < 1.15 * found.nbytes
    close(found[..., 0], image**2, 1e-5)


@every_backend
def test_forms_of_an_image():
    model, pixels = squaring(), noise(20, 30, 3)
    gray, palette = pixels[..., 0], Image.fromarray(pixels).quantize(8)
    for image, right in [
        (Image.fromarray(pixels), pixels),
        (Image.fromarray(gray), gray[..., None]),
        (palette, np.asarray(palette.convert("RGB"))),
        (gray.astype(">i2"), gray[..., None]),
        (pixels[::-1], pixels[::-1]),
        (ops.convert_to_tensor(pixels), pixels),
    ]:
        close(ka.predict_tiled(model, image, size=16), right**2.0, 0.05)


@every_backend
def test_a_training_pipeline_runs_at_inference():
    steps = [ka.RandomCrop(16, 16, padding=2), ka.RandomFlip(), ka.RandomRotation(degrees=20)]
    pipeline, image = ka.Pipeline([*steps, ka.Rescale(to=(0, 1))]), noise(40, 27, 3)
    found = ka.predict_tiled(squaring((16, 16, 3)), image, pipeline=pipeline)
    close(found, (image / 255) ** 2, 1e-5)


def test_the_recipe_for_segmentation_works_on_tiles_of_its_size():
    image = noise(40, 27, 3)
    found = ka.predict_tiled(squaring(), image, size=16, pipeline=ka.recipes.segmentation(16))
    close(found, image**2.0, 0.05)


def test_a_pipeline_may_resize_the_tiles():
    image = floats(40, 28, 3)
    found = ka.predict_tiled(squaring(), image, size=16, overlap=3, pipeline=ka.Resize(8, 8))
    close(found, image.reshape(20, 2, 14, 2, 3).mean((1, 3)) ** 2, 1e-5)


@every_backend
def test_channels_first():
    model = model_of(lambda x: [x[:, :2, ::2, ::2], x[:, 0]], (3, 16, 12))
    pixels = noise(30, 21, 3)
    first, stated = pixels.transpose(2, 0, 1), {"data_format": "channels_first"}
    right = [first[:2, ::2, ::2], first[0]]
    close(ka.predict_tiled(model, first, **stated), right)
    close(ka.predict_tiled(model, Image.fromarray(pixels), **stated), right)
    close(ka.predict_tiled(model, first, pipeline=ka.Pipeline([], **stated)), right)
    to_first = ka.Pipeline([], output_format="channels_first")
    close(ka.predict_tiled(model, pixels, pipeline=to_first), right)
    close(ka.predict_tiled(ka.TTAModel(squaring((3, 16, 12)), **stated), first), first**2.0, 0.05)


@every_backend
def test_a_tta_model_and_a_subclassed_one():
    model, image = model_of(convolved, (8, 8, 3)), floats(8, 16, 3)
    right = np.hstack(mean_over_symmetries(model, np.stack(np.hsplit(image, 2))))
    close(ka.predict_tiled(ka.TTAModel(model), image, overlap=0), right, 1e-5)
    model = Subclassed()
    found = ka.predict_tiled(model, image, size=8, overlap=0)
    close(found, np.hstack(called(model, np.stack(np.hsplit(image, 2)))), 1e-5)


@pytest.mark.parametrize(
    "function, message",
    [
        (classified, r"shape \(8, 3\) and dtype float32 has no height and width"),
        (layers.GlobalMaxPooling2D(keepdims=True), "has no height and width"),
        (lambda x: ops.argmax(x, -1), "holds ids"),
        (lambda x: {"scores": x, "boxes": x}, "'boxes' of shape"),
        (lambda x: x[:, :4, :4, 0], "is no map"),
        (lambda x: x[:, 1:-1, 1:-1], "14x14 pixels for a tile of 16x16"),
        (layers.Resizing(24, 24), "24x24 pixels for a tile of 16x16"),
        (ka.CenterCrop(8, 8), "would cut, pad or shift"),  # which looks like a stride of 2
    ],
)
def test_outputs_that_cannot_be_placed_are_refused(function, message):
    with pytest.raises(ValueError, match=message):
        ka.predict_tiled(model_of(function, (16, 16, 3)), floats(20, 20, 3))


@pytest.mark.parametrize(
    "options, message",
    [
        (lambda: {"pipeline": ka.RandomCrop(8, 8, name="crop")}, "'crop' would cut, pad or shift"),
        (lambda: {"pipeline": ka.RandomResizedCrop(16, 16)}, "center_fraction=1"),
        (lambda: {"pipeline": ka.Letterbox(16, 32)}, "would cut"),
        (lambda: {"pipeline": ka.Pipeline([ka.CenterCrop(8, 8), ka.CenterCrop(16, 16)])}, "cut"),
        (lambda: {"pipeline": keras.layers.Rescaling(2)}, "`pipeline` must be"),
        (lambda: {"pipeline": ka.Pipeline([]), "data_format": "channels_first"}, "the pipeline's"),
        (lambda: {"size": None}, "no fixed input size"),
        (lambda: {"size": 0}, "`size` must be"),
        (lambda: {"overlap": 16}, "less than the tiles' size"),
        (lambda: {"overlap": 0.25}, "`overlap` must be an integer"),
        (lambda: {"batch_size": 0}, "`batch_size` must be"),
        (lambda: {"image": floats(1, 20, 20, 3)}, "must be one image"),
        (lambda: {"image": floats(0, 20, 3)}, "must be one image"),
        (lambda: {"image": "photo.png"}, "must be one image"),
        (lambda: {"image": floats(3, 20, 20)}, "Pass data_format='channels_first'"),
        (lambda: {"image": floats(20, 20)}, r"come in batches of \(8, 16, 16, 1\)"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    options = {"image": floats(20, 20, 3), "size": 16} | options()
    with pytest.raises(ValueError, match=message):
        ka.predict_tiled(squaring((None, None, 3)), **options)
