"""Further features of image files: from data frames, arrays, lists and tables."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_augment as ka
from keras_augment.data.core.columns import as_column
from tests.data.files import flat, pack, peek, save


@pytest.fixture
def frame(tmp_path):
    """Each image's pixels are its number, from which its other columns follow."""
    numbers = np.arange(6)
    paths = [str(save(tmp_path / f"images/{n}.png", flat(n))) for n in numbers]
    own = {"age": numbers * 10, "size": numbers / 4, "site": [f"é{n}" for n in numbers]}
    return pd.DataFrame({"path": paths, "label": numbers % 2, **own})


def by_number(source, key):
    return {int(r["images"][0, 0, 0]): np.asarray(r[key]).tolist() for r in peek(source)}


@pytest.mark.parametrize(
    ("given", "dtype", "expected"),
    [
        (pd.Series([0.5, 2], index=[9, 3]), "float32", [0.5, 2]),
        (pd.Series([2**60 + 1, 2], dtype="Int64"), "int64", [2**60 + 1, 2]),
        (pd.Series([0.5, 2], dtype="Float64"), "float32", [0.5, 2]),
        (pd.Series([True, False], dtype="boolean"), "float32", [1, 0]),
        (pd.Series([1, 2], dtype=object), "int64", [1, 2]),
        (pd.Series(["b", "a"], dtype="category"), "object", [b"b", b"a"]),
        (pd.Series([30, 10], dtype="category"), "int64", [30, 10]),
        (pd.Series([np.zeros(2), np.ones(2)]), "float32", [[0, 0], [1, 1]]),
        (pd.DataFrame({"a": [1, 2], "b": [True, False]}), "float32", [[1, 1], [2, 0]]),
        (pd.DataFrame({"a": [1, 2], "b": np.uint8([3, 4])}), "int64", [[1, 3], [2, 4]]),
        (pd.DataFrame({"a": ["x", "y"]}), "object", [[b"x"], [b"y"]]),
        ([Path("a"), "é"], "object", [b"a", "é".encode()]),
        ([Decimal("0.5"), 1], "float32", [0.5, 1]),
    ],
)
def test_a_column_becomes_an_array(given, dtype, expected):
    array = as_column("k", given, 2)
    assert array.dtype == dtype and array.tolist() == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.Series([1, None], index=[4, 7], dtype="Int64"), "no value in the row 7.*fillna"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", None]}), "column 'b' of the feature 'k' has no"),
        (np.array([[1, 2], [3, np.nan]]), "no value in row 1"),
        (["a", None], "no value in row 1"),
        (["a", np.nan], "no value in row 1"),
        ([1, 1e39], "too large"),
        ([1, 2**70], "beyond int64"),
        ([-1, 2**63], "beyond int64"),
        ([1, "a"], "all numbers or all text"),
        ([1j, 2], "all numbers or all text"),
        ([[1], [1, 2]], "different shapes"),
        (pd.Series(pd.to_datetime(["2020", "2021"])), "dates"),
        (pd.Series(pd.to_datetime(["2020", "2021"], utc=True)), "dates"),
        (pd.DataFrame({"age": [1, 2], "site": ["x", "y"]}), "'site'.* holds text.*get_dummies"),
        (pd.DataFrame({"id": [1, 2**24 + 1], "b": [0.5, 1]}), "'id'.*too large for float32"),
        ([1, 2, 3], "needs 2 rows"),
        (1.0, "must be a column"),
    ],
)
def test_a_column_that_would_be_misread_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        as_column("k", given, 2)


@pytest.mark.filterwarnings("ignore:Skipping")
def test_features_stay_with_their_images(frame, tmp_path):
    Path(frame.path[2]).write_bytes(b"no image")
    frame = frame.iloc[[5, 2, 0, 4, 1]]
    features = {"meta": frame[["age", "size"]], "site": frame.site, "id": list(frame.index)}
    source = ka.ImageFolderSource(
        frame.path, labels=frame.label, features=features, on_error="skip"
    )
    for each in (source, source.cached().subset([3, 2, 1, 0]), pack(source, tmp_path / "set/a")):
        assert by_number(each, "meta") == {n: [10 * n, n / 4] for n in (0, 1, 4, 5)}
        assert by_number(each, "site") == {n: f"é{n}".encode() for n in (0, 1, 4, 5)}
        assert by_number(each, "id") == {n: n for n in (0, 1, 4, 5)}
    ((x, y),) = source.dataset(
        4, training=False, x=["images", "meta"], y="site"
    ).as_numpy_iterator()
    assert x["meta"].dtype == "float32" and x["meta"][:, 0].tolist() == [50, 0, 40, 10]
    assert [site.decode() for site in y] == ["é5", "é0", "é4", "é1"]
    assert source.examples()[2]["site"] == "é4"
    ka.preview(source, ka.MixUp(num_classes=2))


@pytest.mark.parametrize("key", ["age", "site"])
def test_a_disk_cache_is_made_again_when_a_feature_changes(frame, tmp_path, key):
    for column in (frame[key], frame[key].replace({50: 51, "é5": "é6"})):
        source = ka.ImageFolderSource(frame.path, features={"k": column})
        assert by_number(source.cached(tmp_path / "cache"), "k") == by_number(source, "k")
    assert len(list(tmp_path.glob("cache/keras*"))) == 1


def test_features_that_may_not_fit_their_images_are_refused(frame, tmp_path):
    shuffled, folder = frame[::-1], tmp_path / "images"
    shuffled.to_csv(table := tmp_path / "labels.csv", index=False)
    for images, options, message in [
        (shuffled.path, {"features": {"age": frame.age}}, "another index"),
        (frame.path[:3], {"features": {"age": frame.age[[0, 2, 1]]}}, "another index"),
        (frame.path[1:3], {"features": {"age": frame.age[3:5]}}, "another index"),
        (folder, {"features": {"age": shuffled.age}}, "rows were reordered"),
        (folder, {"features": {"age": frame.age}, "labels": table}, "the folder or of the table"),
        (folder, {"features": ["weight"], "labels": table}, "no such column.*'age'"),
        (frame.path, {"features": ["age"]}, "not the path of a table"),
        (frame.path, {"features": frame[["age"]]}, "must be a dict"),
        *((frame.path, {"features": {k: frame.age}}, "of its own") for k in ("labels", "names")),
    ]:
        with pytest.raises(ValueError, match=message):
            ka.ImageFolderSource(images, **options)


@pytest.mark.filterwarnings("ignore:.*have no label in")
@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}, "json"])
def test_a_tables_columns_are_features_and_not_labels(frame, tmp_path, form):
    rows = frame.rename(columns={"label": "sick"}).assign(id=[f"0{n}" for n in range(6)])[:0:-1]
    table = tmp_path / "table.txt"
    if form == "json":
        rows.to_json(table, orient="records", lines=True)
    else:
        rows.to_csv(table, index=False, **form)
    features = {"meta": ["age", "size"], "place": "site", "id": "id", "own": frame.age + 1}
    source = ka.ImageFolderSource(frame.path, labels=table, features=features)
    numbers = range(1, 6)
    assert by_number(source, "labels") == {n: n % 2 for n in numbers}
    assert by_number(source, "meta") == {n: [10 * n, n / 4] for n in numbers}
    assert by_number(source, "place") == {n: f"é{n}".encode() for n in numbers}
    assert by_number(source, "id") == {n: b"0%d" % n for n in numbers}
    assert by_number(source, "own") == {n: 10 * n + 1 for n in numbers}
    assert source.subset(frame.age == 20).names == [frame.path[2]]


def test_features_beside_vectors_or_without_labels(tmp_path):
    save(tmp_path / "images/a.png", flat(0))

    def opened(name, text):
        (tmp_path / name).write_text(text)
        return ka.ImageFolderSource(tmp_path / "images", labels=tmp_path / name, features=["male"])

    for name in ("train.csv", "val.csv"):
        source = opened(name, "file,cat,male,dog\na.png,0,1,1")
        assert source.class_names == ["cat", "dog"] and source.labels.tolist() == [[0, 1]]
    test = opened("test.csv", "file,male\na.png,True")
    assert test.labels is None and by_number(test, "male") == {0: 1}
    lines = opened("a.jsonl", json.dumps({"file": "a.png", "label": [0, 1], "male": [0.5, 2]}))
    assert lines.labels.tolist() == [[0, 1]] and by_number(lines, "male") == {0: [0.5, 2]}
    for text, message in [
        ("file,label,male\na.png,x,NA", "line 2 has no plain value for 'male'"),
        ("file,label,male\na.png,x,0\na.png,x,1", "other features in line 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            opened("bad.csv", text)
