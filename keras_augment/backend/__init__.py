"""Array operations for whichever library holds the images.

`keras.ops` cannot run inside tf.data under JAX or torch, so layers compute through `ops`, which
the engine points at Keras's backend or at plain TensorFlow. Private APIs of dependencies are used
in this package and nowhere else.
"""

from keras_augment.backend.dispatch import (
    is_on_host,
    is_tensorflow_graph,
    library_for,
    ops,
    readable,
    using,
)
from keras_augment.backend.keras_library import ALIGNMENT, Arrays, Library, Tensor, aligned
from keras_augment.backend.unknown import Unknown

__all__ = [
    "ALIGNMENT",
    "Arrays",
    "Library",
    "Tensor",
    "Unknown",
    "aligned",
    "is_on_host",
    "is_tensorflow_graph",
    "library_for",
    "ops",
    "readable",
    "using",
]
