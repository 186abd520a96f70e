"""What every layer promises. Each is held to what its Python gives on NumPy.

Compiling and tracing take nearly all the time. So a layer is compiled once on each backend, and
what the layers share is tried on one of each family. `test_all_layers.py` saves and exports them.
"""

import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.device.batches import batch_for
from tests.helpers import BACKEND, close, equal, numpy, run, smooth
from tests.layers.examples import (
    ARGUMENTS,
    CLASSES,
    EXPORTED,
    MIXING,
    NATIVE,
    NEED_RGB,
    NEED_TARGETS,
    RANDOM,
    REPRESENTATIVES,
    WITH_P,
    fitting,
    make,
    pixels,
)
from tests.layers.expected import IMAGES, ROUNDING, batch, expected, floats
from tests.routes import on_numpy

every_layer = pytest.mark.parametrize("name", CLASSES)


def by_backend(**names):
    """All the layers, or the names that are given for this backend."""
    return names.get(BACKEND, list(CLASSES))


# Going op by op costs least on torch, while JAX compiles for each new shape.
ON_NEW_SHAPES = by_backend(tensorflow=REPRESENTATIVES, jax=["CutMix", "RandomEqualize"])


def each_route(names, defined=ON_NEW_SHAPES):
    """Each native layer in the kernel, and those that are among `defined` by their definition."""
    cases = [(name, "definition") for name in names if name in defined]
    cases += [(name, "kernel") for name in names if name in NATIVE]
    return pytest.mark.parametrize(("name", "route"), cases, indirect=["route"])


@pytest.mark.every_backend
@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.oldest
def test_its_definition_is_a_pure_function_of_input_and_key(name, many_shapes, without_kernel):
    """On JAX, this is the check that compiles every layer."""
    layer, images = make(name), IMAGES.copy()
    output = run(layer, batch(name, images), 5)
    close(output, expected(name), ROUNDING)
    run(layer, batch(name, images), 6)
    equal(run(layer, batch(name, images), 5), output)
    equal(images, IMAGES)
    assert pixels(output).dtype == "float32"
    assert layer.supports_jit and not layer.weights


@pytest.mark.slow(quick_cases=2)
@pytest.mark.skipif(BACKEND != "tensorflow", reason="JAX always compiles, and torch never")
@pytest.mark.parametrize("name", [*REPRESENTATIVES[:-1], "RandomIoUCrop"])
def test_xla_on_bytes_and_targets_equals_the_definition(name, without_kernel):
    found = run(make(name), batch_for(name), 5)
    with on_numpy():
        close(found, run(make(name), batch_for(name), 5), ROUNDING)


@pytest.mark.every_backend
@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", by_backend(jax=REPRESENTATIVES[:6]))
@pytest.mark.oldest
def test_float_input_under_the_callers_compiler_has_gradients(name):
    """On TensorFlow, this is the check that compiles every layer."""
    layer, images = make(name), keras.ops.convert_to_tensor(floats(fitting(name, IMAGES)))
    right = pixels(expected(name))
    weights = np.random.default_rng(0).normal(size=right.shape).astype("float32")

    def loss(x):
        inputs = {**batch(name, IMAGES), "images": x} if name in NEED_TARGETS else x
        output = pixels(layer(inputs, key=5))
        return keras.ops.sum(output * keras.ops.convert_to_tensor(weights)), output

    if BACKEND == "jax":
        import jax

        gradient, output = jax.jit(jax.grad(loss, has_aux=True))(images)
    elif BACKEND == "torch":
        value, output = loss(images.requires_grad_())
        value.backward()
        gradient = images.grad
        equal(images, fitting(name, IMAGES))
    else:

        @tf.function(jit_compile=True, autograph=False)
        def both(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                value, output = loss(x)
            return tf.convert_to_tensor(tape.gradient(value, x)), output

        gradient, output = both(images)
    close(output, right, ROUNDING)
    assert np.isfinite(numpy(gradient)).all()
    # For each image, or those that `p` passes over would hide a layer that has none.
    assert np.abs(numpy(gradient)).max((1, 2, 3)).min() > 0


@pytest.mark.every_backend
@every_layer
def test_a_pickled_copy_in_a_loaders_worker_gives_the_same(name, in_worker):
    layer, inputs = pickle.loads(pickle.dumps(make(name))), batch(name, IMAGES)
    for given in (inputs, floats(inputs)):
        close(run(layer, given, 5), expected(name), ROUNDING)
        close(run(layer, given, training=False), expected(name, training=False), ROUNDING)
    assert not layer.built  # Keras's own call would have built it


@pytest.mark.parametrize("name", RANDOM)
def test_each_image_key_and_call_draws_anew(name, in_worker):
    layer = make(name)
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
@each_route(WITH_P, defined=WITH_P)
def test_p_is_the_chance_per_image(name, route, in_worker):
    never = run(make(name, p=0), batch(name, IMAGES))
    close(pixels(never), pixels(expected(name, training=False)), ROUNDING)

    many = batch(name, smooth(400, 16, 20))
    resting = pixels(run(make(name), many, training=False))
    more = {"mode": "vertical"} if name == "RandomFlip" else {}
    always, sometimes = (pixels(run(make(name, p=p, **more), many)) for p in (1, 0.3))
    changes, changed = (np.abs(x - resting).max((1, 2, 3)) > ROUNDING for x in (always, sometimes))
    assert changed.sum() / changes.sum() == pytest.approx(0.3, abs=0.1)
    close(sometimes[changed], always[changed], ROUNDING)


@every_layer
def test_inference_is_deterministic(name, many_shapes):
    resting = run(make(name), batch(name, IMAGES), 6, training=False)
    close(resting, expected(name, training=False), ROUNDING)  # which had another key
    if name not in RANDOM:
        close(resting, expected(name), ROUNDING)
    elif pixels(resting).shape == IMAGES.shape:
        equal(pixels(resting), IMAGES)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.every_backend
@pytest.mark.oldest
@pytest.mark.parametrize("name", ["RandomGaussianBlur", "Pipeline", "CutMix"])
def test_dataset_map_with_unknown_batch_size(name):
    layer, right = make(name), expected(name)
    dataset = tf.data.Dataset.from_tensor_slices(batch(name, IMAGES)).batch(6)
    mapped = dataset.map(tf.autograph.experimental.do_not_convert(lambda x: layer(x, key=5)))
    assert pixels(mapped.element_spec).shape.as_list() == [None, *pixels(right).shape[1:]]
    close(next(mapped.as_numpy_iterator()), right, ROUNDING)


@pytest.mark.every_backend
@pytest.mark.slow
@each_route(CLASSES)
def test_single_image_and_empty_batch(name, route):
    layer, right = make(name), pixels(expected(name))
    if name in MIXING:
        with pytest.raises(ValueError, match="single image has no other"):
            run(layer, batch(name, IMAGES[0]), 5)
        assert pixels(run(layer, batch(name, IMAGES[:1]), 5)).shape == right[:1].shape
    else:
        close(pixels(run(layer, batch(name, IMAGES[0]), 5)), right[0], ROUNDING)
    assert pixels(run(layer, batch(name, IMAGES[:0]))).shape == right[:0].shape


@pytest.mark.every_backend
@pytest.mark.slow
@each_route([name for name in CLASSES if name not in NEED_RGB])
def test_one_channel(name, route):
    with on_numpy():
        tripled = pixels(run(make(name), batch(name, IMAGES[..., [0, 0, 0]]), 5))
    output = pixels(run(make(name), batch(name, IMAGES[..., :1]), 5))
    assert output.shape == (*tripled.shape[:3], 1)
    if name not in ("RandomTint", "RandomGaussianNoise"):  # they draw for each channel
        close(output, tripled[..., :1], 0.05)


@pytest.mark.parametrize("name", sorted(NEED_RGB))
def test_one_channel_is_refused_where_colour_is_needed(name):
    with pytest.raises(ValueError, match="needs RGB images, but its input has 1 channel"):
        make(name)(IMAGES[..., :1])


@pytest.mark.every_backend
@each_route([*REPRESENTATIVES, "Snapshot", "Sobel", "Views"])
def test_channels_first(name, route):
    layer = make(name, data_format="channels_first")
    inputs = batch(name, IMAGES.transpose(0, 3, 1, 2))
    output = pixels(run(layer, inputs, 5))
    close(output.transpose(0, 2, 3, 1), pixels(expected(name)), ROUNDING)
    foreseen = layer.compute_output_shape(keras.tree.map_structure(np.shape, inputs))
    assert pixels(foreseen) == output.shape


@pytest.mark.every_backend
@pytest.mark.slow
@pytest.mark.parametrize("name", ON_NEW_SHAPES)
def test_mixed_precision_and_flat_images(name, many_shapes):
    images = IMAGES.copy()
    images[:3] = np.array([0, 128, 255])[:, None, None, None]
    output = pixels(make(name, dtype="mixed_float16")(batch(name, images.astype("float16")), key=5))
    assert keras.backend.standardize_dtype(output.dtype) == "float16"
    assert np.isfinite(numpy(output)).all()
    right = pixels(run(make(name), batch(name, images), 5))
    np.testing.assert_allclose(numpy(output), right, rtol=1e-3, atol=ROUNDING)


@pytest.mark.oldest
@every_layer
def test_config_survives_json(name):
    config = json.dumps(keras.saving.serialize_keras_object(make(name)))
    restored = keras.saving.deserialize_keras_object(json.loads(config))
    assert json.dumps(keras.saving.serialize_keras_object(restored)) == config


@every_layer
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
