"""Fast, stateless image augmentation for Keras 3."""

import os as _os
import sys as _sys

from keras_augment.version import __version__ as __version__

# Importing Keras takes seconds, which `keras-augment --help` must not wait for.
if _os.path.basename("".join(_sys.argv[:1])) not in ("keras-augment", "keras-augment.exe"):
    from keras_augment.api import *  # noqa: F403
    from keras_augment.api import __all__ as __all__
