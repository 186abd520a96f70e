"""Decodes each kind of field inside a graph, a group of records at a time.

The codecs define the results, and give the cause where a check here fails. Importing a module
registers its kinds of field with `column`.
"""

from keras_augment.data.tfdata.decoders import (  # noqa: F401
    features,
    files,
    held,
    images,
    instances,
    weights,
)
from keras_augment.data.tfdata.decoders.group import Group

__all__ = ["Group"]
