"""Turns paths, URLs, globs and brace patterns into the shards of one split."""

import fnmatch
import glob
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from keras_augment.arguments import option, refuse
from keras_augment.data.core.problems import Problem
from keras_augment.data.files import stores
from keras_augment.data.files.paths import (
    SPLITS,
    is_hidden,
    is_remote,
    located,
    natural_order,
    refuse_split,
    split_among,
)
from keras_augment.data.files.stores import StoredFile
from keras_augment.data.formats import layouts
from keras_augment.libraries import bracex

REQUESTS_AT_ONCE = 16
_MOST_NAMES = 10**6  # that a brace pattern may stand for
_OF_SEVERAL = re.compile(r"(\d+)-of-(\d+)")
_NUMBERING = re.compile(r"[-_.]?(\d+-of-\d+.*|\d+$)")


@dataclass(frozen=True)
class Kind:
    """Says what the files of one format are called, in a folder and in a message."""

    suffix: re.Pattern[str]
    noun: str


@dataclass(frozen=True)
class Selection:
    """Holds the shards that the user's `files` and `split` select."""

    files: list[StoredFile]
    missing: list[Problem]
    location: Any  # the arguments, with absolute paths


def select(given: Any, split: str | None, kind: Kind, options: Mapping[str, Any]) -> Selection:
    entries = _entries(given)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        listings = list(pool.map(lambda entry: stores.listed(entry, options), entries))
    files: dict[str, StoredFile] = {}
    missing, patterns = [], []
    for entry, (found, is_named) in zip(entries, listings, strict=True):
        if not is_named:
            found = [file for file in found if _is_shard(file.path, kind)]
            found.sort(key=lambda file: natural_order(file.path))
            patterns.append(entry if glob.has_magic(entry) else "*")
        if found and (split or not is_named):
            found = _of_split(found, split, entry, is_named and len(entries) > 1)
        elif not found and len(entries) > 1 and kind.suffix.search(entry):
            missing.append(Problem(entry, None, "this shard is missing."))
        elif not found:
            raise _no_files(entry, kind)
        files |= {file.version.path: file for file in found}
    if not files:
        raise _no_files(entries[0], kind, split)
    chosen = list(files.values())
    places = [entry if is_remote(entry) else os.path.abspath(entry) for entry in entries]
    return Selection(chosen, missing + _gaps(chosen, patterns), (places, split))


def training_twins(file: StoredFile, kind: Kind, options: Mapping[str, Any]) -> list[StoredFile]:
    """Returns the training split's shards, if this one or its folder is named as another split."""
    words = "|".join(word for word in SPLITS if not word.startswith("train"))
    as_folder = re.search(rf"(?<![^/\\=])({words})[/\\][^/\\]*$", file.path)
    named = as_folder or re.search(rf"(?<![a-z])({words})(?![a-z])[^/\\]*$", file.path)
    if not named:
        return []
    pattern = glob.escape(file.path[: named.start()]) + ("train*/*" if as_folder else "train*")
    return [twin for twin in stores.listed(pattern, options)[0] if _is_shard(twin.path, kind)]


def _entries(given: Any) -> list[str]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(e, str | os.PathLike) and os.fspath(e) for e in listed):
        raise refuse("files", given, "a path or a URL, or a list of one or more of those")
    entries = []
    for entry in map(os.path.expanduser, listed):
        if entry.startswith("pipe:"):
            raise refuse("files", entry, "a path or a URL, since no command is run")
        if "{" not in entry or (not is_remote(entry) and located(entry).exists()):
            entries.append(entry)
            continue
        try:
            entries += bracex.expand(entry.replace("\\", "\\\\"), limit=_MOST_NAMES)
        except bracex.ExpansionLimitException:
            raise refuse("files", entry, f"a pattern for at most {_MOST_NAMES:,} files") from None
    return entries


def _is_shard(path: str, kind: Kind) -> bool:
    return bool(kind.suffix.search(path)) and not is_hidden(_parts(path)[-1])


def _no_files(entry: str, kind: Kind, split: str | None = None) -> FileNotFoundError:
    hint = "" if is_remote(entry) else layouts.hint(located(entry))
    if not is_remote(entry) and any(glob.iglob(f"{glob.escape(entry)}/**/*.arrow", recursive=True)):
        hint = " It holds Arrow files. Load them with `datasets`, and save them with to_parquet."
    among = f" of the split {split!r}" if split else ""
    return FileNotFoundError(f"No {kind.noun}{among} is found at {entry}.{hint}")


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\]", path)


def _set_of(path: str) -> tuple[str, str]:
    """Returns a shard's folder, and its name without its number and its suffix."""
    *folders, name = _parts(path)
    stem = re.sub(r"(\.[a-z]+)+$", "", name, flags=re.IGNORECASE)
    return "/".join(folders), _NUMBERING.sub("", stem)


def _words(folder: str, stem: str) -> list[str]:
    return re.findall(r"[a-z]+", f"{folder.rpartition('/')[2]} {stem}".lower())


def _of_split(
    files: list[StoredFile], split: str | None, entry: str, may_lack: bool
) -> list[StoredFile]:
    """Picks the split by the files' names, or else by those of their folders."""
    sets: dict[tuple[str, str], list[StoredFile]] = {}
    for file in files:
        sets.setdefault(_set_of(file.path), []).append(file)
    if split is None:
        names = {next((w for w in _words(*key)[::-1] if w in SPLITS), "") for key in sets}
        is_counted = any(_OF_SEVERAL.search(_parts(file.path)[-1]) for file in files)
        if len(sets) == 1 or (names == {""} and not is_counted):
            return files
        chosen = []
    else:
        tiers = (
            [key for key in sets if split_among(split, [key[1]])],
            [key for key in sets if split_among(split, _words("", key[1]))],
            [key for key in sets if split_among(split, _words(key[0], ""))],
        )
        chosen = next(filter(None, tiers), [])
    if len(chosen) == 1 or (may_lack and not chosen):
        return [file for key in chosen for file in sets[key]]
    if len(chosen) > 1:
        examples = [sets[key][0].path for key in chosen[:2]]
        raise ValueError(
            f"{entry} holds several sets with the split {split!r}, such as {examples}. Pass the "
            "folder of one, or list the files to read."
        )
    offered = sorted({stem or folder.rpartition("/")[2] for folder, stem in sets})
    if len(offered) == 1 and split is None:
        offered = sorted({folder.rpartition("/")[2] for folder, _ in sets})
    if len(sets) == 1 and not set(_words(*next(iter(sets)))) & set(SPLITS):
        raise ValueError(f"{entry} has no split {split!r}. Leave {option('split')} out.")
    raise refuse_split(split, offered, entry, "list the files to read")


def _gaps(files: list[StoredFile], patterns: list[str]) -> list[Problem]:
    """Lists the shards that names such as "00001-of-00004" promise, and a pattern asks for."""
    sets: dict[tuple[str, str], tuple[re.Match[str], set[int]]] = {}
    for file in files:
        for match in list(_OF_SEVERAL.finditer(file.path))[-1:]:
            if len(_parts(file.path[match.end() :])) == 1:
                key = file.path[: match.start()], match[2]
                sets.setdefault(key, (match, set()))[1].add(int(match[1]))
    problems = []
    for (start, count), (match, present) in sets.items():
        first = int(int(count) in present)  # some writers count from 1
        for number in sorted(set(range(first, min(int(count), _MOST_NAMES) + first)) - present):
            path = f"{start}{number:0{len(match[1])}d}{match.string[match.end(1) :]}"
            if any(fnmatch.fnmatchcase(path, "*" + each.removeprefix("./")) for each in patterns):
                problems.append(Problem(path, None, "this shard is missing."))
    return problems
