"""Describes the state of a file, so that a later change to it shows."""

import hashlib
import os
from typing import Any, NamedTuple

from keras_augment.data.files.paths import is_remote, located


class Version(NamedTuple):
    """Holds a file's path and size, and something that changes whenever it is written."""

    path: str
    size: int
    mark: Any


def version_of(path: str) -> Version:
    path = path if is_remote(path) else os.path.abspath(path)
    file = located(path.removeprefix("file://"))
    status = file.stat()
    if not is_remote(file):  # a program can set the modification time, but not the other two
        mark: Any = status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    else:  # a bucket sets the time itself. Where a file system keeps none, only the contents tell
        mark = status.st_mtime_ns or hashlib.sha256(file.read_bytes()).digest()
    return Version(path, status.st_size, mark)
