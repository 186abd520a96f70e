"""`keras-augment preview`."""

import argparse
import json
import zipfile
from pathlib import Path
from typing import Any

import keras
from PIL import Image

from keras_augment import arguments, recipes
from keras_augment.cli.opening import layout_of, opened
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.viz.preview import preview


def run(given: argparse.Namespace) -> int:
    if Path(given.output).suffix.lower() not in Image.registered_extensions():
        raise arguments.refuse("output", given.output, "a picture's name, such as out.png")
    pipeline = _saved_pipeline(Path(given.pipeline)) if given.pipeline else None
    if given.recipe:
        pipeline = getattr(recipes, arguments.one_of("recipe", given.recipe, recipes.__all__))()
    source = opened(layout_of(given.files, given), given.on_error)
    picture = preview(
        source,
        pipeline,
        count=given.count,
        variants=given.variants,
        seed=given.seed,
        font=given.font,
    )
    Path(given.output).parent.mkdir(parents=True, exist_ok=True)
    picture.save(given.output)
    print(f"Saved {given.output}")
    return 0


def _saved_pipeline(path: Path) -> Augmentation:
    """Builds only the augmentation layers, so the rest of a model need not be loadable."""
    import keras_augment.api  # noqa: F401  (registers every layer)

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                config = json.loads(archive.read("config.json"))
        else:
            config = json.loads(path.read_bytes())
        layers = [keras.saving.deserialize_keras_object(found) for found in _layer_configs(config)]
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        cause = str(error).splitlines()[0][:200]
        raise ValueError(f"{path} is not a .keras model or a layer config ({cause}).") from None
    if not layers:
        raise ValueError(
            f"{path} holds no keras_augment layer. Save a model that has one, or write "
            "json.dumps(keras.saving.serialize_keras_object(pipeline)) to a file."
        )
    return layers[0] if len(layers) == 1 else Pipeline(layers)


def _layer_configs(node: Any) -> list[dict[str, Any]]:
    if isinstance(node, dict) and "default_data_format" in (node.get("config") or ()):
        return [node]
    inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [config for child in inner for config in _layer_configs(child)]
