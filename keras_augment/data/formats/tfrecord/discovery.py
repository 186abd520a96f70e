"""Turns a path, prefix, glob or list into the TFRecord files of one split."""

import contextlib
import fnmatch
import glob
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_augment.data.files.paths import (
    IMAGE_SUFFIX,
    RECORD_SUFFIX,
    SPLITS,
    Listings,
    PathLike,
    absolute,
    as_paths,
    is_hidden,
    is_remote,
    is_zipped,
    located,
    matches,
    natural_order,
    refuse_split,
    unwrapped,
)
from keras_augment.data.formats import layouts
from keras_augment.data.formats.tfrecord import framing, manifest

SHARD = re.compile(r"(\d+)-of-(\d+)")
_RECORD_NAME = re.compile(RECORD_SUFFIX.pattern + r"|\d-of-\d", re.IGNORECASE)
_SIDE_SUFFIX = re.compile(
    r"\.(json|txt|pbtxt|md|csv|ya?ml|idx|index|tfindex|labels|md5|sha256|tmp|part|log|py)$",
    re.IGNORECASE,
)
_TFDS_NAME = re.compile(r".+-(\w+)\.tfrecord-\d+-of-\d+")
_NUMBERED = "-[0-9]*-of-[0-9]*"
_RESOLUTION = re.compile(r".+-(r\d\d)\.tfrecords")


@dataclass(frozen=True)
class Selection:
    """Holds the files that the user's `files` and `split` arguments select."""

    location: tuple[list[str], str | None]  # the arguments, with absolute paths
    files: list[Path]
    patterns: list[str]  # a file that matches one of these was asked for, if it is of this split

    def asks_for(self, path: Path) -> bool:
        return any(fnmatch.fnmatchcase(str(path), pattern) for pattern in self.patterns)


def select(given: PathLike | Sequence[PathLike], split: str | None) -> Selection:
    entries, listings = as_paths("files", given, may_be_remote=True), Listings()
    entries = [str(unwrapped(located(e), split)) if is_zipped(e) else e for e in entries]
    named = [
        e for e in entries if located(e, listings).is_file() and not e.endswith(manifest.SUFFIX)
    ]
    if len(entries) == 1 and named and not _RECORD_NAME.search(named[0]):
        hint = layouts.hint(located(named[0]))
        if hint and not framing.holds_records(named[0]):
            raise ValueError(f"{named[0]} is not a TFRecord file.{hint}")
    beside = [e for e in named if _SIDE_SUFFIX.search(e) and not framing.holds_records(e)]
    if len(beside) < len(entries):  # drop the side files that a shell's glob has included
        entries = [entry for entry in entries if entry not in beside]
    files, patterns, seen = [], [], set(map(located, named))
    for entry in entries:
        path = located(entry, listings)
        if path.is_file() and not entry.endswith(manifest.SUFFIX):
            manifest.finish_moves(path.parent)
            files += _one_split([path], split, entry)
            continue
        manifest.finish_moves(path if path.is_dir() else path.parent)
        found, pattern = _expand(str(path).removesuffix(manifest.SUFFIX), listings)
        found = _one_split(sorted(found, key=natural_order), split, entry)
        files += [file for file in found if file not in seen]
        seen.update(found)
        patterns.append(pattern)
    return Selection((absolute("files", given), split), files, patterns)


def with_other_splits(files: Sequence[str]) -> list[str]:
    """Returns these files and the rest of their data set: its other shards, and its other splits.

    Those lie in the same folder or, if that is named after a split, in the folders beside it.
    """
    listings: Listings = {}
    paths = [
        located(file if is_remote(file) else os.path.abspath(file), listings) for file in files
    ]
    found = set(paths)
    for folder in {path.parent for path in paths}:
        own = [path for path in paths if path.parent == folder]
        sets, is_split = set(map(set_name, own)), any(_split_of(p, True) in SPLITS for p in own)
        folders = [folder]
        if folder.name.lower() in SPLITS:
            folders = [
                p for p in folder.parent.iterdir() if p.name.lower() in SPLITS and p.is_dir()
            ]
        found |= {
            path
            for each in folders
            for path in each.iterdir()
            if set_name(path) in sets or (is_split and _split_of(path, True) in SPLITS)
            if _is_record_file(path)
        }
    return sorted(map(str, found))


def set_name(path: Path) -> str:
    """Returns the prefix that a shard was written under."""
    shards = list(SHARD.finditer(path.name))
    return path.name[: max(shards[-1].start() - 1, 0)] if shards else path.name


def _expand(entry: str, listings: Listings) -> tuple[list[Path], str]:
    path, literal = located(entry, listings), glob.escape(entry)
    is_folder, separator = path.is_dir(), "/" if is_remote(entry) else os.sep
    is_prefix = not is_folder
    with contextlib.suppress(PermissionError):  # the right to list a folder may end at that folder
        is_prefix = is_prefix or located(entry + manifest.SUFFIX, listings).exists()
    if not is_prefix:
        literal = literal.rstrip(separator)
        patterns = [separator.join([literal, *"*" * depth]) for depth in (1, 2)]
        if entry == ".":
            patterns = ["*", os.path.join("*", "*")]
    else:
        # Brackets are more often part of a name than a pattern, so try them literally first.
        prefix = [literal + _NUMBERED, literal + ".tfrecord" + _NUMBERED]
        patterns = [*prefix, entry.replace("[", "[[]"), entry]
    for pattern in patterns:
        found = matches(pattern, listings)
        if pattern.endswith(_NUMBERED):  # "train" is not the prefix of "train-256-00000-of-00001"
            found = [m for m in found if set_name(m).removesuffix(".tfrecord") == path.name]
        if found := list(filter(_is_record_file, found)):
            if is_folder and pattern == patterns[0] and len(patterns) == 2:
                _warn_of_deeper(path)
            return found, pattern
    if is_folder:
        raise FileNotFoundError(
            f"There are no TFRecord files in the folder {entry}.{layouts.hint(path)}"
        )
    near = sorted(p.name for p in path.parent.iterdir())[:8] if path.parent.is_dir() else None
    hint = f"The folder {path.parent} does not exist." if near is None else f"Beside it: {near}"
    raise FileNotFoundError(f"No TFRecord file matches {entry!r}. {hint}")


def _warn_of_deeper(folder: Path) -> None:
    deeper = (p for p in folder.glob("[!.]*/[!.]*") if _RECORD_NAME.search(p.name))
    if example := next(deeper, None):
        warnings.warn(
            f"Reading the records in {folder}, but not those in its subfolders, such as {example}. "
            "To read those too, list the folders.",
            stacklevel=2,
        )


def _is_record_file(path: Path) -> bool:
    if is_hidden(path.name) or _SIDE_SUFFIX.search(path.name) or path.is_dir():
        return False
    if _RECORD_NAME.search(path.name):
        return True
    is_image = IMAGE_SUFFIX.fullmatch(os.path.splitext(path.name)[1])
    return not is_image and framing.holds_records(str(path))


def _split_of(path: Path, nested: bool) -> str:
    if named := _TFDS_NAME.fullmatch(path.name) or _RESOLUTION.fullmatch(path.name):
        return named[1]
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", f"{path.parent.name} " * nested + path.name)
    words = [re.sub(r"(set|data|dataset|images)$", "", part.lower()) for part in parts]
    if known := [word for word in words if word in SPLITS]:
        return str(known[-1])
    shard = SHARD.search(path.name)
    return path.name[: shard.start()].rstrip("-_.") if shard else ""


def _one_split(files: list[Path], split: str | None, entry: str) -> list[Path]:
    nested = len({path.parent for path in files}) > 1 or files[0].parent.parent == located(entry)
    groups: dict[str, list[Path]] = {}
    for path in files:
        groups.setdefault(_split_of(path, nested), []).append(path)
    for name, paths in list(groups.items()):  # such as "train" and "train_small"
        sets = {(path.parent, set_name(path)) for path in paths}
        written = {stem for folder, stem in sets if (folder / (stem + manifest.SUFFIX)).exists()}
        if len(written) > 1:
            for path in groups.pop(name):
                groups.setdefault(set_name(path), []).append(path)
    if split is not None and set(groups) == {""} and files[0].parent.name == split:
        return files
    if split is None and all(_RESOLUTION.fullmatch(path.name) for path in files):
        split = max(groups)  # the smaller resolutions are copies of the same images
    if split is None and len(groups) == 1:
        return files
    if split in groups:
        return groups[split]
    if set(groups) == {""}:
        raise refuse_split(split, [], entry)
    raise refuse_split(split, sorted(groups), entry, "list the files to read")
