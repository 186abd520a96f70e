"""Oriented boxes follow the image, and stay rectangles."""

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_augment as ka
from tests.helpers import close, equal, numpy, run
from tests.layers.examples import EXPORTED, NEED_TARGETS, fitting, make
from tests.routes import on_numpy

pytestmark = pytest.mark.usefixtures("many_shapes")

BOXES = np.float32([[40, 30, 36, 12, 0.5], [22, 44, 20, 10, -1.2], [0, 0, 0, 0, 0]])


def scene(boxes=BOXES, count=1, size=(64, 64)):
    corners = np.stack([ka.xywhr_to_corners(boxes)] * count)
    labels = np.where(boxes[:, 2] > 0, np.arange(len(boxes)), -1)
    objects = {"corners": corners, "labels": np.int32([labels] * count)}
    return {"images": np.zeros((count, *size, 3), "uint8"), "oriented_boxes": objects}


def area(corners):
    return cv2.contourArea(np.float32(corners))


def check_rectangles(corners):
    a, b, c, d = np.moveaxis(corners, -2, 0)
    close(a + c, b + d, 0.01)
    close(np.hypot(*(c - a).T), np.hypot(*(d - b).T), 0.01)


def holds(rectangle, points):
    return all(cv2.pointPolygonTest(rectangle, p.tolist(), True) > -0.01 for p in points)


@pytest.mark.every_backend
def test_the_angles_are_those_of_opencv():
    right = np.stack([cv2.boxPoints((b[:2], b[2:4], np.degrees(b[4]))) for b in BOXES[:2]])
    corners = ka.xywhr_to_corners(BOXES[:2])
    close(corners, np.roll(right, -1, 1))
    for order in ([0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0]):
        close(ka.corners_to_xywhr(corners[:, order]), BOXES[:2])
    tensor = ka.corners_to_xywhr(ka.xywhr_to_corners(keras.ops.convert_to_tensor(BOXES)))
    assert keras.ops.is_tensor(tensor) and isinstance(corners, np.ndarray)
    close(tensor, BOXES)
    close(next(iter(tf.data.Dataset.from_tensors(corners).map(ka.corners_to_xywhr))), BOXES[:2])
    with pytest.raises(ValueError, match=r"ends in \(4, 2\)"):
        ka.corners_to_xywhr(corners.reshape(2, 8))


@pytest.mark.parametrize("name", sorted(set(EXPORTED) - {*NEED_TARGETS, "AugMix", "Views"}))
def test_through_any_layer_a_box_is_a_rectangle_round_its_corners_in_view(name, in_worker):
    inputs = scene(BOXES * [0.25, 0.25, 0.25, 0.25, 1], 4, (16, 16))
    corners = inputs["oriented_boxes"]["corners"]
    inputs["keypoints"] = np.concatenate([corners, np.ones((4, 3, 4, 1), "float32")], -1)
    inputs["images"] = fitting(name, inputs["images"])
    output = run(make(name, keypoint_pairs=[]), inputs, 3)
    found, is_kept = output["oriented_boxes"]["corners"], output["oriented_boxes"]["labels"] >= 0
    assert is_kept.any() and not is_kept[:, 2].any() and not found[~is_kept].any()
    check_rectangles(found[is_kept])
    for rectangle, points in zip(found[is_kept], output["keypoints"][is_kept], strict=True):
        assert holds(rectangle, points[points[:, 2] > 0, :2])


@pytest.mark.every_backend
def test_turns_flips_and_even_scales_move_the_corners_as_they_are():
    inputs = scene()
    inputs["oriented_boxes"]["corners"][0, 0, 0] += 1.5  # as hand-drawn ones are no rectangles
    layers = [ka.Pad(20), ka.RandomRotation(degrees=180), ka.RandomFlip(p=1), ka.Resize(52, 52)]
    augment = ka.Pipeline(layers, keypoint_pairs=[])
    output = run(augment, inputs | {"keypoints": inputs["oriented_boxes"]["corners"]}, 1)
    close(output["oriented_boxes"]["corners"][:, :2], output["keypoints"][:, :2])
    back = augment.invert({"oriented_boxes": output["oriented_boxes"]}, key=1, original_size=64)
    close(numpy(back["oriented_boxes"]), inputs["oriented_boxes"], 0.01)
    each = augment.invert(output, key=1, original_size=[(64, 64)])
    close(each["oriented_boxes"], inputs["oriented_boxes"], 0.01)


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "layer",
    [ka.Resize(32, 96), ka.RandomAffine(shear_degrees=(15, 15)), ka.RandomPerspective(shift=0.1)],
    ids=["stretch", "shear", "perspective"],
)
def test_a_distorted_box_becomes_the_smallest_rectangle_around_it(layer):
    inputs = scene()
    output = run(layer, inputs | {"keypoints": inputs["oriented_boxes"]["corners"]})
    pairs = zip(output["oriented_boxes"]["corners"][0, :2], output["keypoints"][0], strict=False)
    for rectangle, points in pairs:
        least = np.prod(cv2.minAreaRect(points)[1])
        assert area(rectangle) == pytest.approx(least, rel=2e-3) and holds(rectangle, points)
        distances = np.linalg.norm(rectangle[:, None] - points, axis=2)
        assert distances.trace() <= min(np.roll(distances, n, 0).trace() for n in (1, 2, 3))


PLACES, LENGTHS = st.floats(-20, 60), st.floats(3, 120)


@settings(max_examples=150)
@given(st.tuples(PLACES, PLACES, LENGTHS, LENGTHS, st.sampled_from([0, 0.3, 1.1, np.pi / 2, -2])))
def test_a_cut_box_keeps_its_angle_and_shrinks_to_what_shows(box):
    inputs, frame = scene(np.float32([box])), np.float32([[0, 0], [40, 0], [40, 30], [0, 30]])
    corners = inputs["oriented_boxes"]["corners"][0, 0]
    # OpenCV is unsure where edges lie on each other.
    shown, part = cv2.intersectConvexConvex(corners, frame + np.float32([1e-3, 2e-3]))

    def cropped(least):
        with on_numpy():
            layers = [ka.Crop(30, 40), ka.RandomFlip(p=1), ka.RandomFlip(p=1)]
            found = run(ka.Pipeline(layers, min_box_visibility=least), inputs)["oriented_boxes"]
        return found["corners"][0, 0], found["labels"].item()

    share = shown / area(corners)
    if share < 0.98:
        assert cropped(share + 0.01)[1] == -1
    if shown < 1:
        return
    axes = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
    along = part[:, 0] @ axes
    if np.ptp(along, axis=0).min() > 1.1:
        found, label = cropped(max(share - 0.01, 0))
        (left, top), (right, bottom) = along.min(0), along.max(0)
        assert label == 0
        close(
            found @ axes,
            np.array([[left, top], [right, top], [right, bottom], [left, bottom]]),
            0.15,
        )


@pytest.mark.every_backend
def test_the_mixers_carry_them():
    inputs = scene(count=4) | {"difficult": np.int32([[0, 1, 0]] * 4)}
    corners = inputs["oriented_boxes"]["corners"][0]
    mosaic = run(ka.Mosaic(center=0.5), inputs)
    offsets = np.repeat([[0, 0], [32, 0], [0, 32], [32, 32]], 3, 0)[:, None]
    is_object = np.array([1, 1, 0] * 4)[:, None, None]
    close(
        mosaic["oriented_boxes"]["corners"][0],
        (np.tile(corners, (4, 1, 1)) / 2 + offsets) * is_object,
    )
    assert mosaic["difficult"][0].tolist() == [0, 1, 0] * 4
    equal(run(ka.MixUp(), inputs)["oriented_boxes"]["corners"][0], np.tile(corners, (2, 1, 1)))
    masks = np.zeros((4, 3, 64, 64), "uint8")
    masks[:, :2, :5, :5] = 1
    pasted = run(ka.CopyPaste(share=1), inputs | {"instance_masks": masks})["oriented_boxes"]
    assert pasted["labels"][0].tolist() == [-1, -1, -1, 0, 1, -1]
    with pytest.raises(ValueError, match="cannot keep 'oriented_boxes' right"):
        ka.CutMix()(inputs)


@pytest.mark.slow
@pytest.mark.every_backend
def test_an_augmented_model_moves_them_before_its_loss():
    class Network(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return keras.ops.mean(y["corners"][:, 0, :, 0]) + 0 * keras.ops.sum(y_pred)

    inputs = scene(count=2)
    network = Network([keras.Input((64, 64, 3)), keras.layers.Dense(1)])
    model = ka.AugmentedModel(network, ka.RandomFlip(p=1), y="oriented_boxes")
    model.compile("sgd")
    history = model.fit(inputs["images"], inputs["oriented_boxes"], verbose=0).history
    assert history["loss"] == pytest.approx([64 - 40])


def test_a_preview_draws_them_at_their_angle():
    inputs = scene(BOXES[:1], size=(128, 128))
    inputs["images"] += 255
    picture = np.asarray(ka.preview(inputs, None))
    rows, columns = np.nonzero(np.ptp(picture, axis=2) > 100)
    assert np.corrcoef(rows, columns)[0, 1] > 0.3


def test_corners_that_cannot_be_meant_are_refused():
    inputs, flip = scene(), ka.RandomFlip()
    objects = inputs["oriented_boxes"]
    for corners, message in [
        (objects["corners"][:, :, [0, 1, 3, 2]], "sides of an oriented box cross"),
        (objects["corners"] / 64, "within the first pixel"),
        (objects["corners"].reshape(1, 3, 8), r"corners must be \(1, 'B', 4, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            flip(inputs | {"oriented_boxes": objects | {"corners": corners}})
    with pytest.raises(ValueError, match="keys 'corners' and 'labels'"):
        flip(inputs | {"oriented_boxes": BOXES[None]})
    with pytest.raises(ValueError, match="'oriented_boxes/angles' would stay"):
        flip(inputs | {"oriented_boxes": objects | {"angles": BOXES[None, :, 4]}})


def test_a_plain_array_of_that_name_may_be_declared_unchanged():
    augment = ka.Pipeline([ka.RandomFlip(p=1)], targets={"oriented_boxes": "unchanged"})
    inputs = {"images": np.zeros((1, 8, 8, 3), "uint8"), "oriented_boxes": np.ones((1, 2, 5))}
    equal(run(augment, inputs)["oriented_boxes"], inputs["oriented_boxes"])
    with pytest.raises(ValueError, match="xywhr_to_corners"):
        ka.RandomFlip()(inputs)


def test_an_iou_crop_goes_by_their_upright_bounds():
    inputs = scene(count=20)
    corners, labels = (inputs["oriented_boxes"][key] for key in ("corners", "labels"))
    bounds = np.concatenate([corners.min(2), corners.max(2)], -1)
    upright = {"images": inputs["images"], "bounding_boxes": {"boxes": bounds, "labels": labels}}
    crop = ka.Pipeline([ka.RandomIoUCrop(16, 16)])
    equal(*(numpy(crop.parameters(each, key=1)) for each in (inputs, upright)))
