"""Reads one Pascal VOC XML file, which describes an image and its objects."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from keras_augment.arguments import describe, option
from keras_augment.data.core.index import Size
from keras_augment.data.core.labels import tidied
from keras_augment.data.files.paths import (
    as_written,
)
from keras_augment.data.formats.annotations.annotations import read_annotation_text
from keras_augment.libraries import defusedxml, element_tree

EMPTY = "it is empty. For an image without objects, let it hold <annotation/>."
_SIDES = ("xmin", "ymin", "xmax", "ymax")


def parse(file: Path, max_bytes: int) -> Element | str:
    """Returns the file's <annotation> element, or a sentence that says why it is unreadable."""
    try:
        if not (text := read_annotation_text(file, max_bytes).strip()):
            return EMPTY
        element = element_tree.fromstring(text)
    except defusedxml.DefusedXmlException:
        return "it defines XML entities, which are not read. Save it without them."
    except ParseError as error:
        return f"it is not valid XML ({error})."
    except ValueError as error:
        return str(error).removeprefix(str(file)).lstrip(": ")
    if element.tag == "annotations":
        return "it is in CVAT's own format. Export the set as COCO or as Pascal VOC."
    return element if element.tag == "annotation" else "it holds no <annotation>."


def text_of(element: Element, path: str) -> str:
    return as_written((element.findtext(path) or "").strip())


def class_of(element: Element) -> str:
    return tidied(text_of(element, "name"))


def is_of_the_challenge(element: Element) -> bool:
    """Returns whether the file is from the VOC challenge, and so has its twenty classes."""
    return "VOC20" in text_of(element, "folder") + text_of(element, "source/database")


def size_of(element: Element) -> Size | None:
    """Returns the height and width that the file states, or None if either is absent or 0."""
    sides = [text_of(element, f"size/{side}") or "0" for side in ("height", "width")]
    height, width = (round(_number(text, "size")) for text in sides)
    return (height, width) if height and width else None


def object_of(element: Element, labels: dict[str, int]) -> tuple[int, list[float], bool]:
    """Returns an <object>'s label and box, and whether it is difficult."""
    name = class_of(element)
    if name not in labels:
        known = f"the set's {len(labels)} classes. Pass {option('class_names')} that list it"
        raise ValueError(
            f"its class, {name!r}, is not among {known}." if name else "it has no name."
        )
    box = [_number(text_of(element, f"bndbox/{side}"), side) for side in _SIDES]
    is_difficult = text_of(element, "difficult").lower() in ("1", "1.0", "true")
    return labels[name], box, is_difficult


def _number(text: str, tag: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(
            f"its <{tag}> must be a number with a decimal point, but is {describe(text)}."
        )
    return number
