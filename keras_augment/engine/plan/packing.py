"""Converts between a caller's arrays and the one layout that layers see, and back."""

from dataclasses import dataclass

from keras_augment.backend import Arrays, ops
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.passes import Plan
from keras_augment.targets.base import Target
from keras_augment.targets.implied import Implied
from keras_augment.targets.layout import Layout, Lead, Shape
from keras_augment.targets.table import among, settled


@dataclass(frozen=True)
class Packing:
    """Has each target pack its arrays for one plan, and unpack them after it."""

    layout: Layout
    plan: Plan

    def pack(
        self,
        flat: Arrays,
        size: Size | None = None,
        lead: Lead | None = None,
        *,
        implies: bool = True,
    ) -> Arrays:
        """`size` and `lead` are needed only where `flat` has no images to take them from.

        Without `implies`, the targets that the plan finds for itself are left out.
        """
        lead, kinds = lead or self.layout.lead(flat["images"]), self.plan.before.kinds
        arrays: Arrays = {}
        if size is None:
            sides = ops.shape(flat["images"])
            size = Size.of(*(sides[-2:] if self.layout.given.channels_first else sides[-3:-1]))
        for target in among(flat, kinds):
            arrays |= target.pack(flat, self.layout, lead, size)
        if "images" in arrays and ops.in_dataset(arrays["images"]):
            for target in among(sorted(arrays.keys() - {"images"}), kinds):
                if target.is_resampled:
                    _check_size(target, arrays)
        implied = [target for target in kinds.values() if implies and isinstance(target, Implied)]
        return arrays | {target.key: target.found(arrays, lead, size) for target in implied}

    def unpack(self, arrays: Arrays, lead: Lead, size: Size) -> Arrays:
        kinds = self.plan.after.kinds
        flat: Arrays = {}
        arrays, slots = settled(arrays, kinds, self.layout.wanted)
        for target in among(arrays, kinds):
            if target.result_name(target.key):
                flat |= target.unpack(arrays, self.layout, lead, size, slots)
        return flat

    @property
    def results(self) -> set[str]:
        """The names of the arrays that come out."""
        names = (target.result_name(name) for name, target in self.plan.after.kinds.items())
        return set(filter(None, names))

    def dtype(self, name: str) -> str:
        """The dtype in which an array comes out."""
        return self.plan.after.kinds[name].dtype(name, self.layout)

    def shape(self, name: str) -> Shape:
        """The shape in which an array comes out."""
        after = self.plan.after
        return after.kinds[name].shape(name, self.layout, after.snapshots.get(name, after.shape))


def _check_size(target: Target, arrays: Arrays) -> None:
    """In a dataset, sides that were unknown while tracing are compared while it runs."""
    images, array = arrays["images"], arrays[target.key]
    sides = slice(1, 3) if target.is_plane else slice(2, 4)
    if None in (*images.shape[1:3], *array.shape[sides]):
        (height, width), own = ops.shape(images)[1:3], ops.shape(array)[sides]
        matches = (own[0] == height) & (own[1] == width)
        ops.check(matches, f"{target.key!r} needs the height and the width of the images.")
