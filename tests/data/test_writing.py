import io
import json
import os
import resource
import signal
import subprocess
import sys
import time

import loky
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import keras_augment as ka
from keras_augment.data.files import workers
from keras_augment.data.formats.tfrecord import manifest
from keras_augment.data.writer import shards
from tests.data import files
from tests.data.files import decoded, encoded, peek, read, save
from tests.helpers import ROOT, close, equal, light_environment, noise, smooth

IMAGES, LABELS = noise(7, 5, 6, 3), np.arange(7)


def write(data, prefix, **options):
    return ka.write_tfrecords(data, prefix, progress=False, **options)


def stored(paths):
    records = tf.data.TFRecordDataset(paths).as_numpy_iterator()
    return [tf.train.Example.FromString(data).features.feature for data in records]


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    ("encoding", "compression"), [(None, None), ("raw", "gzip"), ("png", "zlib")]
)
def test_arrays_come_back_whole_and_in_order(tmp_path, encoding, compression):
    paths = write(
        (IMAGES, LABELS), tmp_path / "set", num_shards=3, encoding=encoding, compression=compression
    )
    assert [os.path.basename(p) for p in paths] == [
        f"set-0000{n}-of-00003.tfrecord" for n in range(3)
    ]
    source = ka.TFRecordSource(f"{tmp_path}/set*" if compression else tmp_path / "set")
    equal(next(source.dataset(7, training=False).as_numpy_iterator()), (IMAGES, LABELS))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES[..., :1],
        IMAGES.astype("uint16") * 200,
        IMAGES / np.float32(3),
        IMAGES / np.float16(3),
        noise(2, 5, 6, 7),
        noise(2, 3, 5, 6, 3),
    ],
    ids=["gray", "uint16", "float32", "float16", "seven channels", "clips"],
)
def test_any_array_keeps_its_values(tmp_path, images):
    write(images, tmp_path / "set")
    found = np.stack([record["images"] for record in peek(ka.TFRecordSource(tmp_path))])
    assert found.dtype == images.dtype
    equal(found, images)


def test_class_folders_keep_their_bytes_and_are_shuffled_by_a_seed(tmp_path):
    for number in range(40):
        save(tmp_path / f"in/{'ab'[number // 20]}/{number}.jpg", noise(8, 8 + number, 3), "JPEG")
    paths = write(tmp_path / "in", tmp_path / "out/one", num_shards=4)
    records = stored(paths)
    assert {r["image/encoded"].bytes_list.value[0] for r in records} == {
        p.read_bytes() for p in tmp_path.glob("in/*/*")
    }
    for path in paths:
        assert {r["image/class/label"].int64_list.value[0] for r in stored(path)} == {0, 1}
    assert stored(write(tmp_path / "in", tmp_path / "out/two")) == records
    assert stored(write(tmp_path / "in", tmp_path / "out/three", seed=1)) != records
    assert ka.TFRecordSource(tmp_path / "out/one").class_names == ["a", "b"]


@pytest.mark.oldest
def test_targets_and_features_are_carried_and_resized(tmp_path):
    def record(boxes):
        return {
            "images": smooth(1, 8, 12)[0],
            "labels": np.float32([0.25, 0.75]),
            "segmentation_masks": np.arange(96).reshape(8, 12, 1) * 5,
            "bounding_boxes": {
                "boxes": np.float32([[2, 4, 6, 8]] * boxes).reshape(-1, 4),
                "labels": np.arange(boxes),
            },
            "keypoints": np.float32([[2, 4, 1], [6, 2, 0]]),
            "words": np.arange(boxes, dtype="int16"),
        }

    write(({**record(n), "name": f"é{n}"} for n in (0, 2)), tmp_path / "set")
    found = read(ka.TFRecordSource(tmp_path / "set"))
    assert [each.pop("name").decode() for each in found] == ["é0", "é2"]
    close(found, [record(0), record(2)], 1e-5)
    write([record(1)], tmp_path / "half", resize=4)
    (half,) = peek(ka.TFRecordSource(tmp_path / "half"))
    close(
        half["images"], tf.image.resize(record(1)["images"], (4, 6), antialias=True).numpy(), 0.51
    )
    equal(half["segmentation_masks"], record(1)["segmentation_masks"][1::2, 1::2])
    close(half["bounding_boxes"]["boxes"], np.array([[1, 2, 3, 4]]))
    close(half["keypoints"], np.array([[1, 2, 1], [3, 1, 0]]))


def test_arrays_that_look_channels_first_need_their_format(tmp_path):
    first, mask = noise(2, 3, 8, 6), noise(1, 8, 6) % 3
    record = {"images": first[0], "segmentation_masks": mask, "depth": mask / 2}
    for data in (first, (first, [0, 1]), first[None], iter([record]), tf.constant(first)):
        with pytest.raises(ValueError, match="looks channels first.*data_format='channels_first'"):
            write(data, tmp_path / "set")
    (found,) = peek(files.pack([record], tmp_path / "first", data_format="channels_first"))
    equal(found, {key: array.transpose(1, 2, 0) for key, array in record.items()})
    equal(
        peek(files.pack(first, tmp_path / "last", data_format="channels_last"))[1]["images"],
        first[1],
    )


@pytest.mark.slow
def test_further_arrays_of_the_images_size_are_resized_with_it(tmp_path):
    image = smooth(1, 8, 12)[0]
    record = {"images": image, "clean": image, "depth": image[..., 0] / np.float32(7)}
    record |= {"parts": noise(2, 8, 12), "camera": np.eye(3, dtype="float32")}
    cached = files.pack([record], tmp_path / "full").cached(resize=4)
    for source in (files.pack([record], tmp_path / "half", resize=4), cached):
        (half,) = peek(source)
        depth = tf.image.resize(record["depth"][..., None], (4, 6), antialias=True)
        close(half["depth"], depth[..., 0].numpy(), 1e-4)
        equal(half["clean"], half["images"])
        equal(half["parts"], record["parts"][:, 1::2, 1::2])
        equal(half["camera"], record["camera"])


@pytest.mark.slow
def test_features_that_a_source_does_not_read_are_kept_in_a_copy(tmp_path):
    def record(n):
        sides = {f"image/object/bbox/{s}": [0.5] * n for s in ("xmin", "ymin", "xmax", "ymax")}
        own = {"image/object/class/label": [1] * n, "image/object/difficult": [1] * n}
        return {"image": encoded(IMAGES[n]), "age": n / 2, "names": "x", **sides, **own}

    records = [record(1), record(2) | {"late": "yes"}, record(3)]
    source = ka.TFRecordSource(files.write(tmp_path / "a.tfrecord", records))
    again = files.pack(source.subset([0, 1]), tmp_path / "b/again")
    one, two = peek(again)
    assert (one["age"], two["age"], two["source/names"]) == (0.5, 1, b"x")
    assert (one["late"].tolist(), two["late"].tolist()) == ([], [b"yes"])
    assert two["image/object/difficult"].tolist() == two["bounding_boxes"]["labels"].tolist()
    assert "image/object/difficult" in again._reader.index.per_object


def test_jpeg_encoding_is_read_by_plain_tensorflow(tmp_path):
    images = smooth(1, 16, 16)
    (record,) = stored(write((images, [4]), tmp_path / "set", encoding="jpeg"))
    assert record["image/format"].bytes_list.value == [b"jpeg"]
    assert (
        np.abs(decoded(record["image/encoded"].bytes_list.value[0]) - images[0].astype(int)).mean()
        < 6
    )


def test_it_overwrites_only_when_told_to(tmp_path):
    write(IMAGES, tmp_path / "set", num_shards=3)
    write(IMAGES, tmp_path / "set-b")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(IMAGES[:2], tmp_path / "set")
    write(IMAGES[:2], tmp_path / "set", overwrite=True)
    assert len(os.listdir(tmp_path)) == 4
    assert [ka.TFRecordSource(tmp_path / name).num_records for name in ("set", "set-b")] == [2, 7]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES, LABELS[:3]), "7 images, but 3 labels"),
        (IMAGES[0], r"images\[None\]"),
        ([], "no images"),
        ([{"image": IMAGES[0]}], "the key 'images'"),
        ([{"images": IMAGES[0], "labels": 1}, {"images": IMAGES[0]}], "Record 1.*same keys"),
        ([{"images": IMAGES[0], "labels": "cat"}], "`class_names`"),
        ([{"images": encoded(IMAGES[0])[:50]}], "Record 0: .*cannot be decoded"),
        ([{"images": IMAGES[0], "segmentation_masks": np.zeros((2, 2))}], "its mask has shape"),
    ],
)
def test_bad_data_is_refused_and_leaves_nothing(tmp_path, data, message):
    with pytest.raises(ValueError, match=message):
        write(data, tmp_path / "set")
    assert not os.listdir(tmp_path)


WRITER = """
import os, resource, signal, sys
import numpy as np, keras_augment as ka

def records(fate):
    for number in range(50):
        if number == 40 and fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        yield {"images": np.random.default_rng(number).integers(0, 256, (64, 64, 3), "uint8")}

limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
try:
    ka.write_tfrecords(records("full"), sys.argv[1], overwrite=True, progress=False)
except OSError as error:
    print(error, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
ka.write_tfrecords(records("killed"), sys.argv[1], num_shards=2, overwrite=True, progress=False)
"""


@pytest.mark.slow
def test_out_of_disk_or_killed_it_leaves_the_earlier_set(tmp_path):
    write((IMAGES, LABELS), tmp_path / "set")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = [sys.executable, "-c", WRITER, tmp_path / "set"]
    done = subprocess.run(
        command, env=light_environment(), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == -signal.SIGKILL
    assert "nothing has changed" in done.stdout
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before
    assert ka.TFRecordSource(tmp_path).num_records == 7
    write(IMAGES, tmp_path / "set", overwrite=True)
    assert set(tmp_path.iterdir()) == set(before)


def test_a_move_that_was_cut_short_is_completed_by_the_reader(tmp_path, monkeypatch):
    write(IMAGES, tmp_path / "set", num_shards=3)
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "finish_moves", lambda folder: None)
        write(IMAGES[:4], tmp_path / "set", num_shards=2, overwrite=True)
    assert ka.TFRecordSource(tmp_path / "set").num_records == 4
    assert len(os.listdir(tmp_path)) == 3


def test_a_newer_or_damaged_manifest_is_refused(tmp_path):
    write(IMAGES, tmp_path / "set")
    path = tmp_path / "set-manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": 99}))
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        ka.TFRecordSource(tmp_path)
    path.write_text("{")
    with pytest.raises(ValueError, match="manifest.*is damaged"):
        ka.TFRecordSource(tmp_path)


def turned(pixels, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(pixels, "JPEG", exif=exif, **options)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(("orientation", "subsampling"), [(3, 2), (6, 2), (6, 1), (8, 0)])
def test_a_turned_jpeg_is_stored_upright_at_about_its_size(tmp_path, orientation, subsampling):
    photo = np.asarray(Image.open(ROOT / "docs/pictures/source-cat.jpg"))
    data = turned(photo, orientation, quality=90, subsampling=subsampling)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    (record,) = stored(write([data], tmp_path / "set"))
    kept = record["image/encoded"].bytes_list.value[0]
    assert len(kept) < 1.4 * len(data)
    assert np.abs(decoded(kept) - expected.astype(int)).mean() < 2
    write([data], tmp_path / "exact", encoding="png")
    equal(peek(ka.TFRecordSource(tmp_path / "exact"))[0]["images"], expected)


@pytest.mark.slow
def test_records_packed_again_keep_their_bytes_and_lose_only_the_damaged(tmp_path):
    images = [turned(IMAGES[0], 6), encoded(IMAGES[1, ..., :1], "JPEG"), encoded(noise(9, 4, 3))]
    records = [{"image": data, "label": n} for n, data in enumerate([*images, images[0][:-9]])]
    source = ka.TFRecordSource(files.write(tmp_path / "a.tfrecord", records), on_error="skip")
    again = stored(write(source, tmp_path / "again"))
    assert [record["image/encoded"].bytes_list.value[0] for record in again] == images
    equal(read(ka.TFRecordSource(tmp_path / "again")), read(source))


def test_workers_write_just_what_one_core_writes(tmp_path, monkeypatch):
    def records():
        buffer = np.zeros((9, 9, 3), "uint8")
        for n in range(60):
            buffer[:] = noise(9, 9, 3, seed=n)  # filled again for each record
            file = save(tmp_path / "frame.jpg", buffer, "JPEG")  # and so is this
            images = [buffer, file, tmp_path / "missing.jpg", buffer.astype("uint16")]
            yield {"images": images[n % 4], "labels": n}

    def written(cores):
        monkeypatch.setattr(loky, "cpu_count", lambda: cores)
        with pytest.warns(UserWarning, match="Skipping 15"):
            options = {"resize": 6, "num_shards": 4, "compression": "gzip", "on_error": "skip"}
            write(records(), tmp_path / str(cores) / "set", **options)
        return {path.name: path.read_bytes() for path in (tmp_path / str(cores)).iterdir()}

    spread, real = [], workers._spread
    monkeypatch.setattr(workers, "_CHUNKS_ALONE", 0)
    monkeypatch.setattr(workers, "_spread", lambda *a: spread.append(a[-1]) or real(*a))
    assert written(1) == written(3)
    assert spread == [3]


def test_arrays_that_are_stored_raw_are_not_sent_to_workers(monkeypatch, tmp_path):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(workers, "_CHUNKS_ALONE", 0)
    monkeypatch.setattr(workers, "_spread", lambda *_: pytest.fail("a pool was started"))
    write([{"images": noise(4, 4, 3)}] * 3, tmp_path / "set", encoding="raw")
    assert ka.TFRecordSource(tmp_path).num_records == 3


@pytest.mark.slow
def test_work_is_done_by_other_processes_that_stay_light(monkeypatch, tmp_path):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)

    def where(seconds):
        import os, sys, time  # noqa: E401, I001  (this function is sent to the workers by value)

        time.sleep(seconds)
        if is_light := sys.modules["keras"] is None:
            # On a busy machine, one worker could otherwise do it all before the other has started.
            (tmp_path / str(os.getpid())).touch()
            while len(os.listdir(tmp_path)) < 2 and time.time() < deadline:
                time.sleep(seconds)
        return os.getpid(), is_light

    deadline = time.time() + 60
    found = list(workers.outcomes(where, [(0.1,)] * 24, 1))
    assert found[0] == (os.getpid(), False)
    assert len({pid for pid, is_light in found if is_light}) == 2


@pytest.mark.slow
def test_a_stream_goes_to_more_shards_than_files_may_be_open(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        paths = write(((IMAGES[0], n) for n in range(700)), tmp_path / "set", num_shards=600)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [r["image/class/label"].int64_list.value[0] for r in stored(paths[99])] == [99, 699]
    assert ka.TFRecordSource(tmp_path).num_records == 700


def test_a_shard_that_is_written_in_several_goes_keeps_every_record(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_HELD_BYTES", 300)
    paths = write(zip(IMAGES, LABELS, strict=True), tmp_path / "set", num_shards=2)
    labels = [record["image/class/label"].int64_list.value[0] for record in stored(paths)]
    assert labels == [0, 2, 4, 6, 1, 3, 5]


def test_a_second_writer_of_one_prefix_is_refused(tmp_path):
    def records():
        yield IMAGES[0]
        with pytest.raises(FileExistsError, match="Another writer is writing .*set"):
            write(IMAGES, tmp_path / "set", overwrite=True)
        write(IMAGES, tmp_path / "other")
        yield IMAGES[1]

    write(records(), tmp_path / "set")
    assert ka.TFRecordSource(tmp_path / "set").num_records == 2
