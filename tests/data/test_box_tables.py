"""Tables with a row for each box, as tools, competitions and spreadsheets write them."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest

import keras_augment as ka
from keras_augment.data.formats.annotations import recognizing
from tests.data.files import peek, read, save
from tests.helpers import close, equal, noise

SIZES = {"a": (40, 80), "b": (50, 20), "c": (24, 24)}
# The image, the class, and the left, top, right and bottom.
BOXES = [("a", "dog", 6, 4, 30, 32), ("b", "cat", 3, 5, 17, 45), ("a", "cat", 18, 10, 54, 36)]
TITLES = "filename,class,xmin,ymin,xmax,ymax"
CLEAN = "{n}.png,{c},{l},{t},{r},{b}"

pytestmark = pytest.mark.filterwarnings("ignore:.*has no row for")


@pytest.fixture
def folder(tmp_path):
    for name, size in SIZES.items():
        save(tmp_path / f"set/images/{name}.png", noise(*size, 3))
    return tmp_path / "set"


def text_of(titles, row, boxes=BOXES):
    """Fills in a row for each box. Fields that start with f are fractions of the image."""
    lines = [titles] if titles else []
    for index, (n, c, left, t, r, b) in enumerate(boxes):
        height, width = SIZES[n]
        across = {"l": left, "r": r, "w": r - left, "x": (left + r) / 2}
        down = {"t": t, "b": b, "h": b - t, "y": (t + b) / 2}
        fractions = {f"f{k}": v / width for k, v in across.items()}
        fractions |= {f"f{k}": v / height for k, v in down.items()}
        others = {"n": n, "c": c, "i": index, "k": int(c == "dog"), "W": width, "H": height}
        lines.append(row.format(**across, **down, **fractions, **others))
    return "\n".join(lines) + "\n"


def opened(folder, text, name="boxes.csv", **options):
    (folder / name).write_text(text)
    return ka.BoxTableSource(folder / name, **options)


def boxes_of(source):
    """Returns the boxes in the form of `BOXES`, sorted."""
    found = []
    for name, record in zip(source.names, peek(source), strict=True):
        stem, boxes = name.split("/")[-1][:-4], record["bounding_boxes"]
        for box, label in zip(boxes["boxes"], boxes["labels"], strict=True):
            found.append((stem, source.class_names[label], *np.round(box.tolist(), 3).tolist()))
    return sorted(found)


def test_tensorflows_table_trains(folder):
    titles = "filename,width,height,class,xmin,ymin,xmax,ymax"
    source = opened(folder, text_of(titles, "{n}.png,{W},{H},{c},{l},{t},{r},{b}") + "c.png,24,24")
    assert source.class_names == ["cat", "dog"]
    assert list(source.names) == ["images/a.png", "images/b.png", "images/c.png"]
    first, _, bare = read(source)
    boxes = {"boxes": np.array([[6, 4, 30, 32], [18, 10, 54, 36]]), "labels": np.array([1, 0])}
    equal(first, {"images": noise(40, 80, 3), "bounding_boxes": boxes})
    assert bare["bounding_boxes"]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("titles", "row"),
    [
        (",y_max,x_max,label,y_min,x_min,image_id", "{i},{b},{r},{c},{t},{l},{n}"),
        ("ImageID,Source,LabelName,XMin,XMax,YMin,YMax", "{n},xclick,{c},{fl},{fr},{ft},{fb}"),
        (
            "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;Class",
            "{n};{W};{H};{l};{t};{r};{b};{c}",
        ),
        ("path,x0,y0,x1,y1,name", "images\\{n}.png,{l},{t},{r},{b},{c}"),
        ("image,left,top,width,height,category", "{n},{l},{t},{w},{h},{c}"),
        ("image,width,height,xmin,ymin,w,h,class", "{n},{W},{H},{l},{t},{w},{h},{c}"),
        ("image,xmin,ymin,xmax,ymax,width,height,class", "{n},{l},{t},{r},{b},{w},{h},{c}"),
        ("image,class_id,class_name,cx,cy,w,h", "{n},{k},{c},{x},{y},{w},{h}"),
        ("image,class,x_center,y_center,width,height", "{n},{c},{fx},{fy},{fw},{fh}"),
        (f"My boxes\n\n{TITLES}\n,,(px),(px),(px),(px)", CLEAN + f"\n,,,,,\n{TITLES}"),
        (TITLES.replace(",", ";"), "{n}.png; {c} ;{l},0;{t},00;{r},000;{b}"),
        (TITLES, "C:\\Users\\me\\images\\" + CLEAN),
    ],
)
def test_titles_that_settle_the_form(folder, titles, row):
    assert boxes_of(opened(folder, text_of(titles, row))) == sorted(BOXES)
    assert recognizing.is_box_table(folder / "boxes.csv")


@pytest.mark.parametrize(
    ("titles", "row", "form"),
    [
        ("", "images/{n}.png,{l},{t},{r},{b},{c}", "xyxy"),
        ("", "{n}.png,{W},{H},{c},{t},{l},{b},{r}", "yxyx"),
        (",0,1,2,3,4,5", "{i},{n}.png,{l},{t},{r},{b},{c}", "xyxy"),
        ("image,h,w,y,x,class", "{n},{h},{w},{t},{l},{c}", "xywh"),
        ("image,x,y,width,height,class", "{n},{fx},{fy},{fw},{fh},{c}", "rel_center_xywh"),
        ("image_id,width,height,bbox,label", '{n},{W},{H},"[{l}.0, {t}, {w}, {h}]",{c}', "xywh"),
        ("image,a,b,c,d,class", "{n},{l},{t},{r},{b},{c}", "xyxy"),
    ],
)
def test_other_titles_need_the_argument_that_the_error_gives(folder, titles, row, form):
    with pytest.raises(ValueError, match=f'does not say what the numbers.*box_format="{form}"'):
        opened(folder, text_of(titles, row))
    assert boxes_of(opened(folder, text_of(titles, row), box_format=form)) == sorted(BOXES)


def test_titles_and_arguments_that_disagree(folder):
    text = text_of(TITLES, "{n},{c},{l},{t},{w},{h}")
    with pytest.raises(ValueError, match=r"add box_columns=\['xmin', 'ymin', 'xmax', 'ymax'\]"):
        opened(folder, text, box_format="xywh")
    source = opened(folder, text, box_format="xywh", box_columns=["xmin", "ymin", 4, 5])
    assert boxes_of(source) == sorted(BOXES)
    with pytest.raises(ValueError, match="seem to hold two corners"):
        opened(folder, text_of("file,class,xmin,ymin,w,h", CLEAN, [("c", "cat", 12, 9, 22, 23)]))
    with pytest.raises(ValueError, match="line 2: its numbers.*seem to be fractions"):
        opened(folder, text_of(TITLES, "{n},{c},{fl},{ft},{fr},{fb}"), box_format="xyxy")


@pytest.mark.parametrize(
    ("titles", "row", "message"),
    [
        ("file,x1,y1,x2,y2,x3,y3,x4,y4", "{n},{l},{t},{r},{b},9,9,5,5", "'x3'.*may be turned"),
        ("file,cx,cy,w,h,angle", "{n},{x},{y},{w},{h},30", "'angle'.*may be turned"),
        ("", "{n}.png,{k},{l},{t},{r},{b}", r"\[1, 2, 3, 4, 5\] hold the boxes.*`box_columns`"),
        ("file,pet,x1,y1,x2,y2", CLEAN, r"`label_column` with one of \['pet'\], or `class_names`"),
        (TITLES + ",label", CLEAN + ",tame", r"one of \['class', 'label'\]"),
        (TITLES + ",width,height", CLEAN + ",99,99", r"line 2 .*annotated as \(99, 99\)"),
        (TITLES, "{n},,{l},{t},{r},{b}", "line 2: it has no class"),
        (TITLES, "other_" + CLEAN, "no column that names any of the images"),
    ],
)
def test_what_is_unclear_is_refused(folder, titles, row, message):
    with pytest.raises(ValueError, match=message):
        opened(folder, text_of(titles, row))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("z.png,cat,1,2,3,4", "there is no image 'z.png'"),
        (",cat,1,2,3,4", "it names no image"),
        ("a.png,cat,1,2,,4", "a row must hold one box of four numbers"),
        ("a.png,cat,1,2,wide,4", "'wide' is not a number"),
        ("a.png,cat,1,5,2,5,9,9", "it has more cells than the header"),
        ("a.png,,1,2,3,4", "it has no class"),
        ("a.png,cat,,,,", "it has the class 'cat', but no box"),
        ("a.png,cat,9,2,3,4", "its box has no area"),
        ("a.png,cat,.1,.2,.3,.4", "its numbers.*seem to be fractions"),
        ('a.png,"cat,1,2,3,4\nb.png,cat,1,2,3,4', "a quote is left open"),
    ],
)
def test_a_faulty_row_is_named_by_its_line(folder, row, cause):
    text = text_of(TITLES, CLEAN) + row
    with pytest.raises(ValueError, match=f"boxes.csv, line 5: {cause}"):
        opened(folder, text)
    with pytest.warns(UserWarning, match="Skipping 1 .*line 5"):
        assert boxes_of(opened(folder, text, on_error="skip")) == sorted(BOXES)


@pytest.mark.parametrize("right", ["1,030.5", "1.030,5", "1 030,5"])
def test_marks_for_thousands(folder, right):
    save(folder / "wide.png", noise(1100, 1100, 3))
    bottom = right[:5]  # which only the other cell explains
    source = opened(folder, f"{TITLES.replace(',', ';')}\nwide;cat;1;2;{right};{bottom}")
    assert boxes_of(source) == [("wide", "cat", 1, 2, 1030.5, 1030)]


def test_the_delimiter_may_explain_a_mark(folder):
    save(folder / "wide.png", noise(9, 1100, 3))
    for delimiter, right in ((",", '"1,030"'), (";", "1.030")):
        text = f"{TITLES}\nwide,cat,1,2,X,4".replace(",", delimiter).replace("X", right)
        assert boxes_of(opened(folder, text)) == [("wide", "cat", 1, 2, 1030, 4)]
    with pytest.raises(ValueError, match="line 2: '1.030' could be 1.03 or 1030"):
        opened(folder, text.replace(";", "\t"))


def test_a_last_row_of_totals_is_passed_over(folder):
    assert boxes_of(opened(folder, text_of(TITLES, CLEAN) + "Total,,27,19,101,113")) == sorted(
        BOXES
    )


def test_images_without_boxes_and_without_rows(folder):
    source = opened(
        folder, "c.png,,,,,\n" + text_of("", "{n},{l},{t},{r},{b},{c}"), box_format="xyxy"
    )
    assert (source.num_records, boxes_of(source)) == (3, sorted(BOXES))
    source = opened(folder, text_of(TITLES, CLEAN) + "c.png,No finding,NaN,NaN,NaN,NaN")
    assert (source.num_records, source.class_names) == (3, ["cat", "dog"])
    with pytest.warns(UserWarning, match=r"no row for 1 image\(s\), such as .*c.png"):
        assert opened(folder, text_of(TITLES, CLEAN)).num_records == 2


def test_tables_without_classes_and_with_class_numbers(folder):
    text = text_of("image,source,x1,y1,x2,y2", "{n},field_{i},{l},{t},{r},{b}")
    assert {box[1] for box in boxes_of(opened(folder, text))} == {"object"}
    assert {box[1] for box in boxes_of(opened(folder, text, class_names=["ear"]))} == {"ear"}
    text = text_of(TITLES, "{n},{k}.0,{l},{t},{r},{b}")
    assert boxes_of(opened(folder, text, class_names=["cat", "dog"])) == sorted(BOXES)
    source = opened(folder, f"{TITLES}\na,2,1,1,5,5")
    assert peek(source)[0]["bounding_boxes"]["labels"] == [2]


def test_numbers_that_name_images_are_told_from_coordinates(tmp_path):
    for number in range(9):
        save(tmp_path / f"{number}.png", noise(9, 9, 3))
    text = ",id,image_id,x1,y1,x2,y2\n0,1,7,1,2,3,4\n1,2,7,2,3,4,5\n2,3,7,3,4,5,6\n"
    assert list(opened(tmp_path, text, class_names=["ear"]).names) == ["7.png"]


def test_a_validation_table_numbers_classes_as_the_training_table(folder):
    (folder / "train.csv").write_text(
        text_of("xmin;ymin;xmax;ymax;filename;class", "{l};{t};{r};{b};elsewhere_{n};{c}")
        + ";;;;elsewhere_c;Absent"
    )
    source = opened(folder, f"{TITLES}\na,dog,1,1,5,5\na,ant,1,1,5,5", "val.csv")
    assert source.class_names == ["cat", "dog", "ant"]
    (folder / "classes.csv").write_text("dog,0\nant,2\ncat,1\n")
    assert ka.BoxTableSource(folder / "val.csv").class_names == ["dog", "cat", "ant"]


def test_where_the_images_are_looked_for(folder, tmp_path):
    (folder / "annotations").mkdir()
    for row in (CLEAN, "../images/" + CLEAN, f"{folder}/images/{CLEAN}"):
        assert boxes_of(opened(folder, text_of(TITLES, row), "annotations/x.csv")) == sorted(BOXES)
    for split in ("train", "test"):
        save(tmp_path / f"kaggle/{split}_images/a.png", noise(9, 9, 3))
    text = f"{TITLES}\na,cat,1,1,5,5"
    assert list(opened(tmp_path / "kaggle", text, "train.csv").names) == ["train_images/a.png"]
    with pytest.raises(ValueError, match="line 2: 'a' could be any of"):
        opened(tmp_path / "kaggle", text)
    with pytest.raises(FileNotFoundError, match="Pass their folder as `images`"):
        opened(tmp_path / "kaggle/..", text, images=folder / "annotations")
    with pytest.raises(ValueError, match="line 3: there is no image '/old/b/a.png'"):
        opened(folder, f"{TITLES}\n/old/a/a.png,cat,1,1,5,5\n/old/b/a.png,cat,1,1,5,5")


def test_open_images_groups_are_crowds(folder):
    source = opened(folder, text_of(TITLES + ",IsGroupOf", CLEAN + ",{k}"))
    equal(peek(source)[0]["iscrowd"], np.array([1, 0]))


def test_data_frames(folder):
    frame = pd.read_csv(io.StringIO(text_of(TITLES, CLEAN) + "c.png,,,,,"))
    images = folder / "images"
    for each in (frame, frame.set_index("filename"), frame[::-1]):
        source = ka.BoxTableSource(each, images=images)
        assert (source.num_records, boxes_of(source)) == (3, sorted(BOXES))
    lists = pd.DataFrame(
        [(images / f"{n}.png", c, np.array(box)) for n, c, *box in BOXES],
        columns=["path", "label", "bbox"],
    ).astype({"label": pd.CategoricalDtype(["dog", "cat", "ant"])})
    source = ka.BoxTableSource(lists, box_format="xyxy")
    assert (source.class_names, boxes_of(source)) == (["dog", "cat", "ant"], sorted(BOXES))
    with pytest.raises(ValueError, match="The data frame, row 1: its box has no area"):
        ka.BoxTableSource(frame.replace(17, 3), images=images)
    with pytest.raises(ValueError, match="one part lacks a class"):
        ka.BoxTableSource(frame[:1], images=images)


def test_a_cache_tells_data_frames_apart(folder, tmp_path):
    frame = pd.read_csv(io.StringIO(text_of(TITLES, CLEAN)))
    for left in (1, 2):
        source = ka.BoxTableSource(frame.assign(xmin=left), images=folder)
        cached = source.cached(tmp_path / "cache")
        assert peek(cached)[0]["bounding_boxes"]["boxes"][0, 0] == left


@pytest.mark.parametrize(
    "text", ["name,label\na.png,box", "a.png,0,1,0,0", "file,a,b,c,d\na.png,5,6,7,8"]
)
def test_tables_of_labels_are_not_taken_for_boxes(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    assert not recognizing.is_box_table(tmp_path / "labels.csv")


def test_retinanets_own_table(real_data):
    folder = real_data / "exports/box_table"
    expected = json.loads((folder / "expected.json").read_text())
    assert list(recognizing.box_tables(folder)) == [folder / "annotations.csv"]
    with warnings.catch_warnings(action="error"):
        source = ka.BoxTableSource(folder / "annotations.csv", box_format="xyxy")
    assert (source.class_names, source.names[0]) == (["person"], expected["first"]["name"])
    close(peek(source)[0]["bounding_boxes"]["boxes"], np.array(expected["first"]["xyxy"]))


def test_other_sources_point_to_this_one(folder):
    opened(folder, text_of(TITLES, CLEAN))
    with pytest.raises(ValueError, match=r"Read it with ka.BoxTableSource\(.*boxes.csv'\)"):
        ka.ImageFolderSource(folder)
    with pytest.raises(ValueError, match=r"Read the boxes with ka.BoxTableSource"):
        ka.ImageFolderSource(folder / "images", labels=folder / "boxes.csv")
