"""Every real data set opens by a line of the manual, and its small detector learns from one."""

import re
import zipfile

import numpy as np
import pytest

import keras_augment as ka
from tests.data.files import encoded, pack, peek, read
from tests.helpers import ROOT, close, equal, noise

FOLDERS = {
    "coco": "annotated/coco_icevision",
    "people": "annotated/coco_mmpose_keypoints",
    "export": "annotated/yolo_labelformat_seg",
    "boxes": "annotated/yolo_labelformat_boxes",
    "voc": "annotated/voc_icevision",
    "bccd": "annotated/voc_bccd",
    "dota": "oriented/dota",
    "obb": "oriented/yolo",
    "labelme": "exports/labelme",
    "retinanet": "exports/box_table",
    "hub": "packed/parquet",
    "shards": "packed/webdataset",
    "membrane": "layouts/unet_membrane",
    "camvid": "layouts/camvid_fastai",
    "cityscapes": "layouts/cityscapes",
    "rooms": "layouts/roboflow_masks",
    "eggs": "layouts/roboflow_classes",
    "pets": "layouts/kaggle_multilabel",
    "celeba": "layouts/celeba",
    "patches": "layouts/earth_engine",
    "tfds": "layouts/tfds",
}
LINES = re.findall(r"`(ka\.\w+\([^`]*\))`", (ROOT / "docs/layouts.md").read_text())
# The shape of each target of the first record, where its line is there to find that target.
SHAPES = {
    "people": {"keypoints": (1, 17, 3), "instance_masks": (1, 425, 640)},
    "camvid/images": {"segmentation_masks": (720, 960, 1)},
    "cityscapes/leftImg8bit": {"segmentation_masks": (1, 5, 1)},
    "obb": {"oriented_boxes": {"corners": (9, 4, 2), "labels": (9,)}},
    "rooms": {"segmentation_masks": (640, 640, 1)},
    "eggs": {"labels": (4,)},
    "pets/images": {"labels": (3,)},
    "celeba/Img/img_align_celeba": {"labels": (8,)},
    "tfds/wider": {"bounding_boxes": {"boxes": (1, 4), "labels": (1,)}},
    "tfds/birds": {"bounding_boxes": {"boxes": (1, 4), "labels": (1,)}},
    "tfds/cityscapes": {"segmentation_masks": (20, 30, 1)},
    "tfds/nyu": {"depth": (20, 30)},
    "tfds/eurosat": {"images": (8, 8, 13)},
    "tfds/video": {"images": (3, 20, 30, 3)},
    "patches": {"images": (316, 316, 5)},
}
# One set for each kind of thing that a preview has to show and the writer has to store.
PACKED = {
    "hub",
    "shards/sample.tgz",
    "people",
    "voc",
    "dota",
    "camvid/images",
    "pets/images",
    "tfds/floatpng",
    "tfds/video",
    "tfds/nyu",
    "patches",
}

pytestmark = pytest.mark.filterwarnings("ignore:Skipping", "ignore:. of the . (images|objects)")


def path_in(line):
    return line.split('"')[1]


def shapes_of(value):
    return (
        {k: shapes_of(v) for k, v in value.items()} if isinstance(value, dict) else np.shape(value)
    )


@pytest.fixture
def sets(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, folder in FOLDERS.items():
        (tmp_path / name).symlink_to(real_data / folder)
    np.save("images.npy", noise(5, 8, 8, 3))
    np.save("labels.npy", np.arange(5))
    with zipfile.ZipFile("cifar.zip", "w") as archive:
        for name in ("train/cat/0", "train/dog/1", "test/cat/2", "test/dog/3"):
            archive.writestr(f"cifar/{name}.png", encoded(noise(8, 8, 3)))
    return tmp_path


def test_no_set_is_left_out(real_data, sets):
    present = {path for kind in ("annotated", "layouts") for path in (real_data / kind).iterdir()}
    opened = {(sets / path_in(line)).resolve() for line in LINES}
    for folder in present | set((real_data / "layouts/tfds").iterdir()):
        assert any(path.is_relative_to(folder) for path in opened), folder
    assert {*SHAPES, *PACKED} <= set(map(path_in, LINES))


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("line", LINES, ids=path_in)
def test_each_line_opens_and_each_kind_of_set_previews_and_packs(sets, line):
    source = eval(line)
    records = peek(source, 4)
    assert SHAPES.get(path_in(line), {}).items() <= shapes_of(records[0]).items()
    equal(read(source), peek(source))  # the graph's decoding, and that of the NumPy codecs
    if path_in(line) in PACKED:
        assert ka.preview(source, count=1).width > 100
        packed = pack(source, "out/set", shuffle=False)
        close(peek(packed, 4), records)
        assert (packed.class_names, packed.num_records) == (source.class_names, source.num_records)


@pytest.mark.long
def test_the_small_detector_learns(sets):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/annotations.md").read_text(), re.S)[-1]
    assert len(code.split("\n\n")[0].splitlines()) <= 10
    code = code.replace("annotations/instances_val2017.json", "annotations.json")
    exec(f"import keras, keras_augment as ka\n{code}", names := {})
    first, *_, last = names["history"].history["loss"]
    assert last < 0.85 * first
