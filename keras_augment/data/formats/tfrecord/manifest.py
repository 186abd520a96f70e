"""Reads and writes the JSON manifest beside a set's shards, and puts a finished set in place."""

import contextlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from keras_augment.arguments import is_integer
from keras_augment.data.core.fields import IMAGE_IDS
from keras_augment.data.files.paths import is_remote

VERSION = 2
SUFFIX = "-manifest.json"
_FORMAT = "keras_augment.tfrecords"
_DTYPE = re.compile(r"bool|string|u?int(8|16|32|64)|float(16|32|64)")
_READY = ".ready"  # ends the name of a hidden folder that holds a finished set


@dataclass(frozen=True)
class Manifest:
    """Describes a finished set: its shards, its images and its targets."""

    shards: list[dict[str, Any]]  # name, records, bytes
    compression: str
    largest_record: int
    image: dict[str, Any]  # height and width (null if mixed), channels, dtype
    mask_dtype: str | None = None
    max_boxes: int | None = None
    class_names: list[str] | None = None
    # The dtype and shape of each further feature, and "per_box" if it has a row for each box.
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Version 1 lacks the rest, and keeps its results by the defaults.
    over_white: bool = False  # whether an image that loses its alpha channel is laid over white
    ignored_class: int | None = None  # in the class masks
    lacks_masks: bool = False  # whether some objects have only a box, where others have masks
    keypoint_pairs: list[tuple[int, int]] | None = None
    category_ids: list[int] | None = None  # of a COCO set

    def save(self, path: Path) -> None:
        content = {"format": _FORMAT, "version": VERSION, **asdict(self)}
        path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")

    @classmethod
    def load(cls, path: Path) -> "Manifest | None":
        """Reads a manifest. Returns None if the file is some other program's."""
        try:
            content = json.loads(path.read_bytes().decode())
            if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
                return None
            version = content.pop("version")
            manifest = None if version > VERSION else cls(**_migrated(content))
            if manifest and not manifest._is_sound():
                raise ValueError("a field has the wrong type")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(
                f"The manifest {path} is damaged ({error}). Restore it, or delete it to read the "
                "shards without its checks."
            ) from None
        if manifest is None:
            raise ValueError(
                f"{path} has format version {version}, but this release reads up to {VERSION}. "
                "Upgrade keras_augment."
            )
        return manifest

    def _is_sound(self) -> bool:
        shapes = [feature["shape"] for feature in self.features.values()]
        sizes = [self.image["height"], self.image["width"], self.max_boxes]
        sizes += [side for shape in shapes for side in shape]
        numbers = [shard[key] for shard in self.shards for key in ("records", "bytes")]
        numbers += [self.largest_record, self.image["channels"] - 1]
        numbers += [size for size in sizes if size is not None]
        numbers += map(abs, [*(self.category_ids or ()), self.ignored_class or 0])
        numbers += [number for pair in self.keypoint_pairs or () for number in pair]
        texts = [shard["name"] for shard in self.shards] + (self.class_names or [])
        dtypes = [self.image["dtype"], *(feature["dtype"] for feature in self.features.values())]
        return (
            all(is_integer(number) and number >= 0 for number in numbers)
            and all(isinstance(value, str) for value in texts)
            and all(isinstance(shape, list) for shape in shapes)
            and all(_DTYPE.fullmatch(dtype) for dtype in dtypes)
            and all(isinstance(flag, bool) for flag in (self.over_white, self.lacks_masks))
            and self.mask_dtype in (None, "uint8", "int32")
            and self.compression in ("", "GZIP", "ZLIB")
        )


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept the keypoints' pairs and the category ids among the features."""
    features = content.get("features", {})
    pairs = content.get("keypoint_pairs", features.get("keypoints", {}).pop("pairs", None))
    ids = content.get("category_ids", features.get(IMAGE_IDS, {}).pop("category_ids", None))
    pairs = None if pairs is None else [(left, right) for left, right in pairs]
    return content | {"keypoint_pairs": pairs, "category_ids": ids or None}


def shard_name(stem: str, index: int, count: int) -> str:
    return f"{stem}-{index:05d}-of-{count:05d}.tfrecord"


def files_of_set(folder: Path, stem: str) -> list[Path]:
    pattern = re.compile(re.escape(stem) + rf"(-\d{{5,}}-of-\d{{5,}}\.tfrecord|{SUFFIX})")
    return [path for path in folder.iterdir() if pattern.fullmatch(path.name)]


def publish(staging: Path, folder: Path, stem: str) -> None:
    """Replaces any set of this name by the finished one in `staging`.

    The one rename is the moment of change. If the process dies before it, the earlier set is
    untouched; if after, the next reader or writer completes the move.
    """
    for path in staging.iterdir():
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
    staging.rename(folder / f".{stem}{_READY}")
    finish_moves(folder)


def finish_moves(folder: Path) -> None:
    """Moves every finished set from its hidden folder into `folder` (see `publish`)."""
    for ready in () if is_remote(folder) else folder.glob(f".*{_READY}"):
        stem = ready.name[1 : -len(_READY)]
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # another got there first
            if manifest := Manifest.load(ready / (stem + SUFFIX)):
                names = [shard["name"] for shard in manifest.shards] + [stem + SUFFIX]
                for old in files_of_set(folder, stem):
                    if old.name not in names:
                        old.unlink(missing_ok=True)
                for name in names:
                    with contextlib.suppress(FileNotFoundError):
                        (ready / name).replace(folder / name)
        with contextlib.suppress(OSError):
            ready.rmdir()
