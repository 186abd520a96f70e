"""Several views of each image, in a direct call, in a model and in a dataset."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data import annotated
from tests.data.files import save
from tests.helpers import close, equal, noise, numpy, run, smooth

IMAGES = smooth(4, 16, 20)
every_backend = pytest.mark.every_backend


def two_sizes(**options):
    large = ka.Pipeline([ka.RandomResizedCrop(12, 12), ka.RandomBrightness(shift=0.2)])
    return ka.Views({"a": large, "b": large, "small": ka.RandomResizedCrop(6, 8)}, **options)


@every_backend
def test_views_draw_as_the_same_layers_would_one_after_another(route):
    lighter = ka.RandomBrightness(shift=0.2, clip=False, name="light")
    output = run(ka.Views({"a": lighter, "b": lighter}), IMAGES)
    shifts = numpy(ka.Pipeline([lighter, lighter]).parameters(IMAGES, key=0))
    for view, name in (("a", "light"), ("b", "light#2")):
        close(output[view], IMAGES + 255 * shifts[name]["shift"][:, None, None, None])
    assert (shifts["light"]["shift"] != shifts["light#2"]["shift"]).all()


@every_backend
def test_each_view_has_its_own_targets_and_shares_the_layers_around_it(route):
    views = ka.Views({"whole": ka.Pipeline([]), "part": ka.Crop(8, 10, left=2)})
    augment = ka.Pipeline([ka.RandomFlip(), views, ka.RandomInvert(p=0.5)])
    inputs = {"images": IMAGES, "segmentation_masks": IMAGES[..., :1], "labels": np.arange(4)}
    output = run(augment, inputs, 2)
    close(output["whole"], run(ka.Pipeline([ka.RandomFlip(), ka.RandomInvert(p=0.5)]), inputs, 2))
    for key in ("images", "segmentation_masks"):
        equal(output["part"][key], output["whole"][key][:, :8, 2:12])
    lines = []
    augment.summary((16, 20, 3), print_fn=lines.append)
    assert "View 'part'" in lines[0] and "8x10x3" in lines[0]


@pytest.mark.slow
@every_backend
def test_a_model_trains_on_views_of_two_sizes():
    images = keras.Input((16, 20, 3), dtype="uint8")
    views, dense = two_sizes()(images), keras.layers.Dense(1)
    assert [views[name].shape[1:3] for name in ("a", "small")] == [(12, 12), (6, 8)]
    means = [dense(keras.ops.mean(view, (1, 2)) / 255) for view in views.values()]
    model = keras.Model(images, keras.ops.abs(means[0] - means[1]) + keras.ops.abs(means[2]))
    model.compile(keras.optimizers.SGD(0.0), "mae")
    losses = model.fit(IMAGES, np.zeros(4), epochs=3, shuffle=False, verbose=0).history["loss"]
    assert len(set(losses)) == 3


@every_backend
def test_an_augmented_model_gets_each_views_own_masks(many_shapes):
    inputs = {name: keras.Input((8, 8, 1), name=name) for name in "ab"}
    same = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    network = keras.Model(inputs, {name: same(x) for name, x in inputs.items()})
    views = ka.Views(dict.fromkeys("ab", ka.RandomCrop(8, 8)))
    model = ka.AugmentedModel(network, views, y="segmentation_masks")
    model.compile(keras.optimizers.SGD(0.0), {"a": "mae", "b": "mae"})
    images = noise(4, 12, 12, 1)
    for masks, is_right in ((images, True), (images[:, ::-1], False)):
        loss = model.fit(images, masks, verbose=0).history["loss"][0]
        assert loss == 0 if is_right else loss > 50


@pytest.mark.slow
@every_backend
def test_an_augmented_model_trains_without_targets():
    class Agreement(keras.Model):
        def __init__(self):
            super().__init__()
            self.gain = self.add_weight(shape=(), initializer="ones")

        def call(self, views):
            difference = self.gain * (views["a"] - views["b"])
            self.add_loss(keras.ops.mean(keras.ops.abs(difference)))
            return difference

    model = ka.AugmentedModel(Agreement(), two_sizes(), y=None)
    model.compile(keras.optimizers.Adam(0.25))
    model.fit(IMAGES, epochs=2, verbose=0)
    assert numpy(model.network.gain.value) < 0.6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ka.Views([ka.RandomFlip()]), "a dict of layers"),
        (lambda: ka.Views({"a": [ka.RandomFlip()]}), "Put its layers in a ka.Pipeline"),
        (lambda: ka.Views({"images": ka.RandomFlip()}), "other than images"),
        (lambda: ka.Views({"a": keras.layers.Identity()}), "keras_augment layers only"),
        (lambda: ka.Views({"a": two_sizes()}), "can hold one Views"),
        (lambda: ka.Pipeline([ka.Snapshot("a"), two_sizes()]), "'a' is a key already"),
        (lambda: ka.OneOf([two_sizes()]), "every image must reach"),
        (lambda: ka.Pipeline([two_sizes()], p=0.5), "has no `p`"),
        (
            lambda: ka.Pipeline(
                [ka.Views({"a": ka.Pipeline([]), "b": ka.Grayscale()}), ka.RandomHue(shift=0.1)]
            ),
            "needs RGB",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_view_has_the_dtype_that_its_layer_would_give(many_shapes):
    rounded = ka.Resize(8, 8, output_dtype="uint8")
    output = run(ka.Views({"alone": rounded, "inside": ka.Pipeline([rounded])}), IMAGES)
    assert (output["alone"].dtype, output["inside"].dtype) == ("uint8", "float32")


def first(dataset, count):
    return list(dataset.take(count).as_numpy_iterator())


@pytest.mark.slow
def test_a_dataset_of_mixed_sizes_decodes_once_and_resumes(tmp_path):
    for n in range(6):
        save(tmp_path / f"{'xy'[n % 2]}/{n}.png", smooth(1, 20 + 3 * n, 30, seed=n)[0])
    source, options = ka.ImageFolderSource(tmp_path), {"training": True, "seed": 1, "repeat": True}
    dataset = source.dataset(2, two_sizes(), **options)
    batches = first(dataset, 5)
    views, labels = batches[0]
    assert {name: view.shape[1:3] for name, view in views.items()} == {
        "a": (12, 12),
        "b": (12, 12),
        "small": (6, 8),
    }
    assert labels.shape == (2,) and np.abs(views["a"] - views["b"]).mean() > 5
    resumed = source.dataset(2, two_sizes(), x="small", y=["a", "labels"], start_step=4, **options)
    views, labels = batches[4]
    equal(first(resumed, 1)[0], (views["small"], {"a": views["a"], "labels": labels}))

    def decoders(dataset):
        graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
        return sum(n.op.startswith("Decode") for f in graph.library.function for n in f.node_def)

    lone = ka.RandomResizedCrop(6, 8, interpolation="area")  # which decodes whole images too
    assert 0 < decoders(dataset) == decoders(source.dataset(2, lone, **options))


@pytest.mark.slow
def test_a_dataset_gives_moved_targets_by_view(tmp_path):
    source = ka.CocoSource(annotated.write_coco(tmp_path))
    views = ka.Views({"half": ka.Resize(20, 30), "whole": ka.Resize(40, 60)})
    images, y = first(source.dataset(3, views, training=False, y=["bounding_boxes", "names"]), 1)[0]
    right, boxes = annotated.expected("a"), y["bounding_boxes"]
    equal(images["whole"][0], right["images"])
    close(boxes["whole"]["boxes"][0, :2], right["bounding_boxes"]["boxes"])
    close(boxes["half"]["boxes"] * 2, boxes["whole"]["boxes"])
    assert len(y["names"]) == 3
    with pytest.raises(ValueError, match="have the key 'names', so a view needs another name"):
        source.dataset(3, ka.Views({"names": ka.Resize(4, 4)}), training=False)
