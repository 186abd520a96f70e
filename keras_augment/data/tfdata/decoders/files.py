"""Reads and decodes a group of a folder's files, inside a graph."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from keras_augment.arguments import option
from keras_augment.backend import Tensor
from keras_augment.data.codecs import bands, headers, pixels
from keras_augment.data.codecs.entries import Entry, copy_for_graph
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.data.core.reader import as_names, on_host
from keras_augment.data.files.scratch import scratch_folder
from keras_augment.data.files.workers import outcomes
from keras_augment.data.formats.folder.index import FolderIndex
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import failing_because, require
from keras_augment.data.tfdata.columns import CLASS_MASKS, NAMES, Deferred, Fixed, Images, Offer
from keras_augment.data.tfdata.decoders.encoded import EncodedImages, PixelFormat, reads_webp
from keras_augment.data.tfdata.decoders.masks import Masks
from keras_augment.data.tfdata.decoders.raw import RawImages, as_numbers
from keras_augment.data.tfdata.loops import for_each


class FolderDecoder:
    """Takes rows of a `FolderIndex`, and gives columns whose pixels equal Pillow's."""

    def __init__(self, index: FolderIndex, limits: headers.Limits) -> None:
        self._index, self._entries = index, index.entries
        self._is_raw = _needs_raw(index.entries, limits)
        self.pixel_format = PixelFormat(
            limits.channels or headers.common_channels([e.header.channels for e in self._entries]),
            limits.dtype or headers.common_dtype(e.header.dtype for e in self._entries),
            limits.max_pixels,
            may_drop_color=limits.channels is not None,
            over_white=any(entry.header.has_alpha for entry in self._entries),
        )
        self.has_masks = any(entry.mask for entry in index.entries)

    def __call__(self, rows: Tensor) -> Offer:
        images = Deferred(lambda: self._images(rows))
        offer: Offer = {"images": images}
        offer[NAMES] = Deferred(lambda: Fixed(tf.gather(self._names, rows)), on_request=True)
        if self._index.labels is not None:
            offer["labels"] = Fixed(tf.gather(self._labels, rows))
        if self.has_masks:
            offer[CLASS_MASKS] = Deferred(lambda: self._masks(rows, images.column))
        return offer

    def record(self, row: int) -> dict[str, Any]:
        """Returns a record in the form that the writer takes, with its files unread."""
        entry, labels = self._entries[row], self._index.labels
        image = pixels.PictureFile(entry.image, entry.header, name=self._index.names[row])
        record: dict[str, Any] = {"images": image}
        if labels is not None:
            record["labels"] = labels[row]
        if entry.mask and entry.mask_header:
            table = self._index.mask_classes
            record[CLASS_MASKS] = pixels.PictureFile(entry.mask, entry.mask_header, table)
        elif self.has_masks:
            record[CLASS_MASKS] = self._blank_masks[entry.header.upright_size]
        return record

    def _images(self, rows: Tensor) -> Images:
        data, wanted = self._image_files.read(rows), self.pixel_format
        if not self._is_raw:
            turns = None if self._turns is None else tf.gather(self._turns, rows)
            return EncodedImages(data, wanted, turns)
        sizes = tf.gather(on_host(self._index.sizes.seen), rows)
        shapes = tf.pad(sizes, [[0, 0], [0, 1]], constant_values=wanted.channels)
        known = None, None, wanted.channels
        return RawImages(as_numbers(data, wanted.dtype), shapes, known, False, wanted.channels)

    def _masks(self, rows: Tensor, images: Any) -> Images:
        wide = any(e.mask_header and e.mask_header.dtype != "uint8" for e in self._entries)
        data, table = self._mask_files.read(rows), self._index.mask_classes
        return Masks(data, "int32" if wide else "uint8", images.sizes, table)

    @functools.cached_property
    def _names(self) -> Tensor:
        return as_names(self._index.names)

    @functools.cached_property
    def _labels(self) -> Tensor:
        assert self._index.labels is not None
        return on_host(self._index.labels)

    @functools.cached_property
    def _turns(self) -> Tensor | None:
        """The EXIF orientation that the graph must apply to each image. Copies need none."""
        turns = [e.header.orientation if _is_plain(e.header) else 1 for e in self._entries]
        return on_host(np.array(turns, "int32")) if max(turns) > 1 else None

    @functools.cached_property
    def _image_files(self) -> "_Files":
        odd = {
            row: entry.header
            for row, entry in enumerate(self._entries)
            if self._is_raw or not _is_plain(entry.header)
        }
        return _Files([e.image for e in self._entries], odd, "raw" if self._is_raw else "image")

    @functools.cached_property
    def _mask_files(self) -> "_Files":
        odd = {
            row: e.mask_header
            for row, e in enumerate(self._entries)
            if e.mask_header and (e.mask_header.format, e.mask_header.orientation) != ("PNG", 1)
        }
        paths = [e.mask or self._blank_masks[e.header.upright_size] for e in self._entries]
        table = self._index.mask_classes
        return _Files(paths, odd, "colors" if table and table.by_color else "values")

    @functools.cached_property
    def _blank_masks(self) -> dict[tuple[int, int], str]:
        """The stand-ins for missing masks, by size: files in which every pixel is ignored."""
        bare = [entry for entry in self._entries if not entry.mask]
        folder, paths = scratch_folder(self), {}
        for size in {entry.header.upright_size for entry in bare}:
            path = folder / f"{size[0]}x{size[1]}.png"
            blank = np.full((*size, 1), IGNORED_CLASS, "uint8")
            path.write_bytes(pixels.as_png(blank, quickly=True))
            paths[size] = str(path)
        return paths


class _Files:
    """Reads each row's file. Those in `odd` are first copied to a form that TensorFlow decodes."""

    def __init__(self, paths: list[str], odd: dict[int, headers.Header], kind: str) -> None:
        faults = [""] * len(paths)
        if odd:
            folder = scratch_folder(self)
            jobs = [
                (paths[row], header, kind, Path(folder, str(row))) for row, header in odd.items()
            ]
            done = outcomes(copy_for_graph, jobs)
            shown = tqdm(done, "Converting images", len(jobs), False, delay=3, disable=None)
            for outcome, row, job in zip(shown, odd, jobs, strict=True):
                paths[row], faults[row] = str(job[3]), str(outcome or "")
        self._paths, self._faults = as_names(paths), as_names(faults) if any(faults) else None

    def read(self, rows: Tensor) -> Tensor:
        paths = tf.gather(self._paths, rows)
        if self._faults is not None:
            faults = tf.gather(self._faults, rows)
            paths = require(paths, faults == "", faults)
        with failing_because("the file cannot be read. Has it been moved?"):
            return for_each(
                lambda row: tf.io.read_file(tf.gather(paths, row)), tf.size(paths), tf.string
            )


def _is_plain(header: headers.Header) -> bool:
    return header.plain and (header.format != "WEBP" or reads_webp())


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
