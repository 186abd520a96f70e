"""Training gets well-mixed batches, and never the same epoch twice."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.data.tfdata import order
from tests.data.files import labels_of, numbered_raw, offsets, pack, write

LABELS = np.arange(600) // 60


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return ka.TFRecordSource(write(tmp_path_factory.mktemp("set") / "a.tfrecord", numbered_raw(12)))


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(order, "_BUFFER_RECORDS", 32)


def packed(labels, folder, **options):
    images = np.zeros((len(labels), 1, 1, 1), "uint8")
    return pack((images, labels), folder / "set", encoding="raw", **options)


@pytest.mark.parametrize(
    ("labels", "options", "is_sorted"),
    [
        (LABELS, {}, True),
        (LABELS, {"num_shards": 20}, True),
        (np.arange(600) // 300, {"compression": "gzip"}, True),
        (np.arange(600) // 5, {}, True),
        (np.eye(10, dtype="float32")[LABELS], {}, True),
        (np.arange(600) % 4, {}, False),
        (np.random.default_rng(0).random(600) < 0.2, {}, False),
        (np.arange(600) % 100 == 99, {}, False),  # a rare class
    ],
)
def test_sorted_records_are_told_from_others(tmp_path, labels, options, is_sorted):
    assert packed(labels, tmp_path, **options)._index.seems_sorted() == is_sorted


@pytest.mark.oldest
@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(("memory", "shard"), [(0, None), (2**30, (1, 4))])
def test_sorted_records_are_mixed(tmp_path, small_buffer, monkeypatch, memory, shard):
    monkeypatch.setattr(order, "_WHOLE_SET_BYTES", memory)
    dataset = packed(LABELS, tmp_path, num_shards=2).dataset(30, training=True, shard=shard)
    labels = np.reshape(labels_of(dataset), (-1, 30))
    assert sorted(labels.flat) == LABELS[:: shard[1] if shard else 1].tolist()
    assert np.mean([len(set(batch)) for batch in labels]) > 9  # 9.6 if fully shuffled
    if not memory:
        file = next(tmp_path.glob("set-00001*"))
        file.write_bytes(file.read_bytes()[: offsets(file)[200]])
        with pytest.raises(tf.errors.OpError, match="set-00001.*record 200"):
            labels_of(dataset)


def test_what_cannot_be_mixed_is_refused(tmp_path, small_buffer, monkeypatch):
    monkeypatch.setattr(order, "_WHOLE_SET_BYTES", 0)
    with pytest.raises(ValueError, match=r"sorted by class.*cached\(folder\).*shuffle_buffer=600"):
        packed(LABELS, tmp_path, compression="gzip").dataset(30, training=True)


@pytest.mark.slow
def test_the_copies_of_a_rare_record_are_spread_over_the_epoch(tmp_path, small_buffer):
    labels = (np.arange(600) == 300).astype(int)
    dataset = packed(labels, tmp_path).dataset(60, training=True, balance=True)
    shares = np.reshape(labels_of(dataset), (-1, 60)).mean(axis=1)
    assert shares.min() > 0.25 and shares.max() < 0.75


def test_freezing_or_splitting_a_training_dataset_is_refused(source, tmp_path):
    dataset = source.dataset(4, training=True)
    for each in (dataset, dataset.map(lambda x, y: (x, y)).prefetch(1), dataset.take(2)):
        for freeze in (each.cache, lambda each=each: each.snapshot(str(tmp_path))):
            with pytest.raises(ValueError, match=r"source.cached\(\)"):
                freeze()
        with pytest.raises(ValueError, match="holdout"):
            each.skip(2)
    one = dataset.take(1).cache()
    assert labels_of(one) == labels_of(one)
    endless = source.dataset(4, training=True, repeat=True)
    assert labels_of(endless.skip(1).take(1)) == labels_of(endless.take(2))[4:]
    with pytest.raises(ValueError, match="holdout"):
        endless.skip(2)
    assert labels_of(source.dataset(4, training=False).cache().skip(2)) == [8, 9, 10, 11]


def fitted(model, dataset, **options):
    """The mean label and the mean pixel of each epoch, in a model that learns nothing."""
    history = model.fit(dataset, verbose=0, shuffle=False, **options).history
    return np.round(history["label"], 3).tolist(), np.round(history["pixel"]).tolist()


def probe():
    def label(y, _):
        return keras.ops.cast(y, "float32")

    def pixel(_, pixels):
        return pixels

    layers = [keras.Input((4, 4, 3)), keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.set_weights([np.float32([[1], [0], [0]]), np.zeros(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[label, pixel], jit_compile=False)
    return model


@pytest.mark.oldest
@pytest.mark.every_backend
@pytest.mark.slow(quick_cases=1)
def test_a_second_fit_goes_on_with_the_records_and_the_schedule(source):
    late = ka.RandomInvert(p=ka.Schedule({2: 0, 3: 1}))
    dataset = source.dataset(1, late, training=True, seed=0, repeat=True).prefetch(2)
    stream, model = labels_of(dataset.take(6)), probe()
    pixels = [n if step < 3 else 255 - n for step, n in enumerate(stream)]
    assert fitted(model, dataset, steps_per_epoch=1, epochs=2) == (stream[:2], pixels[:2])
    assert fitted(model, dataset, steps_per_epoch=1, epochs=4) == (stream[2:], pixels[2:])
    if keras.backend.backend() == "tensorflow":  # the rest does not depend on the backend
        assert fitted(probe(), dataset, steps_per_epoch=1)[0] == stream[:1]
        resumed = fitted(probe(), dataset, steps_per_epoch=1, initial_epoch=4, epochs=6)
        assert resumed == (stream[4:], pixels[4:])


@pytest.mark.slow
def test_a_seeded_dataset_that_is_built_for_each_fit_gives_new_epochs(source):
    def epoch(model):
        dataset = source.dataset(3, training=True, seed=0)
        return fitted(model, dataset.take(2))[0]

    model = probe()
    first, second = epoch(model), epoch(model)
    assert first != second and epoch(probe()) == first
