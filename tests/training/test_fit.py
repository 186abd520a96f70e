"""Models learn from TFRecords."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_augment as ka
from tests.helpers import close, noise


@pytest.mark.slow(quick_cases=1)
@pytest.mark.every_backend
@pytest.mark.parametrize("in_model", [False, True])
def test_a_classifier(tmp_path, in_model):
    labels = np.arange(48) % 3
    images = noise(48, 10, 10, 3) // 2 + 127 * np.eye(3, dtype="uint8")[labels, None, None]
    ka.write_tfrecords((images, labels), tmp_path / "set", progress=False)
    source = ka.TFRecordSource(tmp_path)
    augment = ka.recipes.cifar_distorted(8, value_range=(0, 255))
    head = [layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")]
    model = keras.Sequential([augment, *head] if in_model else head)
    model.compile(
        keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    pipeline = None if in_model else augment
    model.fit(source.dataset(5, pipeline, training=True), epochs=2, verbose=0, shuffle=False)
    assert int(model.optimizer.iterations) == 20
    assert model.evaluate(source.dataset(20, pipeline, training=False), verbose=0)[1] == 1


@pytest.mark.slow
def test_mixed_labels(tmp_path):
    labels = np.arange(8)
    images = np.broadcast_to(labels[:, None, None, None], (8, 20, 30, 1)).astype("uint8")
    ka.write_tfrecords((images, labels), tmp_path / "set", progress=False)
    mix = ka.OneOf([ka.MixUp(num_classes=8), ka.CutMix(num_classes=8)])
    dataset = ka.TFRecordSource(tmp_path).dataset(8, mix, training=True, repeat=True)
    mixed, weights = next(dataset.as_numpy_iterator())
    close(mixed.mean((1, 2, 3)), weights @ labels)
    model = keras.Sequential([layers.Flatten(), layers.Dense(8, "softmax")])
    model.compile("adam", "categorical_crossentropy")
    assert np.isfinite(model.train_on_batch(mixed, weights))
