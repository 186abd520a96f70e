"""Seeded datasets and splits of the sources of 0.3.0. `orders-0.3.0.json` has what that gave."""

import json
import shutil

import numpy as np
import pyarrow.parquet

import keras_augment as ka
from tests.data.files import encoded, flat, save
from tests.data.shards import plain_tar
from tests.release.picked_orders import LABELS, LISTED

SHARDS = [range(0, 5), range(5, 9), range(9, 13)]


def _parquet(folder):
    for shard, rows in enumerate(SHARDS):
        images = [{"bytes": encoded(flat(0), "PNG"), "path": f"{n}.png"} for n in rows]
        table = pyarrow.table({"image": images, "label": [LABELS[n] for n in rows]})
        pyarrow.parquet.write_table(table, folder / f"set-{shard}.parquet", row_group_size=2)
    return ka.ParquetSource(folder)


def _tar(folder):
    for shard, rows in enumerate(SHARDS):
        members = [(f"{n}.png", encoded(flat(0), "PNG")) for n in rows]
        plain_tar(folder / f"set-{shard}.tar", members)
    return ka.WebDatasetSource(folder)


def _arrays(folder):
    names = [f"row {n}" for n in range(13)]
    return ka.ArraySource({"images": np.stack([flat(0)] * 13), "labels": LABELS, "names": names})


def _files(folder):
    for number, label in enumerate(LABELS):
        save(folder / "photos" / str(label) / f"{number}.png", flat(number))
    return ka.ImageFolderSource(folder / "photos")


def _zip(folder):
    _files(folder)
    return ka.ImageFolderSource(shutil.make_archive(folder / "set", "zip", folder / "photos"))


def _annotated(folder, source, path_of, text_of):
    for number in LISTED:
        save(folder / f"images/{number}.png", flat(0))
        (folder / path_of(number)).parent.mkdir(exist_ok=True)
        with open(folder / path_of(number), "a") as file:
            file.write(text_of(number, "abc"[LABELS[number]]))
    return source(folder)


def _table(folder):
    def opened(folder):
        return ka.BoxTableSource(folder / "boxes.csv", box_format="xyxy")

    return _annotated(folder, opened, lambda _: "boxes.csv", "images/{}.png,1,1,3,3,{}\n".format)


def _dota(folder):
    line = "1 1 3 1 3 3 1 3 {1} 0\n".format
    return _annotated(folder, ka.DotaSource, "labelTxt/{}.txt".format, line)


def _labelme(folder):
    def text(number, label):
        shape = {"label": label, "points": [[1, 1], [3, 3]], "shape_type": "rectangle"}
        return json.dumps({"imagePath": f"{number}.png", "shapes": [shape]})

    return _annotated(folder, ka.LabelMeSource, "images/{}.json".format, text)


_GROUPS = [n // 2 for n in range(13)]
_RESUMED = {"shard": (1, 2), "repeat": True, "start_step": 1}
CASES = {
    "parquet": (_parquet, {}),
    "a shard of tar files": (_tar, _RESUMED),
    "arrays": (_arrays, {}),
    "copies of arrays": (_arrays, {"copies_per_image": 2}),
    "copies of files": (_files, {"copies_per_image": 2}),
    "a zip": (_zip, {}),
    "joined": (lambda folder: ka.concatenate([_arrays(folder), _parquet(folder)]), {}),
    "a table of boxes": (_table, {}),
    "dota": (_dota, {}),
    "labelme": (_labelme, {}),
    "a holdout": (lambda folder: _files(folder).holdout(0.3, seed=1)[0], {}),
    "a holdout by group": (lambda folder: _files(folder).holdout(0.3, groups=_GROUPS)[0], {}),
    "a fold": (lambda folder: _files(folder).folds(3, seed=1)[1][0], {}),
    "a fold by group": (lambda folder: _files(folder).folds(3, groups=_GROUPS)[1][0], {}),
}
