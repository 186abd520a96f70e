"""Labels keep their images and their names, however they are numbered, padded or paired."""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.data.files.text import read_text
from tests.data.files import declare, encoded, flat, labelled, pack, peek, read, save, write
from tests.helpers import equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PNG = encoded(flat(0))


@pytest.fixture
def pets(tmp_path):
    """Each pixel is the place of the image's class among bird, cat and dog."""
    for value, name in enumerate(["bird", "cat", "dog"]):
        save(tmp_path / "pets" / name / f"{name}.png", flat(value))
    return tmp_path / "pets"


def named(source):
    return sorted((value, source.class_names[label]) for value, label in labelled(source))


@pytest.mark.slow
def test_columns_of_a_shuffled_data_frame_pair_by_position(tmp_path):
    frame = pd.DataFrame({"label": range(20)}).sample(frac=1, random_state=0)
    frame["path"] = [str(save(tmp_path / f"{n}.png", flat(n))) for n in frame.label]
    frame["name"] = pd.Categorical(f"c{n:02}" for n in frame.label)
    images, names = np.stack([flat(n) for n in frame.label]), frame.name.sort_values()
    for source in (
        pack((images, frame.label), tmp_path / "a"),
        pack((frame.path, frame.label.astype("Int64")), tmp_path / "b", shuffle=True),
        pack((images, frame[["label"]]), tmp_path / "c"),
        pack((frame.path, frame.name), tmp_path / "d", class_names=names),
        ka.ImageFolderSource(frame.path, labels=frame.label),
    ):
        assert sorted(labelled(source)) == [(n, n) for n in range(20)]
    with pytest.raises(ValueError, match=r"\(frame.path, frame.label\)"):
        pack(frame, tmp_path / "e")


def test_a_column_whose_index_gives_another_order_is_not_paired_in_silence(tmp_path):
    folder = tmp_path / "images"
    paths = [save(folder / f"{n}.png", flat(n)) for n in range(3)]
    by_name = pd.Series([2, 0, 1], index=["2.png", "0.png", "1.png"])
    for make in (
        lambda: ka.ImageFolderSource(folder, labels=by_name),
        lambda: ka.ImageFolderSource(paths, labels=by_name),
        lambda: ka.ImageFolderSource(paths, masks=pd.Series(paths[::-1], index=paths[::-1])),
        lambda: pack((paths, by_name), tmp_path / "set"),
    ):
        with pytest.raises(ValueError, match="row '2' would go with the image '0'"):
            make()
    with pytest.raises(ValueError, match="rows were reordered.*`images`"):
        ka.ImageFolderSource(folder, labels=pd.Series([2, 0, 1], index=[2, 0, 1]))
    in_order = ka.ImageFolderSource(folder, labels=by_name.sort_index())
    assert sorted(labelled(in_order)) == [(0, 0), (1, 1), (2, 2)]


def test_missing_labels_are_named(tmp_path):
    paths = [save(tmp_path / f"{n}.png", flat(n)) for n in range(7)]
    numbers = pd.Series([1.0] * 6 + [None])
    with pytest.raises(ValueError, match="A label is nan"):
        ka.ImageFolderSource(paths, labels=numbers)
    with pytest.raises(ValueError, match="A label is nan"):
        pack((paths, numbers), tmp_path / "set")
    with pytest.raises(ValueError, match="all class names.*nan"):
        ka.ImageFolderSource(paths, labels=["cat"] * 6 + [np.nan])


def test_a_categoricals_order_can_number_the_classes(tmp_path):
    paths = [save(tmp_path / f"{n}.png", flat(n)) for n in range(2)]
    column = pd.Series(pd.Categorical(["dog", "cat"], ["dog", "cat", "emu"]))
    source = ka.ImageFolderSource(paths, labels=column, class_names=column.cat.categories)
    assert sorted(labelled(source)) == [(0, 0), (1, 1)]


def test_columns_with_a_gap_or_of_several_types(tmp_path):
    images = np.stack([flat(0), flat(1)])
    with pytest.raises(ValueError, match="Record 1: labels must be numbers.*NA"):
        pack((images, pd.Series([0, None], dtype="Int64")), tmp_path / "gap")
    source = pack((images, pd.DataFrame({"a": [0, 1], "b": [True, False]})), tmp_path / "mixed")
    assert [record["labels"].tolist() for record in peek(source)] == [[0, 1], [1, 0]]


@pytest.mark.slow
def test_a_source_is_renumbered_by_the_writers_names_as_its_path_is(pets, tmp_path):
    order, folder = ["dog", "fish", "bird", "cat"], ka.ImageFolderSource(pets)
    for number, data in enumerate([pets, folder, folder.cached(), pack(pets, tmp_path / "first")]):
        source = pack(data, tmp_path / f"again{number}", class_names=order)
        assert sorted(labelled(source)) == [(0, 2), (1, 3), (2, 0)]
        assert source.class_names == order
    with pytest.raises(ValueError, match=r"\['bird'\] are not among"):
        pack(folder, tmp_path / "fewer", class_names=["dog", "cat"])
    with pytest.raises(ValueError, match="`class_names` has the data's class 'cat', but lacks"):
        pack(folder, tmp_path / "partly", class_names=["Vogel", "cat", "Hund"])
    renamed = pack(folder, tmp_path / "renamed", class_names=["Vogel", "Katze", "Hund"])
    assert named(renamed) == [(0, "Vogel"), (1, "Katze"), (2, "Hund")]


def test_names_that_cannot_number_the_labels(pets, tmp_path):
    with pytest.raises(ValueError, match="lists 'cat' more than once"):
        ka.ImageFolderSource(pets, class_names=["bird", "cat", "dog", "cat"])
    with pytest.raises(ValueError, match="a label 3, but `class_names` names only 0 to 2"):
        ka.ImageFolderSource(pets, labels=[1, 2, 3], class_names=list("abc"))
    with pytest.raises(ValueError, match="a label 3, but `class_names` names only 0 to 2"):
        pack([(flat(0), 3)], tmp_path / "set", class_names=list("abc"))


LISTS = [[2], [0, 1], []]


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("route", ["plain", "skipping", "cached", "repacked"])
def test_labels_of_varying_length_are_padded_with_minus_one(tmp_path, route):
    path = write(tmp_path / "a/a.tfrecord", [{"image": PNG, "labels": own} for own in LISTS])
    source = ka.TFRecordSource(path, on_error="skip" if route == "skipping" else "raise")
    source = source.cached() if route == "cached" else source
    source = pack(source, tmp_path / "again") if route == "repacked" else source
    ((_, labels),) = source.dataset(3, training=False)
    assert labels.numpy().tolist() == [[2, -1], [0, 1], [-1, -1]]
    with pytest.raises(ValueError, match="varying length, which cannot be mixed"):
        source.dataset(3, ka.MixUp(), training=True)


def test_lengths_that_vary_only_after_the_sample(tmp_path):
    lists = [[1]] * 70 + LISTS
    packed = pack([{"images": PNG, "labels": own} for own in lists], tmp_path / "set")
    path = write(tmp_path / "a/a.tfrecord", [{"image": PNG, "labels": own} for own in lists])
    for source in (packed, ka.TFRecordSource(path, defaults={"labels": []})):
        assert [set(record) for record in peek(source, 1)] == [{"images", "labels"}]
        assert [record["labels"].tolist() for record in source._peek(4, start=69)] == lists[69:]


@pytest.mark.slow
def test_a_further_list_of_integers_is_padded_with_minus_one(tmp_path):
    source = pack([{"images": PNG, "words": own} for own in ([0, 2], [1])], tmp_path / "set")
    ((_, words),) = source.dataset(2, training=False, y="words")
    assert words.numpy().tolist() == [[0, 2], [1, -1]]


def test_boxes_stay_beside_their_rows_in_further_features(tmp_path):
    boxes = {"boxes": [[0, 0, 0, 0], [1, 1, 3, 3], [0, 0, 0, 0]], "labels": [-1, 4, -1]}
    record = {"images": flat(0), "bounding_boxes": boxes}
    (alone,) = peek(pack([record], tmp_path / "alone"))
    (paired,) = peek(pack([record | {"difficult": [0, 1, 0]}], tmp_path / "paired"))
    assert alone["bounding_boxes"]["labels"].tolist() == [4]
    assert paired["bounding_boxes"]["labels"].tolist() == [-1, 4]


def tfds_objects(folder, classes, **options):
    record = {"image": PNG, "objects/bbox": [0.0, 0.0, 0.5, 0.5], "objects/id": 7}
    write(folder / "a.tfrecord", [record | {"objects/type": 2, "objects/pose": 1}])
    objects = {name: ("classLabel", {"numClasses": "3"}) for name in classes}
    declare(folder, {"objects": [objects | {"bbox": ("boundingBox", {"shape": [4]})}]})
    return peek(ka.TFRecordSource(folder, **options))[0]["bounding_boxes"]["labels"].tolist()


def test_box_labels_come_from_the_one_class_feature_of_tfds(tmp_path):
    assert tfds_objects(tmp_path, ["type"]) == [2]
    with pytest.raises(ValueError, match=r"\['objects/pose', 'objects/type'\].*`box_label_key`"):
        tfds_objects(tmp_path, ["type", "pose"])
    assert tfds_objects(tmp_path, ["type", "pose"], box_label_key="objects/pose") == [1]
    assert tfds_objects(tmp_path, ["type", "pose"], box_label_key="") == [0]


@pytest.mark.slow
def test_real_tfds_sets(real_data):
    def source(name):
        return ka.TFRecordSource(next((real_data / "layouts/tfds" / name).glob("*.tfrecord*")))

    kitti = source("kitti")
    assert peek(kitti)[0]["bounding_boxes"]["labels"][0] == 2 and len(kitti.class_names) == 3
    multilabel = source("multilabel")
    own = [record["labels"].tolist() for record in peek(multilabel)]
    ((_, labels),) = multilabel.dataset(64, ka.Resize(4, 4), training=False)
    assert labels.numpy().tolist() == [row + [-1] * (labels.shape[1] - len(row)) for row in own]
    image = peek(source("floatpng"))[0]["images"]
    assert (image.shape, image.dtype) == ((20, 30, 1), "float32")


@pytest.mark.slow
def test_a_box_whose_sides_are_swapped_is_reported_to_those_who_read_boxes(tmp_path):
    def record(xmin):
        sides = {"xmin": xmin, "ymin": 0.1, "xmax": 0.5, "ymax": 0.5, "label": 1}
        return {"image": PNG, "label": 0} | {f"image/object/bbox/{k}": v for k, v in sides.items()}

    source = ka.TFRecordSource(
        write(tmp_path / "a.tfrecord", map(record, [0.1, 0.5000001, 0.2, 0.9]))
    )
    (problem,) = source.verify()
    assert (problem.record, "xmin above xmax" in problem.cause) == (3, True)
    with pytest.raises(tf.errors.OpError, match="record 3: one of its boxes has xmin above"):
        list(source.dataset(4, training=False, y="bounding_boxes"))
    assert len(list(source.dataset(4, training=False))) == 1


def test_a_part_that_would_get_other_numbers_than_the_whole_is_refused(pets, tmp_path):
    warnings.filterwarnings("ignore", ".*have no label")
    (tmp_path / "all.csv").write_text("bird.png,bird\ncat.png,cat\ndog.png,dog\n")
    (tmp_path / "val.csv").write_text("cat.png,cat\ndog.png,dog\n")
    names = ka.ImageFolderSource(pets, labels=tmp_path / "all.csv").class_names
    for images, labels in ((pets, tmp_path / "val.csv"), ([pets / "cat/cat.png"], ["cat"])):
        with pytest.raises(ValueError, match="same `class_names` for every part"):
            ka.ImageFolderSource(images, labels=labels)
        assert labelled(ka.ImageFolderSource(images, labels=labels, class_names=names))[0] == (1, 1)


@pytest.fixture
def table(tmp_path):
    def source(names, rows, **options):
        paths = [save(tmp_path / f"{name}.png", flat(n)) for n, name in enumerate(names)]
        (tmp_path / "t.csv").write_text(rows.replace(" ", "\n"))
        return ka.ImageFolderSource(paths[0].parent, labels=tmp_path / "t.csv", **options)

    return source


@pytest.mark.parametrize("cells", [("01", "1"), ("1", "001"), ("1.1", "1.10"), ("1e1", "10")])
def test_labels_that_differ_only_as_text_are_never_merged(table, cells):
    rows = "a,{} b,{}".format(*cells)
    with pytest.raises(ValueError, match="has both the label.*`class_names`"):
        table("ab", rows)
    assert labelled(table("ab", rows, class_names=cells)) == [(0, 0), (1, 1)]


def test_a_spreadsheets_spellings_of_a_number_are_one_label(table):
    assert labelled(table("abc", "a,1 b,1.0 c,+1")) == [(0, 1), (1, 1), (2, 1)]
    assert labelled(table("abc", "a,0.0 b,-0.0 c,0.5")) == [(0, 0), (1, 0), (2, 0.5)]


@pytest.mark.parametrize(
    ("names", "rows", "line"),
    [
        ("ab", "gone.jpg,bird a.png,cat b.png,dog", 1),
        ("ab", "file,label gone.png,bird a.png,cat b.png,dog", 2),
        ("ab", "file,label gone,bird a,cat b,dog", 2),
        ("ab", "file,size,label gone,big,bird a,small,cat b,tiny,dog", 2),
        ("ab", "gone,7 a,1 b,2", 1),
        ("12", "0,profile 1,cat 2,dog", 1),
        ("ab", "gone.png a.png,cat b.png,dog", 1),
        (["x1", "x2"], "x0,bird x1,cat x2,dog", 1),
        (["img1", "img2"], "Datei,Art img0,bird img1,cat img2,dog", 2),
    ],
)
def test_a_first_row_that_names_a_missing_image_is_no_header(table, names, rows, line):
    with pytest.raises(ValueError, match=f"line {line}: there is no image"):
        table(names, rows)


def test_a_row_that_could_be_a_header_or_data_is_refused(table):
    with pytest.raises(ValueError, match="line 1 could be the header.*name_column='Datei'"):
        table("ab", "Datei,Art a,cat b,dog")
    for rows, options in [
        ("Datei,Art a,cat b,dog", {"name_column": "Datei"}),
        ("Datei,Art a.png,cat b.png,dog", {}),
        ("Datei,Art a,0 b,1", {}),
        ("image_id,kind a,cat b,dog", {}),
    ]:
        assert labelled(table("ab", rows, **options)) == [(0, 0), (1, 1)]


def test_a_title_that_is_also_a_value_stays_a_title(table):
    for names, rows in [
        ("ab", "file,label,train a.png,cat,train b.png,dog,val"),
        ("12", "V1,V2 1,cat 2,dog"),
    ]:
        with warnings.catch_warnings(action="ignore"):  # of the first case's images
            assert labelled(table(names, rows)) == [(0, 0), (1, 1)]


@pytest.mark.parametrize("label", [np.uint64(2**63 + 5), 2**70])
def test_a_label_beyond_int64_is_refused(tmp_path, table, label):
    boxes = {"boxes": [[0, 0, 1, 1]], "labels": [label]}
    for attempt in (
        lambda: pack([(flat(0), label)], tmp_path / "a"),
        lambda: pack([{"images": flat(0), "bounding_boxes": boxes}], tmp_path / "a"),
        lambda: table("ab", f"a,{label} b,-1"),
        lambda: ka.ImageFolderSource(tmp_path, labels=[label, -1]),
    ):
        with pytest.raises(ValueError, match=f"label {label} does not fit in int64"):
            attempt()


@pytest.mark.slow
def test_further_features_keep_every_bit(tmp_path):
    record = {"images": PNG, "id": np.uint64(2**63 + 5), "a": "x\0", "b": [["\0"], ["é\0"]]}
    source = pack([record], tmp_path / "set")
    for (found,) in (peek(source), peek(pack(source, tmp_path / "again"))):
        assert (int(found["id"]), found["a"]) == (2**63 + 5, b"x\0")
        assert found["b"].tolist() == [[b"\0"], ["é\0".encode()]]
    with pytest.raises(ValueError, match="box labels must be whole numbers"):
        boxes = {"boxes": [[0, 0, 1, 1]], "labels": [1.5]}
        pack([{"images": PNG, "bounding_boxes": boxes}], tmp_path / "boxes")


@pytest.mark.slow
def test_a_latin_1_folder_is_read_and_refused_by_name_before_it_is_packed(tmp_path):
    name = os.fsdecode("café".encode("latin-1"))
    save(tmp_path / "images" / name / "a.png", flat(3))
    source = ka.ImageFolderSource(tmp_path / "images")
    equal(read(source)[0]["images"], flat(3))
    with warnings.catch_warnings(action="ignore"):
        ka.preview(source)
    with pytest.raises(ValueError, match=r"Rename the file or folder in UTF-8.*caf\\udce9"):
        pack(iter(pytest.fail, None), tmp_path / "set", class_names=source.class_names)
    with pytest.raises(ValueError, match="`prefix` must be valid Unicode"):
        pack(iter(pytest.fail, None), tmp_path / name)


WORDS = "Öl,maçã,jää,“a”,l’œil,µm,«é»,d’été,5°,Fußgänger"  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_in_each_promised_encoding(tmp_path, encoding):
    for text in ("niño", "é\n", "file,label\r\nimg_0.png,€5\r\n", "Größe\nœuf\n½\nÃ\n", WORDS):
        (tmp_path / "a").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("shift_jis", ["犬、猫", "猫", "いぬ", "正常", "花"]),
        ("gbk", ["狗", "苹果", "肺炎A"]),
        ("big5", ["貓"]),
        ("euc_kr", ["고양이"]),
        ("cp1251", ["собака", "кот"]),
    ],
)
def test_text_in_no_promised_encoding_is_refused(tmp_path, encoding, names):
    for name in names:
        (tmp_path / "a").write_bytes(f"file,label\na.png,{name}\nb.png,dog".encode(encoding))
        with pytest.raises(ValueError, match="Save it as UTF-8"):
            read_text(tmp_path / "a")


LABEL_MAP = r"""
# id: 9
item < id: 0x1 name: "caf\303\251" keypoints { id: 5 label: "nose" } >
item: { name: '/m/01' display_name: "a }" " b", id: 3; frequency: RARE }
item { id: 3 name: "a second name" }
"""


def test_a_label_map_in_any_form_that_protobuf_allows(tmp_path):
    path = write(tmp_path / "a.tfrecord", [{"image": PNG, "label": 1}])
    (tmp_path / "graph.pbtxt").write_text('node { name: "x" op: "Const" }')
    (tmp_path / "map.pbtxt").write_text(LABEL_MAP)
    assert ka.TFRecordSource(path).class_names == ["background", "café", "2", "a } b"]
    (tmp_path / "map.pbtxt").write_text("item { id: 1 name: 'cat }")
    with pytest.raises(ValueError, match=r"map.pbtxt is not a valid label map \(1:"):
        _ = ka.TFRecordSource(path).class_names
    assert ka.TFRecordSource(path, class_names=["a", "b"]).class_names == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "place", "signature"),
    [("PAR1_a", 0, b"PAR1"), ("a" * 120, 257, b"ustar")],
    ids=["parquet", "tar"],
)
def test_a_table_that_spells_a_binary_signature_is_read(tmp_path, first, place, signature):
    rows = {f"{first}.png": "pepper", f"{'b' * 119}.png": "mustard"}
    for name in rows:
        save(tmp_path / "images" / name, flat(0))
    table = tmp_path / "labels.csv"
    table.write_bytes("".join(f"{name},{label}\n" for name, label in rows.items()).encode())
    assert table.read_bytes().find(signature) == place
    source = ka.ImageFolderSource(tmp_path / "images", labels=table)
    labels = [source.class_names[int(record["labels"])] for record in source.records()]
    assert dict(zip(source.names, labels, strict=True)) == rows
