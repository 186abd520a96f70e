"""What makes a large annotation file quick to open: batches of JSON, packed polygons, headers."""

import json
import math

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

import keras_augment as ka
from keras_augment.data.codecs import headers, runs
from keras_augment.data.core.fields import RUNS
from keras_augment.data.formats.annotations import json_lists, table
from tests.data.annotated import SIZES, coco_content, expected, write_coco, write_voc
from tests.data.files import peek, save
from tests.helpers import smooth

ITEMS = [
    *({"id": n, "name": "caf\u00e9"} for n in range(9)),
    {"text": '}, {"id": 1}], "kept": [', "inner": [{"a": 1}, {"b": [{}, {}]}]},
    *({"id": n, "score": n / 7} for n in range(9)),
    *({"score": math.inf}, 123456.789e3, None, [], {}, {}),
]
WANTED = {"kept": json_lists.ListReader(dict, json_lists.joined)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_list_is_the_same_wherever_the_pieces_end(tmp_path, monkeypatch, encoding, indent):
    content = {"year": 123456, "dropped": ITEMS, "kept": ITEMS, "none": [], "info": {"a": [{}, {}]}}
    text = json.dumps(content, indent=indent, ensure_ascii=False)
    (path := tmp_path / "a.json").write_text(text, encoding)
    for length in (*range(1, 100, 7), 2**15):
        monkeypatch.setattr(json_lists, "_PIECE_CHARACTERS", length)
        assert json_lists.read_members(path, WANTED) == content | {"dropped": None, "none": None}


@pytest.mark.parametrize(
    "text",
    [
        '{"kept": [{}, {},]}',
        '{"kept": [{}, {}\n{}]}',
        '{"kept": [{}, {}, {"a": 1',
        '{"dropped": [{"a": 01}, {}]}',
        '{"a": 1,}',
        '{"a": 1 "b": 2}',
        "{1: 2}",
        "{} {}",
        "",
    ],
)
def test_invalid_json_is_refused_in_the_words_of_pythons_json(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(json.JSONDecodeError) as right:
        json.loads(text)
    with pytest.raises(ValueError, match="a.json is not valid JSON") as found:
        json_lists.read_members(tmp_path / "a.json", WANTED)
    assert str(right.value) in str(found.value)


def test_entries_in_unusual_forms_give_the_same_objects(tmp_path):
    right = peek(ka.CocoSource(write_coco(tmp_path)))
    content = dict(reversed(coco_content().items()))
    first, second, third = content["annotations"]
    first |= {"image_id": "10", "category_id": 17.0, "area": math.nan, "score": -math.inf}
    second |= {"bbox": list(map(str, second["bbox"])), "iscrowd": True}
    third |= {"bbox": [], "segmentation": third["segmentation"][0]}
    np.testing.assert_equal(peek(ka.CocoSource(write_coco(tmp_path, content))), right)


def outlines_of(source):
    return source._reader.format.fields[RUNS]


def test_polygons_are_held_in_fifths_and_other_masks_as_they_are_given(tmp_path):
    content, counts = coco_content(), runs.of_mask(expected("a")["instance_masks"][1])
    first, second, third = content["annotations"]
    first["segmentation"] = [[-0.31, -0.29, 30.09, 8.1, 24, 32], [1, 1, 2, 2], [1, 1, 3, 1, 3, 2]]
    second["segmentation"] = {"size": [40, 60], "counts": counts.decode()}
    content["annotations"] = [third, second, first, third | {"segmentation": []}]
    outlines = outlines_of(ka.CocoSource(write_coco(tmp_path, content)))
    a = [0, *(2, 3, -1, 0, 150, 41, 120, 160, 3, 5, 5, 15, 5, 15, 10)]
    b = [*(1, 3, 15, 25, 135, 125, 15, 225), 0]
    assert (outlines.polygons.dtype, outlines.polygons.shape) == ("int32", (None,))
    assert outlines.polygons.values.tolist() == a + b
    assert outlines.polygons.shapes.tolist() == [[len(a)], [len(b)], [0]]
    strings, faults = outlines.given
    assert (strings.values.tolist(), faults) == ([counts, b"", b"", b""], [""] * 3)


def test_masks_in_files_are_given_with_their_faults(tmp_path):
    source = ka.VocSource(write_voc(tmp_path))
    save(tmp_path / "SegmentationObject/b.png", np.zeros((2, 2), "uint8"))
    strings, faults = outlines_of(source).given
    assert strings.values.tolist()[1:] == [runs.of_mask(expected("a")["instance_masks"][1]), b""]
    assert [bool(fault) for fault in faults] == [False, True, False]


@pytest.mark.filterwarnings("ignore:Skipping")
def test_masks_equal_pycocotools_across_batches_and_beyond_the_edges(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_BATCH_BYTES", 300)
    rng, content = np.random.default_rng(0), coco_content()
    sizes = [*SIZES.values(), (2, 7000)]  # whose fifths need more than 16 bits
    save(tmp_path / "val2017/d.png", np.zeros(sizes[3], "uint8"))
    content["images"].append({"id": 13, "file_name": "d.png"})
    content["annotations"], right = [], [[] for _ in sizes]
    for number, image in enumerate(rng.integers(4, size=200).tolist()):
        height, width = sizes[image]
        polygons = [
            rng.uniform(-3, (width + 3, height + 3), (points, 2)).round(2).ravel().tolist()
            for points in rng.integers(3, 9, rng.integers(1, 4))
        ]
        box = [0, 0, 2, 2 * (number % 9 > 0)]  # every ninth is faulty
        entry = {"image_id": 10 + image, "category_id": 3, "bbox": box, "segmentation": polygons}
        content["annotations"].append(entry)
        if box[3]:
            right[image].append(coco.merge(coco.frPyObjects(polygons, height, width))["counts"])
    source = ka.CocoSource(write_coco(tmp_path, content), on_error="skip")
    assert outlines_of(source).converted[0].values.tolist() == [c for own in right for c in own]


def test_only_plain_jpegs_are_spared_pillow(tmp_path):
    image, exif = Image.fromarray(smooth(1, 20, 30)[0]), Image.Exif()
    exif[0x0112] = 6

    def header(image, max_pixels=600, **options):
        image.save(tmp_path / "a.jpg", **options)
        return headers.of_plain_jpeg(str(tmp_path / "a.jpg"), max_pixels)

    for mode, options in (("RGB", {}), ("L", {}), ("RGB", {"progressive": True})):
        assert header(image.convert(mode), **options) == headers.probe(tmp_path / "a.jpg", 600)
    assert header(image, exif=exif) is None
    assert header(image, xmp=b'<x tiff:Orientation="6"/>') is None
    assert header(image.convert("CMYK")) is None
    assert header(image, max_pixels=599) is None
    # The EXIF data may follow the frame's size, and lie past what is read at first.
    image.save(tmp_path / "a.jpg")
    start, scan, rest = (tmp_path / "a.jpg").read_bytes().partition(b"\xff\xda")
    comment, turn = b"\xff\xfe\x40\x02" + bytes(0x4000), exif.tobytes()
    late = comment + b"\xff\xe1" + (len(turn) + 2).to_bytes(2) + turn
    (tmp_path / "a.jpg").write_bytes(start + late + scan + rest)
    assert headers.probe(tmp_path / "a.jpg", 600).orientation == 6
    assert headers.of_plain_jpeg(str(tmp_path / "a.jpg"), 600) is None
