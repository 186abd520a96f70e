"""Handles paths, file names and the names of splits in the same way for all sources."""

import glob
import importlib.util
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from keras_augment.arguments import is_sequence, option, refuse

Listings = dict[str, dict[str, None]]
PathLike = str | os.PathLike[str]

_TRAINING = ("train", "training")
SPLITS = (*_TRAINING, "test", "testing", "val", "valid", "validation", "eval", "dev")
IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|webp|gif|bmp|tiff?|p[bgpn]m|jp2|avif|hei[cf])", re.IGNORECASE
)
RECORD_SUFFIX = re.compile(r"\.(tfrec(ords?)?|records?)\b", re.IGNORECASE)


def is_remote(path: object) -> bool:
    return "://" in str(path)


def located(path: str, listings: Listings | None = None) -> Path:
    """Returns a `Path`, or for a URL a `RemotePath`, which stands in for one."""
    if not is_remote(path):
        return Path(path)
    from keras_augment.backend.remote_path import RemotePath

    return cast(Path, RemotePath(path, listings))


def matches(pattern: str, listings: Listings) -> list[Path]:
    if is_remote(pattern):
        return list(cast(Any, located(pattern, listings)).matches())
    return list(map(Path, glob.glob(pattern, recursive=True)))


def as_paths(name: str, given: Any, *, may_be_remote: bool = False) -> list[str]:
    """Checks the argument `name`, a path or a list of them, and returns a list with ~ expanded."""
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if not entries or not all(isinstance(e, str | os.PathLike) and os.fspath(e) for e in entries):
        raise refuse(name, given, "a path, or a list of one or more paths")
    paths = [os.path.expanduser(entry) for entry in entries]
    for url in filter(is_remote, paths):
        if not may_be_remote:
            allowed = "on a local or mounted file system. Only TFRecords can be read from a URL"
            raise refuse(name, url, allowed)
        if importlib.util.find_spec("tensorflow") is None:
            raise refuse(name, url, "a local path, unless you install TensorFlow, which reads URLs")
        from keras_augment.backend.remote_path import schemes

        if url.split("://")[0] not in schemes():
            known = ", ".join(f"{scheme}://" for scheme in schemes())
            allowed = f"a path, or a URL that this TensorFlow reaches ({known}). Mount the others"
            raise refuse(name, url, allowed)
    return paths


def absolute(name: str, given: Any) -> list[str]:
    paths = as_paths(name, list(given) if is_sequence(given) else given, may_be_remote=True)
    return [path if is_remote(path) else os.path.abspath(path) for path in paths]


def words_of(path: Path) -> list[str]:
    """Splits a path into words, each with and without its digits: "val2017" gives "val" too."""
    words = re.findall(r"[A-Za-z0-9]+", str(path.with_suffix("")))
    return list(dict.fromkeys(w for word in words for w in (word, word.rstrip("0123456789")) if w))


def split_among(split: str, names: Sequence[str]) -> str | None:
    """Returns the name that `split` means, in any case. "val", "valid" and "validation" match."""
    alike = ("val", "valid", "validation")
    meant = [split.lower(), *(alike if split.lower() in alike else ())]
    found = (name for word in meant for name in names if name.lower() == word)
    return split if split in names else next(found, None)


def training_twin(path: Path, levels: int = 3) -> Path | None:
    """Returns the training split's file or folder, where `path` is that of another split.

    It has "train" in place of that split's name, in any case and in any of the last `levels` parts
    of its path: "Train" for "Test", "train.csv" for "val.csv", "train/x.csv" for "val/x.csv".
    """
    path = Path(os.path.abspath(path))
    name = path.name.lower()
    others = [split for split in SPLITS if split not in _TRAINING and split in name]
    renamed = [name.replace(split, training) for split in others for training in _TRAINING]
    above = training_twin(path.parent, levels - 1) if levels > 1 else None
    for folder, names in ((above, [*renamed, name]), (path.parent, renamed)):
        for twin in sorted(folder.glob("*")) if folder and names else ():
            if twin.name.lower() in names and twin.is_dir() == path.is_dir():
                return twin
    return None


def training_beside(path: Path) -> Path | None:
    """Returns the `training_twin`, or else the one like `path` beside it that is called "train"."""
    if (twin := training_twin(path)) or "train" in path.name.lower():
        return twin
    found = [
        other
        for other in Path(os.path.abspath(path)).parent.glob("[Tt][Rr][Aa][Ii][Nn]*")
        if other.stem.lower() in _TRAINING and other.is_dir() == path.is_dir()
        if other.is_dir() or other.suffix.lower() in (".csv", ".tsv", ".txt", ".jsonl")
    ]
    return found[0] if len(found) == 1 else None


def chosen_split(split: str | None, names: Sequence[str], place: Path) -> str:
    """Returns the name that `split` means, or the only one if `split` is None. Raises otherwise."""
    if split is None and len(names) == 1:
        return names[0]
    if name := split_among(split or "", names):
        return name
    raise refuse_split(split, names, place)


def refuse_split(
    split: str | None, names: Sequence[str], place: Path | str, other_way: str = ""
) -> ValueError:
    """Returns the error for a `split` that picks none of the `names` that `place` holds."""
    lack = "holds several splits" if split is None else f"has no split {split!r}"
    ways = [f"{option('split', '')} with one of {list(names)}", *filter(None, [other_way])]
    return ValueError(f"{place} {lack}. Pass {', or '.join(ways)}.")


def as_written(name: str) -> str:
    """Normalizes a name's accents, which some systems save apart from their letters."""
    return unicodedata.normalize("NFC", name)


def natural_order(path: Path | str) -> list[Any]:
    """Returns a sort key under which "2" comes before "10"."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", str(path)))]


def numeric_order(name: str) -> tuple[str, str]:
    """Returns a sort key that keeps alphabetical order, except that numbers go by their size.

    Unlike `natural_order`, it leaves "0.25" before "0.5", and "a-b" before "a1".
    """
    return re.sub(r"(\d+)(\.\d+)?", lambda n: n[1].zfill(40) + (n[2] or ""), name), name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx")
