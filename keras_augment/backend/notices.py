"""Lets a process post a number that the workers of its data loaders read.

The number lies in a small temporary file, which a worker finds by its name. Shared memory would
have to be handed over, and a spawned worker that runs the script again is handed nothing.
"""

import contextlib
import hashlib
import multiprocessing
import os
import struct
import tempfile
import uuid
import weakref
from collections import Counter
from pathlib import Path

from keras_augment.backend import processes

_NUMBER = struct.Struct("d")
_made_at: Counter[str] = Counter()


class Notice:
    """A number that reaches the copies of this object in a loader's workers.

    `place` is the line of the program that makes it. By that, the twin that a spawned worker makes
    while it starts gets the same name.
    """

    def __init__(self, place: str) -> None:
        _made_at[place] += 1
        self._name = f"{place}#{_made_at[place]}"
        if processes.is_loader_worker():  # which makes one of its own
            self._name = uuid.uuid4().hex
        self._poster: int | None = None  # the process that has made the file

    def __setstate__(self, state: dict[str, str]) -> None:
        is_for_worker = processes.is_starting() or processes.is_loader_worker()
        self._name, self._poster = state["_name"] if is_for_worker else uuid.uuid4().hex, None

    def post(self, number: float) -> None:
        is_new = self._poster != os.getpid()
        with _path(self._name, os.getpid()).open("xb" if is_new else "r+b") as file:
            file.write(_NUMBER.pack(number))
        if is_new:
            self._poster = os.getpid()
            weakref.finalize(self, _take_down, self._name)

    def read(self) -> float | None:
        """In a loader's worker, what its parent has posted last, unless it has posted itself."""
        parent = multiprocessing.parent_process()
        if parent and self._poster != os.getpid() and processes.is_loader_worker():
            with contextlib.suppress(FileNotFoundError, struct.error):  # nothing is posted yet
                return float(_NUMBER.unpack(_path(self._name, parent.pid).read_bytes())[0])
        return None


def _path(name: str, poster: int | None) -> Path:
    run = multiprocessing.current_process().authkey  # random, and passed on to every child
    digest = hashlib.sha256(run + f"{poster} {name}".encode()).hexdigest()
    return Path(tempfile.gettempdir(), f"keras-augment-{digest[:32]}")


def _take_down(name: str) -> None:
    _path(name, os.getpid()).unlink(missing_ok=True)  # so a forked child leaves its parent's file
