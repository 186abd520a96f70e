"""Folders whose masks have suffixes or colours, and tables with several labels for an image."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import keras_augment as ka
from tests.data.annotated import write_coco, write_voc, write_yolo
from tests.data.files import flat, numbered, pack, peek, read, save, write
from tests.helpers import equal, noise

CLASSES = noise(4, 4) % 3
COLORS = np.array([[0, 0, 0], [128, 64, 128], [255, 0, 10]], "uint8")
BY_COLOR = {tuple(color): number for number, color in enumerate(COLORS.tolist())}


def masks_of(source):
    return [record["segmentation_masks"][..., 0] for record in peek(source)]


def labels_in(tmp_path, text, name="labels.csv", **options):
    for stem in "abc":
        save(tmp_path / f"img/{stem}.jpg", flat(0), "JPEG")
    (tmp_path / name).write_text(text)
    source = ka.ImageFolderSource(tmp_path / "img", labels=tmp_path / name, **options)
    return source.class_names, source._index.labels.tolist()


@pytest.mark.parametrize(
    ("image", "mask", "suffix"),
    [
        ("img/{}.png", "gt/{}_L.png", None),
        ("img/{}.png", "gt/{}_L.png", "_L.png"),
        ("img/{}_training.png", "gt/{}_manual1.gif", None),
        ("img/x/{}_leftImg8bit.png", "gt/x/{}_gtFine_labelIds.png", "_labelIds"),
        ("img/{}.png", "img/{}_mask.png", None),
        ("img/{}.png", "img/{}-seg.png", "-seg"),
    ],
)
def test_masks_are_paired_across_a_suffix(tmp_path, image, mask, suffix):
    for number, stem in enumerate(["1", "1_2"]):
        save(tmp_path / image.format(stem), flat(0))
        save(tmp_path / mask.format(stem), CLASSES + number, mask[-3:].upper(), optimize=False)
    options = {"masks": tmp_path / "gt"} if mask.startswith("gt") else {}
    source = ka.ImageFolderSource(tmp_path / "img", mask_suffix=suffix, **options)
    found = {
        name.count("1_2"): mask
        for name, mask in zip(source._index.names, masks_of(source), strict=True)
    }
    equal([found[0], found[1]], [CLASSES, CLASSES + 1])


def test_several_masks_for_an_image_need_a_suffix(tmp_path):
    save(tmp_path / "img/a.png", flat(0))
    for kind in ("color", "ids"):
        save(tmp_path / f"gt/a_{kind}.png", CLASSES)
    for suffix in (None, "_other"):
        with pytest.raises(ValueError, match=r"`mask_suffix=` with one of \['_color', '_ids'\]"):
            ka.ImageFolderSource(tmp_path / "img", masks=tmp_path / "gt", mask_suffix=suffix)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("form", ["RGB", "RGBA", "P", "BMP", "gray", "wide"])
def test_mask_classes_number_values_and_colours(tmp_path, form):
    image, table, mask = (
        save(tmp_path / "a.png", flat(0)),
        BY_COLOR,
        Image.fromarray(COLORS[CLASSES]),
    )
    if form in ("gray", "wide"):
        values = np.array([0, 128, 255], "uint8") if form == "gray" else np.uint16([0, 7, 24001])
        table, mask = {int(v): n for n, v in enumerate(values)}, Image.fromarray(values[CLASSES])
    mask = mask.quantize(3) if form == "P" else mask.convert("RGBA") if form == "RGBA" else mask
    mask.save(path := tmp_path / ("m.bmp" if form == "BMP" else "m.png"))
    source = ka.ImageFolderSource([image], masks=[path], mask_classes=table)
    equal(masks_of(source) + masks_of(pack(source, tmp_path / "set")), [CLASSES] * 2)
    (record,) = read(source) if form in ("RGB", "wide") else peek(source)
    equal(record["segmentation_masks"][..., 0], CLASSES)
    assert record["segmentation_masks"].dtype == "uint8"


def test_a_colour_that_is_not_listed_is_named_with_its_file(tmp_path):
    images = [save(tmp_path / f"{n}.png", flat(0)) for n in range(9)]
    masks = [save(tmp_path / f"m{n}.png", COLORS[CLASSES]) for n in range(9)]
    with pytest.raises(ValueError, match="m0.png: the mask holds colours.*`mask_classes`"):
        ka.ImageFolderSource(images, masks=masks)
    unlisted = r"the mask has the colour \(9, 9, 9\), which `mask_classes` lacks"
    save(masks[1], flat(9))  # which the sample at the start passes over
    with pytest.raises(ValueError, match=f"1.png: {unlisted}"):
        peek(ka.ImageFolderSource(images, masks=masks, mask_classes=BY_COLOR))
    with pytest.raises(ValueError, match=f"m1.png: {unlisted}"):
        ka.ImageFolderSource(images[1:], masks=masks[1:], mask_classes=BY_COLOR)
    with pytest.raises(ValueError, match="`mask_classes` must be a dict"):
        ka.ImageFolderSource(images, masks=masks, mask_classes={0: 0, (1, 2, 3): 1})


RIGHT = ["haze", "road", "water"], [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
ONE_HOT = "file,haze,road,water\na.jpg,1,1,0\nb.jpg,0,1,0\nc.jpg,0,0,1\n"
TAGS = "image_name,tags\na,haze road\nb,road\nc,water\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ONE_HOT, {}),
        (ONE_HOT.replace(",", ", "), {"label_column": [1, 2, 3]}),
        (
            ONE_HOT.replace(",", ";").replace("1", "1,0"),
            {"label_column": ["haze", "road", "water"]},
        ),
        ("3\nhaze road water\na.jpg  1  1 -1\nb.jpg -1  1 -1\nc.jpg -1 -1  1\n", {}),
        ("haze road water \na.jpg 1 1 -1\nb.jpg -1 1 -1  \nc.jpg -1 -1 1\n", {}),
        (ONE_HOT.replace("\na", "\n-,-,-,-\na").replace("1", "1e0"), {}),
        (TAGS, {"multi_label": " "}),
        (TAGS.replace(" ", "\N{NO-BREAK SPACE}"), {"multi_label": " "}),
        ("a.jpg,road|haze\nb.jpg,road|\nc.jpg,water", {"multi_label": "|"}),
        ("a.jpg,0 1\nb.jpg,1\nc.jpg,2", {"multi_label": " ", "class_names": RIGHT[0]}),
        (
            "\n".join(
                json.dumps({"file_name": f"{stem}.jpg", "labels": tags, "text": "A, b."})
                for stem, tags in zip("abc", [["haze", "road"], ["road"], ["water"]], strict=True)
            ),
            {},
        ),
    ],
    ids=range(11),
)
def test_a_table_of_several_labels_gives_vectors(tmp_path, text, options):
    assert labels_in(tmp_path, text, **options) == RIGHT


def rows_of(labels):
    return "\n".join(f'{name},"{label}"' for name, label in zip("abc", labels, strict=True))


@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        (["a b", "b c", "d"], " "),
        (["haze primary", "clear primary", "clear primary water"], " "),
        (["cat|dog", "dog", "emu"], "|"),
        (["cat, dog", "emu, dog", "fox"], ","),
    ],
)
def test_tags_without_multi_label_are_refused(tmp_path, labels, separator):
    with pytest.raises(ValueError, match=re.escape(f"tags. Pass multi_label={separator!r}")):
        labels_in(tmp_path, rows_of(labels))
    assert labels_in(tmp_path, rows_of(labels), class_names=labels) == (labels, [0, 1, 2])
    with pytest.raises(ValueError, match="look like lists of tags"):
        labels_in(tmp_path, TAGS)


@pytest.mark.parametrize(
    "labels",
    [
        ["curly coated retriever", "golden retriever", "labrador retriever"],
        ["hot dog", "not hot dog", "pizza"],
        ["goldfish, Carassius auratus", "hen", "tench, Tinca tinca"],
        ["NA", "None", "other"],
    ],
)
def test_names_of_several_words_are_classes(tmp_path, labels):
    assert labels_in(tmp_path, rows_of(labels)) == (labels, [0, 1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE_HOT.replace("0,1,0", "0,NaN,0"), "line 3: .*'b.jpg' has 'NaN' in column 'road'"),
        (ONE_HOT.replace("0,1,0", "n/a,1,0"), "line 3: .*'b.jpg' has 'n/a' in column 'haze'"),
        (ONE_HOT.replace("0,1,0", "0,2,0"), "line 3 has '2' and not 0 or 1.*`label_column`"),
        (ONE_HOT + "Total,1,2,1", "line 5: there is no image 'Total'"),
        (ONE_HOT + ",2,2,1", "line 5: the row has the label '2', but names no image"),
        (ONE_HOT.replace("\na", "\nTotal,1,2,1\na"), "line 2: there is no image 'Total'"),
        ('{"file": "a", "label": [0.5, NaN]}', "line 1: a vector needs.*'nan'"),
        ('{"file": "a", "label": [[0], [1]]}', "lists of lists"),
        ('{"file": "a", "label": ' + "[" * 10**5 + "]" * 10**5 + "}", "line 1 is nested too"),
    ],
    ids=range(9),
)
@pytest.mark.filterwarnings("ignore:.*have no label")
def test_a_faulty_cell_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        labels_in(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("filename,class,xmin,ymin,xmax,ymax\na,cat,0,1,2,3\nb,dog,1,1,3,3", "class"),
        ("a.jpg,0,1,2,3,cat\nb.jpg,1,1,3,3,dog", 5),
        ('id,bbox,label\na,"[0, 1, 2, 3]",cat\nb,"[1, 1, 3, 3]",dog', "label"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*have no label")
def test_a_table_of_boxes_says_so(tmp_path, text, column):
    twice = text.replace("\nb", "\na")
    for rows, options in ((text, {}), (twice, {}), (twice, {"label_column": column})):
        with pytest.raises(ValueError, match="holds boxes.*`label_column`"):
            labels_in(tmp_path, rows, on_error="skip", **options)
    assert labels_in(tmp_path, text, label_column=column) == (["cat", "dog"], [0, 1])


def test_lists_split_by_spaces_json_lines_and_faulty_vectors(tmp_path):
    assert labels_in(tmp_path, "a.jpg 12\nb.jpg 5\nc.jpg 2\n", "ids.txt") == (None, [12, 5, 2])
    lines = (json.dumps({"label": f"big {s}", "file_name": f"{s}.jpg"}) for s in "abc")
    names = ["big a", "big b", "big c"]
    assert labels_in(tmp_path, "\n".join(lines), "m.jsonl", class_names=names) == (names, [0, 1, 2])
    assert labels_in(tmp_path, TAGS.replace("water", ""), multi_label=" ")[1][2] == [0, 0]
    order = ["water", "road", "haze"]
    assert labels_in(tmp_path, ONE_HOT, class_names=order)[1][0] == [0, 1, 1]
    with pytest.raises(ValueError, match="line 4: a vector needs a number in each column"):
        labels_in(tmp_path, ONE_HOT.replace("0,0,1", "0,no,1"), label_column=[1, 2, 3])
    with pytest.raises(ValueError, match="no column 'fog'.*list of them"):
        labels_in(tmp_path, ONE_HOT, label_column=["haze", "fog"])


def test_tables_that_only_look_like_tags_or_celeba(tmp_path):
    for vectors in (RIGHT[1], [[0.5, 0.25], [2, 2], [0, 1]]):
        lines = (json.dumps({"file": s, "label": v}) for s, v in zip("abc", vectors, strict=True))
        assert labels_in(tmp_path, "\n".join(lines))[1] == vectors
    assert labels_in(tmp_path, "file,tags,label\na,x,1\nb,y,0\nc,x,1")[1] == [1, 0, 1]
    with pytest.raises(ValueError, match="more cells than the header"):
        labels_in(tmp_path, "photo,label\na.jpg,1,5\nb.jpg,2,25\nc.jpg,0,5")
    with pytest.raises(ValueError, match="'objects' in .* holds objects, not labels"):
        labels_in(tmp_path, json.dumps({"file_name": "a.jpg", "objects": {"bbox": []}}))


def test_class_folders_keep_their_labels_beside_masks(tmp_path):
    for name in ("benign", "malignant"):
        save(tmp_path / f"beside/{name}/a.png", flat(0))
        save(tmp_path / f"beside/{name}/a_mask.png", CLASSES)
        save(tmp_path / f"apart/{name}/images/a.png", flat(0))
        save(tmp_path / f"apart/{name}/masks/a.png", CLASSES)
    source = ka.ImageFolderSource(tmp_path / "beside")
    assert [record["labels"] for record in peek(source)] == [0, 1] and masks_of(source)
    with pytest.raises(ValueError, match="parts of a data set.*masks="):
        ka.ImageFolderSource(tmp_path / "apart")


def write_pairs(root):
    save(root / "image/0.png", flat(0))
    save(root / "label/0_P.png", CLASSES)


@pytest.mark.parametrize("make", [write_coco, write_yolo, write_voc, write_pairs])
def test_the_wrong_source_gives_the_line_that_reads_a_layout(tmp_path, make):
    make(tmp_path)
    lines = set()
    for wrong in (
        ka.ImageFolderSource,
        ka.TFRecordSource,
        ka.CocoSource,
        ka.YoloSource,
        ka.VocSource,
    ):
        if wrong.__name__.lower().startswith(make.__name__[6:]):
            continue
        with pytest.raises((ValueError, FileNotFoundError), match="Read it with") as caught:
            wrong(tmp_path)
        lines.add(re.search(r"ka\.\w+\(.*?\)(?=\.)", str(caught.value))[0])
    (line,) = lines
    assert "segmentation_masks" in peek(eval(line), 1)[0]
    assert ka.ImageFolderSource(tmp_path, labels=None).num_records > 1


def test_class_folders_with_misleading_names_are_still_classes(tmp_path, recwarn):
    for name in ("mask", "no_mask", "images"):
        save(tmp_path / name / f"{name[::-1]}.png", flat(0))
    assert ka.ImageFolderSource(tmp_path).class_names == ["images", "mask", "no_mask"]
    assert not recwarn
    write(tmp_path / "records/a.tfrecord", numbered(1))
    with pytest.raises(FileNotFoundError, match=r"Read it with ka.TFRecordSource\("):
        ka.ImageFolderSource(tmp_path / "records")
