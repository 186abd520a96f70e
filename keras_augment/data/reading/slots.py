"""Decides how many slots for objects a batch has."""

from dataclasses import dataclass

SLOT_COUNTS = [8 * 2**power for power in range(24)]  # few, since a model compiles for each


def too_many_boxes(count: object, max_boxes: int) -> str:
    return f"An image has {count} boxes, above max_boxes={max_boxes}. Raise that."


@dataclass(frozen=True)
class Slots:
    """A batch gets as many as its fullest image needs, rounded up, unless their number is fixed."""

    most: int | None  # that any batch gets, if that is known
    fixed: int | None  # the same, if every batch gets that many

    @classmethod
    def of(cls, max_boxes: int | None, fullest: int | None) -> "Slots":
        """`fullest` counts the boxes of the source's fullest image, if that is known."""
        if max_boxes and fullest and fullest > max_boxes:
            raise ValueError(too_many_boxes(fullest, max_boxes))
        most = max_boxes or fullest
        return cls(most, most if max_boxes or (most and most <= SLOT_COUNTS[0]) else None)

    def wanted(self, present: int) -> int:
        """For a batch whose fullest image has `present` boxes."""
        if self.most and present > self.most:
            raise ValueError(too_many_boxes(present, self.most))
        rounded = next(count for count in SLOT_COUNTS if count >= present)
        return self.fixed or min(rounded, self.most or rounded)
