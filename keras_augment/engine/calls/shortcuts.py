"""Repeats a direct call on a small NumPy array with one call of the kernel.

The usual way through Keras and the engine takes far longer than augmenting such an image. Once the
same kind of call has come several times, all that it decides is known, and is kept as a `Shortcut`.
"""

import functools
import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment import switches
from keras_augment.arguments import is_integer
from keras_augment.backend import Library, Tensor, internals, library_for, using
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeds
from keras_augment.engine.run import natively
from keras_augment.engine.run.program import Program
from keras_augment.engine.run.stretch import Given
from keras_augment.native import kernel

_MOST_KINDS = 64
_MOST_VALUES = 2**18  # in a result. The usual way shares larger ones among the cores.
_IN_WORKER = NumpyLibrary()


@functools.cache
def _of_backend() -> Library:
    return library_for(None)


@dataclass(frozen=True)
class Shortcut:
    """The kernel's work for one kind of call, and the shape in which its result is returned."""

    routine: kernel.Routine
    shape: tuple[Any, ...]
    moves_channels: bool  # to the front, before it gets that shape
    counts: bool  # whether a call without a key has draws to make


class Shortcuts:
    """One layer's shortcuts, for the kinds of call that keep coming."""

    def __init__(self, program: Program, seeds: Seeds) -> None:
        self.program, self._seeds = program, seeds
        self._calls: Counter[Hashable] = Counter()
        self._made: dict[Hashable, Shortcut | None] = {}

    def __call__(self, images: np.ndarray, options: dict[str, Any]) -> Tensor | None:
        """The call's result, or None if it has to go the usual way."""
        key, training = options.get("key"), options.get("training")
        if (
            len(options) > (key is not None) + (training is not None)
            or not (key is None or is_integer(key))
            or not (training is None or isinstance(training, bool))
            or internals.is_in_keras_call()
            or not switches.is_on(switches.NATIVE)
        ):
            return None
        in_worker = self._seeds.is_in_worker()
        library = _IN_WORKER if in_worker else _of_backend()
        if (place := library.eager_place()) is None:
            return None
        dtype = self.program.layer.compute_dtype
        kind = images.shape, images.dtype, key is None, training, in_worker, place, dtype
        shortcut = self._made.get(kind) or self._make(kind, library, images, key, training)
        if shortcut is None:
            return None
        seeds: tuple[int, int] | None = (0 if key is None else keys.fold(int(key)), 0)
        if key is None and shortcut.counts:
            seeds = self._seeds.next_on_host(library)
        if seeds is None:
            return None
        result = shortcut.routine(images, *seeds)
        if shortcut.moves_channels:
            result = np.ascontiguousarray(result.transpose(0, 3, 1, 2))
        return library.adopt(result.reshape(shortcut.shape))

    def _make(
        self, kind: Hashable, library: Library, images: np.ndarray, key: Any, training: bool | None
    ) -> Shortcut | None:
        if len(self._calls) > _MOST_KINDS:
            self._calls.clear()
            self._made.clear()
        self._calls[kind] += 1
        if self._calls[kind] == natively.CALLS_BEFORE_NOTING + 1:
            self._made[kind] = self._shortcut(library, images, key is None, training is not False)
        return self._made.get(kind)

    def _shortcut(
        self, library: Library, images: np.ndarray, keyless: bool, training: bool
    ) -> Shortcut | None:
        """None unless the kernel makes the whole result, in its final dtype."""
        program = self.program
        is_plain = program.views == ("",) and not program.settings.channels_first
        if not (is_plain and images.dtype.isnative and images.ndim < 5 and images.size):
            return None
        if program.layer._varying or program.mixes:
            return None
        counts = keyless and training and program.draws
        with using(library):
            flat = {"images": library.convert(images)}
            stretch = program.stretch(flat, training, "", as_dict=False)
            if not natively.is_possible(stretch, Given(flat, ())):
                return None
        assert stretch.leave
        shape, dtype = stretch.leave.shape("images"), stretch.leave.dtype("images")
        if not 0 < math.prod(side or 0 for side in shape) <= _MOST_VALUES:
            return None
        formula = natively.sole_formula(stretch, images.dtype.name, 2 if counts else 1)
        if formula is None:
            return None
        routine = kernel.Routine(formula, images, stretch.plan.after.shape, dtype)
        return Shortcut(routine, shape, stretch.leave.layout.wanted.channels_first, counts)
