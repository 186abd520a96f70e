"""Sample weights and side inputs, which mixing blends as it does the labels."""

import pickle

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_augment as ka
from keras_augment.data.reading import weights as reading
from tests.data.files import flat, numbered_raw, pack, save, write
from tests.helpers import close, noise, numpy

# Image n has the class n, so a mixed label says how much of each image went in.
WEIGHTS = np.float32([0, 0.5, 300, 2])
META = np.float32([[-5, 1], [0, 2], [1000, 3], [7, 4]])
MIXERS = [ka.MixUp, ka.CutMix, ka.Mosaic, ka.CopyPaste]
OPTIONS = {"x": ["images", "meta"], "sample_weight": "w"}


def check(meta, labels, weights):
    labels, weights = numpy(labels), numpy(weights)
    assert labels.max(1).min() < 0.99
    assert weights.dtype == "float32" and weights.shape == (len(labels),)
    np.testing.assert_allclose(weights, labels @ WEIGHTS, atol=1e-3)
    np.testing.assert_allclose(numpy(meta), labels @ META, atol=1e-3)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("weighted")
    paths = [save(root / f"{n}.png", noise(8 + n, 8, 3, seed=n)) for n in range(4)]
    features = {"w": WEIGHTS.tolist(), "meta": META, "code": [3, 1, 4, 1], "site": list("abcd")}
    return ka.ImageFolderSource(paths, labels=range(4), features=features | {"bad": [1, 1, -2, 1]})


def mixing(**options):
    return ka.Pipeline([ka.Resize(8, 8), ka.MixUp(alpha=4)], seed=0, **options)


@pytest.mark.every_backend
@pytest.mark.parametrize("mixer", MIXERS)
def test_every_mixer_gives_the_labels_blend(mixer, route):
    inputs = {"images": noise(4, 8, 8, 3), "labels": np.arange(4), "w": WEIGHTS, "meta": META}
    if mixer is ka.CopyPaste:
        inputs["instance_masks"] = noise(4, 3, 8, 8) // 200
    mix = ka.Pipeline([mixer(num_classes=4, p=0.9)], targets={"w": "blended", "meta": "blended"})
    outputs = mix(inputs, key=1)
    check(outputs["meta"], outputs["labels"], outputs["w"])


@pytest.mark.parametrize("mixer", MIXERS[:3])
def test_a_weight_is_not_the_target_that_a_mixer_needs(mixer):
    with pytest.raises(ValueError, match="received no labels"):
        mixer(targets={"w": "blended"})({"images": noise(4, 8, 8, 3), "w": WEIGHTS})


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("size", [None, (8, 8)])
def test_a_dataset_mixes_weights_and_side_inputs(source, size):
    batches = source.cached(resize=size).dataset(4, mixing(), training=True, **OPTIONS)
    ((x, labels, weights),) = batches.as_numpy_iterator()
    check(x["meta"], labels, weights)


@pytest.mark.slow
def test_objects_of_stored_records_are_pasted_with_their_weights(tmp_path):
    def record(n):
        boxes = {"boxes": [[0, 0, 8, 8]], "labels": [0]}
        objects = {"bounding_boxes": boxes, "instance_masks": noise(1, 8, 8, seed=n) // 128}
        return {"images": noise(8, 8, 3), "labels": n, "w": WEIGHTS[n], "meta": META[n], **objects}

    source, y = pack(list(map(record, range(4))), tmp_path / "a"), ["labels", "instance_masks"]
    paste = ka.Pipeline([ka.CopyPaste(share=1), ka.Mosaic()])
    examples = source.examples(paste, training=True, y=y, **OPTIONS)
    batches = source.dataset(4, paste, training=True, y=y, **OPTIONS)
    for x, targets, weights in (*batches, examples.collate(list(examples))):
        check(x["meta"], targets["labels"], weights)


@pytest.mark.every_backend
def test_collate_mixes_them_too(source):
    examples = pickle.loads(pickle.dumps(source.examples(mixing(), training=True, **OPTIONS)))
    x, labels, weights = examples.collate(list(examples))
    check(x["meta"], labels, weights)
    for pipeline in (ka.Resize(8, 8), mixing()):
        examples = source.examples(
            pipeline, training=False, x=["images", "code"], sample_weight="code"
        )
        x, _, weights = keras.tree.map_structure(numpy, examples.collate(list(examples)))
        assert weights.dtype == "float32" and weights.tolist() == x["code"].tolist() == [3, 1, 4, 1]


def test_codes_and_text_are_mixed_or_kept_only_on_request(source):
    def batch(key, **options):
        examples = source.examples(
            mixing(**options), training=True, x=["images", key], y=["labels", "site"]
        )
        x, y = examples.collate(list(examples))
        return x[key], y["labels"]

    for key, content in [("code", "int64 values"), ("site", "text")]:
        with pytest.raises(ValueError, match=f"'{key}' cannot be mixed.*{content}.*'unchanged'"):
            batch(key)
    codes, labels = batch("code", targets={"code": "blended"})
    np.testing.assert_allclose(codes, labels @ [3, 1, 4, 1], atol=1e-5)
    assert batch("code", targets={"code": "unchanged"})[0].tolist() == [3, 1, 4, 1]
    assert (batch("meta", targets={"meta": "unchanged"})[0] == META).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": "bad"}, "2.png.*sample weight 'bad' is -2"),
        ({"sample_weight": "meta"}, "one number for each record, among .*'w'"),
        ({"sample_weight": "site"}, "one number for each record"),
        ({"sample_weight": WEIGHTS}, "the key of a feature"),
        ({"sample_weight": "w", "y": None}, "have no target"),
    ],
)
def test_bad_weights(source, options, message):
    with pytest.raises(ValueError, match=message):
        source.dataset(1, training=False, **options)


def test_a_records_feature_is_a_weight_until_one_is_nan(tmp_path, monkeypatch):
    stored = [r | {"w": w} for r, w in zip(numbered_raw(3), [0.5, 2.0, np.nan], strict=True)]
    source = ka.TFRecordSource(write(tmp_path / "a.tfrecord", stored), features=["w"])
    monkeypatch.setattr(reading, "_CHECKED_BYTES", 0)
    batches = source.dataset(2, training=False, sample_weight="w").as_numpy_iterator()
    assert next(batches)[2].tolist() == [0.5, 2]
    with pytest.raises(Exception, match="record 2: its sample weight 'w' is nan"):
        next(batches)


class Judge(keras.Model):
    """Has as its loss how far the weights and the side input are from the labels' blend."""

    def call(self, x):
        return x["meta"]

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        errors = ops.abs(sample_weight - ops.sum(y * ops.array(WEIGHTS), 1))
        errors += ops.sum(ops.abs(y_pred - ops.matmul(y, ops.array(META))), 1)
        return ops.max(errors) + ops.cast(ops.min(ops.max(y, 1)) > 0.99, "float32")


@pytest.mark.every_backend
@pytest.mark.slow(quick_cases=1)
@pytest.mark.filterwarnings("ignore:The model does not have any trainable weights")
@pytest.mark.parametrize(
    "weights", [{"sample_weight": WEIGHTS}, {"class_weight": dict(enumerate(WEIGHTS))}]
)
def test_an_augmented_model_mixes_them_too(weights):
    model = ka.AugmentedModel(Judge(), ka.MixUp(alpha=4, num_classes=4, seed=0))
    model.compile("sgd")
    x = {"images": noise(4, 8, 8, 3), "meta": META}
    assert model.fit(x, np.arange(4), verbose=0, **weights).history["loss"][0] < 0.01


@pytest.mark.every_backend
@pytest.mark.slow
def test_a_model_learns_from_a_side_input_and_ignores_what_weighs_nothing(tmp_path):
    ages = np.tile([-1.0, 1.0], 8)
    is_sound = np.arange(16) < 4  # most of the labels are wrong, and have the weight 0
    paths = [save(tmp_path / f"{n}.png", flat(0)) for n in range(16)]
    features = {"meta": ages[:, None], "w": is_sound}
    source = ka.ImageFolderSource(paths, labels=np.where(is_sound, 3, -3) * ages, features=features)
    inputs = {
        "images": keras.Input((4, 4, 3), name="images"),
        "meta": keras.Input((1,), name="meta"),
    }
    joined = layers.Concatenate()([layers.Flatten()(inputs["images"]), inputs["meta"]])
    model = keras.Model(inputs, layers.Dense(1)(joined))
    model.compile(keras.optimizers.SGD(1.0), "mse")
    batches = source.dataset(16, ka.RandomFlip(), training=True, repeat=True, **OPTIONS)
    model.fit(batches, steps_per_epoch=12, verbose=0, shuffle=False)
    close(
        model({"images": np.zeros((2, 4, 4, 3)), "meta": ages[:2, None]}),
        np.array([[-3], [3]]),
        0.01,
    )
