"""Recognizes files that people give to the wrong source, or that hold no data at all."""

import re

HEAD_BYTES = 512  # from the start of a file, which hold every signature below

# Tables and lists of names are checked too, so no signature may match their text.
_CAUSES = {
    rb"version https://git-lfs\.github\.com/spec/": (
        "it is a Git LFS pointer, not the file itself. Fetch the files with `git lfs pull`."
    ),
    rb"PAR1[\x00-\x08\x0e-\x1f]": "it is a Parquet file. Read it with ka.ParquetSource.",
    rb".{257}ustar(  )?\x00": (
        "it is a tar archive. Read WebDataset shards with ka.WebDatasetSource. Unpack or zip a "
        "folder of images for ka.ImageFolderSource."
    ),
    rb"PK\x03\x04": (
        "it is a zip archive. To read it as a folder, pass its own path, which must end in .zip. "
        "A zip in a zip is not read, so unpack the outer one first."
    ),
}


def cause_for(head: bytes) -> str | None:
    """Says what a file that starts with `head` is, and how to get at its images, if known."""
    return next((cause for start, cause in _CAUSES.items() if re.match(start, head, re.S)), None)
