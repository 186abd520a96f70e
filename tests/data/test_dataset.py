"""`source.dataset`: order, seeds, shards, resuming and mixed sizes."""

import builtins
import itertools

import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data.files import encoded, labels_of, numbered, write
from tests.helpers import close, equal, noise, run, smooth


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbered")
    for shard, (start, count) in enumerate([(0, 20), (20, 0), (20, 21)]):
        write(folder / f"set-0000{shard}-of-00003", numbered(count, start))
    return ka.TFRecordSource(folder)


def shift():
    return ka.RandomBrightness(shift=(0, 1), clip=False)


def batches(dataset, count=None):
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def test_evaluation_keeps_order_and_every_record(source):
    dataset = source.dataset(8, shift(), training=False)
    images, labels = map(np.concatenate, zip(*batches(dataset), strict=True))
    assert len(dataset) == 6
    equal(labels, np.arange(41))
    equal(images[:, 0, 0, 0], labels)


def test_drop_remainder_fixes_the_batch_size(source):
    dataset = source.dataset(8, training=False, drop_remainder=True)
    assert dataset.element_spec[0] == tf.TensorSpec((8, 4, 4, 3), tf.uint8)
    assert len(dataset) == len(batches(dataset)) == 5


def test_passes_differ_and_a_rerun_repeats_them_whatever_the_threads(source):
    def passes(threads):
        tf.random.set_seed(threads)
        options = tf.data.Options()
        options.threading.private_threadpool_size = threads
        dataset = source.dataset(41, shift(), training=True, seed=3).with_options(options)
        return batches(dataset) + batches(dataset)

    (images, labels), (later_images, later_labels) = first = passes(1)
    equal(passes(5), first)
    assert sorted(labels) == sorted(later_labels) == list(range(41))
    assert (labels != later_labels).mean() > 0.8
    assert 0.2 < (labels[:20] < 20).mean() < 0.8
    draws = np.concatenate([images[:, 0, 0, 0] - labels, later_images[:, 0, 0, 0] - later_labels])
    assert len(set(draws.round(3))) == 82


def test_unseeded_workers_shuffle_alike_for_automatic_sharding(source, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{}")
    assert labels_of(source.dataset(41, training=True)) == labels_of(
        source.dataset(41, training=True)
    )


def test_start_step_resumes_exactly(source):
    def stream(**options):
        return source.dataset(16, shift(), training=True, seed=1, repeat=True, **options)

    unbroken = batches(stream(), 9)
    equal(batches(stream(start_step=4), 5), unbroken[4:])
    assert (unbroken[0][1] != unbroken[3][1]).any()


def test_start_step_does_not_decode_what_it_skips(tmp_path):
    records = numbered(100)
    records[80] = {**records[80], "image/encoded": b"not an image"}
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", records))
    dataset = source.dataset(5, training=False, seed=0, repeat=True, start_step=20 * 10**6 + 17)
    assert labels_of(dataset.take(2)) == list(range(85, 95))


@pytest.mark.parametrize("kind", ["records", "files"])
def test_shards_are_disjoint_and_equally_long_in_training(source, tmp_path, kind):
    if kind == "files":
        (tmp_path / "a.png").write_bytes(encoded(noise(4, 4, 3)))
        source = ka.ImageFolderSource([tmp_path / "a.png"] * 41, labels=range(41))
    parts = [labels_of(source.dataset(8, training=False, shard=(n, 2))) for n in range(2)]
    assert sorted(parts[0] + parts[1]) == list(range(41))
    datasets = [source.dataset(20, training=True, shard=(n, 2), repeat=True) for n in range(2)]
    epochs = zip(*(batches(dataset, 4) for dataset in datasets), strict=True)
    left_out = [set(range(41)) - {*one[1], *other[1]} for one, other in epochs]
    assert [len(missing) for missing in left_out] == [1] * 4
    assert len(set().union(*left_out)) == 4


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    def record(n):
        height, width = 20 + 3 * n, 40 - 2 * n
        mask = np.zeros((height, width, 1), "uint8")
        mask[6:14, 8:20] = 1
        return {
            "images": smooth(1, height, width, seed=n)[0],
            "segmentation_masks": mask,
            "bounding_boxes": {
                "boxes": np.float32([[8, 6, 20, 14]] * (n % 3 + 1)),
                "labels": np.arange(n % 3 + 1),
            },
            "keypoints": np.float32([[10, 8, 1]]),
        }

    records, folder = [record(n) for n in range(5)], tmp_path_factory.mktemp("mixed")
    ka.write_tfrecords(records, folder / "set", progress=False)
    return ka.TFRecordSource(folder), records


KEYS = ["images", "segmentation_masks", "bounding_boxes", "keypoints"]


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [
            ka.Resize(shorter_side=24),
            ka.CenterCrop(24, 26, fill_value=9),
            ka.Rescale(to=(0, 255)),
        ],
        lambda: [ka.Grayscale(), ka.Resize(10, 12, interpolation="area")],
    ],
)
def test_mixed_sizes_equal_the_pipeline_on_each_image(mixed, layers, quick_reference):
    source, records = mixed
    options = {"box_format": "rel_yxyx", "mask_fill_value": 255}
    (batch,) = batches(source.dataset(5, ka.Pipeline(layers(), **options), training=False, x=KEYS))
    quick_reference()
    for row, record in enumerate(records):
        expected = run(ka.Pipeline(layers(), mask_fill_value=255), record, training=False)
        count, (height, width) = row % 3 + 1, expected["images"].shape[:2]
        close(batch["images"][row], expected["images"], 0.51)
        equal(batch["segmentation_masks"][row], expected["segmentation_masks"])
        close(batch["keypoints"][row], expected["keypoints"])
        relative = expected["bounding_boxes"]["boxes"][:, [1, 0, 3, 2]] / [
            height,
            width,
            height,
            width,
        ]
        close(batch["bounding_boxes"]["boxes"][row, :count], relative)
        assert batch["bounding_boxes"]["labels"][row].tolist() == [*range(count)] + [-1] * (
            3 - count
        )


@pytest.fixture
def quick_reference(request):
    return lambda: request.getfixturevalue("uncompiled")


def test_targets_of_mixed_sizes_share_their_draws(mixed):
    layers = [ka.RandomFlip("both"), ka.RandomCrop(30, 30, padding=2)]
    augment = ka.Pipeline(layers, data_format="channels_first")
    (batch,) = batches(mixed[0].dataset(5, augment, training=True, shuffle=False, x=KEYS))
    for row, record in enumerate(mixed[1]):
        rows, columns = np.nonzero(batch["segmentation_masks"][row, 0])
        bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        close(batch["bounding_boxes"]["boxes"][row, 0], np.array(bounds))
        shown = batch["images"][row][:, rows, columns].T
        assert set(map(tuple, shown)) <= set(
            map(tuple, record["images"][6:14, 8:20].reshape(-1, 3))
        )


def test_mixed_sizes_need_a_fixed_size_at_the_end(mixed):
    for pipeline in (None, ka.RandomFlip(), ka.Resize(shorter_side=8)):
        with pytest.raises(ValueError, match="add a crop or resize"):
            mixed[0].dataset(2, pipeline, training=True)


def test_mixed_sizes_refuse_what_holds_for_some_sizes_only(mixed):
    scales = ka.OneOf([ka.Resize(shorter_side=16), ka.Resize(shorter_side=48)])
    for first, message in ((scales, "must agree"), (ka.RandomQuarterTurn(), "square images")):
        with pytest.raises(ValueError, match=message):
            mixed[0].dataset(2, ka.Pipeline([first, ka.Resize(8, 8)]), training=True)


def test_reduced_decoding_is_close_to_an_antialiased_resize(tmp_path):
    ramps = [
        tf.image.resize(smooth(1, 12, 12)[0], (130 + n, 150)).numpy().astype("uint8")
        for n in range(2)
    ]
    source = ka.TFRecordSource(
        write(tmp_path / "a.tfrecord", [{"image": encoded(r, "JPEG", quality=98)} for r in ramps])
    )
    (batch,) = batches(source.dataset(2, ka.Resize(30, 30), training=False, reduced_decoding=True))
    expected = np.stack([tf.image.resize(ramp, (30, 30), antialias=True) for ramp in ramps])
    assert np.abs(batch - expected).mean() < 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "training"),
        ({"training": True, "y": "masks"}, r"among the keys of the batch, \['images', 'labels'\]"),
        ({"training": True, "shard": (2, 2)}, "0 <= index < count"),
        ({"training": True, "start_step": 3}, "repeat=True"),
        ({"training": True, "start_step": 3, "repeat": True}, "the same `seed`"),
        ({"training": True, "drop_remainder": True}, "41 records give no batch of 64"),
        ({"training": True, "pipeline": lambda x: x}, "a ka.Pipeline"),
    ],
)
def test_bad_arguments(source, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        source.dataset(64, **options)


def test_opening_a_thousand_shards_reads_a_few(tmp_path, monkeypatch):
    first = write(tmp_path / "set-00000-of-01000", numbered(3))
    for shard in range(1, 1000):
        (tmp_path / f"set-{shard:05d}-of-01000").write_bytes(first.read_bytes())
    opened, real_open = set(), open
    monkeypatch.setattr(
        builtins, "open", lambda file, *a, **k: opened.add(file) or real_open(file, *a, **k)
    )
    source = ka.TFRecordSource(tmp_path)
    assert 0 < sum("-of-" in str(file) for file in opened) <= 8
    assert source.num_records == 3000
