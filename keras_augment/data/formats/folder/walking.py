"""Finds the image files and the splits in a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_augment.data.codecs import headers
from keras_augment.data.files.paths import IMAGE_SUFFIX, SPLITS, is_hidden, is_zipped

_OTHER_SUFFIX = re.compile(
    r"\.(txt|csv|tsv|jsonl?|xml|md|ya?ml|py|pdf|zip|gz|npy|labels|names|data|ini|db|html?|ico)",
    re.IGNORECASE,
)


def is_image(path: Path) -> bool:
    if IMAGE_SUFFIX.fullmatch(path.suffix) or _OTHER_SUFFIX.fullmatch(path.suffix):
        return bool(IMAGE_SUFFIX.fullmatch(path.suffix))
    try:
        return path.is_file() and bool(headers.probe(path, 2**62))
    except ValueError:
        return False


def images_in(
    folder: Path,
    excluded: Path | None = None,
    above: tuple[Path, ...] = (),
    unknown: list[Path] | None = None,
) -> Iterator[Path]:
    """Yields the image files in a folder and its subfolders, in alphabetical order.

    Other files are added to `unknown`, unless they are of a type that usually lies beside images.
    """
    real = folder.resolve()
    if real == excluded or real in above:  # a link may lead back up
        return
    # `scandir` knows which entries are folders without asking the disk about each.
    entries: Iterable[Any] = folder.iterdir() if is_zipped(folder) else os.scandir(folder)
    for entry in sorted(entries, key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        path = folder / entry.name
        if entry.is_dir():
            yield from images_in(path, excluded, (*above, real), unknown)
        elif is_image(path):
            yield path
        elif unknown is not None and not _OTHER_SUFFIX.fullmatch(path.suffix):
            unknown.append(path)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def splits_in(folder: Path) -> list[str]:
    """Returns the names of the subfolders, if they are splits rather than classes."""
    names = [path.name for path in subfolders(folder)]
    known = [name for name in names if name.lower() in SPLITS]
    if any(name.lower().startswith("train") and subfolders(folder / name) for name in known):
        return names  # a training split with classes in it: the others are no classes either
    return known if len(known) > 1 or known == names else []
