"""What every layer promises, on every backend."""

import functools
import json
import pickle
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import BACKEND, close, equal, numpy, run, smooth
from tests.layers.examples import (
    ARGUMENTS,
    CLASSES,
    EXPORTED,
    MIXING,
    NEED_RGB,
    NEED_TARGETS,
    RANDOM,
    WITH_P,
    make,
    needed_targets,
    pixels,
)

pytestmark = pytest.mark.every_backend

IMAGES = smooth(6, 16, 20)  # not square
ROUNDING = 0.02  # of 255


def batch(name, images):
    targets = needed_targets(name, images.shape[:-3], *IMAGES.shape[1:3])
    return {"images": images, **targets} if targets else images


@pytest.fixture(params=CLASSES)
def name(request):
    case(request.param)  # run here, before any test switches the kernel or XLA off
    return request.param


@functools.cache
def case(name):
    """One layer for all the checks, so that each shape is compiled once."""
    layer, inputs = make(name), batch(name, IMAGES)
    return SimpleNamespace(
        layer=layer,
        inputs=inputs,
        output=run(layer, inputs, 5),
        resting=run(layer, inputs, 5, training=False),
    )


def model_of(name, layer):
    inputs = keras.tree.map_structure(lambda x: keras.Input(x.shape[1:]), batch(name, IMAGES))
    return keras.Model(inputs, layer(inputs))


def floats(inputs):
    return keras.tree.map_structure(lambda x: x.astype("float32"), inputs)


def test_is_a_pure_function_of_input_and_key(name):
    c, copy = case(name), IMAGES.copy()
    c.layer(c.inputs)
    equal(run(c.layer, batch(name, copy), 5), c.output)
    equal(copy, IMAGES)
    assert not c.layer.weights
    assert pixels(c.output).dtype == "float32"
    assert c.layer.supports_jit


@pytest.mark.slow
def test_op_by_op_equals_compiled(name, request):
    c = case(name)
    request.getfixturevalue("uncompiled")
    close(run(make(name), c.inputs, 5), c.output, ROUNDING)


@pytest.mark.slow
def test_xla_equals_the_kernel(name, without_kernel):
    close(run(case(name).layer, case(name).inputs, 5), case(name).output, ROUNDING)


def test_a_pickled_copy_in_a_loaders_worker_gives_the_same(name, request):
    c = case(name)
    request.getfixturevalue("in_worker")
    layer = pickle.loads(pickle.dumps(c.layer))
    for inputs in (c.inputs, floats(c.inputs)):
        close(run(layer, inputs, 5), c.output, ROUNDING)
    close(run(layer, floats(c.inputs), training=False), c.resting, ROUNDING)
    assert not layer.built  # Keras's own call would have built it


@pytest.mark.slow
def test_float_input_under_the_callers_compiler_has_gradients(name):
    c, images = case(name), keras.ops.convert_to_tensor(IMAGES.astype("float32"))
    weights = np.random.default_rng(0).normal(size=pixels(c.output).shape).astype("float32")

    def loss(x):
        inputs = {**c.inputs, "images": x} if name in NEED_TARGETS else x
        output = pixels(c.layer(inputs, key=5))
        return keras.ops.sum(output * keras.ops.convert_to_tensor(weights)), output

    if BACKEND == "jax":
        import jax

        gradient, output = jax.jit(jax.grad(loss, has_aux=True))(images)
    elif BACKEND == "torch":
        value, output = loss(images.requires_grad_())
        value.backward()
        gradient = images.grad
        equal(images, IMAGES)
    else:

        @tf.function(jit_compile=True, autograph=False)
        def both(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                value, output = loss(x)
            return tf.convert_to_tensor(tape.gradient(value, x)), output

        gradient, output = both(images)
    close(output, pixels(c.output), ROUNDING)
    assert np.isfinite(numpy(gradient)).all()
    assert np.abs(numpy(gradient)).max() > 0


@pytest.mark.parametrize("name", RANDOM, indirect=True)
def test_each_image_key_and_call_draws_anew(name):
    layer = case(name).layer
    copies = batch(name, IMAGES if name in MIXING else IMAGES[[0] * 6])
    outputs = np.stack([pixels(run(layer, copies, key)) for key in range(4)])
    if name in MIXING:  # its inputs differ anyway, so compare the share that each keeps of itself
        shares = np.stack([run(layer, copies, key)["labels"].diagonal() for key in range(4)])
        assert np.ptp(shares, axis=1).min() > 0.01
    else:
        assert (outputs != outputs[:, :1]).any()
    assert (outputs != outputs[:1]).any()
    keyless = np.stack([pixels(numpy(layer(copies))) for _ in range(4)])
    assert (keyless != keyless[:1]).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_P, indirect=True)
def test_p_is_the_chance_per_image(name, quick):
    c = case(name)
    close(pixels(run(make(name, p=0), c.inputs)), pixels(c.resting), ROUNDING)

    many = batch(name, smooth(400, 16, 20))
    resting = pixels(run(c.layer, many, training=False))
    more = {"mode": "vertical"} if name == "RandomFlip" else {}
    always, sometimes = (pixels(run(make(name, p=p, **more), many)) for p in (1, 0.3))
    changes, changed = (np.abs(x - resting).max((1, 2, 3)) > ROUNDING for x in (always, sometimes))
    assert changed.sum() / changes.sum() == pytest.approx(0.3, abs=0.1)
    close(sometimes[changed], always[changed], ROUNDING)


def test_inference_is_deterministic(name):
    c = case(name)
    equal(run(c.layer, c.inputs, 6, training=False), c.resting)
    if name not in RANDOM:
        close(c.resting, c.output, ROUNDING)
    elif pixels(c.resting).shape == IMAGES.shape:
        equal(pixels(c.resting), IMAGES)


@pytest.mark.slow
def test_dataset_map_with_unknown_batch_size(name):
    c = case(name)
    dataset = tf.data.Dataset.from_tensor_slices(c.inputs).batch(6)
    mapped = dataset.map(tf.autograph.experimental.do_not_convert(lambda x: c.layer(x, key=5)))
    assert pixels(mapped.element_spec).shape.as_list() == [None, *pixels(c.output).shape[1:]]
    close(next(mapped.as_numpy_iterator()), c.output, ROUNDING)


@pytest.mark.slow
def test_single_image_and_empty_batch(name, quick):
    c = case(name)
    single = pixels(run(c.layer, batch(name, IMAGES[0]), 5))
    assert single.shape == pixels(c.output).shape[1:]
    if name not in MIXING:
        close(single, pixels(c.output)[0], ROUNDING)
    assert pixels(run(c.layer, batch(name, IMAGES[:0]))).shape == (0, *single.shape)


@pytest.mark.slow
def test_one_channel(name, quick):
    c, gray = case(name), batch(name, IMAGES[..., :1])
    if name in NEED_RGB:
        with pytest.raises(ValueError, match="needs RGB images, but its input has 1 channel"):
            c.layer(gray)
        return
    tripled = pixels(run(c.layer, batch(name, IMAGES[..., [0, 0, 0]]), 5))
    output = pixels(run(c.layer, gray, 5))
    assert output.shape == (*tripled.shape[:3], 1)
    if name not in ("RandomTint", "RandomGaussianNoise"):  # they draw for each channel
        close(output, tripled[..., :1], 0.05)


@pytest.mark.slow
def test_channels_first(name, quick):
    layer = make(name, data_format="channels_first")
    output = pixels(run(layer, batch(name, IMAGES.transpose(0, 3, 1, 2)), 5))
    close(output.transpose(0, 2, 3, 1), pixels(case(name).output), ROUNDING)


@pytest.mark.slow
def test_mixed_precision_and_flat_images(name, many_shapes):
    images = IMAGES.copy()
    images[:3] = np.array([0, 128, 255])[:, None, None, None]
    output = pixels(make(name, dtype="mixed_float16")(batch(name, images.astype("float16")), key=5))
    assert keras.backend.standardize_dtype(output.dtype) == "float16"
    assert np.isfinite(numpy(output)).all()
    expected = pixels(run(case(name).layer, batch(name, images), 5))
    np.testing.assert_allclose(numpy(output), expected, rtol=1e-3, atol=ROUNDING)


def test_config_survives_json(name):
    config = json.dumps(keras.saving.serialize_keras_object(case(name).layer))
    restored = keras.saving.deserialize_keras_object(json.loads(config))
    assert json.dumps(keras.saving.serialize_keras_object(restored)) == config


def test_an_argument_that_is_set_later_reaches_the_layer_and_its_config(name):
    layer = make(name)
    changes = {"value_range": (0.0, 300.0), "output_dtype": "float16"}
    if hasattr(layer, "layers"):  # which compiles its layers in at once
        with pytest.raises(AttributeError, match="compiled in"):
            layer.seed = 1
        return
    given = list(ARGUMENTS[name].items()) if name in EXPORTED else []
    for argument, value in [*given, *changes.items()]:
        setattr(layer, argument, value)
    assert layer.get_config() == make(name, **changes).get_config() | {"name": layer.name}
    assert (layer.value_range, layer.output_dtype) == ((0, 300), "float16")


@pytest.mark.slow
def test_saved_model_goes_on_with_the_same_draws(name, tmp_path, many_shapes):
    c = case(name)
    model, inputs = model_of(name, make(name)), floats(c.inputs)
    close(model(inputs), c.resting, ROUNDING)
    model(inputs, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    equal(loaded(inputs, training=True), model(inputs, training=True))


@pytest.mark.slow
def test_export_is_deterministic(name, tmp_path):
    c = case(name)
    model, inputs = model_of(name, make(name)), floats(c.inputs)
    model = keras.Model(model.input, keras.tree.flatten(model.output))  # a SavedModel cannot nest
    if BACKEND == "torch":
        import torch

        tensors = keras.tree.map_structure(torch.from_numpy, inputs)
        serve = functools.partial(torch.export.export(model, (tensors,)).module(), tensors)
    else:
        model.export(tmp_path / "served", verbose=False)
        served = tf.saved_model.load(tmp_path / "served")
        serve = functools.partial(served.serve, inputs)
    first = keras.tree.flatten(numpy(serve()))
    close(first, keras.tree.flatten(c.resting), ROUNDING)
    equal(keras.tree.flatten(serve()), first)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "torch", reason="the other backends export through TensorFlow")
@pytest.mark.filterwarnings("ignore")
def test_onnx_export_takes_any_batch_and_size(name, tmp_path):
    import onnxruntime

    inputs, given = keras.Input((None, None, 3)), floats(IMAGES)
    model = keras.Model(inputs, pixels(make(name)(inputs, training=False)))
    model(given)
    signature = [keras.InputSpec("float32", inputs.shape)]
    model.export(tmp_path / "a.onnx", "onnx", verbose=False, input_signature=signature)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    (output,) = session.run(None, {session.get_inputs()[0].name: given})
    close(output, pixels(case(name).resting), ROUNDING)
