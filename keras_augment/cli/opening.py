"""Opens the files named on the command line with the source that fits them."""

import argparse
import contextlib
import inspect
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_augment.cli.options import LIST_FLAGS, SOURCE_FLAGS, flag
from keras_augment.data.files import stores
from keras_augment.data.files.paths import RECORD_SUFFIX, is_remote, located, unwrapped
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations.box_table import BoxTableSource
from keras_augment.data.formats.annotations.coco import CocoSource
from keras_augment.data.formats.annotations.dota import DotaSource
from keras_augment.data.formats.annotations.labelme import LabelMeSource
from keras_augment.data.formats.annotations.voc import VocSource
from keras_augment.data.formats.annotations.yolo import YoloSource
from keras_augment.data.formats.arrays import ArraySource
from keras_augment.data.formats.cifar import CifarBinarySource
from keras_augment.data.formats.folder import walking
from keras_augment.data.formats.folder.source import ImageFolderSource
from keras_augment.data.formats.layouts import Layout
from keras_augment.data.formats.shards.parquet import ParquetSource
from keras_augment.data.formats.shards.webdataset import WebDatasetSource
from keras_augment.data.formats.tfrecord import discovery
from keras_augment.data.formats.tfrecord.source import TFRecordSource
from keras_augment.data.source import Source

_CIFAR_NAME = re.compile(r"(data_batch.*|test_batch|train|test)\.bin")
_ANNOTATION_SUFFIXES = (".csv", ".json", ".jsonl", ".xml")
_SOURCES: dict[str, Any] = {
    source.__name__: source
    for source in (
        *(ArraySource, CifarBinarySource, ImageFolderSource),
        *(ParquetSource, TFRecordSource, WebDatasetSource),
        *(BoxTableSource, CocoSource, DotaSource, LabelMeSource, VocSource, YoloSource),
    )
}


def layout_of(files: list[str], given: argparse.Namespace) -> Layout:
    """Returns the source that a command line asks for, with its arguments."""
    options = {name: _value(name, getattr(given, name)) for name in SOURCE_FLAGS}
    options = {name: value for name, value in options.items() if getattr(given, name) is not None}
    layout = _recognized(files, options, packs=given.command == "pack")
    if layout.is_one_split:
        options.pop("split", None)
    _, _, *keywords = inspect.signature(_SOURCES[layout.source].__init__).parameters
    if unknown := set(options) - set(keywords):
        name = min(unknown)
        typed = flag(name) + "s" * (name in LIST_FLAGS and isinstance(options[name], list))
        raise ValueError(
            f"{typed} does not apply to these files, which ka.{layout.source} reads. Leave it out."
        )
    return replace(layout, options=layout.options | options)


def opened(layout: Layout, on_error: str) -> Source:
    policy = {} if layout.source == "ArraySource" else {"on_error": on_error}  # it has no damage
    source: Source = _SOURCES[layout.source](layout.path, **policy, **layout.options)
    return source


def _value(name: str, value: Any) -> Any:
    """Converts a flag's value from what argparse gives to what the source takes."""
    if name == "labels" and value == "none":
        return None
    converters: dict[str, Any] = {"image_shape": tuple, "mask_classes": dict}
    return converters[name](value) if name in converters and value else value


def _recognized(files: list[str], options: dict[str, Any], *, packs: bool) -> Layout:
    """Picks the source for the files. Of a folder with both, `pack` takes images over records."""
    given = files[0] if len(files) == 1 else files
    if source := layouts.shard_source(files[0]):
        return Layout(source, given)
    if is_remote(files[0]):
        return Layout(_source_in_store(files[0]), given)
    first = unwrapped(located(files[0]), options.get("split"))
    if any(map(_CIFAR_NAME.fullmatch, (p.name for p in (first, *first.glob("*.bin"))))):
        return Layout("CifarBinarySource", given)
    if first.is_file() and walking.is_image(first):
        return Layout("ImageFolderSource", files)
    if packs and not first.exists() and not _holds_records(files[0]):
        return Layout("ImageFolderSource", given)  # whose message fits a mistyped folder
    if (
        first.is_file()
        and {"box_columns", "box_format"} & set(options)
        and first.suffix != ".json"
        and not layouts.is_yolo(first)
    ):
        return Layout("BoxTableSource", given)
    if len(files) > 1 or not first.is_dir():
        layout = layouts.recognized(first, options.get("split")) if len(files) == 1 else None
        return layout or Layout("TFRecordSource", given)
    has_images = any(walking.images_in(first))
    has_records = any(RECORD_SUFFIX.search(p.name) for g in ("*", "*/*") for p in first.glob(g))
    if not (has_images or has_records) and (
        layout := layouts.shards_in(first, options.get("split"))
    ):
        return layout
    if not (packs and has_images) and _holds_records(first):
        return Layout("TFRecordSource", given)
    is_told = bool({"labels", "masks"} & set(options))
    if not (is_told or layouts.has_classes(first)):
        if layout := layouts.recognized(first, options.get("split")):
            return layout
        _warn_of_unread(first)
    return Layout("ImageFolderSource" if has_images else "TFRecordSource", given)


def _source_in_store(url: str) -> str:
    """Looks into a remote folder for shards. TFRecords are reached by TensorFlow, not by fsspec."""
    with contextlib.suppress(ImportError, ValueError):  # fsspec does not know this kind of URL
        sources = (layouts.shard_source(file.path) for file in stores.listed(url, {})[0])
        return next(filter(None, sources), "TFRecordSource")
    return "TFRecordSource"


def _warn_of_unread(folder: Path) -> None:
    found = (p for pattern in ("*", "*/*") for p in folder.glob(pattern))
    if file := next((p for p in found if p.suffix.lower() in _ANNOTATION_SUFFIXES), None):
        warnings.warn(
            f"{file} is in no layout that is known here, so it is left out. If it is a table of "
            "labels, pass it as --labels. Export other annotations as COCO.",
            stacklevel=2,
        )


def _holds_records(place: Path | str) -> bool:
    try:
        discovery.select(place, None)
    except FileNotFoundError:
        return False
    except ValueError:
        pass  # records, of several splits
    return True
