"""Stores this release's signatures and files: `python -m tests.release.stored`, once a release."""

import inspect
import json
from pathlib import Path

import keras
import numpy as np

import keras_augment as ka
from keras_augment.cli.options import parser
from tests.helpers import numpy
from tests.layers.examples import EXPORTED, fitting, make, needed_targets, pixels

HERE = Path(__file__).parent
IMAGES = (np.arange(4 * 6 * 8 * 3).reshape(4, 6, 8, 3) * 37 % 256).astype("uint8")
METHODS = {
    "Pipeline": ["__call__", "invert", "parameters", "summary"],
    "Strength": ["assign"],
    "ColorLayer": ["adjust", "draw"],
    "GeometricLayer": ["draw", "inference_parameters", "output_size", "to_input"],
    **{
        name: ["cached", "dataset", "examples", "folds", "holdout", "records", "subset", "verify"]
        for name in ka.__all__
        if name.endswith("Source")
    },
}


def signatures():
    """The parameters of everything public, and the flags of each command."""
    public = {name: getattr(ka, name) for name in ka.__all__}
    for module in ("callbacks", "recipes"):
        public |= {f"{module}.{n}": getattr(public[module], n) for n in public[module].__all__}
    public |= {f"{c}.{m}": getattr(public[c], m) for c, methods in METHODS.items() for m in methods}
    public["shared arguments"] = ka.ColorLayer.__base__
    found = {}
    for name, value in public.items():
        function = value.__init__ if inspect.isclass(value) else value
        listed = (
            inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
        )
        marks = {inspect.Parameter.KEYWORD_ONLY: "keyword "}
        found[name] = [marks.get(p.kind, "") + str(p.replace(annotation=p.empty)) for p in listed]
    commands = next(action.choices for action in parser()._actions if action.dest == "command")
    for name, command in commands.items():
        found[f"keras-augment {name}"] = [
            f"keyword {'/'.join(a.option_strings)}={a.default!r}" if a.option_strings else a.dest
            for a in command._actions
        ]
    return found


def inputs_for(name):
    return {"images": fitting(name, IMAGES), **needed_targets(name, (4,), 6, 8)}


def records(release):
    # From 0.3.0 on, masks with many gray levels are refused unless an earlier release wrote them.
    levels = 256 if release in ("0.1.0", "0.2.0") else 5
    boxes = {"boxes": np.float32([[1, 2, 5, 4]]), "labels": np.int64([1])}
    return [
        {
            "images": image,
            "labels": np.int64(n % 2),
            "segmentation_masks": np.uint8(np.int32(image[..., :1]) % levels),
            "bounding_boxes": boxes,
            "keypoints": np.float32([[n, 1, 1]]),
        }
        for n, image in enumerate(IMAGES)
    ]


def annotated_records():
    boxes = {"boxes": np.float32([[1, 2, 5, 4], [0, 0, 8, 3]]), "labels": np.int64([1, 0])}
    return [
        {
            "images": image,
            "bounding_boxes": boxes,
            "instance_masks": np.moveaxis(image[..., :2] % 2, 2, 0),
            "iscrowd": np.int64([0, 1]),
        }
        for image in IMAGES
    ]


def oriented_records():
    corners = np.float32([[[1, 2], [4, 1], [5, 4], [2, 5]]])
    boxes = {"corners": corners, "labels": np.int64([1])}
    return [{"images": image, "oriented_boxes": boxes, "w": np.float32(0.5)} for image in IMAGES]


def first_batch(folder):
    source, augment = ka.TFRecordSource(folder / "records"), ka.RandomBrightness(shift=0.2)
    return next(source.dataset(4, augment, training=True, seed=1, repeat=True).as_numpy_iterator())


def store(folder):
    folder.mkdir()
    lines = (f"{json.dumps(name)}: {json.dumps(listed)}" for name, listed in signatures().items())
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    layers = {name: make(name) for name in EXPORTED}
    configs = (
        f'"{n}": {json.dumps(keras.saving.serialize_keras_object(v))}' for n, v in layers.items()
    )
    (folder / "configs.json").write_text("{\n" + ",\n".join(configs) + "\n}\n")
    outputs = {n: pixels(numpy(layer(inputs_for(n), key=1))) for n, layer in layers.items()}

    ka.write_tfrecords(
        records(folder.name), folder / "records", class_names=["a", "b"], num_shards=2
    )
    ka.write_tfrecords(annotated_records(), folder / "objects")
    ka.write_tfrecords(oriented_records(), folder / "oriented")
    outputs["first batch"] = first_batch(folder)[0]

    augment = ka.recipes.cifar_distorted(4, value_range=(0, 255))
    model = keras.Sequential([keras.Input((6, 8, 3)), augment, keras.layers.Dense(2)])
    model(IMAGES, training=True)
    model.save(folder / "model.keras")
    outputs["model, training"] = numpy(model(IMAGES, training=True))
    outputs["model, inference"] = numpy(model(IMAGES))
    trainer = ka.AugmentedModel(keras.Sequential([keras.layers.Dense(2)]), ka.RandomFlip("both"))
    trainer(IMAGES, training=True)
    trainer.save(folder / "trainer.keras")
    outputs["trainer"] = numpy(trainer(IMAGES, training=True))
    rising = ka.RandAugment(magnitude=ka.Schedule({0: 0, 4: 1}), p=ka.Strength(0.9))
    varying = keras.Sequential([keras.Input((6, 8, 3), dtype="uint8"), rising])
    varying(IMAGES, training=True)
    varying.save(folder / "varying.keras")
    outputs["varying"] = numpy(varying(IMAGES, training=True))
    convolved = keras.Sequential(
        [keras.Input((6, 8, 3)), keras.layers.Conv2D(2, 3, padding="same")]
    )
    averaged = ka.TTAModel(convolved, [ka.RandomFlip(p=1), ka.Resize(6, 8)])
    averaged.save(folder / "averaged.keras")
    outputs["averaged"] = numpy(averaged(IMAGES / np.float32(255)))
    np.savez_compressed(folder / "outputs.npz", **outputs)


if __name__ == "__main__":
    store(HERE / ka.__version__)
