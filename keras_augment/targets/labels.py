"""An image's label, which only mixing changes. Packed, it is a weight for each class."""

import math
from typing import Any

import keras
import numpy as np

from keras_augment.backend import Arrays, Tensor, is_on_host, library_for, ops
from keras_augment.targets.base import Slots, Target
from keras_augment.targets.layout import Layout, Lead, Shape, Sides, repeat_rows


def no_such_class(subject: str, num_classes: int) -> str:
    return (
        f"{subject} is not among the classes 0 to {num_classes - 1} of num_classes={num_classes}. "
        "Give the layers that mix the true `num_classes`. With a source, you can leave it out."
    )


class Labels(Target):
    """A class index, a vector of class weights, or one float, for each image or clip."""

    per_image = fades = holds_classes = True
    pads_with_zero = False

    def check_padding(self, shape: Shape, *, mixes: bool, per_object: bool) -> None:
        if mixes:
            raise ValueError(
                "The labels are lists of varying length, which cannot be mixed. Store each as a "
                "vector with a 1 for every class that it holds."
            )

    def check_classes(self, labels: Tensor, count: int) -> None:
        """Raises for an index that is no class, if its value can be seen here."""
        library = library_for(labels)
        if library.in_dataset(labels):
            values = library.cast(labels, "float32")
            fits = (values >= -1) & (values < count) & (values == library.floor(values))
            misfits = library.sum(library.cast(~fits, "int32"))
            library.check(misfits == 0, no_such_class("A label", count))
        elif is_on_host(labels):
            values = np.ravel(library.to_numpy(labels) if keras.ops.is_tensor(labels) else labels)
            if len(others := values[~((values >= -1) & (values < count) & (values % 1 == 0))]):
                raise ValueError(no_such_class(f"The label {others[0]}", count))

    def _classes(self, layout: Layout) -> tuple[int | None, bool]:
        """The number of classes, and whether the labels are class indices."""
        shape = layout.signature.shapes[self.key]
        own = shape[min(layout.signature.leading, 1) :]
        if len(own) == 1 and own != (1,) and layout.num_classes in (None, own[0]):
            return own[0], False
        if own in ((), (1,)) and layout.num_classes:
            return layout.num_classes, True
        if own == (1,) and "float" in layout.signature.dtypes[self.key]:
            return 1, False
        raise ValueError(
            f"Labels of shape {shape} cannot be mixed with num_classes={layout.num_classes}. Pass "
            "one class index per image and `num_classes`, one-hot labels, or (N, 1) floats."
        )

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        (classes, are_indices), (count, frames) = self._classes(layout), lead
        labels = ops.cast(flat[self.key], "float32")
        labels = ops.reshape(labels, (count, 1 if are_indices else ops.shape(labels)[-1]))
        if are_indices:
            one_hot = ops.cast(labels == ops.arange(classes, "float32"), "float32")
            # Compiled code cannot raise. With NaN, an index that is no class cannot pass unseen.
            known = ops.sum(one_hot, axis=1, keepdims=True) > 0
            labels = ops.where(known | (labels == -1), one_hot, math.nan)
        return {self.key: repeat_rows(labels, frames)}

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        return {self.key: layout.per_input(ops.cast(arrays[self.key], "float32"), lead)}

    def dtype(self, name: str, layout: Layout) -> str:
        return "float32"

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        return (*layout.leading[:1], self._classes(layout)[0])

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        return {"label": arrays[self.key]}
