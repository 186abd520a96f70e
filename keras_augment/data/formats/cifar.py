"""Reads the binary version of CIFAR-10 and CIFAR-100."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_augment import arguments
from keras_augment.arguments import option
from keras_augment.data.codecs.features import Span
from keras_augment.data.codecs.images import Raw
from keras_augment.data.core.fields import Field, Format
from keras_augment.data.core.index import (
    FILE,
    Container,
    Counting,
    Item,
    Segment,
    Sizes,
    StreamedIndex,
)
from keras_augment.data.core.problems import Problem, report
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.files.paths import (
    PathLike,
    absolute,
    as_paths,
    is_hidden,
    is_zipped,
    local,
    matches,
    natural_order,
    unwrapped,
)
from keras_augment.data.formats import side_files
from keras_augment.data.source import Source

_PIXEL_BYTES = 3 * 32 * 32
_LABEL_LIMITS = {"cifar10": (10,), "cifar100": (20, 100)}  # classes, for each byte of a label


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
        self._reader = Reader(index, _format(limits), identity)


def _find(entry: str, split: str | None) -> list[Path]:
    path = unwrapped(local(entry))
    found = (
        [path] if path.is_file() else [*path.glob("*.bin")] if path.is_dir() else matches(entry, {})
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
    path = max(paths, key=lambda each: each.stat().st_size)
    with path.open("rb") as file:
        size, start = path.stat().st_size, np.frombuffer(file.read(200_000), np.uint8)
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
        self.needs_python = any(map(is_zipped, paths))
        self.record_bytes = len(limits) + _PIXEL_BYTES
        self.read_at = functools.partial(_read_at, length=self.record_bytes)
        self._names = "batches.meta.txt" if len(limits) == 1 else "fine_label_names.txt"
        self._lengths = [divmod(path.stat().st_size, self.record_bytes) for path in paths]

    def class_names(self) -> list[str] | None:
        path = local(self.files[0]).with_name(self._names)
        return side_files.names_in_lines(path) if path.is_file() else None

    def count(self) -> int:
        return sum(count for count, _ in self._lengths)

    def segments(self, counting: Counting) -> list[Segment]:
        return [Segment(file, 0, count) for file, (count, _) in enumerate(self._lengths)]

    def items_in(self, file: int, first: int = 0) -> Iterator[Item]:
        with local(self.files[file]).open("rb") as stream:
            for number in range(self._lengths[file][0]):
                yield file * FILE + number, stream.read(self.record_bytes)

    def offsets(self, ids: np.ndarray, *, however_slow: bool = False) -> np.ndarray | None:
        return None if self.needs_python else ids % FILE * self.record_bytes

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


def _read_at(path: str, offset: int, length: int) -> bytes:
    return np.fromfile(path, "uint8", length, offset=offset).tobytes()


def _format(limits: tuple[int, ...]) -> Format:
    pixels, sides = (
        Span(start=len(limits), stop=len(limits) + _PIXEL_BYTES, dtype="string"),
        (3, 32, 32),
    )
    layout = {"sides": sides, "stored_shape": sides, "shape": sides[::-1], "dtype": "uint8"}
    fields: dict[str, Field] = {"images": Raw(sources=(pixels,), channels_first=True, **layout)}  # type: ignore[arg-type]
    for key, place in zip(("labels", "coarse_labels"), reversed(range(len(limits))), strict=False):
        fields[key] = Span(start=place, stop=place + 1, limit=limits[place], dtype="int64")
    return Format(fields)
