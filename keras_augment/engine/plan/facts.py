"""What a source knows about its targets, which holds for a pipeline that does not say."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Facts:
    """Each fact is None where it is not known."""

    num_classes: int | None = None  # of integer labels
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None  # empty if no keypoint has a side
    ignored_class: int | None = None  # of the pixels in class masks that have no class
    blended: tuple[str, ...] | None = None  # the further keys that are mixed as the labels are

    @classmethod
    def of(cls, known: Mapping[str, Any]) -> "Facts":
        """Undoes `known`, after which a config may have turned tuples into lists."""
        pairs = known.get("keypoint_pairs")
        pairs = None if pairs is None else tuple((int(left), int(right)) for left, right in pairs)
        blended = tuple(known.get("blended", ())) or None
        return cls(known.get("num_classes"), pairs, known.get("ignored_class"), blended)

    def known(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def over(self, others: "Facts") -> "Facts":
        """These, and the others where these are not known."""
        return Facts(**others.known() | self.known())


# What layers took for granted up to 0.2.0. Those that were saved then keep their results by it.
ASSUMED_BY_OLD_CONFIGS = Facts(keypoint_pairs=(), ignored_class=0)
