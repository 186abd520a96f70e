"""Models learn from TFRecords, and never from targets that their layers leave behind."""

from contextlib import nullcontext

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


IMAGES = np.float32(noise(4, 8, 12, 3))


class Subclassed(keras.Model):
    def __init__(self, augment):
        super().__init__()
        self.augment, self.head = augment, layers.Dense(1)

    def call(self, images):
        return self.head(self.augment(images))


@pytest.mark.oldest
@pytest.mark.every_backend
@pytest.mark.parametrize(
    "make", [lambda augment: keras.Sequential([augment, layers.Dense(1)]), Subclassed]
)
def test_masks_that_would_stay_behind_are_refused(make, without_xla):
    model, masks = make(ka.RandomFlip()), IMAGES[..., :1]
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"'y' of shape .*8, 12, 1.*ka\.AugmentedModel"):
        model.fit(IMAGES, masks, verbose=0)


class Stop(Exception):
    """Ends a train step once the model has been called."""


def step(augment, y, loss="mse"):
    """Calls the layer in a train step, which has no need to be compiled or to go on."""

    class Probe(keras.Model):
        def call(self, images, training=None):
            if training:
                raise Stop(augment(images))
            return images

    model = Probe()
    model.compile("sgd", loss)
    with pytest.raises(Stop):
        model.train_step((keras.ops.convert_to_tensor(IMAGES), y))


@pytest.mark.parametrize(
    ("augment", "y"),
    [
        (ka.RandomFlip, np.zeros((4, 8, 12))),
        (ka.RandomFlip, np.zeros((4, 4, 6, 1))),
        (ka.RandomFlip, np.zeros((4, 3, 5, 21))),
        (ka.RandomFlip, [np.zeros(4), np.zeros((4, 16, 24))]),
        (ka.RandomFlip, {"boxes": np.zeros((4, 4)), "labels": np.zeros(4)}),
        (ka.RandomFlip, np.zeros((4, 17, 2))),
        (lambda: ka.RandomCrop(5, 7), np.zeros((4, 5, 7))),
        (lambda: ka.OneOf([ka.CenterCrop(8, 8), ka.Resize(8, 8)]), np.zeros((4, 8, 8))),
    ],
)
def test_what_counts_as_a_target_on_the_images(augment, y, uncompiled):
    with pytest.raises(ValueError, match="AugmentedModel"):
        step(augment(), y)


def test_other_targets_and_other_layers_pass(uncompiled):
    for shape in ((4,), (4, 4), (4, 1, 1, 10), (4, 5, 10)):
        step(ka.RandomFlip(), np.zeros(shape))
    step(ka.RandomFlip(), np.zeros((4, 5, 3)), "categorical_crossentropy")
    for augment in (
        ka.RandomInvert(value_range=(0, 255)),
        ka.Resize(4, 6),
        ka.RandomFlip(p=0),
        ka.RandomFlip(targets={"y": "unchanged"}),
    ):
        step(augment, IMAGES)


@pytest.mark.parametrize(
    ("shape", "is_grid"),
    [((12, 12, 1), True), ((8, 8), True), ((256,), True), ((256, 3), True), ((20, 37), False)],
)
def test_a_grid_is_known_when_it_is_cropped_scaled_or_flattened(shape, is_grid, in_worker):
    inputs = {"images": np.zeros((2, 16, 16, 3), "uint8"), "own": np.zeros((2, *shape))}
    with pytest.raises(ValueError, match="'own' would stay") if is_grid else nullcontext():
        assert ka.RandomFlip()(inputs)["own"] is inputs["own"]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the step is TensorFlow's")
def test_a_model_augments_in_the_train_step_of_another():
    class Adversarial(keras.Model):
        def train_step(this, images):
            return {"change": keras.ops.mean(keras.ops.abs(this.inner(images) - images))}

    class Inner(keras.Model):
        def call(this, images):
            return this.flip(images)

    model, inner = Adversarial(), Inner()
    model.inner, inner.flip, model.built = inner, ka.RandomFlip(p=1), True
    model.compile()
    assert model.fit(np.float32(IMAGES), verbose=0).history["change"][0] > 0


@pytest.mark.every_backend
def test_a_trainer_checks_the_values_of_arrays_before_it_compiles_anything():
    network = keras.Sequential([layers.Dense(1)])
    for images, stated, message in ((255, 1, "far outside"), (1, 255, "reach only 1")):
        model = ka.AugmentedModel(network, ka.RandomBrightness(shift=0.1, value_range=(0, stated)))
        model.compile("sgd", "mse")
        with pytest.raises(ValueError, match=message):
            model.fit(np.random.default_rng(0).uniform(0, images, (2, 8, 8, 3)), np.zeros(2))


@pytest.mark.every_backend
@pytest.mark.skipif(keras.backend.backend() != "torch", reason="it is torch's method")
def test_a_torch_module_that_holds_a_layer_moves_to_a_device():
    import torch

    module = torch.nn.Sequential(ka.RandomFlip(p=1)).to("cpu")
    assert module(torch.arange(2.0).reshape(1, 1, 2, 1)).flatten().tolist() == [1, 0]
