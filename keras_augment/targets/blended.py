"""Numbers that go with a whole image, such as its sample weight or its patient's age."""

import math

from keras_augment.backend import Arrays, ops
from keras_augment.targets.base import Slots, Target
from keras_augment.targets.layout import Layout, Lead, Shape, Sides, may_match, repeat_rows

WEIGHTS = "/weights"  # the key under which sample weights go through a pipeline


def is_blended(key: str, dtype: str, shape: Shape, *, training: bool) -> bool:
    """Returns whether a pipeline that mixes images blends this undeclared array of each image.

    Floats are taken for quantities. Anything else would keep its value while another image covers
    its own, so it is refused in training.
    """
    if (is_float := "float" in dtype and None not in shape) or not training:
        return is_float
    way_out = "Pass floats of one shape in its place, such as one-hot vectors."
    if dtype == "string":
        content = "text"
    elif None in shape:
        content = "lists of varying length"
    else:
        content = f"{dtype} values, which may be codes"
        way_out = f"If they are quantities, give the pipeline targets={{{key!r}: 'blended'}}."
    raise ValueError(
        f"{key!r} cannot be mixed with the images, since it holds {content}. {way_out} To keep "
        "each image's own value, however little of that image shows, give the pipeline "
        f"targets={{{key!r}: 'unchanged'}}."
    )


class Blended(Target):
    """An array for each image or clip, which only mixing changes. It gets the label's blend."""

    per_image = fades = True

    def _own(self, layout: Layout) -> Shape:
        return layout.signature.shapes[self.key][min(layout.signature.leading, 1) :]

    def check(self, layout: Layout) -> None:
        shape, rows = layout.signature.shapes[self.key], layout.leading[:1]
        is_text = layout.signature.dtypes[self.key] == "string"
        if is_text or None in self._own(layout) or not may_match(shape[: len(rows)], rows):
            raise ValueError(
                f"To be blended, {self.key!r} needs numbers of one known shape for each image or "
                f"clip. Received {layout.signature.dtypes[self.key]} of shape {shape}, beside "
                f"images of shape {layout.signature.shapes['images']}."
            )

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        length = math.prod(side or 0 for side in self._own(layout))
        rows = ops.reshape(ops.cast(flat[self.key], "float32"), (lead[0], length))
        return {self.key: repeat_rows(rows, lead[1])}

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        rows = layout.per_input(ops.cast(arrays[self.key], "float32"), lead)
        shape = (*lead[: min(layout.signature.leading, 1)], *self._own(layout))
        return {self.key: ops.reshape(rows, shape)}

    def dtype(self, name: str, layout: Layout) -> str:
        return "float32"

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        return (*layout.leading[:1], *self._own(layout))
