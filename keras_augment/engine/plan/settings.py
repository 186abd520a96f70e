"""Checks the settings that layers are given, and joins them into one set for a pipeline."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from keras_augment import arguments
from keras_augment.arguments import is_integer, is_sequence, refuse
from keras_augment.targets.boxes import BOX_FORMATS
from keras_augment.targets.layout import Settings
from keras_augment.targets.table import DECLARABLE, RESERVED_KEYS

_KINDS = (*DECLARABLE, "unchanged")
_FORMATS = "channels_last", "channels_first"


def _pairs(name: str, value: Any) -> tuple[tuple[int, int], ...]:
    if is_sequence(value) and all(is_sequence(pair, 2) for pair in value):
        indices = [index for pair in value for index in pair]
        if all(is_integer(i) and i >= 0 for i in indices) and len(set(indices)) == len(indices):
            return tuple((int(left), int(right)) for left, right in value)
    raise refuse(name, value, "a list of (left, right) keypoint indices, each used once")


def _targets(name: str, value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, Mapping) or not all(
        isinstance(key, str) and key not in RESERVED_KEYS and kind in _KINDS
        for key, kind in value.items()
    ):
        allowed = "a dict from your own keys to 'image', 'mask', 'map', 'blended' or 'unchanged'"
        raise refuse(name, value, allowed)
    return tuple(sorted(value.items()))


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "data_format": lambda n, v: arguments.one_of(n, v, _FORMATS),
    "output_format": lambda n, v: arguments.one_of(n, v, _FORMATS),
    "box_format": lambda n, v: arguments.one_of(n, v, BOX_FORMATS),
    "min_box_visibility": lambda n, v: arguments.number(n, v, 0, 1),
    "min_box_size": lambda n, v: arguments.number(n, v, 0),
    "boxes_from_masks": arguments.flag,
    "ignore_class": arguments.integer,
    "keypoint_pairs": _pairs,
    "targets": _targets,
}


def checked(**given: Any) -> tuple[tuple[str, Any], ...]:
    """The settings that one layer was given."""
    return tuple((n, _CHECKS[n](n, value)) for n, value in given.items() if value is not None)


def merged(given: Iterable[tuple[str, Any]], data_format: str) -> Settings:
    """Joins the settings of a pipeline's layers, which must not contradict each other."""
    values: dict[str, Any] = {}
    for name, value in given:
        if values.setdefault(name, value) != value:
            raise ValueError(
                f"`{name}` holds for a whole pipeline, but it is given as both "
                f"{values[name]!r} and {value!r}. Give it once, to the outermost Pipeline."
            )
    declared = values.get("targets", ())
    values["targets"] = tuple((key, kind) for key, kind in declared if kind != "unchanged")
    values["unchanged"] = tuple(key for key, kind in declared if kind == "unchanged")
    return Settings(**{"data_format": data_format, **values})
