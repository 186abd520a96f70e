"""Seeded datasets of balanced, picked, cached and annotated sources.

`orders-0.2.0.json` has what that release gave.
"""

import json

import keras_augment as ka
from tests.data.annotated import voc_text
from tests.data.files import flat, numbered_raw, save, write

LABELS = [0, 1, 0, 2, 0, 0, 1, 0, 0, 1, 0, 2, 0]
LISTED = [7, 10, 2, 12, 1, 9, 3, 11, 5, 4, 8, 6]  # in neither numeric nor text order
CHOSEN = [9, 2, 12, 2, 5, 0, 7]


def _records(folder):
    (record,) = numbered_raw(1)
    for shard in range(3):
        labels = LABELS[5 * shard :][:5]
        write(folder / f"set-{shard:05d}-of-00003", [record | {"label": n} for n in labels])
    return ka.TFRecordSource(folder)


def _files(folder):
    for number, label in enumerate(LABELS):
        save(folder / "abc"[label] / f"{number}.png", flat(0))
    return ka.ImageFolderSource(folder)


def _save_images(folder):
    for number in LISTED:
        save(folder / f"{number}.png", flat(0))


def _coco(folder):
    _save_images(folder / "val")
    images = [{"id": n * 5 % 13, "file_name": f"{n}.png"} for n in LISTED]
    boxes = [
        {"id": n, "image_id": n, "category_id": LABELS[n], "bbox": [1, 1, 2, 2]}
        for n in range(1, 12)
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate("abc")]
    content = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "val.json").write_text(json.dumps(content))
    return ka.CocoSource(folder / "val.json")


def _yolo(folder, split="train"):
    _save_images(folder / "images")
    (folder / "labels").mkdir()
    for number in LISTED[1:]:
        (folder / f"labels/{number}.txt").write_text(f"{LABELS[number]} 0.5 0.5 0.5 0.5")
    (folder / "val.txt").write_text("".join(f"./images/{n}.png\n" for n in LISTED))
    (folder / "data.yaml").write_text("train: images\nval: val.txt\nnames: [a, b, c]")
    return ka.YoloSource(folder, split=split)


def _voc(folder, split=None):
    _save_images(folder / "JPEGImages")
    (folder / "Annotations").mkdir()
    for number in LISTED:
        text = voc_text(number, (4, 4), [("abc"[LABELS[number]], [1, 1, 3, 3])])
        (folder / f"Annotations/{number}.xml").write_text(text)
    if split:
        (folder / "ImageSets/Main").mkdir(parents=True)
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(map(str, LISTED)))
    return ka.VocSource(folder, split=split)


_RESUMED = {"shard": (1, 2), "repeat": True, "start_step": 1}
CASES = {
    "balanced records": (_records, {"balance": True, "shuffle_buffer": 9}),
    "a balanced shard of files": (_files, {"balance": True, **_RESUMED}),
    "a subset of records": (lambda folder: _records(folder).subset(CHOSEN), {}),
    "a shard of a subset of records": (lambda folder: _records(folder).subset(CHOSEN), _RESUMED),
    "a subset of files": (lambda folder: _files(folder).subset(CHOSEN), {}),
    "cached records": (lambda folder: _records(folder).cached(), {}),
    "a balanced shard of cached files": (
        lambda folder: _files(folder).cached(folder / ".cache"),
        {"balance": True, **_RESUMED},
    ),
    "coco": (_coco, {}),
    "balanced coco": (_coco, {"balance": True}),
    "yolo": (_yolo, {}),
    "voc": (_voc, {}),
}
UNSHUFFLED = {
    "coco": _coco,
    "a yolo folder": _yolo,
    "a yolo list": lambda folder: _yolo(folder, "val"),
    "a voc folder": _voc,
    "a voc list": lambda folder: _voc(folder, "val"),
}


def first_batches(make, options, folder):
    """The name and the drawn brightness of each record, in the first batches of two iterators."""
    lighter = ka.RandomBrightness(shift=(0, 1))
    dataset = make(folder).dataset(4, lighter, training=True, seed=3, y="names", **options).take(4)
    return [
        [name.decode(), round(float(image[0, 0, 0]), 2)]
        for _ in range(2)
        for images, names in dataset.as_numpy_iterator()
        for image, name in zip(images, names, strict=True)
    ]
