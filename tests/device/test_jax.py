"""What an accelerator would get on JAX, checked without one."""

import json
import re

import keras
import numpy as np
import pytest

import keras_augment as ka
from keras_augment.backend import library_for
from tests.device.batches import targets_for
from tests.helpers import BACKEND, python
from tests.layers.examples import CLASSES, MIXING, NEED_TARGETS, REPRESENTATIVES, make

pytestmark = [pytest.mark.every_backend, pytest.mark.skipif(BACKEND != "jax", reason="about JAX")]
jax = pytest.importorskip("jax")


# One of each family, and each layer that has tables or a search of its own.
OWN_WAYS = "RandomCLAHE", "RandomElastic", "RandomGaussianNoise", "RandomJPEG", "RandomOrder"
SHARDED_IN_CI = sorted({*REPRESENTATIVES, *NEED_TARGETS, *OWN_WAYS})


@pytest.mark.slow
@pytest.mark.parametrize("names", [SHARDED_IN_CI, pytest.param(CLASSES, marks=pytest.mark.long)])
def test_a_sharded_batch_needs_no_collective_unless_images_are_mixed(names):
    printed = python(
        "-m", "tests.device.sharding", *names, tensorflow=False, JAX_NUM_CPU_DEVICES="8"
    )
    found = json.loads(printed.splitlines()[-1])
    assert len(found) == len(names) + 1
    assert {name for name, collectives in found.items() if collectives} == MIXING


def train_step_operations(name, platform):
    """Of a whole step on large images, with a loss that reads every target."""

    class Network(keras.Model):
        def build(self, shape):
            self.gain = self.add_weight((), "ones")

        def call(self, images):
            return keras.tree.map_structure(lambda view: view * self.gain, images)

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return sum(array.mean() for array in keras.tree.flatten([y, y_pred]))

    network, y = Network(), targets_for(name, 32, 256, 256)
    network.build(None)
    model = ka.AugmentedModel(network, make(name), y=list(y))
    model.compile("sgd")
    model.optimizer.build(model.trainable_variables)
    getattr(model, "_record_training_state_sharding_spec", list)()  # as Keras 3.10's `fit` does
    kinds = "trainable_variables", "non_trainable_variables", "metrics_variables"
    state = [[variable.value for variable in getattr(model, kind)] for kind in kinds]
    state.insert(2, [variable.value for variable in model.optimizer.variables])
    data = jax.ShapeDtypeStruct((32, 256, 256, 3), "uint8"), y
    text = (
        jax.jit(model.train_step).trace(state, data).lower(lowering_platforms=(platform,)).as_text()
    )
    assert "32x256x256x3xui8" in text
    return set(re.findall(r"stablehlo\.(\w+)", text))


UNSOUND = {"while", "optimization_barrier", "custom_call", "infeed", "outfeed", "send", "recv"}


@pytest.mark.slow(quick_cases=1)
@pytest.mark.skipif(
    jax.__version_info__ < (0, 7), reason="it lowers the CPU's branch too, for XLA to remove"
)
@pytest.mark.parametrize("name", CLASSES)
def test_a_train_step_for_cuda_has_no_host_transfer_loop_or_cpu_tuning(name):
    assert not train_step_operations(name, "cuda") & UNSOUND


def test_the_same_step_for_a_cpu_is_tuned():
    assert {"while", "optimization_barrier"} <= train_step_operations("RandomRotation", "cpu")


def test_a_call_on_the_cpu_is_tuned_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    library, cpu = library_for(None), jax.devices("cpu")[0]
    assert library.placed(jax.device_put(np.zeros(1), cpu)).tuned
    assert not library.placed(jax.numpy.zeros(1)).tuned
    with jax.default_device(cpu):
        assert library.placed(jax.numpy.zeros(1)).tuned


@pytest.mark.long
def test_a_policy_moves_under_half_the_bytes_of_its_operations_one_by_one():
    from benchmarks.lowering import costs
    from keras_augment.layers.operations import ALL

    def accessed(**options):
        return costs("", ka.TrivialAugment(**options), (8, 64, 64, 3))["accessed"]

    assert accessed() < sum(accessed(operations=[name]) for name in ALL) / 2
