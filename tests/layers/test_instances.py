"""Instance masks move with their boxes, and are dropped with them."""

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.helpers import equal, noise, run
from tests.layers.chains import SCALING, TURNING, chains, on_both_routes, pipeline, whole_pixel
from tests.layers.examples import EXPORTED, NEED_TARGETS, fitting, make

BOXES = np.float32([[2, 3, 9, 12], [14, 2, 22, 9], [0, 0, 0, 0]])


def scene(dtype="uint8"):
    masks = np.zeros((2, 3, 16, 24), dtype)
    for slot, (left, top, right, bottom) in enumerate(BOXES.astype(int)):
        masks[:, slot, top:bottom, left:right] = noise(2, bottom - top, right - left) > 60
    return {
        "images": noise(2, 16, 24, 3),
        "instance_masks": masks,
        "bounding_boxes": {"boxes": np.stack([BOXES] * 2), "labels": np.int32([[4, 7, -1]] * 2)},
    }


@on_both_routes(chains(whole_pixel(), SCALING, TURNING, longest=3), examples=10)
def test_each_moves_as_a_segmentation_mask_does(route, chain, key):
    inputs = scene()
    inputs["segmentation_masks"] = np.moveaxis(inputs["instance_masks"], 1, -1)
    output = run(pipeline(chain), inputs, key)
    kept = output["bounding_boxes"]["labels"][..., None, None] >= 0
    equal(output["instance_masks"], np.moveaxis(output["segmentation_masks"], -1, 1) * kept)


@pytest.mark.parametrize("name", sorted(set(EXPORTED) - {*NEED_TARGETS, "AugMix", "Views"}))
def test_no_layer_leaves_them_behind(name, in_worker):
    masks = np.moveaxis(fitting(name, np.moveaxis(scene()["instance_masks"], 1, -1)), -1, 1)
    inputs = {"images": fitting(name, scene()["images"]), "instance_masks": masks}
    output = run(make(name), inputs | {"segmentation_masks": np.moveaxis(masks, 1, -1)}, 3)
    equal(output["instance_masks"], np.moveaxis(output["segmentation_masks"], -1, 1))


@pytest.mark.every_backend
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_a_dropped_box_takes_its_mask_along_and_the_fill_is_empty(dtype, many_shapes):
    layers = [ka.Crop(16, 16), ka.Pad(2)]
    augment = ka.Pipeline(layers, min_box_visibility=0.5, mask_fill_value=255)
    output, right = run(augment, scene(dtype)), scene(dtype)["instance_masks"][..., :16]
    assert right[:, 1].any() and output["bounding_boxes"]["labels"][0].tolist() == [4, -1, -1]
    right[:, 1] = 0
    equal(output["instance_masks"], np.pad(right, [(0, 0), (0, 0), (2, 2), (2, 2)]))
    assert output["instance_masks"].dtype == dtype


@pytest.mark.slow
@pytest.mark.every_backend
def test_one_image_channels_first_a_model_and_inverting(many_shapes):
    masks, flip = scene()["instance_masks"], ka.RandomFlip(p=1, data_format="channels_first")
    one = {"images": noise(3, 16, 24), "instance_masks": masks[0]}
    equal(run(flip, one)["instance_masks"], masks[0, ..., ::-1])
    augment = ka.Pipeline([ka.RandomFlip(p=1), ka.Resize(32, 48)])
    symbolic = keras.tree.map_structure(lambda a: keras.Input(a.shape[1:], dtype=a.dtype), scene())
    assert augment(symbolic)["instance_masks"].shape == (None, 3, 32, 48)
    moved = {"instance_masks": run(augment, scene())["instance_masks"]}
    equal(augment.invert(moved, key=0, original_size=(16, 24))["instance_masks"], masks)


def test_what_cannot_keep_them_right_raises():
    alone = {"images": scene()["images"], "instance_masks": scene()["instance_masks"]}
    labelled = alone | {"labels": np.eye(2, dtype="float32")}
    for layer in (ka.CutMix(), ka.AugMix()):
        with pytest.raises(ValueError, match="cannot keep 'instance_masks' right"):
            layer(labelled)
    with pytest.raises(ValueError, match="copies of objects"):
        ka.RandomRotation(degrees=9, fill_mode="reflect")(alone)
    with pytest.raises(ValueError, match=r"must be \(2, 3, 16, 24\): one mask for each box slot"):
        ka.RandomFlip()(scene() | {"instance_masks": alone["instance_masks"][:, :2]})


@pytest.mark.every_backend
def test_a_key_of_that_name_keeps_its_meaning_if_it_is_declared_or_nothing_moves(many_shapes):
    planes = noise(2, 16, 24, 5)
    equal(run(ka.RandomInvert(), scene() | {"instance_masks": planes})["instance_masks"], planes)
    flip = ka.RandomFlip(p=1, targets={"instance_masks": "mask"})
    equal(run(flip, scene() | {"instance_masks": planes})["instance_masks"], planes[:, :, ::-1])
