"""Both forms of mosaic, held to ones that are made by hand."""

import keras
import numpy as np
import pytest
from PIL import Image

import keras_augment as ka
from tests.helpers import close, drawn, equal, noise, numpy, run
from tests.layers.test_objects import check_in_step, scene, shapes_are_foreseen

pytestmark = pytest.mark.usefixtures("many_shapes")


def by_hand(images, x, y, side, fill):
    """Four images meet at a point of a canvas, which has a margin for what sticks out."""
    canvas = np.full((4 * side, 4 * side, *images[0].shape[2:]), fill, images[0].dtype)
    for number, image in enumerate(images):
        top = side + y - (number < 2) * image.shape[0]
        left = side + x - (number % 2 == 0) * image.shape[1]
        canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    return canvas[side:-side, side:-side]


@pytest.mark.every_backend
@pytest.mark.parametrize(("dtype", "mask_dtype"), [("uint8", "uint8"), ("float32", "int64")])
def test_unshrunk_images_meet_without_their_padding(route, dtype, mask_dtype):
    images = noise(5, 25, 40, 3).astype(dtype)
    inputs = {"images": images, "segmentation_masks": images[..., 0].astype(mask_dtype)}
    mosaic = ka.Mosaic(shrink=False, fill_value=(9, 8, 7), p=0.7, name="mosaic")
    augment = ka.Pipeline([ka.Letterbox(40, 40), mosaic], mask_fill_value=255)
    output, at = run(augment, inputs, 2), numpy(augment.parameters(inputs, key=2)["mosaic"])
    assert 0 < at["applied"].sum() < 5
    plain = run(augment, inputs, training=False)
    equal(plain["images"][:, 27:52, 20:60], images)
    for row in range(5):
        for key, fill in (("images", (9, 8, 7)), ("segmentation_masks", 255)):
            point = int(at["center_x"][row]), int(at["center_y"][row])
            right = by_hand(np.roll(inputs[key], -row, 0)[:4], *point, 40, fill)
            equal(output[key][row], right if at["applied"][row] else plain[key][row])


@pytest.mark.every_backend
def test_all_targets_stay_in_step_on_the_canvas_and_after_it(route):
    inputs = scene()
    layers = [ka.Pad(4), ka.Mosaic(shrink=False, p=0.8), ka.RandomFlip(), ka.CenterCrop(48, 56)]
    output = run(augment := ka.Pipeline(layers), inputs)
    check_in_step(output, 0.01)
    assert (output["bounding_boxes"]["labels"] > 0).sum() > 12
    assert shapes_are_foreseen(augment, inputs, output)


def test_labels_are_weighted_by_what_each_image_covers(route):
    images = np.arange(1, 5, dtype="uint8")[:, None, None, None] * np.ones((4, 10, 20, 1), "uint8")
    inputs = {"images": images, "labels": np.arange(4)}
    output = run(ka.Mosaic(shrink=False, num_classes=4), inputs)
    areas = np.stack([np.bincount(np.int32(each).ravel())[1:] for each in output["images"]])
    close(output["labels"], areas / areas.sum(1, keepdims=True))


def test_a_tile_that_shrinks_by_more_than_two_is_filtered_unless_it_was_stored_without(route):
    inputs = {"images": noise(4, 64, 64, 3), "labels": np.eye(4, dtype="float32")}
    layer = ka.Mosaic(center=0.25)
    right = Image.fromarray(inputs["images"][0]).resize((16, 16), Image.Resampling.BILINEAR)
    close(run(layer, inputs)["images"][0, :16, :16], np.asarray(right), 1.01)
    config = keras.saving.serialize_keras_object(layer)
    del config["config"]["antialias"]
    plain = run(keras.saving.deserialize_keras_object(config), inputs)["images"][0, :16, :16]
    close(plain, inputs["images"][0].reshape(16, 4, 16, 4, 3)[:, 1:3, :, 1:3].mean((1, 3)))


def test_tiles_without_pixels_are_passed_over(route):
    inputs = {"images": noise(4, 3, 2, 3), "labels": np.eye(4, dtype="float32")}
    output, at = drawn(ka.Mosaic(center=0.05), inputs)
    assert not at["center_x"].any() and not at["center_y"].any()
    close(output, {key: np.roll(array, -3, 0) for key, array in inputs.items()})
