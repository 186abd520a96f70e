"""LabelMe's JSON files, held to Pillow's drawing, which LabelMe itself uses."""

import base64
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import keras_augment as ka
from keras_augment.data.formats.annotations import recognizing
from tests.data.files import encoded, peek, read, save
from tests.helpers import close, equal, noise

SIZE = 60, 80
TRIANGLE, SQUARE = [[6, 4], [40, 8], [24, 42]], [[50, 10], [70, 30]]


def shape(label, points=TRIANGLE, kind="polygon", **others):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, **others}


def write(file, shapes, image=True, **others):
    if image:
        save(file.with_suffix(".png"), noise(*SIZE, 3))
    content = {"shapes": shapes, "imagePath": f"{file.stem}.png", "imageData": None}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content | {"imageHeight": SIZE[0], "imageWidth": SIZE[1]} | others))


def drawn(method, points, size=SIZE):
    picture = Image.new("1", size[::-1])
    getattr(ImageDraw.Draw(picture), method)(list(map(tuple, points)), fill=1)
    return np.array(picture)


def assert_alike(mask, reference):
    """Pillow also fills the pixels that an outline only touches, so edges may differ."""
    square = np.ones((3, 3))
    assert mask[ndimage.binary_erosion(reference, square, 2)].all()
    assert not mask[~ndimage.binary_dilation(reference, square)].any()


def as_base64(patch):
    return base64.b64encode(encoded(patch)).decode()


def test_each_kind_of_shape_trains(tmp_path):
    patch = noise(5, 7) % 2
    patch[0, 0] = patch[-1, -1] = 1
    shapes = [
        {"label": "dog", "points": TRIANGLE},  # as the oldest versions write it
        shape("cat", [[70, 10], [50, 30]], "rectangle"),
        shape("cat", [[2, 50], [12, 50], [12, 58], [2, 58]], "rectangle"),
        shape("dog", [[60, 45], [66, 53]], "circle"),
        shape("cat", [[30.0, 50.0], [36.0, 54.0]], "mask", mask=as_base64(patch)),
    ]
    write(tmp_path / "a.json", shapes)
    source = ka.LabelMeSource(tmp_path)
    (record,) = read(source)
    boxes = [[6, 4, 40, 42], [50, 10, 70, 30], [2, 50, 12, 58], [50, 35, 70, 55], [30, 50, 37, 55]]
    assert source.class_names == ["cat", "dog"]
    close(record["bounding_boxes"], {"boxes": np.array(boxes), "labels": np.array([1, 0, 0, 1, 0])})
    masks = record["instance_masks"]
    assert_alike(masks[0], drawn("polygon", TRIANGLE))
    equal(masks[1], drawn("rectangle", [[50, 10], [69, 29]]))
    assert_alike(masks[3], drawn("ellipse", [[50, 35], [70, 55]]))
    assert abs(masks[3].sum() - np.pi * 100) < 6
    equal(masks[4], np.pad(patch, [(50, 5), (30, 43)]))
    equal(peek(source), [record])


def test_groups_and_holes(tmp_path):
    dot = shape("dog", [[79, 59], [80, 60]], "mask", mask=as_base64(np.ones((2, 2), "uint8")))
    shapes = [
        shape("cat", group_id=0),
        shape("dog", [[0, 50], [10, 60]], "rectangle", group_id=0),
        shape("cat", SQUARE, "rectangle", group_id=0),
        dot | {"group_id": 0},
        shape("_background_", [[55, 15], [75, 20]], "rectangle"),
        shape("cat", [[56, 16], [58, 18]], "rectangle"),  # drawn after the hole, so it stays
    ]
    write(tmp_path / "a.json", shapes, imageHeight=None)
    source = ka.LabelMeSource(tmp_path)
    (record,) = peek(source)
    assert source.class_names == ["cat", "dog"]
    equal(record["bounding_boxes"]["boxes"][1:], np.array([[0, 50, 80, 60], [56, 16, 58, 18]]))
    cat, dog, island = record["instance_masks"]
    assert_alike(cat[:, :45], drawn("polygon", TRIANGLE)[:, :45])
    square = drawn("rectangle", [[50, 10], [69, 29]]) & ~drawn("rectangle", [[55, 15], [74, 19]])
    equal(cat[:, 45:], square[:, 45:])
    assert (dog.sum(), island.sum()) == (101, 4)


def test_rectangles_alone_are_boxes_and_turned_ones_are_oriented(tmp_path):
    write(tmp_path / "upright/a.json", [shape("cat", SQUARE, "rectangle")])
    assert set(peek(ka.LabelMeSource(tmp_path / "upright"))[0]) == {"images", "bounding_boxes"}
    corners = [[20, 5], [40, 15], [35, 25], [15, 15]]
    write(tmp_path / "turned/a.json", [shape("cat", corners, "rotation", direction=0.46)])
    (record,) = peek(ka.LabelMeSource(tmp_path / "turned"))
    equal(record["oriented_boxes"]["corners"], np.array([corners]))


def test_ignored_shapes_are_flagged_and_numbered_last(tmp_path):
    write(tmp_path / "a.json", [shape("__ignore__"), shape("zebra")])
    source = ka.LabelMeSource(tmp_path)
    assert source.class_names == ["zebra", "__ignore__"]
    equal(peek(source)[0]["iscrowd"], np.array([1, 0]))
    (record,) = peek(ka.LabelMeSource(tmp_path, class_names=["zebra"]))
    assert record["bounding_boxes"]["labels"].tolist() == [0] and "iscrowd" not in record


def test_points_and_lines_are_reported(tmp_path):
    others = [shape("eye", [[3, 3]], "point"), shape("lane", TRIANGLE, "linestrip")]
    write(tmp_path / "a.json", [*others, shape("cat")])
    with pytest.warns(UserWarning, match=r"2 point\(s\) or line\(s\), such as the point 'eye'"):
        assert ka.LabelMeSource(tmp_path).class_names == ["cat"]


def test_splits_and_lists_of_labels_number_classes_alike(tmp_path):
    write(tmp_path / "train/day/a.json", [shape("dog"), shape("cat")])
    write(tmp_path / "val/a.json", [shape("dog"), shape("ant")])
    with pytest.raises(ValueError, match=r"several splits.*\['train', 'val'\]"):
        ka.LabelMeSource(tmp_path)
    assert list(ka.LabelMeSource(tmp_path, split="train").names) == ["train/day/a.png"]
    for source in (ka.LabelMeSource(tmp_path, split="valid"), ka.LabelMeSource(tmp_path / "val")):
        assert (source.num_records, source.class_names) == (1, ["cat", "dog", "ant"])
    (tmp_path / "labels.txt").write_text("__ignore__\n_background_\ndog\ncat\n")
    assert ka.LabelMeSource(tmp_path / "train").class_names == ["dog", "cat"]
    with pytest.raises(ValueError, match="shape 2: its class, 'ant', is not in labels.txt"):
        ka.LabelMeSource(tmp_path, split="val")


def test_how_images_are_found(tmp_path):
    for name in ("pictures/far.png", "pictures/moved.png", "pictures/bare.png"):
        save(tmp_path / name, noise(*SIZE, 3))
    write(tmp_path / "json/1.json", [], False, imagePath="..\\pictures\\far.png")
    write(tmp_path / "json/2.json", [], False, imagePath="D:\\old\\moved.png")
    write(tmp_path / "json/renamed.json", [], imagePath="../pictures/bare.png")
    (tmp_path / "json/settings.json").write_text('{"imagePath": "icons", "shapes": [3, 4]}')
    (tmp_path / "json/notes.json").write_text("not JSON")
    with pytest.warns(UserWarning, match=r"1 image\(s\), such as .*bare.png, have no LabelMe"):
        source = ka.LabelMeSource(tmp_path)
    assert list(source.names) == ["pictures/far.png", "pictures/moved.png", "json/renamed.png"]
    assert recognizing.holds_labelme(tmp_path)
    assert not recognizing.is_labelme(tmp_path / "json/settings.json")
    with pytest.raises(ValueError, match="2.json: there is no image 'moved.png'.*`images`"):
        ka.LabelMeSource(tmp_path / "json")
    assert ka.LabelMeSource(tmp_path / "json", images=tmp_path / "pictures").num_records == 3


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (shape(""), "it has no 'label'"),
        (shape("cat", TRIANGLE[:2]), "it is a polygon, which cannot have 2 point"),
        (shape("cat", [[1, 2], [3, None], [4, 4]]), "its 'points' must be pairs"),
        (shape("cat", kind="cuboid"), "its 'shape_type' is 'cuboid'"),
        (shape("cat", [[5, 5], [5, 5]], "circle"), "its box has no area"),
        (shape("cat", SQUARE, "mask", mask=None), "its 'mask' is not a picture"),
        (shape("cat", SQUARE, "mask", mask=as_base64(noise(3, 3))), r"its 'mask' has \(3, 3\)"),
    ],
)
def test_a_faulty_shape_is_named(tmp_path, faulty, cause):
    write(tmp_path / "a.json", [shape("cat"), faulty])
    with pytest.raises(ValueError, match=f"a.json, shape 2: {cause}"):
        ka.LabelMeSource(tmp_path)
    with pytest.warns(UserWarning, match="Skipping 1"):
        assert len(peek(ka.LabelMeSource(tmp_path, on_error="skip"))[0]["instance_masks"]) == 1


def test_a_faulty_file_is_named(tmp_path):
    write(file := tmp_path / "a.json", [shape("cat")], imageWidth=99)
    with pytest.raises(ValueError, match=r"a.json.*annotated as \(60, 99\)"):
        ka.LabelMeSource(tmp_path)
    file.write_text("")
    with pytest.raises(ValueError, match="a.json: it is not valid JSON"):
        ka.LabelMeSource(tmp_path)
    write(file, [])
    write(tmp_path / "b.json", [], False, imagePath="a.png")
    with pytest.raises(ValueError, match="b.json: its image.*is that of .*a.json too"):
        ka.LabelMeSource(tmp_path)
    write(tmp_path / "b.json", [], False, imageData=as_base64(noise(*SIZE, 3)))
    with pytest.raises(ValueError, match="'imageData' is not read.*b64decode to .*b.png"):
        ka.LabelMeSource(tmp_path)
    assert not (tmp_path / "b.png").exists()


def test_labelmes_own_example(real_data):
    folder = real_data / "exports/labelme"
    first = json.loads((folder / "expected.json").read_text())["first"]
    source = ka.LabelMeSource(folder / "data_annotated")
    assert (source.num_records, source.names[0]) == (3, first["name"])
    assert source.class_names == [
        *(folder / "labels.txt").read_text().split("\n")[2:],
        "__ignore__",
    ]
    assert ka.LabelMeSource(folder).class_names == source.class_names
    record = peek(source)[0]
    names = [source.class_names[label] for label in record["bounding_boxes"]["labels"]]
    assert names == ["person", "person", "bottle", "__ignore__"]
    boxes = np.array(first["xyxy_of_each_shape"])
    boxes[1, :2] = boxes[1:3, :2].min(0)  # the second and third shapes are one person
    close(record["bounding_boxes"]["boxes"], boxes[[0, 1, 3, 4]], 0.01)
    shapes = json.loads((folder / "data_annotated/2011_000003.json").read_text())["shapes"]
    assert_alike(record["instance_masks"][0], drawn("polygon", shapes[0]["points"], (338, 500)))


def test_other_sources_point_to_this_one(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / split / "a.json", [shape("cat")])
    with pytest.raises(FileNotFoundError, match=r"ka.LabelMeSource\(.*, split='train'\)"):
        ka.VocSource(tmp_path)
