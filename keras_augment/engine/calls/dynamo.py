"""Puts a layer's call into a `torch.compile` graph, in one piece.

torch.compile first reads Python's bytecode, and ends its graph at whatever it cannot follow, such
as most of the engine. So here it sees one function of tensors. Its next stage runs that function on
stand-ins and records the operations, much as JAX and TensorFlow do.
"""

import dataclasses
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from keras_augment.backend import Arrays, Tensor, internals
from keras_augment.engine.calls import modes
from keras_augment.engine.plan.facts import Facts
from keras_augment.targets.table import BUILT_IN, among, flatten_all, unflatten

_FACTS = tuple(field.name for field in dataclasses.fields(Facts))  # a graph can hold a tuple

_layers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def register(layer: Any, name: str) -> None:
    """A graph can hold a text, but not a layer."""
    _layers[name] = layer


def is_reading() -> bool:
    return bool(torch.compiler.is_dynamo_compiling())


def call(
    name: str,
    states: list[Tensor],
    inputs: Any,
    key: Any = None,
    training: bool | None = None,
    step: Any = None,
    place_in_model: int | None = None,
    facts: Facts | None = None,
) -> Any:
    flat = flatten_all(inputs) if isinstance(inputs, Mapping) else {"images": inputs}
    flat = {n: torch.as_tensor(array) for n, array in flat.items() if hasattr(array, "shape")}
    key, step = _as_tensor(key, flat["images"]), _as_tensor(step, flat["images"])
    training = internals.inherited_training() if training is None else training
    dicts = {t.key: inputs[t.key] for t in among(flat, BUILT_IN) if t.owns_slots}
    inner = {
        key: {n: a for n, a in own.items() if torch.is_tensor(a)} for key, own in dicts.items()
    }
    known = () if facts is None else tuple(getattr(facts, fact) for fact in _FACTS)
    how = training, place_in_model, internals.called_by_model(), known
    results = _in_graph(name, *how, key, step, states, flat, inner)
    views: dict[str, Arrays] = {}
    for (view, own_key), result in zip(_keys_after(name, tuple(flat)), results, strict=True):
        views.setdefault(view, {})[own_key] = result
    outputs = {view: unflatten(arrays, inputs) for view, arrays in views.items()}
    return outputs.get("", outputs)


def _as_tensor(number: Any, like: Tensor) -> Tensor | None:
    if isinstance(number, int):  # as a tensor, each new one needs no new graph
        return torch.full((), number, dtype=torch.int64, device=like.device)
    return None if number is None else torch.as_tensor(number)


@torch.compiler.assume_constant_result
def _keys_after(name: str, keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """The view and the key of each result."""
    made = _layers[name]._program.made_keys
    return tuple((view, key) for view in made for key in sorted({*keys, *made[view]}))


@torch.compiler.allow_in_graph
def _in_graph(
    name: str,
    training: bool | None,
    place: int | None,
    by_model: bool,
    known: tuple[Any, ...],
    key: Tensor,
    step: Tensor,
    states: list[Tensor],
    flat: Arrays,
    inner: dict[str, Arrays],
) -> list[Tensor]:
    layer, inputs = _layers[name], unflatten(flat, {})
    training = modes.is_training(flat["images"], training, place, by_model=by_model)
    inputs |= inner  # with their further keys, which are to be checked
    layer._check_call(inputs, training, place)
    outputs = layer._augmented(inputs, key, training, step, place, Facts(*known), states)
    wanted = _keys_after(name, tuple(flat))
    return [flatten_all(outputs[view] if view else outputs)[own] for view, own in wanted]
