"""Reads the class names that Hugging Face's `datasets` puts in a Parquet file's metadata."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

Classes = dict[tuple[str, ...], list[str]]  # by the path of a column, through its structs

_LISTS = ("List", "LargeList", "Sequence")


def classes_in(metadata: Mapping[bytes, bytes] | None) -> Classes:
    try:
        features = json.loads((metadata or {}).get(b"huggingface", "{}")).get("info", {})
    except ValueError:
        return {}
    return dict(_classes(features.get("features") or {}, ()))


def _classes(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    kind = node.get("_type") if isinstance(node, dict) else None
    if kind == "ClassLabel" and node.get("names"):
        yield path, list(map(str, node["names"]))
    elif kind in _LISTS or (isinstance(node, list) and node):
        yield from _classes(node["feature"] if kind else node[0], path)
    elif isinstance(node, dict) and not isinstance(kind, str):
        for name, inner in node.items():
            yield from _classes(inner, (*path, name))


def require_same_classes(by_file: Mapping[str, Classes | None]) -> None:
    """None stands for a file that cannot be read."""
    readable = {file: classes for file, classes in by_file.items() if classes is not None}
    first = next(iter(readable), "")
    for file, classes in readable.items():
        if classes != readable[first]:
            raise ValueError(
                f"{first} and {file} have different class names, so their labels mean different "
                "things. Open them apart, and join them with ka.concatenate, which goes by name."
            )
