"""Reads and decodes a group of image files and their masks, inside a graph."""

import contextlib
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from keras_augment.backend import Tensor
from keras_augment.data.codecs import pixels
from keras_augment.data.codecs.entries import copy_for_graph, for_graph
from keras_augment.data.codecs.files import ImageFiles, MaskFiles
from keras_augment.data.codecs.headers import Header
from keras_augment.data.codecs.held import as_bytes
from keras_augment.data.codecs.images import Unencoded
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.data.core.index import Size
from keras_augment.data.files.contents import contents
from keras_augment.data.files.paths import is_zipped
from keras_augment.data.files.scratch import scratch_folder
from keras_augment.data.files.workers import outcomes
from keras_augment.data.tfdata import python
from keras_augment.data.tfdata.columns import Column
from keras_augment.data.tfdata.decoders.encoded import EncodedImages, reads_webp
from keras_augment.data.tfdata.decoders.group import Group, column, once_for_each
from keras_augment.data.tfdata.decoders.masks import Masks
from keras_augment.data.tfdata.decoders.raw import RawImages, as_numbers
from keras_augment.data.tfdata.loops import for_each, require
from keras_augment.data.tfdata.tensors import on_host

# In place of a path, a size stands for a mask in which every pixel is ignored.
File = str | Size


def _blank(size: Size) -> bytes:
    return pixels.as_png(np.full((*size, 1), IGNORED_CLASS, "uint8"), quickly=True)


class _Files:
    """Reads each row's file. Those in `odd` are first copied to a form that TensorFlow decodes.

    A file that cannot be copied leaves no copy, so reading it fails.
    """

    def __init__(self, files: list[File], odd: dict[int, Header], kind: str) -> None:
        blanks = {size for size in files if isinstance(size, tuple)}
        folder = scratch_folder(self) if odd or blanks else Path()
        for size in blanks:
            (folder / str(size)).write_bytes(_blank(size))
        jobs = [(files[row], header, kind, folder / str(row)) for row, header in odd.items()]
        done = outcomes(copy_for_graph, jobs, 8)
        list(tqdm(done, "Converting images", len(jobs), False, delay=3, disable=None))
        own = (row if row in odd else file for row, file in enumerate(files))
        self._paths = on_host(
            as_bytes([f if isinstance(f, str) else str(folder / str(f)) for f in own])
        )

    def read(self, rows: Tensor) -> Tensor:
        paths = tf.gather(self._paths, rows)
        return for_each(
            lambda row: tf.io.read_file(tf.gather(paths, row)), tf.size(paths), tf.string
        )


class _ZippedFiles:
    """Gives what `_Files` does, by Python, since TensorFlow cannot read a zip. It copies none."""

    def __init__(self, files: list[File], odd: dict[int, Header], kind: str) -> None:
        self._files, self._odd, self._kind = files, odd, kind

    def read(self, rows: Tensor) -> Tensor:
        data = tf.reshape(python.call(self._group, [rows], tf.string), [-1])
        return require(data, tf.strings.length(data) > 0)

    def _group(self, rows: np.ndarray) -> np.ndarray:
        return np.array(list(map(self._one, rows.tolist())), object)

    def _one(self, row: int) -> bytes:
        """Returns b"" for a file that cannot be read. TensorFlow would print any error's trace."""
        file, header = self._files[row], self._odd.get(row)
        if not isinstance(file, str):
            return _blank(file)
        with contextlib.suppress(ValueError):
            return for_graph(file, header, self._kind) if header else contents(file)
        return b""


def _reader_of(files: list[File], odd: dict[int, Header], kind: str) -> _Files | _ZippedFiles:
    in_zips = any(isinstance(file, str) and is_zipped(file) for file in files)
    return (_ZippedFiles if in_zips else _Files)(files, odd, kind)


@once_for_each
def _image_files(field: ImageFiles) -> tuple[_Files | _ZippedFiles, Tensor | None]:
    """Returns the files, and each one's size if they are raw, or else the turn that it needs."""
    headers = [entry.header for entry in field.entries]
    odd = {
        row: header
        for row, header in enumerate(headers)
        if field.is_raw or not header.plain or (header.format == "WEBP" and not reads_webp())
    }
    files = _reader_of(
        [entry.image for entry in field.entries], odd, "raw" if field.is_raw else "image"
    )
    if field.is_raw:
        return files, on_host(np.array([(*h.upright_size, h.channels) for h in headers], "int64"))
    turns = [1 if row in odd else header.orientation for row, header in enumerate(headers)]
    return files, on_host(np.array(turns, "int32")) if max(turns) > 1 else None


@column.register
def _images(field: ImageFiles, group: Group) -> Column:
    files, table = _image_files(field)
    data, own = files.read(group.data), None if table is None else tf.gather(table, group.data)
    if not field.is_raw:
        return EncodedImages(data, field.wanted, own)
    layout = Unencoded(dtype=field.dtype, shape=field.shape, stored_shape=field.shape)
    return RawImages(as_numbers(data, field.dtype), own, layout)


@once_for_each
def _mask_files(field: MaskFiles) -> _Files | _ZippedFiles:
    entries = field.entries
    odd = {
        r: e.mask_header for r, e in enumerate(entries) if e.mask_header and not e.has_plain_mask
    }
    kind = "colors" if field.table and field.table.by_color else "values"
    return _reader_of([entry.mask or entry.header.upright_size for entry in entries], odd, kind)


@column.register
def _masks(field: MaskFiles, group: Group) -> Column:
    return Masks(_mask_files(field).read(group.data), field.stored_dtype, group.sizes, field.table)
