"""Classes get the same numbers in every part of a set, or the source says why they cannot."""

import json

import numpy as np
import pandas as pd
import pytest

import keras_augment as ka
from tests.data.files import flat, labelled, save

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*have no label")
PETS = ["bird", "cat", "dog"]


def make(root, *names):
    return [save(root / name, flat(number)) for number, name in enumerate(names)]


def opened(*arguments, **options):
    source = ka.ImageFolderSource(*arguments, **options)
    return source.class_names, source._index.labels.tolist()


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("Train", "Test"),
        ("TRAINING", "Validation"),
        ("seg_train", "seg_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set/images", "Valid Set/images"),
    ],
)
def test_a_split_takes_its_classes_from_the_training_folder(tmp_path, train, other):
    make(tmp_path / train, *(f"{pet}/{pet}.png" for pet in PETS))
    make(tmp_path / other, "cat/cat.png", "dog/dog.png")
    assert opened(tmp_path / other) == (PETS, [1, 2])
    assert opened(tmp_path / other, labels=lambda name: name[:-4]) == (PETS, [1, 2])
    make(tmp_path / other, "emu/emu.png")
    with pytest.raises(ValueError, match=r"\['emu'\], which .* lacks.*`class_names`"):
        opened(tmp_path / other)


def test_a_split_is_found_in_any_case(tmp_path):
    make(tmp_path, "Train/a/1.png", "Train/b/1.png", "Valid/b/1.png")
    assert opened(tmp_path, split="val") == (["a", "b"], [1])


def jsonl(**labels):
    return "\n".join(json.dumps({"file_name": f"{k}.png", "label": v}) for k, v in labels.items())


VECTORS = [[0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("name", "train", "other", "options", "right"),
    [
        ("{}.csv", "id,label\nx,bird\ny,cat\nz,dog", "id,label\na,cat\nb,dog", {}, [1, 2]),
        ("{}Labels.csv", "label;id\nbird;x\ncat;y\ndog;z", "id,label\na,cat\nb,dog", {}, [1, 2]),
        (
            "{}/l.csv",
            "id,label\nx.png,bird\ny.png,cat\nz.png,dog",
            "a.png,cat\nb.png,dog",
            {},
            [1, 2],
        ),
        ("{}.txt", "x.png bird\ny.png cat\nz.png dog", "a.png cat\nb.png dog", {}, [1, 2]),
        ("{}/m.jsonl", jsonl(x="bird", y="cat", z="dog"), jsonl(a="cat", b="dog"), {}, [1, 2]),
        ("{}.jsonl", jsonl(x=PETS), jsonl(a=["cat"], b=["cat", "dog"]), {}, VECTORS),
        ("{}.csv", "x,bird cat\ny,dog", "a,cat\nb,cat dog", {"multi_label": " "}, VECTORS),
        ("{}.csv", "id,bird,cat,dog\nx,1,0,1", "id,dog,cat\na,0,1\nb,1,1", {}, VECTORS),
    ],
    ids=range(8),
)
def test_a_table_takes_its_classes_from_the_training_table(
    tmp_path, name, train, other, options, right
):
    make(tmp_path / "images", "a.png", "b.png")
    for split, text in (("Train", train), ("val", other)):
        (path := tmp_path / name.format(split)).parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert opened(tmp_path / "images", labels=path, **options) == (PETS, right)


@pytest.mark.parametrize("place", ["{n}.png", "{pet}/{n}.png", "{split}/{pet}/{n}.png"])
def test_slices_of_a_frame_agree_or_are_refused(tmp_path, place):
    frame = pd.DataFrame({"pet": PETS * 3, "split": ["train"] * 3 + ["val"] * 3 + ["test"] * 3})
    frame["path"] = make(tmp_path, *(place.format(n=n, **row) for n, row in frame.iterrows()))
    for part in (frame[:3], frame[3:6], frame[6:8]):
        assert opened(part.path, labels=part.pet)[1] == [0, 1, 2][: len(part)]
    part = frame[7:]
    with pytest.raises(ValueError, match="would be 'cat' here, but it is 'bird'.*`class_names`"):
        opened(part.path, labels=part.pet)
    assert opened(part.path, labels=part.pet, class_names=PETS) == (PETS, [1, 2])
    assert opened(part.path, labels=frame.pet.astype("category")[7:]) == (PETS, [1, 2])
    assert opened(frame.path, labels=frame.pet.replace("bird", "emu"))[0] == ["cat", "dog", "emu"]


def test_a_categorical_has_its_own_order(tmp_path):
    paths, sizes = make(tmp_path, "a.png", "b.png"), ["small", "medium", "large"]
    for ordered in (True, False):
        column = pd.Categorical(["large", "small"], sizes, ordered=ordered)
        for labels in (column, pd.Series(column)):
            assert opened(paths, labels=labels) == (sizes, column.codes.tolist())
    assert opened(paths, labels=column, class_names=sorted(sizes))[1] == [0, 2]
    assert opened(paths, labels=pd.Categorical(["10", "2"])) == (["2", "10"], [1, 0])


@pytest.mark.parametrize("form", ["{}", "class_{}", "{}_pets"])
def test_classes_with_numbers_go_by_their_size(tmp_path, form):
    names = [form.format(n) for n in range(12)]
    paths = make(tmp_path / "train", *(f"{name}/a.png" for name in names))
    source = ka.ImageFolderSource(tmp_path / "train")
    assert source.names == sorted(source.names, key=lambda name: name.split("/"))
    assert sorted(labelled(source)) == [(n, n) for n in range(12)]
    assert opened(paths, labels=names) == (names, list(range(12)))
    make(tmp_path / "val", f"{names[10]}/a.png")
    assert opened(tmp_path / "val") == (names, [10])
    as_text = opened(tmp_path / "val", class_names=sorted(names))
    assert as_text[1] == [sorted(names).index(names[10])]


def test_a_list_for_numbered_files_is_paired_by_name_or_refused(tmp_path):
    names = [f"{n}.png" for n in range(1, 13)]
    paths = make(tmp_path / "images", *names)
    masks = [save(tmp_path / f"{n + 1}_m.png", flat(n)[..., 0]) for n in range(12)]
    others = [save(tmp_path / f"m{n}.png", flat(n)[..., 0]) for n in range(12)]
    for listed in ({"labels": range(12)}, {"labels": pd.Series(range(12))}, {"masks": others}):
        with pytest.raises(ValueError, match="12.png comes before 2.png.*`images` as a list"):
            ka.ImageFolderSource(tmp_path / "images", **listed)
    assert opened(paths, labels=range(12))[1] == list(range(12))
    by_name = pd.Series(range(12), index=names).sort_index()
    assert opened(tmp_path / "images", labels=by_name)[1] == by_name.tolist()
    entries = ka.ImageFolderSource(tmp_path / "images", masks=masks)._index.entries
    assert {e.image: e.mask for e in entries} == dict(
        zip(map(str, paths), map(str, masks), strict=True)
    )
    make(tmp_path / "hashes", "10bc.png", "3fa2.png")
    assert opened(tmp_path / "hashes", labels=[5, 6])[1] == [5, 6]


@pytest.mark.parametrize(
    "files",
    [
        "seg_train/a seg_train/b seg_test/a",
        "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred/seg_pred",
        "fold_1/a fold_1/b fold_2/a fold_2/b rest",
        "PetImages/a PetImages/b",
        "train_images test_images",
    ],
)
def test_sets_are_not_taken_for_classes(tmp_path, files):
    paths = make(tmp_path, *(f"{folder}/1.png" for folder in files.split()))
    with pytest.raises(ValueError, match="may be no classes.*`split`.*`class_names`"):
        opened(tmp_path)
    assert ka.ImageFolderSource(tmp_path, labels=None).num_records == len(paths)
    outer = sorted(path.name for path in tmp_path.iterdir())
    assert opened(tmp_path, class_names=outer)[0] == outer


@pytest.mark.parametrize(
    "files", ["a/images b/images", "a/x a/y b/y b/z", "a a/x a/y b b/x b/y", "train truck contest"]
)
def test_classes_may_have_subfolders(tmp_path, files):
    make(tmp_path, *(f"{folder}/1.png" for folder in files.split()))
    assert opened(tmp_path)[0] == sorted(path.name for path in tmp_path.iterdir())


def test_a_lone_folder_of_images_is_no_class(tmp_path):
    make(tmp_path, "images/1.png")
    (tmp_path / "notes").mkdir()
    source = ka.ImageFolderSource(tmp_path)
    assert (source.class_names, source._index.labels) == (None, None)


@pytest.mark.parametrize("labels", [[1, 2], [1.0, 2.0], [[1], [2]], np.uint8([1, 2])])
def test_a_label_without_a_name_is_refused(tmp_path, labels):
    paths = make(tmp_path, "a.png", "b.png")
    with pytest.raises(ValueError, match="label -?2, but `class_names` names only 0 to 1"):
        opened(paths, labels=labels, class_names=["cat", "dog"])
    for sound in ([1, -1], [0, -100], [0.5, 1.0], [[0, 3], [2, 0]]):
        assert opened(paths, labels=sound, class_names=["cat", "dog"])[1] == sound


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, np.nan], "A label is nan"),
        ([1, -np.inf], "A label is -inf"),
        ([1, 1e300], r"A label is 1e\+300"),
        (np.float16([[0, 1], [np.inf, 0]]), "A label is inf"),
        (pd.Series([1, None], dtype="Float64"), "A label is nan|b.png is a NAType"),
        (pd.Series([1, None], dtype="Int64"), "b.png is a NAType"),
        (pd.Series(["cat", None]), "b.png is nan"),
        (pd.Categorical(["cat", None]), "b.png is nan"),
        ([1, None], "b.png is None"),
    ],
)
def test_a_missing_label_is_refused(tmp_path, labels, message):
    with pytest.raises(ValueError, match=f"({message}).*dropna"):
        opened(make(tmp_path, "a.png", "b.png"), labels=labels)


def test_lists_that_do_not_fit_are_described(tmp_path):
    paths = make(tmp_path, "a/1.png", "b/1.png")
    with pytest.raises(
        ValueError, match=r"must be 2 labels, one for each image, but there are 3\."
    ):
        opened(paths, labels=[0, 1, 2])
    with pytest.raises(ValueError, match="a is a folder, but a list given as `images`"):
        opened([path.parent for path in paths], on_error="skip")
    with pytest.raises(ValueError, match="row 'b/1' would go with the image 'a/1'"):
        opened(paths, labels=pd.Series([1, 0], index=["b/1.png", "a/1.png"]))
    with pytest.raises(ValueError, match="look like lists of tags.*multi_label=' '"):
        opened(paths, labels=["a b", "b c"])
