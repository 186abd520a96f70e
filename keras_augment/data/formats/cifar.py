"""Reads the binary version of CIFAR-10 and CIFAR-100."""

import functools
import glob
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_augment import arguments
from keras_augment.arguments import option
from keras_augment.backend import Tensor
from keras_augment.data.core.index import Container, Counting, Segment, Sizes, StreamedIndex
from keras_augment.data.core.problems import Problem, report
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.files.paths import PathLike, absolute, as_paths, is_hidden, natural_order
from keras_augment.data.formats import side_files
from keras_augment.data.lazy import tf
from keras_augment.data.source import Source
from keras_augment.data.tfdata.checks import require
from keras_augment.data.tfdata.columns import Fixed, Offer
from keras_augment.data.tfdata.decoders.raw import RawImages

_PIXEL_BYTES = 3 * 32 * 32
_LABEL_LIMITS = {
    "cifar10": (10,),
    "cifar100": (20, 100),
}  # classes, for each label byte of a record


class CifarBinarySource(Source):
    """Reads CIFAR-10 or CIFAR-100 `.bin` batches.

    CIFAR-100 gives the fine label as `labels`, and the coarse one as `coarse_labels`.

    Args:
        files: The folder, a file, a glob or a list of those.
        split: "train" or "test", where the files hold both.
        variant: "cifar10" or "cifar100", if the files' sizes and labels do not show which.
        on_error: "raise", or "skip" to go on past damage and report it.
    """

    def __init__(
        self,
        files: PathLike | Sequence[PathLike],
        *,
        split: str | None = None,
        variant: str | None = None,
        on_error: str = "raise",
    ) -> None:
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        arguments.one_of("split", split, (None, "train", "test"))
        arguments.one_of("variant", variant, (None, *_LABEL_LIMITS))
        paths = [path for entry in as_paths("files", files) for path in _find(entry, split)]
        limits = _LABEL_LIMITS[variant or _variant_of(paths)]
        index = _CifarIndex(paths, limits)
        report(index.problems(), on_error)
        identity = Identity((absolute("files", files), split), (limits, on_error))
        self._reader = Reader(index, functools.partial(_decode, limits=limits), identity)


def _find(entry: str, split: str | None) -> list[Path]:
    path = Path(entry)
    found = (
        [path]
        if path.is_file()
        else [*path.glob("*.bin")]
        if path.is_dir()
        else map(Path, glob.glob(entry))
    )
    splits: dict[str, list[Path]] = {}
    for file in sorted(found, key=natural_order):
        if not is_hidden(file.name):
            splits.setdefault("test" if file.name.startswith("test") else "train", []).append(file)
    if split is None and len(splits) > 1:
        raise ValueError(
            f"{entry} holds several splits. "
            f"Pass {option('split', repr('train'))} or {option('split', repr('test'))}."
        )
    files = splits.get(split or next(iter(splits), ""))
    if not files:
        raise FileNotFoundError(
            f"No CIFAR {split + ' ' if split else ''}batch matches {entry!r}. "
            "Pass the folder of the binary version, which holds data_batch_1.bin or train.bin."
        )
    return files


def _variant_of(paths: Sequence[Path]) -> str:
    """Tells CIFAR-10 from CIFAR-100 by whether the label bytes are in range, then by size."""
    path = max(paths, key=os.path.getsize)
    size, start = path.stat().st_size, np.fromfile(path, np.uint8, 200_000)
    plausible = [
        variant
        for variant, limits in _LABEL_LIMITS.items()
        if size
        and all(
            np.mean(start[i :: len(limits) + _PIXEL_BYTES] < n) > 0.5 for i, n in enumerate(limits)
        )
    ]
    whole = [v for v in plausible if size % (len(_LABEL_LIMITS[v]) + _PIXEL_BYTES) == 0]
    if len(whole or plausible) != 1:
        raise ValueError(
            f"{path} ({size} bytes) is not clearly a CIFAR-10 batch, with records of 3073 bytes, "
            "or a CIFAR-100 one, with 3074. If it is one, pass variant='cifar10' or 'cifar100'."
        )
    return (whole or plausible)[0]


class _CifarIndex(StreamedIndex):
    """Counts CIFAR records from the files' sizes, since all records have one length."""

    sizes = Sizes.of([(32, 32)], certain=True)
    fixed_length = True

    def __init__(self, paths: Sequence[Path], limits: tuple[int, ...]) -> None:
        self.files = [str(path) for path in paths]
        self.record_bytes = len(limits) + _PIXEL_BYTES
        self._names = "batches.meta.txt" if len(limits) == 1 else "fine_label_names.txt"
        self._lengths = [divmod(path.stat().st_size, self.record_bytes) for path in paths]

    def class_names(self) -> list[str] | None:
        path = Path(self.files[0]).with_name(self._names)
        return side_files.names_in_lines(path) if path.is_file() else None

    def count(self) -> int:
        return sum(count for count, _ in self._lengths)

    def segments(self, counting: Counting) -> list[Segment]:
        return [Segment(file, 0, count) for file, (count, _) in enumerate(self._lengths)]

    def container(self, segment: Segment) -> Container:
        return Container(self.files[segment.file], footer_bytes=self._lengths[segment.file][1])

    def problems(self) -> list[Problem]:
        return [
            Problem(
                file, count, f"the file is truncated here: {rest} of {self.record_bytes} bytes."
            )
            for file, (count, rest) in zip(self.files, self._lengths, strict=True)
            if rest
        ]


def _decode(data: Tensor, limits: tuple[int, ...]) -> Offer:
    length = len(limits) + _PIXEL_BYTES
    data = require(data, tf.strings.length(data) == length, "the file is truncated here.")
    values = tf.reshape(tf.io.decode_raw(data, tf.uint8), (-1, length))
    labels = tf.cast(values[:, : len(limits)], tf.int64)
    cause = "its label, ", labels[:, -1], ", is out of range, so the file is corrupt."
    labels = require(labels, tf.reduce_all(labels < limits, 1), *cause)
    shapes = tf.ones_like(labels[:, :1]) * [3, 32, 32]
    images = RawImages(values[:, len(limits) :], shapes, (3, 32, 32), True, 3)
    coarse = {"coarse_labels": Fixed(labels[:, 0])} if len(limits) > 1 else {}
    return {"images": images, "labels": Fixed(labels[:, -1]), **coarse}
