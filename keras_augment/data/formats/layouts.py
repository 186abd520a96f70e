"""Recognizes the usual layouts of data sets by their files, and gives the call that reads each."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keras_augment.arguments import option
from keras_augment.data.files import foreign
from keras_augment.data.files.paths import (
    PARQUET_SUFFIX,
    RECORD_SUFFIX,
    SPLITS,
    TAR_SUFFIX,
    first_bytes,
    first_letters,
    is_remote,
    split_among,
    unwrapped,
    words_of,
)
from keras_augment.data.files.zips import ZipError
from keras_augment.data.formats.annotations import recognizing
from keras_augment.data.formats.folder import pairing
from keras_augment.data.formats.folder.walking import images_in, splits_in, subfolders

IMAGE_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)|leftimg8bit", re.IGNORECASE)
_TARGET_FOLDER = re.compile(
    r"labels?|masks?|gt|gt(fine|coarse)|ground_?truth|anno(tations?)?|segmentation(s|class)?",
    re.IGNORECASE,
)
_LIKE_A_SPLIT = re.compile(r"(obj_)?(train|val|test)", re.IGNORECASE)
YOLO_NAME_FILES = ("classes.txt", "obj.names", "labels/classes.txt", "_darknet.labels")
DOTA_LABELS = re.compile(r"labelTxt([-_. ].*)?", re.IGNORECASE)  # such as "labelTxt-v1.0"
_MOST_SEARCHED = 8  # subfolders. If there are more, they are taken for classes
_SNIFFED_BYTES = 2**18


@dataclass(frozen=True)
class Layout:
    """Names a source and the arguments with which it reads a data set. It prints as that call."""

    source: str
    path: Any
    options: dict[str, Any] = field(default_factory=dict)
    is_one_split: bool = False  # whether `path` is that of the split that was asked for

    def __str__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"ka.{self.source}({self.path!r}{options})"


def recognized(path: Path, split: str | None = None) -> Layout | None:
    """Returns the layout of an annotation file or a folder. Plain class folders have none."""
    if is_remote(path):
        return None
    path = unwrapped(path, split)
    if path.is_file():
        if source := shard_source(path.name):
            return Layout(source, str(path))
        if path.suffix.lower() == ".npy":
            return Layout("ArraySource", str(path))
        if path.suffix.lower() == ".xml":
            return _voc(path.parent.parent, split) or _voc(path.parent, split)
        if is_yolo(path):
            return Layout("YoloSource", str(path), _yolo_split(path, split))
        if recognizing.is_labelme(path):
            return Layout("LabelMeSource", str(path.parent))
        if recognizing.is_box_table(path):
            return Layout("BoxTableSource", str(path))
        return Layout("CocoSource", str(path)) if is_coco(path) else None
    if not path.is_dir():
        return None
    if found := _own_layout(path, split):
        return found
    if splits := splits_in(path):
        name = split_among(split, splits) if split else _training_first(splits)[0]
        found = _own_layout(path / name, None) if name else None
        return found and replace(found, is_one_split=True)
    inner = subfolders(path)
    sets = filter(_has_parts, inner if len(inner) <= _MOST_SEARCHED else ())
    return next(filter(None, (_own_layout(folder, split) for folder in sets)), None)


def shard_source(name: str) -> str | None:
    """Returns the source for a file, a pattern or a URL that ends as Parquet files or tars do."""
    if PARQUET_SUFFIX.search(name):
        return "ParquetSource"
    return "WebDatasetSource" if TAR_SUFFIX.search(name) else None


def shards_in(folder: Path, split: str | None) -> Layout | None:
    """Returns the layout of a folder of shards, which Hugging Face puts up to two levels down."""
    for pattern in ("*", "*/*", "*/*/*"):
        files = sorted(p for p in folder.glob(pattern) if shard_source(p.name) and p.name[0] != ".")
        # img2dataset puts a Parquet file of notes beside each tar shard.
        if files := [file for file in files if TAR_SUFFIX.search(file.name)] or files:
            words = (word for file in files for word in words_of(file.relative_to(folder)))
            splits = _training_first(sorted({word for word in words if word.lower() in SPLITS}))
            options = {"split": split or splits[0]} if split or len(splits) > 1 else {}
            return Layout(shard_source(files[0].name) or "", str(folder), options)
    return None


def _own_layout(folder: Path, split: str | None) -> Layout | None:
    looks = _dota, _yolo, _coco, _voc, _masks, _labelme, _table, _box_table
    found = (look(folder, split) for look in looks)
    return next(filter(None, found), None)


def has_classes(folder: Path) -> bool:
    """Returns whether the subfolders can be taken for classes, whatever else lies there."""
    inner = [path for path in subfolders(folder) if not _LIKE_A_SPLIT.match(path.name)]
    if len(inner) < 2 or _has_parts(folder):
        return False
    # Classes may each have their images and masks, but not a whole annotated set.
    sets = filter(_has_parts, inner[:_MOST_SEARCHED])
    return not any(look(each, None) for each in sets for look in (_dota, _yolo, _coco, _voc))


def hint(path: Path, split: str | None = None) -> str:
    """Returns a sentence for an error message that says how to read `path`, or else ""."""
    if is_remote(path):
        source = shard_source(str(path))
        return f" Read it with {Layout(source, str(path))}." if source else ""
    if layout := recognized(path, split):
        return f" Read it with {layout}."
    files = _files(path, "*") if path.is_dir() else [path] if path.is_file() else []
    if any(RECORD_SUFFIX.search(file.name) for file in files):
        return f" Read it with {Layout('TFRecordSource', str(path))}."
    if path.is_dir() and next(images_in(path), None):
        return f" Read it with {Layout('ImageFolderSource', str(path))}."
    if path.is_dir() and (layout := shards_in(path, split)):
        return f" Read it with {layout}."
    causes = ((file, foreign.cause_for(first_bytes(file, _SNIFFED_BYTES))) for file in files[:100])
    return next((f" As for {file}, {cause}" for file, cause in causes if cause), "")


def check_image_folder(folder: Path, split: str | None) -> None:
    """Checks a folder that is about to be read as plain images or class folders.

    Raises if its subfolders are the parts of a data set, such as "images" and "labels", or hold
    masks.
    """
    layout = recognized(folder, split) if folder.is_dir() else None
    if layout is None:
        return
    unlabelled = option("labels", None, as_typed="none")
    chosen = folder / (split_among(split, splits_in(folder)) or "") if split else folder
    inner = subfolders(chosen)
    has_parts = _has_parts(chosen) or any(map(_has_parts, inner[:_MOST_SEARCHED]))
    if has_parts and (not has_classes(chosen) or "masks" in layout.options):
        raise ValueError(
            f"The subfolders of {folder} are the parts of a data set, not classes. Read it with "
            f"{layout}. To read all its pictures as images, pass {unlabelled}, or "
            f"{option('class_names')} if those are classes after all."
        )


def is_coco(path: Path) -> bool:
    key = rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]'
    return path.suffix.lower() == ".json" and bool(re.search(key, _letters(path)))


def is_yolo(path: Path) -> bool:
    if path.name in ("data.yaml", "dataset.yaml") and (path.parent / "labels").is_dir():
        return True  # whatever it holds, so that a damaged one is not passed over
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return is_yaml and all(
        re.search(rb"(?:^|[\r\n])\W*%s\W*:" % key, _letters(path))
        for key in (b"(names|nc)", b"(train|val|test)")
    )


def coco_files(folder: Path, split: str | None) -> list[Path]:
    """Returns the split's COCO files: those of instances if there are any, and else all."""
    if not folder.is_dir():
        return []
    places = [folder, folder / "annotations", folder / "Annotations"]
    places += [path for path in subfolders(folder) if path.name.lower() in SPLITS]
    files = {f.resolve(): f for place in places for f in _files(place, "*.json")[:_MOST_SEARCHED]}
    found = list(filter(is_coco, files.values()))
    found = [f for f in found if not split or split_among(split, words_of(f.relative_to(folder)))]
    return [file for file in found if "instances" in file.name] or found


def yolo_files(folder: Path) -> list[Path]:
    return list(filter(is_yolo, _files(folder, "*.y*ml")))


def voc_folder(folder: Path) -> Path | None:
    """Returns the folder that holds a VOC set's XML files, or None if there is no such set."""
    for place in (folder / "Annotations", folder / "annotations", folder):
        files = _files(place, "*.[xX][mM][lL]" if place == folder else "**/*.[xX][mM][lL]")
        if any(map(_is_voc, files[:3])):
            return place
    return None


def _is_voc(file: Path) -> bool:
    try:
        return b"<annotation" in _letters(file)
    except ZipError:  # so that it is reported with the other files, and can be skipped
        return True


def dota_folders(folder: Path) -> list[Path]:
    """Returns the folders that hold a DOTA split's label files, one for each version of them."""
    return [place for place in _named(folder, DOTA_LABELS) if next(place.rglob("*.txt"), None)]


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(p for p in folder.glob(pattern) if p.name[0] != "." and p.is_file())


def _letters(path: Path) -> bytes:
    return first_letters(path, _SNIFFED_BYTES)


def _named(folder: Path, name: re.Pattern[str]) -> list[Path]:
    return [path for path in subfolders(folder) if name.fullmatch(path.name)]


def _has_parts(folder: Path) -> bool:
    """Returns whether a subfolder has a name such as "images" or "annotations"."""
    return bool(_named(folder, IMAGE_FOLDER) or _named(folder, re.compile("[Aa]nnotations")))


def _dota(folder: Path, split: str | None) -> Layout | None:
    """Goes before `_yolo`, since Roboflow puts a YAML file beside labels in DOTA's form."""
    is_labels = bool(DOTA_LABELS.fullmatch(folder.name))
    root = folder.parent if is_labels else folder
    splits = [] if (root / "images").is_dir() else _training_first(splits_in(root))
    places = [root / name for name in splits] or [root]
    labelled = [place for place in places if (place / "images").is_dir() and dota_folders(place)]
    # A set that has been converted for YOLO is read as that.
    if not labelled or (not is_labels and next((labelled[0] / "labels").rglob("*.txt"), None)):
        return None
    place = root / (split_among(split or splits[0], splits) or "") if splits else root
    options = {} if splits else _split_in(root / "images", split)
    if len(versions := dota_folders(place)) > 1 and not is_labels:
        return Layout("DotaSource", str(versions[0]), options, is_one_split=bool(splits))
    return Layout("DotaSource", str(folder), options or _split_in(root, split))


def _yolo(folder: Path, split: str | None) -> Layout | None:
    if files := yolo_files(folder):
        return Layout("YoloSource", str(files[0]), _yolo_split(files[0], split))
    if (folder / "images").is_dir() and next((folder / "labels").rglob("*.txt"), None):
        return Layout("YoloSource", str(folder), _split_in(folder / "images", split))
    if any((folder / name).is_file() for name in YOLO_NAME_FILES):
        images = itertools.islice(images_in(folder), 100)
        if any(image.with_suffix(".txt").is_file() for image in images):
            return Layout("YoloSource", str(folder))
    return None


def _yolo_split(file: Path, split: str | None) -> dict[str, str]:
    splits = re.findall(rb"(?:^|[\r\n])\W*(train|val|valid|test)\W*:", _letters(file))
    if split is None and len(splits) < 2:
        return {}
    return {"split": split or _training_first([name.decode() for name in splits])[0]}


def _coco(folder: Path, split: str | None) -> Layout | None:
    files = coco_files(folder, split)
    if len(files) > 1 and (trains := coco_files(folder, split or "train")):
        files = trains
    return Layout("CocoSource", str(files[0]), is_one_split=True) if files else None


def _voc(folder: Path, split: str | None) -> Layout | None:
    if voc_folder(folder):
        return Layout("VocSource", str(folder), {"split": split} if split else {})
    if any(voc_folder(folder / name) for name in splits_in(folder)):
        return Layout("VocSource", str(folder), _split_in(folder, split))
    return None


def _labelme(folder: Path, split: str | None) -> Layout | None:
    if not recognizing.holds_labelme(folder):
        return None
    return Layout("LabelMeSource", str(folder), _split_in(folder, split))


def _box_table(folder: Path, split: str | None) -> Layout | None:
    tables = list(recognizing.box_tables(folder))
    named = [t for t in tables if split_among(split or "train", words_of(t.relative_to(folder)))]
    tables = named if split else named or tables
    return Layout("BoxTableSource", str(tables[0]), is_one_split=True) if tables else None


def _masks(folder: Path, split: str | None) -> Layout | None:
    for images, masks in itertools.product(
        _named(folder, IMAGE_FOLDER), _named(folder, _TARGET_FOLDER)
    ):
        stems = (pairing.stems(list(images_in(each)), each) for each in (images, masks))
        if suffixes := pairing.suffixes(*stems):
            options = {"masks": str(masks)} | _split_in(images, split)
            if len(suffixes) > 1:  # Cityscapes has several kinds. Prefer those of class numbers
                ranked = sorted(suffixes, key=lambda s: ("TrainIds" not in s, "label" not in s))
                options["mask_suffix"] = ranked[0]
            return Layout("ImageFolderSource", str(images), options)
    return None


def _table(folder: Path, split: str | None) -> Layout | None:
    of_labels = (each for each in _tables(folder) if not recognizing.is_box_table(each[1]))
    images, table = next(of_labels, (None, None))
    return Layout("ImageFolderSource", str(images), {"labels": str(table)}) if table else None


def _tables(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yields image folders and their tables, as from Roboflow, Hugging Face, CelebA and Kaggle."""
    for name, start in (("_classes.csv", rb"\W*filename"), ("metadata.*", rb".*\blabels?\b")):
        yield from ((folder, f) for f in _files(folder, name) if re.match(start, _letters(f)))
    for images in _named(folder, IMAGE_FOLDER):
        images = images / "img_align_celeba" if (images / "img_align_celeba").is_dir() else images
        first = next(images_in(images), None)
        for table in _files(folder, "Anno/list_attr*.txt") + _files(folder, "*.csv"):
            if first and first.stem.encode(errors="replace") in _letters(table):
                yield images, table


def _training_first(splits: list[str]) -> list[str]:
    return sorted(splits, key=lambda name: not name.lower().startswith("train"))


def _split_in(folder: Path, split: str | None) -> dict[str, str]:
    splits = _training_first(splits_in(folder))
    return {"split": split or splits[0]} if split or len(splits) > 1 else {}
