"""Layers that crop by objects or mix them, and the way from predictions back to each photo."""

import keras
import numpy as np
import pytest
from pycocotools import mask as coco

import keras_augment as ka
from tests.helpers import close, drawn, equal, noise, numpy, run

pytestmark = pytest.mark.usefixtures("many_shapes")


def scene(count=6, height=40, width=48):
    """Two rectangles and an empty slot in each image. Each has its label as its pixels' value."""
    rng = np.random.default_rng(0)
    boxes, masks = np.zeros((count, 3, 4), "float32"), np.zeros((count, 3, height, width), "uint8")
    for n in range(count):
        for slot in range(2):
            left, top = rng.integers(0, 8) + slot * width // 2, rng.integers(0, height - 20)
            boxes[n, slot] = left, top, left + 16, top + 20
            masks[n, slot, top : top + 20, left : left + 16] = 1
    labels = np.where(masks.any((2, 3)), np.arange(count * 3).reshape(count, 3) % 255 + 1, -1)
    classes = (masks * labels[..., None, None]).sum(1)[..., None].astype("uint8")
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return {
        "images": classes,
        "segmentation_masks": classes,
        "instance_masks": masks,
        "bounding_boxes": {"boxes": boxes, "labels": labels.astype("int32")},
        "keypoints": np.float32(np.concatenate([centres, labels[..., None] > 0], 2))[:, :, None],
        "iscrowd": np.zeros((count, 3), "int32"),
    }


def check_in_step(output, slack):
    """Each object's mask, box and point are just where the class mask shows its label."""
    classes, boxes = output["segmentation_masks"][..., 0], output["bounding_boxes"]
    shown = classes[:, None] == boxes["labels"][..., None, None]
    equal(output["instance_masks"], shown)
    equal(shown.sum(1), classes > 0)
    for at in zip(*np.nonzero(shown.any((2, 3))), strict=True):
        rows, columns = np.nonzero(shown[at])
        tight = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        close(boxes["boxes"][at], tight, slack)
    x, y, visible = np.moveaxis(output["keypoints"][:, :, 0], -1, 0)
    for n, slot in zip(*np.nonzero(visible), strict=True):
        near = (slice(max(int(v[n, slot] - slack), 0), int(v[n, slot] + slack) + 1) for v in (y, x))
        assert shown[n, slot][tuple(near)].any()


def shapes_are_foreseen(layer, inputs, output):
    symbolic = keras.tree.map_structure(
        lambda a: keras.Input(batch_shape=a.shape, dtype=a.dtype), inputs
    )
    shapes = [
        keras.tree.map_structure(lambda a: str(tuple(a.shape)), each)
        for each in (layer(symbolic), output, run(layer, inputs, training=False))
    ]
    return shapes[0] == shapes[1] == shapes[2]


@pytest.mark.every_backend
def test_mosaic_keeps_masks_keypoints_and_flags_with_their_boxes():
    inputs = scene()
    inputs["iscrowd"] = inputs["bounding_boxes"]["labels"] % 2
    output = run(layer := ka.Mosaic(p=0.7), inputs)
    check_in_step(output, 0.6)
    labels, visible = output["bounding_boxes"]["labels"], output["keypoints"][:, :, 0, 2] > 0
    equal(output["iscrowd"][labels > 0], labels[labels > 0] % 2)
    assert labels.shape == (6, 12) and 20 < visible.sum() < (labels > 0).sum()
    assert shapes_are_foreseen(layer, inputs, output)


def test_the_keypoints_of_one_object_gain_an_axis_of_objects():
    inputs = {"images": noise(4, 8, 8, 3), "keypoints": np.float32([[[4, 4, 1]] * 2] * 4)}
    output = run(layer := ka.Mosaic(center=0.5), inputs)
    close(output["keypoints"][0, :, 0], np.array([[2, 2, 1], [6, 2, 1], [2, 6, 1], [6, 6, 1]]))
    assert shapes_are_foreseen(layer, inputs, output)


@pytest.mark.every_backend
def test_mix_up_keeps_the_objects_of_both_images():
    inputs = {key: value for key, value in scene().items() if key != "segmentation_masks"}
    output, params = drawn(ka.MixUp(), inputs)
    images, weight = inputs.pop("images"), params["weight"][:, None, None, None]
    close(output.pop("images"), weight * images + (1 - weight) * np.roll(images, -1, 0))
    both = keras.tree.map_structure(lambda a: np.concatenate([a, np.roll(a, -1, 0)], 1), inputs)
    equal(output, both)
    assert np.abs(weight - 0.5).max() < 0.2


@pytest.mark.every_backend
def test_copy_paste_covers_pixels_masks_boxes_and_keypoints_alike():
    inputs = scene(30)
    output = run(layer := ka.CopyPaste(), inputs)
    check_in_step(output, 0)
    assert shapes_are_foreseen(layer, inputs, output)
    # The paper's formula: the other image where its chosen masks are, and elsewhere one's own.
    is_pasted = output["bounding_boxes"]["labels"][:, 3:] > 0
    alpha = (np.roll(inputs["instance_masks"], -1, 0) * is_pasted[..., None, None]).any(1)[
        ..., None
    ]
    equal(output["images"], np.where(alpha, np.roll(inputs["images"], -1, 0), inputs["images"]))
    assert 20 < is_pasted.sum() < 40
    assert (output["keypoints"][:, :2, 0, 2] == 0).any()
    assert (output["bounding_boxes"]["boxes"][:, :3] != inputs["bounding_boxes"]["boxes"]).any()


@pytest.mark.every_backend
def test_copy_paste_drops_what_is_hidden_and_leaves_crowds_behind():
    inputs = keras.tree.map_structure(lambda a: a[[0, 0]], scene())
    inputs["iscrowd"][:, 1], inputs["instance_masks"] = 1, inputs["instance_masks"] > 0
    output = run(ka.CopyPaste(share=1), inputs)
    assert output["bounding_boxes"]["labels"].tolist() == [[-1, 2, -1, 1, -1, -1]] * 2
    assert output["instance_masks"].dtype == bool
    with pytest.raises(ValueError, match="a row of keypoints for each instance mask"):
        ka.CopyPaste()(inputs | {"keypoints": inputs["keypoints"][:, 0]})
    unboxed = run(
        ka.CopyPaste(share=1), {k: inputs[k] for k in ("images", "instance_masks", "iscrowd")}
    )
    equal(unboxed["instance_masks"], output["instance_masks"])
    of_images = np.arange(2)  # which is no flag of objects, whatever its name
    assert ka.CopyPaste()(inputs | {"difficult": of_images})["difficult"] is of_images


@pytest.mark.parametrize("threshold", [0, 0.25])
def test_an_iou_crop_holds_a_centre_and_reaches_its_threshold(threshold, route):
    inputs = scene(100)
    inputs["bounding_boxes"]["labels"][:5] = -1
    augment = ka.Pipeline([ka.Pad(4), ka.RandomIoUCrop(24, 24, min_iou=threshold, name="crop")])
    at = numpy(augment.parameters(inputs, key=0)["crop"])
    windows = np.stack([at[name] for name in ("left", "top", "width", "height")], 1)
    is_whole = (windows == [0, 0, 56, 48]).all(1)
    assert is_whole[:5].all() and is_whole.sum() < 10
    for window, boxes in zip(
        windows[~is_whole], inputs["bounding_boxes"]["boxes"][~is_whole], strict=True
    ):
        sized = np.hstack([boxes[:2, :2] + 4, boxes[:2, 2:] - boxes[:2, :2]])
        offsets = sized[:, :2] + sized[:, 2:] / 2 - window[:2]
        holds = ((offsets > 0) & (offsets < window[2:])).all(1)
        overlaps = coco.iou(np.float64(sized), np.float64([window]), [0])[:, 0]
        assert holds.any() and overlaps[holds].max() >= threshold - 1e-6
        assert 0.5 <= window[2] / window[3] <= 2 and window[2] >= 0.3 * 56 - 0.5
    output = run(augment, inputs)
    assert (output["bounding_boxes"]["labels"][5:] > 0).any(1).all()
    check_in_step(keras.tree.map_structure(lambda a: a[5:], output), 0.6)


def test_an_iou_crop_draws_again_for_thresholds_out_of_reach():
    inputs = scene(400)  # whose boxes are too small for an IoU of 0.9 with half of each side
    crop = ka.RandomIoUCrop(8, 8, min_iou=ka.Choice([0, 0.9, 1]), side=(0.6, 0.9))
    assert (drawn(crop, inputs)[1]["width"] == 48).mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.every_backend
def test_an_iou_crop_in_a_branch_sees_the_boxes_where_they_now_are(route):
    inputs = scene(40)
    crop = ka.Pipeline([ka.RandomIoUCrop(24, 24, min_iou=0, side=0.2)], p=0.9)
    output = run(ka.Pipeline([ka.Pad(((0, 0), (48, 0))), crop], min_box_visibility=0.3), inputs)
    assert (output["bounding_boxes"]["labels"] > 0).any(1).all()


@pytest.mark.slow
def test_all_frames_of_a_large_clip_get_one_window(without_kernel, monkeypatch):
    monkeypatch.delenv("KERAS_AUGMENT_XLA", raising=False)  # which takes large images in parts
    boxes = np.float32([[[[0, 0, 99, 99]], [[340, 340, 440, 440]]]] * 2)
    objects = {"boxes": boxes, "labels": np.zeros((2, 2, 1), "int32")}
    inputs = {"images": noise(2, 1, 448, 448, 3).repeat(2, 1), "bounding_boxes": objects}
    images = run(ka.RandomIoUCrop(8, 8, min_iou=0, side=0.4), inputs)["images"]
    equal(images[:, 0], images[:, 1])


def test_at_inference_no_layer_needs_targets():
    layers = [ka.RandomIoUCrop(8, 8), ka.Mosaic(), ka.MixUp(), ka.CopyPaste()]
    images = noise(2, 12, 10, 3)
    close(run(ka.Pipeline(layers), images, training=False), run(ka.Resize(8, 8), images))
    with pytest.raises(ValueError, match="chooses its window by the boxes"):
        ka.Pipeline(layers)(images)


@pytest.mark.every_backend
@pytest.mark.parametrize("key", [3, np.array([5, 6, 7])])
def test_invert_takes_each_image_back_to_its_own_size(key):
    augment = ka.Pipeline([ka.Letterbox(120, 120), ka.RandomFlip("both")])
    sizes, originals, outputs = np.array([[40, 48], [60, 50], [24, 60]]), [], []
    for row, size in enumerate(sizes):
        whole = {name: value for name, value in scene(3, *size).items() if name != "iscrowd"}
        originals.append(keras.tree.map_structure(lambda a, n=row: a[n], whole))
        outputs.append(keras.tree.map_structure(lambda a, n=row: a[n], run(augment, whole, key)))
    found = keras.tree.map_structure(lambda *rows: keras.ops.stack(rows), *outputs)
    found["bounding_boxes"]["scores"] = scores = np.ones((3, 3))
    del found["images"]
    back = augment.invert(found, key=key, original_size=keras.ops.convert_to_tensor(sizes))
    assert back["bounding_boxes"]["scores"] is scores
    for row, right in enumerate(originals):
        close(back["bounding_boxes"]["boxes"][row], right["bounding_boxes"]["boxes"])
        close(back["keypoints"][row, :2], right["keypoints"][:2])
        equal(back["instance_masks"][row], right["instance_masks"])
        equal(back["segmentation_masks"][row], right["segmentation_masks"])


def test_invert_at_inference_needs_no_key_and_passes_mixing_by():
    augment = ka.recipes.yolo(32, box_format="rel_center_xywh")
    boxes = {"boxes": np.float32([[[0.5, 0.5, 0.5, 0.25]]] * 2), "labels": np.int32([[1]] * 2)}
    found, sizes = {"bounding_boxes": boxes}, [(50, 100), (64, 32)]
    back = augment.invert(found, original_size=sizes, training=False)["bounding_boxes"]["boxes"]
    close(back[:, 0], np.array([[0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 1, 0.25]]))
    for arguments, message in [
        ({"original_size": sizes}, "needs the `key`"),
        ({"original_size": sizes, "key": 1}, "mixes images.*training=False"),
        ({"original_size": sizes[:1], "training": False}, "holds 1 sizes"),
        ({"original_size": [(5, 0), (5, 5)], "training": False}, "at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            augment.invert(found, **arguments)
