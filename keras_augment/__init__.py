"""Fast, stateless image augmentation for Keras 3."""

import typing

try:
    from keras_augment.api import *  # noqa: F403
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "Keras is set to use TensorFlow, which is not installed. Set the environment variable "
        "KERAS_BACKEND to torch or jax before this import, or run `pip install tensorflow`.",
        name=error.name,
    ) from None
from keras_augment.api import __all__ as __all__
from keras_augment.version import __version__ as __version__

if not typing.TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> None:
        """Points to the one layer whose name people do not guess."""
        is_erasing = any(word in name.lower() for word in ("erasing", "cutout", "dropout"))
        hint = ". For erasing, cutout and coarse dropout, use ka.RandomInpaintMask." * is_erasing
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
