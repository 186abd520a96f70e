"""How inputs are laid out and targets are treated. One set holds for a whole pipeline."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from keras_augment import arguments
from keras_augment.arguments import is_integer, is_sequence, refuse
from keras_augment.backend import Tensor
from keras_augment.engine.points import BOX_FORMATS, INSTANCE_MASKS

RESERVED_KEYS = (
    "images",
    "labels",
    "segmentation_masks",
    "bounding_boxes",
    "keypoints",
    "inpaint_masks",
)
# Programs for 0.1.0 may declare "instance_masks" in `targets`, and it then is what they say.
KNOWN_KEYS = (*RESERVED_KEYS, INSTANCE_MASKS)
_KINDS = "image", "mask", "map", "unchanged"


@dataclass(frozen=True)
class Settings:
    """The layout of a pipeline's input, and the rules for its targets."""

    data_format: str = "channels_last"
    box_format: str = "xyxy"
    min_box_visibility: float = 0.0
    keypoint_pairs: tuple[tuple[int, int], ...] = ()
    targets: tuple[tuple[str, str], ...] = ()  # the further keys that move, with their kinds
    unchanged: tuple[str, ...] = ()  # the further keys that are declared to stay as they are
    class_mask_fill: float = 0.0  # under a layer that has no `mask_fill_value`

    def for_sources(self) -> "Settings":
        """The same, in the layout that every source gives."""
        return replace(self, data_format="channels_last", box_format="xyxy")

    def keeps_box(self, visibility: Tensor) -> Tensor:
        return (visibility > 0) & (visibility >= self.min_box_visibility - 1e-6)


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
        allowed = "a dict from your own keys to 'image', 'mask', 'map' or 'unchanged'"
        raise refuse(name, value, allowed)
    return tuple(sorted(value.items()))


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "data_format": lambda n, v: arguments.one_of(n, v, ("channels_last", "channels_first")),
    "box_format": lambda n, v: arguments.one_of(n, v, BOX_FORMATS),
    "min_box_visibility": lambda n, v: arguments.number(n, v, 0, 1),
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
