"""Reads what other programs leave beside their data: mostly the names of classes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_augment.data.files.text import read_text
from keras_augment.data.formats.label_maps import names_in_label_map

Color = tuple[int, ...]

_LARGEST_CLASS_ID = 10**6


def listed(names: Mapping[int, str], offset: int = 0) -> list[str] | None:
    """Turns names by label into a list. A gap is named by its number, or "background" for 0."""
    if not names or max(names) > _LARGEST_CLASS_ID:
        return None
    return [names.get(i, str(i) if i else "background") for i in range(offset, max(names) + 1)]


def class_names(folder: Path, offset: int = 0) -> list[str] | None:
    """Reads the class names from a list or a label map in the folder, if there is one."""
    for name in ("labels.txt", "class_names.txt", "classes.txt", "batches.meta.txt", "codes.txt"):
        if (folder / name).is_file():
            return names_in_lines(folder / name, offset)
    maps = map(names_in_label_map, sorted(folder.glob("[!.]*.pbtxt")))
    return listed(next(filter(None, maps), {}), offset)


def mask_class_names(masks: Path) -> list[str] | None:
    """Reads class names from Roboflow's table among the masks, or else from their parent folder."""
    path = masks / "_classes.csv"
    rows = re.findall(r"(?m)^\s*(\d{1,9})\s*[,;](.*)", read_text(path)) if path.is_file() else []
    return listed({int(n): name.strip(' "\r') for n, name in rows}) or class_names(masks.parent)


def voc_classes(folder: Path) -> dict[str, Color | None]:
    """Reads a VOC set's classes, less the background, with their colours if CVAT gives them."""
    path = folder / "labelmap.txt"
    lines = names_in_lines(path) if path.is_file() else class_names(folder)
    classes: dict[str, Color | None] = {}
    for line in lines or ():
        name, *rest = line.split(":")
        color = re.fullmatch(r"(\d{1,3}),(\d{1,3}),(\d{1,3})", "".join(rest[:1]))
        if name[:1] != "#" and name.strip("_").lower() not in ("background", "ignore", "void"):
            classes[name] = tuple(map(int, color.groups())) if color else None
    return classes


def names_in_lines(path: Path, offset: int = 0) -> list[str] | None:
    """Reads a name from each line. The lines may be numbered, as in "3: cat"."""
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    numbered = [re.fullmatch(r"(\d{1,9})\s*:\s*(.*)", line) for line in lines]
    if all(numbered):
        return listed({int(match[1]): match[2] for match in numbered if match}, offset)
    return lines


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path)) if path.is_file() else None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON ({error}). Restore or remove it.") from None
