"""Checks what a layer is called on: its keys, its axes, and that its arrays belong together."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.engine.plan.spec import Spec
from keras_augment.targets.layout import Layout, Settings, Shape, Signature, shape_of
from keras_augment.targets.table import BUILT_IN, KNOWN_KEYS, Kinds, among
from keras_augment.targets.value_range import range_of_dtype

# The names of keys that hold geometry, in lower case. Masks of other names are known by their size.
_MASKS = re.compile(r"((gt|instance|semantic|seg\w*)_?)?masks?|seg|segmentations?")
_COORDINATES = re.compile(
    r"segments|(.*[_ /.-])?((o?b|r|bounding|rotated|oriented)?box(es)?|obbs?|poly(gon|line)?s?"
    r"|quads?|contours?|corners|(key)?points?|kpts?|landmarks?|joints)(_?[23]d|_[xywhcrn]{2,7})?"
)
_OF_A_BOX = re.compile(
    r"(.*_)?(angle|theta|rotation|orientation|yaw|heading|cent(er|re)|corner|mask)s?(_deg|_rad)?"
)
_NESTED = {target.key for target in BUILT_IN.values() if target.owns_slots}
_LEAST_GRID = 8  # rows and columns. Smaller matrices, such as a camera's, are not taken for grids


def images_of(inputs: Any) -> Any:
    if isinstance(inputs, (list, tuple)):  # torch.compile reads this, and 2.7 cannot read a `|`
        raise TypeError(
            f"Expected images or a dict, but received a {type(inputs).__name__} of {len(inputs)}. "
            "Stack images of one size into an array, and pass those of mixed sizes one at a time "
            "or through source.dataset. In a dict, name targets by key: "
            '{"images": images, "segmentation_masks": masks}.'
        )
    if isinstance(inputs, Mapping) and "images" not in inputs:
        keys = arguments.describe(list(inputs))
        raise ValueError(f"A dict input needs the key 'images'. Received keys: {keys}")
    return inputs["images"] if isinstance(inputs, Mapping) else inputs


def check_keys(inputs: Mapping[str, Any], settings: Settings, *, moves: bool) -> None:
    """Raises for arrays that belong on the images, but have a key that does not move with them."""
    declared = dict(settings.targets)
    handled = {*declared, *(n for n, t in BUILT_IN.items() if t.key in KNOWN_KEYS or t.is_internal)}
    handled -= {"labels", *_NESTED}
    others = {name: value for name, value in inputs.items() if name not in handled}
    missing = sorted(set(declared) - set(inputs))
    if not (others and (moves or missing)):
        return
    size, leading = size_of(inputs["images"], settings), len(shape_of(inputs["images"])) - 3
    for path, value in arrays_in(others):
        name = "/".join(path)
        if name in (*handled, *_NESTED) or {name, *path} & set(settings.unchanged):
            continue
        # A list has as many axes as it takes, since it may be ragged or empty.
        own = (None,) * 2 if isinstance(value, list | tuple) else shape_of(value)[leading:]
        is_plane = covers(shape_of(value)[max(leading, 0) :], size)
        if is_plane and missing:
            raise ValueError(
                f"`targets` names {missing[0]!r}, which the input lacks, while {[name]} would stay "
                f"as they are. Correct the key, or put {missing[0]!r}: None into the input."
            )
        if moves and (is_plane or is_named_as_target(path, own)):
            raise ValueError(_left_behind(name, path[0], is_plane))


def _left_behind(name: str, key: str, is_plane: bool) -> str:
    start = f"{name!r} would stay where it is while the images move."
    if key == "labels":
        return f"{start} Use the key 'segmentation_masks', or one that you declare in `targets`."
    ways = (
        "Use the key 'segmentation_masks', or declare a key of your own in `targets`, as a "
        "'mask', a 'map' or an 'image'."
        if is_plane
        else "Only 'segmentation_masks', 'instance_masks', 'keypoints', the 'boxes' of "
        "'bounding_boxes' and the 'corners' of 'oriented_boxes' move, so pass the corners of any "
        "other shape as 'keypoints'."
    )
    return f"{start} {ways} If it is right as it is, pass targets={{{name!r}: 'unchanged'}}."


def arrays_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """What may hold numbers in nested dicts and lists, with the keys that lead there."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from arrays_in(inner, (*path, str(key)))
    elif isinstance(value, list | tuple):
        if not (value and isinstance(value[0], str | bytes)):
            yield path, value
        for inner in value:
            if isinstance(inner, Mapping) or shape_of(inner):
                yield from arrays_in(inner, path)
    elif shape_of(value) and not re.search("string|^.[SU]", str(getattr(value, "dtype", ""))):
        yield path, value


def is_named_as_target(path: Sequence[str], own: Shape) -> bool:
    """Whether the last of these keys names geometry, and one image's share has the axes for it."""
    name = path[-1].lower() if path else ""
    if _NESTED & set(path[:-1]) and (len(own) > 2 or _OF_A_BOX.fullmatch(name)):
        return True
    is_mask = len(own) > 1 and _MASKS.fullmatch(name)
    return bool(is_mask or (own not in ((), (1,)) and _COORDINATES.fullmatch(name)))


def check_axes(images: Any, settings: Settings) -> None:
    """Raises if the images' shape makes far better sense in the other data format."""
    shape, first = shape_of(images), settings.channels_first
    if len(shape) < 4:  # which is refused in any case, if it has many channels
        return
    side, middle, channels = (each or 0 for each in (shape[:-4:-1] if first else shape[-3:]))
    least = min(middle, channels)
    if side and least > 4 and (side == 3 or 4 * side <= least or side < middle == channels):
        other = "channels_last" if first else "channels_first"
        raise ValueError(
            f"Images of shape {shape} would be read as {size_of(images, settings)} pixels with "
            f"{channels} channels. Pass data_format={other!r} if they have {side}, and "
            f"data_format={settings.data_format!r} if that reading is right."
        )


def size_of(images: Any, settings: Settings) -> Shape:
    return shape_of(images)[slice(-2, None) if settings.channels_first else slice(-3, -1)]


def lies_on(value: Any, size: Shape) -> bool:
    """Whether it is an array that has this height and width, with or without channels."""
    shape = shape_of(value)
    return len(size) == 2 and size in (shape[-2:], shape[-3:-1])


def covers(shape: Shape, size: Shape) -> bool:
    """Whether one image's array has a value for each place in an image of this size.

    It may have channels. Its grid may be flattened, or scaled, or lack a border on all sides.
    """
    grids = {shape[-2:], shape[-3:-1]}
    if len(size) != 2 or {size, (None, None)} & grids:
        return len(size) == 2
    height, width = size[0] or 0, size[1] or 0
    if shape[:1] == (height * width,) and len(shape) < 3 and min(height, width) >= _LEAST_GRID:
        return True
    return bool(height and width) and any(
        min(rows or 0, columns or 0) >= _LEAST_GRID
        and (rows * width == columns * height or rows - height == columns - width)  # type: ignore[operator]
        for rows, columns in (grid for grid in grids if len(grid) == 2)
    )


def describe(signature: Signature, settings: Settings, kinds: Kinds) -> Spec:
    """The spec of an input. Raises if its arrays do not belong together."""
    dtype, layout = signature.dtypes["images"], Layout(signature, settings, settings)
    _check_images(signature.shapes["images"], dtype, settings.channels_first)
    present = {name: target for name, target in kinds.items() if name in signature.shapes}
    for target in among(present, present):
        target.check(layout)
    spec = Spec.of_shape(*layout.plane("images"))
    return replace(spec, dtype=dtype, value_range=range_of_dtype(dtype), kinds=present)


def _check_images(shape: Shape, dtype: str, channels_first: bool) -> None:
    axes = "channels, height, width" if channels_first else "height, width, channels"
    if len(shape) not in (3, 4, 5):
        raise ValueError(
            f"Images must be ({axes}), a batch of those, or a batch of clips (rank 5). "
            f"Received shape {shape}. A gray image needs a channel axis too."
        )
    if "int" not in dtype and "float" not in dtype:
        raise ValueError(f"Images must be integers or floats. Received dtype {dtype}.")
    channels = shape[-3 if channels_first else -1]
    if channels is None:
        raise ValueError(
            f"The number of channels must be known, but the images have shape {shape}. "
            "Pass `channels` when decoding, or state it with tf.ensure_shape."
        )
    if len(shape) == 3 and channels > 4:
        gray = "images[:, None]" if channels_first else "images[..., None]"
        raise ValueError(
            f"Shape {shape} is ambiguous. For a batch of gray images, pass {gray}. For one image "
            f"with {channels} channels, pass images[None]. If the axes are not ({axes}), pass "
            f"`data_format` as {'channels_last' if channels_first else 'channels_first'!r}."
        )
    if 0 in shape[-3:]:
        raise ValueError(f"An image needs at least one pixel. Received shape {shape}.")
