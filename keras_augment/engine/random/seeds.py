"""Where the draws of a call without a key come from, wherever the call is made."""

import itertools
import os
import random
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_augment.backend import Library, Tensor, internals, ops, processes
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.random import keys
from keras_augment.engine.random.strengths import Levels

_counting = threading.RLock()


@dataclass(frozen=True)
class Seeding:
    """Where a call's draws come from."""

    key: Tensor  # int32: a scalar, or one per image
    default_seed: Tensor | None = None  # for layers without a seed. None: `key` overrides all seeds
    places: Tensor | None = None  # of the images in their batch, if they are not all of it
    count: Tensor | None = None  # of the layer's calls before this one, where it counts them
    levels: Levels = field(default_factory=dict)  # of the strengths that vary

    def tensors(self) -> list[Tensor]:
        return [self.key] if self.default_seed is None else [self.key, self.default_seed]


def seeding_of(state: Tensor, place: int) -> Seeding:
    """From a counter's seed and count."""
    state = ops.cast(state, "int32")
    stream = (ops.replica() + 4099 * place) * ops.constant(keys.GOLDEN, "int32")
    return Seeding(state[1] + stream, state[0], count=state[1])


class Seeds:
    """A layer's default seed, and its count of calls.

    The count lies in a Keras variable, so that a compiled model can advance it. Making that
    variable starts the backend, which is why a child process puts it off until it is needed.

    Updating the variable takes longer than augmenting a small image. So a run of quick calls counts
    in Python, and the variable catches up before anything else uses it.
    """

    def __init__(self, default: int) -> None:
        self.default = default
        self._home = None if processes.is_starting() else os.getpid()  # where the user made it
        self._counter: keras.random.SeedGenerator | None = None
        self._calls = 0  # until there is a counter, and while that is behind
        self._is_behind = False
        self._is_shared = False  # with compiled code, which advances the counter unseen
        self._first_token: int | None = None
        self._worker_keys: dict[int, Iterator[int]] = {}  # by process
        self._examples = 0  # that a loader has drawn in the process where the layer was made
        self._map_counter: Any = None

    def __getstate__(self) -> dict[str, Any]:
        kept = {"_counter": None, "_calls": int(self.state[1]), "_map_counter": None}
        return vars(self) | kept | {"_worker_keys": {}, "_is_behind": False, "_is_shared": False}

    def counter(self) -> keras.random.SeedGenerator:
        with _counting:
            if self._counter is None:
                with internals.outside_traces():
                    self._counter = keras.random.SeedGenerator(self.default)
                    if self._calls:
                        self.state = np.array([self.default, self._calls])
            self.catch_up()
            return self._counter

    def catch_up(self, *, for_good: bool = False) -> None:
        """Writes the calls that were counted in Python into the variable.

        Pass `for_good` once other code may read the variable unseen, as a compiled model does.
        From then on, every call is counted in the variable itself.
        """
        with _counting:
            self._is_shared |= for_good
            if self._is_behind:
                with internals.outside_traces():
                    self.state = self.state

    @property
    def state(self) -> np.ndarray:
        """The default seed and the count, as a saved model holds them."""
        if self._counter and not self._is_behind:
            return np.asarray(self._counter.state.numpy(), "int64")
        return np.array([self.default, self._calls], "int64")

    @state.setter
    def state(self, state: np.ndarray) -> None:
        self.default, self._calls = map(int, state)
        self._is_behind = False
        if self._counter:
            self._counter.state.assign(state.astype(self._counter.state.dtype))

    def for_dataset(self, token: int) -> int:
        """Returns the default seed for a source's dataset that was given no seed.

        Each such dataset has a random `token`, which is mixed in so that no two draw alike. The
        first token cancels out, so a program with one dataset draws by the layer's seed alone.
        """
        self._first_token = token if self._first_token is None else self._first_token
        return self.default ^ token ^ self._first_token

    def by_counter(self, place: int) -> Seeding:
        """For the next call. `place` tells apart the layers of one model that share a seed."""
        if not internals.can_update(self.counter().state):
            raise ValueError("Under jax.jit every call would draw the same. Pass `key=`.")
        with _counting:
            return seeding_of(ops.next_seed(self.counter()), place)

    def next_on_host(self, library: Library) -> tuple[int, int] | None:
        """The key and the seed of the next direct call, unless the counter has to give them."""
        if isinstance(library, NumpyLibrary):
            return keys.fold(self._next_in_worker(0)), self.default
        with _counting:
            if self._counter is None:
                return None
            if (state := library.in_place(self._counter.state)) is not None:
                seed, count = state.tolist()
                state[1] += 1
                return count, seed
            if self._is_shared:
                return None
            if not self._is_behind:
                self.default, self._calls = self.state.tolist()
            self._is_behind, self._calls = True, self._calls + 1
            return self._calls - 1, self.default

    def in_map(self) -> Seeding:
        """For each element of a user's own dataset, where Keras's counter would race or freeze."""
        from keras_augment.backend import tensorflow_keys

        if not tensorflow_keys.must_repeat():
            return Seeding(tensorflow_keys.fresh())
        self._map_counter = self._map_counter or tensorflow_keys.Counter()
        return Seeding(self._map_counter.next(), ops.constant(self.default, "int32"))

    def is_in_worker(self, *, in_model: bool = False) -> bool:
        """Whether other processes have copies of the layer, which would all count alike.

        In a mere pool of processes, a copy that is being trained keeps the draws of its seed.
        """
        if processes.is_loader_worker():
            return True
        return self._home != os.getpid() and processes.is_pool_worker() and not in_model

    def in_worker(self, place: int) -> Seeding:
        """For the next call. Each worker counts on from a key of its own."""
        key = keys.as_key(self._next_in_worker(place))
        return Seeding(key, ops.constant(self.default, "int32"))

    def next_for_loader(self) -> int:
        """The key for a source's next example. Where the layer was made, the keys just count."""
        if self._home != os.getpid() or self.is_in_worker():
            return self._next_in_worker(0)
        with _counting:
            self._examples += 1
            return self._examples

    def _next_in_worker(self, place: int) -> int:
        if os.getpid() not in self._worker_keys:
            start = random.Random(processes.loader_seed()).getrandbits(32)  # None asks for entropy
            self._worker_keys.setdefault(os.getpid(), itertools.count(start))
        return (next(self._worker_keys[os.getpid()]) + 4099 * place * keys.GOLDEN) % 2**32
