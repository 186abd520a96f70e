"""Compiles functions with XLA, once for each kind of arguments."""

from collections.abc import Callable, Hashable
from typing import Any

import keras

from keras_augment import switches
from keras_augment.backend import Library, Tensor, library_for, using

_MOST_EAGER_SHAPES = 16  # each compilation takes time and memory that is never freed


class Compiler:
    """Calls functions in compiled form, and keeps what it has compiled."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, name: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`. Functions of one name must be the same.

        The arguments may be nested. Their numbers and Nones are compiled in.
        """
        parts = keras.tree.flatten(arguments)
        places = [place for place, part in enumerate(parts) if hasattr(part, "shape")]
        tensors = [parts[place] for place in places]
        like = next((x for x in tensors if library_for(x).is_traced(x)), tensors[0])
        library = library_for(like)
        if not (library.compiles and switches.is_on(switches.XLA)):
            return function(*arguments)
        library = library.placed(like)
        kinds = ((tuple(x.shape), x.dtype) if hasattr(x, "shape") else x for x in parts)
        key = (name, library, *kinds)
        if key not in self._compiled:
            crowded = len(self._compiled) >= _MOST_EAGER_SHAPES and library.runs_eagerly
            if crowded and not library.is_traced(like):
                return function(*arguments)
            self._compiled[key] = library.compile(_of_tensors(function, arguments, places), tensors)
        return self._compiled[key](*tensors)


def _of_tensors(function: Callable[..., Any], arguments: Any, places: list[int]) -> Any:
    """`function`, taking a library and the tensors among its arguments. It holds on to none."""
    frame = keras.tree.map_structure(lambda x: None if hasattr(x, "shape") else x, arguments)

    def of_tensors(library: Library, *tensors: Tensor) -> Any:
        parts = keras.tree.flatten(frame)
        for place, tensor in zip(places, tensors, strict=True):
            parts[place] = tensor
        with using(library):
            return function(*keras.tree.pack_sequence_as(frame, parts))

    return of_tensors
