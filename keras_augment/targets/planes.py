"""The arrays that have a value for each pixel. Packed, they are channels last."""

from typing import Any

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.base import Slots, Target
from keras_augment.targets.layout import (
    Layout,
    Lead,
    Settings,
    Shape,
    Sides,
    Signature,
    may_match,
    show_shape,
)
from keras_augment.targets.value_range import (
    ValueRange,
    check_range,
    holds_exactly,
    range_of_dtype,
    saturate,
)

Fill = tuple[float, ...]


class Plane(Target):
    """An array with the images' height and width. Geometry resamples it, and mixers cut it."""

    is_plane = is_resampled = True
    _ranks: tuple[int, ...] = (2, 3)  # of one image's array, without or with channels
    _sides_compared, _needs = 2, "their count, height and width"

    def check(self, layout: Layout) -> None:
        shape, images = (layout.signature.shapes[name] for name in (self.key, "images"))
        if not (
            len(layout.own(self.key)) in self._ranks
            and may_match(shape[: len(layout.leading)], layout.leading)
            and may_match(*(layout.plane(n)[: self._sides_compared] for n in (self.key, "images")))
        ):
            raise ValueError(
                f"{self.key!r} has shape {shape}, which does not match the images' {images}. It "
                f"needs {self._needs}."
            )

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        array = layout.as_rows(flat[self.key], lead)
        if len(layout.own(self.key)) == 2:
            array = array[..., None]
        elif layout.given.channels_first:
            array = ops.transpose(array, (0, 2, 3, 1))
        return {self.key: array}

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        convert = saturate if self.is_picture else ops.cast
        array = convert(arrays[self.key], self.dtype(self.key, layout))
        if len(layout.own(self.key)) == 2:
            array = array[..., 0]
        elif layout.wanted.channels_first:
            array = ops.transpose(array, (0, 3, 1, 2))
        return {self.key: layout.from_rows(array, lead)}

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        height, width, channels = image
        if len(layout.own(name)) == 2:
            return (*layout.leading, height, width)
        if not self.is_picture:
            channels = layout.plane(name)[2] if name in layout.signature.shapes else 1
        first = layout.wanted.channels_first
        return layout.leading + ((channels, height, width) if first else (height, width, channels))

    def leading_axes(self, shape: Shape, size: Shape, channels_first: bool) -> int:
        for leading in (1, 0, 2):
            own = shape[leading:]
            sides = own[1:] if channels_first and len(own) == 3 else own[:2]
            if len(own) in self._ranks and sides == size:
                return leading
        raise ValueError(
            f"{self.key!r} has shape {shape}, but for this `original_size` the pipeline gives "
            f"{show_shape(size)} images. Resize the predictions to that size first."
        )


class Map(Plane):
    """Numbers such as depths. They are interpolated, but colour layers leave them alone."""

    blends = True

    def dtype(self, name: str, layout: Layout) -> str:
        given = layout.signature.dtypes[name]
        return given if "float" in given else "float32"


class Mask(Plane):
    """Classes or ids, so each new pixel takes the value of the nearest."""

    holds_classes = True

    def fill(self, color: Fill, mask_value: float | None, settings: Settings) -> Fill:
        return (mask_value or 0.0,)

    def marks(self, arrays: Arrays, ignored: tuple[float, ...]) -> Tensor:
        """Channels that mark every pixel are one-hot, so the first is then the background."""
        mask = arrays[self.key]
        is_plain = ops.dtype(mask) in ("uint8", "int32", "float32")
        mask = mask if is_plain else ops.cast(mask, "float32")
        marks = mask > 0
        for value in ignored:
            if value > 0 and holds_exactly(ops.dtype(mask), value):
                marks = marks & ~(mask == ops.constant(value, ops.dtype(mask)))
        if mask.shape[-1] == 1:
            # 255 marks the objects where it is alone, and beside other classes what to ignore.
            others = marks & ~(mask == ops.constant(255, ops.dtype(mask)))
            is_alone = ~ops.any(others, axis=(1, 2, 3))
            return others[..., 0] | (marks[..., 0] & is_alone[:, None, None])
        counts = ops.sum(ops.cast(marks, "int32"), axis=3)
        is_one_hot = ops.min(counts, axis=(1, 2), keepdims=True) > 0
        return counts - ops.cast(marks[..., 0] & is_one_hot, "int32") > 0

    def as_prediction(self, signature: Signature, channels_first: bool) -> Target:
        """Floats in several channels are a score for each class, which may be interpolated."""
        channels = signature.plane(self.key, channels_first)[2]
        return Map(self.key) if "float" in signature.dtypes[self.key] and channels != 1 else self


class ClassMask(Mask):
    """The mask of a source's own classes, whose border gets the class that the source ignores."""

    def fill(self, color: Fill, mask_value: float | None, settings: Settings) -> Fill:
        return (settings.ignore_class if mask_value is None else mask_value,)

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        return {"mask": arrays[self.key]}


class Holes(Plane):
    """Marks the pixels that a layer has blanked."""

    fades = starts_blank = True

    def dtype(self, name: str, layout: Layout) -> str:
        return layout.signature.dtypes.get(name, layout.compute_dtype)


class Image(Plane):
    """The images, or further ones that get the same geometry and the same colours."""

    is_picture = is_colored = blends = fades = True
    _ranks, _sides_compared, _needs = (3,), 3, "the same shape"

    def check(self, layout: Layout) -> None:
        dtypes = {layout.signature.dtypes[name] for name in (self.key, "images")}
        if len(set(map(range_of_dtype, dtypes)) - {None}) > 1:
            raise ValueError(
                f"{self.key!r} and the images share a value range, but are {sorted(dtypes)}."
            )
        super().check(layout)

    def check_values(
        self, flat: Arrays, settings: Settings, size: Shape, value_range: ValueRange | None
    ) -> None:
        check_range(flat[self.key], value_range)

    def fill(self, color: Fill, mask_value: float | None, settings: Settings) -> Fill:
        return color

    def dtype(self, name: str, layout: Layout) -> str:
        if layout.output_dtype == "input":
            return layout.signature.dtypes.get(name, layout.signature.dtypes["images"])
        return layout.output_dtype or layout.compute_dtype

    def as_prediction(self, signature: Signature, channels_first: bool) -> Target:
        return Map(self.key)


class Still(Image):
    """The images as a `Snapshot` took them, which later layers leave alone."""

    is_colored = is_resampled = fades = False
