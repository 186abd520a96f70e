"""All the layers side by side, saved and exported as one model and mapped over one dataset."""

import functools

import keras
import pytest
import tensorflow as tf

from tests.helpers import BACKEND, close, equal, needs_open_sizes_in_onnx, numpy, smooth
from tests.layers.examples import CLASSES, REPRESENTATIVES, fitting, make, needed_targets, pixels
from tests.layers.expected import IMAGES, ROUNDING, batch, expected, floats
from tests.routes import on_numpy

pytestmark = pytest.mark.slow


def model_of(names):
    """A model with a branch for each layer, and its inputs. A SavedModel needs flat lists."""
    given = [floats(batch(name, IMAGES)) for name in names]
    inputs = keras.tree.map_structure(lambda x: keras.Input(x.shape[1:]), given)
    outputs = [make(name)(x) for name, x in zip(names, inputs, strict=True)]
    return keras.Model(*map(keras.tree.flatten, (inputs, outputs))), keras.tree.flatten(given)


def check_resting(names, outputs):
    right = [expected(name, training=False) for name in names]
    found = keras.tree.pack_sequence_as(right, list(outputs))
    close(*(dict(zip(names, each, strict=True)) for each in (found, right)), ROUNDING)


@pytest.mark.every_backend
def test_a_saved_model_goes_on_with_the_same_draws(tmp_path, many_shapes):
    # Saving is the same on every backend, and torch runs the layers soonest.
    names = list(CLASSES) if BACKEND == "torch" else REPRESENTATIVES[:3]
    model, inputs = model_of(names)
    check_resting(names, model(inputs))
    model(inputs, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    equal(loaded(inputs, training=True), model(inputs, training=True))


@pytest.mark.every_backend
def test_an_export_is_deterministic(tmp_path):
    model, inputs = model_of(CLASSES)
    if BACKEND == "torch":
        import torch

        tensors = [torch.from_numpy(x) for x in inputs]
        serve = functools.partial(
            torch.export.export(model, (tensors,), strict=False).module(), tensors
        )
    else:
        model.export(tmp_path / "served", verbose=False)
        served = tf.saved_model.load(tmp_path / "served")
        serve = functools.partial(served.serve, inputs)
    first = numpy(serve())
    check_resting(CLASSES, first)
    equal(serve(), first)


@pytest.mark.every_backend
@pytest.mark.skipif(BACKEND != "torch", reason="the other backends export through TensorFlow")
@pytest.mark.filterwarnings("ignore")
@needs_open_sizes_in_onnx
def test_an_onnx_export_takes_any_batch_and_size(tmp_path):
    import onnxruntime

    inputs, given = keras.Input((None, None, 3)), floats(IMAGES)
    taken = dict.fromkeys(CLASSES, inputs) | {"RandomTranspose": inputs[:, :16, :16]}
    model = keras.Model(inputs, [pixels(make(n)(x, training=False)) for n, x in taken.items()])
    model(given)
    signature = [keras.InputSpec("float32", inputs.shape)]
    model.export(tmp_path / "a.onnx", "onnx", verbose=False, input_signature=signature)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    outputs = session.run(None, {session.get_inputs()[0].name: given})
    right = {name: pixels(expected(name, training=False)) for name in CLASSES}
    close(dict(zip(CLASSES, outputs, strict=True)), right, ROUNDING)


def without_sizes(path, array):
    """The spec of an array, less its batch size, and less its height and width if it has those."""
    sides = {"images": (1, 2), "instance_masks": (2, 3)}.get(path[-1], ())
    shape = [None if axis in (0, *sides) else side for axis, side in enumerate(array.shape)]
    return tf.TensorSpec(shape, array.dtype)


def test_a_dataset_need_not_know_the_batch_size_or_the_sides():
    """The kernel runs the native layers, and the others run uncompiled."""
    layers = {name: make(name) for name in CLASSES}
    batches = [
        {
            n: {"images": fitting(n, smooth(count, *size)), **needed_targets(n, (count,), *size)}
            for n in layers
        }
        for count, size in ((3, (11, 19)), (2, (30, 8)))
    ]
    specs = [without_sizes(*each) for each in keras.tree.flatten_with_path(batches[0])]
    spec = keras.tree.pack_sequence_as(batches[0], specs)

    @tf.autograph.experimental.do_not_convert
    def augmented(inputs):
        return {name: layer(inputs[name], key=2) for name, layer in layers.items()}

    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=spec)
    found = list(dataset.map(augmented).as_numpy_iterator())
    with on_numpy():
        close(found, [numpy(augmented(inputs)) for inputs in batches], ROUNDING)
