"""Damage is named by file and record, or skipped and counted."""

import gc
import itertools
import json
import struct
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.data.formats.tfrecord import framing
from tests.data.files import (
    decoded,
    encoded,
    labels_of,
    numbered,
    numbered_raw,
    offsets,
    peek,
    write,
)
from tests.helpers import equal, long_except, noise, python

EACH = 50  # records in a shard: more than are sampled
HIT = 45


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0xFF
    path.write_bytes(data)


def cut(path, at):
    path.write_bytes(path.read_bytes()[:at])


def replace(path, record):
    records = numbered(EACH)
    records[HIT] = record
    write(path, records)


# What is done to the first shard, what is said of it, and which records are lost.
DAMAGE = {
    "cut in the data": (lambda p: cut(p, offsets(p)[HIT] + 30), "truncated", range(HIT, EACH)),
    "cut in a header": (lambda p: cut(p, offsets(p)[HIT] + 5), "truncated", range(HIT, EACH)),
    "cut between records": (
        lambda p: cut(p, offsets(p)[HIT]),
        "lists 50 records, but 45",
        range(HIT, EACH),
    ),
    "corrupt data": (lambda p: flip(p, offsets(p)[HIT] + 30), "corrupt", [HIT]),
    "corrupt header": (lambda p: flip(p, offsets(p)[HIT] + 1), "corrupt", [HIT]),
}
UNDECODABLE = {
    "cut image": (
        {**numbered(1)[0], "image/encoded": encoded(noise(4, 4, 3))[:60]},
        "cannot be decoded",
    ),
    "no image": ({**numbered(1)[0], "image/encoded": b"<html>404</html>"}, "not a JPEG, PNG"),
    "no example": (b"\xff\xff\xff", "not a tf.train.Example"),
    "another size": (numbered(1, side=5)[0], "5x5, but others are 4x4.*crop or resize"),
}


@pytest.fixture
def shards(tmp_path):
    images = np.zeros((2 * EACH, 4, 4, 3), "uint8")
    paths = ka.write_tfrecords(
        (images, np.arange(2 * EACH)),
        tmp_path / "set",
        num_shards=2,
        encoding="raw",
        progress=False,
    )
    return [Path(path) for path in paths]


def check_named(folder, cause):
    with pytest.raises(
        (ValueError, tf.errors.OpError), match=f"00000-of-00002.tfrecord, record {HIT}: .*{cause}"
    ):
        labels_of(ka.TFRecordSource(folder).dataset(16, training=True))


@pytest.mark.slow(quick_cases=2)
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_shard(shards, tmp_path, kind):
    spoil, cause, lost = DAMAGE[kind]
    spoil(shards[0])
    check_named(tmp_path, cause)
    source = ka.TFRecordSource(tmp_path, on_error="skip")
    with pytest.warns(UserWarning, match=f"record {HIT}"):
        dataset = source.dataset(16, training=True)
    assert sorted(labels_of(dataset)) == [n for n in range(2 * EACH) if n not in lost]
    assert source.num_skipped == len(lost)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("kind", UNDECODABLE)
def test_an_undecodable_record(tmp_path, kind):
    record, cause = UNDECODABLE[kind]
    replace(tmp_path / "set-00000-of-00002.tfrecord", record)
    write(tmp_path / "set-00001-of-00002.tfrecord", numbered(EACH, EACH))
    check_named(tmp_path, cause)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_cut_shows_without_a_manifest(tmp_path, compression):
    records = [{"image": encoded(noise(8, 8, 3, seed=n)), "label": n} for n in range(200)]
    path = write(tmp_path / "a.tfrecord", records, compression)
    cut(path, path.stat().st_size * 3 // 4 + 1)
    with pytest.raises(ValueError, match=r"a.tfrecord, record 1[45]\d: .*truncated"):
        ka.TFRecordSource(path).dataset(4, training=False)


@pytest.mark.oldest
@pytest.mark.slow
@pytest.mark.every_backend
def test_skipping_reports_and_does_not_end_fit_early(tmp_path, capfd):
    replace(tmp_path / "a.tfrecord", UNDECODABLE["cut image"][0])
    source = ka.TFRecordSource(tmp_path, on_error="skip")
    dataset = source.dataset(7, training=True)
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile("adam", "mae")
    steps = []
    counting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: steps.append(n))
    model.fit(dataset, epochs=3, verbose=0, shuffle=False, callbacks=[counting])
    assert steps == list(range(7)) * 3
    assert "skipped 1 of 50 records" in capfd.readouterr().err
    assert [(Path(p.file).name, p.record) for p in source.verify()] == [("a.tfrecord", HIT)]


def test_a_missing_shard(shards, tmp_path):
    shards[1].unlink()
    with pytest.raises(
        ValueError, match="00001-of-00002.tfrecord: this shard is missing. It held 50"
    ):
        ka.TFRecordSource(tmp_path)
    assert ka.TFRecordSource(shards[0]).num_records == EACH
    for number in (0, 1, 3):
        write(tmp_path / f"other/part-0000{number}-of-00004", numbered(1))
    with pytest.raises(ValueError, match="part-00002-of-00004: this shard is missing"):
        ka.TFRecordSource(tmp_path / "other")


def test_half_a_set_is_read_only_if_its_files_are_named(tmp_path):
    left = [write(tmp_path / f"train-0000{n}-of-00004", numbered_raw(1)) for n in (0, 2)]
    for files in (tmp_path, tmp_path / "train", tmp_path / "train-*"):
        with pytest.raises(ValueError, match="00001-of-00004: this shard is missing.*by name"):
            ka.TFRecordSource(files)
    assert ka.TFRecordSource(left).num_records == 2
    own = ka.write_tfrecords(noise(4, 2, 2, 3), tmp_path / "b/own", num_shards=4, progress=False)
    for path in own[2:]:
        Path(path).unlink()
    assert ka.TFRecordSource(own[:2]).num_records == 2


def test_a_shard_that_tfds_lists_is_missed_even_without_a_total_in_its_name(tmp_path):
    write(tmp_path / "pets-train.tfrecord-00000", numbered_raw(1))
    splits = [{"name": "train", "shardLengths": [1, 1], "filepathTemplate": "{SHARD_INDEX}"}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
    with pytest.raises(ValueError, match="tfrecord-00001: this shard is missing"):
        ka.TFRecordSource(tmp_path)


def test_more_records_than_the_manifest_lists(shards, tmp_path):
    shards[0].write_bytes(shards[0].read_bytes() * 2)
    with pytest.raises(ValueError, match="record 50: .*lists 50 records, but 100"):
        ka.TFRecordSource(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("stated", "message"), [(8, "hold more"), (12, "hold 10")])
def test_a_wrong_num_records(tmp_path, stated, message):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered_raw(10)), num_records=stated)
    with pytest.raises(tf.errors.OpError, match=f"should hold {stated} records, but {message}"):
        labels_of(source.dataset(4, training=False))


def test_limits_refuse_before_allocating(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 10**6, 10**6, 8, 2, 0, 0, 0)
    small = encoded(noise(4, 4, 3))
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    path = write(tmp_path / "a.tfrecord", [{"image": small}] * 3 + [{"image": huge}])
    with pytest.raises(
        ValueError, match="record 3: the image has 1000000x1000000 pixels, above max_pixels"
    ):
        peek(ka.TFRecordSource(path))
    with pytest.raises(ValueError, match="4x4 pixels, above max_pixels=15"):
        ka.TFRecordSource(path, max_pixels=15)
    with pytest.raises(ValueError, match="record 0: it has .* above max_record_bytes=50"):
        ka.TFRecordSource(path, max_record_bytes=50)
    length = struct.pack("<Q", 2**40)
    path.write_bytes(length + struct.pack("<I", framing.checksum(length)) + b"x" * 99)
    with pytest.raises(ValueError, match="record 0: the file is truncated"):
        ka.TFRecordSource(path)
    (tmp_path / "huge.png").write_bytes(huge)
    with pytest.raises(ValueError, match="above max_pixels"):
        ka.ImageFolderSource([tmp_path / "huge.png"])


@pytest.mark.slow
def test_a_record_too_many_shows_however_the_set_is_read(tmp_path):
    stated = 256  # with which a block, a group and a batch all end
    write(tmp_path / "pets-train.tfrecord-00000-of-00001", numbered_raw(stated + 1))
    splits = [{"name": "train", "shardLengths": [stated]}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
    source = ka.TFRecordSource(tmp_path)
    for dataset in (source.dataset(4, training=False), source.records()):
        with pytest.raises(tf.errors.OpError, match=f"lists {stated} records, but {stated + 1}"):
            list(dataset.take(len(dataset)))  # no further than `evaluate` reads


@pytest.mark.slow
def test_corruption_shows_where_the_count_is_taken_on_trust(tmp_path):
    path = write(tmp_path / "a.tfrecord", numbered_raw(100))
    flip(path, offsets(path)[90] + 30)
    with pytest.raises(tf.errors.OpError, match="record 90: its data is corrupt"):
        labels_of(ka.TFRecordSource(path, num_records=100).dataset(16, training=True))


@pytest.mark.slow
def test_an_error_in_an_epoch_is_plain_text(tmp_path):
    records = numbered(80)
    del records[70]["image/class/label"]
    source = ka.TFRecordSource(path := write(tmp_path / "Zoë's \\ set.tfrecord", records))
    dataset = ka.TFRecordSource(path).dataset(16, training=False)
    gc.collect()  # the dataset alone must keep what explains an error
    with pytest.raises(tf.errors.OpError) as caught:
        labels_of(dataset)
    for words in (f"{path}, record 70", "defaults={'image/class/label': value}", 'on_error="skip"'):
        assert words in caught.value.message
    with pytest.raises(tf.errors.OpError, match="the feature `image/class/label` should have 1"):
        list(tf.data.TFRecordDataset(str(path)).map(source))


@pytest.mark.oldest
@pytest.mark.slow
@pytest.mark.parametrize("reduced", long_except([False, True], [False]))
def test_a_cut_jpeg_is_reported_wherever_the_window_lies(tmp_path, reduced):
    whole, crop = encoded(noise(200, 60, 3), "JPEG"), ka.Crop(8, 8)
    images = [encoded(noise(30, 30, 3), "JPEG"), whole, whole + b"a camera's notes"]
    path = write(tmp_path / "a.tfrecord", [{"image": data} for data in [*images, whole[:-900]]])
    options = {"training": False, "reduced_decoding": reduced}
    with pytest.raises(tf.errors.OpError, match="record 3: the image cannot be decoded"):
        list(ka.TFRecordSource(path).dataset(4, crop, **options))
    (batch,) = ka.TFRecordSource(path, on_error="skip").dataset(4, crop, **options)
    equal(batch.numpy(), np.stack([decoded(data)[:8, :8] for data in images]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad", "batch_size"),
    [({2, 3, 39}, 1), ({*range(8, 17), 21, 38, 39}, 4)],
    ids=["one at a time", "whole batches are lost"],
)
def test_skipping_loses_only_the_damaged_and_fills_each_batch(tmp_path, bad, batch_size):
    kinds = itertools.cycle(record for record, _ in list(UNDECODABLE.values())[:3:2])
    records = [next(kinds) if n in bad else record for n, record in enumerate(numbered(40))]
    path = write(tmp_path / "a.tfrecord", records)
    source, sound = ka.TFRecordSource(path, on_error="skip"), sorted(set(range(40)) - bad)
    found = [y.tolist() for _, y in source.dataset(batch_size, training=False).as_numpy_iterator()]
    assert found == [sound[n : n + batch_size] for n in range(0, len(sound), batch_size)]
    assert source.num_skipped == len(bad)


@pytest.mark.slow
def test_a_failure_with_one_thread_neither_hangs_nor_keeps_the_process_from_ending(tmp_path):
    cut_jpeg = {"image": encoded(noise(8, 8, 3), "JPEG")[:-40]}
    write(tmp_path / "a.tfrecord", [{"image": encoded(noise(8, 8, 3))}] * 70 + [cut_jpeg] * 400)
    code = """
import sys, tensorflow as tf, keras_augment as ka
options = tf.data.Options()
options.threading.private_threadpool_size = 1
batches = iter(ka.TFRecordSource(sys.argv[1]).dataset(8, training=False).with_options(options))
try:
    list(batches)
except tf.errors.OpError as error:
    print(error.message)
"""
    assert "record 70: the image cannot be decoded" in python("-c", code, tmp_path, timeout=120)
