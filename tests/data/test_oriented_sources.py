"""Oriented boxes from YOLO and DOTA sets, and in all that is made of a source."""

import json

import cv2
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.cli.main import main
from keras_augment.data.formats import layouts
from tests.data import files
from tests.data.annotated import SIZES, mask_of, pixels_of, save_images
from tests.data.files import flat, pack, peek, read, save
from tests.helpers import close, equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLASSES = ["car", "ship"]
# The label and the corners. The second goes round the other way, and sticks out of its image.
OBJECTS = {
    "a": [(1, [12, 4, 36, 16, 30, 28, 6, 16]), (0, [45, 10, 42, 30, 60, 33, 63, 13])],
    "b": [(0, [3, 5, 27, 5, 27, 45, 3, 45])],
    "c": [],
}
ROW = "1 1 9 1 9 9 1 9"


def rectangle_around(corners):
    """OpenCV's smallest, with each corner in the place of the one that it is nearest to."""
    found = cv2.boxPoints(cv2.minAreaRect(np.float32(corners)))
    return found[np.linalg.norm(corners[:, None] - found, axis=2).argmin(1)]


def right(name, labels=(0, 1), size=None):
    factors = np.divide(size or SIZES[name], SIZES[name])[::-1]
    corners = np.reshape([each for _, each in OBJECTS[name]], (-1, 4, 2)) * factors
    own = np.array([labels[label] for label, _ in OBJECTS[name]], "int64")
    boxes = np.hstack([corners.min(1), corners.max(1)])
    if factors[0] != factors[1]:
        corners = np.reshape([rectangle_around(each) for each in corners], (-1, 4, 2))
    return {
        "oriented_boxes": {"corners": corners, "labels": own},
        "bounding_boxes": {"boxes": boxes, "labels": own},
    }


def check(records, names="abc", **options):
    found = [{key: r[key] for key in ("oriented_boxes", "bounding_boxes")} for r in records]
    close(found, [right(name, **options) for name in names])
    assert {record["oriented_boxes"]["corners"].dtype.name for record in found} == {"float32"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def write_dota(folder, labels="labelTxt"):
    save_images(folder / "images")
    for name, objects in OBJECTS.items():
        rows = [" ".join(map(str, [*xy, CLASSES[label]])) + " 1" * label for label, xy in objects]
        lines = ["\ufeffimagesource:GoogleEarth", "gsd:null", *rows, ""]
        write(folder / labels / f"{name}.txt", "\r\n".join(lines))
    return folder


def write_yolo(folder):
    save_images(folder / "images")
    for name, objects in OBJECTS.items():
        rows = [[label, *np.divide(xy, SIZES[name][::-1] * 4)] for label, xy in objects]
        write(folder / f"labels/{name}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    write(folder / "classes.txt", "\n".join(CLASSES))
    return folder


def test_dota_gives_what_was_written(tmp_path):
    source = ka.DotaSource(write_dota(tmp_path))
    check(records := read(source))
    assert [record["difficult"].tolist() for record in records] == [[1, 0], [0], []]
    assert source.class_names == CLASSES and "instance_masks" not in records[0]
    check(peek(ka.DotaSource(tmp_path, class_names=["ship", "bus", "car"])), labels=(2, 0))


def test_yolo_is_oriented_only_if_every_row_has_four_points(tmp_path):
    check(records := peek(ka.YoloSource(write_yolo(tmp_path))))
    equal(records[0]["instance_masks"][0], mask_of("a", OBJECTS["a"][0][1]))
    check(peek(ka.YoloSource(tmp_path, class_names=CLASSES[::-1])), labels=(1, 0))
    for other in ("0 .1 .1 .9 .1 .5 .9", "0 .5 .5 .2 .2"):
        write(tmp_path / "labels/c.txt", other)
        assert "oriented_boxes" not in peek(ka.YoloSource(tmp_path), 1)[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (ROW, "it must hold x and y of four corners.*but is '1 1 9"),
        ("1 1 9 1 9 9 1 car 0", "it must hold"),
        (f"{ROW} car 7", "it must hold"),
        (f"{ROW} 5 5 car 0", "it must hold"),
        ("0 .1 .1 .9 .1 .9 .9 .1 .9", "it must hold"),
        ("1 1 9 1 9 inf 1 9 car", "it must hold"),
        (f"{ROW} car 0".replace(" ", ","), "it must hold"),
        (f"{ROW} big bus", "its class, 'big bus', is not among `class_names`"),
        ("1 1 9 9 9 1 1 9 car", "its sides cross"),
        ("1 1 1 2 1 3 1 4 car", "its box has no area"),
        ("71 1 79 1 79 9 71 9 car", "its box lies outside"),
    ],
)
def test_a_faulty_dota_line_is_named_and_can_be_skipped(tmp_path, line, message):
    write(write_dota(tmp_path) / "labelTxt/b.txt", f"gsd:1\n{line}\n3 5 27 5 27 45 3 45 car 0")
    with pytest.raises(ValueError, match=f"b.txt, line 2: {message}"):
        ka.DotaSource(tmp_path, class_names=CLASSES)
    with pytest.warns(UserWarning, match=message):
        check(peek(ka.DotaSource(tmp_path, class_names=CLASSES, on_error="skip")))


def test_dota_pairs_images_and_labels_and_passes_over_neither(tmp_path):
    (write_dota(tmp_path) / "labelTxt/c.txt").unlink()
    with pytest.warns(UserWarning, match="1 image.*c.png, have no label file"):
        check(peek(ka.DotaSource(tmp_path)))
    (tmp_path / "images/c.png").rename(tmp_path / "images/b.jpg")
    with pytest.raises(ValueError, match="b.jpg and .*b.png have one name"):
        ka.DotaSource(tmp_path)
    for image in tmp_path.glob("images/b.*"):
        image.unlink()
    with pytest.raises(ValueError, match="b.txt: it has no image"):
        ka.DotaSource(tmp_path)
    with pytest.raises(ValueError, match="no splits. Leave `split` out"):
        ka.DotaSource(tmp_path, split="val")
    with pytest.raises(FileNotFoundError, match="no folder 'labelTxt'.*ka.YoloSource"):
        ka.DotaSource(write_yolo(tmp_path / "yolo"))


@pytest.mark.parametrize(
    ("images", "labels"), [("{}/images", "{}/labelTxt"), ("images/{}", "labelTxt/{}")]
)
def test_dota_splits_share_their_classes(tmp_path, images, labels):
    for split, name in (("train", "ship"), ("val", "car"), ("test", None)):
        save(tmp_path / images.format(split) / f"{split}.png", pixels_of("a"))
        if name:
            write(tmp_path / labels.format(split) / f"{split}.txt", f"{ROW} {name} 0")
    for split, own in (("train", [1]), ("valid", [0]), ("test", [])):
        source = ka.DotaSource(tmp_path, split=split)
        assert source.class_names == CLASSES
        assert [record["oriented_boxes"]["labels"].tolist() for record in peek(source)] == [own]
    with pytest.raises(ValueError, match="several splits"):
        ka.DotaSource(tmp_path)
    assert layouts.recognized(tmp_path) == layouts.Layout(
        "DotaSource", str(tmp_path), {"split": "train"}
    )


def test_a_dota_set_is_numbered_as_the_training_set_beside_it(tmp_path):
    write_dota(tmp_path / "dota_train")
    write(write_dota(tmp_path / "dota_val") / "labelTxt/a.txt", f"{ROW} bus")
    assert ka.DotaSource(tmp_path / "dota_val").class_names == [*CLASSES, "bus"]


def test_dota_as_it_is_downloaded_with_two_versions_of_its_labels(tmp_path):
    for split in ("train", "val"):
        write_dota(tmp_path / split, "labelTxt-v1.0/labelTxt")
        write(tmp_path / split / "labelTxt-v1.0/Train_Task2_gt/a.txt", f"{ROW} car 0")
    check(peek(ka.DotaSource(tmp_path / "val")))
    for split in ("train", "val"):
        write_dota(tmp_path / split, f"labelTxt-v1.5/DOTA-v1.5_{split}")
        write(tmp_path / split / f"labelTxt-v1.5/DOTA-v1.5_{split}_hbb/a.txt", f"{ROW} car 0")
    write(tmp_path / "train/labelTxt-v1.5/DOTA-v1.5_train/c.txt", f"{ROW} crane 0")
    with pytest.raises(ValueError, match="several folders of labels.*labelTxt-v1.5"):
        ka.DotaSource(tmp_path, split="val")
    check(peek(ka.DotaSource(layouts.recognized(tmp_path, "val").path)))
    check(peek(ka.DotaSource(tmp_path / "val/labelTxt-v1.5")), labels=(0, 2))


def test_the_command_line_and_other_sources_recognize_dota(tmp_path, capsys):
    folder = write_dota(tmp_path / "set/train").parent
    write(folder / "data.yaml", "train: train/images\nnames: [car, ship]")  # as Roboflow adds
    assert main(["inspect", str(folder), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["python"] == f"ka.DotaSource({str(folder)!r})"
    assert facts["outputs"]["oriented_boxes/corners"]["shape"] == [None, 4, 2]
    assert main(["pack", str(folder), str(tmp_path / "out/a")]) == 0
    records = peek(ka.TFRecordSource(tmp_path / "out/a"))
    check(sorted(records, key=lambda record: -len(record["difficult"])))
    for source in (ka.YoloSource, ka.ImageFolderSource):
        with pytest.raises((ValueError, FileNotFoundError), match="ka.DotaSource"):
            source(folder / "train")


@pytest.mark.slow
def test_a_preview_of_dota_is_drawn(tmp_path):
    assert main(["preview", str(write_dota(tmp_path / "set")), "-o", str(tmp_path / "a.png")]) == 0
    assert (tmp_path / "a.png").is_file()


@pytest.mark.parametrize("size", [None, (20, 45)])
def test_caches_and_records_keep_them(tmp_path, size):
    source = ka.DotaSource(write_dota(tmp_path / "set"))
    packed = pack(source, tmp_path / "out/a", shuffle=False, resize=size)
    copies = [source.cached(resize=size), packed, packed.cached()]
    copies += [source.cached(tmp_path / "cache", resize=size) for _ in ("filled", "reused")]
    (tmp_path / "out/a-manifest.json").unlink()
    for copy in (*copies, ka.TFRecordSource(tmp_path / "out/a")):
        check(peek(copy), size=size)


@pytest.mark.slow
def test_other_class_names_renumber_them(tmp_path):
    source, names = ka.YoloSource(write_yolo(tmp_path / "set")), ["ship", "bus", "car"]
    packed = pack(source, tmp_path / "a", shuffle=False)
    check(peek(pack(source, tmp_path / "b", shuffle=False, class_names=names)), labels=(2, 0))
    check(peek(pack(packed, tmp_path / "c", class_names=names)), labels=(2, 0))
    check(read(ka.TFRecordSource(tmp_path / "a", class_names=names)), labels=(2, 0))


@pytest.mark.parametrize("keys", [["oriented_boxes"], ["oriented_boxes", "bounding_boxes"]])
def test_dicts_are_written_with_names_as_labels(tmp_path, keys):
    def record(name):
        targets = {key: dict(right(name)[key]) for key in keys}
        for target in targets.values():
            target["labels"] = [CLASSES[label] for label in target["labels"]]
        return {"images": pixels_of(name)} | targets

    source = pack(map(record, "cab"), tmp_path / "a", class_names=CLASSES, resize=(20, 45))
    check(peek(source), "cab", size=(20, 45))


def test_padding_is_written_only_where_a_slot_follows_it(tmp_path):
    square = np.reshape(list(map(int, ROW.split())), (4, 2))
    record = {
        "images": pixels_of("a"),
        "oriented_boxes": {"corners": [square * np.nan, *[square] * 3], "labels": [-1, -1, 1, -1]},
        "bounding_boxes": {"boxes": [[1, 1, 9, 9]] * 4, "labels": [-1, 0, -1, -1]},
    }
    (found,) = peek(pack([record], tmp_path / "a"))
    assert found["bounding_boxes"]["labels"].tolist() == [-1, 0, -1]
    assert found["oriented_boxes"]["labels"].tolist() == [-1, -1, 1]
    equal(found["oriented_boxes"]["corners"], np.float32([square * 0, square * 0, square]))


ONE = right("b")["oriented_boxes"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"oriented_boxes": ONE["corners"]}, "must be a dict with just the keys 'corners'"),
        ({"oriented_boxes": ONE | {"corners": np.ones((1, 8))}}, r"\(B, 4, 2\).*\(1, 8\)"),
        ({"oriented_boxes": ONE | {"labels": [0.5]}}, "whole numbers"),
        ({"oriented_boxes": ONE | {"labels": [2]}}, "class_names"),
        ({"oriented_boxes": ONE | {"corners": ONE["corners"] * 9}}, "within the image"),
        ({"bounding_boxes": right("c")["bounding_boxes"]}, "the same objects"),
        ({"bounding_boxes": right("b", (1, 0))["bounding_boxes"]}, "the same objects"),
        ({"oriented_boxes/labels": [1]}, "cannot be the key"),
    ],
)
def test_the_writer_refuses_what_would_be_misread(tmp_path, change, message):
    record = {"images": pixels_of("b"), "oriented_boxes": ONE} | change
    with pytest.raises(ValueError, match=f"Record 0: .*{message}"):
        pack([record], tmp_path / "a", class_names=CLASSES)


def test_picked_records_keep_them(tmp_path):
    source = ka.DotaSource(write_dota(tmp_path))
    check(peek(source.subset([1, 0])), "ba")
    for part in source.holdout(0.34):
        check(peek(part), [name[0] for name in part.names])


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("kind", ["files", "records", "cache"])
def test_batches_and_examples_move_and_pad_them(tmp_path, kind):
    source = ka.DotaSource(write_dota(tmp_path / "set")).subset([1, 2, 0])
    if kind != "files":
        source = (
            pack(source, tmp_path / "a", shuffle=False) if kind == "records" else source.cached()
        )
    pad, options = (
        ka.Pipeline([ka.Pad(to=(80, 80)), ka.Crop(80, 80)]),
        {"training": False, "y": "oriented_boxes"},
    )
    ((_, batch),) = source.dataset(3, pad, **options).as_numpy_iterator()
    examples = source.examples(pad, **options)
    for y in (batch, examples.collate([examples[n] for n in range(3)])[1]):
        assert np.asarray(y["labels"]).tolist() == [[0, -1], [-1, -1], [1, 0]]
        close(y["corners"][2], right("a")["oriented_boxes"]["corners"] + [10, 20])


@pytest.mark.parametrize("kind", ["dota", "yolo"])
def test_real_sets_give_what_their_files_say(real_data, kind):
    folder = real_data / "oriented" / kind
    stated = json.loads((folder / "expected.json").read_text())
    source = ka.DotaSource(folder) if kind == "dota" else ka.YoloSource(folder, split="test")
    records, first = peek(source), stated["first"]
    assert (source.class_names, source.names[0]) == (stated["class_names"], first["name"])
    assert len(records) == stated["records"]
    assert sum(len(record["oriented_boxes"]["labels"]) for record in records) == stated["objects"]
    corners, labels = (records[0]["oriented_boxes"][key] for key in ("corners", "labels"))
    close(corners.reshape(-1, 8), np.array(first["corners"]))
    close(records[0]["bounding_boxes"]["boxes"], np.array(first["upright_xyxy"]))
    assert [source.class_names[n] if kind == "dota" else n for n in labels] == first["labels"]


def test_stored_records_with_a_plain_array_of_that_name_still_open(tmp_path):
    """The writer refuses that name today, so this renames a feature whose name is as long."""
    arrays = np.arange(20, dtype="float32").reshape(2, 2, 5)
    pack([{"images": flat(0), "oriented_shape": a} for a in arrays], tmp_path / "a")
    (shard,), manifest = tmp_path.glob("*.tfrecord"), tmp_path / "a-manifest.json"
    stored = list(tf.data.TFRecordDataset(shard).as_numpy_iterator())
    files.write(shard, [record.replace(b"oriented_shape", b"oriented_boxes") for record in stored])
    manifest.write_text(manifest.read_text().replace("oriented_shape", "oriented_boxes"))
    source = ka.TFRecordSource(tmp_path / "a")
    equal(np.stack([record["oriented_boxes"] for record in read(source)]), arrays)
    assert ka.preview(source).width
    flip = ka.RandomFlip(targets={"oriented_boxes": "unchanged"})
    ((_, found),) = source.dataset(2, flip, training=False, y="oriented_boxes").as_numpy_iterator()
    equal(found, arrays)
    with pytest.raises(ValueError, match=r"must be a dict.*an array of shape \(None, 2, 5\)"):
        source.dataset(2, ka.RandomFlip(), training=True, y="oriented_boxes")
