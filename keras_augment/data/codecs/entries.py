"""Reads the headers of image files, and converts unusual files. This runs in workers."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keras_augment.data.codecs import bands, headers, pixels
from keras_augment.data.core.index import Size
from keras_augment.data.files.contents import contents, require_small
from keras_augment.data.files.paths import PathLike, is_zipped, local
from keras_augment.data.files.zips import ZipError


class Entry(NamedTuple):  # which comes back from a worker far sooner than a dataclass
    """Describes an image file, and its mask if it has one."""

    image: str
    header: headers.Header
    mask: str | None = None
    mask_header: headers.Header | None = None

    @property
    def has_plain_mask(self) -> bool:
        """Whether its mask is an upright PNG, as those in records are."""
        header = self.mask_header
        return header is not None and (header.format, header.orientation) == ("PNG", 1)


def read_entry(
    image: str, stated: Size | None, mask: Path | None, needs_mask: bool, limits: headers.Limits
) -> Entry:
    """Reads the headers. Raises ValueError, with the cause, if the files cannot be used.

    `stated` is the size that the image's annotation gives it.
    """
    _require_small(image)
    header = headers.of_plain_jpeg(image, limits.max_pixels) or bands.whole_header(
        _to_probe(image), limits
    )
    if header.format == "TIFF" and header.dtype not in ("uint8", "uint16"):
        header = bands.probe(_to_probe(image), limits.max_pixels)  # Pillow would widen int16
    if stated not in (None, header.upright_size):
        if stated != (header.height, header.width):
            raise ValueError(
                f"its height and width are {header.upright_size}, but are annotated as {stated}."
            )
        header = replace(header, orientation=1)  # it was annotated without its EXIF turn
    if mask is None and needs_mask:
        raise ValueError("there is no mask with its name.")
    if mask is None:
        return Entry(image, header)
    try:
        _require_small(mask)
        mask_header = headers.probe(_to_probe(mask), limits.max_pixels)
        headers.require_whole(mask_header)
        if mask_header.format == "JPEG":
            pixels.mask_pixels(mask, mask_header)
    except ValueError as error:
        raise ValueError(f"{mask}: {error}") from None
    if mask_header.upright_size != header.upright_size:
        raise ValueError(
            f"its size is {header.upright_size}, but its mask's is {mask_header.upright_size}."
        )
    return Entry(image, header, str(mask), mask_header)


def _require_small(path: PathLike) -> None:
    try:
        require_small(path)
    except ZipError as error:
        raise ValueError(error.cause) from None


def _to_probe(path: PathLike) -> bytes | Path:
    """Reads a zipped TIFF whole. Its tags are scattered, and each step back inflates it anew."""
    file = local(path)
    return contents(file) if is_zipped(file) and file.suffix.lower() in (".tif", ".tiff") else file


def for_graph(path: str, header: headers.Header, kind: str) -> bytes:
    """Converts a file that TensorFlow would not decode as Pillow does.

    The `kind` is "image", a mask of "values" or of "colors", or "raw" for what no PNG can hold.
    """
    if kind in ("image", "raw"):
        array = pixels.upright_pixels(contents(path), header)
    else:
        array = pixels.stored_mask(contents(path), header, as_colors=kind == "colors")
    if kind == "raw":
        return array.tobytes()
    return pixels.as_png(
        array.astype("uint8" if array.dtype == "uint8" else "uint16"), quickly=True
    )


def copy_for_graph(path: str, header: headers.Header, kind: str, copy: Path) -> None:
    copy.write_bytes(for_graph(path, header, kind))
