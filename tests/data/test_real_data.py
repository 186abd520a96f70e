"""Files from other people's writers, against answers computed with Pillow."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import keras_augment as ka
from tests.data.files import over_white, peek, read
from tests.helpers import close, equal

NEEDS = {
    "datumaro": {"split": "test"},
    "raw_noshape": {"image_shape": (224, 224, 3)},
    "tfx_mnist_floats": {
        "image_key": "image_floats",
        "label_key": "image_class",
        "image_shape": (28, 28, 1),
    },
}
PLAIN = [
    "slim_flowers",
    "tfx_cifar10",
    "tfds_mnist",
    "od_raccoon",
    "deeplab_palette",
    "mnist_raw",
    "tutorial_jpeg",
]


def opened(folder, **options):
    """Two of the sets have only some of their shards, which must then be named."""
    return ka.TFRecordSource(sorted(folder.glob("*-of-*.tfrecord")) or folder, **options)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", [*PLAIN, *NEEDS])
def test_expected_answers(real_data, name):
    answers = json.loads((real_data / "tfrecords/expected.json").read_text())
    assert set(answers) == {*PLAIN, *NEEDS, "datumaro_roboflow"}
    source = opened(real_data / "tfrecords" / name, **NEEDS.get(name, {}))
    records = read(source)
    equal(records, list(source.examples()))  # the graph's decoding, and that of the NumPy codecs
    first = records[0]
    measures = {
        "records": lambda: len(records),
        "first_shape": lambda: first["images"].shape,
        "first_mean": lambda: first["images"].mean(dtype="float64"),
        "first_labels": lambda: [record["labels"] for record in records[:5]],
        "first_boxes_xyxy_pixels": lambda: first["bounding_boxes"]["boxes"],
        "boxes_in_all": lambda: sum(len(r["bounding_boxes"]["boxes"]) for r in records),
    }
    for fact, expected in answers[name].items():
        if fact == "first_mask_counts":
            found = zip(*np.unique(first["segmentation_masks"], return_counts=True), strict=True)
            assert {str(value): count for value, count in found} == expected
        elif fact != "needs":
            close(np.array(measures[fact]()), np.array(expected), 0.001)
    assert source.num_records == len(records)


def test_what_the_data_does_not_say_is_asked_for(real_data):
    folder = real_data / "tfrecords"
    for name, message in {
        "datumaro": r"`split=` with one of \['test', 'train'\]",
        "raw_noshape": "150528 raw bytes.*image_shape=",
        "tfx_mnist_floats": "Pass `image_key`.*'image_floats'",
        "datumaro_roboflow": "train.tfrecord, record 0: the feature 'image/encoded' is empty",
    }.items():
        with pytest.raises(ValueError, match=message):
            ka.TFRecordSource(folder / name)
    (record,) = peek(ka.TFRecordSource(folder / "datumaro", split="train"))
    assert record["bounding_boxes"]["boxes"].shape == (3, 4)


def test_class_names_come_from_side_files(real_data):
    folder = real_data / "tfrecords"
    assert opened(folder / "slim_flowers").class_names[::4] == ["daisy", "tulips"]
    assert ka.TFRecordSource(folder / "tfx_cifar10").class_names[3] == "cat"
    assert ka.TFRecordSource(folder / "od_raccoon").class_names == ["background", "raccoon"]


def as_pillow_shows(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    return np.asarray(over_white(image).convert("RGB"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "packing", [pytest.param(None, marks=pytest.mark.oldest), {"encoding": "png"}, {}], ids=str
)
def test_every_image_file_equals_pillow(real_data, tmp_path, packing):
    """Only a JPEG that the writer turns upright, and so compresses again, may differ at all."""
    paths = sorted(p for p in (real_data / "images").rglob("*.*") if p.suffix != ".txt")
    if packing:  # photographs are slow to compress without loss, so only two stay
        paths = [path for path in paths if path.parent.name != "exif" or "_6" in path.name]
    source = ka.ImageFolderSource(paths, image_dtype="uint8")
    if packing is not None:
        ka.write_tfrecords(source, tmp_path / "all", shuffle=False, progress=False, **packing)
        source = ka.TFRecordSource(tmp_path)
    for path, record, by_codecs in zip(paths, read(source), source.examples(), strict=True):
        assert np.array_equal(record["images"], by_codecs["images"]), path.name
        image = Image.open(path)
        if packing == {} and image.format == "JPEG" and image.getexif().get(0x0112, 1) > 1:
            assert np.abs(record["images"] - as_pillow_shows(path).astype(int)).mean() < 2
        else:
            assert np.array_equal(record["images"], as_pillow_shows(path)), path.name


def test_a_lone_image_keeps_its_channels_and_depth(real_data):
    import cv2

    for path in sorted((real_data / "images/pngsuite").iterdir()):
        (record,) = peek(ka.ImageFolderSource([path]))
        stored = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        order = {"0": [0], "2": [2, 1, 0], "3": [2, 1, 0], "4": [0, 3], "6": [2, 1, 0, 3]}
        assert record["images"].dtype == stored.dtype
        equal(record["images"], stored[..., order[path.name[4]]])


def test_palette_masks_are_class_indices(real_data, tmp_path):
    voc = real_data / "images/voc"
    source = ka.ImageFolderSource(voc / "JPEGImages", masks=voc / "SegmentationClass")
    ka.write_tfrecords(source, tmp_path / "voc", shuffle=False, progress=False)
    expected = [np.asarray(Image.open(p))[..., None] for p in sorted(voc.glob("Seg*/*.png"))]
    for each in (source, ka.TFRecordSource(tmp_path)):
        equal([record["segmentation_masks"] for record in peek(each)], expected)
        assert each.class_names[15] == "person"


def test_decoding_a_window_equals_decoding_all(real_data):
    paths = sorted((real_data / "photos").iterdir())[:12]
    paths += [
        *sorted(real_data.glob("images/formats/*.jpg")),
        real_data / "images/exif/Landscape_6.jpg",
    ]
    source, crop = ka.ImageFolderSource(paths), ka.CenterCrop(61, 75)
    (batch,) = source.dataset(64, crop, training=False).as_numpy_iterator()
    for path, image in zip(paths, batch, strict=True):
        whole = as_pillow_shows(path)
        top, left = (whole.shape[0] - 61) // 2, (whole.shape[1] - 75) // 2
        if min(top, left) >= 0:
            equal(image, whole[top : top + 61, left : left + 75])


def test_plain_examples_are_whole_though_some_objects_have_no_mask(real_data):
    source = ka.VocSource(real_data / "annotated/voc_icevision")
    assert source._reader.index.lacks_masks
    equal(source.examples()[0], peek(source, 1)[0])
