"""Temporary copies of data that TensorFlow cannot read where it lies."""

import atexit
import shutil
import tempfile
from pathlib import Path


def scratch_folder() -> Path:
    """A new folder that lasts until the process ends, since datasets outlive their source."""
    folder = tempfile.mkdtemp(prefix="keras_augment-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
