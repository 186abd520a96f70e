"""Starts the processes that must not wait for Keras: the command line, and the writer's workers.

Importing keras_augment imports Keras, which takes seconds, since the layers have to be registered
before a saved model is loaded. That is why this module lies outside the package.
"""

import importlib.util
import sys
from typing import Any


def _open_package() -> None:
    """Makes the package's modules importable one by one, without running its `__init__`."""
    spec = importlib.util.find_spec("keras_augment")
    assert spec, "The launcher is installed with the package."
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))


def main() -> int:
    """The `keras-augment` command."""
    _open_package()
    from keras_augment.cli.main import main

    return main()


def start_worker(plugins: dict[str, Any], decoders: dict[str, Any]) -> None:
    """Readies a worker with the user's Pillow plugins. To stay light, it cannot import Keras."""
    from PIL import Image

    for name, (factory, accept) in plugins.items():
        Image.register_open(name, factory, accept)
    Image.DECODERS.update(decoders)
    _open_package()
    sys.modules.update(dict.fromkeys(("keras", "tensorflow")))  # type: ignore[arg-type]
