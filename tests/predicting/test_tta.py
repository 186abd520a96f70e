"""A TTAModel gives the mean that NumPy and SciPy give, and is a model like any other."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from scipy import ndimage

import keras_augment as ka
from tests.helpers import BACKEND, close, needs_open_sizes_in_onnx, noise, numpy
from tests.predicting.networks import (
    Subclassed,
    called,
    classified,
    convolved,
    floats,
    mean_over_symmetries,
    model_of,
)

every_backend = pytest.mark.every_backend
TURNED = {"degrees": (30, 30)}


def many_outputs(x):
    return {
        "classes": classified(x),
        "masks": convolved(x),
        "coarse": convolved(x, 2),
        "fine": layers.UpSampling2D()(convolved(x)),
        "depth": convolved(x)[..., 0],
    }


def zoomed(array, height, width):
    factors = 1, height / array.shape[1], width / array.shape[2], 1
    return ndimage.zoom(array, factors, order=1, mode="nearest", grid_mode=True)


@every_backend
@pytest.mark.parametrize("views, turns", [("flips", (0, 2)), ("dihedral", range(4))])
def test_named_views_on_images_that_are_not_square(views, turns):
    model, images = model_of(many_outputs), floats(2, 8, 12, 3)
    found = ka.TTAModel(model, views).predict_on_batch(images)
    close(found, mean_over_symmetries(model, images, turns), 1e-5)


@every_backend
@pytest.mark.slow
def test_layers_that_flip_and_turn_are_undone_exactly_at_any_scale():
    turns = [ka.RandomQuarterTurn(turns=ka.Choice([count])) for count in (1, 2, 3)]
    flip = ka.RandomFlip(p=1)
    views = [*turns, ka.OneOf([flip]), *(ka.Pipeline([flip, turn]) for turn in turns)]
    model, images = model_of(many_outputs, (8, 8, 3)), floats(2, 8, 8, 3)
    found = ka.TTAModel(model, views).predict_on_batch(images)
    close(found, mean_over_symmetries(model, images, range(4)), 1e-4)


@every_backend
def test_a_scale_is_undone():
    model = model_of(lambda x: [convolved(x), convolved(x, 2), classified(x)])
    images = floats(2, 8, 12, 3)
    plain, large = called(model, images), called(model, zoomed(images, 12, 20))
    back = [zoomed(large[0], 8, 12), zoomed(large[1], 4, 6), large[2]]
    found = ka.TTAModel(model, [ka.Resize(12, 20)]).predict_on_batch(images)
    close(found, [(a + b) / 2 for a, b in zip(plain, back, strict=True)], 1e-4)


@every_backend
def test_a_rotation_counts_only_where_it_shows_the_image():
    def rotated(array, degrees, **options):
        return ndimage.rotate(array, degrees, (1, 2), reshape=False, order=1, **options)

    model, images = model_of(convolved), floats(1, 15, 21, 3)
    plain = called(model, images)
    back = rotated(called(model, rotated(images, 30, mode="grid-constant")), -30, mode="nearest")
    y, x = np.mgrid[-7:8, -10:11]
    cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
    is_shown = (abs(cos * x + sin * y) <= 10.5) & (abs(cos * y - sin * x) <= 7.5)
    assert 0.7 < is_shown.mean() < 0.9
    fill = rotated(np.zeros((1, 15, 21)), 30, mode="grid-constant", cval=1)
    is_shown &= rotated(fill, -30, mode="nearest")[0] < 1e-3
    found = ka.TTAModel(model, [ka.RandomRotation(**TURNED)]).predict_on_batch(images)
    close(found, np.where(is_shown[..., None], (plain + back) / 2, plain), 1e-4)


def test_what_a_crop_cut_off_gets_no_weight_though_a_pad_follows():
    model, images = model_of(lambda x: x + 1), floats(1, 8, 8, 3)
    view = ka.Pipeline([ka.CenterCrop(4, 6), ka.CenterCrop(8, 8)])
    close(ka.TTAModel(model, [view])(images), images + 1, 1e-5)


def test_a_layer_that_is_switched_off_does_not_count_as_random():
    model, images = model_of(convolved), floats(2, 6, 8, 3)
    view = ka.Pipeline([ka.RandomRotation(degrees=30, p=0), ka.RandomFlip(p=0)])
    close(ka.TTAModel(model, [view])(images), called(model, images), 1e-4)


def test_a_view_may_change_colours():
    images = noise(2, 6, 6, 3)
    model = model_of(lambda x: ops.cast(x, "float32") ** 2, dtype="uint8")
    found = ka.TTAModel(model, [ka.RandomInvert(p=1)])(images)
    close(found, (images**2.0 + (255.0 - images) ** 2) / 2, 0.01)


def test_a_uint8_model_gets_rounded_pixels():
    model = model_of(lambda x: ops.mean(ops.cast(x, "float32"), (1, 2)), (None, None, 1), "uint8")
    images = np.uint8([[10, 11], [11, 11]]).reshape(1, 2, 2, 1)
    close(ka.TTAModel(model, [ka.Resize(1, 1)])(images), np.float32([[(10.75 + 11) / 2]]))


@every_backend
@pytest.mark.parametrize("by_layer", [False, True])
def test_channels_first(by_layer):
    last, images = model_of(lambda x: [convolved(x, 2), convolved(x)[..., 0]]), floats(2, 8, 12, 3)

    def as_first(x):
        coarse, depth = last(ops.transpose(x, (0, 2, 3, 1)))
        return [ops.transpose(coarse, (0, 3, 1, 2)), depth]

    first, stated = model_of(as_first, (3, 8, 12)), {"data_format": "channels_first"}
    flips = [ka.RandomFlip(mode, p=1, **stated) for mode in ("horizontal", "vertical", "both")]
    model = ka.TTAModel(first, flips) if by_layer else ka.TTAModel(first, **stated)
    coarse, depth = mean_over_symmetries(last, images)
    found = model.predict_on_batch(images.transpose(0, 3, 1, 2))
    close(found, [coarse.transpose(0, 3, 1, 2), depth], 1e-4)


def test_half_precision_does_not_overflow():
    model = model_of(lambda x: ops.cast(x, "float16"))
    found = ka.TTAModel(model)(np.full((1, 2, 2, 3), 60000, "float32"))
    assert found.dtype == "float16" and (numpy(found) == 60000).all()


@every_backend
def test_it_evaluates_with_a_loss_for_each_named_output():
    model = model_of(lambda x: [classified(x, name="kind"), convolved(x, name="depth")])
    images, y = floats(4, 6, 6, 3), {"kind": floats(4, 3), "depth": floats(4, 6, 6, 2)}
    averaged = ka.TTAModel(model)
    averaged.compile(loss={"kind": "mae", "depth": "mse"})
    kind, depth = mean_over_symmetries(model, images)
    right = np.abs(kind - y["kind"]).mean() + np.square(depth - y["depth"]).mean()
    close(averaged.evaluate(images, y, verbose=0, return_dict=True)["loss"], right, 1e-5)


def with_uint8_input(views, shape=(None, None, 3)):
    def outputs(x):
        x = layers.Rescaling(1 / 255)(x)
        # Keras itself cannot export a padded convolution with a stride for open sizes.
        return {"classes": classified(x), "masks": layers.MaxPooling2D(1, 2)(convolved(x))}

    if views == "layers":
        views = [ka.RandomRotation(**TURNED), ka.Pipeline([ka.RandomFlip(p=1), ka.Resize(16, 16)])]
    return ka.TTAModel(model_of(outputs, shape, "uint8"), views)


@every_backend
@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("views", ["dihedral", "layers"])
def test_it_is_saved_and_loaded(views, tmp_path):
    model, images = with_uint8_input(views), noise(2, 8, 12, 3)
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    close(loaded.predict_on_batch(images), model.predict_on_batch(images), 1e-6)


@every_backend
@pytest.mark.slow
def test_a_subclassed_model_is_averaged_and_saved(tmp_path):
    model, images = ka.TTAModel(Subclassed()), floats(2, 6, 8, 3)
    found = model.predict(images, verbose=0)
    close(found, mean_over_symmetries(model.model, images), 1e-5)
    model.save(tmp_path / "a.keras")
    close(keras.saving.load_model(tmp_path / "a.keras")(images), found, 1e-5)


def test_the_weights_of_a_users_view_are_saved(tmp_path):
    class Dimming(ka.ColorLayer):
        def __init__(self, **kwargs):
            super().__init__(value_range=(0, 1), **kwargs)
            self.gain = self.add_weight((), "ones")

        def adjust(self, images, params, value_range):
            return images * self.gain

    view, images = Dimming(), floats(1, 4, 4, 3)
    view.gain.assign(0.5)
    ka.TTAModel(model_of(layers.ReLU()), [view]).save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras", {"Dimming": Dimming})
    close(loaded(images), 0.75 * images, 1e-5)


def test_it_can_be_a_layer_of_another_model():
    inner, images = model_of(convolved), floats(2, 6, 8, 3)
    model = keras.Sequential([keras.Input((6, 8, 3)), ka.TTAModel(inner), layers.ReLU()])
    assert model.output_shape == (None, 6, 8, 2)
    close(model(images), mean_over_symmetries(inner, images).clip(0), 1e-5)


@every_backend
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(16, 16, 3), (None, None, 3)], ids=["fixed", "open"])
@pytest.mark.parametrize("views", ["dihedral", "layers"])
@needs_open_sizes_in_onnx
def test_it_is_exported_without_a_call(views, shape, tmp_path):
    model = with_uint8_input(views, shape)
    images = noise(3, shape[0] or 8, shape[1] or 12, 3)
    path, options = tmp_path / "served", {"verbose": False}
    options["format"] = "onnx" if BACKEND == "torch" else "tf_saved_model"
    if views == "layers" and shape[0] is None and BACKEND != "tensorflow":
        with pytest.raises(ValueError, match="for one image size only"):
            model.export(path, **options)
        options["input_signature"] = [keras.InputSpec("uint8", (None, 8, 12, 3))]
    model.export(path, **options)
    if BACKEND == "torch":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        served = session.run(None, {session.get_inputs()[0].name: images})
        found = dict(zip(["classes", "masks"], served, strict=True))
    else:
        served = tf.saved_model.load(path)
        found = served.serve(images)
    close(found, model.predict_on_batch(images), 5e-3)  # a pixel may be rounded the other way


def rows_of(count, width):
    return lambda x: layers.Reshape((count, width))(layers.Dense(count * width)(classified(x)))


@pytest.mark.parametrize("size", [32, None])
@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: {"boxes": classified(x)}, "'boxes' of shape .* name of boxes"),
        (lambda x: [convolved(x), classified(x, name="keypoints")], "'keypoints' of shape"),
        (lambda x: {"head": {"pred_boxes": convolved(x)}}, "'head/pred_boxes' of shape"),
        (lambda x: {"bbox_head": classified(x)}, "name of boxes"),
        (lambda x: {"instance_masks": convolved(x)}, "single objects"),
        (lambda x: ops.argmax(convolved(x), -1), "dtype int32 holds ids"),
        (lambda x: convolved(x) > 0, "dtype bool holds ids"),
        (rows_of(4, 4), r"\(None, 4, 4\) and dtype float32 is no map"),
        (rows_of(100, 92), "is no map"),
        (lambda x: ops.expand_dims(convolved(x), 1), "is no map"),
    ],
)
def test_outputs_that_cannot_be_averaged_are_refused_at_once(function, message, size):
    model = model_of(function, (size, size, 3))
    with pytest.raises(ValueError, match=message):
        ka.TTAModel(model)


@every_backend
def test_the_outputs_of_a_subclassed_model_are_refused_in_its_first_call():
    class Ids(keras.Model):
        def call(self, images):
            return {"classes": ops.argmax(images, -1)}

    with pytest.raises(ValueError, match=r"'classes' of shape .* holds ids"):
        ka.TTAModel(Ids())(floats(1, 6, 6, 3))


@pytest.mark.parametrize(
    "views, message",
    [
        (lambda: [ka.RandomFlip()], r"random: .* has p=0.5"),
        (lambda: [ka.Pipeline([ka.RandomFlip(p=0.9999)])], r"has p=0.9999"),
        (lambda: [ka.RandomFlip(p=ka.Strength(1.0))], "it is random"),
        (lambda: [ka.RandomRotation(degrees=10)], "draws its 'degrees'"),
        (lambda: [ka.RandomCrop(4, 4)], "draws its 'top'"),
        (lambda: [ka.OneOf([ka.RandomFlip(p=1), ka.Pipeline([])])], "draws its 'index'"),
        (lambda: [ka.RandomGaussianNoise(sigma=(0.1, 0.1), value_range=(0, 1))], "it is random"),
        (lambda: [ka.MixUp(num_classes=2)], "mixes images"),
        (lambda: [ka.Pipeline([ka.Rescale(to=(0, 1))])], "range of the values with Rescale"),
        (lambda: [ka.Resize(16, 16)], "gives 16x16x3 images, but the model takes only 8x12x3"),
        (lambda: "dihedral", "A quarter turn gives 12x8x3"),
        (lambda: "flip", "`views` must be"),
        (lambda: [], "`views` must be"),
        (lambda: ka.RandomFlip(p=1), "`views` must be"),
        (lambda: [layers.RandomFlip()], "`views` must be"),
    ],
)
def test_bad_views_are_refused(views, message):
    model, views = model_of(convolved, (8, 12, 3)), views()
    with pytest.raises(ValueError, match=message):
        ka.TTAModel(model, views)


def test_bad_models_and_inputs_are_refused():
    with pytest.raises(ValueError, match=r"must be a keras\.Model"):
        ka.TTAModel(np.flip)
    with pytest.raises(ValueError, match="must take one batch of images"):
        ka.TTAModel(model_of(layers.Dense(2), (5,)))
    with pytest.raises(ValueError, match="Pass data_format='channels_first'"):
        ka.TTAModel(model_of(layers.ReLU(), (3, 32, 32)))
    with pytest.raises(ValueError, match="both channels_first and channels_last"):
        flip = ka.RandomFlip(p=1, data_format="channels_first")
        ka.TTAModel(model_of(convolved), [flip], data_format="channels_last")
    with pytest.raises(ValueError, match="with four axes"):
        ka.TTAModel(model_of(convolved))(floats(8, 8, 3))


@pytest.mark.every_backend
def test_the_fill_of_a_view_stays_out_of_the_mean():
    model = keras.Sequential([keras.Input((None, None, 1)), layers.Identity()])
    views = [ka.RandomRotation(degrees=(10, 10)), ka.Letterbox(25, 45)]
    ones = np.ones((1, 32, 32, 1), "float32")
    close(numpy(ka.TTAModel(model, views)(ones)), ones, 1e-3)
