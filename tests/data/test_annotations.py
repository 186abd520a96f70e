"""COCO, YOLO and VOC sets, against pycocotools and against what was written."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO

import keras_augment as ka
from keras_augment.data.codecs import runs
from keras_augment.data.formats.annotations.annotations import mirrored_pairs
from keras_augment.data.tfdata.decoders import regions
from keras_augment.native import regions as natively
from keras_augment.targets.regions import painted
from tests.data import annotated
from tests.data.annotated import SIZES, coco_content, expected, write_coco, write_voc, write_yolo
from tests.data.files import pack, peek, read, save
from tests.helpers import close, equal

OPEN = {
    "coco": lambda folder, **options: ka.CocoSource(write_coco(folder), **options),
    "yolo": lambda folder, **options: ka.YoloSource(write_yolo(folder), **options),
    "voc": lambda folder, **options: ka.VocSource(write_voc(folder), **options),
}
TARGETS = ["bounding_boxes", "instance_masks", "segmentation_masks"]


def boxes_of(source):
    return [record["bounding_boxes"]["boxes"].round(3).tolist() for record in peek(source)]


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("kind", OPEN)
def test_each_format_gives_what_was_written(tmp_path, kind):
    source = OPEN[kind](tmp_path)
    assert (source.class_names, source.num_records) == (["cat", "dog"], 3)
    for name, record in zip(SIZES, read(source), strict=True):
        right = expected(name)
        if kind == "voc" and name == "a":  # one file marks all the objects, so the later one wins
            right["instance_masks"][0] &= 1 - right["instance_masks"][1]
        close({key: record[key] for key in right}, right)
    flags = {"coco": "iscrowd", "voc": "difficult"}
    assert kind == "yolo" or peek(source, 1)[0][flags[kind]].tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["coco", "voc"])  # YOLO's objects are held as COCO's are
def test_packing_and_caching_keep_everything(tmp_path, kind):
    source = OPEN[kind](tmp_path)
    packed = pack(source, tmp_path / "out/a", shuffle=False)
    copies, right = [packed, source.cached()], peek(source)
    if kind == "coco":
        copies.append(pack(packed.cached(), tmp_path / "out/b"))
    for copy in copies:
        close(peek(copy), right)
        assert (copy.class_names, copy.keypoint_pairs) == (["cat", "dog"], source.keypoint_pairs)
        assert copy.category_ids == source.category_ids
    assert copy.names == ["a.png", "b.png", "c.png"]


@pytest.mark.slow
def test_resizing_takes_masks_along_and_keeps_the_original_sizes(tmp_path):
    source = OPEN["coco"](tmp_path)
    keys = ["instance_masks", "original_sizes", "bounding_boxes"]
    right = expected("a")
    for copy in (
        source.cached(resize=(20, 30)),
        pack(source, tmp_path / "out/a", resize=(20, 30), shuffle=False),
    ):
        ((_, y),) = copy.dataset(3, training=False, y=keys).as_numpy_iterator()
        equal(y["instance_masks"][0], right["instance_masks"][:, 1::2, 1::2])
        close(y["bounding_boxes"]["boxes"][0], right["bounding_boxes"]["boxes"] / 2)
        assert y["original_sizes"].tolist() == list(map(list, SIZES.values()))


@settings(max_examples=40)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 4), st.integers(0, 10**6))
def test_run_lengths_are_painted_as_pycocotools_decodes_them(height, width, count, seed):
    rng = np.random.default_rng(seed)
    shares = rng.choice([0, 0.002, 0.05, 0.5, 1], (count, 1))
    flips = np.cumsum(rng.random((count, width * height)) < shares, axis=1) + rng.integers(2)
    masks = (flips % 2).astype("uint8").reshape(count, width, height).swapaxes(1, 2)
    strings = [coco.encode(np.asfortranarray(mask))["counts"] for mask in masks]
    size = tf.constant([[height, width]])
    maps, members = regions._found(tf.constant([strings], tf.string), size)
    equal(painted(tf.reshape(maps, (1, height, width, 1)), members)[0], masks)
    region_map, members = natively.found(strings, np.zeros(0), (height, width))
    equal(natively.painted(region_map[None], members[None])[0], masks)


@pytest.mark.slow
def test_both_kinds_of_run_lengths_and_polygons_in_parts(tmp_path):
    content, right = coco_content(), expected("a")["instance_masks"]
    first, second, third = content["annotations"]
    edges = np.flatnonzero(np.diff(right[0].ravel("F"), prepend=0, append=2))
    first["segmentation"] = {"size": [40, 60], "counts": np.diff(edges, prepend=0).tolist()}
    second["segmentation"] = {"size": [40, 60], "counts": runs.of_mask(right[1]).decode()}
    third["segmentation"] += [[20, 2, 28, 2, 28, 9], [1, 1, 2, 2]]
    path = write_coco(tmp_path, content)
    a, b, _ = read(ka.CocoSource(path))
    equal(a["instance_masks"], right)
    third["segmentation"].pop()  # two points cover nothing
    reference = COCO(path)
    equal(b["instance_masks"][0], reference.annToMask(third))


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, (20, 30)], ids=["mixed sizes", "one size"])
def test_a_batch_keeps_all_of_an_object_in_its_slot(tmp_path, size):
    source = OPEN["coco"](tmp_path)
    source = source.cached(resize=size) if size else source
    layers = [ka.Resize(40, 60), ka.RandomFlip(p=1), ka.Crop(40, 20)]
    keys = [*TARGETS, "keypoints", "iscrowd", "image_ids", "names"]
    dataset = source.dataset(
        3, ka.Pipeline(layers), training=True, shuffle=False, y=keys, max_boxes=5
    )
    assert dataset.element_spec[1]["instance_masks"].shape == (None, 5, 40, 20)
    ((_, y),) = dataset.as_numpy_iterator()
    assert y["bounding_boxes"]["labels"].tolist() == [[-1, 0] + [-1] * 3, [0] + [-1] * 4, [-1] * 5]
    assert y["iscrowd"].tolist() == [[0, 1, 0, 0, 0], [0] * 5, [0] * 5]
    assert y["image_ids"].tolist() == [10, 11, 12] and y["names"][2] == b"c.png"
    assert (
        y["instance_masks"].any(axis=(2, 3)).tolist()
        == (y["bounding_boxes"]["labels"] == 0).tolist()
    )
    equal(y["instance_masks"][0, 1], expected("a")["instance_masks"][1, :, ::-1][:, :20])
    equal(y["segmentation_masks"][0, ..., 0], y["instance_masks"][0, 1])
    # The mirror makes the right ear the left one, without the pipeline being told the pairs.
    assert y["keypoints"].shape == (3, 5, 3, 3)
    close(y["keypoints"][0, 1, :2], np.array([[5.5, 10.5, 1], [41.5, 10.5, 0]]))


@pytest.mark.slow
def test_masks_cost_nothing_unless_they_are_asked_for(tmp_path, monkeypatch):
    coco_source, voc_source = OPEN["coco"](tmp_path / "coco"), OPEN["voc"](tmp_path / "voc")
    monkeypatch.delattr(runs, "of_outlines")
    for path in tmp_path.glob("voc/Segmentation*/*"):
        path.unlink()
    for source in (coco_source, voc_source):
        ((_, y),) = source.dataset(3, ka.Resize(8, 8), training=False, y="bounding_boxes")
        assert y["labels"].numpy().tolist() == [[1, 0], [0, -1], [-1, -1]]


def test_mosaic_refuses_what_would_fall_out_of_step(tmp_path):
    boxes = {"boxes": np.float32([[0, 0, 2, 2]] * 2), "labels": np.int64([0, 1])}
    record = {"images": np.zeros((4, 4, 3), "uint8"), "bounding_boxes": boxes, "areas": np.ones(2)}
    shorter = record | keras.tree.map_structure(
        lambda a: a[:1], {"bounding_boxes": boxes, "areas": np.ones(2)}
    )
    with pytest.raises(ValueError, match=r"\['areas'\] would not follow"):
        pack([record, shorter], tmp_path / "set").dataset(
            2, ka.Mosaic(), training=True, y=["bounding_boxes", "areas"]
        )


def changed(*path, to):
    def change(content):
        *outer, last = path
        for key in outer:
            content = content[key]
        content[last] = to

    return change


@pytest.mark.parametrize(
    ("change", "message", "kept"),
    [
        (
            changed("images", 1, "file_name", to="x.png"),
            "image 11: there is no image .*x.png",
            [2, 0],
        ),
        (
            changed("images", 1, "width", to=31),
            r"image 11 \(b.png\): .*\(50, 30\).*\(50, 31\)",
            [2, 0],
        ),
        (
            changed("annotations", 0, "category_id", to=4),
            "annotation 1: its category_id, 4",
            [1, 1, 0],
        ),
        (changed("annotations", 0, "image_id", to=4), "annotation 1: its image_id, 4", [1, 1, 0]),
        (
            changed("annotations", 2, "bbox", 2, to=0),
            "annotation 3: its box has no area",
            [2, 0, 0],
        ),
        (
            changed("annotations", 2, "bbox", 0, to=99),
            "annotation 3: its box lies outside",
            [2, 0, 0],
        ),
        (changed("annotations", 2, "bbox", to=[1, 2]), "annotation 3: its 'bbox' must", [2, 0, 0]),
        (changed("annotations", 2, "keypoints", to=[1, 2]), "3: its 'keypoints' must", [2, 0, 0]),
        (changed("annotations", 2, "segmentation", 0, to=[1] * 7), "3: a polygon", [2, 0, 0]),
        (
            changed("annotations", 2, "segmentation", 0, to=[0, 0, 30, 50] * 20_000),
            "annotation 3: its polygon's perimeter is above the limit of 2,000,000 pixels",
            [2, 0, 0],
        ),
        (
            changed("annotations", 2, "segmentation", 0, to=[0.1, 0.1, 0.9, 0.5, 0.1, 0.9]),
            "annotation 3: its polygon holds fractions",
            [2, 0, 0],
        ),
        (changed("annotations", 2, "segmentation", 0, 0, to=1e9), "3: its polygon lies", [2, 0, 0]),
        (
            changed("annotations", 2, "segmentation", to={"size": [50, 30], "counts": [5, 5]}),
            "annotation 3: the run lengths",
            [2, 0, 0],
        ),
        (
            changed("annotations", 2, "segmentation", to={"size": [5, 2], "counts": [5, 5]}),
            r"annotation 3: its mask's size is \[5, 2\]",
            [2, 0, 0],
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_faulty_coco_entry_is_named_and_can_be_skipped(tmp_path, change, message, kept):
    change(content := coco_content())
    if "(b.png" in message.replace("\\", ""):
        content["annotations"][2]["segmentation"] = []
    path = write_coco(tmp_path, content)
    with pytest.raises(ValueError, match=f'instances_val2017.json, .*{message}.*on_error="skip"'):
        ka.CocoSource(path)
    with pytest.warns(UserWarning, match=message):
        source = ka.CocoSource(path, on_error="skip")
    assert source._reader.index.objects.counts.tolist() == kept


@pytest.mark.slow
def test_compressed_run_lengths_that_do_not_fit_are_found_when_they_are_read(tmp_path):
    content = coco_content()
    content["annotations"][2]["segmentation"] = {"size": [50, 30], "counts": "55"}
    source = ka.CocoSource(write_coco(tmp_path, content))
    with pytest.raises(tf.errors.OpError, match="b.png: the run lengths"):
        read(source)


def test_coco_files_are_found_told_apart_and_limited(tmp_path):
    path = write_coco(tmp_path)
    source = ka.CocoSource(tmp_path, class_names=["dog", "emu", "cat"])
    assert source.category_ids == [17, -1, 3] and source.keypoint_pairs == [(0, 1)]
    assert peek(source, 1)[0]["bounding_boxes"]["labels"].tolist() == [0, 2]
    assert ka.CocoSource(path).category_ids == [3, 17]
    train = path.with_name("instances_train2017.json")
    train.write_text(path.read_text(), "utf-16")
    assert ka.CocoSource(tmp_path, split="train", images="val2017").num_records == 3
    captions = coco_content() | {"annotations": [{"image_id": 10, "caption": "A cat."}]}
    for attempt, message in {
        lambda: ka.CocoSource(tmp_path): "several annotation files.*`split`",
        lambda: ka.CocoSource(train): "such as 'a.png', are not in.*`images`",
        lambda: ka.CocoSource(path, max_annotation_bytes=99): "above max_annotation_bytes=99",
        lambda: ka.CocoSource(path, class_names=["cat"]): "annotation 1: its class, 'dog'",
        lambda: ka.CocoSource(write_coco(tmp_path, captions)): "not of objects",
        lambda: ka.CocoSource(write_coco(tmp_path, [{"score": 1}])): "list of predictions",
    }.items():
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            attempt()


@pytest.mark.slow
@pytest.mark.parametrize("upright", [True, False])
def test_the_annotated_size_says_whether_an_exif_turn_was_made(tmp_path, upright):
    path, exif = write_coco(tmp_path), Image.Exif()
    exif[0x0112] = 6
    pixels = annotated.pixels_of("a")
    save(tmp_path / "val2017/a.png", np.rot90(pixels) if upright else pixels, exif=exif)
    source = ka.CocoSource(path)
    for each in (source, pack(source, tmp_path / "out/a", shuffle=False)):
        equal(peek(each, 1)[0]["images"], pixels)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.2 0.2", "its class is 2, but the classes are 0 to 1"),
        ("0 0.5 0.5 0.2", "it has 3 numbers"),
        ("0 0,5 0,5 0,2 0,2", "it must hold numbers with a decimal point"),
        ("0 nan 0.5 0.2 0.2", "it must hold numbers"),
        ("0 15 25 6 10", "its coordinates must be fractions"),
        ("0 0.5 0.5 0 0.2", "its box has no area"),
        ("0" + " 0 0 1 1" * 20_000, "its polygon's perimeter is above the limit"),
    ],
    ids=range(7),
)
def test_a_faulty_yolo_line_is_named_and_can_be_skipped(tmp_path, line, message):
    path = write_yolo(tmp_path)
    (tmp_path / "labels/train/b.txt").write_text(f"1 0.5 0.5 0.2 0.4\r\n\r\n{line}")
    with pytest.raises(ValueError, match=f"b.txt, line 3: {message}"):
        ka.YoloSource(path)
    with pytest.warns(UserWarning, match=message):
        assert boxes_of(ka.YoloSource(path, on_error="skip"))[1] == [[12, 15, 18, 35]]


def test_yolo_poses_splits_and_lists(tmp_path):
    annotated.save_images(tmp_path / "valid/images")
    (tmp_path / "valid/labels").mkdir()
    (tmp_path / "valid/labels/a.txt").write_text("1 0.5 0.5 0.2 0.4 0.5 0.25 0 0")
    (tmp_path / "train.txt").write_text("./valid/images/b.png\n./valid/images/a.png\n")
    (tmp_path / "pose.yaml").write_text(
        "path: /elsewhere\ntrain: train.txt\nval: ../valid/images\ntest:\n"
        "names: [no, 007]\nkpt_shape: [2, 2]\nflip_idx: [1, 0]\n"
    )
    with pytest.raises(ValueError, match=r"several splits.*\['train', 'val'\]"):
        ka.YoloSource(tmp_path)
    source = ka.YoloSource(tmp_path, split="valid")
    assert (source.class_names, source.keypoint_pairs) == (["no", "007"], [(0, 1)])
    close(peek(source, 1)[0]["keypoints"], np.array([[[30, 10, 2], [0, 0, 0]]]))
    assert boxes_of(ka.YoloSource(tmp_path, split="train")) == [[], [[24, 12, 36, 28]]]
    (tmp_path / "valid/labels/gone.txt").touch()
    with pytest.raises(ValueError, match="gone.txt: it has no image"):
        ka.YoloSource(tmp_path, split="val")


def test_yolo_without_a_yaml_file_and_with_one_that_would_run_code(tmp_path):
    path = write_yolo(tmp_path)
    path.write_text("train: images/train\nnames: !!python/object/apply:os.mkdir [cat, dog]")
    assert ka.YoloSource(path).class_names == ["cat", "dog"]
    path.unlink()
    (tmp_path / "classes.txt").write_text("x\ny\n")
    (tmp_path / "labels/train/c.txt").write_bytes(b"PK\x03\x04")
    with pytest.warns(UserWarning, match="c.txt: it is a zip archive"):
        source = ka.YoloSource(tmp_path, on_error="skip")
    assert (
        source.num_records == 2
        and source.class_names == ["x", "y"]
        and boxes_of(source)[1] == [[3, 5, 27, 45]]
    )


def test_coco_takes_no_other_splits_images_or_file(tmp_path):
    annotated.save_images(tmp_path / "train")
    save(tmp_path / "val/a.png", annotated.pixels_of("a"))
    content = coco_content()
    content["images"], content["annotations"] = content["images"][:1], []
    for name in ("val_annotations", "other", "trainval"):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    assert "val" in ka.CocoSource(tmp_path, split="valid")._reader.index.files[0][-9:]
    with pytest.raises(ValueError, match="could be in any of.*`images`"):
        ka.CocoSource(tmp_path / "other.json")
    content["images"][0]["file_name"] = "../../media/upload/1/a.png"
    (tmp_path / "val.json").write_text(json.dumps(content))
    assert ka.CocoSource(tmp_path / "val.json")._reader.index.names == ["a.png"]


def test_keypoints_are_paired_by_the_side_in_their_names():
    assert mirrored_pairs(["LHip", "lip", "R_Paw", "RHip", "L_Paw"]) == [(0, 3), (4, 2)]


@pytest.mark.slow
def test_voc_as_cvat_and_roboflow_export_it(tmp_path):
    root, right = write_voc(tmp_path / "cvat"), expected("a")
    (root / "labelmap.txt").write_text(
        "# label:color\nbackground:0,0,0::\ncat:9,9,1::\ndog:5,0,7::"
    )
    for kind, colors in (("Class", [(9, 9, 1), (5, 0, 7)]), ("Object", [(128, 0, 0), (0, 128, 0)])):
        for path in root.glob(f"Segmentation{kind}/*"):
            save(path, np.uint8([(0, 0, 0), *colors])[np.asarray(Image.open(path))])
    record = read(ka.VocSource(root))[0]
    equal(record["segmentation_masks"], right["segmentation_masks"])
    equal(record["instance_masks"][1], right["instance_masks"][1])
    for split, label in (("train", "cat"), ("valid", "dog")):
        save(tmp_path / f"robo/{split}/a.png", right["images"])
        text = annotated.voc_text("a", SIZES["a"], [(label, [1, 1, 5, 5])])
        (tmp_path / f"robo/{split}/a.xml").write_text(text)
    for source in (
        ka.VocSource(tmp_path / "robo/valid"),
        ka.VocSource(tmp_path / "robo", split="val"),
    ):
        assert (source.class_names, source.num_records) == (["cat", "dog"], 1)


def test_voc_neither_borrows_an_image_nor_drops_one_silently(tmp_path):
    write_voc(tmp_path, masks=False)
    (tmp_path / "Annotations/c.xml").unlink()
    with pytest.warns(UserWarning, match="1 image.*c.png, have no XML file"):
        ka.VocSource(tmp_path)
    (tmp_path / "Annotations/d.xml").write_text(annotated.voc_text("a", SIZES["a"], []))
    with pytest.raises(ValueError, match="d.xml: there is no image 'd'"):
        ka.VocSource(tmp_path)


def test_files_as_editors_save_them(tmp_path):
    path = write_yolo(tmp_path / "yolo")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r"))
    assert ka.YoloSource(path.parent).class_names == ["cat", "dog"]
    path.write_text("")
    with pytest.raises(ValueError, match="data.yaml is not a YOLO set's YAML file"):
        ka.YoloSource(path.parent)
    folder = write_voc(tmp_path / "voc", masks=False) / "Annotations"
    spellings = {"a": ("big\N{NO-BREAK SPACE}cafe\u0301", "utf-16"), "b": (" big café", "cp1252")}
    for name, (spelling, encoding) in spellings.items():
        text = annotated.voc_text(name, SIZES[name], [(spelling, [1, 1, 5, 5])])
        (folder / f"{name}.xml").write_text(text, encoding)
    assert ka.VocSource(folder).class_names == ["big café"]


def test_voc_splits_share_their_classes_and_masks_follow_given_ones(tmp_path):
    write_voc(tmp_path)
    val = ka.VocSource(tmp_path, split="val")  # which has no dog
    assert (val.class_names, val.num_records) == (["cat", "dog"], 2)
    (unstated, *_) = peek(ka.VocSource(tmp_path, class_names=["dog", "cat"]))
    equal(unstated["segmentation_masks"], expected("a")["segmentation_masks"])
    (tmp_path / "labels.txt").write_text("_background_\ncat\ndog")
    (swapped, *_) = peek(ka.VocSource(tmp_path, class_names=["dog", "cat"]))
    assert swapped["bounding_boxes"]["labels"].tolist() == [0, 1]
    equal(swapped["segmentation_masks"], np.array([0, 2, 1])[expected("a")["segmentation_masks"]])
    with pytest.raises(ValueError, match=r"no list for the split 'test'.*\['val'\]"):
        ka.VocSource(tmp_path, split="test")


@pytest.mark.slow
def test_voc_images_without_masks_are_ignored_or_left_out(tmp_path):
    write_voc(tmp_path)
    for path in tmp_path.glob("Segmentation*/b.png"):
        path.unlink()
    source = ka.VocSource(tmp_path)
    assert (read(source)[1]["segmentation_masks"] == 255).all()
    assert source._reader.index.ignored_class == 255
    assert ka.VocSource(tmp_path, segmented=True).num_records == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (annotated.voc_text("b", (50, 30), [("cat", [2, 1, 1, 5])]), ", object 1: .*no area"),
        (annotated.voc_text("b", (50, 30), [("cat", [1, 1, "2,5", 5])]), ", object 1: its <xmax>"),
        (annotated.voc_text("b", (50, 30), [("emu", [1, 1, 2, 5])]), ", object 1: .*'emu'"),
        (annotated.voc_text("b", (50, 50), []), r" \(b.png\): .*annotated as \(50, 50\)"),
        (" \n", ": it is empty"),
        ("<annotation><size>", ": it is not valid XML"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', ": it defines XML entities"),
    ],
    ids=range(7),
)
def test_a_faulty_voc_file_is_named_and_can_be_skipped(tmp_path, text, message):
    (write_voc(tmp_path, masks=False) / "Annotations/b.xml").write_text(text)
    with pytest.raises(ValueError, match=f"b.xml{message}"):
        ka.VocSource(tmp_path, class_names=["cat", "dog"])
    with pytest.warns(UserWarning, match=message):
        source = ka.VocSource(tmp_path, class_names=["cat", "dog"], on_error="skip")
    assert list(map(len, boxes_of(source))) == ([2, 0, 0] if "object" in message else [2, 0])


@pytest.mark.slow
def test_the_writer_stores_instance_masks_compactly(tmp_path):
    records = [expected(name) for name in SIZES]
    for record in records:
        record["area"] = record["instance_masks"].sum(axis=(1, 2)).astype("int64")
        del record["segmentation_masks"]
    source = pack(records, tmp_path / "a")
    close([r["instance_masks"] for r in read(source)], [r["instance_masks"] for r in records])
    stored = source._index.sample.values("image/object/mask/counts")[0]
    assert sum(map(len, stored)) < records[0]["instance_masks"].size / 20
    ((_, area),) = source.dataset(3, ka.Resize(8, 8), training=False, y="area", max_boxes=4)
    assert area.numpy()[0].tolist() == [*records[0]["area"], -1, -1]


def test_the_writer_leaves_what_only_looks_like_objects_as_it_is(tmp_path):
    record = expected("a") | {"size": [40, 60]}
    record["instance_masks"] = record["instance_masks"] * np.float32(0.25)
    source = pack([record], tmp_path / "a")
    equal(peek(source)[0]["instance_masks"], record["instance_masks"])
    assert not source._index.per_object
    with pytest.raises(ValueError, match="Record 1: 'instance_masks' must be.*0 and 1"):
        pack([expected("a") | {"size": [1, 2]}, record], tmp_path / "b")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "coco_icevision/annotations.json",
        "coco_mmpose_keypoints/test_coco.json",
        "yolo_labelformat_seg/COCO/instances_with_binary_mask.json",
    ],
)
@pytest.mark.filterwarnings("ignore:Skipping")
def test_real_coco_files_equal_pycocotools(real_data, name):
    path = real_data / "annotated" / name
    images = path.parent.parent / "YOLOv8/images" if "yolo" in name else None
    source, reference = ka.CocoSource(path, images=images, on_error="skip"), COCO(path)
    assert source.num_records >= len(json.loads(path.read_text())["images"]) - ("yolo" in name)
    for record in read(source):
        objects = reference.imgToAnns[int(record["image_ids"])]
        boxes, labels = record["bounding_boxes"]["boxes"], record["bounding_boxes"]["labels"]
        sides = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        close(sides, np.reshape([each["bbox"] for each in objects], (-1, 4)))
        assert [source.category_ids[n] for n in labels] == [o["category_id"] for o in objects]
        assert record["iscrowd"].tolist() == [each["iscrowd"] for each in objects]
        for slot, each in enumerate(objects):
            assert np.array_equal(record["instance_masks"][slot], reference.annToMask(each))
            if "keypoints" in each:
                points = np.reshape(each["keypoints"], (-1, 3))
                equal(record["keypoints"][slot], points + (points[:, 2:] > 0) * [0.5, 0.5, 0])


def test_one_real_set_agrees_in_all_three_formats(real_data):
    root = real_data / "annotated/yolo_labelformat_boxes"
    source = ka.CocoSource(root / "COCO/train.json")
    voc = ka.VocSource(
        root / "PascalVOC", images=root / "COCO/data", class_names=source.class_names
    )
    right = [record["bounding_boxes"] for record in peek(source)]
    close([record["bounding_boxes"] for record in peek(voc)], right)
    close([r["bounding_boxes"] for r in peek(ka.YoloSource(root / "YOLOv8"))], right, 2)
