"""Makes temporary folders, for copies of data that TensorFlow cannot read as it is."""

import shutil
import tempfile
import weakref
from pathlib import Path


def scratch_folder(owner: object) -> Path:
    """Makes a folder that is removed when `owner` is freed, or else when the process ends."""
    folder = tempfile.mkdtemp(prefix="keras_augment-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
