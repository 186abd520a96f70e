"""`source.cached`: the same records, decoded once."""

import itertools
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.data.cache import table
from tests.data.files import labels_of, numbered, numbered_raw, peek, read, save, write
from tests.helpers import close, equal, noise, smooth


def batches(dataset, count=None):
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def shift():
    return ka.RandomBrightness(shift=(0, 1), clip=False)


@pytest.fixture
def source(tmp_path):
    for shard in range(2):
        write(tmp_path / f"in/set-0000{shard}-of-00002", numbered_raw(20 + shard, 20 * shard))
    return ka.TFRecordSource(tmp_path / "in")


def with_targets(n, height, width):
    return {
        "images": smooth(1, height, width, seed=n)[0],
        "labels": np.int64(n),
        "segmentation_masks": noise(height, width, 1, seed=n) % 5,
        "bounding_boxes": {
            "boxes": np.float32([[1, 2, 5, 6]] * (n % 3)).reshape(-1, 4),
            "labels": np.arange(n % 3),
        },
        "keypoints": np.float32([[n, 3, 1]] * (n % 2 + 1)),
        "words": np.array([b"a\0"[: n % 3], "é".encode()], object),
        "never": np.zeros(0, "float32"),
    }


@pytest.mark.slow
@pytest.mark.parametrize(("resize", "on_disk"), [(10, False), ((7, 30), True)])
def test_it_holds_what_the_writer_would_store(tmp_path, resize, on_disk):
    sizes = [(8, 20), (19, 13), (12, 17)]
    records = [with_targets(n, *size) for n, size in enumerate(sizes)]
    ka.write_tfrecords(records, tmp_path / "full", class_names=list("abcde"), progress=False)
    ka.write_tfrecords(records, tmp_path / "small", resize=resize, progress=False)
    cached = ka.TFRecordSource(tmp_path / "full").cached(
        tmp_path if on_disk else None, resize=resize
    )
    assert (cached.num_records, cached.class_names) == (len(sizes), list("abcde"))
    for found, expected in zip(
        read(cached), peek(ka.TFRecordSource(tmp_path / "small")), strict=True
    ):
        assert found.pop("words").tolist() == expected.pop("words").tolist()
        assert [a.dtype for a in tf.nest.flatten(found)] == [
            a.dtype for a in tf.nest.flatten(expected)
        ]
        close(found, expected, 1e-4)


@pytest.mark.slow
def test_mixed_sizes_and_targets_give_the_uncached_batches(tmp_path):
    records = [with_targets(n, 12 + n, 20 - n) for n in range(5)]
    ka.write_tfrecords(records, tmp_path / "set", encoding="raw", progress=False)
    source, keys = (
        ka.TFRecordSource(tmp_path),
        ["segmentation_masks", "bounding_boxes", "keypoints"],
    )
    plain, cached = (
        batches(each.dataset(3, ka.RandomCrop(9, 9), training=True, shuffle=False, seed=1, y=keys))
        for each in (source, source.cached(tmp_path / "cache"))
    )
    equal(cached, plain)


def test_it_needs_no_file_once_it_is_filled_and_shows_its_progress(source, tmp_path, capfd):
    cached = source.cached()
    assert "Caching" in capfd.readouterr().err
    shutil.rmtree(tmp_path / "in")
    assert labels_of(cached.cached(resize=2).dataset(8, training=False)) == list(range(41))


@pytest.mark.oldest
def test_epochs_are_shuffled_fully_and_draw_afresh(source):
    dataset = source.cached().dataset(41, shift(), training=True, seed=0, shuffle_buffer=1)
    assert len(dataset) == 1
    (images, labels), (later_images, later_labels) = batches(dataset) + batches(dataset)
    assert sorted(labels) == sorted(later_labels) == list(range(41))
    assert abs(np.corrcoef(labels, np.arange(41))[0, 1]) < 0.5 and (labels != later_labels).any()
    draws = np.concatenate([images[:, 0, 0, 0] - labels, later_images[:, 0, 0, 0] - later_labels])
    assert len(set(draws.round(3))) == 82


@pytest.mark.slow
def test_it_shards_and_resumes(source):
    def stream(shard, **options):
        options |= {"training": True, "seed": 1, "repeat": True, "shard": (shard, 2)}
        return cached.dataset(10, shift(), **options)

    cached = source.cached()
    one, other = batches(stream(0), 6), batches(stream(1), 2)
    assert len({label for _, labels in one[:2] + other for label in labels}) == 40
    equal(batches(stream(0, start_step=3), 3), one[3:])


@pytest.mark.slow
def test_what_is_skipped_is_counted_and_the_length_is_then_known(tmp_path):
    records = numbered(9)
    records[4] = {**records[4], "image/encoded": records[4]["image/encoded"][:50]}
    path, folder = write(tmp_path / "a.tfrecord", records), tmp_path / "c"
    for _ in range(2):  # it is filled, and then found
        cached = ka.TFRecordSource(path, on_error="skip").cached(folder)
        assert (cached.num_records, cached.num_skipped) == (8, 1)
    assert [problem.record for problem in cached.verify()] == [4]
    resumed = cached.dataset(4, training=False, seed=0, repeat=True, start_step=1)
    assert labels_of(resumed.take(1)) == [5, 6, 7, 8]
    with pytest.raises(ValueError, match=r"^\S+, record 4: the image cannot be decoded.*it\.$"):
        ka.TFRecordSource(path).cached(folder)


@pytest.fixture
def fills(monkeypatch):
    """Gets an entry each time that a cache starts to be filled."""
    made, real = [], table.TableWriter.__init__
    monkeypatch.setattr(table.TableWriter, "__init__", lambda *a: made.append(1) or real(*a))
    return made


@pytest.mark.slow
def test_on_disk_it_is_reused_until_the_files_or_the_arguments_change(tmp_path, fills):
    def first(resize=None, labels=(1, 2), **options):
        source = ka.ImageFolderSource(tmp_path / "in", labels=list(labels), **options)
        record = source.cached(tmp_path / "cache", resize=resize)._peek(1)[0]
        assert len(os.listdir(tmp_path / "cache")) == 1
        return len(fills), record["images"].shape, record["images"].max(), record["labels"]

    for name in "ab":
        save(tmp_path / f"in/{name}.bmp", np.full((4, 4, 3), 7, "uint8"), "BMP")
    assert first() == first() == (1, (4, 4, 3), 7, 1)
    assert first(resize=2) == (2, (2, 2, 3), 7, 1)
    assert first(channels=1) == (3, (4, 4, 1), 7, 1)
    assert first(labels=(5, 2)) == (4, (4, 4, 3), 7, 5)
    save(tmp_path / "in/a.bmp", np.full((4, 4, 3), 9, "uint8"), "BMP")  # as many bytes as before
    assert first(labels=(5, 2)) == (5, (4, 4, 3), 9, 5)
    next(tmp_path.glob("cache/*/0.values")).write_bytes(b"cut")
    assert first(labels=(5, 2)) == (6, (4, 4, 3), 9, 5)
    values = next(tmp_path.glob("cache/*/0.values"))
    values.write_bytes(bytes(values.stat().st_size))
    os.utime(values, (time.time() + 2,) * 2)  # some file systems keep times only to the second
    assert first(labels=(5, 2)) == (7, (4, 4, 3), 9, 5)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["{}", "ram://rewritten"])
def test_a_file_rewritten_with_the_same_size_and_time_is_noticed(tmp_path, place):
    path = place.format(tmp_path) + "/a.tfrecord"
    tf.io.gfile.makedirs(os.path.dirname(path))
    for start in (1, 2):
        tf.io.gfile.copy(write(tmp_path / "new", numbered_raw(1, start)), path, overwrite=True)
        if os.path.exists(path):
            os.utime(path, ns=(0, 10**18))
        assert ka.TFRecordSource(path).cached(tmp_path / "c")._peek(1)[0]["labels"] == start


@pytest.mark.slow
def test_a_table_whose_description_was_altered_is_made_again(source, tmp_path, fills):
    source.cached(tmp_path / "cache")
    (path,) = tmp_path.glob("cache/*/table.json")
    sound = path.read_text()
    changes = ["[]", sound.replace("uint8", "int8"), sound.replace('"skipped": 0', '"skipped": 3')]
    for count, text in enumerate(changes, 2):
        path.write_text(text)
        assert source.cached(tmp_path / "cache").num_skipped == 0
        assert (len(fills), path.read_text()) == (count, sound)


@pytest.mark.slow
def test_sources_share_a_folder_and_processes_share_a_fill(source, tmp_path, fills):
    other = ka.TFRecordSource(write(tmp_path / "other.tfrecord", numbered_raw(3)))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/notes.txt").write_text("mine")
    with ThreadPoolExecutor(2) as pool:
        cached = pool.map(lambda each: each.cached(tmp_path / "cache"), [source, source, other] * 2)
        assert [each.num_records for each in cached] == [41, 41, 3] * 2
    assert len(fills) == 2 and (tmp_path / "cache/notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_fill_that_is_cut_short_is_never_read(source, tmp_path, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)  # a killed process cleans nothing
        killed.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            source.cached(tmp_path / "cache")
    values = next(tmp_path.glob("cache/*/0.values"))
    values.write_bytes(bytes(values.stat().st_size))
    assert [r["images"].max() for r in read(source.cached(tmp_path / "cache"))] == list(range(41))
    assert len(os.listdir(tmp_path / "cache")) == 1


@pytest.mark.slow
def test_a_set_too_large_for_memory_is_refused_before_it_is_read(tmp_path, monkeypatch, capfd):
    source = ka.ImageFolderSource([save(tmp_path / "a.png", noise(500, 400, 3))] * 20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**7))
    with pytest.raises(ValueError, match=r"0\.01 GB.*in memory. Pass a folder.*`resize`"):
        source.cached()
    assert "Caching" not in capfd.readouterr().err
    assert source.cached(resize=100).num_records == source.cached(tmp_path / "c").num_records == 20


@pytest.mark.slow
def test_it_stops_if_the_sample_hid_larger_images(tmp_path, monkeypatch):
    path = write(tmp_path / "a.tfrecord", numbered(70, side=130) + numbered(9, side=900))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**7))
    with pytest.raises(ValueError, match="Pass a folder"):
        ka.TFRecordSource(path).cached()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folder": 256}, "`folder` must be a path"), ({"resize": 0}, "`resize` must be")],
)
def test_bad_arguments(source, options, message):
    with pytest.raises(ValueError, match=message):
        source.cached(**options)


@pytest.mark.slow
def test_a_cache_larger_than_the_memory_is_mapped_and_not_read(source, tmp_path):
    """Blows the stored images up to twice the memory, as a sparse file."""
    source.cached(tmp_path / "cache")
    (place,) = (tmp_path / "cache").iterdir()
    side = int((2 * psutil.virtual_memory().total / 41 / 3) ** 0.5)
    contents = json.loads((place / "table.json").read_text())
    number = list(contents["dtypes"]).index("images")
    os.truncate(place / f"{number}.values", 41 * side * side * 3)
    np.savez(place / f"{number}.npz", shapes=np.tile([side, side, 3], (41, 1)))
    contents["sizes"] = {name: (place / name).stat().st_size for name in contents["sizes"]}
    (place / "table.json").write_text(json.dumps(contents))
    before = psutil.Process().memory_info().rss
    cached = source.cached(tmp_path / "cache")
    assert cached._reader.index.sizes.common == (side, side)
    assert not list(cached.dataset(1, training=False).take(0))  # starts it, and reads no image
    assert psutil.Process().memory_info().rss - before < 2e8
    shutil.rmtree(place)


@pytest.mark.slow
def test_a_cache_may_not_become_a_class_and_tables_get_a_cache_each(tmp_path, fills):
    for name in "ab":
        save(tmp_path / f"in/cat/{name}.png", noise(2, 2, 3))
        (tmp_path / f"{name}.csv").write_text("a.png,1\nb.png," + str(ord(name)))
    with pytest.raises(ValueError, match="`folder` must be outside .*taken for a class"):
        ka.ImageFolderSource(tmp_path / "in").cached(tmp_path / "in/cache")
    for name in "abab":
        ka.ImageFolderSource(tmp_path / "in", labels=tmp_path / f"{name}.csv").cached(
            tmp_path / "in/.c"
        )
    assert len(fills) == 2
