"""What an accelerator would get on TensorFlow, checked without one."""

import re

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import keras_augment as ka
from keras_augment import switches
from tests.device.batches import targets_for
from tests.helpers import close, long_except, noise, python
from tests.layers.examples import CLASSES, REPRESENTATIVES, make

UNSOUND = {"while", "opt-barrier", "custom-call", "infeed", "outfeed", "send", "recv"}


def large_batch(name):
    batch = {"images": noise(32, 256, 256, 3), **targets_for(name, 32, 256, 256)}
    # Labels are int64, as a source gives them. TensorFlow keeps any int32 on the host.
    return keras.tree.map_structure(
        lambda x: tf.constant(x, "int64" if x.dtype == "int32" else None), batch
    )


def compiled_operations(name):
    layer = make(name)
    function = tf.function(lambda x: layer(x, training=True), jit_compile=True, autograph=False)
    text = function.experimental_get_compiler_ir(large_batch(name))("hlo")
    return set(re.findall(r" ([a-z-]+)\(", text))


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", long_except(CLASSES, [*REPRESENTATIVES[:5], "RandomJPEG"]))
def test_training_has_no_host_transfer_loop_or_cpu_tuning(name, as_on_an_accelerator):
    """In CI, `test_jax.py` tries every layer, since JAX traces them sooner."""
    assert not compiled_operations(name) & UNSOUND


@pytest.mark.oldest
def test_the_same_on_a_cpu_is_tuned():
    assert {"while", "opt-barrier", "gather"} <= compiled_operations("RandomRotation")


WHERE = """
import tensorflow as tf
from keras_augment.backend import library_for

def tuned():
    found.append(library_for(None).placed(tf.zeros(1)).tuned)

found = []
for device in ("/device:XLA_CPU:0", "/device:CPU:0"):
    def within():
        with tf.device(device):
            tuned()

    with tf.device(device):
        tuned()
        tf.function(tuned, autograph=False).get_concrete_function()
    tf.function(within, autograph=False).get_concrete_function()
print(found)
"""


@pytest.mark.slow
def test_tuning_follows_the_device_of_the_call():
    """An XLA device stands in for a GPU that the machine also has."""
    printed = python("-c", WHERE, TF_XLA_FLAGS="--tf_xla_enable_xla_devices")
    assert printed.strip() == str([False] * 3 + [True] * 3)


def stays_on_a_gpu(operation):
    """Whether TensorFlow has a GPU kernel for it, whose result lies in the GPU's memory."""
    results = {argument.name for argument in operation.op_def.output_arg}

    def fits(constraint):
        allowed = constraint.allowed_values.list.type
        return operation.get_attr(constraint.name).as_datatype_enum in allowed

    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(map(fits, kernel.constraint))
        and not results & set(kernel.host_memory_arg)
        for kernel in kernels.get_registered_kernels_for_op(operation.type).kernel
    )


def on_the_host(function, batch):
    """The operations that would run there, but for those on sizes and on constants alone."""
    graph = tf.function(function, autograph=False).get_concrete_function(batch).graph
    needed, waiting = set(), [output.op for output in graph.outputs]
    while waiting:
        needed.add(operation := waiting.pop())
        waiting += {tensor.op for tensor in operation.inputs} - needed
    return {
        f"{operation.type} {operation.outputs[0].dtype.name}"
        for operation in needed
        if operation.type not in ("Placeholder", "Identity", "Const") and operation.outputs
        if (operation.outputs[0].shape.num_elements() or 0) >= 32 and not stays_on_a_gpu(operation)
    }


INFERENCE = {name: lambda name=name: make(name) for name in CLASSES} | {
    "imagenet": lambda: ka.recipes.imagenet(64),
    "area": lambda: ka.Resize(64, 64, interpolation="area"),
    "nearest": lambda: ka.Resize(64, 64, interpolation="nearest", output_dtype="input"),
}


@pytest.mark.slow(quick_cases=1)
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build lists no GPU kernels")
@pytest.mark.parametrize("name", INFERENCE)
def test_uncompiled_inference_stays_on_a_gpu(name):
    layer, batch = INFERENCE[name](), large_batch(name)
    assert on_the_host(lambda x: layer(x, training=False), batch) == set()
    assert on_the_host(lambda x: tf.gather(x, [0]), batch["images"]) == {"GatherV2 uint8"}


def test_one_switch_turns_our_compilation_off(monkeypatch, without_kernel):
    def compilations():
        augment, images = make("RandomRotation"), noise(2, 5, 6, 3)
        mapped = tf.data.Dataset.from_tensors(images).map(lambda x: augment(x, key=1))
        close(augment(images, key=1), next(mapped.as_numpy_iterator()))
        return len(augment._program._compiler._compiled)

    assert compilations()
    monkeypatch.setenv(switches.XLA, "0")
    assert not compilations()
    monkeypatch.setenv(switches.XLA, "off")
    with pytest.raises(ValueError, match="KERAS_AUGMENT_XLA must be 0 or 1"):
        compilations()
