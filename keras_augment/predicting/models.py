"""Tells what a user's model takes and gives, and refuses outputs that cannot be averaged."""

import math
import re
from dataclasses import dataclass
from typing import Any

import keras

from keras_augment import arguments
from keras_augment.backend import Tensor
from keras_augment.engine.run.inputs import is_named_as_target
from keras_augment.targets.layout import Shape, shape_of, show_shape
from keras_augment.targets.objects import INSTANCE_MASKS

_MOST_COORDINATES = 4  # of a box or a point
_BOXES = re.compile(r"(^|[_ /.-])b?box(es)?($|[_ /.-])")  # as in "bbox_head"
_FOR_COORDINATES = "Predict once, and map boxes and points back with a pipeline's `invert`."


def image_input(model: Any) -> keras.KerasTensor | None:
    """The model's input, or None if it does not state one, as a subclassed model does not."""
    if not isinstance(model, keras.Model):
        raise arguments.refuse("model", model, "a keras.Model")
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return None
    if len(inputs) > 1 or len(inputs[0].shape) != 4:
        raise ValueError(
            "The model must take one batch of images, with four axes, but it takes "
            f"{' and '.join(str(each.shape) for each in inputs)}. Wrap it in a model that does."
        )
    return inputs[0]


@dataclass(frozen=True)
class Output:
    """One of the arrays that a model gives for a batch."""

    path: tuple[str, ...]  # the keys that lead to it, or else the name of the layer that made it
    shape: Shape
    dtype: str
    channels_first: bool

    def __str__(self) -> str:
        name = f" {'/'.join(self.path)!r}" if self.path else ""
        return f"The output{name} of shape {self.shape} and dtype {self.dtype}"

    @property
    def is_map(self) -> bool:
        """Whether it has a height and a width, and perhaps channels."""
        return len(self.shape) in (3, 4)

    @property
    def row_axis(self) -> int:
        """Of a map. The columns are on the next axis."""
        return 2 if self.channels_first and len(self.shape) == 4 else 1

    @property
    def grid(self) -> Shape:
        """The height and the width of a map."""
        return self.shape[self.row_axis : self.row_axis + 2]

    def check(self, size: Shape) -> None:
        """Raises unless it holds scores for whole images of this size, or a map over them."""
        # With its axes joined, only coordinates are known by their name. Maps may be called masks.
        count = math.prod(side or _MOST_COORDINATES for side in self.shape[1:])
        is_of_boxes = any(_BOXES.search(name.lower()) for name in self.path)
        if is_of_boxes or is_named_as_target(self.path, (count,)) or INSTANCE_MASKS in self.path:
            raise ValueError(
                f"{self} has the name of boxes, points or single objects, which cannot be "
                f"averaged. {_FOR_COORDINATES} If it holds scores, give it another name."
            )
        if "float" not in self.dtype:
            raise ValueError(
                f"{self} holds ids or flags, which cannot be averaged. Have the model give its "
                "scores, and take the argmax or the threshold of the result."
            )
        if len(self.shape) > 2 and not (self.is_map and self._covers(size)):
            raise ValueError(
                f"{self} is no map over {show_shape(size)} images, so it cannot be averaged. "
                f"{_FOR_COORDINATES} If it is a map, give it a channel axis, and the images' "
                "proportions and data format."
            )

    def _covers(self, size: Shape) -> bool:
        (rows, columns), (height, width) = self.grid, size
        if len(self.shape) == 3 and self.grid != size:  # which may be a list of objects instead
            is_open = None in size and self.grid != (None, None)
            if is_open or (columns or math.inf) <= _MOST_COORDINATES:
                return False
        if not (rows and columns and height and width):
            return True
        is_scaled = abs(rows * width - columns * height) < max(height, width)  # allows for rounding
        return is_scaled or height - rows == width - columns


def outputs_of(model: keras.Model, outputs: Any, channels_first: bool) -> list[Output]:
    """Describes what the model gave, in the order of `keras.tree.flatten`."""
    found = keras.tree.flatten_with_path(outputs)
    names = output_names(model)
    described = []
    for number, (path, array) in enumerate(found):
        if len(names) == len(found) and not any(isinstance(key, str) for key in path):
            path = (names[number],)
        dtype = keras.backend.standardize_dtype(array.dtype)
        described.append(Output(tuple(map(str, path)), shape_of(array), dtype, channels_first))
    return described


def output_names(model: keras.Model) -> list[str]:
    if isinstance(model, keras.Sequential):
        return [layer.name for layer in model.layers[-1:]]
    return list(getattr(model, "output_names", None) or ())


def to_channels_last(array: Tensor, channels_first: bool) -> Tensor:
    """A batch of images or maps with four axes, of which the channels are the last."""
    if len(array.shape) == 3:
        return keras.ops.expand_dims(array, -1)
    return keras.ops.transpose(array, (0, 2, 3, 1)) if channels_first else array


def from_channels_last(array: Tensor, channels_first: bool, rank: int = 4) -> Tensor:
    """Undoes `to_channels_last`, for an array that had this rank."""
    if rank == 3:
        return keras.ops.squeeze(array, -1)
    return keras.ops.transpose(array, (0, 3, 1, 2)) if channels_first else array
