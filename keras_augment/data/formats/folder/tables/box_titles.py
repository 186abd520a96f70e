"""Says what the titles of a table of boxes mean, and which forms of box they allow."""

import re
from collections.abc import Sequence
from typing import NamedTuple

ANY_FORM = ("xyxy", "xywh", "center_xywh", "yxyx")

_OF_A_BOX = r"(?:(?:b|bnd|bounding)?box|bb|roi|rect)"
_UNIT = r"(?:px|pixels?|abs|rel|norm|normali[sz]ed)"
# In these patterns, {axis} is x or y, and {start}, {end} and {size} are that axis's words.
_AXES = (
    {"axis": "x", "start": "left", "end": "right", "size": "width", "short": "w"},
    {"axis": "y", "start": "top", "end": "bottom", "size": "height", "short": "h"},
)
_START = "{axis}(min|start|tl|{start})|(min|start|tl|(top|upper)left(corner)?){axis}|{start}"
_END = "{axis}(max|end|br|{end})|(max|end|br|(bottom|lower)right(corner)?){axis}|{end}"
_CENTER = "{axis}(c|cent(er|re)|mid)|(c|cent(er|re)|mid){axis}"
_SIZES = (
    "({box}|b)({short}|{size})|d{axis}",
    "{short}",
    "{size}",
)  # a plain "width" may be the image's
_CORNERS = (
    (_START, _END),
    ("{axis}0", "{axis}1"),
    ("{axis}1", "{axis}2"),
    (_START + "|{axis}[01]?", _END + "|{axis}2"),
)
# The titles of a box's first two numbers, those of its last two, and the forms that they allow.
# A plain x and y are a corner in Kaggle's tables, but the centre in Roboflow's and Create ML's.
_PATTERNS = (
    *((start, end, ("xyxy",)) for start, end in _CORNERS),
    *((_START + "|{axis}[01]", size, ("xywh",)) for size in _SIZES),
    *((_CENTER, size, ("center_xywh",)) for size in _SIZES),
    *(("{axis}", size, ("xywh", "center_xywh", "xyxy")) for size in _SIZES),
)
_WHOLE_BOX = re.compile(rf"{_OF_A_BOX}(e?s)?")
_TURNED = re.compile(rf"{_OF_A_BOX}?([xy]3|angle|theta|rotation)(deg(rees)?|rad(ians)?)?")
_IMAGE_SIZES = ("(image|img|im|orig(inal)?)({short}|{size})", "{size}", "{short}")

CLASS = re.compile(r"(class|cls|label|category)(e?s)?(name|text|id|idx|index)?|target")
LIKE_A_CLASS = re.compile(r"(object|cell)?(name|type)|(annotation)?tag|object|species")
NO_CLASS = re.compile(
    r"source|split|set|k?fold|area|score|confidence|(image|img|file).*|url|(remark|note|comment)s?"
)
INDEX = re.compile(r"(unnamed\d+|index|level\d)?")  # as pandas titles its row numbers
FLAGS = {"iscrowd": re.compile("iscrowd|isgroupof"), "difficult": re.compile("(is)?difficult")}


class TitledBox(NamedTuple):
    """Names the columns that hold a box, and the forms that their titles allow."""

    columns: list[int]  # x, y, and then x and y or width and height; or one column with all four
    forms: tuple[str, ...]


def plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def titled(titles: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [column for column, title in enumerate(titles) if pattern.fullmatch(plain(title))]


def titled_box(titles: Sequence[str]) -> TitledBox | None:
    """Returns the box that the titles name, or None if they name none, or none that is unique."""
    whole = titled(titles, _WHOLE_BOX)
    for first, last, forms in _PATTERNS:
        columns = [each for p in (first, last) for each in _pair(titles, f"{{box}}?({p}){_UNIT}?")]
        if all(columns):
            if (
                whole
                and last in _SIZES[1:]
                and not size_columns(titles, [each[0] for each in columns])
            ):
                break  # the only width and height beside a whole box may well be the image's
            is_unique = all(len(each) == 1 for each in columns)
            return TitledBox([each[0] for each in columns], forms) if is_unique else None
    return TitledBox(whole, ANY_FORM) if len(whole) == 1 else None


def turning_columns(titles: Sequence[str]) -> list[int]:
    """Returns the columns that hold an angle or a third corner, which an upright box lacks."""
    return titled(titles, _TURNED)


def size_columns(titles: Sequence[str], taken: Sequence[int]) -> list[int]:
    """Returns the columns that may hold the image's width and height, or else no columns."""
    free = ["" if column in taken else title for column, title in enumerate(titles)]
    pairs = (_pair(free, pattern) for pattern in _IMAGE_SIZES)
    return next(([across[0], down[0]] for across, down in pairs if across and down), [])


def _pair(titles: Sequence[str], pattern: str) -> list[list[int]]:
    return [titled(titles, re.compile(pattern.format(box=_OF_A_BOX, **axis))) for axis in _AXES]
