"""Defines the command line's arguments."""

import argparse
import re
from typing import Any

from keras_augment.version import __version__


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _mask_class(text: str) -> tuple[Any, int]:
    if not re.fullmatch(r"\d+(,\d+,\d+)?=\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither like 255=1 nor like 128,0,0=1")
    *stored, number = map(int, re.split("[,=]", text))
    return tuple(stored) if len(stored) == 3 else stored[0], number


# Flags that become a source's keyword arguments of the same names.
_FLAG_GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "for any data": {
        "split": {"help": "which split to read, where the files hold several"},
        "class_names": {"nargs": "+", "metavar": "NAME", "help": "the name of each label"},
        "channels": {"type": int, "choices": range(1, 5), "help": "convert every image"},
        "image_dtype": {"help": "of raw images (default: uint8), or to convert every image"},
        "max_pixels": {"type": int, "metavar": "N", "help": "refuse larger images"},
    },
    "for a folder of images": {
        "labels": {"metavar": "TABLE", "help": "names and labels, a .npy of labels, or 'none'"},
        "name_column": {"type": _column, "help": "of the table, by title or index"},
        "label_column": {"type": _column, "help": "of the table, by title or index"},
        "multi_label": {"metavar": "SEPARATOR", "help": "what separates an image's tags"},
        "masks": {"metavar": "FOLDER", "help": "segmentation masks named like the images"},
        "mask_suffix": {"metavar": "TEXT", "help": "what a mask's name has after its image's"},
        "mask_classes": {
            "type": _mask_class,
            "nargs": "+",
            "metavar": "VALUE=CLASS",
            "help": "such as 0=0 255=1, or 128,0,0=1 for a colour",
        },
    },
    "for annotated objects": {
        "images": {"metavar": "FOLDER", "help": "of the images, if it is not found"},
        "segmented": {
            "action": "store_true",
            "default": None,
            "help": "only the images or objects that have masks",
        },
        "box_format": {"help": "such as xyxy, where the data does not show it"},
        "box_columns": {"type": _column, "nargs": "+", "help": "of a table: four, or one for all"},
        "max_annotation_bytes": {"type": int, "metavar": "N", "help": "refuse larger files"},
    },
    "for TFRecords, Parquet and tar shards": {
        "image_key": {"help": "the feature that holds the image"},
        "label_key": {"help": "the feature that holds the label"},
        "box_key": {"help": "the column or the JSON value that holds the boxes"},
        "box_label_key": {"help": "the feature that holds the boxes' labels, or '' for none"},
        "mask_key": {"help": "the feature that holds the segmentation mask"},
        "image_shape": {
            "type": int,
            "nargs": 3,
            "metavar": "N",
            "help": "of raw images, as stored",
        },
        "features": {"nargs": "+", "metavar": "KEY", "help": "further features to read"},
        "label_offset": {"type": int, "metavar": "N", "help": "the number that labels start from"},
        "max_record_bytes": {"type": int, "metavar": "N", "help": "refuse larger records"},
    },
}
SOURCE_FLAGS = [name for group in _FLAG_GROUPS.values() for name in group]
# These arguments also take a list, through a second flag in the plural. Here is that flag's help.
LIST_FLAGS = {
    "label_column": "several columns, which make a vector",
    "image_key": "a feature for each band of the image",
}

_FILES = (
    "TFRecord, Parquet or tar files, as a glob, a URL or a folder; a folder or a zip of images; a "
    "COCO, YOLO, VOC, DOTA or LabelMe set; a table of boxes; a .npy file; or CIFAR batches"
)
_ON_ERROR: dict[str, Any] = {
    "choices": ("raise", "skip"),
    "default": "raise",
    "help": "skip goes on past what cannot be read, and reports it",
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_source_flags(command: argparse.ArgumentParser) -> None:
    for title, flags in _FLAG_GROUPS.items():
        group = command.add_argument_group(f"where the data does not say, {title}")
        for name, details in flags.items():
            group.add_argument(flag(name), **details)
            if name in LIST_FLAGS:
                as_list: dict[str, Any] = details | {
                    "dest": name,
                    "nargs": "+",
                    "help": LIST_FLAGS[name],
                }
                group.add_argument(flag(name) + "s", **as_list)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "keras-augment", description="Pack, inspect and preview image data.", allow_abbrev=False
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    demo = command("demo", "train a small model with and without augmentation")
    demo.add_argument("folder", nargs="?", metavar="FOLDER", help="class folders of your own")
    demo.add_argument("-o", "--output", default="demo_output", help="(default: %(default)s)")
    demo.add_argument("--steps", type=int, default=600, help="of each run (default: %(default)s)")

    pack = command("pack", "write a data set to TFRecords")
    pack.add_argument(
        "folder", metavar="FOLDER", help="of images, or anything else that inspect takes"
    )
    pack.add_argument("prefix", metavar="PREFIX", help="where to write, such as data/train")
    pack.add_argument(
        "--holdout",
        type=float,
        metavar="SHARE",
        help="split into PREFIX-train and PREFIX-validation",
    )
    pack.add_argument("--num-shards", type=int, metavar="N", help="(default: one for each 128 MB)")
    pack.add_argument("--encoding", choices=("jpeg", "png", "raw"), help="(default: as stored)")
    pack.add_argument("--compression", choices=("gzip", "zlib"))
    pack.add_argument(
        "--resize", type=int, nargs="+", metavar="N", help="the shorter side, or height and width"
    )
    pack.add_argument("--seed", type=int, default=0, help="of the shuffle and the holdout")
    pack.add_argument("--overwrite", action="store_true", help="replace a set with this prefix")
    pack.add_argument("--on-error", **_ON_ERROR)
    _add_source_flags(pack)

    inspect = command("inspect", "show what the files hold, and the Python that reads them")
    inspect.add_argument("files", nargs="+", metavar="FILES", help=_FILES)
    inspect.add_argument("--verify", action="store_true", help="decode all; exit with 1 on damage")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    _add_source_flags(inspect)

    preview = command("preview", "save a picture of some images, and of augmented versions")
    preview.add_argument("files", nargs="+", metavar="FILES", help=_FILES)
    preview.add_argument("-o", "--output", default="preview.png", help="(default: %(default)s)")
    how = preview.add_mutually_exclusive_group()
    how.add_argument("--pipeline", metavar="FILE", help="a .keras model or a .json layer config")
    how.add_argument("--recipe", metavar="NAME", help="one of ka.recipes, such as imagenet")
    preview.add_argument("--count", type=int, default=6, help="images (default: %(default)s)")
    preview.add_argument("--variants", type=int, default=4, help="of each (default: %(default)s)")
    preview.add_argument("--seed", type=int, default=0)
    preview.add_argument("--font", metavar="FILE", help="for class names in other scripts")
    preview.add_argument("--on-error", **_ON_ERROR)
    _add_source_flags(preview)
    return top
