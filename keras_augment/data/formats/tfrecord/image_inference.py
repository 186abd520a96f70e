"""Works out which feature holds the image, and how it is stored there."""

import base64
import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import replace

from keras_augment.arguments import option, refuse
from keras_augment.data.codecs import headers, messages
from keras_augment.data.core.problems import Problem, list_option
from keras_augment.data.formats import side_files
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord import tfds
from keras_augment.data.formats.tfrecord.evidence import Evidence, Overrides
from keras_augment.data.formats.tfrecord.sample import Sample
from keras_augment.data.formats.tfrecord.schema import Schema

_IMAGE_KEYS = (keys.IMAGE, "image", "image_raw", "image/data", "data", "img", "img_raw")
_MASK_KEYS = (keys.MASK, "segmentation_mask")
_LIKE_A_MASK = re.compile(r"segment|mask|label|annotation")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_\n-]{8,}={0,2}\n?")


def mask_key(known: Evidence) -> str | None:
    """Returns the mask's key: the given one, a usual one, or the class map that TFDS declares."""
    if known.given.mask_key:
        return known.sample.require("mask_key", known.given.mask_key, "string")
    if key := known.sample.first_of(_MASK_KEYS, "string"):
        return key
    asked = {known.given.image_key if isinstance(known.given.image_key, str) else None}
    asked |= {*known.given.features.values(), *known.given.image_features.values()}
    maps = [
        key
        for key in known.declared(tfds.IMAGE)
        if known.described[key].shape[2:] == (1,) and known.described[key].dtype != "float32"
        if _LIKE_A_MASK.search(key) and "instance" not in key and key not in asked
        if all(header.format == "PNG" for header in known.probed(key, 4).values())
    ]
    return maps[0] if len(maps) == 1 and len(known.declared(tfds.IMAGE)) > 1 else None


def images(known: Evidence) -> Schema:
    """Returns a schema that describes the image, and no targets yet."""
    sample, given = known.sample, known.given
    if isinstance(given.image_key, list):
        return _bands(known, given.image_key)
    key = _image_key(known)
    described = known.described.get(key)
    if described and described.kind == "Tensor" and not given.image_shape:
        known = replace(known, given=(given := _with_declared(given, described)))
    if sample.kinds[key] != "string":
        return _numbers(known, key)
    stored = [data for data in sample.firsts(key) if data]
    if not stored:
        raise ValueError(
            f"{Problem(*sample.places[0], f'the feature {key!r} is empty.')} Export the data again "
            f"with its images, or pass the {option('image_key')} that holds them."
        )
    dtype = given.image_dtype or next(iter(sample.firsts(keys.DTYPE)), b"uint8").decode()
    if described and described.details.get("encoding") == "zlib":
        return replace(_unencoded(sample, given, key, "raw", dtype, 0), wrapping="zlib")
    if _is_base64(sample, given, stored, dtype):
        inner = replace(known, sample=sample.with_values(key, _from_base64))
        return replace(_stored_as_bytes(inner, key, dtype), wrapping="base64")
    return _stored_as_bytes(known, key, dtype)


def _image_key(known: Evidence) -> str:
    sample, given = known.sample, known.given
    if given.image_key:
        return sample.require("image_key", str(given.image_key))
    if key := sample.first_of(_IMAGE_KEYS, "string"):
        return key
    taken = (*_MASK_KEYS, mask_key(known), *given.image_features.values())
    strings = [key for key, kind in sample.kinds.items() if kind == "string" and key not in taken]
    holders = [key for key in strings if known.probed(key, 4)]
    tensors = [key for key in known.declared("Tensor") if len(known.described[key].shape) == 3]
    lefts = [key for key in holders if key == "image_left" and key in known.described]
    if len(found := lefts or holders or tensors) == 1:
        return found[0]
    if len(_band_keys(sample)) > 1:
        raise sample.refuse(
            f"It is not clear which feature is the image. If each is a band, pass them as a list: "
            f"{list_option('image_key', _band_keys(sample))}."
        )
    raise sample.refuse(
        f"It is not clear which feature is the image. Pass {option('image_key')}, and "
        f"{option('image_shape')} if it is not an encoded image."
    )


def _band_keys(sample: Sample) -> list[str]:
    """Returns the keys of the longest lists of numbers, which could each be a band."""
    lengths = {k: len(sample.values(k)[0]) for k, kind in sample.kinds.items() if kind != "string"}
    return sorted(k for k, length in lengths.items() if length == max(*lengths.values(), 16))


def _with_declared(given: Overrides, described: tfds.Described) -> Overrides:
    shape = tuple(side or 0 for side in described.shape) + (1,) * (len(described.shape) == 2)
    if len(shape) not in (3, 4) or not all(shape):
        return given
    dtype = given.image_dtype or (described.dtype if described.dtype in headers.DTYPES else None)
    return replace(given, image_shape=shape, image_dtype=dtype)


def _numbers(known: Evidence, key: str) -> Schema:
    """Returns the schema of an image that is a list of numbers."""
    sample, given, kind = known.sample, known.given, known.sample.kinds[key]
    length = len(sample.values(key)[0])
    if not given.image_shape and (size := _patch_size(known, length)):
        given = replace(given, image_shape=(*size, 1))
    dtype = given.image_dtype or ("float32" if kind == "float32" else "int32")
    return _unencoded(sample, given, key, kind, dtype, length)


def _patch_size(known: Evidence, length: int) -> tuple[int, int] | None:
    """Reads a patch's size from Earth Engine's mixer file, and adds the margin that it omits."""
    for path in sorted(known.folder.glob("*mixer.json"))[:1]:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            width, height = map(int, side_files.read_json(path)["patchDimensions"])
            margin = (math.isqrt((height - width) ** 2 + 4 * length) - height - width) // 2
            if margin >= 0 and (height + margin) * (width + margin) == length:
                return height + margin, width + margin
    return None


def _bands(known: Evidence, names: list[str]) -> Schema:
    """Returns the schema of an image with a feature for each band."""
    sample, given = known.sample, known.given
    kinds = {sample.kinds[sample.require("image_key", name, "float32", "int64")] for name in names}
    if len(kinds) > 1 or len({len(sample.values(name)[0]) for name in names}) > 1:
        raise sample.refuse(f"The bands in {list_option('image_key')} differ in type or in length.")
    if given.image_shape and given.image_shape[2:] not in ((1,), (len(names),)):
        raise refuse("image_shape", given.image_shape, f"(height, width, {len(names)})")
    shape = given.image_shape and (*given.image_shape[:2], 1)
    alone = replace(given, image_shape=shape, channels=None, stored_format="channels_last")
    one = _numbers(replace(known, given=alone), names[0])
    if one.shape_key or one.stored_shape[2:] != [1] or given.channels not in (None, len(names)):
        raise ValueError(
            f"{list_option('image_key')} must be features of one band each, as many as "
            f"{option('channels')}. Received: {list_option('image_key', names)}"
        )
    stored = [len(names), *one.stored_shape[:2]]
    return replace(
        one, channels=len(names), stored_shape=stored, channels_first=True, band_keys=names
    )


def _is_base64(sample: Sample, given: Overrides, stored: Sequence[bytes], dtype: str) -> bool:
    """Returns whether the images are base64 text.

    Raw pixels can happen to be letters too, but then their length fits the image's shape.
    """
    if not all(map(_BASE64.fullmatch, stored)):
        return False
    sides = (sample.firsts(sample.first_of(names, "int64") or "") for names in keys.SIZE_KEYS)
    shape = given.image_shape or [values[0] for values in sides if values]
    if len(shape) < 3:
        return len(set(stored[0])) > 8
    return len(stored[0]) != math.prod(shape) * _item_size(dtype)


def _from_base64(text: bytes) -> bytes:
    with contextlib.suppress(ValueError):
        return base64.b64decode(text.translate(bytes.maketrans(b"-_", b"+/")) + b"==")
    return b""


def _stored_as_bytes(known: Evidence, key: str, dtype: str) -> Schema:
    stored = [data for data in known.sample.firsts(key) if data] or [b""]
    probed = known.probed(key)
    if 2 * max(len(probed), sum(data.startswith(_SIGNATURES) for data in stored)) >= len(stored):
        return _encoded(known, key, probed)
    return _serialized(known.given, key, stored[0]) or _unencoded(
        known.sample, known.given, key, "raw", dtype, len(stored[0])
    )


def _encoded(known: Evidence, key: str, probed: dict[str, headers.Header]) -> Schema:
    given, manifest, described = known.given, known.manifest, known.described.get(key)
    if given.image_dtype in (None, "float32") and described and described.dtype == "float32":
        if given.channels not in (None, 1):
            raise refuse("channels", given.channels, "left out for TFDS's float32 images")
        return Schema(key, "encoded", 1, "float32")
    channels = headers.common_channels([header.channels for header in probed.values()])
    stated, dtypes = given.image_dtype, {header.dtype for header in probed.values()}
    if manifest and key == keys.IMAGE:
        channels, stated = manifest.image["channels"], stated or manifest.image["dtype"]
    if given.image_dtype not in (None, "uint8", "uint16"):
        raise refuse("image_dtype", given.image_dtype, "uint8 or uint16 for encoded images")
    asked = given.channels or (given.image_shape and given.image_shape[-1])
    if asked and asked > 4:
        allowed = "(height, width, channels) for encoded images, with 1 to 4 channels"
        raise refuse("image_shape", given.image_shape, allowed)
    storage = "frames" if described and len(described.shape) == 4 else "encoded"
    schema = Schema(key, storage, asked or channels, stated or headers.common_dtype(dtypes))
    return replace(
        schema, may_drop_color=bool(asked), may_drop_bits=bool(stated or len(dtypes) > 1)
    )


def _serialized(given: Overrides, key: str, data: bytes) -> Schema | None:
    """Returns the schema of an image from `tf.io.serialize_tensor`, or None for any other."""
    if (tensor := messages.tensor_in(data)) is None:
        return None
    shape, dtype = list(tensor.shape), tensor.dtype
    if len(shape) not in (2, 3) or dtype.name not in headers.DTYPES:
        raise ValueError(
            f"{key!r} holds a serialized tensor, {dtype.name} of shape {tuple(shape)}. An image "
            f"needs two or three axes, and a dtype among {headers.DTYPES}."
        )
    if given.image_dtype not in (None, dtype.name):
        raise refuse("image_dtype", given.image_dtype, f"left out, since {key!r} says {dtype.name}")
    first = len(shape) == 3 and _channels_lead(shape)
    first = given.stored_format == "channels_first" if given.stored_format else first
    channels = _channels(given, shape[0 if first else 2] if len(shape) == 3 else 1)
    return Schema(key, "tensor", channels, dtype.name, True, list(shape), None, first)


def _channels(given: Overrides, stored: int) -> int:
    if stored < 1 or (given.channels not in (None, stored) and stored > 4):
        raise ValueError(
            f"Images with {stored} channels cannot be read with "
            f"{option('channels', given.channels)}."
        )
    return given.channels or stored


def _unencoded(
    sample: Sample, given: Overrides, key: str, storage: str, dtype: str, length: int
) -> Schema:
    shape_key = sample.first_of(keys.SHAPE_KEYS, "int64")
    height, width, depth = (sample.first_of(names, "int64") for names in keys.SIZE_KEYS)
    shape: list[int | str]
    if given.image_shape:
        shape, shape_key = list(given.image_shape), None
        first = _channels_lead(given.image_shape)
    elif shape_key and {len(values) for values in sample.values(shape_key)} == {3}:
        shape = list(sample.values(shape_key)[0])
        first = key == "data" or _channels_lead(sample.values(shape_key)[0])  # "data" is StyleGAN's
    elif height and width and sample.firsts(height) and sample.firsts(width):
        pixels = sample.firsts(height)[0] * sample.firsts(width)[0]
        values = length // (_item_size(dtype) if storage == "raw" else 1)
        channels = next(iter(sample.firsts(depth or "")), None) or values / max(pixels, 1)
        # Two or four bytes to a pixel could be as many channels, or one wider value.
        if not depth and channels not in ((1, 2, 3, 4) if given.image_dtype else (1, 3)):
            raise _needs_shape(sample, key, storage, length)
        first, shape_key = given.stored_format == "channels_first", None
        shape = [int(channels), height, width] if first else [height, width, int(channels)]
        shape = [keys.FRAMES] * (keys.FRAMES in sample.kinds) + shape
    else:
        raise _needs_shape(sample, key, storage, length)
    if given.stored_format:
        first = given.stored_format == "channels_first"
    channels = _channels(given, int(shape[-3 if first else -1]))
    return Schema(key, storage, channels, dtype, True, shape, shape_key, first)


def _item_size(dtype: str) -> int:
    return int("".join(filter(str.isdigit, dtype))) // 8


def _channels_lead(shape: Sequence[int]) -> bool:
    return shape[-3] <= 4 < shape[-1]


def _needs_shape(sample: Sample, key: str, storage: str, length: int) -> ValueError:
    fits = [
        (math.isqrt(length // c),) * 2 + (c,)
        for c in (3, 1)
        if math.isqrt(length // c) ** 2 * c == length
    ]
    shape = option("image_shape", "(height, width, channels)", as_typed="HEIGHT WIDTH CHANNELS")
    return sample.refuse(
        f"{key!r} holds {length} {'raw bytes' if storage == 'raw' else 'numbers'}, and the records "
        f"do not give its shape. Pass {shape}, or (channels, height, width) if it is stored so, "
        f"and {option('image_dtype')} unless it is uint8."
        + (f" {fits[0]} would fit." if fits else "")
    )
