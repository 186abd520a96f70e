"""Masks, boxes, keypoints and further keys stay in step with the images."""

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.data.files import pack
from tests.helpers import BACKEND, close, equal, noise, numpy, run
from tests.layers.chains import SCALING, TURNING, chains, on_both_routes, pipeline, whole_pixel
from tests.layers.examples import make

ANY_CHAIN = chains(whole_pixel(), SCALING, TURNING, longest=3)
HEIGHT, WIDTH, COUNT = 22, 30, 4
BOX = (11, 6, 20, 15)


def scene():
    """A rectangle in the first channel and in the mask, and the x and y of each pixel."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    inside = (x > BOX[0]) & (y > BOX[1]) & (x < BOX[2]) & (y < BOX[3])
    one = {
        "images": np.stack([inside, x, y, np.ones_like(x)], -1).astype("float32"),
        "segmentation_masks": np.where(inside, 7, 3).astype("uint8"),
        "bounding_boxes": {"boxes": np.float32([BOX, (0, 0, 0, 0)]), "labels": np.int32([5, -1])},
        "keypoints": np.float32([[14.5, 10.5, 1], [17, 12.25, 2]]),
    }
    return keras.tree.map_structure(lambda array: np.stack([array] * COUNT), one)


def run_on_scene(route, augment, key):
    """The kernel takes three channels of uint8 at most, so there they go one at a time."""
    if route != "kernel":
        return run(augment, scene(), key)
    planes = np.split((scene()["images"] * 2).astype("uint8"), 4, axis=-1)
    outputs = [run(augment, scene() | {"images": plane}, key) for plane in planes]
    return outputs[0] | {"images": np.concatenate([o["images"] for o in outputs], -1) / 2}


def painted_bounds(image):
    rows, columns = np.nonzero(image[..., 0] > 0.5)
    if len(rows):
        return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def check_box_holds_rectangle(output):
    boxes = output["bounding_boxes"]
    assert (boxes["labels"][:, 1] == -1).all()
    for image, box, label in zip(
        output["images"], boxes["boxes"][:, 0], boxes["labels"][:, 0], strict=True
    ):
        if (bounds := painted_bounds(image)) is not None:
            assert label == 5
            assert ((bounds - box) * [1, 1, -1, -1] > -0.75).all()


def check_keypoints_mark_their_pixels(output):
    """The image under a keypoint must show where the keypoint was."""
    from scipy import ndimage

    for image, points in zip(output["images"], output["keypoints"], strict=True):
        for (x, y, visible), was in zip(points, scene()["keypoints"][0], strict=True):
            assert visible in (0, was[2])
            at = [[y - 0.5], [x - 0.5]]
            under = [ndimage.map_coordinates(image[..., c], at, order=1)[0] for c in (1, 2, 3)]
            if visible and under[2] > 0.9999:
                close(np.array(under[:2]), was[:2], 0.5)


@on_both_routes(ANY_CHAIN, examples=30)
def test_targets_follow_any_chain(route, chain, key):
    output = run_on_scene(route, pipeline(chain, mask_fill_value=255), key)
    check_box_holds_rectangle(output)
    check_keypoints_mark_their_pixels(output)
    assert output["segmentation_masks"].dtype == "uint8"
    assert set(np.unique(output["segmentation_masks"])) <= {3, 7, 255}


@on_both_routes(chains(whole_pixel(), SCALING, longest=3), examples=30)
def test_boxes_are_tight_without_rotation(route, chain, key):
    output = run_on_scene(route, pipeline(chain), key)
    for image, box in zip(output["images"], output["bounding_boxes"]["boxes"][:, 0], strict=True):
        if (box[2:] - box[:2]).min() > 2:
            close(painted_bounds(image), box, 1)


@on_both_routes(ANY_CHAIN, examples=20)
def test_invert_returns_points(route, chain, key):
    augment, inputs = pipeline(chain), scene()
    moved = {"keypoints": run_on_scene(route, augment, key)["keypoints"]}
    back = numpy(augment.invert(moved, key=key, original_size=(HEIGHT, WIDTH)))
    close(back["keypoints"][..., :2], inputs["keypoints"][..., :2], 0.01)


@pytest.mark.parametrize(
    "name", ["RandomRipple", "RandomAffine", "RandomPerspective", "RandomElastic"]
)
def test_targets_follow_each_kind_of_warp(name, many_shapes):
    output = run(make(name), scene())
    check_box_holds_rectangle(output)
    check_keypoints_mark_their_pixels(output)
    assert (output["keypoints"][..., 2] > 0).all()
    agree = (output["segmentation_masks"] == 7) == (output["images"][..., 0] > 0.5)
    assert agree.mean() > 0.99


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.skipif(BACKEND == "jax", reason="inverting goes op by op, which is slow there")
def test_invert_returns_masks_scores_and_boxes(many_shapes):
    layers = [ka.RandomFlip("both"), ka.RandomCrop(24, 24), ka.Resize(48, 72)]
    augment, inputs = ka.Pipeline(layers, mask_fill_value=255, keypoint_pairs=[]), scene()
    output = run(augment, inputs, 1)
    names = ("segmentation_masks", "bounding_boxes")
    back = numpy(
        augment.invert({n: output[n] for n in names}, key=1, original_size=(HEIGHT, WIDTH))
    )
    close(back["bounding_boxes"], inputs["bounding_boxes"])
    seen = back["segmentation_masks"] != 255
    assert seen.mean() == pytest.approx(24 / 30)
    equal(back["segmentation_masks"][seen], inputs["segmentation_masks"][seen])
    scores = augment.invert({names[0]: output["images"]}, key=1, original_size=(HEIGHT, WIDTH))
    close(
        numpy(scores)[names[0]][:, 2:-2][seen[:, 2:-2]][:, 1:],
        inputs["images"][:, 2:-2][seen[:, 2:-2]][:, 1:],
        0.2,
    )


@pytest.mark.parametrize(
    ("box_format", "given", "expected"),
    [
        ("xyxy", (2, 1, 6, 4), (4, 1, 8, 4)),
        ("xywh", (2, 1, 4, 3), (4, 1, 4, 3)),
        ("yxyx", (1, 2, 4, 6), (1, 4, 4, 8)),
        ("rel_xyxy", (0.2, 0.125, 0.6, 0.5), (0.4, 0.25, 0.8, 1)),
        ("rel_xywh", (0.2, 0.125, 0.4, 0.375), (0.4, 0.25, 0.4, 0.75)),
        ("rel_yxyx", (0.125, 0.2, 0.5, 0.6), (0.25, 0.4, 1, 0.8)),
    ],
)
def test_box_formats(route, box_format, given, expected):
    augment = ka.Pipeline([ka.RandomFlip(p=1), ka.Crop(4, 10)], box_format=box_format)
    boxes = {"boxes": np.float32([given]), "labels": np.int32([0])}
    output = run(augment, {"images": noise(8, 10, 3), "bounding_boxes": boxes})
    close(output["bounding_boxes"]["boxes"], np.float32([expected]))


def test_boxes_are_clipped_and_dropped_by_their_visible_share(route):
    boxes = np.float32([[[0, 0, 4, 4], [4, 0, 12, 4], [7, 0, 12, 4], [9, 0, 12, 4]]])
    inputs = {
        "images": noise(1, 8, 12, 3),
        "bounding_boxes": {"boxes": boxes, "labels": [[0, 1, 2, 3]]},
    }
    output = run(ka.Crop(8, 8, min_box_visibility=0.5), inputs)["bounding_boxes"]
    equal(output["labels"], np.array([[0, 1, -1, -1]]))
    close(output["boxes"], np.float32([[[0, 0, 4, 4], [4, 0, 8, 4], [0] * 4, [0] * 4]]))
    equal(run(ka.Crop(8, 8), inputs)["bounding_boxes"]["labels"], np.array([[0, 1, 2, -1]]))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (lambda: [ka.RandomFlip(p=1)], [[2, 3, 2], [9, 2, 1], [5, 7, 0]]),
        (lambda: [ka.RandomFlip("both", p=1)], [[9, 6, 1], [2, 5, 2], [5, 1, 0]]),
        (lambda: [ka.Crop(8, 6)], [[1, 2, 1], [8, 3, 0], [5, 7, 0]]),
    ],
)
def test_keypoints_swap_in_a_mirror_and_hide_outside(route, layers, expected):
    inputs = {"images": noise(8, 10, 3), "keypoints": np.float32([[1, 2, 1], [8, 3, 2], [5, 7, 0]])}
    output = run(ka.Pipeline(layers(), keypoint_pairs=[(0, 1)]), inputs)
    close(output["keypoints"], np.float32(expected))


@pytest.mark.every_backend
def test_further_keys_follow_their_kind(route):
    images = noise(3, 8, 10, 3)
    plane = images[..., :1]
    inputs = {"images": images, "right": images, "parts": plane, "depth": plane.astype("float32")}
    inputs |= {
        "segmentation_masks": plane,
        "ids": np.array(["a", "b", "c"]),
        "labels": np.int8([1, 2, 3]),
    }
    targets = {"right": "image", "parts": "mask", "depth": "map"}
    layers = [ka.RandomRotation(degrees=30), ka.RandomBrightness(shift=0.2)]
    output = ka.Pipeline(layers, targets=targets)(inputs, key=0)
    assert output["ids"] is inputs["ids"] and output["labels"] is inputs["labels"]
    equal(output["right"], output["images"])
    equal(output["parts"], output["segmentation_masks"])
    close(output["depth"], run(ka.RandomRotation(degrees=30), plane))


@pytest.mark.every_backend
def test_a_clip_gets_one_draw():
    images = noise(3, 8, 10, 3)
    layers = [ka.RandomRotation(degrees=30), ka.RandomCrop(6, 6), ka.RandomHue(shift=0.4)]
    augment = ka.Pipeline([*layers, ka.RandomInpaintMask(area=0.2)])
    clips = run(augment, np.stack([images, 255 - images], 1))
    close(clips[:, 0], run(augment, images), 0.01)
    close(clips[:, 1], run(augment, 255 - images), 0.01)


@pytest.mark.oldest
@pytest.mark.every_backend
def test_a_model_takes_the_dict_and_keeps_coordinates_out_of_half_precision():
    inputs = scene()
    inputs["bounding_boxes"]["boxes"][:, 0] += 0.001
    symbolic = keras.tree.map_structure(
        lambda x: keras.Input(x.shape[1:], dtype=x.dtype.name), inputs
    )
    flip = ka.RandomFlip(p=1, dtype="mixed_float16", keypoint_pairs=[])
    model = keras.Model(symbolic, flip(symbolic))
    output = numpy(model(inputs, training=True))
    close(output["bounding_boxes"]["boxes"][0, 0], np.array([9.999, 6.001, 18.999, 15.001]), 1e-4)
    equal(output["segmentation_masks"], inputs["segmentation_masks"][:, :, ::-1])
    close(model.predict(inputs, verbose=0)["keypoints"], inputs["keypoints"])


def test_snapshot_keeps_the_images_of_its_moment(route):
    images = noise(2, 8, 10, 3)
    layers = [ka.Crop(4, 6), ka.Snapshot("targets"), ka.RandomFlip(p=1), ka.Rescale(to=(0, 1))]
    output = run(ka.Pipeline(layers), images)
    close(output, {"images": images[:, :4, 5::-1] / 255, "targets": images[:, :4, :6]})


def test_a_mistyped_key_is_refused(tmp_path):
    images, depth = noise(2, 5, 6, 3), noise(2, 5, 6)
    source = pack([{"images": images[0], "depth": depth[0]}], tmp_path / "a")
    flip = ka.RandomFlip(p=1, targets={"dept": "map"})
    for attempt in (
        lambda: flip({"images": images, "depth": depth}),
        lambda: flip({"images": keras.Input((5, 6, 3)), "depth": keras.Input((5, 6, 1))}),
        lambda: source.dataset(1, flip, training=True, y="depth"),
    ):
        with pytest.raises(ValueError, match=r"names 'dept', which the input lacks.*\['depth'\]"):
            attempt()
    with pytest.raises(ValueError, match="'depth' would stay where it is"):
        flip({"images": images, "depth": depth, "dept": None})
    equal(flip({"images": images, "labels": np.arange(2)})["images"], images[:, :, ::-1])
    for name in ("mask", "segmentation_mask", "bboxes"):
        with pytest.raises(ValueError, match=f"'{name}' would stay where it is"):
            ka.RandomFlip()({"images": images, name: depth})


@pytest.mark.every_backend
@pytest.mark.skipif(BACKEND == "jax", reason="JAX has no int64 by default")
def test_int64_targets_stay_int64(many_shapes):
    masks = np.int64(noise(2, 5, 6)) + 2**40
    boxes = {"boxes": np.float32([[[1, 1, 2, 2]]] * 2), "labels": np.int64([[2**40]] * 2)}
    inputs = {"images": noise(2, 5, 6, 3), "segmentation_masks": masks, "bounding_boxes": boxes}
    as_tensors = keras.tree.map_structure(lambda x: keras.ops.convert_to_tensor(x, x.dtype), inputs)
    for given_as in (inputs, as_tensors):
        output = run(ka.RandomFlip(p=1), given_as)
        assert output["segmentation_masks"].tolist() == masks[:, :, ::-1].tolist()
        assert output["bounding_boxes"]["labels"].tolist() == [[2**40]] * 2
