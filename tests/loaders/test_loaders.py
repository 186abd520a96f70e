"""A pipeline as the transform of a torch DataLoader, of Grain and of a Keras PyDataset."""

import copy
import json
import multiprocessing
import pickle
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from PIL import Image

import keras_augment as ka
from keras_augment.backend import processes
from tests.helpers import BACKEND, ROOT, close, equal, noise, numpy, python, run
from tests.loaders.feeding import BLACK, COUNT, make
from tests.routes import on_numpy

pytestmark = pytest.mark.every_backend


def fed(*arguments):
    """For each loader: (epochs, images, 3). Checks the draws."""
    printed = python("-m", "tests.loaders.feeding", *arguments, cwd=ROOT, timeout=200)
    runs = np.array(json.loads(printed.splitlines()[-1]))
    augment = make()
    with on_numpy():
        keyed = np.array([run(augment, BLACK, key).ravel()[0] for key in range(COUNT)])
    for epochs in runs:
        assert len(set(epochs[..., 0].flat)) == len(epochs) * COUNT
        close(epochs[..., 1], np.stack([keyed] * len(epochs)), 0.01)
    return runs


@pytest.mark.slow
def test_forked_workers_draw_apart_and_a_seeded_data_loader_repeats():
    pytest.importorskip("torch")
    first, second, *_ = fed("torch,torch,persistent,keras,executor", "fork", "warm")
    equal(first, second)


# Starting a worker takes seconds, so each loader is spawned under one backend. The forked ones
# above show that a DataLoader's epochs differ.
SPAWNED = {
    "tensorflow": [pytest.param("keras", ["pickled"], marks=pytest.mark.long)],
    "jax": [("grain", ["at-import"]), ("executor", ["at-import"])],
    "torch": [("torch", ["at-import", "one-epoch"])],
}


@pytest.mark.slow
@pytest.mark.parametrize(("loader", "options"), SPAWNED[BACKEND])
def test_spawned_workers_draw_apart_and_never_start_the_backend(loader, options):
    assert not fed(loader, "spawn", *options)[..., 2].any()


@pytest.mark.long
@pytest.mark.skipif(BACKEND != "torch", reason="one backend is enough")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_strength_reaches_a_data_loaders_persistent_workers(method, tmp_path):
    printed = python("-m", "tests.loaders.steering", method, cwd=ROOT, TMPDIR=str(tmp_path))
    assert json.loads(printed.splitlines()[-1]) == [[0, 0], [255, 0], [0, 255]]
    assert not list(tmp_path.glob("keras-augment-*"))


def in_fork(job, name=None):
    """Starts a daemon, and gives a function that has it run `job` and returns the result."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def serve():
        while theirs.recv():
            theirs.send(job())

    context.Process(target=serve, name=name, daemon=True).start()

    def ask(last=False):
        ours.send(True)
        result = ours.recv()
        if last:
            ours.send(False)
        return result

    return ask


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_strength_reaches_a_running_worker_but_not_a_lone_process():
    strength = ka.Strength(0)
    layer, other = ka.RandomInvert(p=strength), copy.deepcopy(strength)
    worker = in_fork(lambda: (float(np.asarray(layer(BLACK)).max()), other.value), "Keras_worker_0")
    lone = in_fork(lambda: strength.value)
    assert worker() == (0, 0)
    strength.assign(1)
    assert worker(last=True) == (255, 0) and lone(last=True) == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_lone_daemon_is_no_worker_but_a_member_of_a_pool_is(monkeypatch):
    monkeypatch.setitem(sys.modules, "grain", sys.modules.get("grain", types.ModuleType("grain")))
    seeds = make()._seeds
    assert in_fork(seeds.is_in_worker)(last=True) is False
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(seeds.is_in_worker)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "jax", reason="the example is for JAX")
@pytest.mark.skipif(keras.__version__.startswith("3.10."), reason="its `fit` does not know Grain")
def test_the_manuals_grain_example_draws_afresh_in_each_epoch_of_fit():
    page = (ROOT / "docs/loaders.md").read_text()
    names, keys = {}, []
    exec(re.findall(r"```python jax\n(.*?)```", page, re.S)[-1], names)
    augment = names["augment"]
    names["augment"] = lambda image, key: augment(image + np.uint8(key % 251), key=key)

    class Recorder(keras.Model):
        def train_step(self, state, data):
            keys.append(numpy(data[0])[:, 0, 0, 0].round().tolist())
            return {}, state

        def call(self, images):
            return images

    model = Recorder()
    model.compile(run_eagerly=True)
    model.fit(names["batches"], steps_per_epoch=names["steps"], epochs=3, shuffle=False, verbose=0)
    epochs = np.reshape(keys, (3, 16))
    assert len({tuple(sorted(epoch)) for epoch in epochs}) == 3


def test_threads_share_the_draws_of_one_process():
    def draw(layer):
        return float(numpy(layer(BLACK[:1, :1]))[0, 0, 0])

    shared, alone = (ka.RandomBrightness(shift=(0, 1), seed=1) for _ in range(2))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            draws = list(pool.map(draw, [shared] * 200))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(draws) == sorted(map(draw, [alone] * 200)) and len(set(draws)) == 200


@pytest.mark.oldest
def test_a_copy_goes_on_from_where_the_original_is():
    layers = [ka.RandomBrightness(shift=(0, 1), name="light")]
    augment = ka.Pipeline(layers, name="mine", dtype="mixed_float16")
    augment(BLACK)
    copies = [pickle.loads(pickle.dumps(augment)), copy.deepcopy(augment), copy.copy(augment)]
    expected = numpy(augment(BLACK))
    for other in copies:
        equal(other(BLACK), expected)
        assert json.dumps(other.layers[0].get_config()) == json.dumps(layers[0].get_config())
        assert (other.name, other.compute_dtype) == ("mine", "float16")


class Gain(ka.ColorLayer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.gain = self.add_weight((), "ones")

    def adjust(self, images, params, value_range):
        return images * self.gain


def test_a_copy_keeps_the_weights_of_a_users_layer():
    layer = Gain()
    layer.gain.assign(2)
    equal(copy.deepcopy(ka.Pipeline([layer])).get_weights(), [2])


def test_a_worker_takes_what_loaders_hold_and_gives_what_the_backend_would(in_worker):
    image, flip = noise(4, 6, 3), ka.RandomFlip(p=1)
    masks = np.int64(image[..., 0])
    output = flip({"images": Image.fromarray(image), "segmentation_masks": masks, "name": "a"})
    assert output.pop("name") == "a"
    if BACKEND != "jax":
        output = {name: array.numpy() for name, array in output.items()}
    assert [type(array) for array in output.values()] == [np.ndarray] * 2
    equal(output, {"images": image[:, ::-1], "segmentation_masks": masks[:, ::-1]})
    assert (output["images"].dtype, output["segmentation_masks"].dtype) == ("float32", "int64")
    lit = ka.RandomBrightness(shift=0.1)({"images": image, "segmentation_masks": masks})
    assert not np.shares_memory(np.asarray(lit["segmentation_masks"]), masks)
    back = ka.Pipeline([flip]).invert({"segmentation_masks": masks}, key=0, original_size=(4, 6))
    assert back["segmentation_masks"].tolist() == masks[:, ::-1].tolist()
    half = ka.RandomFlip(dtype="mixed_bfloat16")(image)
    assert keras.backend.standardize_dtype(half.dtype) == "bfloat16"


@pytest.mark.oldest
def test_a_model_that_is_trained_in_a_child_process_keeps_the_draws_of_its_seed(monkeypatch):
    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.augment = pickle.loads(saved)
            self.head = keras.layers.Dense(1, kernel_initializer="ones")

        def call(self, images, training=False):
            return self.head(self.augment(images, training=training))

    def losses():
        model, zeros = Network(), np.zeros((4, 1, 1, 1), "float32")
        model.compile(keras.optimizers.SGD(0.0), "mae")
        return model.fit(zeros, zeros, epochs=3, verbose=0).history["loss"]

    layer = ka.RandomBrightness(shift=(0, 1), value_range=(0, 1), seed=3)
    layer(BLACK / 255)
    saved = pickle.dumps(layer)
    expected, second = losses(), numpy(layer(BLACK / 255))
    monkeypatch.setattr("multiprocessing.parent_process", object)
    monkeypatch.setattr("os.getpid", lambda: -1)
    alone = numpy(pickle.loads(saved)(BLACK / 255))  # in a process that belongs to no pool
    monkeypatch.setattr(processes, "is_pool_worker", lambda: True)
    equal(alone, second)
    assert losses() == expected and len(set(expected)) == 3
