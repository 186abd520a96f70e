"""What the sources that Python reads have in common: their order, their methods, and their end."""

import gc
import os
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.data.formats.shards import tars
from keras_augment.data.formats.shards.parquet_rows import ParquetShards
from keras_augment.data.tfdata import order, python
from tests.data.files import labelled, numbered, pack, read, write
from tests.data.shards import (
    firsts,
    numbered_image,
    numbered_parquet,
    numbered_tar,
    plain_tar,
    write_tar,
)
from tests.helpers import python as run_python

SHARDS = [range(0, 13), range(13, 20), range(20, 41)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same three shards in each format."""
    folder = tmp_path_factory.mktemp("shards")
    for shard, numbers in enumerate(SHARDS):
        write(folder / f"records/a-{shard}.tfrecord", numbered(len(numbers), numbers[0]))
        numbered_parquet(folder / f"parquet/a-{shard}.parquet", numbers, rows_per_group=5)
        numbered_tar(folder / f"tar/a-{shard}.{'tgz' if shard else 'tar'}", numbers)
    for name in ("records", "parquet", "tar"):
        shutil.make_archive(str(folder / name), "zip", folder, name)
    return folder


SOURCES = {
    "parquet": ka.ParquetSource,
    "tar": ka.WebDatasetSource,
    "records.zip": ka.TFRecordSource,
    "parquet.zip": ka.ParquetSource,
    "tar.zip": ka.WebDatasetSource,
}
ORDERS = {
    "shuffled": {},
    "a resumed shard": {"shard": (1, 2), "repeat": True, "start_step": 7},
    "balanced": {"balance": True},
    "copies": {"copies_per_image": 2},
}


def draws(source, options):
    """Each label with its drawn brightness, in the first batches."""
    lighter = ka.RandomBrightness(shift=(0, 1))
    dataset = source.dataset(4, lighter, training=True, seed=3, shuffle_buffer=6, **options)
    batches = dataset.take(11).as_numpy_iterator()
    return [(int(y), float(x[0, 0, 0])) for batch in batches for x, y in zip(*batch, strict=True)]


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("case", ORDERS)
def test_shards_are_shuffled_split_and_resumed_as_tfrecords_are(folder, case):
    expected = draws(ka.TFRecordSource(folder / "records"), ORDERS[case])
    assert [label for label, _ in expected] != sorted(label for label, _ in expected)
    for name in SOURCES if case == "shuffled" else ("parquet", "tar"):
        assert draws(SOURCES[name](folder / name), ORDERS[case]) == expected, name


@pytest.mark.oldest
def test_large_images_come_in_the_same_order(tmp_path):
    """Their segments are opened ahead of their turn, by another of tf.data's operations."""
    for shard, numbers in enumerate(SHARDS):
        write(tmp_path / f"a-{shard}.tfrecord", numbered(len(numbers), numbers[0], side=130))
        samples = numbered(len(numbers), numbers[0], side=130)
        members = [(n, sample["image/encoded"]) for n, sample in zip(numbers, samples, strict=True)]
        pairs = [
            pair for n, png in members for pair in ((f"{n}.png", png), (f"{n}.cls", b"%d" % n))
        ]
        plain_tar(tmp_path / f"a-{shard}.tar", pairs)
    records, source = ka.TFRecordSource(tmp_path / "*.tfrecord"), ka.WebDatasetSource(tmp_path)
    assert draws(source, {}) == draws(records, {})
    assert firsts(source.dataset(8, training=False)) == list(range(41))


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", ["parquet", "tar"])
def test_every_method_of_a_source_works(folder, tmp_path, name):
    source = SOURCES[name](folder / name)
    chosen = [30, 2, 30, 14]
    part = source.subset(chosen)
    assert firsts(part.dataset(3, training=False)) == chosen
    assert [example["labels"] for example in part.examples()] == chosen
    train, held = source.holdout(0.25)
    assert sorted(labelled(train) + labelled(held)) == [(n, n) for n in range(41)]
    assert labelled(pack(held, tmp_path / "a")) == labelled(held.cached(tmp_path / "cache"))
    assert source.verify() == [] and source.num_records == 41


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["small groups", "tar"])
def test_a_large_set_that_is_sorted_by_class_is_mixed(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(order, "_BUFFER_RECORDS", 64)
    monkeypatch.setattr(order, "_WHOLE_SET_BYTES", 0)
    monkeypatch.setattr("keras_augment.data.formats.shards.parquet_rows._RUN_ROWS", 4)
    numbers, labels = range(240), np.repeat(range(4), 60).tolist()
    if kind == "tar":
        source = ka.WebDatasetSource(numbered_tar(tmp_path / "a.tar", numbers, labels))
    else:
        path = numbered_parquet(tmp_path / "a.parquet", numbers, labels, rows_per_group=4)
        source = ka.ParquetSource(path)
        monkeypatch.setattr(ParquetShards, "can_seek", lambda *_, **__: False)
    found = firsts(source.dataset(24, training=True, seed=0))
    assert sorted(found) == list(numbers) and {n // 60 for n in found[:24]} == {0, 1, 2, 3}


def test_an_iterator_that_is_dropped_closes_its_shards(tmp_path, monkeypatch):
    numbered_tar(tmp_path / "a.tar", range(1500))
    dataset = ka.WebDatasetSource(tmp_path, num_records=1500).dataset(4, training=False)
    open_now, rows = [], tars.TarShards.rows

    def watched(*arguments, **options):
        open_now.append(1)
        try:
            yield from rows(*arguments, **options)
        finally:
            open_now.pop()

    monkeypatch.setattr(tars.TarShards, "rows", watched)
    iterator = iter(dataset)
    next(iterator)
    assert open_now
    del iterator
    gc.collect()
    assert not open_now


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_process_without_our_python_gets_an_error_and_skips_nothing(folder):
    """A worker of a tf.data service lacks the sign, as this process does once it is ending."""
    dataset = ka.WebDatasetSource(folder / "tar", on_error="skip").dataset(4, training=False)
    python._take_down_sign(os.getpid())
    try:
        with pytest.raises(tf.errors.OpError, match="a tf.data service cannot run it"):
            firsts(dataset)
    finally:
        python._put_up_sign()


@pytest.mark.slow
@pytest.mark.oldest
def test_a_process_ends_cleanly_in_the_middle_of_an_epoch(tmp_path):
    pairs = [(f"{n}.png", numbered_image(n)) for n in range(3000)]
    code = f"""
import keras_augment as ka
source = ka.WebDatasetSource({str(plain_tar(tmp_path / "a.tar", pairs))!r})
joined = ka.concatenate([source, source])
iterators = [iter(each.dataset(8, training=True, repeat=True)) for each in (source, joined)]
print([len(next(iterator)) for iterator in iterators])
"""
    assert run_python("-c", code).strip() == "[8, 8]"


def test_cifar_in_a_zip(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), "uint8")
    with zipfile.ZipFile(tmp_path / "cifar.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        data = b"".join(bytes([n]) + image.tobytes() for n, image in enumerate(pixels))
        archive.writestr("batches/test_batch.bin", data)
    records = read(ka.CifarBinarySource(tmp_path / "cifar.zip"))
    assert [record["labels"] for record in records] == [0, 1, 2]
    np.testing.assert_array_equal([r["images"] for r in records], pixels.transpose(0, 2, 3, 1))


@pytest.mark.slow
def test_a_column_gives_groups_and_weights_that_mixing_blends(tmp_path):
    samples = [
        {
            "__key__": str(n),
            "png": numbered_image(n),
            "cls": n % 2,
            "json": {"w": n % 2, "id": n // 4},
        }
        for n in range(24)
    ]
    features = {"w": "json.w", "patient": "json.id"}
    source = ka.WebDatasetSource(write_tar(tmp_path / "a.tgz", samples), features=features)
    assert source.labels.tolist() == [0, 1] * 12
    train, held = source.folds(3, groups="patient")[0]
    assert len({int(name) // 4 for name in held.names}) == 2 and held.num_records == 8
    dataset = train.dataset(16, ka.MixUp(alpha=4), training=True, sample_weight="w")
    _, labels, weights = next(dataset.as_numpy_iterator())
    np.testing.assert_allclose(weights, labels[:, 1], atol=1e-6)
    assert (weights % 1 > 0).any()
