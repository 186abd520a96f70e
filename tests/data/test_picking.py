"""Holdouts, subsets, names and balance, on every kind of source."""

import hashlib
import re
from collections import Counter

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_augment as ka
from keras_augment.data.reading import originals, picking, roster
from keras_augment.data.reading.roster import Roster
from keras_augment.data.tfdata import streams
from tests.data.annotated import write_coco
from tests.data.files import encoded, flat, numbered, offsets, pack, save, write
from tests.helpers import noise

LABELS = [0] * 24 + [1] * 12 + [2] * 4
NAMES = [f"{'abc'[label]}/{number:02d}.png" for number, label in enumerate(LABELS)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each image's pixels are its number."""
    root = tmp_path_factory.mktemp("classes")
    for number, name in enumerate(NAMES):
        save(root / name, flat(number))
    return ka.ImageFolderSource(root)


@pytest.fixture(scope="module")
def records(folder, tmp_path_factory):
    return pack(
        folder,
        tmp_path_factory.mktemp("records") / "a",
        shuffle=False,
        num_shards=3,
        encoding="raw",
    )


@pytest.fixture(params=["records", "folder", "cache"])
def source(request):
    if request.param == "cache":
        return request.getfixturevalue("records").cached()
    return request.getfixturevalue(request.param)


def numbers(source, steps=-1, **options):
    options = {"training": False} | options
    batches = source.dataset(5, y=None, **options).take(steps).as_numpy_iterator()
    return [int(number) for batch in batches for number in batch[:, 0, 0, 0]]


@pytest.mark.oldest
@pytest.mark.slow(quick_cases=1)
def test_a_holdout_is_stratified_and_a_subset_keeps_its_order(source):
    assert source.names == NAMES
    train, held = source.holdout(0.25, seed=1)
    assert train.class_names == held.class_names == ["a", "b", "c"]
    assert (train.num_records, held.num_records) == (30, 10)
    assert sorted(train.names + held.names) == NAMES
    assert Counter(name[0] for name in held.names) == {"a": 6, "b": 3, "c": 1}
    assert held.names == source.holdout(0.25, seed=1)[1].names != source.holdout(0.25)[1].names
    assert [NAMES[n] for n in numbers(held)] == held.names
    few = train.subset([3, 29, 1, 3, -2])
    assert (
        [NAMES[n] for n in numbers(few)] == few.names == [train.names[n] for n in (3, 29, 1, 3, 28)]
    )


def test_a_seed_keeps_its_split(folder):
    def score(name):
        return hashlib.blake2b(f"0:{name}".encode(), digest_size=8).digest()

    ranked = [sorted((name for name in NAMES if name[0] == c), key=score) for c in "abc"]
    assert folder.holdout(0.25)[1].names == sorted(ranked[0][:6] + ranked[1][:3] + ranked[2][:1])


def held_out(classes, fraction, seed, names=None):
    names = np.array([b"%d" % n for n in names or range(len(classes))], object)
    listed = Roster(np.arange(len(classes)), names, np.array(classes))
    return picking.held_out(listed, names, fraction, seed)


@given(st.lists(st.integers(-1, 5), min_size=2, max_size=60), st.floats(0.01, 0.99), st.integers())
def test_each_class_gives_its_share(classes, fraction, seed):
    wanted = round(len(classes) * fraction)
    if not 0 < wanted < len(classes):
        with pytest.raises(ValueError, match="leaves one part empty"):
            held_out(classes, fraction, seed)
        return
    held = np.array(classes)[held_out(classes, fraction, seed)]
    assert len(held) == wanted
    for label, count in Counter(classes).items():
        assert abs((held == label).sum() - count * fraction) <= 1


@given(st.integers(1, 100), st.floats(0.05, 0.5), st.integers(0, 999))
def test_a_side_follows_from_the_name_and_a_new_file_moves_few(kinds, fraction, seed):
    rng = np.random.default_rng(seed)
    classes, order = rng.integers(kinds, size=500), rng.permutation(500)
    before = held_out(classes, fraction, seed)
    renumbered = kinds - classes[order]
    assert (held_out(renumbered, fraction, seed, order.tolist()) == before[order]).all()
    after = held_out([rng.integers(kinds + 1), *classes], fraction, seed, [-1, *range(500)])
    assert (after[1:] != before).sum() <= 3


def test_copies_stay_on_one_side_also_after_packing_and_caching(tmp_path):
    for n in range(8):
        for folder in ("a", "b"):
            save(tmp_path / f"in/{folder}/copy{n}{folder}.png", flat(n))
        for version in range(3):
            save(tmp_path / f"in/a/{n}_png.rf.{version}f.png", flat(10 + 3 * n + version))
    files = ka.ImageFolderSource(tmp_path / "in")
    packed = pack(files, tmp_path / "set")
    for seed in range(3):
        held = files.holdout(0.25, seed=seed)[1].names
        sizes = Counter(re.search(r"/(copy\d|\d_png)", name)[1] for name in held)
        assert len(sizes) == 4 and all(n == 2 + ("png" in name) for name, n in sizes.items())
        assert sorted(packed.holdout(0.25, seed=seed)[1].names) == held
    assert files.cached().holdout(0.25, seed=seed)[1].names == held


def test_copies_join_versions_but_a_shared_name_joins_nothing():
    names = np.array([b"z.rf.1.jpg", b"z.rf.2.jpg", b"y", b"x", b"same", b"same"], object)
    found = originals.joined(
        Roster(np.arange(6), names, None), {0: b"1", 2: b"1", 1: b"2", 3: b"2"}
    )
    assert found.tolist() == [b"x"] * 4 + [b"same", b"same:1"]


def test_soft_labels_count_for_their_largest_weight(tmp_path):
    paths = [save(tmp_path / f"{n}.png", flat(n)) for n in range(4)]
    weights = np.float32([[1, 0, 0], [0, 0, 1], [0.3, 0.6, 0.1], [1, 0, 0]])
    assert ka.ImageFolderSource(paths, labels=weights)._roster.classes.tolist() == [0, 2, 1, 0]
    assert roster._are_weights(weights * 0.9 + 0.1 / 3)
    assert not roster._are_weights(np.float32([[0.2, 0.3], [0.9, 0.6]]))


@pytest.mark.parametrize("key", [str, lambda name: name[2:4]])
def test_a_series_of_truth_values_picks_by_its_names(folder, key):
    truths = pd.Series(np.array(LABELS) == 2, index=list(map(key, NAMES)))
    assert folder.subset(truths[::-1]).names == NAMES[36:]
    assert folder.subset(truths[::-1].reset_index(drop=True)).names == NAMES[:4]


@pytest.mark.slow
def test_a_part_shuffles_shards_and_resumes(records):
    train = records.holdout(0.25)[0]
    own = [NAMES.index(name) for name in train.names]
    options = {"training": True, "seed": 1, "repeat": True}
    stream = numbers(train, 12, **options)
    assert sorted(stream[:30]) == sorted(stream[30:]) == own and stream[:30] != stream[30:]
    assert numbers(train, 8, start_step=4, **options) == stream[20:]
    parts = [numbers(train, training=True, shard=(n, 4)) for n in range(4)]
    assert set(map(len, parts)) == {7} and len({n for part in parts for n in part} & set(own)) == 28


@pytest.mark.slow
def test_balance_draws_classes_equally_often_and_resumes_and_shards(records):
    options = {"training": True, "seed": 1, "repeat": True, "balance": True}
    stream = numbers(records, 24, **options)
    assert Counter(LABELS[n] for n in stream) == {0: 40, 1: 40, 2: 40}
    first = Counter(stream[:40])
    assert max(first[n] for n in range(24)) == 1 and {first[n] for n in range(36, 40)} <= {3, 4}
    assert numbers(records, 5, start_step=11, **options) == stream[55:80]
    parts = [numbers(records, 12, shard=(n, 2), **options) for n in range(2)]
    assert not set(parts[0]) & set(parts[1])
    assert all(Counter(LABELS[n] for n in part) == {0: 20, 1: 20, 2: 20} for part in parts)


@pytest.mark.slow
def test_a_record_that_comes_very_often(records):
    assert Counter(numbers(records.subset([2] * 40 + [39]), shuffle=True)) == {2: 40, 39: 1}


def test_copies_of_a_record_draw_apart(folder):
    shift = ka.RandomBrightness(shift=(0, 0.5))
    dataset = folder.dataset(40, shift, training=True, seed=0, balance=True, y="names")
    ((images, names),) = dataset.as_numpy_iterator()
    rare = images[names == NAMES[-1].encode(), 0, 0, 0]
    assert len(set(rare)) == len(rare) >= 3


def test_images_with_several_classes_count_for_their_rarest(tmp_path):
    paths = [save(tmp_path / f"{n}.png", flat(n)) for n in range(8)]
    tags = ["x"] * 4 + ["x y"] * 2 + [""] * 2
    source = ka.ImageFolderSource(paths, labels=tags, multi_label=" ", class_names=["x", "y"])
    assert source._roster.classes.tolist() == [0, 0, 0, 0, 1, 1, -1, -1]
    coco = ka.CocoSource(write_coco(tmp_path / "coco"))
    assert coco._roster.classes.tolist() == [1, 0, -1]
    assert coco.subset([1]).category_ids == [3, 17]
    measured = ka.ImageFolderSource(paths, labels=np.linspace(0, 1, 8))
    assert measured.holdout(0.25)[1].num_records == 2
    with pytest.raises(ValueError, match="balance=True needs labels or boxes"):
        measured.dataset(2, training=True, balance=True)


@pytest.mark.slow
def test_an_images_own_label_goes_before_its_boxes_and_repeats_can_be_balanced(tmp_path):
    def record(n):
        boxes = {"boxes": [[0, 0, 2, 2]], "labels": [n % 2]}
        return {"images": flat(n), "labels": int(n > 3), "bounding_boxes": boxes}

    repeating = pack(list(map(record, range(6))), tmp_path / "a").subset([0, 1, 2, 3, 4, 5, 4, 5])
    assert sorted(numbers(repeating, training=True, balance=True)) == [0, 1, 2, 3, 4, 4, 5, 5]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda s: s.holdout(1), "between 0 and 1"),
        (lambda s: s.holdout(0.001), "leaves one part empty"),
        (lambda s: s.subset([]), "one or more integers"),
        (lambda s: s.subset([0.5]), "one or more integers"),
        (lambda s: s.subset([True, False]), "40 truth values"),
        (lambda s: s.subset([40]), "holds 40.*numbered 0 to 39"),
        (lambda s: s.dataset(4, training=False, balance=True), "for training. Leave it out"),
    ],
)
def test_bad_arguments(folder, attempt, message):
    with pytest.raises((ValueError, IndexError), match=message):
        attempt(folder)


def test_a_slice_and_truth_values_pick_too(folder):
    assert folder.subset(slice(0, 40, 13)).names == NAMES[::13]
    assert folder.subset(np.array(LABELS) == 2).names == NAMES[36:]


@pytest.mark.slow
def test_parts_are_packed_and_cached_side_by_side(folder, tmp_path):
    for _ in range(2):
        parts = [part.cached(tmp_path / "cache") for part in folder.holdout(0.25)]
        assert [part.num_records for part in parts] == [30, 10]
        assert len(list(tmp_path.glob("cache/keras*"))) == 2
    packed = pack(folder.holdout(0.25)[1], tmp_path / "held")
    assert sorted(packed.names) == parts[1].names != packed.names  # files are shuffled as ever
    assert [NAMES[n] for n in numbers(packed)] == packed.names


@pytest.mark.slow
def test_a_large_subset_in_another_order_than_its_files(records, monkeypatch):
    monkeypatch.setattr(streams, "HELD_BYTES", 8 * records._index.record_bytes)
    order = np.random.default_rng(0).permutation(40)[:20].tolist()
    with pytest.warns(UserWarning, match="3 readings.*sorted indices"):
        assert numbers(records.subset(order)) == order


@pytest.mark.slow
@pytest.mark.parametrize("order", [[1, 30, 38], [38, 1, 30]])
def test_a_subset_notices_that_its_file_was_cut(folder, tmp_path, order):
    few = pack(folder, tmp_path / "a", shuffle=False).subset(order)
    (shard,) = tmp_path.glob("*.tfrecord")
    shard.write_bytes(shard.read_bytes()[: offsets(shard)[35]])
    with pytest.raises(Exception, match="a-00000-of-00001.tfrecord, record 35"):
        numbers(few)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["records", "folder"])
@pytest.mark.filterwarnings("ignore:Skipping")
def test_names_stay_with_their_rows_when_records_are_skipped(tmp_path, kind):
    images = [encoded(np.full((20, 20 + n, 3), n, "uint8")) for n in range(6)]
    images[1], images[4] = b"no image", images[4][:-30]
    if kind == "folder":
        for number, data in enumerate(images):
            (tmp_path / f"{number}.png").write_bytes(data)
        source = ka.ImageFolderSource(tmp_path, on_error="skip")
    else:
        stored = [{"image": data, "filename": f"{n}.png"} for n, data in enumerate(images)]
        source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", stored), on_error="skip")
    assert source.names == ["0.png", "2.png", "3.png", "5.png"]
    dataset = source.dataset(8, ka.Resize(4, 4), training=False, y=["names", "original_sizes"])
    ((images, y),) = dataset.as_numpy_iterator()
    assert images[:, 0, 0, 0].round().tolist() == [0, 2, 3, 5]
    assert [name.decode() for name in y["names"]] == source.names
    assert y["original_sizes"].tolist() == [[20, 20 + n] for n in (0, 2, 3, 5)]
    assert source.subset([3]).names == ["5.png"]
    assert len(source.subset([3]).verify()) == (kind == "folder")  # which showed on opening


@pytest.mark.slow
def test_a_damaged_mask_that_nobody_wants_does_not_shift_the_names(tmp_path):
    images = [encoded(np.full((8, 8, 3), n, "uint8")) for n in range(3)]
    masks = [encoded(np.zeros((8, 8), "uint8"))] * 3
    masks[1] = masks[1][:-20]
    stored = [
        {"image": image, "segmentation_mask": mask, "filename": str(n)}
        for n, (image, mask) in enumerate(zip(images, masks, strict=True))
    ]
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", stored), on_error="skip")
    (batch,) = source.dataset(8, training=False).as_numpy_iterator()
    assert source.names == ["0", "2"] and batch[:, 0, 0, 0].tolist() == [0, 2]


@pytest.mark.slow
def test_records_without_names_are_called_by_their_place(tmp_path):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered(2)))
    assert (
        source.names == pack(source, tmp_path / "out/b").names == ["a.tfrecord:0", "a.tfrecord:1"]
    )
    assert set(source.records().element_spec) == {"images", "labels"}
    (noise(4, 3073) % 10).tofile(tmp_path / "test_batch.bin")
    few = ka.CifarBinarySource(tmp_path).subset([2, 0])
    assert few.names == ["test_batch.bin:2", "test_batch.bin:0"]
    assert numbers(few) == (noise(4, 3073)[[2, 0], 1] % 10).tolist()


@pytest.mark.slow
def test_a_feature_of_the_users_called_names_stays_as_it_was(tmp_path):
    source = pack([{"images": flat(0), "names": "Ann"}], tmp_path / "a")
    assert source.names == ["Ann"] and "names" in source.records().element_spec
    with pytest.raises(ValueError, match="not one name for each"):
        _ = pack([{"images": flat(0), "names": ["x", "y"]}], tmp_path / "b").names


def test_saving_a_source_layer_does_not_read_its_records(records, tmp_path):
    layer, serialized = ka.TFRecordSource(records._index.files), keras.Input((), dtype="string")
    keras.Model(serialized, layer(serialized)).save(tmp_path / "model.keras")
    assert "_roster" not in vars(layer)
