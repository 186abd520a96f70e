"""A model whose train step augments its targets too."""

import copy

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_augment as ka
from tests.data import annotated
from tests.data.files import pack
from tests.helpers import BACKEND, close, equal, noise, numpy

pytestmark = [pytest.mark.every_backend, pytest.mark.filterwarnings("ignore:.*shuffle=True")]
JIT = BACKEND != "torch"  # where compiling takes a minute, and has a test of its own
IMAGES = noise(8, 8, 8, 1)


def identity(side=6):
    return keras.Sequential([keras.Input((side, side, 1)), layers.Dense(1, None, False, "ones")])


def frozen(network, pipeline, y="labels", loss="mae", **options):
    model = ka.AugmentedModel(network, pipeline, y)
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def losses(model, *data, epochs=3, **options):
    return model.fit(*data, epochs=epochs, verbose=0, shuffle=False, **options).history["loss"]


def moving():
    return ka.Pipeline([ka.RandomCrop(6, 6), ka.RandomFlip()])


@pytest.mark.oldest
@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    "options", [{"jit_compile": False}, {"jit_compile": JIT, "steps_per_execution": 1 + JIT}]
)
def test_the_loss_and_the_metrics_see_the_moved_targets(options):
    model = frozen(identity(), moving(), "segmentation_masks", metrics=["mse"], **options)
    history = model.fit(IMAGES, IMAGES, batch_size=2, epochs=2, verbose=0).history
    assert history == {"loss": [0, 0], "mse": [0, 0]}
    assert len(set(losses(model, IMAGES, IMAGES * 0, batch_size=2))) == 3
    centres = IMAGES[:, 1:7, 1:7]
    close(np.array(model.evaluate(IMAGES, IMAGES * 0, verbose=0)[0]), centres.mean())
    equal([model.predict(IMAGES, verbose=0), model(IMAGES)], [centres] * 2)
    assert (numpy(model(IMAGES, training=True)) != centres).any()


@pytest.mark.slow
def test_mixup_learns_from_a_sources_uint8_batches(tmp_path):
    labels = np.arange(48) % 3
    images = noise(48, 10, 10, 3) // 2 + 127 * np.eye(3, dtype="uint8")[labels, None, None]
    source = pack((images, labels), tmp_path / "set")
    network = keras.Sequential([layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")])
    augment = ka.Pipeline([ka.MixUp(alpha=1), ka.Rescale(to=(-1, 1))])
    model = ka.AugmentedModel(network, augment)
    model.compile(keras.optimizers.Adam(0.2), "categorical_crossentropy", metrics=["accuracy"])
    batches = source.dataset(8, training=True, seed=0)
    assert batches.element_spec[0].dtype == "uint8"
    mixed = losses(model, batches, epochs=6)[-1]
    loss, accuracy = model.evaluate(source.dataset(16, training=False), verbose=0)
    assert accuracy == 1 and loss < 0.3 < mixed  # a blend has no one right class
    assert model.predict(images, verbose=0).argmax(1).tolist() == labels.tolist()
    close(model.network(images / 127.5 - 1), model.predict(images, verbose=0))


@pytest.mark.slow
def test_a_segmentation_net_learns_under_mixed_precision(request):
    keras.config.set_dtype_policy("mixed_float16")
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    masks = np.kron(noise(32, 4, 4) % 2, np.ones((4, 4), "uint8"))[..., None]
    images = masks * 150 + noise(*masks.shape) // 4
    steps = [ka.RandomCrop(12, 12), ka.RandomQuarterTurn(), ka.Rescale(to=(-1, 1))]
    network = keras.Sequential([layers.Conv2D(2, 1)])
    model = ka.AugmentedModel(network, ka.Pipeline(steps), y="segmentation_masks")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.2), loss, jit_compile=JIT)
    assert losses(model, images, masks, batch_size=8, epochs=10)[-1] < 0.05


class Detector(keras.Model):
    """Finds one square's box from the image's centre of mass, and has a loss of its own."""

    def __init__(self):
        super().__init__()
        self.head = layers.Dense(4)

    def call(self, images):
        places, weights = ops.arange(16, dtype="float32") / 8 - 1, images[..., 0] / (255 * 16)
        across, down = (ops.sum(ops.sum(weights, axis) * places, 1) for axis in (1, 2))
        return 8 + 8 * self.head(ops.stack([across, down], 1))

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return ops.mean(ops.square(y["boxes"][:, 0] - y_pred))


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "jax", reason="once is enough, and JAX passes the most state around")
def test_a_detector_learns_places_that_only_the_augmentation_shows(tmp_path):
    image, boxes = np.zeros((24, 24, 1), "uint8"), {"boxes": [[9, 10, 13, 14]], "labels": [0]}
    image[10:14, 9:13] = 255
    source = pack([{"images": image, "bounding_boxes": boxes}] * 64, tmp_path / "set")
    augment = ka.Pipeline([ka.RandomCrop(16, 16), ka.RandomFlip("both")])
    model = ka.AugmentedModel(Detector(), augment, y="bounding_boxes")
    model.compile(keras.optimizers.Adam(0.1), jit_compile=JIT)
    batches = source.dataset(16, training=True, y="bounding_boxes", seed=0, repeat=True)
    losses(model, batches, epochs=1, steps_per_epoch=150)
    close(model.network(np.float32(image[None, 8:, 2:18])), np.float32([[7, 2, 11, 6]]), 0.2)


def test_a_dict_of_targets_with_one_that_the_pipeline_makes():
    images = keras.Input((6, 6, 1))
    same = identity()(images)
    outputs = {"clean": same, "depth": same, "age": layers.GlobalMaxPooling2D()(same) * 0}
    steps = [ka.RandomCrop(6, 6), ka.Snapshot("clean"), ka.RandomBrightness(shift=(1, 1))]
    pipeline, loss = ka.Pipeline(steps, targets={"depth": "map"}), dict.fromkeys(outputs, "mae")
    model = frozen(keras.Model(images, outputs), pipeline, list(outputs), loss)
    y = {"depth": np.float32(IMAGES), "age": np.full((8, 1), 3, "float32")}
    logs = model.train_on_batch(IMAGES, y, return_dict=True)
    assert logs["age_loss"] == 3 and logs["depth_loss"] == logs["clean_loss"] > 100


def test_a_snapshot_alone_needs_no_y():
    steps = [ka.RandomCrop(6, 6), ka.Snapshot("clean"), ka.RandomInvert()]
    model = frozen(identity(), ka.Pipeline(steps), "clean")
    assert losses(model, IMAGES * 0, epochs=1) == [255]
    assert model.evaluate(IMAGES, verbose=0) == 0


def test_keypoints_keep_their_precision_beside_half_precision_images():
    class Zeros(keras.Model):
        def call(self, images):
            return ops.zeros((1, 1, 2), "float32")

    flip = ka.RandomFlip(p=1, dtype="mixed_bfloat16")
    model = ka.AugmentedModel(Zeros(), flip, "keypoints", dtype="mixed_bfloat16")
    model.compile(loss="mae")
    loss = model.test_on_batch(noise(1, 2, 2000, 1), np.float32([[[1001.25, 1]]]))
    assert loss == 501.125


def test_weights_for_each_image_work():
    model = frozen(identity(), moving(), "segmentation_masks")
    images, weights = np.full((2, 8, 8, 1), 4, "uint8"), np.float32([1, 0])[:, None, None]
    assert losses(model, images, images * 0, epochs=1, sample_weight=weights) == [2]


@pytest.mark.oldest
@pytest.mark.slow
def test_a_saved_model_goes_on_with_the_same_draws_and_optimizer(tmp_path):
    model = ka.AugmentedModel(identity(), moving(), y="segmentation_masks")
    model.compile(keras.optimizers.Adam(0.1), "mse")
    losses(model, IMAGES, IMAGES // 2)
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    restored = ka.AugmentedModel(identity(), moving(), y="segmentation_masks")
    restored.load_weights(tmp_path / "a.weights.h5")
    again = keras.saving.load_model(tmp_path / "a.keras")
    equal(restored(IMAGES, training=True), again(IMAGES, training=True))
    assert losses(loaded, IMAGES, IMAGES // 2) == losses(model, IMAGES, IMAGES // 2)
    assert type(loaded.network) is keras.Sequential


class Echo(keras.Model):
    """Has the x of the first image's first keypoint as its loss."""

    def call(self, images):
        return images

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return y[0, 0, 0, 0]


@pytest.mark.oldest
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model does not have any trainable weights")
def test_a_sources_keypoint_pairs_are_adopted_and_saved(tmp_path):
    source = ka.CocoSource(annotated.write_coco(tmp_path)).subset([0])
    batches = source.dataset(1, training=False, y="keypoints")
    model = frozen(Echo(), ka.RandomFlip(p=1), "keypoints", None)
    assert losses(model, batches, epochs=1) == [60 - 30.5]  # where the other ear was
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras", custom_objects={"Echo": Echo})
    assert loaded.train_on_batch(*next(batches.as_numpy_iterator())) == 60 - 30.5


def test_further_inputs_reach_the_network():
    inputs = {
        "images": keras.Input((6, 6, 1), name="images"),
        "lift": keras.Input((1,), name="lift"),
    }
    network = keras.Model(inputs, identity()(inputs["images"]) + inputs["lift"][:, None, None])
    model = frozen(network, moving(), "segmentation_masks")
    x = {"images": IMAGES, "lift": np.full((8, 1), 2, "float32")}
    assert losses(model, x, IMAGES, epochs=1) == [2]


class OwnStep(keras.Model):
    def train_step(self, *given):
        pass


BOXES = {"boxes": np.zeros((8, 1, 4), "float32"), "labels": np.zeros((8, 1), "int32")}
MIX = ka.MixUp(num_classes=2)


@pytest.mark.parametrize(
    ("pipeline", "y", "data", "message"),
    [
        (moving(), "masks", {}, "`y` must be among .*'segmentation_masks'"),
        (MIX, ["labels", "age"], {}, "`y` must be among"),
        (keras.layers.Identity(), "labels", {}, "`pipeline` must be"),
        (moving(), "labels", {"y": IMAGES}, "would stay as it is.*y='segmentation_masks'"),
        (moving(), "labels", {"y": IMAGES[:, ::2, ::2]}, "would stay as it is"),
        (moving(), "labels", {"y": BOXES}, "would stay as it is.*y='bounding_boxes'"),
        (moving(), "labels", {"y": BOXES["boxes"]}, "would stay as it is"),
        (moving(), "labels", {"y": np.zeros((8, 5, 2))}, "would stay as it is.*y='keypoints'"),
        (moving(), "labels", {"y": {"seg": IMAGES, "age": np.zeros(8)}}, "'labels/seg' of shape"),
        (moving(), "labels", {"y": (np.zeros(8), IMAGES)}, "'labels/1' of shape"),
        (moving(), ["own"], {"y": {"own": {"seg": IMAGES}}}, "'own/seg'.*pipeline's `targets`"),
        (moving(), ["own"], {"y": {"own": BOXES}}, "'own/boxes' of shape"),
        (moving(), "labels", {}, r"needs a `y` that holds \['labels'\]"),
        (moving(), ["labels", "keypoints"], {"y": np.zeros(8)}, "must be a dict with the keys"),
        (MIX, "labels", {"y": {"a": np.zeros(8), "b": np.zeros(8)}}, "Only one array of labels"),
        (ka.Snapshot("clean"), "clean", {"y": IMAGES}, "makes 'clean' itself"),
        (MIX, "labels", {"y": np.arange(8)}, "label 2 is not among.*num_classes=2"),
        (moving(), "keypoints", {"y": np.zeros((8, 2, 3))}, "`keypoint_pairs`"),
        (MIX, "labels", {"y": np.zeros(8), "sample_weight": -np.ones(8)}, "A weight is -1"),
        (MIX, "labels", {"y": np.zeros(8), "class_weight": {0: np.nan}}, "A weight is nan"),
        (MIX, "labels", {"y": np.zeros(8), "sample_weight": np.ones((8, 8, 8))}, "for each pixel"),
        (
            moving(),
            "segmentation_masks",
            {"y": IMAGES, "sample_weight": np.ones((8, 8, 8))},
            "Weights for each pixel",
        ),
    ],
)
def test_what_cannot_be_kept_right_is_refused(pipeline, y, data, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        frozen(identity(None), copy.deepcopy(pipeline), y).fit(IMAGES, **data, verbose=0)


def test_further_inputs_are_not_left_unmixed():
    model, x = frozen(identity(), copy.deepcopy(MIX)), {"images": IMAGES, "site": np.arange(8)}
    with pytest.raises(ValueError, match="'site' cannot be mixed"):
        model._targets.augmented(x, np.zeros(8), None, training=True)


@pytest.mark.parametrize(
    "loss", ["sparse_categorical_crossentropy", keras.losses.SparseCategoricalCrossentropy()]
)
def test_mixed_labels_refuse_a_sparse_loss(loss):
    model = frozen(identity(8), copy.deepcopy(MIX), loss=loss)
    with pytest.raises((ValueError, RuntimeError), match="a sparse loss cannot"):
        model.fit(IMAGES, np.zeros(8, "int32"), verbose=0)


@pytest.mark.oldest
@pytest.mark.slow
def test_export_points_to_a_way_that_works(tmp_path):
    model = frozen(identity(), ka.Pipeline([ka.RandomCrop(6, 6), ka.MixUp(num_classes=2)]))
    with pytest.raises(ValueError, match="Export `.network`"):
        model.export("nowhere")
    whole = keras.Sequential([keras.Input((8, 8, 1), dtype="uint8"), model])
    equal(whole(IMAGES), IMAGES[:, 1:7, 1:7])
    if BACKEND != "torch":  # whose export to this format needs torch-xla
        whole.export(tmp_path / "served", verbose=False)
        served = pytest.importorskip("tensorflow").saved_model.load(tmp_path / "served")
        equal(served.serve(IMAGES).numpy(), IMAGES[:, 1:7, 1:7])


@pytest.mark.oldest
def test_a_networks_own_steps_are_never_passed_over_in_silence():
    class OwnPredictions(keras.Sequential):
        def predict_step(self, *given):
            pass

        test_step = predict_step

    class OwnMetrics(keras.Sequential):
        def compute_metrics(self, *given):
            pass

    with pytest.raises(ValueError, match="`compute_metrics` of its own.*`metrics`"):
        frozen(OwnMetrics([layers.Dense(1)]), moving()).fit(IMAGES, np.zeros(8))
    frozen(OwnMetrics([layers.Dense(1)]), moving(), metrics=[])._check_own_methods(tests=True)
    model = frozen(OwnPredictions([layers.Dense(1)]), moving())
    with pytest.raises(ValueError, match="`test_step` of its own"):
        model.fit(IMAGES, np.zeros(8), validation_split=0.5)
    with pytest.raises(ValueError, match="`predict_step` of its own"):
        model.predict(IMAGES, verbose=0)
    with pytest.raises(ValueError, match="OwnStep has a `train_step` of its own"):
        ka.AugmentedModel(OwnStep(), moving())
