"""Keys, seeds, and when a layer augments."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.helpers import BACKEND, close, equal, numpy, python, run
from tests.routes import on_numpy

pytestmark = [pytest.mark.every_backend, pytest.mark.oldest]

ZEROS = np.zeros((4, 1, 1, 1), "float32")


def shifter(**options):
    """On `ZEROS`, its output is its draw."""
    return ka.RandomBrightness(shift=(0, 1), clip=False, **{"value_range": (0, 1), **options})


def differ(a, b):
    return (numpy(a) != numpy(b)).all()


def test_a_key_overrides_every_seed_and_name(many_shapes):
    expected = run(shifter(), ZEROS, 3)
    equal(run(shifter(seed=9, name="other"), ZEROS, 3), expected)
    equal(run(ka.Pipeline([ka.RandomFlip(), ka.Pipeline([shifter()])], seed=4), ZEROS, 3), expected)
    for key in (np.int64(3), np.array(3, "uint8"), keras.ops.convert_to_tensor(3)):
        equal(run(shifter(), ZEROS, key), expected)
    assert differ(run(shifter(), ZEROS, 3 + 2**32), expected)


def test_keys_of_other_libraries_draw_as_the_integer_does(many_shapes):
    jax, wide = pytest.importorskip("jax"), 2**40 + 5
    equal(run(shifter(), ZEROS, jax.random.key(7)), run(shifter(), ZEROS, 7))
    for impl in ("threefry2x32", "rbg"):
        per_image = jax.random.split(jax.random.key(0, impl=impl), 4)
        together = run(shifter(), ZEROS, per_image)
        assert len(set(together.flat)) == 4
        equal(together[2], run(shifter(), ZEROS[0], per_image[2]))
    if BACKEND == "jax":
        compiled = jax.jit(lambda key: shifter()(ZEROS, key=key))
        close(compiled(jax.random.key(7)), run(shifter(), ZEROS, 7), 1e-6)
    else:
        for key in (wide, -wide):
            tensor = keras.ops.convert_to_tensor(key, "int64")
            equal(run(shifter(), ZEROS, tensor), run(shifter(), ZEROS, key))


def test_a_key_per_image_is_independent_of_the_batch(route):
    layer, black = shifter(value_range=None), ZEROS.astype("uint8")
    together = run(layer, black, [7, 8, 7, -1])
    equal(together[0], together[2])
    equal(together[1], run(layer, black[0], 8))
    assert differ(together[0], together[1])


def test_seeds_in_order_of_precedence(many_shapes):
    def calls(make, global_seed):
        keras.utils.set_random_seed(global_seed)
        layer = make()
        return np.stack([numpy(layer(ZEROS)) for _ in range(2)])

    first = calls(shifter, 1)
    assert differ(first[0], first[1])
    equal(calls(shifter, 1), first)
    assert differ(calls(shifter, 2), first)
    equal(calls(lambda: shifter(seed=5), 1), calls(lambda: shifter(seed=5), 2))
    outer = calls(lambda: ka.Pipeline([shifter(seed=6)], seed=5), 1)
    equal(outer, calls(lambda: ka.Pipeline([shifter(seed=7)], seed=5), 2))


@pytest.mark.parametrize("container", [ka.Pipeline, keras.Sequential])
def test_layers_that_share_a_seed_draw_independently(many_shapes, container):
    alone = numpy(container([shifter(seed=1)])(ZEROS, training=True))
    both = numpy(container([shifter(seed=1), shifter(seed=1)])(ZEROS, training=True))
    assert np.abs(both - 2 * alone).min() > 1e-4


def test_branches_and_wrapped_layers_that_share_a_seed_draw_independently(many_shapes):
    inputs = keras.Input((1, 1, 1))
    layers = [shifter(seed=1), ka.Pipeline([shifter()], seed=1), shifter(seed=1)]
    views = numpy(keras.Model(inputs, [layer(inputs) for layer in layers])(ZEROS, training=True))
    assert len(set(np.ravel(views))) == 12


@pytest.mark.skipif(BACKEND != "jax", reason="about jax.jit")
def test_a_keyless_call_under_jit_is_refused():
    import jax

    layer = shifter()
    with pytest.raises(ValueError, match="Pass `key=`"):
        jax.jit(lambda x: layer(x))(ZEROS)
    assert differ(layer(ZEROS), layer(ZEROS))


@pytest.mark.skipif(BACKEND == "tensorflow", reason="whose variables are not passed by value")
def test_a_stateless_call_leaves_the_state_that_it_is_given():
    model = keras.Sequential([keras.Input((1, 1, 1)), shifter()])
    state = [keras.ops.copy(variable.value) for variable in model.non_trainable_variables]
    (first, after), (second, _) = (
        model.stateless_call([], state, ZEROS, training=True) for _ in "ab"
    )
    equal(first, second)
    assert differ(model.stateless_call([], after, ZEROS, training=True)[0], first)


class Spy(keras.layers.Layer):
    def build(self, shape):
        self.weight = self.add_weight((), "ones")

    def call(self, x):
        return keras.ops.reshape(x, (-1, 1)) * self.weight


@pytest.mark.parametrize("jit", [False, True][: 1 if BACKEND == "torch" else 2])
def test_a_model_augments_only_in_training_and_keeps_xla(jit):
    model = keras.Sequential([keras.Input((1, 1, 1)), ka.Pipeline([shifter()]), Spy()])
    model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=jit)
    assert model.jit_compile is jit
    targets = np.zeros((4, 1), "float32")
    losses = model.fit(ZEROS, targets, epochs=3, verbose=0).history["loss"]
    assert len(set(losses)) == 3 and min(losses) > 0
    assert model.evaluate(ZEROS, targets, verbose=0) == 0
    equal(model.predict(ZEROS, verbose=0), targets)
    equal(model(ZEROS), targets)
    assert differ(model(ZEROS, training=True), targets)


class Forgetful(keras.Model):
    """Its `call` has no `training`."""

    def __init__(self, augment):
        super().__init__()
        self.augment, self.spy = augment, Spy()

    def call(self, x):
        return self.spy(self.augment(x))


class Withholding(Forgetful):
    def call(self, x, training=None):
        return self.spy(self.augment(x))


def in_sequential():
    return keras.Sequential([keras.Input((1, 1, 1)), shifter()])


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (Forgetful, shifter),
        pytest.param(Forgetful, in_sequential, marks=pytest.mark.long),
        pytest.param(Withholding, shifter, marks=pytest.mark.long),
        pytest.param(Withholding, in_sequential, marks=pytest.mark.long),
    ],
)
def test_a_subclassed_model_augments_only_in_training(kind, make, without_xla):
    model, targets = kind(make()), np.zeros((4, 1), "float32")
    model.compile(keras.optimizers.SGD(0.0), "mae")
    equal(model(ZEROS), targets)
    assert differ(model(ZEROS, training=True), targets)
    history = model.fit(ZEROS, targets, validation_data=(ZEROS, targets), epochs=2, verbose=0)
    assert min(history.history["loss"]) > 0 and history.history["val_loss"] == [0, 0]
    equal(model.predict(ZEROS, verbose=0), targets)
    if make is shifter:  # whatever mode torch has been left in
        assert differ(model.augment(ZEROS), ZEROS)


@pytest.mark.skipif(BACKEND != "torch", reason="of torch")
def test_a_torch_module_augments_until_eval():
    import torch

    module = torch.nn.Sequential(shifter(), torch.nn.Identity())
    assert all(differ(module(ZEROS), ZEROS) for _ in range(12))  # the last by a shortcut
    module.eval()
    for images in (ZEROS, torch.from_numpy(ZEROS)):
        equal(module(images), ZEROS)
    assert differ(module[0](ZEROS, training=True), ZEROS)
    assert differ(module.train()(ZEROS), ZEROS)


def test_keyless_map_draws_afresh_for_every_element_and_epoch():
    dataset = tf.data.Dataset.from_tensors(ZEROS[0]).repeat(200).map(shifter(seed=1), 4)
    draws = np.ravel([list(dataset.as_numpy_iterator()) for _ in range(2)])
    assert len(set(draws)) >= 399


def test_under_op_determinism_a_keyless_map_repeats_with_its_seed(request):
    def epochs(layer):
        dataset = tf.data.Dataset.from_tensors(ZEROS[0]).repeat(50).map(layer, 4).prefetch(9)
        next(iter(dataset))  # as `fit` does, to look at a batch
        rebuilt = tf.data.Dataset.from_tensors(ZEROS[0]).repeat(50).map(layer)
        return np.ravel([list(each.as_numpy_iterator()) for each in (dataset, dataset, rebuilt)])

    from tensorflow.python.framework.config import disable_op_determinism

    tf.config.experimental.enable_op_determinism()
    request.addfinalizer(disable_op_determinism)
    first = epochs(shifter(seed=1))
    assert len(set(first)) == 150 and differ(first, epochs(shifter(seed=2)))
    equal(first, epochs(shifter(seed=1)))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="keras.Sequential runs only on its backend")
def test_a_plain_sequential_augments_in_a_map():
    model = keras.Sequential([shifter()])
    assert differ(next(iter(tf.data.Dataset.from_tensors(ZEROS).map(model))).numpy(), ZEROS)
    network = keras.Sequential([keras.Input((1, 1, 1)), shifter(), Spy()])
    network.trainable = False
    assert not next(iter(tf.data.Dataset.from_tensors(ZEROS).map(network))).numpy().any()


def test_unknown_image_sizes_in_a_map():
    augment = ka.Pipeline([ka.RandomRotation(degrees=20), ka.RandomResizedCrop(5, 6), shifter()])
    images = [np.random.default_rng(0).random((h, 17 - h, 3), "float32") for h in (7, 12)]
    spec = tf.TensorSpec((None, None, 3))
    dataset = tf.data.Dataset.from_generator(lambda: images, output_signature=spec)
    outputs = list(dataset.map(lambda x: augment(x, key=2)).as_numpy_iterator())
    with on_numpy():
        close(outputs, [run(augment, image, 2) for image in images])


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "tensorflow", reason="needs another backend")
def test_layers_and_pictures_neither_need_nor_import_tensorflow():
    code = """
import sys, numpy, keras_augment as ka
images = numpy.zeros((1, 4, 4, 3), "uint8")
ka.preview(images, ka.RandomFlip(), variants=1)
print(tuple(ka.recipes.cifar(2)(images).shape), sys.modules.get("tensorflow"))
"""
    # On JAX it is hidden. On torch it is there, and must be left alone.
    assert python("-c", code, tensorflow=BACKEND == "torch").strip() == "(1, 2, 2, 3) None"
