"""Finds the files of a Pascal VOC set: its XML files, lists of splits, images and masks."""

import warnings
from pathlib import Path

from keras_augment.arguments import option
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import (
    IMAGE_SUFFIX,
    SPLITS,
    as_written,
    chosen_split,
    is_file,
    local,
)
from keras_augment.data.files.text import read_text
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations import voc_xml
from keras_augment.data.formats.annotations.annotations import MAX_ANNOTATION_BYTES, Annotations
from keras_augment.data.formats.folder.walking import images_in, splits_in


def root_of(given: Path, split: str | None) -> tuple[Path, list[Path]]:
    """Returns the folder to read, and the folders of all the splits if each has its own."""
    if not given.is_dir():
        raise FileNotFoundError(f"There is no folder {given}.{layouts.hint(given)}")
    if given.name.lower() == "annotations" and not any(images_in(given)):
        given = given.parent
    if layouts.voc_folder(given):
        beside = splits_in(given.parent) if given.name.lower() in SPLITS and not split else []
        others = [given.parent / name for name in beside if layouts.voc_folder(given.parent / name)]
        return given, others if given in others else []
    splits = [name for name in splits_in(given) if layouts.voc_folder(given / name)]
    if not splits:
        file = next(iter(xml_files(given).values()), None)
        if file and voc_xml.parse(file, MAX_ANNOTATION_BYTES) == voc_xml.EMPTY:
            raise ValueError(f"{file}: {voc_xml.EMPTY}")
        raise FileNotFoundError(f"{given} has no VOC annotations.{layouts.hint(given, split)}")
    return given / chosen_split(split or None, splits, given), [given / name for name in splits]


def xml_files(root: Path) -> dict[str, Path]:
    """Returns the XML files, by the names that the lists of splits use for them."""
    folder = layouts.voc_folder(root) or root
    files = sorted(file for file in folder.rglob("*.[xX][mM][lL]") if file.name[0] != ".")
    return {as_written(file.relative_to(folder).with_suffix("").as_posix()): file for file in files}


def listed_in_split(
    root: Path, split: str, segmented: bool, files: dict[str, Path], found: Annotations
) -> list[Path]:
    """Returns the XML files that a split's list names, and notes the missing ones in `found`."""
    folders = ["Segmentation", "Main", ""] if segmented else ["Main", "", "Segmentation"]
    lists = [root / "ImageSets" / folder / f"{split}.txt" for folder in folders]
    path = next(filter(is_file, lists), None)
    if path is None:
        splits = sorted({p.stem for p in root.glob("ImageSets/**/*.txt") if "_" not in p.stem})
        way_out = f"Pass {option('split', '')} with one of {splits}" if splits else "Leave it out"
        raise ValueError(f"{root} has no list for the split {split!r}. {way_out}.")
    found.files.append(path)
    chosen = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        name = as_written(line.strip())
        head, _, flag = name.rpartition(" ")
        if name not in files and flag in ("-1", "0", "1"):  # in a class's list, -1 means absent
            name = "" if flag == "-1" else head.strip()
        if name in files:
            chosen.append(files[name])
        elif name:
            cause = f"there is no annotation {name}.xml."
            found.missing_images.append(Problem(f"{path}, line {number}", None, cause))
    return chosen


def mask_of(root: Path, kind: str, file: Path) -> Path | None:
    """Returns the mask for an XML file in the folder `kind`, if there is one."""
    paths = (root / kind / folder / f"{file.stem}.png" for folder in (file.parent.name, ""))
    return next(filter(is_file, paths), None)


class ImageFinder:
    """Finds an XML file's image by the file's own name, since the name inside is often stale."""

    def __init__(self, root: Path, given: Path | None, annotated: set[str]) -> None:
        self._annotated = annotated
        usual = [root / name for name in ("JPEGImages", "images", "PNGImages")]
        tried = [given, local(root / given)] if given else usual
        self.folder = next((folder for folder in tried if folder.is_dir()), given or root)
        self._by_stem: dict[str, list[Path]] = {}
        for image in images_in(self.folder) if self.folder.is_dir() else ():
            self._by_stem.setdefault(as_written(image.stem), []).append(image)

    def find(self, file: Path, stated: str) -> Path:
        name = Path(stated.replace("\\", "/"))
        stem = name.stem if IMAGE_SUFFIX.fullmatch(name.suffix) else name.name
        by_stated = [] if stem in self._annotated else self._by_stem.get(stem, [])
        found = self._by_stem.get(as_written(file.stem)) or by_stated
        found = [path for path in found if path.parent.name == file.parent.name] or found
        found = [path for path in found if as_written(path.name) == name.name] or found
        if len(found) > 1:
            raise ValueError(f"its image could be any of {list(map(str, found))}.")
        if not found:
            raise ValueError(f"there is no image {file.stem!r} in {self.folder}.")
        return found[0]

    def warn_of_others(self, used: set[Path]) -> None:
        images = (path for paths in self._by_stem.values() for path in paths)
        if others := [p for p in images if p not in used and "Segmentation" not in p.parent.name]:
            warnings.warn(
                f"{len(others)} image(s), such as {others[0]}, have no XML file and are left out. "
                "To keep one as an image without objects, give it a file that holds <annotation/>.",
                stacklevel=2,
            )
