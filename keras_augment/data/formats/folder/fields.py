"""Describes a list of image files, with their names, labels and masks, as fields."""

from collections.abc import Sequence

from keras_augment.arguments import option
from keras_augment.data.codecs import bands, headers
from keras_augment.data.codecs.entries import Entry
from keras_augment.data.codecs.files import ImageFiles, MaskFiles
from keras_augment.data.codecs.held import Held, as_bytes
from keras_augment.data.codecs.images import PixelFormat
from keras_augment.data.core.fields import NAMES, Field
from keras_augment.data.formats.folder.index import FolderIndex
from keras_augment.targets.table import CLASS_MASKS


def pixel_format(entries: Sequence[Entry], limits: headers.Limits) -> PixelFormat:
    return PixelFormat(
        limits.channels or headers.common_channels([entry.header.channels for entry in entries]),
        limits.dtype or headers.common_dtype(entry.header.dtype for entry in entries),
        limits.max_pixels,
        may_drop_color=limits.channels is not None,
        over_white=any(entry.header.has_alpha for entry in entries),
    )


def fields_of(index: FolderIndex, wanted: PixelFormat, limits: headers.Limits) -> dict[str, Field]:
    entries, table = index.entries, index.mask_classes
    is_raw, shape = _needs_raw(entries, limits), (None, None, wanted.channels)
    images = ImageFiles(
        entries=entries, wanted=wanted, is_raw=is_raw, dtype=wanted.dtype, shape=shape
    )
    fields: dict[str, Field] = {"images": images}
    fields[NAMES] = Held.of(as_bytes(index.names), on_request=True)
    if index.labels is not None:
        fields["labels"] = Held.of(index.labels)
    if dtypes := {entry.mask_header.dtype for entry in entries if entry.mask_header}:
        stored = "uint8" if dtypes == {"uint8"} else "int32"
        dtype = table.dtype if table else stored
        fields[CLASS_MASKS] = MaskFiles(
            entries=entries, table=table, stored_dtype=stored, dtype=dtype
        )
    return fields


def _needs_raw(entries: Sequence[Entry], limits: headers.Limits) -> bool:
    """Returns whether the images reach the graph as raw numbers, unconverted, rather than as PNGs.

    They must if no PNG can hold one of them. TIFFs that only tifffile reads do so too, unless the
    user has asked for a conversion, or 8 and 16 bits have to be brought to one scale.
    """
    raw = next((e for e in entries if not _fits_png(e.header)), None)
    kinds = {(entry.header.channels, entry.header.dtype) for entry in entries}
    only_bits_differ = len(kinds) > 1 and len({channels for channels, _ in kinds}) == 1
    if raw is None and not (limits.channels or limits.dtype or only_bits_differ):
        raw = next((e for e in entries if e.header.format == bands.FORMAT), None)
    if raw is not None:
        _require_alike(raw, entries, limits)
    return raw is not None


def _fits_png(header: headers.Header) -> bool:
    return header.channels <= 4 and header.dtype in ("uint8", "uint16")


def _require_alike(raw: Entry, entries: Sequence[Entry], limits: headers.Limits) -> None:
    """Raises if an image, or an argument, has other bands or another dtype than `raw`."""
    channels, dtype = raw.header.channels, raw.header.dtype
    if limits.channels not in (None, channels) or limits.dtype not in (None, dtype):
        raise ValueError(
            f"{raw.image} has {channels} band(s) of {dtype}, which are read as they are. Leave "
            f"{option('channels')} and {option('image_dtype')} out."
        )
    for entry in entries:
        if (entry.header.channels, entry.header.dtype) != (channels, dtype):
            raise ValueError(
                f"{raw.image} has {channels} band(s) of {dtype}, but {entry.image} has "
                f"{entry.header.channels} of {entry.header.dtype}. Save them alike, or list only "
                "the files of one kind."
            )
