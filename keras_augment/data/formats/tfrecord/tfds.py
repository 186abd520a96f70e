"""Reads what TFDS says of its records, in `features.json` and `dataset_info.json`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_augment.data.formats import side_files

IMAGE, VIDEO, CLASS_LABEL, BOX = "Image", "Video", "ClassLabel", "BBoxFeature"

# The newer form of the file tells a feature's kind by a key, and the older only by a class name.
_KINDS = {"image": IMAGE, "video": VIDEO, "classLabel": CLASS_LABEL, "boundingBox": BOX}


@dataclass(frozen=True)
class Described:
    """Describes one feature, as TFDS declares it."""

    kind: str
    dtype: str | None
    shape: tuple[int | None, ...]  # with a side for each sequence that it lies in
    in_sequence: bool
    details: dict[str, Any]


Features = dict[str, Described]


def features_in(folder: Path) -> Features:
    """Returns the declared features by key, or none if `features.json` is absent or not TFDS's."""
    content = side_files.read_json(folder / "features.json")
    try:
        return dict(_flattened(content, (), ()))
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _flattened(
    node: dict[str, Any], path: tuple[str, ...], lead: tuple[int | None, ...]
) -> Iterator[tuple[str, Described]]:
    kind = (node.get("pythonClassName") or node.get("type") or "").rpartition(".")[2]
    key, body = next(((k, v) for k, v in node.items() if isinstance(v, dict)), ("", {}))
    if key == "featuresDict" or kind == "FeaturesDict":
        is_nested = key == "featuresDict" or "proto_cls" in node
        for name, inner in (body["features"] if is_nested else body).items():
            yield from _flattened(inner, (*path, name), lead)
    elif key == "sequence" or kind == "Sequence":
        yield from _flattened(body["feature"], path, (*lead, _side(body.get("length"))))
    else:
        kind, shape = _KINDS.get(key, kind), body.get("shape") or ()
        sides = map(_side, shape.get("dimensions", ()) if isinstance(shape, dict) else shape)
        yield "/".join(path), Described(kind, body.get("dtype"), (*lead, *sides), bool(lead), body)


def _side(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"[1-9]\d{0,8}", str(value)) else None


def class_names(folder: Path, features: Features, key: str) -> list[str] | None:
    path = folder / (key.replace("/", "-") + ".labels.txt")
    if key and path.is_file():
        return side_files.names_in_lines(path)
    names = features[key].details.get("names") if key in features else None
    return [str(name) for name in names] if isinstance(names, list) and names else None


def counts(folder: Path) -> dict[str, int]:
    """Returns the number of records in each shard that `dataset_info.json` lists, by file name."""
    info, found = side_files.read_json(folder / "dataset_info.json"), {}
    try:
        for split in info["splits"]:
            lengths = split["shardLengths"]
            for index, count in enumerate(lengths):
                name = f"{info['name']}-{split['name']}.tfrecord-{index:05d}"
                is_whole = "SHARD_INDEX" not in split.get("filepathTemplate", "")
                found[name + f"-of-{len(lengths):05d}" * is_whole] = int(count)
    except (KeyError, TypeError, ValueError):
        return {}  # absent, or some other program's
    return found
