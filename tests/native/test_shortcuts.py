"""Calls that keep coming take a shortcut, which changes nothing but their speed."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment import switches
from keras_augment.engine.calls.shortcuts import Shortcuts
from tests.helpers import BACKEND, equal, noise, numpy

pytestmark = [pytest.mark.every_backend, pytest.mark.oldest]

IMAGE, CALLS = noise(9, 11, 3), 12


def augmentation(**options):
    keras.utils.set_random_seed(0)
    return ka.Pipeline([ka.RandomCrop(8, 8, padding=2), ka.RandomBrightness(shift=0.3)], **options)


def without_shortcuts(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Shortcuts, "__call__", lambda *_: None)
        return function()


@pytest.mark.parametrize(
    ("images", "options", "given"),
    [
        (IMAGE, {}, {}),
        (IMAGE[::-1, :, ::-1], {"seed": 3, "output_dtype": "uint8"}, {"training": True}),
        (np.uint16([IMAGE] * 3), {}, {"key": -(2**40)}),
        (IMAGE, {}, {"training": False}),
    ],
)
def test_it_gives_the_same_tensors(images, options, given, calls):
    def results():
        augment = augmentation(**options)
        outputs = [augment(images, **given) for _ in range(CALLS)]
        assert len({(type(output), output.dtype) for output in outputs}) == 1
        return numpy(outputs)

    found = results()
    assert len(calls) < CALLS  # which counts only the usual way
    equal(found, without_shortcuts(results))


def test_workers_take_it_too(in_worker, calls, monkeypatch):
    monkeypatch.setattr("keras_augment.backend.processes.loader_seed", lambda: 5)

    def results():
        augment = augmentation()
        return numpy([augment(IMAGE) for _ in range(CALLS)])

    found = results()
    assert len(calls) < CALLS
    equal(found, without_shortcuts(results))


@pytest.mark.slow
def test_the_count_goes_on_through_copies_variables_and_models(many_shapes):
    def results():
        augment, outputs = augmentation(), []

        def some_calls():
            outputs.extend(augment(IMAGE) for _ in range(CALLS))

        some_calls()
        outputs.append(pickle.loads(pickle.dumps(augment))(IMAGE))
        outputs.append(augment.variables[0].numpy().copy())
        some_calls()
        outputs.append(augment({"images": IMAGE})["images"])
        some_calls()
        head = keras.layers.Flatten(), keras.layers.Dense(1)
        model = keras.Sequential([keras.Input(IMAGE.shape, dtype="uint8"), augment, *head])
        model.compile("sgd", "mse")
        for _ in range(2):
            outputs.append(np.float32(model.train_on_batch(IMAGE[None], np.zeros((1, 1)))))
            some_calls()
        return numpy(outputs)

    equal(results(), without_shortcuts(results))


def test_it_is_not_taken_under_a_compiler_or_once_the_kernel_is_off(monkeypatch, many_shapes):
    augment = augmentation()
    for _ in range(CALLS):
        augment(IMAGE)
    if BACKEND == "tensorflow":
        compiled = tf.function(lambda: augment(IMAGE), autograph=False)
        assert len({compiled().numpy().tobytes() for _ in range(4)}) > 1
    elif BACKEND == "jax":
        import jax

        with pytest.raises(ValueError, match="Pass `key=`"):
            jax.jit(lambda: augment(IMAGE))()
    monkeypatch.setenv(switches.NATIVE, "0")
    monkeypatch.setattr("keras_augment.native.kernel.Routine.__call__", None)
    assert augment(IMAGE).shape == (8, 8, 3)


def test_a_variable_that_the_caller_holds_can_be_read_and_assigned():
    augment = augmentation()
    augment(IMAGE)
    counter = augment.variables[0]
    start = np.array(numpy(counter.value))
    first = [numpy(augment(IMAGE)) for _ in range(CALLS)]
    equal(numpy(counter.value), start + np.array([0, CALLS], start.dtype))
    counter.assign(start)
    equal([numpy(augment(IMAGE)) for _ in range(CALLS)], first)
