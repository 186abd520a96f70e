import numpy as np
import pytest
from scipy import stats

import keras_augment as ka
from tests.helpers import close, drawn, equal, noise, numpy, run

pytestmark = [pytest.mark.every_backend, pytest.mark.usefixtures("many_shapes")]

LABELS = np.arange(8, dtype="int32")
ONE_HOT = np.eye(8, dtype="float32")
SCORED = {"boxes": np.zeros((8, 1, 4)), "labels": LABELS[:, None], "scores": np.ones((8, 1))}
FLAT = np.broadcast_to(LABELS[:, None, None, None], (8, 20, 30, 1)).astype("uint8")


def shares(images):
    """Of each image's pixels, by the image in `FLAT` that they came from."""
    return (images.round() == LABELS).mean((1, 2))


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], ONE_HOT])
def test_mix_up_blends_images_and_labels_alike(labels, route):
    images, layer = noise(8, 4, 5, 3), ka.MixUp(alpha=1, num_classes=8)
    output, params = drawn(layer, {"images": images, "labels": labels})
    weights = params["weight"][:, None]
    close(output["labels"], weights * ONE_HOT + (1 - weights) * np.roll(ONE_HOT, -1, 0))
    close(output["images"], np.einsum("ij,jhwc->ihwc", output["labels"], images))
    equal(run(layer, {"images": images, "labels": labels}, training=False)["labels"], ONE_HOT)


@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_weights_follow_the_beta_distribution(alpha):
    augment = ka.Pipeline([ka.MixUp(alpha=alpha, name="mix")])
    inputs = {"images": noise(4000, 1, 1, 1), "labels": np.zeros((4000, 2), "float32")}
    weights = numpy(augment.parameters(inputs, key=0))["mix"]["weight"]
    assert stats.kstest(weights, "beta", (alpha, alpha)).statistic < 0.03


@pytest.mark.parametrize("layer", [ka.CutMix, ka.Mosaic])
def test_labels_weigh_the_area_really_shown_and_masks_follow(layer):
    inputs = {"images": FLAT, "labels": ONE_HOT, "segmentation_masks": FLAT.astype("uint16")}
    output = run(layer(p=0.6), inputs)
    close(output["labels"], shares(output["images"]), 1e-5)
    equal(output["segmentation_masks"], output["images"].round())
    assert 0 < (output["labels"].max(1) < 1).sum() < 8


def test_a_label_that_is_no_class_is_refused():
    layer = ka.MixUp(num_classes=2)
    output = run(layer, {"images": FLAT[:2], "labels": np.int32([1, -1])}, training=False)
    equal(output["labels"], np.float32([[0, 1], [0, 0]]))
    for labels in (np.float32([1, 0.5]), np.uint8([[1], [2]]), np.int64([0, -2])):
        with pytest.raises(ValueError, match=f"label {labels.flat[1]} is not.*num_classes=2"):
            layer({"images": FLAT[:2], "labels": labels})


def test_a_single_image_is_not_mixed_with_itself():
    layer, inputs = ka.MixUp(num_classes=2), {"images": FLAT[0], "labels": LABELS[0]}
    with pytest.raises(ValueError, match="no other to be mixed with"):
        layer(inputs)
    equal(run(layer, inputs, training=False)["labels"], np.float32([1, 0]))


def test_clips_mix_with_other_clips(route):
    output = run(ka.CutMix(num_classes=8), {"images": np.stack([FLAT, FLAT], 1), "labels": LABELS})
    equal(output["images"][:, 0], output["images"][:, 1])
    close(output["labels"], shares(output["images"][:, 0]), 1e-5)


def test_mosaic_boxes_fit_what_they_show():
    images, corners = np.zeros((8, 60, 80, 8), "float32"), noise(8, 2) % 30
    boxes = np.concatenate([corners, corners + np.array([40, 28])], 1).astype("float32")[:, None]
    for row, (left, top, right, bottom) in enumerate(boxes[:, 0].astype(int)):
        images[row, top:bottom, left:right, row] = 1
    inputs = {"images": images, "bounding_boxes": {"boxes": boxes, "labels": LABELS[:, None]}}
    output = run(ka.Mosaic(), inputs)
    found = output["bounding_boxes"]
    assert found["boxes"].shape == (8, 4, 4) and (found["labels"] >= 0).mean() > 0.8
    for row, image in enumerate(output["images"]):
        for slot, box in enumerate(found["boxes"][row]):
            rows, columns = np.nonzero(image[..., (row + slot) % 8] > 0.5)
            if found["labels"][row, slot] == -1:  # it is gone, or cut to less than a pixel
                assert min(len(set(rows)), len(set(columns))) <= 1
            else:
                assert found["labels"][row, slot] == (row + slot) % 8
                close(
                    box,
                    np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]),
                    0.51,
                )
    resting = run(ka.Mosaic(), inputs, training=False)["bounding_boxes"]["labels"]
    equal(resting, np.pad(LABELS[:, None], ((0, 0), (0, 3)), constant_values=-1))


@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (ka.MixUp, FLAT, "received no labels"),
        (ka.CutMix, {"images": FLAT}, "received no labels"),
        (ka.Mosaic, FLAT, "received no labels"),
        (ka.Mosaic, {"images": FLAT, "bounding_boxes": SCORED}, r"\['scores'\] would not follow"),
        (ka.MixUp, {"images": FLAT, "labels": LABELS}, "num_classes=None"),
        (ka.MixUp, {"images": FLAT, "labels": ONE_HOT, "segmentation_masks": FLAT}, "cannot keep"),
        (ka.Mosaic, {"images": FLAT, "keypoints": np.zeros((8, 1, 2))}, "x, y and visibility"),
        (ka.CutMix, {"images": FLAT, "keypoints": np.zeros((8, 1, 3))}, "cannot keep 'keypoints'"),
        (ka.CopyPaste, {"images": FLAT, "labels": ONE_HOT}, "cuts objects out by their masks"),
    ],
)
def test_what_cannot_be_mixed_is_refused(layer, inputs, message):
    with pytest.raises(ValueError, match=message):
        layer()(inputs)
