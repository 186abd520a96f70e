"""Keeps two processes from writing the same thing at once."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Holds a lock, which is freed if the process dies.

    If it is taken and `wait` is false, raises TimeoutError.
    """
    with filelock.FileLock(path, timeout=-1 if wait else 0):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # on Windows, releasing the lock removes the file
                path.unlink()
