"""`source.dataset`: order, seeds, shards, resuming and mixed sizes."""

import builtins
import io
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data.files import encoded, labels_of, numbered, numbered_raw, pack, read, save, write
from tests.helpers import close, equal, noise, python, run, smooth


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbered")
    for shard, (start, count) in enumerate([(0, 20), (20, 0), (20, 21)]):
        write(folder / f"set-0000{shard}-of-00003", numbered_raw(count, start))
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


@pytest.mark.oldest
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


@pytest.mark.oldest
def test_start_step_resumes_exactly(source):
    def stream(**options):
        return source.dataset(16, shift(), training=True, seed=1, repeat=True, **options)

    unbroken = batches(stream(), 9)
    equal(batches(stream(start_step=4), 5), unbroken[4:])
    assert (unbroken[0][1] != unbroken[3][1]).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "sizes", "start_steps", "cached"),
    [
        ({}, [40, 40, 10], [0, 4], False),
        ({}, [40, 40, 10], [0], True),
        ({"drop_remainder": True}, [40, 40], [0, 3], False),
        ({"shard": (1, 2)}, [40, 5], [0], False),
    ],
)
def test_a_repeating_dataset_gives_each_epoch_as_if_it_had_started_there(
    tmp_path, options, sizes, start_steps, cached
):
    # At this size a batch is made of several groups, and must still end with its epoch.
    data = np.zeros((90, 130, 130, 1), "uint8"), np.arange(90)
    source = pack(data, tmp_path / "set", encoding="raw")
    source = source.cached() if cached else source

    def stream(start, count):
        given = {"training": True, "seed": 1, "repeat": True, "start_step": start, **options}
        return batches(source.dataset(40, shift(), **given), count)

    steps = len(sizes)
    expected = [batch for epoch in range(2) for batch in stream(epoch * steps, steps)]
    assert [len(labels) for _, labels in expected] == sizes * 2
    for start in start_steps:
        equal(stream(start, 2 * steps - start), expected[start:])


@pytest.mark.parametrize(("side", "autotune"), [(128, False), (130, None)])
def test_the_options_are_those_that_the_manual_names(tmp_path, side, autotune):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered_raw(2, side=side)))
    options = source.dataset(2, training=False).options()
    assert options.experimental_optimization.apply_default_optimizations is False
    assert options.autotune.enabled is autotune


def test_start_step_does_not_decode_what_it_skips(tmp_path):
    records = numbered(100)
    records[80] = {**records[80], "image/encoded": b"not an image"}
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", records))
    dataset = source.dataset(5, training=False, seed=0, repeat=True, start_step=20 * 10**6 + 17)
    assert labels_of(dataset.take(2)) == list(range(85, 95))


@pytest.mark.slow(quick_cases=1)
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


@pytest.mark.slow(quick_cases=1)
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
def test_mixed_sizes_equal_the_pipeline_on_each_image(mixed, layers, request):
    source, records = mixed
    options = {"box_format": "rel_yxyx", "mask_fill_value": 255}
    (batch,) = batches(source.dataset(5, ka.Pipeline(layers(), **options), training=False, x=KEYS))
    request.getfixturevalue("uncompiled")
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


@pytest.mark.slow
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


@pytest.mark.slow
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
        (
            {"training": True, "y": "masks"},
            r"among the keys of the batch, \['images', 'labels', 'names', 'original_sizes'\]",
        ),
        ({"training": True, "shard": (2, 2)}, "0 <= index < count"),
        ({"training": True, "start_step": 3}, "repeat=True"),
        ({"training": True, "start_step": 3, "repeat": True}, "the same `seed`"),
        ({"training": True, "drop_remainder": True}, "41 records give no batch of 64"),
        ({"training": True, "shard": (0, 50)}, "41 records are too few for 50 shards"),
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
    opened, real_open = set(), io.open
    for module in (builtins, io):
        monkeypatch.setattr(
            module, "open", lambda file, *a, **k: opened.add(file) or real_open(file, *a, **k)
        )
    source = ka.TFRecordSource(tmp_path)
    assert 0 < sum("-of-" in str(file) for file in opened) <= 8
    assert source.num_records == 3000


@pytest.mark.slow
@pytest.mark.parametrize("spread", [False, True])
def test_a_dataset_built_anew_draws_anew_unless_it_has_a_seed_itself(source, monkeypatch, spread):
    def draws(layer, **options):
        return batches(source.dataset(41, layer, training=True, shuffle=False, **options))[0][0]

    if spread:
        monkeypatch.setenv("TF_CONFIG", "{}")
    layer, seeded = shift(), ka.RandomBrightness(shift=(0, 1), seed=1)
    assert (draws(layer) != draws(layer)).mean() > 0.9
    if not spread:  # a seed is used before the workers are looked for
        equal(draws(layer, seed=1), draws(layer, seed=1))
        first, second = draws(seeded), draws(seeded)
        again = ka.RandomBrightness(shift=(0, 1), seed=1)
        assert (first != second).mean() > 0.8
        equal([draws(again), draws(again)], [first, second])


def test_the_global_seed_repeats_a_dataset_that_is_built_anew(source):
    def draws():
        keras.utils.set_random_seed(4)
        return batches(source.dataset(41, layer, training=True))

    layer = shift()
    equal(draws(), draws())


@pytest.mark.slow
@pytest.mark.parametrize("flips", [False, True])
def test_mixed_sizes_come_whole_in_batches_of_one(mixed, flips):
    source, records = mixed
    layer = ka.RandomFlip(p=1.0) if flips else None
    found = batches(source.dataset(1, layer, training=True, shuffle=False, y="segmentation_masks"))
    step = -1 if flips else 1
    equal(found, [tuple(r[key][None, :, ::step] for key in KEYS[:2]) for r in records])


@pytest.mark.slow
def test_a_size_that_the_sample_missed_is_still_resized_or_taken_alone(tmp_path):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered(70) + numbered(1, 70, 9)))
    assert labels_of(source.dataset(16, ka.Resize(3, 3), training=False)) == list(range(71))
    assert batches(source.dataset(1, training=False))[-1][0].shape == (1, 9, 9, 3)
    assert [record["images"].shape[0] for record in read(source.cached())] == [4] * 70 + [9]


@pytest.mark.slow
def test_square_images_of_mixed_sizes_may_be_turned_but_no_other(tmp_path):
    augment = ka.Pipeline([ka.RandomQuarterTurn(), ka.Resize(3, 3)])
    squares = numbered(35) + numbered(35, side=5)
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", squares))
    assert len(labels_of(source.dataset(16, augment, training=True))) == 70
    oblong = {**squares[0], "image/encoded": encoded(noise(4, 9, 3))}
    source = ka.TFRecordSource(write(tmp_path / "b.tfrecord", [*squares, oblong]))
    with pytest.raises(tf.errors.OpError, match="needs square images"):
        labels_of(source.dataset(16, augment, training=True))


@pytest.mark.long
def test_large_images_of_one_size_take_the_memory_of_mixed_ones(tmp_path):
    save(tmp_path / "a.jpg", np.zeros((3000, 4000, 3), "uint8"), "JPEG")
    code = """
import resource, sys, keras_augment as ka
dataset = ka.ImageFolderSource([sys.argv[1]] * 96).dataset(48, ka.CenterCrop(8, 8), training=True)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert sum(len(batch) for batch in dataset) == 96
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024)
"""
    whole_batch = 48 * 3000 * 4000 * 3
    assert int(python("-c", code, tmp_path / "a.jpg")) < whole_batch / 3


@pytest.mark.slow
def test_features_of_any_shape_follow_a_pipeline_or_are_padded(tmp_path):
    def record(n):
        depth = np.arange((6 + n) * (9 - n), dtype="float32").reshape(6 + n, 9 - n)
        return {
            "images": noise(6 + n, 9 - n, 3),
            "depth": depth,
            "grid": np.ones((n + 1, 2 - n), int),
        }

    ka.write_tfrecords([record(0), record(1)], tmp_path / "set", progress=False)
    crop = ka.Crop(3, 4, targets={"depth": "map", "grid": "unchanged"})
    dataset = ka.TFRecordSource(tmp_path).dataset(2, crop, training=False, y=["depth", "grid"])
    ((_, found),) = batches(dataset)
    equal(found["depth"], np.stack([record(n)["depth"][:3, :4] for n in range(2)]))
    assert found["grid"].tolist() == [[[1, 1], [-1, -1]], [[1, -1], [1, -1]]]


@pytest.mark.slow
def test_clips_of_different_lengths_are_padded_with_black_frames(tmp_path):
    clips = [noise(frames, 4, 5, 3) for frames in (1, 3)]
    ka.write_tfrecords(clips, tmp_path / "set", progress=False)
    source = ka.TFRecordSource(tmp_path)
    for each in (source, source.cached()):
        (batch,) = batches(each.dataset(2, training=False))
        equal(batch, np.stack([np.pad(clips[0], [(0, 2), (0, 0), (0, 0), (0, 0)]), clips[1]]))
        equal([record["images"] for record in read(each)], clips)


@pytest.mark.slow
def test_an_evaluation_shard_may_be_empty(tmp_path):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered_raw(1, side=130)))
    for each in (source, source.cached()):
        parts = [batches(each.dataset(64, training=False, shard=(n, 2))) for n in range(2)]
        assert sorted(map(len, parts)) == [0, 1]


def test_a_dataset_may_be_made_inside_a_traced_function(tmp_path):
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered_raw(5)))
    dataset = tf.function(lambda: source.dataset(2, ka.Resize(2, 2), training=False))()
    assert labels_of(dataset) == list(range(5))
