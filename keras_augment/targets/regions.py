"""A source's instance masks in compact form, in which they cost the same for any number of objects.

The outlines of an image's objects cut it into *regions*, so that the same objects cover all the
pixels of one. A *map* holds the number of each pixel's region, and moves as any mask does. Each
object has a list of the regions that it covers, its *members*, padded with 0. The masks themselves
are painted once, at the end, straight into the batch.
"""

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.native import regions as natively
from keras_augment.native.script import Colors, Script
from keras_augment.targets.base import Extents, Slots
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides
from keras_augment.targets.objects import INSTANCE_MASKS, ObjectMasks, extents_of
from keras_augment.targets.planes import Fill, Mask

# The numbers are float32, for which the kernel has arithmetic. Each image that is laid over
# another adds a channel.
REGION_MAP = "instance_masks/regions"  # (images, height, width, layers)
MEMBERS = "instance_masks/members"  # int32 of (images, slots, regions)


class RegionMap(Mask):
    """The number of each pixel's region."""

    is_internal = has_layers = True

    def fill(self, color: Fill, mask_value: float | None, settings: Settings) -> Fill:
        return (0.0,)

    def as_part(self, array: Tensor, number: int, parts: int) -> Tensor:
        """Deals the numbers out among the parts, so that no two of them share one."""
        if isinstance(array, Script):
            return array.then([Colors(0, 0).linear(gain=parts, offset=number)])
        return array * parts + number


class Members(ObjectMasks):
    """The regions that each object covers. They come out as its instance mask."""

    is_internal = is_compact = True

    def result_name(self, name: str) -> str:
        return INSTANCE_MASKS

    def as_part(self, array: Tensor, number: int, parts: int) -> Tensor:
        return ops.where(array > 0, array * parts + number, array)

    def extents(self, arrays: Arrays) -> Extents:
        region_map, members = arrays[REGION_MAP], arrays[MEMBERS]
        had_pixels = ops.sum(members[..., :1], axis=2) > 0
        if natively.takes(region_map):
            return Extents(natively.measured(region_map, members)[..., :4], had_pixels)
        return Extents(extents_of(painted(region_map, members)), had_pixels)

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        members = arrays[MEMBERS]
        if slots is not None:
            members = members * ops.cast(slots.kept, "int32")[..., None]
        return {INSTANCE_MASKS: layout.from_rows(painted(arrays[REGION_MAP], members), lead)}

    def dtype(self, name: str, layout: Layout) -> str:
        return "uint8"

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        return (*super().shape(name, layout, image)[:-1], *image[:2])

    def covered(self, arrays: Arrays) -> Tensor:
        members = arrays[MEMBERS]
        is_listed = ops.count_each(members, _numbers_in(members)) > 0
        is_listed = ops.cast(is_listed & (ops.arange(_numbers_in(members)) > 0), "uint8")
        return ops.max(ops.look_up(is_listed, ops.cast(arrays[REGION_MAP], "int32")), axis=3) > 0

    def areas(self, arrays: Arrays, hidden: Tensor | None = None) -> Tensor:
        region_map = arrays[REGION_MAP]
        if hidden is not None:
            region_map = ops.where(hidden[..., None], 0.0, region_map)
        if natively.takes(region_map):
            return natively.measured(region_map, arrays[MEMBERS])[..., 4]
        numbers, members = ops.cast(region_map, "int32"), arrays[MEMBERS]
        areas = ops.look_up(ops.count_each(numbers, _numbers_in(members)), members)
        return ops.cast(ops.sum(areas * ops.cast(members > 0, "int32"), axis=2), "float32")


def _numbers_in(members: Tensor) -> Tensor:
    """More than any region's number, by the shape alone. Each region is in some list."""
    _, slots, length = ops.shape(members)
    return slots * (length + 1) + 1


def painted(region_map: Tensor, members: Tensor) -> Tensor:
    """The (images, slots, height, width) masks of 0 and 1. This cannot be compiled."""
    if natively.takes(region_map):
        return natively.painted(region_map, members)
    (count, height, width, layers), (_, slots, length) = map(ops.shape, (region_map, members))
    numbers = ops.cast(region_map, "int32")
    both = [ops.reshape(each, (-1,)) for each in (numbers, members)]
    total = ops.max(ops.concatenate([*both, ops.constant([0], "int32")], axis=0)) + 1
    is_member = ops.count_each(ops.reshape(members, (count * slots, length)), total) > 0
    table = ops.cast(is_member & (ops.arange(total) > 0), "uint8")
    table = ops.reshape(table, (count, slots, total))
    masks = ops.take_each(table, ops.reshape(numbers, (count, height * width * layers)), 2)
    return ops.max(ops.reshape(masks, (count, slots, height, width, layers)), axis=4)
