"""Where the kernel runs, and where it must not."""

import json
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment import switches
from keras_augment.engine.run import compiling
from keras_augment.native import kernel, tensorflow_op
from keras_augment.native.formula import Formula
from tests.data.files import pack
from tests.helpers import BACKEND, close, equal, noise, numpy, python, run, smooth
from tests.layers.examples import make
from tests.routes import by_definition

IMAGES = noise(4, 10, 12, 3)


def augmentation():
    layers = [ka.RandomResizedCrop(8, 8), ka.RandomFlip(), ka.RandomBrightness(shift=0.2)]
    return ka.Pipeline(layers, value_range=(0, 255))


def has_kernel(function):
    """Whether a traced function or a dataset holds the kernel's operation."""
    if isinstance(function, tf.data.Dataset):
        graph = tf.compat.v1.GraphDef.FromString(function._as_serialized_graph().numpy())
    else:
        graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return any(node.op == "MapDefun" for node in nodes)


@pytest.fixture
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(compiling.Compiler, "__call__", None)


@pytest.mark.every_backend
def test_direct_calls_on_mixed_sizes_compile_nothing(calls, nothing_compiles):
    augment, compilations = augmentation(), []
    boxes = {"boxes": np.float32([[1, 1, 5, 5]]), "labels": np.int32([0])}

    def call(side):
        image = noise(side, side + 3, 3)
        outputs = augment(
            {"images": image, "segmentation_masks": image[..., 0], "bounding_boxes": boxes}
        )
        assert all(map(keras.ops.is_tensor, keras.tree.flatten(outputs)))

    call(9)
    if BACKEND == "jax":
        import jax.monitoring

        jax.monitoring.register_event_duration_secs_listener(
            lambda e, *_, **__: compilations.append(e)
        )
    for side in range(10, 40):
        call(side)
    assert calls == [(8, 8, 3), (8, 8, 1)] * 31 and not compilations


MIXED_SIZES = """
import glob, os, sys, keras_augment as ka
source, augment = ka.TFRecordSource(sys.argv[1]), ka.recipes.imagenet(16)

def report(*datasets):
    count = sum(len(batch) for dataset in datasets for batch in dataset)
    print(count, len(glob.glob(sys.argv[2] + "/*before_optimizations.txt")))

own = source.records().map(lambda record: augment(record["images"])[None])
report(own, source.dataset(8, augment, training=True))
os.environ["KERAS_AUGMENT_NATIVE"] = "0"
report(*[source.dataset(8, ka.recipes.imagenet(16), training=True)] * 3)
"""


@pytest.mark.slow
def test_mixed_sizes_compile_nothing_with_the_kernel_and_little_without(tmp_path):
    images = [smooth(1, 20 + 7 * n, 300 - 5 * n)[0] for n in range(45)]
    ka.write_tfrecords(images, tmp_path / "set", encoding="jpeg", progress=False)
    flags = f"--xla_dump_to={tmp_path / 'dump'} --xla_dump_hlo_as_text"
    printed = python("-c", MIXED_SIZES, tmp_path / "set", tmp_path / "dump", XLA_FLAGS=flags)
    *counts, compilations = map(int, printed.split())
    assert counts == [90, 0, 135]
    assert compilations == 2  # one for each batch size


def resized_crop():
    return [ka.RandomResizedCrop(24, 20), ka.RandomFlip("both")]


def warps_with_borders():
    turn = [ka.RandomRotation(degrees=40, fill_value=-5), ka.RandomCrop(70, 70)]
    shift = [ka.RandomAffine(shift=0.4, fill_mode="wrap", p=0.7), ka.Resize(70, 70)]
    crop = ka.RandomCrop(70, 70, fill_mode="reflect")
    return [ka.OneOf([ka.Pipeline(turn), ka.Pipeline(shift), crop])]


def filter_between_warps():
    resize = ka.Resize(shorter_side=12, interpolation="bicubic", antialias=True)
    return [ka.RandomFlip("both"), resize, ka.RandomCrop(9, 9), ka.RandomTranspose()]


def batch_of_jpegs(folder, layers, **options):
    images = [smooth(1, 30 + 40 * n, 260 - 30 * n, seed=n)[0] for n in range(8)] * 4
    source = pack(images, folder / "set", encoding="jpeg", overwrite=True)
    dataset = source.dataset(32, ka.Pipeline(layers), training=True, seed=2, repeat=True, **options)
    return next(dataset.as_numpy_iterator())


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("head", [resized_crop, warps_with_borders, filter_between_warps])
def test_decoded_windows_give_what_whole_images_do(tmp_path, head):
    # A colour layer in the head has the whole image decoded, and nothing rounded.
    whole = batch_of_jpegs(tmp_path, [ka.RandomInvert(p=0), *head()])
    close(batch_of_jpegs(tmp_path, head()), whole, 0.51)


@pytest.mark.slow
def test_windows_are_the_same_without_the_kernel_and_close_when_reduced(tmp_path, monkeypatch):
    native = batch_of_jpegs(tmp_path, resized_crop())
    reduced = batch_of_jpegs(tmp_path, resized_crop(), reduced_decoding=True)
    assert 0 < np.abs(reduced - native).mean() < 6
    monkeypatch.setenv(switches.NATIVE, "0")
    close(native, batch_of_jpegs(tmp_path, resized_crop()), 1)


@pytest.mark.slow
def test_reduced_windows_lie_where_the_exact_ones_do(tmp_path):
    y, x = np.mgrid[:250, :240]  # each source pixel is one level, so a shift shows as a bias
    ramps = [np.uint8(np.stack([y, x, 0 * x], -1))[n:] for n in range(8)]
    source = pack(ramps, tmp_path / "set", encoding="jpeg")
    exact, reduced = (
        next(iter(source.dataset(8, ka.RandomResizedCrop(24, 24), y=None, **options)))
        for choice in (False, True)
        for options in [{"training": True, "seed": 0, "reduced_decoding": choice}]
    )
    bias = np.mean(reduced - exact, axis=(1, 2))
    assert 0 < np.abs(bias).max() < 0.5


@pytest.mark.oldest
def test_the_operation_runs_the_kernel_and_not_its_function():
    formula = Formula()
    job = formula.encoded([formula.input(0) * 2, formula.row()])
    assert tensorflow_op.is_registered()

    def doubled(numbers):
        return tensorflow_op.run({"a": tensorflow_op.Job.for_table(job, numbers)}, [numbers])["a"]

    dataset = tf.data.Dataset.from_tensors([5, 6, 7])
    found = dataset.map(tf.autograph.experimental.do_not_convert(doubled)).get_single_element()
    equal(found, np.float32([[10, 0], [12, 1], [14, 2]]))


@pytest.mark.oldest
@pytest.mark.every_backend
def test_a_users_map_takes_keys_clips_and_empty_batches(tmp_path):
    augment = augmentation()
    clips, keys = noise(3, 2, 10, 12, 3), np.int64([4, 2**40, -1])
    for key, expected in ((lambda keys: keys, keys), (lambda _: 7, 7)):
        batches = tf.data.Dataset.range(3, -1, -3).map(
            lambda n: (tf.constant(clips)[:n], tf.constant(keys)[:n])
        )
        mapped = batches.map(lambda x, keys, key=key: augment(x, key=key(keys)))
        assert has_kernel(mapped)
        iterator = iter(mapped)
        close(next(iterator).numpy(), run(augment, clips, expected))
        tf.train.Checkpoint(iterator=iterator).save(tmp_path / "state")  # so it is stateless
        assert next(iterator).shape == (0, 2, 8, 8, 3)


@pytest.mark.slow
def test_a_users_map_may_wrap_the_call():
    augment, expected = augmentation(), run(augmentation(), IMAGES, 1)

    def call(images):
        return augment(images, key=1)

    for wrapped, native in (
        (tf.function(call), False),
        (
            lambda x: tf.cond(tf.size(x) > 0, lambda: call(x), lambda: tf.zeros(expected.shape)),
            True,
        ),
        (lambda x: tf.vectorized_map(call, x[None])[0], True),
        (tf.function(call, jit_compile=True), False),
    ):
        dataset = tf.data.Dataset.from_tensors(IMAGES).map(wrapped)
        assert has_kernel(dataset) == native
        close(next(iter(dataset)), expected)


def test_a_function_that_a_dataset_traced_can_still_be_compiled():
    augment = augmentation()
    shared = tf.function(lambda x: augment(x, key=1))
    tf.data.Dataset.from_tensors(IMAGES).map(shared)
    compiled = tf.function(lambda x: shared(x), jit_compile=True)
    close(compiled(tf.constant(IMAGES)), run(augment, IMAGES, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "keys", "message"),
    [
        (5, [1] * 4, "needs the height and the width"),
        (20, [1] * 4, "needs the height and the width"),
        (10, [1] * 5, "number of keys"),
    ],
)
def test_a_dataset_refuses_what_only_turns_out_wrong_while_it_runs(side, keys, message):
    augment = ka.Resize(8, 8) if len(keys) == 4 else augmentation()
    inputs = {"images": IMAGES, "segmentation_masks": noise(4, side, 12, 1)}
    specs = {n: tf.TensorSpec((None, None, None, a.shape[3]), tf.uint8) for n, a in inputs.items()}
    dataset = tf.data.Dataset.from_generator(lambda: [inputs], output_signature=specs)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        list(dataset.map(lambda x: augment(x, key=np.int32(keys))))


def test_a_mask_fill_that_float32_would_change_is_refused():
    inputs = {"images": IMAGES, "segmentation_masks": IMAGES[..., 0].astype("int32")}
    assert run(ka.Pad(1, mask_fill_value=2**24), inputs)["segmentation_masks"].max() == 2**24
    with pytest.raises(ValueError, match="`mask_fill_value` does not fit"):
        ka.Pad(1, mask_fill_value=2**24 + 1)(inputs)


@pytest.mark.oldest
@pytest.mark.slow
@pytest.mark.every_backend
def test_it_stays_out_of_models_and_compilers(calls):
    augment = augmentation()

    class Subclassed(keras.Model):
        def call(self, images, training=None):
            return augment(images, training=True)

    pixels = keras.Input(IMAGES.shape[1:], dtype="uint8")
    for model in (keras.Model(pixels, augment(pixels)), Subclassed()):
        model(IMAGES, training=True)
        model.predict(IMAGES, verbose=0)
    images = keras.ops.convert_to_tensor(IMAGES)
    if BACKEND == "tensorflow":
        traced = tf.function(lambda: augment(images, key=1), autograph=False)
        assert not has_kernel(traced.get_concrete_function())
    elif BACKEND == "jax":
        import jax

        jax.jit(lambda x: augment(x, key=1))(images)
    else:
        import torch

        class Module(torch.nn.Module):
            def forward(self, images):
                return augment(images, key=1)

        torch.export.export(Module(), (images,), strict=False)  # the default from torch 2.8 on
    assert not calls


@pytest.mark.oldest
@pytest.mark.slow
@pytest.mark.every_backend
def test_it_stays_out_of_gradients(calls):
    augment = ka.RandomRotation(degrees=30, targets={"depth": "map"})
    depth = keras.ops.convert_to_tensor(IMAGES[..., :1].astype("float32"))

    def total(depth):
        return keras.ops.sum(augment({"images": IMAGES, "depth": depth}, key=1)["depth"])

    if BACKEND == "tensorflow":
        with tf.GradientTape() as tape:
            tape.watch(depth)
            value = total(depth)
        gradient = tf.convert_to_tensor(tape.gradient(value, depth))
    elif BACKEND == "jax":
        import jax

        gradient = jax.grad(total)(depth)
    else:
        total(depth.requires_grad_()).backward()
        gradient = depth.grad
    assert numpy(gradient).max() > 0 and not calls


@pytest.mark.parametrize(
    "inputs",
    [
        IMAGES.astype("float16"),
        IMAGES.astype("int32"),
        {"images": IMAGES, "segmentation_masks": IMAGES[..., 0] > 9},
    ],
)
def test_other_input_is_left_to_xla(calls, without_xla, inputs):
    augmentation()(inputs)
    assert not calls


def test_the_switch_and_the_summary(calls, monkeypatch):
    augment = ka.Pipeline([ka.RandomFlip(), make("RandomTint"), ka.Rescale(to=(0, 1))])

    def runs():
        printed = []
        augment.summary((8, 8, 3), print_fn=printed.append)
        return [word for word in printed[0].split() if word in ("native", "XLA")]

    assert runs() == ["native", "XLA", "native"]
    with by_definition():
        assert runs() == ["XLA"] * 3
        augment(IMAGES)
        assert not calls and not has_kernel(tf.data.Dataset.from_tensors(IMAGES).map(augment))
    monkeypatch.setenv(switches.NATIVE, "off")
    with pytest.raises(ValueError, match="KERAS_AUGMENT_NATIVE must be 0 or 1"):
        augment(IMAGES)


def test_python_runs_while_the_kernel_does(monkeypatch):
    """The kernel writes the first image before the last. A thread sees that only if it may run."""
    source = np.full((300, 200, 200, 3), 7, "uint8")
    target, table = np.zeros_like(source), np.zeros((len(source), 0), "float32")
    arguments = kernel.Job.of(table, source, target), 0, len(source)
    seen_half_done = False
    for _ in range(50):  # a busy machine may not schedule this thread in time
        target[:] = 0
        worker = threading.Thread(target=kernel.library().ka_run, args=arguments)
        worker.start()
        while worker.is_alive():
            seen_half_done |= target[[0, -1], 0, 0, 0].tolist() == [7, 0]
        if seen_half_done:
            break
    assert seen_half_done


FORKING = """
import json, multiprocessing, numpy as np, keras_augment as ka
augment = ka.Pipeline([ka.RandomResizedCrop(400, 400), ka.RandAugment(), ka.Rescale(to=(0, 1))])
images = np.random.default_rng(0).integers(0, 256, (4, 300, 300, 3), "uint8")

def total(key):
    augment(images)  # without a key, which counts on the backend
    return float(np.asarray(augment(images, key=key)).sum())

here = [total(key) for key in range(4)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(json.dumps([here, pool.map_async(total, range(4)).get(60)]))
"""


@pytest.mark.long
@pytest.mark.every_backend
@pytest.mark.skipif(BACKEND != "jax", reason="once is enough, since a worker uses no backend")
def test_it_works_in_a_forked_worker():
    here, forked = json.loads(python("-c", FORKING).splitlines()[-1])
    assert here == forked and len(set(here)) == 4


@pytest.mark.oldest
@pytest.mark.every_backend
def test_results_stay_as_they_are_while_memory_is_reused():
    invert = ka.RandomInvert()
    batches = [noise(2, 200, 200, 3, seed=seed) for seed in range(12)]
    kept = [invert(images) for images in batches][::2]
    dataset = tf.data.Dataset.from_tensor_slices(np.stack(batches)).map(invert, 2)
    mapped = list(dataset.shard(2, 0))
    for images, direct, other in zip(batches[::2], kept, mapped, strict=True):
        invert(images)
        equal([direct, other.numpy()], [255 - images] * 2)
