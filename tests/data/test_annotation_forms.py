"""Annotations that could be misread give the right objects, or an error that says what to pass."""

import json

import numpy as np
import pytest

import keras_augment as ka
from keras_augment.data.codecs import runs
from tests.data import annotated
from tests.data.annotated import SIZES, coco_content, expected, write_coco, write_voc, write_yolo
from tests.data.files import pack, peek, save
from tests.helpers import close, equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def first_boxes(source):
    return peek(source, 1)[0]["bounding_boxes"]


def with_objects(*objects):
    """A COCO file's content, with these objects on the image of 40x60."""
    entries = [{"image_id": 10, "category_id": 3} | each for each in objects]
    return coco_content() | {"annotations": entries}


@pytest.mark.parametrize(
    ("entry", "box_format"),
    [
        ({"bbox": [0.1, 0.1, 0.4, 0.7]}, "rel_xywh"),
        ({"bbox": [0.1, 0.1, 0.4, 0.7], "segmentation": [[6, 4, 30, 8, 24, 32]]}, "rel_xywh"),
        ({"bbox": [6, 4, 30, 32], "segmentation": [[6, 4, 30, 8, 24, 32]]}, "xyxy"),
        ({"bbox": [18, 18, 24, 28], "segmentation": [[6, 4, 30, 8, 24, 32]]}, "center_xywh"),
        ({"bbox": [6, 4, 30, 32], "area": 24 * 28}, "xyxy"),
    ],
)
def test_coco_boxes_in_another_form_need_their_format(tmp_path, entry, box_format):
    path = write_coco(tmp_path, with_objects(entry))
    with pytest.raises(ValueError, match=f"instances_val2017.json.*box_format='{box_format}'"):
        ka.CocoSource(path, on_error="skip")
    source = ka.CocoSource(path, box_format=box_format)
    close(first_boxes(source)["boxes"], np.array([[6, 4, 30, 32]]))


def test_boxes_that_stick_far_out_are_corners_only_if_most_could_be(tmp_path):
    far, slightly, small = ({"bbox": b} for b in ([30, 9, 55, 30], [9, 9, 54, 33], [40, 9, 5, 5]))
    with pytest.raises(ValueError, match="two corners.*box_format='xywh' if they are right"):
        ka.CocoSource(write_coco(tmp_path, with_objects(far, slightly)))
    for sound in ([slightly], [far, small], [{"bbox": [0, 0, 1, 1]}]):
        source = ka.CocoSource(write_coco(tmp_path, with_objects(*sound)))
        assert len(first_boxes(source)["labels"]) == len(sound)
    path = write_yolo(tmp_path / "yolo")
    (tmp_path / "yolo/labels/train/b.txt").unlink()
    (tmp_path / "yolo/labels/train/a.txt").write_text("0 0.75 0.5 1 0.75")
    with pytest.raises(ValueError, match="a.txt.*two corners.*box_format='rel_xyxy'"):
        ka.YoloSource(path)
    assert first_boxes(ka.YoloSource(path, box_format="rel_xyxy"))["boxes"].tolist() == [
        [45, 20, 60, 30]
    ]


def test_an_object_with_only_a_box_is_ignored_in_class_masks(tmp_path):
    content = coco_content()
    content["annotations"][1]["segmentation"] = []
    source = ka.CocoSource(path := write_coco(tmp_path, content))
    right = np.zeros((40, 60), "uint8")
    right[10:36, 18:54] = 255
    right[expected("a")["instance_masks"][0] > 0] = 2
    for each in (source, source.cached(), pack(source, tmp_path / "out/a", shuffle=False)):
        equal(peek(each, 1)[0]["segmentation_masks"][..., 0], right)
        assert each._reader.index.ignored_class == 255
        with pytest.raises(ValueError, match="only a box.*segmented=True"):
            each.dataset(1, training=False, y="instance_masks")
    whole = ka.CocoSource(path, segmented=True)
    assert whole.names == ["b.png", "c.png"] and whole._reader.index.ignored_class is None
    assert [record["image_ids"] for record in peek(whole)] == [11, 12]


def test_a_coco_keypoint_stays_on_its_pixel_in_a_mirror(tmp_path):
    entry = {"bbox": [1, 1, 9, 9], "keypoints": [3, 5, 2, 7.25, 2.5, 1, 0, 0, 0]}
    (record,) = peek(ka.CocoSource(write_coco(tmp_path, with_objects(entry))), 1)
    assert record["keypoints"].tolist() == [[[3.5, 5.5, 2], [7.75, 3, 1], [0, 0, 0]]]
    given = {key: record[key] for key in ("images", "keypoints")}
    mirrored = ka.Pipeline([ka.RandomFlip(p=1)], keypoint_pairs=[])(given)
    x, y = np.asarray(mirrored["keypoints"])[0, 0, :2].astype(int)
    assert (x, y) == (56, 5)
    equal(mirrored["images"][y, x], record["images"][5, 3])


@pytest.mark.parametrize("compressed", [True, False])
def test_run_lengths_of_a_transposed_size_are_refused(tmp_path, compressed):
    counts = runs.of_mask(np.eye(60, 40)).decode() if compressed else [400, 2000]
    content = with_objects(
        {"bbox": [1, 1, 9, 9], "segmentation": {"size": [60, 40], "counts": counts}}
    )
    del content["images"][0]["height"], content["images"][0]["width"]
    with pytest.raises(ValueError, match=r"mask's size is \[60, 40\], but its image's \[40, 60\]"):
        ka.CocoSource(write_coco(tmp_path, content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_coco_split_is_numbered_as_the_training_file_beside_it(tmp_path, encoding):
    trained = [{"id": 1, "name": "\u00e9meu"}, {"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}]
    path = write_coco(tmp_path)
    text = json.dumps(coco_content() | {"categories": trained}, ensure_ascii=False)
    path.with_name("instances_train2017.json").write_text(text, encoding)
    source = ka.CocoSource(path)
    assert (source.class_names, source.category_ids) == (["\u00e9meu", "cat", "dog"], [1, 3, 17])
    assert first_boxes(source)["labels"].tolist() == [2, 1]


def test_voc_and_yolo_splits_are_numbered_as_the_training_split(tmp_path):
    for split, names in (("train", ["cat", "dog"]), ("val", ["dog"])):
        voc, yolo = tmp_path / f"voc_{split}", tmp_path / f"yolo/{split}"
        for image in (voc / "a.png", yolo / "images/a.png"):
            save(image, annotated.pixels_of("a"))
        objects = [(name, [1, 1, 5, 5]) for name in names]
        (voc / "a.xml").write_text(annotated.voc_text("a", SIZES["a"], objects))
        (yolo / "classes.txt").write_text("\n".join(names))
        (yolo / "images/a.txt").write_text("0 0.5 0.5 0.2 0.2")
    for source in (ka.VocSource(voc), ka.YoloSource(yolo), ka.YoloSource(yolo.parent, split="val")):
        assert source.class_names == ["cat", "dog"]
        assert first_boxes(source)["labels"].tolist() == [1]


def test_yolo_labels_follow_their_names(tmp_path):
    path = write_yolo(tmp_path)
    for names, labels in ((["dog", "emu", "cat"], [0, 2]), (["Katze", "Hund"], [1, 0])):
        source = ka.YoloSource(path, class_names=names)
        assert (source.class_names, first_boxes(source)["labels"].tolist()) == (names, labels)
    with pytest.raises(ValueError, match="line 2: its class, 'cat', is not among `class_names`"):
        ka.YoloSource(path, class_names=["dog"])


def test_yolo_paths_keys_and_rows_as_people_write_them(tmp_path):
    for folder, name in (("train", "a"), ("set/train", "b")):
        save(tmp_path / f"{folder}/images/{name}.png", annotated.pixels_of(name))
        rows = "0 0.5 0.5 0.2 0.4 0.5 0.25 2\n0 .5 .5 .20 .40 .5 .25 2"
        (tmp_path / f"{folder}/images/{name}.txt").write_text(rows)
    path = tmp_path / "set/data.yaml"
    path.write_text("validation: ../train/images\nnames: [cat]\nkpt_shape: [1, 3]\nflip_idx: [0]")
    source = ka.YoloSource(path, split="val")
    assert (source.names, source.keypoint_pairs) == (["a.png"], [])
    close(first_boxes(source)["boxes"], np.array([[24, 12, 36, 28]]))
    (tmp_path / "train/images/a.txt").write_text("0 0.5 0.5 0.2 0.4 45 20 2")
    with pytest.raises(ValueError, match="a.txt, line 1: .*fractions.*keypoints"):
        ka.YoloSource(path)


def test_a_voc_box_with_equal_edges_is_one_pixel_wide(tmp_path):
    objects = [("cat", [7, 3, 7, 9]), ("cat", [60, 40, 60, 40])]
    file = write_voc(tmp_path, masks=False) / "Annotations/a.xml"
    file.write_text(annotated.voc_text("a", SIZES["a"], objects))
    assert first_boxes(ka.VocSource(tmp_path))["boxes"].tolist() == [[7, 3, 8, 9], [59, 39, 60, 40]]


def test_empty_and_deeply_nested_files_are_named_with_the_cause(tmp_path):
    for file in write_voc(tmp_path / "voc", masks=False).glob("Annotations/*"):
        file.write_text("")
    with pytest.raises(ValueError, match="a.xml: it is empty"):
        ka.VocSource(tmp_path / "voc")
    for source, name in ((ka.CocoSource, "deep.json"), (ka.YoloSource, "deep.yaml")):
        (tmp_path / name).write_text('{"images": ' * 20_000)
        with pytest.raises(ValueError, match=f"{name} is nested too deeply"):
            source(tmp_path / name)
