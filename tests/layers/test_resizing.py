"""Bicubic, letterboxes and scale jitter against Pillow and OpenCV, and resizing in exports."""

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from tests.helpers import (
    BACKEND,
    close,
    drawn,
    each,
    equal,
    needs_open_sizes_in_onnx,
    noise,
    run,
    smooth,
)

PILLOWS = {"interpolation": "bicubic", "antialias": True}
STARK = noise(2, 37, 50, 3) // 128 * 255  # on which a cubic overshoots most
ROUNDINGS = 1.2  # Pillow rounds after each axis, and the second weighs the first's errors


def by_pillow(image, height, width):
    return Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC)


def by_opencv(image, height, width):
    return cv2.resize(np.float32(image), (int(width), int(height)))


@pytest.mark.every_backend
@pytest.mark.parametrize("size", [(11, 20), (80, 71), (37, 9)])
def test_antialiased_bicubic_is_pillows(size, route):
    right = each(lambda image: by_pillow(image, *size), STARK)
    close(run(ka.Resize(*size, **PILLOWS), STARK), right, ROUNDINGS)


def test_a_bicubic_crop_is_pillows_crop_and_then_its_resize(route):
    output, at = drawn(ka.RandomResizedCrop(12, 16, **PILLOWS), STARK)
    for n, image in enumerate(STARK):
        top, left, height, width = (int(at[name][n]) for name in ("top", "left", "height", "width"))
        right = by_pillow(image[top : top + height, left : left + width], 12, 16)
        close(output[n], np.asarray(right), ROUNDINGS)


@pytest.mark.every_backend
def test_plain_bicubic_is_tensorflows_and_is_clipped_only_to_a_known_range(many_shapes):
    images = np.float32(STARK[:, :16, :20])
    output = run(ka.Resize(32, 10, interpolation="bicubic"), images)
    close(output, tf.image.resize(images, (32, 10), "bicubic").numpy(), 0.01)
    assert output.min() < -10 and output.max() > 265


@pytest.mark.every_backend
def test_a_map_never_overshoots(route):
    inputs = {"images": STARK, "depth": np.float32(STARK[..., :1])}
    output = run(ka.Resize(20, 60, targets={"depth": "map"}, **PILLOWS), inputs)["depth"]
    close(output, tf.image.resize(inputs["depth"], (20, 60), antialias=True).numpy(), 0.01)


def test_longer_sides_and_multiples(route):
    images = smooth(1, 30, 50)
    close(
        run(ka.Resize(longer_side=21, antialias=False), images)[0],
        by_opencv(images[0], 13, 21),
        0.01,
    )
    assert ka.Resize(longer_side=4).compute_output_shape((1, 1, 90, 3)) == (1, 1, 4, 3)
    padded = run(ka.Pad(multiple=(3, 16), anchor="top_left", fill_value=9), images)
    equal(padded, np.pad(images, [(0, 0), (0, 0), (0, 14), (0, 0)], constant_values=9))
    equal(run(ka.Pad(multiple=7), images), np.pad(images, [(0, 0), (2, 3), (3, 3), (0, 0)]))


def test_a_letterbox_is_opencvs_resize_and_border_with_the_targets_in_step(route):
    images, boxes = smooth(1, 30, 50), np.float32([[[25, 15, 10, 6]]])
    inputs = {
        "images": images,
        "segmentation_masks": np.ones((1, 30, 50, 1), "uint8"),
        "bounding_boxes": {"boxes": boxes, "labels": np.int32([[3]])},
    }
    layer = ka.Letterbox(
        25, 20, antialias=False, fill_value=114, mask_fill_value=255, box_format="center_xywh"
    )
    output, small = run(layer, inputs), by_opencv(images[0], 12, 20)
    right = cv2.copyMakeBorder(small, 6, 7, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    close(output["images"][0], right, 0.01)
    assert output["segmentation_masks"][0, :, 0, 0].tolist() == [255] * 6 + [1] * 12 + [255] * 7
    close(output["bounding_boxes"]["boxes"], np.array([[[10, 12, 4, 2.4]]]))
    corner = run(ka.Letterbox(25, 20, anchor="top_left", **PILLOWS), images)[0]
    close(corner, np.pad(by_pillow(images[0], 12, 20), [(0, 13), (0, 0), (0, 0)]), ROUNDINGS)


@pytest.mark.parametrize("fuse", [True, False])
def test_scale_jitter_is_a_resize_and_then_a_crop_or_a_pad(fuse, route):
    images, layer = (
        smooth(12, 30, 50),
        ka.RandomScaleJitter(20, 24, antialias=False, fill_value=5, name="jitter"),
    )
    augment = ka.Pipeline([layer], fuse=fuse)
    at = {n: np.int32(v) for n, v in augment.parameters(images, key=0)["jitter"].items()}
    for n, output in enumerate(run(augment, images)):
        scaled = by_opencv(images[n], at["height"][n], at["width"][n])
        padded = np.pad(scaled, [(0, 20), (0, 24), (0, 0)], constant_values=5)
        close(output, padded[at["top"][n] :, at["left"][n] :][:20, :24], 0.02)
    assert np.abs(at["height"] - 0.6 * at["width"]).max() < 1
    assert 2 <= at["width"].min() < 20 and 30 < at["width"].max() <= 48 and at["left"].any()
    assert (at["left"] <= np.maximum(at["width"] - 24, 0)).all()
    resting = ka.Letterbox(20, 24, anchor="top_left", antialias=False, fill_value=5)
    close(run(augment, images, training=False), run(resting, images))


def exported(model, folder, images):
    """The names of an export's operations, and its result."""
    if BACKEND == "torch":
        import onnx
        import onnxruntime

        model(images)
        signature = [keras.InputSpec("uint8", model.input_shape)]
        model.export(folder / "a.onnx", "onnx", verbose=False, input_signature=signature)
        session = onnxruntime.InferenceSession(folder / "a.onnx")
        names = [node.op_type for node in onnx.load(folder / "a.onnx").graph.node]
        return names, session.run(None, {session.get_inputs()[0].name: images})[0]
    model.export(folder / "served", verbose=False)
    served = tf.saved_model.load(folder / "served")
    graph = served.signatures["serve"].graph.as_graph_def()
    names = [node.op for function in graph.library.function for node in function.node_def]
    return names, served.serve(images)


# torch's tracer hides the size, so there a default resize has to be ready to filter.
PLAIN = {"antialias": False} if BACKEND == "torch" else {}
EXPORTS = {
    "imagenet": (lambda: ka.recipes.imagenet(16, **PLAIN), (37, 50)),
    "bicubic": (lambda: ka.recipes.imagenet(16, **PILLOWS), (37, 50)),
    "any size": (lambda: ka.Resize(20, 24, antialias=False), (None, None)),
    "crop": (
        lambda: ka.Pipeline([ka.Resize(shorter_side=20, **PLAIN), ka.CenterCrop(16, 16)]),
        (37, 50),
    ),
}


@pytest.mark.every_backend
@pytest.mark.oldest
@pytest.mark.slow(quick_cases=1)
@pytest.mark.skipif(BACKEND == "jax", reason="XLA has no operation for resizing")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", EXPORTS)
@needs_open_sizes_in_onnx
def test_an_export_resizes_with_the_runtimes_own_operation(case, tmp_path):
    make, size = EXPORTS[case]
    model = keras.Sequential([keras.Input((*size, 3), dtype="uint8"), make()])
    names, output = exported(model, tmp_path, STARK)
    assert {"Resize", "ResizeBilinear", "ScaleAndTranslate"} & set(names)
    # torch's tracer hides the size, so there a centre crop has to be ready to pad.
    gathers = sum(name in ("GatherV2", "GatherElements", "GatherND") for name in names)
    assert gathers == (2 if (case, BACKEND) == ("crop", "torch") else 0)
    close(np.asarray(output), run(make(), STARK, training=False), 0.01)


@pytest.mark.every_backend
@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "jax", reason="its exports need the sizes, for the filter's length")
@pytest.mark.filterwarnings("ignore")
@needs_open_sizes_in_onnx
def test_an_export_for_any_size_filters_what_shrinks_much(tmp_path):
    model = keras.Sequential([keras.Input((None, None, 3), dtype="uint8"), ka.Resize(12, 16)])
    for number, images in enumerate((STARK, STARK[:, :20, :30])):
        (tmp_path / str(number)).mkdir()
        output = exported(model, tmp_path / str(number), images)[1]
        close(np.asarray(output), tf.image.resize(images, (12, 16), antialias=not number), 0.01)
