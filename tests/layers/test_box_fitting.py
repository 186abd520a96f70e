"""A box keeps fitting its object when it is turned or cut, and goes when the object does."""

import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.helpers import close, equal, run

pytestmark = pytest.mark.usefixtures("many_shapes")

Y, X = np.mgrid[:100, :100] + 0.5
DISC = np.hypot(X - 50, Y - 50) < 20
ELL = ((X > 30) & (X < 70) & (Y > 30) & (Y < 70)) & ((X < 40) | (Y > 60))


def scene(*boxes, masks=None):
    inputs = {
        "images": np.zeros((1, 100, 100, 1), "uint8"),
        "bounding_boxes": {"boxes": np.float32([boxes]), "labels": np.int32([[3] * len(boxes)])},
    }
    return inputs if masks is None else inputs | {"instance_masks": np.uint8([masks])}


def turn(degrees):
    return ka.RandomRotation(degrees=(degrees, degrees))


def boxes_of(layers, inputs, training=True, **options):
    found = run(ka.Pipeline(layers, **options), inputs, training=training)["bounding_boxes"]
    return found["boxes"][0], found["labels"][0].tolist()


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.every_backend
def test_a_turned_box_is_the_extent_of_its_mask():
    inputs = scene([30, 30, 70, 70], [30, 30, 70, 70], masks=[DISC, DISC * 0])
    output = run(turn(45), inputs)
    disc, bare = output["bounding_boxes"]["boxes"][0]
    equal(disc, extent(output["instance_masks"][0, 0]))
    close(disc, np.array([30, 30, 70, 70]), 1)
    around_corners = 50 + 20 * 2**0.5 * np.array([-1, -1, 1, 1])
    close(bare, around_corners)  # an object that never had a mask keeps its box
    close(boxes_of([turn(45)], inputs, boxes_from_masks=False)[0][0], around_corners)


def test_a_box_that_moves_exactly_is_not_fitted_unless_that_is_asked_for():
    inputs, flip = scene([20.25, 25, 75, 72], masks=[DISC]), [ka.RandomFlip(p=1)]
    close(boxes_of(flip, inputs)[0][0], np.array([25, 25, 79.75, 72]))
    equal(boxes_of(flip, inputs, boxes_from_masks=True)[0][0], extent(DISC))
    at_inference = boxes_of([ka.Resize(100, 100)], inputs, training=False, boxes_from_masks=True)
    close(at_inference[0][0], np.array([20.25, 25, 75, 72]))


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "between",
    [[], [ka.RandomInvert()], [ka.Pad(0), ka.RandomPerspective(shift=(0, 0))]],
    ids=["fused", "apart", "bent"],
)
@pytest.mark.parametrize("box", [[30, 30, 70, 70], [5, 10, 95, 90]], ids=["whole", "cut"])
def test_turns_do_not_add_up(between, box):
    found = boxes_of([turn(30), *between, turn(-30)], scene(box))[0][0]
    close(found, np.array(box), 3 if len(between) == 2 and box[0] == 5 else 0.01)


def test_what_a_crop_cut_off_does_not_come_back():
    layers = [ka.Crop(100, 50), ka.Pad(((0, 0), (0, 50))), turn(90)]
    close(boxes_of(layers, scene([30, 30, 70, 70]))[0][0], np.array([30, 50, 70, 70]), 0.01)


@pytest.mark.every_backend
def test_an_object_goes_if_a_crop_holds_none_of_its_pixels():
    inputs = scene([30, 30, 70, 70], masks=[ELL])
    assert boxes_of([ka.Crop(50, 50, left=50)], inputs)[1] == [-1]
    boxes, labels = boxes_of([ka.Crop(80, 50, left=50)], inputs)
    assert labels == [3] and boxes.tolist() == [[0, 60, 20, 70]]


def test_less_than_a_pixel_of_a_box_is_dropped_but_a_small_box_is_not():
    inputs = scene([49.9, 10, 70, 30], [49, 10, 70, 30], [10, 10, 10.5, 10.5], [10, 10, 12, 30])
    assert boxes_of([ka.Crop(50, 50)], inputs)[1] == [-1, 3, 3, 3]
    assert boxes_of([ka.Crop(50, 50)], inputs, min_box_size=2)[1] == [-1] * 4
    assert boxes_of([ka.Crop(50, 50)], inputs, min_box_size=1.9)[1] == [-1, -1, -1, 3]
    assert boxes_of([ka.Crop(50, 50)], inputs, training=False, min_box_size=2)[1] == [-1, 3, 3, 3]


def with_keypoints():
    inputs = scene([40, 10, 90, 30], [10, 10, 30, 30], [0, 0, 0, 0])
    inputs["bounding_boxes"]["labels"][0, 2] = -1
    return inputs | {"keypoints": np.float32([[[[45, 20, 2]], [[20, 20, 2]], [[5, 5, 1]]]])}


@pytest.mark.every_backend
def test_the_keypoints_of_a_dropped_object_turn_invisible():
    augment, inputs = ka.Crop(50, 50, min_box_visibility=0.5), with_keypoints()
    assert run(augment, inputs)["keypoints"][0, :, 0, 2].tolist() == [0, 2, 1]
    unrelated = inputs | {"keypoints": inputs["keypoints"][:, :2]}
    assert run(augment, unrelated)["keypoints"][0, :, 0, 2].tolist() == [2, 2]


@pytest.mark.parametrize(("objects", "visible"), [(3, [0, 2, 1]), (2, [2, 2])])
def test_so_do_they_where_only_the_run_knows_their_number(objects, visible):
    inputs = with_keypoints()
    inputs["keypoints"] = inputs["keypoints"][:, :objects]
    specs = tf.nest.map_structure(
        lambda a: tf.TensorSpec((1, None, *a.shape[2:]), a.dtype), inputs
    ) | {"images": tf.TensorSpec((1, 100, 100, 1), "uint8")}
    batches = tf.data.Dataset.from_generator(lambda: [inputs], output_signature=specs)
    (output,) = batches.map(ka.Crop(50, 50, min_box_visibility=0.5)).as_numpy_iterator()
    assert output["keypoints"][0, :, 0, 2].tolist() == visible


def test_a_soft_mask_counts_from_a_half():
    inputs = scene([20, 20, 80, 80]) | {"instance_masks": np.float32([[0.01 + 0.9 * DISC]])}
    equal(boxes_of([ka.CenterCrop(50, 50)], inputs)[0][0], extent(DISC) - 25)


def test_a_box_that_overhangs_its_image_is_not_cut_by_a_resize():
    inputs = scene([97, 10, 100.1, 40], [20, 20, 101, 80], masks=[DISC * 0, DISC])
    boxes, labels = boxes_of([ka.Resize(10, 10)], inputs, training=False)
    assert labels == [3, 3]
    close(boxes, np.array([[9.7, 1, 10, 4], [2, 2, 10, 8]]))
