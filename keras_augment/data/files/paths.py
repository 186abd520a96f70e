"""Handles paths, file names and the names of splits in the same way for all sources."""

import contextlib
import glob
import importlib.util
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from keras_augment.arguments import is_sequence, option, refuse
from keras_augment.data.files import zips
from keras_augment.data.files.zipped_path import ZippedPath

Listings = dict[str, dict[str, None]]
PathLike = str | os.PathLike[str]

_TRAINING = ("train", "training")
SPLITS = (*_TRAINING, "test", "testing", "val", "valid", "validation", "eval", "dev")
IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|webp|gif|bmp|tiff?|p[bgpn]m|jp2|avif|hei[cf])", re.IGNORECASE
)
PARQUET_SUFFIX = re.compile(r"\.(parquet|pq)$", re.IGNORECASE)
TAR_SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)
RECORD_SUFFIX = re.compile(r"\.(tfrec(ords?)?|records?)\b", re.IGNORECASE)


def is_remote(path: object) -> bool:
    return "://" in str(path)


def is_zipped(path: PathLike) -> bool:
    """Returns whether the path is a zip or runs through one."""
    return zips.place_of(str(path)) is not None


def local(path: PathLike) -> Path:
    """Returns a `Path`, which takes a zip for a folder if the path is one or runs through one.

    The path may leave out a folder that holds all of the zip.
    """
    if not (place := zips.place_of(os.fspath(path))):
        return Path(path)
    first, listing = place.inner.partition("/")[0], place.listing
    is_at_top = first in listing.folders or first in listing.files or first == ".."
    if not is_at_top and (sole := _sole_folder(_zipped(place.archive))) and (sole / first).exists():
        return local(sole / place.inner)
    for suffix in zips.SUFFIX.finditer(place.inner.rpartition("/")[0]):
        if (inner := place.inner[: suffix.end()]) in listing.files:
            cause = "it is a zip in a zip, which is not read. Unpack the outer one first."
            raise zips.ZipError(os.path.join(place.archive, inner), cause)
    return _zipped(path)


def _zipped(path: PathLike) -> Path:
    return cast(Path, ZippedPath(path))


def is_file(path: PathLike) -> bool:
    """Does `local(path).is_file()`, much sooner for a file on the disk."""
    return os.path.isfile(path) or (is_zipped(path) and local(path).is_file())


def in_full(path: Path) -> Path:
    return local(os.path.abspath(path))


def _sole_folder(path: Path) -> Path | None:
    """Returns the folder that holds all of a zip, if `path` is a zip that has one."""
    if not (place := zips.place_of(str(path))) or place.inner:
        return None
    shown = list(itertools.islice(itertools.filterfalse(is_hidden, place.listing.folders[""]), 2))
    return path / shown[0] if len(shown) == 1 and shown[0] in place.listing.folders else None


def unwrapped(path: Path, split: str | None = None, *, may_be_class: bool = True) -> Path:
    """Returns the folder that a zip was made of, as by `zip -r photos.zip photos`, or else `path`.

    That is a folder which holds all of the zip. But one with nothing but images in it is a class,
    unless it is named as the zip or as a split. And where a `split` is asked for, a split is none.
    """
    if not (sole := _sole_folder(path)):
        return path
    name = as_written(sole.name).lower()
    if name in SPLITS or sole.name == split:
        return path if split else sole
    if may_be_class and name != as_written(path.stem).lower():
        shown = (each for each in sole.iterdir() if not is_hidden(each.name))
        return path if all(IMAGE_SUFFIX.fullmatch(each.suffix) for each in shown) else sole
    return sole


def given_path(name: str, given: Any, split: str | None = None) -> Path:
    """Checks the argument `name`, and returns the local file or folder that it means."""
    return unwrapped(local(as_paths(name, given)[0]), split)


def located(path: PathLike, listings: Listings | None = None) -> Path:
    """Returns a `local` path, or for a URL a `RemotePath`, which stands in for one."""
    if not is_remote(path):
        return local(path)
    from keras_augment.backend.remote_path import RemotePath

    return cast(Path, RemotePath(str(path), listings))


def matches(pattern: str, listings: Listings) -> list[Path]:
    if is_remote(pattern):
        return list(cast(Any, located(pattern, listings)).matches())
    return [*map(Path, glob.glob(pattern, recursive=True)), *_matches_in_zips(pattern)]


def _matches_in_zips(pattern: str) -> Iterator[Path]:
    """Yields the members that a pattern such as "*.zip/train/*" names, but for hidden ones."""
    for suffix in zips.SUFFIX.finditer(pattern):
        inner = pattern[suffix.end() :].replace(os.sep, "/").strip("/")
        outer = glob.glob(pattern[: suffix.end()], recursive=True) if inner else []
        for archive in map(_zipped, filter(os.path.isfile, outer)):
            found = list(archive.glob(inner))
            if not found and (sole := _sole_folder(archive)):
                found = list(sole.glob(inner))
            yield from (p for p in found if not any(map(is_hidden, p.relative_to(archive).parts)))


def as_paths(name: str, given: Any, *, may_be_remote: bool = False) -> list[str]:
    """Checks the argument `name`, a path or a list of them, and returns a list with ~ expanded."""
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if not entries or not all(isinstance(e, str | os.PathLike) and os.fspath(e) for e in entries):
        raise refuse(name, given, "a path, or a list of one or more paths")
    paths = [os.path.expanduser(entry) for entry in entries]
    for url in filter(is_remote, paths):
        if not may_be_remote:
            allowed = (
                "on a local or mounted file system. Only TFRecords, Parquet and tar can have a URL"
            )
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


def given_images(images: Any) -> Path | None:
    """Checks an optional argument `images`, and returns the folder that it means."""
    if images is None:
        return None
    return unwrapped(located(absolute("images", images)[0]), may_be_class=False)


def first_bytes(path: Path, count: int) -> bytes:
    """Returns the start of a file, or nothing if it cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(count)
    return b""


def first_letters(path: Path, count: int) -> bytes:
    """Returns the `first_bytes` without the zeros, so that UTF-16 matches as ASCII does."""
    return first_bytes(path, count).replace(b"\0", b"")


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
    A zip counts as the folder that it would be unpacked to.
    """
    path = in_full(path)
    name, is_wrapper = _unpacked_name(path, path), _is_wrapper(path)
    others = [split for split in SPLITS if split not in _TRAINING and split in name]
    renamed = [name.replace(split, training) for split in others for training in _TRAINING]
    further = levels if is_wrapper else levels - 1
    above = training_twin(path.parent, further) if further else None
    for folder, names in ((above, [*renamed, name]), (path.parent, renamed)):
        for twin in sorted(folder.glob("*")) if folder and names else ():
            if _unpacked_name(twin, path) in names and local(twin).is_dir() == path.is_dir():
                return unwrapped(local(twin))
    return above if is_wrapper else None


def _is_wrapper(path: Path) -> bool:
    return is_zipped(path.parent) and unwrapped(path.parent) == path


def _unpacked_name(path: Path, opened: Path) -> str:
    """Returns a name in lower case. It loses its ".zip" if what was `opened` is zipped too."""
    name = path.name.lower()
    return name.removesuffix(".zip") if isinstance(opened, ZippedPath) else name


def training_beside(path: Path) -> Path | None:
    """Returns the `training_twin`, or else the one like `path` beside it that is called "train"."""
    if (twin := training_twin(path)) or "train" in path.name.lower():
        return twin
    path = in_full(path)
    if _is_wrapper(path):
        return training_beside(path.parent)
    beside = path.parent.glob("[Tt][Rr][Aa][Ii][Nn]*")
    named = [other for other in beside if other.stem.lower() in _TRAINING]
    found = [
        other
        for other in named
        if other.is_dir() == path.is_dir()
        if other.is_dir() or other.suffix.lower() in (".csv", ".tsv", ".txt", ".jsonl")
    ]
    if not found and is_zipped(path) and path.is_dir():
        found = [unwrapped(other) for other in map(local, named) if other.is_dir()]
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
    if not names:
        way_out = f"Leave {option('split')} out, or pass the folder that holds the splits."
        return ValueError(f"{place} has no split {split!r}, nor any other. {way_out}")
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
