"""Checks that the records of several sources fit together, and gives the format that they share."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_augment.data.codecs.computed import fits_png
from keras_augment.data.codecs.images import PixelFormat
from keras_augment.data.codecs.instances import class_dtype_for, with_masks
from keras_augment.data.concatenation.fields import Joined, JoinedImages
from keras_augment.data.core.fields import (
    NAMES,
    ORIGINAL_SIZES,
    RUNS,
    Field,
    Format,
    ImageSize,
    is_plane,
)
from keras_augment.data.core.reader import Reader
from keras_augment.data.formats import renumbering
from keras_augment.data.formats.renumbering import Table
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.objects import INSTANCE_MASKS, Flag
from keras_augment.targets.oriented import ORIENTED_LABELS
from keras_augment.targets.table import BUILT_IN


def _names_of(reader: Reader, leave_out: Sequence[str]) -> list[str] | None:
    """Where images have labels, the class names are theirs, and go with them."""
    has_labels = "labels" in reader.format.fields and reader.index.labelled
    return None if has_labels and "labels" in leave_out else reader.index.class_names()


def class_names_of(readers: Sequence[Reader], leave_out: Sequence[str]) -> list[str] | None:
    """Returns the first source's classes, and then those that each further one adds."""
    lists = [_names_of(reader, leave_out) for reader in readers]
    if not any(lists):
        return None
    if not all(lists):
        named, bare = (
            next(n for n, own in enumerate(lists) if bool(own) == b) for b in (True, False)
        )
        raise ValueError(
            f"Source {named} has class names, but source {bare} has none, so their classes cannot "
            "be matched. Open that one with `class_names`."
        )
    if all(own == lists[0] for own in lists):
        return lists[0]
    for number, own in enumerate(filter(None, lists)):
        if len(set(own)) < len(own):
            raise ValueError(
                f"Source {number} has one name for several classes, so they cannot be matched. "
                "Open it with `class_names` that differ."
            )
    names = list(dict.fromkeys(name for own in lists for name in own or ()))
    spellings: dict[str, str] = {}
    for name, plain in zip(
        names, renumbering.folded([n.replace("_", " ") for n in names]), strict=True
    ):
        first = spellings.setdefault(plain, name)
        if first != name and not any({first, name} <= set(own or ()) for own in lists):
            raise ValueError(
                f"One source has the class {first!r}, and another has {name!r}. Open them with "
                "`class_names` that are spelt alike, or that differ clearly."
            )
    return names


def agreed(readers: Sequence[Reader], fact: str) -> Any:
    """Returns an attribute of the indices, on which all those that know it must agree."""
    known = {n: v for n, r in enumerate(readers) if (v := getattr(r.index, fact)) is not None}
    first = next(iter(known), 0)
    for number, value in known.items():
        if np.asarray(value).tolist() != np.asarray(known[first]).tolist():
            raise ValueError(
                f"The sources differ in their {fact.replace('_', ' ')}: source {first} has "
                f"{known[first]}, and source {number} has {value}. Train on them apart."
            )
    return known.get(first)


def format_of(
    readers: Sequence[Reader], names: list[str] | None, leave_out: Sequence[str]
) -> Format:
    keys = _shared_keys(readers, leave_out)
    tables = [_tables(reader, names, keys) for reader in readers]
    fields: dict[str, Field] = {"images": _images(readers)}
    for key in keys:
        own = {n: r.format[key] for n, r in enumerate(readers) if key in r.format.fields}
        fields[key] = _field(key, own, [each.get(key) for each in tables], readers, names)
    fields[NAMES] = Joined(key=NAMES, dtype="string", shape=(), on_request=True)
    if any(type(reader.format[ORIGINAL_SIZES]) is not ImageSize for reader in readers):
        fields[ORIGINAL_SIZES] = Joined(
            key=ORIGINAL_SIZES, dtype="int32", shape=(2,), on_request=True
        )
    lacks_masks = any(reader.index.lacks_masks for reader in readers)
    return Format(with_masks(fields, class_dtype_for(len(names or ())), lacks_masks))


def _as_asked(key: str) -> str:
    """Returns the key by which a user asks for a stored array."""
    return INSTANCE_MASKS if key == RUNS else BUILT_IN[key].key if key in BUILT_IN else key


def _shared_keys(readers: Sequence[Reader], leave_out: Sequence[str]) -> list[str]:
    """Returns the stored keys besides the images. A part may lack only an object's flags."""
    stored = [
        [k for k in reader.format.stored if k != "labels" or reader.index.labelled]
        for reader in readers
    ]
    keys = [
        k
        for k in dict.fromkeys(itertools.chain(*stored))
        if k not in ("images", NAMES, ORIGINAL_SIZES)
    ]
    if unknown := set(leave_out) - set(map(_as_asked, keys)):
        raise ValueError(
            f"`leave_out` names {min(unknown)!r}, but the sources store only "
            f"{list(dict.fromkeys(map(_as_asked, keys)))} beside their images."
        )
    keys = [key for key in keys if _as_asked(key) not in leave_out]
    if BOX_LABELS not in keys:  # what belongs to the boxes goes with them
        of_boxes = {RUNS}.union(*(reader.index.per_object for reader in readers))
        keys = [key for key in keys if key not in of_boxes or "bounding_boxes" not in leave_out]
    are_optional = {k for k in keys if isinstance(BUILT_IN.get(k), Flag) and BOX_LABELS in keys}
    odd = [key for key in keys if key not in are_optional and not all(key in own for own in stored)]
    if odd:
        has, lacks = ([odd[0] in own for own in stored].index(side) for side in (True, False))
        asked = list(dict.fromkeys(map(_as_asked, odd)))
        raise ValueError(
            f"Source {has} has {asked[0]!r}, but source {lacks} does not, so their records do not "
            f"fit together. Give it to all of them, or pass leave_out={[*leave_out, *asked]}."
        )
    return keys


def _tables(reader: Reader, names: list[str] | None, keys: list[str]) -> dict[str, Table]:
    """Returns the new number of each of a part's classes, for each key that holds them."""
    own = reader.index.class_names()
    if not (own and names) or own == names:
        return {}
    table = [names.index(name) for name in own]
    # Where images have labels, the names are theirs. Objects then have classes of their own.
    named = [key for key in renumbering.TARGETS if key in keys]
    if "labels" in named and table == list(range(len(own))):
        return {"labels": table}
    if "labels" in named and len(named) > 1:
        raise ValueError(
            f"The sources number their classes differently, and it is not clear whether "
            f"{_as_asked(named[1])!r} has the classes of the labels. Open them with the same "
            f"`class_names`, or pass leave_out={[_as_asked(named[1])]} or leave_out=['labels']."
        )
    tables = renumbering.tables_for(
        table, own, [k for k in reader.format.stored if k != "labels" or k in keys]
    )
    return tables | ({ORIENTED_LABELS: table} if ORIENTED_LABELS in keys else {})


def _images(readers: Sequence[Reader]) -> JoinedImages:
    parts = [reader.format.images for reader in readers]
    kinds = [(len(part.shape), part.shape[-1], part.dtype) for part in parts]
    for number, kind in enumerate(kinds):
        if kind != kinds[0]:
            first, own = (
                f"{'clips' if rank > 3 else 'images'} of {channels} channel(s) of {dtype}"
                for rank, channels, dtype in (kinds[0], kind)
            )
            raise ValueError(
                f"Source 0 has {first}, but source {number} has {own}. Open them with the same "
                "`channels` and `image_dtype`, or convert the arrays."
            )
    rank, channels, dtype = kinds[0]
    formats: list[PixelFormat] = list(filter(None, (getattr(p, "wanted", None) for p in parts)))
    wanted = None
    if formats and rank == 3 and fits_png(channels, dtype):
        wanted = PixelFormat(
            channels or 0,
            dtype,
            max(each.max_pixels for each in formats),
            may_drop_color=any(each.may_drop_color for each in formats),
            may_drop_bits=any(each.may_drop_bits for each in formats),
        )
    shape = (*_shared([part.shape for part in parts])[:-3], None, None, channels)
    return JoinedImages(key="images", wanted=wanted, dtype=dtype, shape=shape)


def _shared(shapes: Sequence[tuple[int | None, ...]]) -> tuple[int | None, ...]:
    return tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*shapes, strict=True))


def _kind(key: str, field: Field) -> str:
    """Integers and floats may mix, but not as labels, since a class is no measurement."""
    if field.dtype == "string":
        return "text"
    return "class" if key == "labels" and "float" not in field.dtype else "number"


def _shapes_fit(key: str, one: tuple[int | None, ...], other: tuple[int | None, ...]) -> bool:
    """A side that is open fits any, except that a list of classes is no vector of them."""
    if key == "labels" or len(one) != len(other):
        return one == other
    return all(None in sides or sides[0] == sides[1] for sides in zip(one, other, strict=True))


def _field(
    key: str,
    own: dict[int, Field],
    tables: list[Table | None],
    readers: Sequence[Reader],
    names: list[str] | None,
) -> Field:
    """`own` holds the field of each part that has the key."""
    first = next(iter(own))
    shapes = {number: field.shape for number, field in own.items()}
    has_vectors = (
        key == "labels"
        and bool(names)
        and all(
            shape == (len(readers[n].index.class_names() or ()),) for n, shape in shapes.items()
        )
    )
    if has_vectors:
        shapes = dict.fromkeys(shapes, (len(names or ()),))
    elif is_plane(key, own[first]):
        shapes = {n: (*shape[:-3], None, None, shape[-1]) for n, shape in shapes.items()}
    for number, field in own.items():
        kinds_differ = _kind(key, field) != _kind(key, own[first]) and not has_vectors
        if kinds_differ or not _shapes_fit(key, shapes[first], shapes[number]):
            raise ValueError(
                f"{_as_asked(key)!r} is {own[first].dtype} of shape {own[first].shape} in source "
                f"{first}, but {field.dtype} of shape {field.shape} in source {number}. Give them "
                f"one form, or pass leave_out={[_as_asked(key)]}."
            )
    dtype = own[first].dtype
    if dtype != "string":
        dtype = np.result_type(*(field.dtype for field in own.values())).name.replace(
            "float64", "float32"
        )
    facts: dict[str, Any] = {"key": key, "tables": tables, "shape": _shared(list(shapes.values()))}
    if not is_plane(key, own[first]):
        return Joined(
            dtype=dtype, has_vectors=has_vectors, on_request=own[first].on_request, **facts
        )
    is_crowded = any(tables) and class_dtype_for(len(names or ())) != "uint8"
    return JoinedImages(
        class_count=len(names or ()),
        dtype="int32" if is_crowded and dtype == "uint8" else dtype,
        **facts,
    )
