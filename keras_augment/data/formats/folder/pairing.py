"""Pairs images with their masks by name, where either may carry a suffix."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_augment.arguments import option
from keras_augment.data.files.paths import IMAGE_SUFFIX, as_written

_SEPARATOR = re.compile(r"[_.\- ]")


def stems(paths: Sequence[Path], folder: Path | None) -> list[str]:
    """Returns each path relative to `folder`, or else its name, without the extension."""
    inner = (p.relative_to(folder).with_suffix("").as_posix() if folder else p.stem for p in paths)
    return [as_written(stem) for stem in inner]


def suffixes(images: Sequence[str], masks: Sequence[str]) -> list[str]:
    """Returns the endings that most often turn an image's stem into a mask's, such as "_mask"."""
    for bases in map(set, _bases(images)):
        counts = Counter(
            mask[cut:]
            for mask in masks
            for cut in {len(mask), *(found.start() for found in _SEPARATOR.finditer(mask))}
            if mask[:cut] in bases
        )
        if counts[""]:
            return [""]
        if counts:
            return sorted(s for s, count in counts.items() if 2 * count > max(counts.values()))
    return []


def paired(
    images: Sequence[str], masks: Sequence[str], files: Sequence[Path], suffix: str | None
) -> list[Path | None]:
    """Returns the mask file of each image, or None. `masks` holds the stems of the `files`."""
    found = suffixes(images, masks)
    if suffix is None and len(found) > 1:
        raise ValueError(
            f"Each image has several masks in {files[0].parent}. "
            f"Pass {option('mask_suffix', '')} with one of {found}."
        )
    if suffix is None:
        suffix = found[0] if found else ""
    else:
        suffix = without_extension(suffix)
        ending = [whole for whole in found if whole.endswith(suffix)]
        suffix = ending[0] if len(ending) == 1 else suffix
    by_stem: dict[str, Path] = {}
    for stem, file in zip(masks, files, strict=True):
        if stem.endswith(suffix) and by_stem.setdefault(stem, file) != file:
            raise ValueError(
                f"Both {by_stem[stem]} and {file} could be an image's mask. Remove one."
            )
    for bases in _bases(images):
        if any(base + suffix in by_stem for base in bases):
            return [by_stem.get(base + suffix) for base in bases]
    if found:
        raise ValueError(
            f"No mask is named like an image with {suffix!r} after it. "
            f"Pass {option('mask_suffix', '')} with one of {found}."
        )
    return [None] * len(images)


def without_extension(suffix: str) -> str:
    return re.sub(f"({IMAGE_SUFFIX.pattern})$", "", suffix, flags=re.IGNORECASE)


def _bases(images: Sequence[str]) -> Iterator[list[str]]:
    """Yields the stems, and then the stems less a last word they all share, as "_leftImg8bit"."""
    yield list(images)
    ending = re.search(r"[_.\-][A-Za-z][^_.\-/]*$", images[0]) if images else None
    if ending and all(stem.endswith(ending[0]) for stem in images):
        yield [stem.removesuffix(ending[0]) for stem in images]
