"""Input that would be misread or left behind is refused, and its sound neighbours are not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from tests.helpers import close, equal, noise, numpy, run

IMAGES = noise(2, 6, 8, 3)
FLOATS = np.float32(IMAGES)
SLOTS = {"boxes": np.float32([[[1, 1, 4, 5]]] * 2), "labels": np.zeros((2, 1), "int32")}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("depth", FLOATS[..., 0]),
        ("flow", FLOATS[..., :2]),
        ("layers", np.zeros((2, 5, 6, 8))),
        ("extras/depth", FLOATS[..., :1]),
        ("pyramid", [FLOATS, FLOATS[:, ::2, ::2]]),
        ("mask", np.zeros((2, 3, 4))),
        ("polygons", [[[1, 1, 4, 1, 4, 5]], []]),
        *((name, np.ones((2, 1, 5))) for name in ("obb", "rotated_boxes", "gt_bboxes", "Boxes")),
        ("landmarks", np.ones((2, 10))),
        ("bounding_boxes/angles", np.ones((2, 1))),
        ("bounding_boxes/outline", np.ones((2, 1, 7, 2))),
    ],
)
def test_a_key_that_would_be_left_behind(name, value, in_worker):
    outer, _, inner = name.partition("/")
    batch = {"images": IMAGES, "bounding_boxes": SLOTS}
    batch[outer] = {**batch.get(outer, {}), inner: value} if inner else value
    with pytest.raises(ValueError, match=f"'{name}' would stay.*targets={{'{name}': 'unchanged'}}"):
        ka.RandomFlip()(batch)
    with pytest.raises(ValueError, match=f"'{name}' would stay"):
        ka.Resize(4, 4)(batch, training=False)
    for output in (
        ka.RandomFlip(targets={name: "unchanged"})(batch),
        ka.RandomFlip()(batch, training=False),
        ka.RandomInvert()(batch),
    ):
        assert (output[outer][inner] if inner else output[outer]) is value


def test_masks_are_left_behind_as_labels_and_by_mixing(in_worker):
    with pytest.raises(ValueError, match=r"'labels' would stay.*'segmentation_masks'"):
        ka.RandomFlip()({"images": IMAGES, "labels": IMAGES[..., 0]})
    with pytest.raises(ValueError, match="'depth' would stay"):
        ka.CutMix()({"images": IMAGES, "labels": np.eye(2), "depth": FLOATS})


def test_harmless_keys_pass(in_worker):
    boxes = SLOTS | {"scores": np.ones((2, 1)), "ids": [[3], [4]], "logits": np.ones((2, 1, 4))}
    others = {
        "bounding_boxes": boxes,
        "embedding": np.ones((2, 8)),
        "attention_mask": np.ones((2, 5)),
        "mask": np.array(["a.png", "b.png"]),
        "polygons": None,
        "num_boxes": np.ones(2),
        "angle": np.ones(2),
        "boxes": ["a.txt", "b.txt"],
    }
    assert set(ka.RandomFlip()({"images": IMAGES[:, :2], **others})) == {"images", *others}


def with_boxes(*boxes, labels=None):
    slots = {"boxes": np.float32(boxes), "labels": np.int32(labels or [0] * len(boxes))}
    return {"images": noise(40, 50, 3), "bounding_boxes": slots}


@pytest.mark.parametrize(
    ("box_format", "box", "message"),
    [
        (None, [20, 10, 8, 12], "ends before it starts.*'xywh'"),
        ("yxyx", [2, 30, 8, 12], "ends before it starts"),
        ("rel_xyxy", [0.5, 0.5, 0.2, 0.2], "ends before it starts.*'rel_xywh'"),
        ("rel_xywh", [20, 10, 8, 12], "far outside.*'xywh'"),
        ("center_xywh", [0.5, 0.5, 0.2, 0.2], "first pixel.*'rel_center_xywh'"),
        ("xywh", [20, 10, -8, 12], "negative width"),
    ],
)
def test_boxes_of_another_format(box_format, box, message, in_worker):
    flip = ka.RandomFlip(box_format=box_format)
    with pytest.raises(ValueError, match=message) as raised:
        flip(with_boxes(box))
    assert "`box_format`" in str(raised.value)
    equal(flip(with_boxes(box, labels=[-1]))["bounding_boxes"]["labels"], np.int32([-1]))


def test_unusual_boxes_pass(in_worker):
    for boxes in ([[-9, -9, 70, 70]], [[5, 5, 5, 5]], [[0, 0, 0.5, 1]], np.zeros((0, 4))):
        batch = with_boxes([0] * 4)
        batch["bounding_boxes"] = {"boxes": np.float32(boxes), "labels": np.zeros(len(boxes))}
        assert len(ka.RandomFlip()(batch)["bounding_boxes"]["boxes"]) == len(boxes)
    output = ka.RandomFlip(p=1, box_format="rel_xyxy")(with_boxes([0.5, 0, 1.2, 1]))
    close(output["bounding_boxes"]["boxes"], np.float32([[0, 0, 0.5, 1]]))


@pytest.mark.parametrize(
    ("images", "value_range"),
    [
        (FLOATS, (0, 1)),
        (np.float16(IMAGES), (-1, 1)),
        (FLOATS / 127.5 - 1, (0, 1)),
        (np.int32(IMAGES), (0, 1)),
        (np.uint16(IMAGES) * 257, (0, 255)),
        (np.float32(noise(9, 99, 99, 3))[:, ::-1], (0, 1)),
    ],
)
def test_images_of_another_range(images, value_range, in_worker):
    light = ka.RandomBrightness(shift=0.1, value_range=value_range)
    for layer in (light, ka.Pipeline([ka.RandomFlip(), light])):
        with pytest.raises(ValueError, match="far outside value_range="):
            layer(images)


def test_overshoot_passes_and_a_shortcut_checks_too(in_worker):
    light = ka.RandomBrightness(shift=(0, 0), value_range=(0, 1))
    noisy = np.float32(FLOATS / 255 + np.random.default_rng(0).normal(0, 0.3, FLOATS.shape))
    for _ in range(12):
        close(light(noisy), noisy.clip(0, 1))
    with pytest.raises(ValueError, match="far outside"):
        light(FLOATS)
    close(ka.Pipeline([ka.Rescale(to=(0, 1)), light])(IMAGES), FLOATS / 255)


@pytest.mark.oldest
@pytest.mark.every_backend
def test_the_values_of_tensors_are_checked_in_calls_and_in_a_map():
    flip = ka.RandomFlip(value_range=(0, 1))
    boxes = with_boxes([20, 10, 8, 12]) | {"images": FLOATS[0] / 255}
    for inputs, message in ((FLOATS, "value_range"), (boxes, "box_format")):
        for convert in (keras.ops.convert_to_tensor, tf.constant):
            with pytest.raises(ValueError, match=message):
                flip(keras.tree.map_structure(convert, inputs))
    with pytest.raises(tf.errors.InvalidArgumentError, match="value_range"):
        next(iter(tf.data.Dataset.from_tensors(FLOATS).map(flip)))


@pytest.mark.parametrize("shape", [(2, 3, 64, 64), (2, 1, 8, 8), (2, 4, 3, 6, 9), (1, 13, 64, 64)])
@pytest.mark.parametrize("default", ["channels_last", "channels_first"])
def test_the_other_data_format(shape, default, in_worker, request):
    keras.config.set_image_data_format(default)
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    images = noise(*shape) if default == "channels_last" else np.moveaxis(noise(*shape), -3, -1)
    for inputs in (images, {"images": images}, keras.Input(images.shape[1:])):
        with pytest.raises(ValueError, match="Pass data_format="):
            ka.RandomFlip()(inputs)
    for data_format, width in (("channels_last", -2), ("channels_first", -1)):
        equal(run(ka.RandomFlip(p=1, data_format=data_format), images), np.flip(images, width))


@pytest.mark.oldest
def test_a_stored_model_opens_and_serves_as_it_did(tmp_path, monkeypatch, uncompiled):
    inputs = {
        "images": keras.Input((3, 8, 8), name="images"),
        "depth": keras.Input((3, 8), name="depth"),
    }
    with monkeypatch.context() as patch:
        patch.setattr(ka.Crop, "_check_call", lambda *_: None)
        keras.Model(inputs, ka.Crop(2, 2, top=0, left=0)(inputs)).save(tmp_path / "a.keras")
    model = keras.saving.load_model(tmp_path / "a.keras")
    batch = {"images": noise(1, 3, 8, 8), "depth": noise(1, 3, 8)}
    equal(model(batch), batch | {"images": batch["images"][:, :2, :2]})
    with pytest.raises(ValueError, match="data_format"):
        model(batch, training=True)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("mode", "read_as"),
    [("RGB", "RGB"), ("L", "L"), ("1", "L"), ("RGBA", "RGBA"), ("P", "RGB"), ("CMYK", "RGB")],
)
def test_pillow_images(mode, read_as, data_format, in_worker):
    image = Image.fromarray(IMAGES[0]).convert(mode)
    mask = Image.fromarray(IMAGES[1]).quantize(4)
    right = np.atleast_3d(np.asarray(image.convert(read_as)))[:, ::-1]
    right = right.transpose(2, 0, 1) if data_format == "channels_first" else right
    flip = ka.RandomFlip(p=1, data_format=data_format)
    equal(run(flip, image), right)
    output = run(flip, {"images": image, "segmentation_masks": mask})
    equal(output, {"images": right, "segmentation_masks": np.asarray(mask)[:, ::-1]})


@pytest.mark.every_backend
def test_a_pillow_image_is_laid_over_white_for_layers_that_need_rgb():
    logo = Image.fromarray(np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]]))
    hue = ka.RandomHue(shift=(0, 0), data_format="channels_first")
    close(numpy(hue(logo)), np.float32([[[0, 255]]] * 3))
    with pytest.raises(ValueError, match="'depth' would stay"):
        ka.RandomFlip()({"images": logo, "depth": logo.convert("L")})
