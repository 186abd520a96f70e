"""A `p` or a `magnitude` that follows a schedule or a variable draws as that number would."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment import switches
from tests.data.files import pack
from tests.helpers import BACKEND, close, equal, numpy, run, smooth
from tests.layers.examples import WITH_P, fitting, make, needed_targets
from tests.routes import on_numpy

IMAGES = smooth(12, 16, 20)
WHITE = np.full((64, 2, 2, 1), 255, "uint8")
every_backend = pytest.mark.every_backend


@pytest.mark.parametrize("name", WITH_P)
def test_every_layers_p_may_vary(name, in_worker):
    inputs = {"images": fitting(name, IMAGES), **needed_targets(name, (12,), 16, 20)}
    strength = ka.Strength(0.9)
    layer = make(name, p=strength)
    strength.assign(0.4)
    equal(run(layer, inputs), run(make(name, p=0.4), inputs))


@every_backend
@pytest.mark.parametrize("native", [True, False])
def test_a_schedule_is_straight_between_its_points_and_compiles_once(native, monkeypatch):
    def policy(magnitude, p):
        return ka.RandAugment(magnitude=magnitude, operations=["brightness"], p=p)

    monkeypatch.setenv(switches.NATIVE, str(int(native)))
    schedule = ka.Schedule({10: 0.25, 14: 0.75, 15: 0.3})
    layer = policy(schedule, schedule)
    # Enough calls for the kernel to change to a formula.
    values = {0: 0.25, 10: 0.25, 11: 0.375, 12: 0.5, 14: 0.75, 15: 0.3, 10**9: 0.3}
    outputs = [run(layer, IMAGES, step=step) for step in [*values] * 2]
    with on_numpy():
        close(outputs, [run(policy(value, value), IMAGES) for value in values.values()] * 2)
    assert len(layer._program._compiler._compiled) == (not native and BACKEND != "torch")


class Probe(keras.Model):
    """Its loss is the share of white images that were inverted. It counts its traces."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.traces = layer, set()
        self.unused = self.add_weight(shape=(), initializer="zeros")

    def call(self, images, training=None):
        self.traces.add(object())
        return 1 - keras.ops.mean(self.layer(images, training=training), (1, 2)) / 255 + self.unused

    def shares(self, epochs, callbacks=()):
        self.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=BACKEND != "torch")
        options = {"epochs": epochs, "batch_size": 64, "callbacks": list(callbacks), "verbose": 0}
        return np.round(self.fit(WHITE, np.zeros((64, 1)), **options).history["loss"], 4).tolist()


@pytest.mark.oldest
@every_backend
def test_a_model_counts_the_steps_of_a_schedule():
    shares = Probe(ka.RandomInvert(p=ka.Schedule({1: 0, 3: 1}))).shares(5)
    assert shares[:2] == [0, 0] and 0.3 < shares[2] < 0.7 and shares[3:] == [1, 1]


@pytest.mark.oldest
@every_backend
@pytest.mark.parametrize("moment", ["on_train_batch_end", "on_epoch_end"])
def test_a_callback_sets_a_strength_with_no_new_trace(moment):
    strength, values, traces = ka.Strength(0), iter([1, 0, 1, 1]), []
    model = Probe(ka.Pipeline([ka.RandomFlip(p=strength), ka.RandomInvert(p=strength)]))

    def assign(*_, **__):
        strength.assign(next(values))
        traces.append(len(model.traces))

    assert model.shares(4, [keras.callbacks.LambdaCallback(**{moment: assign})]) == [0, 1, 0, 1]
    assert BACKEND == "torch" or len(set(traces)) == 1
    assert not model.layer.weights


@pytest.mark.oldest
@every_backend
def test_saving_keeps_the_value_the_sharing_and_the_step(tmp_path, many_shapes):
    def network(strength):
        layers = [ka.RandomFlip(p=strength), ka.RandomInvert(p=strength)]
        layers.append(ka.RandomGrayscale(p=ka.Schedule({0: 0, 1: 1})))
        return keras.Sequential([keras.Input((16, 20, 3), dtype="uint8"), ka.Pipeline(layers)])

    model = network(strength := ka.Strength(0.1))
    strength.assign(0.6)
    model(IMAGES, training=True)
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    loaded, restored = keras.saving.load_model(tmp_path / "a.keras"), network(ka.Strength(0))
    restored.load_weights(tmp_path / "a.weights.h5")
    copy, right = pickle.loads(pickle.dumps(model.layers[0])), numpy(model(IMAGES, training=True))
    for other in (loaded, restored, copy):
        close(other(IMAGES, training=True), right)
    for augment in (loaded.layers[0], copy, ka.Pipeline.from_config(copy.get_config())):
        flip, invert, _ = augment.layers
        assert flip.p is invert.p is not strength and flip.p.value == 0.6


@pytest.mark.oldest
def test_a_clone_follows_the_same_strength(uncompiled):
    strength = ka.Strength(0)
    layers = [ka.RandomFlip(p=strength), ka.Pipeline([ka.RandomInvert(p=strength)])]
    model = keras.Sequential([keras.Input((2, 2, 1), dtype="uint8"), layers[1], layers[0]])
    clone = keras.models.clone_model(model)
    assert clone.layers[1].p is strength
    equal(clone(WHITE, training=True), WHITE)
    strength.assign(1)
    equal(clone(WHITE, training=True), 0 * WHITE)


@pytest.mark.slow
@every_backend
@pytest.mark.skipif(BACKEND != "torch", reason="of torch")
def test_torch_compiles_one_graph_for_all_values():
    import torch

    from tests.device.test_torch import Graphs

    strength, graphs = ka.Strength(0), Graphs()
    layers = [ka.RandomInvert(p=strength), ka.RandomInvert(p=ka.Schedule({1: 0, 2: 1}))]
    compiled = torch.compile(ka.Pipeline(layers), fullgraph=True, backend=graphs)
    means = []
    for value in (0, 1, 1, 0):
        strength.assign(value)
        means.append(float(compiled(torch.from_numpy(WHITE)).mean()))
    assert means == [255, 0, 255, 0] and len(graphs) == 1


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [False, True])
def test_a_dataset_follows_its_own_steps_and_resumes(mixed, tmp_path):
    images = [np.full((4 + n * mixed, 4, 1), 255, "uint8") for n in range(5)]
    source = pack(images, tmp_path / "set", encoding="raw")

    def brightness(count, **options):
        first, second = ka.Schedule({3: 1, 4: 0}), ka.Schedule({1: 1, 2: 0})
        layers = [ka.RandomInvert(p=first), ka.RandomCrop(2, 2), ka.RandomInvert(p=second)]
        dataset = source.dataset(
            2, ka.Pipeline(layers), training=True, seed=1, repeat=True, **options
        )
        return [batch.mean() / 255 for batch in dataset.take(count).as_numpy_iterator()]

    # An epoch has three steps, so the first schedule ends within the second epoch.
    assert brightness(7) == [1, 1, 0, 0, 1, 1, 1]
    assert brightness(4, start_step=2) == [0, 0, 1, 1]


@pytest.mark.slow
@every_backend
def test_a_dataset_reads_a_strength_as_it_runs(tmp_path):
    strength = ka.Strength(0)
    layer, source = ka.RandomInvert(p=strength), pack((WHITE, np.arange(64) % 2), tmp_path / "set")
    datasets = [source.dataset(64, layer, training=True, y=None)]
    datasets.append(tf.data.Dataset.from_tensors(WHITE).map(layer))
    for value in (0, 1, 0):
        strength.assign(value)
        assert [next(d.as_numpy_iterator()).mean() for d in datasets] == [255 * (1 - value)] * 2


@every_backend
def test_a_step_that_cannot_be_known_is_asked_for(tmp_path):
    layer, own = ka.RandomInvert(p=ka.Schedule({0: 0, 1: 1})), tf.data.Dataset.from_tensors(WHITE)
    for call in (lambda: layer(WHITE, key=1), lambda: own.map(layer)):
        with pytest.raises(ValueError, match="Pass `step=`"):
            call()
    with pytest.raises(ValueError, match="Pass repeat=True"):
        pack((WHITE, np.arange(64) % 2), tmp_path / "set").dataset(8, layer, training=True)
    equal(run(layer, WHITE, training=False), WHITE)
    counted = own.repeat(2).enumerate().map(lambda step, images: layer(images, step=step))
    assert [batch.mean() for batch in counted.as_numpy_iterator()] == [255, 0]


@every_backend
@pytest.mark.skipif(BACKEND != "jax", reason="of JAX")
def test_a_strength_is_not_frozen_into_a_callers_jit():
    import jax

    layer = ka.RandomInvert(p=ka.Strength(0))
    with pytest.raises(ValueError, match="would keep its first value"):
        jax.jit(lambda images: layer(images, key=0))(WHITE)


@pytest.mark.parametrize(
    ("make_it", "message"),
    [
        (lambda: ka.Schedule({0: 2}), "values from 0 to 1"),
        (lambda: ka.Schedule({0.5: 1}), "whole steps"),
        (lambda: ka.Strength(0).assign(1.5), "from 0 to 1"),
        (lambda: ka.RandomFlip(p=keras.Variable(0.5)), "a ka.Strength or a ka.Schedule"),
        (lambda: ka.RandAugment(magnitude=lambda step: 1), "a ka.Strength or a ka.Schedule"),
        (lambda: ka.Resize(4, 4, p=ka.Strength(1)), "is deterministic"),
    ],
)
def test_bad_strengths_are_refused(make_it, message):
    with pytest.raises(ValueError, match=message):
        make_it()


@every_backend
@pytest.mark.skipif(BACKEND != "jax", reason="of JAX")
def test_a_value_that_fit_would_undo_is_refused():
    strength, errors = ka.Strength(0), []

    def from_another_thread(*_, **__):
        with ThreadPoolExecutor(1) as pool:
            errors.append(pool.submit(strength.assign, 1).exception())

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=from_another_thread)
    Probe(ka.RandomInvert(p=strength)).shares(1, [callback])
    assert "another thread" in str(errors[0]) and strength.value == 0
