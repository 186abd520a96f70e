"""Fast, stateless image augmentation for Keras 3."""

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
