"""Sends a memory-mapped array to a worker as its place in its file, rather than as a copy."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np


def by_reference(array: Any) -> Any:
    """Returns what to pickle in place of an array, or of any view of a mapped one."""
    whole = array
    while isinstance(whole, np.ndarray) and not isinstance(whole.base, mmap.mmap):
        whole = whole.base
    # Changes to a map of mode "c" are not in its file.
    if not (isinstance(whole, np.memmap) and whole.filename and whole.mode != "c"):
        return array
    start = whole.offset + array.ctypes.data - whole.ctypes.data
    return _Reference((whole.filename, array.shape, array.dtype, start, array.strides))


@dataclass(frozen=True)
class _Reference:
    """Turns into the array when it is unpickled."""

    place: tuple[Any, ...]

    def __reduce__(self) -> Any:
        return _mapped_again, self.place


def _mapped_again(path: str, shape: Any, dtype: Any, start: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides)
