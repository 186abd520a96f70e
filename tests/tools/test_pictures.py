import io
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_augment as ka
from keras_augment.viz import reduction
from keras_augment.viz.drawing import caption, class_color
from keras_augment.viz.records import Records
from keras_augment.viz.scenes import Director, Scene
from tests.helpers import close, equal, noise, smooth

IMAGES, LABELS, NAMES = noise(3, 16, 16, 3), np.array([1, 0, 1]), ["cat", "<dog>"]


def tile(picture, row, column, side=16, heading=0):
    top, left = 6 + row * (side + heading + 6) + heading, 6 + column * (side + 6)
    return np.asarray(picture)[top : top + side, left : left + side]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    ka.write_tfrecords((IMAGES, LABELS), folder / "set", class_names=NAMES, progress=False)
    return ka.TFRecordSource(folder)


@pytest.mark.every_backend
def test_preview_shows_originals_beside_versions_in_true_colours():
    layers = [ka.RandomFlip(p=1), ka.Rescale(to=(-1, 1)), ka.PerImageStandardization()]
    picture = ka.preview(IMAGES, ka.Pipeline(layers), count=2, variants=2, tile_size=16)
    assert picture.size == (3 * 22 + 6, 2 * 22 + 6)
    equal(tile(picture, 1, 0), IMAGES[1])
    equal(tile(picture, 1, 2), IMAGES[1, :, ::-1])
    assert picture._repr_png_().startswith(b"\x89PNG")


def test_preview_takes_datasets_floats_and_channels_first():
    dataset = tf.data.Dataset.from_tensor_slices((IMAGES / 255, LABELS)).batch(2).repeat()
    equal(tile(ka.preview(dataset, count=3, tile_size=16), 0, 2, heading=18), IMAGES[2])
    flip = ka.RandomFlip(p=1, data_format="channels_first")
    equal(
        tile(ka.preview(IMAGES.transpose(0, 3, 1, 2), flip, tile_size=16), 0, 1), IMAGES[0, :, ::-1]
    )
    gray = noise(5, 16, 16)
    equal(tile(ka.preview(gray, tile_size=16), 0, 4)[..., 1], gray[4])
    with pytest.raises(ValueError, match="a source, a dataset"):
        ka.preview("data/train")


def test_preview_draws_masks_and_boxes_where_they_moved():
    mask = np.zeros((1, 64, 64), "uint8")
    mask[:, 50:, :10] = 2
    boxes = {"boxes": np.float32([[[4, 4, 30, 40]]]), "labels": np.array([[1]])}
    batch = {
        "images": np.zeros((1, 64, 64, 3), "uint8"),
        "segmentation_masks": mask,
        "bounding_boxes": boxes,
    }
    flipped = tile(ka.preview(batch, ka.RandomFlip(p=1), tile_size=64), 0, 1, 64)
    close(flipped[55, 58], np.array(class_color(2)) / 2, 1)
    equal(flipped[30, [34, 59]], np.array([class_color(1)] * 2))
    assert not flipped[:, :34].any()


def test_captions_name_classes_and_mixtures(source):
    records = Records((IMAGES, LABELS), NAMES).some(3, 0)
    director = Director(ka.MixUp(alpha=100, num_classes=2), from_source=False)
    assert [caption(scene, NAMES.__getitem__, 2) for scene in director.originals(records)] == [
        "<dog>",
        "cat",
        "<dog>",
    ]
    first, _, last = (
        caption(scene, NAMES.__getitem__, 2) for scene in director.augmented(records, 0)
    )
    assert "cat 0." in first and "<dog> 0." in first and last == "<dog>"
    assert Records(source, None).class_names == NAMES


@pytest.mark.slow
def test_raccoon_boxes_stay_on_their_raccoons(real_data):
    source = ka.TFRecordSource(real_data / "tfrecords/od_raccoon")
    augment = ka.Pipeline(
        [ka.RandomRotation(degrees=25), ka.RandomResizedCrop(96, 96, area=(0.5, 1))]
    )
    assert ka.preview(source, augment, count=2, variants=1).size == (338, 338)
    records = Records(source, None).some(6, 0)
    for record in records:
        record["segmentation_masks"] = mask = np.zeros(record["images"].shape[:2], "uint8")
        for left, top, right, bottom in record["bounding_boxes"]["boxes"].round().astype(int):
            mask[top:bottom, left:right] = 1
    for scene in Director(augment, from_source=True).augmented(records, 0):
        rows, columns = np.nonzero(scene.mask[..., 0])
        points = np.stack([columns, rows], 1) + 0.5
        inside = [
            ((points > box[:2] - 1) & (points < box[2:] + 1)).all(1) for box, _ in scene.boxes
        ]
        assert len(points) and np.any(inside, 0).all()


def test_names_in_another_order_stay_with_their_labels(source):
    assert Records(source, NAMES[::-1]).class_names == NAMES
    assert Records(source, ["Katze", "Hund"]).class_names == ["Katze", "Hund"]


@pytest.fixture
def large(monkeypatch):
    """A record that counts as large, and what the previews make of it in full and reduced."""
    mask = np.zeros((240, 320), "uint8")
    mask[60:180, 120:220] = 1
    boxes = {"boxes": np.float32([[120, 60, 220, 180]]), "labels": np.array([0])}
    record = {"images": smooth(1, 240, 320)[0], "segmentation_masks": mask, "bounding_boxes": boxes}

    def scenes(*layers):
        director = Director(ka.Pipeline(list(layers)), from_source=False)
        full = director.augmented([record], 3)[0]
        monkeypatch.setattr(reduction, "LARGE", 20_000)
        monkeypatch.setattr(reduction, "_VIEW_PIXELS", 60 * 80)
        return full, director.augmented([record], 3)[0]

    return scenes


def test_a_crop_of_a_large_image_keeps_every_pixel(large):
    full, reduced = large(ka.RandomFlip(p=1), ka.RandomInvert(p=1), ka.CenterCrop(128, 96))
    close(reduced.image, full.image, 0.01)
    equal(reduced.mask, full.mask)
    close(reduced.boxes[0][0], full.boxes[0][0], 0.01)


def test_a_large_result_is_drawn_smaller_with_its_targets(large):
    full, reduced = large(ka.RandomRotation(degrees=30), ka.Pad(40), ka.RandomInvert(p=1))
    step = full.image.shape[0] // reduced.image.shape[0]
    shrunk = tf.image.resize(full.image[: 53 * 6, : 66 * 6], (53, 66), "area").numpy()
    assert step == 6 and np.abs(reduced.image - shrunk).mean() < 3
    assert (reduced.mask != full.mask[3::6, 3::6][:53, :66]).mean() < 0.01
    close(reduced.boxes[0][0] * step, full.boxes[0][0], 0.01)


def test_browse_shows_image_i_under_its_class_name(source):
    slider, title, picture = ka.browse(
        source, ka.Normalize(mean=128, std=33), tile_size=16
    ).children
    assert (slider.max, title.value) == (2, "&lt;dog&gt;")
    slider.value = 1
    assert title.value == "cat"
    equal(tile(Image.open(io.BytesIO(picture.value)), 0, 1), IMAGES[1])


@pytest.mark.slow(quick_cases=1)
@pytest.mark.every_backend
@pytest.mark.parametrize(("update_freq", "steps"), [("epoch", [0, 1]), (2, [2, 4, 6])])
def test_tensorboard_gets_the_models_augmented_samples(tmp_path, update_freq, steps):
    layers = [ka.RandomFlip(p=1), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    model.compile("adam", "mae")
    callback = ka.callbacks.TensorBoardImages(
        tmp_path, IMAGES, update_freq=update_freq, tile_size=16
    )
    model.fit(IMAGES, LABELS, batch_size=1, epochs=2, verbose=0, callbacks=[callback])
    events = EventAccumulator(str(tmp_path / "augmented")).Reload().Tensors("augmented")
    assert [event.step for event in events] == steps
    _, _, *pngs = events[0].tensor_proto.string_val
    assert len(pngs) == 6
    equal(tile(Image.open(io.BytesIO(pngs[1])), 0, 0), IMAGES[1, :, ::-1])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ModuleNotFoundError, match="pip install ipywidgets"):
        ka.browse(IMAGES)


def test_a_list_of_classes_is_captioned_by_their_names():
    def text(label):
        return caption(Scene(IMAGES[0], None, np.array(label)), "abc".__getitem__, 3)

    assert [text(label) for label in ([0, 1], [2, 0, -1], [0, 1, 1])] == ["a, b", "c, a", "b, c"]


def font_with(letter, path):
    """A font whose one letter is a solid square."""
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    square = TTGlyphPen(None)
    square.moveTo((0, 0))
    for corner in ((0, 800), (800, 800), (800, 0)):
        square.lineTo(corner)
    square.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "own"])
    builder.setupCharacterMap({ord(letter): "own"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "own": square.glyph()})
    builder.setupHorizontalMetrics({".notdef": (900, 0), "own": (900, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.save(path)
    return path


def test_names_in_another_script_take_a_font_or_show_their_number(tmp_path):
    def picture(name, **options):
        return np.asarray(ka.preview((IMAGES[:1], np.array([0])), class_names=[name], **options))

    equal(picture("\U00020000"), picture("class 0"))
    square = picture("猫", font=font_with("猫", tmp_path / "a.ttf"))[9:16, 7:14]
    assert square.max() < 50
    with pytest.raises(ValueError, match="`font` must be a .ttf"):
        picture("a", font=tmp_path / "none.ttf")
