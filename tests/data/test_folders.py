import gc
import tempfile
from pathlib import Path

import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data.files import flat, labelled, peek, read, save
from tests.helpers import equal, noise


def test_class_folders_with_ordinary_names(tmp_path):
    root = tmp_path / "my photos [2]"
    for value, name in enumerate(
        ["cat/A.PNG", "cat/deep/b (1).jpg", "żółw/no_suffix", "żółw/猫.png"]
    ):
        save(root / name, flat(value))
    for junk in (
        ".DS_Store",
        "cat/._A.PNG",
        "cat/Thumbs.db",
        "cat/notes.txt",
        "__MACOSX/cat/x.png",
    ):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_text("junk")
    source = ka.ImageFolderSource(root)
    assert (source.class_names, source.num_records) == (["cat", "żółw"], 4)
    assert [(r["images"][0, 0, 0], r["labels"]) for r in read(source)] == [
        (0, 0),
        (1, 0),
        (2, 1),
        (3, 1),
    ]


def test_labels_from_a_list_or_the_file_name(tmp_path):
    paths = [save(tmp_path / name, flat(n)) for n, name in enumerate(["dog.1.png", "cat.2.png"])]
    assert set(peek(ka.ImageFolderSource(tmp_path))[0]) == {"images"}
    assert labelled(ka.ImageFolderSource(paths, labels=[5, 6])) == [(0, 5), (1, 6)]
    by_name = ka.ImageFolderSource(tmp_path, labels=lambda name: name.split(".")[0])
    assert (labelled(by_name), by_name.class_names) == ([(1, 0), (0, 1)], ["cat", "dog"])
    with pytest.raises(ValueError, match="must be 2 labels"):
        ka.ImageFolderSource(paths, labels=[1])
    with pytest.raises(ValueError, match="failed on 'cat.2.png'"):
        ka.ImageFolderSource(tmp_path, labels=int)


def test_splits_and_loose_images_are_not_taken_for_classes(tmp_path):
    for name in ("train/a/1.png", "train/b/1.png", "test/a/1.png", "test/loose.png"):
        save(tmp_path / name, flat(0))
    with pytest.raises(ValueError, match="several splits"):
        ka.ImageFolderSource(tmp_path)
    assert ka.ImageFolderSource(tmp_path, split="train").class_names == ["a", "b"]
    with pytest.raises(ValueError, match="'loose.png', are in none"):
        ka.ImageFolderSource(tmp_path, split="test")


def test_masks_must_match_their_images(tmp_path):
    mask = noise(4, 4, 1)
    save(tmp_path / "images/a.jpg", flat(0), "JPEG")
    save(tmp_path / "masks/a.png", mask)
    equal(
        read(ka.ImageFolderSource(tmp_path / "images", masks=tmp_path / "masks"))[0][
            "segmentation_masks"
        ],
        mask,
    )
    save(tmp_path / "images/b.png", flat(0))
    with pytest.raises(ValueError, match="b.png: there is no mask"):
        ka.ImageFolderSource(tmp_path / "images", masks=tmp_path / "masks")
    save(tmp_path / "masks/b.png", mask[:3])
    with pytest.raises(ValueError, match=r"its mask's is \(3, 4\)"):
        ka.ImageFolderSource(tmp_path / "images", masks=tmp_path / "masks")
    save(tmp_path / "masks/b.png", noise(4, 4, 3))
    with pytest.raises(ValueError, match="b.png: the mask holds colours"):
        peek(ka.ImageFolderSource(tmp_path / "images", masks=tmp_path / "masks"))


def test_a_cut_image_is_named_or_skipped(tmp_path):
    paths = [save(tmp_path / f"{n}.jpg", noise(64, 64, 3), "JPEG") for n in range(3)]
    paths[1].write_bytes(paths[1].read_bytes()[:900])
    with pytest.raises(tf.errors.OpError, match="1.jpg: the image cannot be decoded"):
        read(ka.ImageFolderSource(tmp_path))
    (tmp_path / "3.jpg").write_bytes(b"")
    with pytest.raises(ValueError, match="3.jpg: it is not an image"):
        ka.ImageFolderSource(tmp_path)
    with pytest.warns(UserWarning, match="Skipping 1"):
        source = ka.ImageFolderSource(tmp_path, on_error="skip")
    assert (len(read(source)), source.num_skipped) == (2, 2)
    assert sorted(problem.file[-5:] for problem in source.verify()) == ["1.jpg", "3.jpg"]


@pytest.fixture
def table(tmp_path):
    for value, name in enumerate(["a.png", "b 1.png", "é.png"]):
        save(tmp_path / "images" / name, flat(value))

    def source(content, **options):
        (tmp_path / "labels.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return ka.ImageFolderSource(tmp_path / "images", labels=tmp_path / "labels.csv", **options)

    return source


CLEAN = "file,label\na.png,dog\nb 1.png,cat\né.png,dog\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.split("\n", 1)[1],
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "My labels;\n;\n" + CLEAN.replace(",", ";") + ";\n;\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(".png", "").replace("\n", "\n\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("é", "e\u0301").replace("a.png", "images\\A.PNG"),
        ',label,size,file\n0,dog,5,a.png\n1,"cat",6,"b 1.png"\n2, dog ,7,é.png',
    ],
)
def test_a_csv_as_spreadsheets_save_it(table, content):
    source = table(content)
    assert [
        (Path(f).name, n) for f, n in zip(source._index.files, source._index.labels, strict=True)
    ] == [
        ("a.png", 1),
        ("b 1.png", 0),
        ("é.png", 1),
    ]
    assert source.class_names == ["cat", "dog"]


def test_a_csv_gives_its_labels_in_its_order(table):
    assert labelled(table("é;0.5\na;2\nb 1;-1")) == [(2, 0.5), (0, 2), (1, -1)]
    for rows in ("é;0,5\na;2\nb 1;-1,250", "file\tage\né\t0,5\na\t2,0\nb 1\t-1,25E+00"):
        assert table(rows)._index.labels.tolist() == [0.5, 2, -1.25]
    assert peek(table("é;1E+01\na;2\nb 1;0"))[0]["labels"].dtype == "int64"


@pytest.mark.filterwarnings("ignore:.*have no label")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "c.png,cat", "line 5: there is no image 'c.png'"),
        ("c.png,cat\n" + CLEAN.split("\n", 1)[1], "line 1: there is no image 'c.png'"),
        (CLEAN + "a.png,cat", "labelled both 'dog' and 'cat'"),
        (CLEAN.replace("cat", ""), "'b 1.png' has no label"),
        (CLEAN.replace("cat", "Dog"), "Spell them alike"),
        (CLEAN.replace("cat", '"cat'), "a quote is left open"),
        ("file,x,y\na.png,1,2\n", r"`label_column` with one of \['x', 'y'\]"),
        ("a;0,5\nb 1;1.5\né;2", "'0,5', for a.png.*decimal point"),
        ("a\t1,500\nb 1\t2,250\né\t2", "decimal point"),
        ('a,"0,1"\nb 1,"1,2"\né,2', "`multi_label`"),
        ("a,1\nb 1,NaN\né,n/a", "'NaN', for b 1.png"),
        (CLEAN.replace("cat", '"big\ncat"'), "line 3: the label of 'b 1.png' has a line break"),
        (CLEAN.replace("cat", "cat\0"), "a control character"),
        ("", "no column"),
    ],
)
def test_a_faulty_csv_is_refused_with_the_cause(table, content, message):
    with pytest.raises(ValueError, match=message):
        table(content)


def test_a_split_numbers_its_classes_as_training_does(tmp_path):
    for name in ("train/a", "train/b", "train/c", "val/a", "val/c", "test/c", "test/d"):
        save(tmp_path / name / "1.png", flat(0))
    assert labelled(ka.ImageFolderSource(tmp_path / "val")) == [(0, 0), (0, 2)]
    with pytest.raises(ValueError, match=r"\['d'\], which .* lacks"):
        ka.ImageFolderSource(tmp_path, split="test")


def test_no_file_is_left_out_unsaid(tmp_path):
    for name in ("one/loose.png", "one/test/x.png", "two/train/cat/1.png", "two/test1/1.png"):
        save(tmp_path / name, flat(0))
    (tmp_path / "one/scan.dcm").write_text("?")
    with pytest.warns(UserWarning, match="1 file.*scan.dcm"):
        assert ka.ImageFolderSource(tmp_path / "one", labels=None).num_records == 2
    with pytest.raises(ValueError, match=r"several splits.*\['test1', 'train'\]"):
        ka.ImageFolderSource(tmp_path / "two")


def test_temporary_copies_last_as_long_as_the_source_or_its_datasets(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    source = ka.ImageFolderSource([save(tmp_path / "a.bmp", flat(9), "BMP")])
    dataset = source.dataset(1, ka.RandomFlip(), training=True).map(tf.reduce_max)
    dataset = tf.data.Dataset.from_tensor_slices([dataset]).flat_map(lambda inner: inner)
    del source
    gc.collect()
    assert list(dataset.as_numpy_iterator()) == [9] and list(scratch.glob("keras_augment-*"))
    del dataset
    gc.collect()
    assert not list(scratch.glob("keras_augment-*"))


def test_a_cut_file_that_needs_converting_is_named(tmp_path):
    path = save(tmp_path / "a.bmp", noise(30, 30, 3), "BMP")
    path.write_bytes(path.read_bytes()[:200])
    (problem,) = ka.ImageFolderSource(tmp_path).verify()
    assert (problem.file, "truncated" in problem.cause) == (str(path), True)
