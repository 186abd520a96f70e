"""The kernel gives what the layers' Python defines."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_augment as ka
from benchmarks import workloads
from benchmarks.contenders.ours import pipeline as workload
from keras_augment.engine.run import natively
from keras_augment.layers.operations import ALL
from tests.helpers import BACKEND, close, equal, noise, numpy, run, smooth
from tests.layers.chains import CHANCES, SCALING, SIDES, TURNING, chains, layers, whole_pixel
from tests.layers.examples import (
    CLASSES,
    NATIVE,
    NEED_GRAY_OR_RGB,
    NEED_RGB,
    fitting,
    make,
    needed_targets,
)
from tests.routes import by_definition, on_numpy

KEYS = st.integers(0, 2**31)
SHAPES = st.tuples(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]))
BORDERS = ("constant", "reflect", "edge", "wrap")
FILLS = st.sampled_from([0, 77, 300.5])
SPAN = st.just((0.3, 1.7))
as_written = tf.autograph.experimental.do_not_convert


def warps(borders):
    how = {
        "interpolation": st.sampled_from(["bilinear", "nearest"]),
        "fill_mode": st.sampled_from(borders),
        "fill_value": FILLS,
        "p": CHANCES,
    }
    return st.one_of(
        whole_pixel(borders),
        SCALING,
        TURNING,
        layers(ka.RandomRotation, degrees=st.just(180), **how),
        layers(ka.RandomAffine, shift=st.just(0.6), scale=st.just((0.3, 2)), **how),
        layers(ka.Pad, padding=st.just(2), fill_value=FILLS),
        layers(ka.RandomPerspective, shift=st.just(0.2), **how),
        layers(ka.RandomLensDistortion, shift=st.just(0.3), **how),
        layers(ka.RandomGridDistortion, p=CHANCES),
        *(
            layers(partial(kind, **how), height=SIDES, width=SIDES)
            for kind in (ka.Resize, ka.RandomResizedCrop, ka.Letterbox)
            for how in (
                {"antialias": True},
                {"interpolation": "bicubic"},
                {"interpolation": "bicubic", "antialias": True},
                {"interpolation": "area"},
                {"interpolation": "nearest"},
            )
        ),
    )


def colors(rgb):
    options = {"p": CHANCES, "clip": st.booleans()}
    smooth_operations = sorted(
        set(ALL) - {"equalize", "posterize", "solarize", "solarize_add", "autocontrast"}
    )
    kinds = [
        layers(ka.RandomBrightness, shift=st.just(0.4), **options),
        layers(ka.RandomBrightness, scale=SPAN, **options),
        layers(ka.RandomColorJitter, brightness_scale=SPAN, contrast_scale=SPAN),
        layers(ka.RandomContrast, scale=SPAN, **options),
        layers(ka.RandomSharpness, scale=SPAN, **options),
        layers(ka.RandomColorJitter, brightness_shift=st.just(0.3), contrast_scale=SPAN),
        layers(ka.RandomGrayscale, p=CHANCES),
        layers(ka.RandomInvert, p=CHANCES),
        layers(ka.RandomChannelShuffle, p=CHANCES),
        layers(ka.RandomGaussianNoise, sigma=st.just(0.1), **options),
        layers(ka.RandomGaussianBlur, sigma=st.just((0, 2)), p=CHANCES),
        layers(ka.RandomBoxBlur, p=CHANCES),
        layers(ka.RandomMedianBlur, size=st.just(3), p=CHANCES),
        layers(ka.RandomMotionBlur, length=st.just((1, 4)), p=CHANCES),
        layers(ka.RandomDownscale, p=CHANCES),
        layers(
            ka.RandomInpaintMask,
            area=st.just((0, 0.6)),
            shape=st.sampled_from(["square", "rectangle", "strokes"]),
            num_holes=st.sampled_from([1, 2, (1, 3)]),
            fill_value=st.sampled_from([9, "noise"]),
            p=CHANCES,
        ),
        layers(ka.RandAugment, operations=st.just(smooth_operations), fill_value=FILLS, p=CHANCES),
    ]
    if rgb:
        jitter = {"brightness_shift": st.just(0.3), "hue_shift": st.just(0.5)}
        kinds += [
            layers(ka.RandomSaturation, scale=SPAN, **options),
            layers(ka.RandomHue, shift=st.just(0.5), **options),
            layers(ka.RandomColorJitter, contrast_scale=SPAN, saturation_scale=SPAN, **jitter),
        ]
    return st.one_of(kinds)


def combined(kinds):
    def of(container):
        def build(chain, p):
            return lambda: container([each() for each in chain], p=p)

        return st.builds(build, chains(kinds, longest=3), CHANCES)

    return st.one_of(of(ka.OneOf), of(ka.RandomOrder), of(ka.Pipeline))


ENDINGS = st.sampled_from(
    [
        lambda: [],
        lambda: [ka.Grayscale(), ka.RandomFlip(), ka.Grayscale(channels=3)],
        lambda: [ka.Snapshot("clean"), ka.Rescale(to=(-100, 100))],
        lambda: [ka.Normalize(mean=90, std=2), ka.RandomInpaintMask(area=0.3, fill_value="noise")],
    ]
)


@st.composite
def cases(draw):
    height, width, channels = draw(SHAPES)
    with_points = draw(st.booleans())
    keeping_size = colors(channels == 3) | TURNING
    kinds = warps(BORDERS[::2] if with_points else BORDERS), keeping_size, combined(keeping_size)
    chain, ending = draw(chains(*kinds)), draw(ENDINGS)
    mask_dtype, mask_fill = draw(st.sampled_from([("uint8", 255), ("int32", -1)]))
    masks = noise(5, height, width, seed=1).astype(mask_dtype)
    inputs = {
        "images": noise(5, height, width, channels),
        "segmentation_masks": masks * 8_000_001 if mask_dtype == "int32" else masks,
        "depth": noise(5, height, width, 1, seed=2).astype("float32"),
    }
    if with_points:
        boxes = np.tile(
            np.float32([0.2, 0.1, 0.7, 0.9]) * [width, height, width, height], (5, 1, 1)
        )
        inputs["bounding_boxes"] = {
            "boxes": boxes.astype("float32"),
            "labels": np.ones((5, 1), "int32"),
        }
        inputs["keypoints"] = inputs["bounding_boxes"]["boxes"].reshape(5, 2, 2)
    options = {
        "mask_fill_value": mask_fill,
        "targets": {"depth": "map"},
        "keypoint_pairs": [],
        "fuse": draw(st.booleans()),
    }
    return lambda: ka.Pipeline([*(each() for each in chain), *ending()], **options), inputs


def assert_alike(native, defined, atol):
    """Equal in structure, shapes and dtypes, and in values up to `atol`."""
    assert keras.tree.map_structure(lambda x: x.dtype, native) == keras.tree.map_structure(
        lambda x: x.dtype, defined
    )
    close(native, defined, atol)


@pytest.mark.slow
@pytest.mark.parametrize(("definition", "examples"), [(on_numpy, 120), (by_definition, 15)])
def test_random_pipelines_agree_to_rounding_with_their_targets_in_step(calls, definition, examples):
    @settings(max_examples=examples)
    @given(cases(), KEYS, st.sampled_from([True, True, False]))
    def check(case, key, training):
        build, inputs = case
        calls.clear()
        native = run(build(), inputs, key, training=training)
        assert calls
        with definition():
            defined = run(build(), inputs, key, training=training)
        equal(native["segmentation_masks"], defined["segmentation_masks"])
        assert_alike(native, defined, 0.02)

    check()


@pytest.mark.slow
@settings(max_examples=50)
@given(cases(), KEYS)
def test_a_call_gives_the_same_bits_once_its_draws_come_from_a_formula(
    monkeypatch, in_worker, case, key
):
    monkeypatch.setattr(natively, "CALLS_BEFORE_NOTING", 1)
    build, inputs = case
    augment, planes = build(), {name: inputs[name] for name in ("images", "segmentation_masks")}
    for given_key in (key, np.arange(5) + key):
        assert_alike(run(augment, planes, given_key), run(augment, planes, given_key), 0)


@pytest.mark.slow
@settings(max_examples=3)
@given(cases(), KEYS, st.booleans())
def test_a_dataset_draws_as_a_direct_call_does(without_xla, case, key, sized):
    build, inputs = case
    augment, dataset = build(), tf.data.Dataset.from_tensors(inputs)
    if not sized:
        spec = tf.nest.map_structure(without_size, dataset.element_spec)
        dataset = tf.data.Dataset.from_generator(lambda: [inputs], output_signature=spec)
    mapped = next(dataset.map(as_written(lambda x: augment(x, key=key))).as_numpy_iterator())
    assert_alike(mapped, run(augment, inputs, key), 0.02)


def without_size(spec):
    is_points = spec.shape[1] <= 2 and spec.dtype == tf.float32 and spec.shape.rank == 3
    sides = [None] * 3 if spec.shape.rank > 2 and not is_points else [None]
    return tf.TensorSpec([*sides, *spec.shape[len(sides) :]], spec.dtype)


@settings(max_examples=40)
@given(chains(whole_pixel(BORDERS)), SHAPES, KEYS, st.sampled_from(["uint8", "float32"]))
def test_whole_pixels_agree_exactly(chain, shape, key, dtype):
    inputs = {"images": noise(4, *shape), "segmentation_masks": noise(4, *shape[:2], seed=1)}

    def result():
        augment = ka.Pipeline([each() for each in chain], output_dtype=dtype, mask_fill_value=255)
        return run(augment, inputs, key)

    native = result()
    with on_numpy():
        assert_alike(native, result(), 0)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("before", "padding", "after"), [(131, 70, 150), (32, 4, 32), (9, 9, 17)])
def test_rows_which_are_copied_in_runs_agree_exactly(border, channels, before, padding, after):
    def result():
        crop = ka.RandomCrop(9, after, padding=(2, padding), fill_mode=border, fill_value=3)
        images = noise(40, 11, before, channels)
        inputs = {"images": images, "segmentation_masks": -images[..., 0].astype("int32")}
        return run(ka.Pipeline([ka.RandomFlip("both"), crop, ka.RandomFlip()]), inputs)

    native = result()
    with on_numpy():
        assert_alike(native, result(), 0)


@pytest.mark.parametrize("width", [1, 45, 1100])
@pytest.mark.parametrize(
    "last",
    [
        lambda: ka.Rescale(to=(-1, 1)),
        lambda: ka.Normalize(mean=(120, 120, 50), std=(60, 60, 60)),
        lambda: ka.Normalize(mean=(120, 120, 120), std=(60, 80, 60)),
        lambda: ka.Pad(2, fill_value=(1, 2, 3)),
    ],
)
def test_each_channel_gets_its_own_numbers_even_beside_the_others(width, last):
    images = noise(2, 31, 60, 3)
    for first in ([], [ka.Resize(50, width)], [ka.Resize(9, width, antialias=True)]):
        layers = [*first, last()]
        native = run(ka.Pipeline(layers), images)
        with on_numpy():
            assert_alike(native, run(ka.Pipeline(layers), images), 0.02)


@pytest.mark.parametrize("size", [(100, 40), (40, 100)])
def test_wrapping_around_one_axis_of_an_oblong_image_agrees(size):
    """Some strips of these wrap along only one of the axes."""

    def result():
        return run(ka.RandomAffine(degrees=2, shift=0.1, fill_mode="wrap"), noise(20, *size, 3))

    native = result()
    with on_numpy():
        assert_alike(native, result(), 0.02)


def test_the_kernel_covers_all_but_the_manuals_examples_of_a_users_own():
    assert set(CLASSES) - set(NATIVE) == {"RandomRipple", "RandomTint"}


@pytest.mark.parametrize("name", [name for name in NATIVE if name != "RandAugment"])
def test_each_layer_agrees_on_images_of_several_strips(calls, name):
    kinds = [
        (3, "uint8"),
        (1, "uint8"),
        (3, "float32"),
        (3, "int16"),
        (4, "uint16"),
        (13, "float32"),
    ]
    for channels, dtype in kinds:
        if channels != 3 and (name in NEED_RGB or (channels > 1 and name in NEED_GRAY_OR_RGB)):
            continue
        images = fitting(name, noise(8, 45, 61, channels) // 2 + 30).astype(dtype)
        targets = needed_targets(name, (8,), 45, 61)
        inputs = {"images": images + (dtype == "float32") * images.dtype.type(0.3), **targets}
        calls.clear()
        native = run(make(name), inputs if targets else inputs["images"])
        assert calls or (name, dtype) == ("Snapshot", "float32")
        with on_numpy():
            assert_alike(native, run(make(name), inputs if targets else inputs["images"]), 0.02)


@pytest.mark.every_backend
@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_deep_images_with_many_bands_keep_every_bit_beside_wide_masks(calls, dtype):
    limits = np.iinfo("uint16" if dtype == "uint16" else "int16")
    images = np.random.default_rng(0).integers(limits.min, limits.max + 1, (3, 20, 40, 6))
    masks = images[..., :1] * (1 if BACKEND == "jax" else 2**40)  # which has no int64 by default
    border = {"fill_value": [1, 2, 3, 4, 5, 6], "mask_fill_value": -7}
    layers = [ka.RandomFlip(p=1), ka.Pad(2, **border)]
    augment = ka.Pipeline(layers, output_dtype="input", value_range=(limits.min, limits.max))
    output = run(augment, {"images": images.astype(dtype), "segmentation_masks": masks})
    right = np.tile(np.arange(1, 7), (3, 24, 44, 1))
    right[:, 2:-2, 2:-2] = images[:, :, ::-1]
    equal(output["images"], right)
    padding = [(0, 0), (2, 2), (2, 2), (0, 0)]
    assert (
        output["segmentation_masks"] == np.pad(masks[:, :, ::-1], padding, constant_values=-7)
    ).all()
    assert len(calls) == 2 and output["images"].dtype == dtype


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_batch_that_is_written_past_the_cache_and_by_several_threads_agrees(dtype, channels):
    def result():
        layers = [ka.RandomFlip(), ka.CutMix(num_classes=7), ka.RandomInvert(p=0.5)]
        inputs = {"images": noise(7, 601, 503, channels), "labels": np.arange(7, dtype="int32")}
        return run(ka.Pipeline(layers, output_dtype=dtype), inputs)

    native = result()
    with on_numpy():
        assert_alike(native, result(), 1e-6)


@pytest.mark.slow
def test_mixers_take_clips_in_a_dataset_and_leave_nested_work_to_the_definition(calls, without_xla):
    def mixers(*first):
        nested = (
            ka.Pipeline([*first, ka.MixUp(num_classes=5)]) if first else ka.MixUp(num_classes=5)
        )
        either = ka.OneOf([nested, ka.CutMix(num_classes=5)], p=0.8)
        return ka.Pipeline([ka.RandomFlip(), either, ka.CutMix(num_classes=5, p=0.5)])

    inputs = {"images": noise(5, 2, 8, 9, 3), "labels": np.arange(5, dtype="int32")}
    augment = mixers()
    mapped = tf.data.Dataset.from_tensors(inputs).map(as_written(lambda x: augment(x, key=0)))
    found = next(mapped.as_numpy_iterator()), run(mixers(ka.RandomInvert(p=0.5)), inputs)
    assert len(calls) == 3  # the flip, and the last mixer's images and labels
    with on_numpy():
        close(found, (run(mixers(), inputs), run(mixers(ka.RandomInvert(p=0.5)), inputs)))


@pytest.mark.parametrize("operation", ALL)
@pytest.mark.parametrize("value_range", [(0, 255), (-1, 1)])
def test_each_operation_of_the_policies_agrees(operation, value_range):
    def result():
        policy = ka.TrivialAugment(operations=[operation], p=0.8)
        return run(ka.Pipeline([ka.Rescale(to=value_range), policy]), noise(12, 40, 33, 3) // 2 + 9)

    native = result()
    with on_numpy():
        assert_alike(native, result(), 1e-4 * value_range[1])


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", workloads.SHORT)
def test_the_workloads_agree(name):
    images = smooth(12, *((32, 32) if name == "small" else (256, 256)))
    native = run(workload(name), images, 3)
    with on_numpy():
        defined = run(workload(name), images, 3)
    # In a policy, a value within rounding of the edge between two levels may go either way.
    wrong = np.abs(native - defined) > 1e-3
    assert wrong.mean() <= (0.002 if name == "modern" else 0)


@pytest.mark.every_backend
@pytest.mark.parametrize("dtype", ["input", "uint16", "float16", "bfloat16"])
def test_clips_channels_first_and_output_dtypes(calls, dtype):
    def result():
        steps = [
            ka.RandomCrop(9, 7, padding=2),
            ka.RandomInvert(p=0.5),
            ka.RandomInpaintMask(area=0.2),
        ]
        options = {"data_format": "channels_first", "targets": {"other": "image"}}
        clips = noise(2, 4, 3, 10, 12)
        outputs = ka.Pipeline(steps, output_dtype=dtype, **options)(
            {"images": clips, "other": clips[..., ::-1]}, key=1
        )
        return {name: (type(x), x.dtype) for name, x in outputs.items()}, numpy(outputs)

    kinds, native = result()
    assert len(calls) == 3
    with by_definition():
        expected_kinds, defined = result()
    assert kinds == expected_kinds
    equal(native, defined)


@pytest.mark.slow
@pytest.mark.every_backend
def test_other_layers_run_between_native_ones(calls):
    def build():
        first = [ka.RandomResizedCrop(12, 14), ka.RandomContrast(scale=(0.5, 1.5))]
        last = [ka.RandomRotation(degrees=30), ka.PerImageStandardization()]
        return ka.Pipeline([*first, make("RandomTint"), ka.MixUp(num_classes=6), *last])

    inputs = {"images": smooth(6, 20, 24), "labels": np.arange(6, dtype="int32")}
    augment, native = build(), run(build(), inputs)
    assert calls == [(12, 14, 3), (12, 14, 3), (1, 1, 6)]  # the last are the labels
    mapped = tf.data.Dataset.from_tensor_slices(inputs).batch(6).map(lambda x: augment(x, key=0))
    served = next(mapped.as_numpy_iterator())
    with on_numpy():
        defined = run(build(), inputs)
    assert_alike(native, defined, 1e-3)
    assert_alike(served, defined, 1e-3)


@pytest.mark.parametrize("training", [True, False])
def test_geometry_that_shares_a_resampling_is_not_cut_apart(training, many_shapes):
    def result():
        steps = [ka.Resize(9, 9), ka.RandomGaussianBlur(sigma=1), ka.Resize(20, 20)]
        steps += [ka.RandomInvert(), make("RandomRipple")]
        steps += [ka.RandAugment(operations=["rotate"])]
        return run(ka.Pipeline(steps), noise(3, 16, 16, 3), training=training)

    native = result()
    with on_numpy():
        assert_alike(native, result(), 0.02)


def test_a_subclass_is_not_taken_for_its_parent(calls):
    class Darker(ka.RandomBrightness):
        def adjust(self, images, params, value_range):
            return images / 2

    class Shifted(ka.RandomFlip):
        def to_input(self, x, y, params, size):
            x, y = super().to_input(x, y, params, size)
            return x, y * 0

    images = noise(2, 5, 6, 3)
    equal(run(Darker(shift=0.3), images), images / 2)
    equal(run(Shifted(p=1), images), images[:, [0] * 5, ::-1])
    assert not calls
