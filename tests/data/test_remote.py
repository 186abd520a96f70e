"""TFRecords behind URLs, on the two file systems that need no network."""

import uuid
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data.files import example, labelled, labels_of, numbered, pack
from tests.helpers import noise

DATA = noise(12, 4, 4, 3), np.arange(12)


@pytest.fixture(params=["ram", "file"])
def root(request, tmp_path):
    url = f"ram://{uuid.uuid4().hex}" if request.param == "ram" else f"file://{tmp_path}"
    tf.io.gfile.makedirs(f"{url}/data")
    return f"{url}/data"


def write_plainly(url, records, compression=""):
    with tf.io.TFRecordWriter(url, compression) as writer:
        for record in records:
            writer.write(example(record))


@pytest.mark.oldest
@pytest.mark.slow(quick_cases=1)
def test_a_set_is_written_replaced_and_found_in_every_way(root):
    pack(DATA, f"{root}/train", num_shards=5)
    with pytest.raises(FileExistsError, match=f"{root}/train-00000.*overwrite"):
        pack(DATA, f"{root}/train")
    source = pack(DATA, f"{root}/train", num_shards=2, compression="gzip", overwrite=True)
    shards = [f"train-0000{n}-of-00002.tfrecord" for n in range(2)]
    assert sorted(tf.io.gfile.listdir(root)) == [*shards, "train-manifest.json"]
    assert labels_of(source.dataset(5, training=False)) == list(range(12))
    listed = [f"{root}/{name}" for name in shards]
    for files in (root, f"{root}/", f"{root}/train-*", f"{root[:-4]}*/*.tfrecord", listed):
        assert ka.TFRecordSource(files)._index.files == listed
    with pytest.raises(FileNotFoundError, match="No TFRecord file matches.*train-manifest"):
        ka.TFRecordSource(f"{root}/test")


def test_a_failed_write_leaves_the_earlier_set(root):
    def failing():
        yield from zip(*DATA, strict=True)
        raise RuntimeError("stop")

    pack(DATA, f"{root}/a", num_shards=2)
    before = sorted(tf.io.gfile.listdir(root))
    with pytest.raises(RuntimeError):
        pack(failing(), f"{root}/a", overwrite=True)
    assert sorted(tf.io.gfile.listdir(root)) == before


def contents(root):
    return {n: tf.io.read_file(f"{root}/{n}").numpy() for n in tf.io.gfile.listdir(root)}


@pytest.mark.parametrize("may_stat", [False, True])
def test_a_refused_request_gives_its_own_error_and_replaces_nothing(root, monkeypatch, may_stat):
    def refused(path):
        raise tf.errors.PermissionDeniedError(None, None, "no access")

    def not_found(path):  # which is what `listdir` makes of any error
        raise tf.errors.NotFoundError(None, None, "Could not find directory")

    pack(DATA, f"{root}/a")
    before = contents(root)
    with monkeypatch.context() as patch:
        patch.setattr(tf.io.gfile, "listdir", not_found)
        if not may_stat:
            patch.setattr(tf.io.gfile, "isdir", lambda path: False)
            patch.setattr(tf.io.gfile, "stat", refused)
        for attempt in (lambda: ka.TFRecordSource(f"{root}/a"), lambda: pack(DATA[0], f"{root}/a")):
            with pytest.raises(OSError, match="Could not list" if may_stat else "no access"):
                attempt()
    assert contents(root) == before


def test_a_move_that_fails_puts_the_earlier_set_back(root, monkeypatch):
    def rename(source, target, overwrite, real=tf.io.gfile.rename):
        if source.endswith("/1"):  # the second of the new shards
            raise tf.errors.UnavailableError(None, None, "try later")
        real(source, target, overwrite)

    pack(DATA, f"{root}/a", num_shards=2)
    before = contents(root)
    monkeypatch.setattr(tf.io.gfile, "rename", rename)
    with pytest.raises(OSError, match="try later"):
        pack(DATA[0], f"{root}/a", num_shards=2, overwrite=True)
    assert contents(root) == before


@pytest.mark.slow
def test_other_writers_records_with_side_files_and_damage(root, tmp_path):
    for split, start in (("train", 0), ("val", 4)):
        write_plainly(f"{root}/{split}.tfrecord", numbered(4, start), "GZIP" * (split == "val"))
    tf.io.write_file(f"{root}/labels.txt", "\n".join("abcdefgh"))
    val = ka.TFRecordSource(root, split="val")
    assert (val.num_records, val.class_names[7], labelled(val)[0]) == (4, "h", (4, 4))
    assert val.cached(tmp_path / ".cache").subset([1]).names == ["val.tfrecord:1"]
    data = tf.io.read_file(f"{root}/train.tfrecord").numpy()
    tf.io.gfile.remove(f"{root}/train.tfrecord")
    tf.io.write_file(f"{root}/train.tfrecord", data[:40] + b"!" + data[41:])
    with pytest.raises(ValueError, match=f"{root}/train.tfrecord, record 0: its data is corrupt"):
        ka.TFRecordSource(root, split="train")
    with pytest.warns(UserWarning, match="Skipping 1"):
        source = ka.TFRecordSource(root, split="train", on_error="skip")
        assert labelled(source) == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("root", ["ram"], indirect=True)
def test_opening_takes_few_requests_however_many_shards(root, monkeypatch, listed):
    shards = ka.write_tfrecords(noise(200, 2, 2, 3), f"{root}/a", num_shards=200, progress=False)
    requests = Counter()
    for name in ("GFile", "exists", "glob", "isdir", "listdir", "stat"):

        def counted(*arguments, name=name, function=getattr(tf.io.gfile, name)):  # noqa: B008
            requests[name] += 1
            return function(*arguments)

        monkeypatch.setattr(tf.io.gfile, name, counted)
    source = ka.TFRecordSource(shards if listed else f"{root}/a")
    assert source.dataset(8, training=True).cardinality() == 25
    assert requests["listdir"] and requests.total() <= 32


def test_what_cannot_be_remote_says_so():
    with pytest.raises(ValueError, match="URL that this TensorFlow reaches.*ram://"):
        ka.TFRecordSource("nosuch://bucket/train")
    with pytest.raises(ValueError, match="Only TFRecords, Parquet and tar can have a URL"):
        ka.ImageFolderSource("ram://bucket/photos")
