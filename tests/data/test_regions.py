"""A source's instance masks go through a pipeline in compact form, to the same result."""

import json
import tracemalloc

import keras
import numpy as np
import pytest
from pycocotools import mask as coco

import keras_augment as ka
from keras_augment.engine import feeding
from keras_augment.native import regions
from tests.data import annotated
from tests.data.files import save
from tests.helpers import close, equal, noise, python

KEYS = ["bounding_boxes", "instance_masks"]


def polygon(rng, height, width, reach):
    centre = rng.uniform(0, 1, 2) * (width, height)
    return (centre + rng.uniform(-reach, reach, (rng.integers(3, 9), 2))).round(2)


def write_set(folder, counts, sizes=((40, 56), (48, 36)), reach=18):
    """Images with that many overlapping objects, of which every third has two parts."""
    rng, images, objects = np.random.default_rng(0), [], []
    for number, count in enumerate(counts):
        height, width = sizes[number % len(sizes)]
        save(folder / f"{number:02}.png", noise(height, width, 3, seed=number))
        images.append({"id": number, "file_name": f"{number:02}.png"})
        for n in range(count):
            parts = [polygon(rng, height, width, reach) for _ in range(1 + (n % 3 == 2))]
            points = np.concatenate(parts).clip(0, (width - 1, height - 1))
            box = [*points.min(0).tolist(), *(np.ptp(points, axis=0) + 0.5).tolist()]
            shape = {"bbox": box, "segmentation": [part.ravel().tolist() for part in parts]}
            objects.append({"id": len(objects), "image_id": number, "category_id": n % 2} | shape)
    classes = [{"id": n, "name": str(n)} for n in range(2)]
    content = {"images": images, "annotations": objects, "categories": classes}
    (folder / "set.json").write_text(json.dumps(content))
    return ka.CocoSource(folder / "set.json", box_format="xywh")


def test_the_kernel_fills_polygons_as_pycocotools_does():
    rng = np.random.default_rng(1)
    for _ in range(400):
        size, reach = tuple(rng.integers(1, 50, 2).tolist()), rng.choice([1, 8, 60])
        parts = [polygon(rng, *size, reach).round(rng.choice([0, 1, 2])) for _ in range(2)]
        fifths = [np.r_[len(part), (5 * part.ravel() + 0.5).astype(int)] for part in parts]
        runs = coco.merge(coco.frPyObjects([part.ravel().tolist() for part in parts], *size))
        polygons = np.concatenate([[2], *fifths, [0, 1], fifths[0]])
        region_map, members = regions.found([b"", runs["counts"], b""], polygons, size)
        masks = regions.painted(region_map[None], members[None])[0]
        first = coco.decode(coco.frPyObjects([parts[0].ravel().tolist()], *size))[..., 0]
        equal(masks, np.stack([coco.decode(runs), coco.decode(runs), first]))


PIPELINES = {
    "turned": lambda: [ka.RandomRotation(degrees=40), ka.RandomResizedCrop(32, 32)],
    "yolo": lambda: ka.recipes.yolo(32, mosaic=0.7, mix_up=0.6).layers,
    "pasted": lambda: [ka.Letterbox(32, 32), ka.CopyPaste(p=0.8), ka.Mosaic(p=0.6)],
    "either": lambda: [
        ka.Resize(32, 32),
        ka.OneOf([ka.MixUp(), ka.CopyPaste(share=1), ka.CopyPaste(share=0.3)]),
        ka.CopyPaste(),
    ],
    "still": lambda: [ka.RandomInvert()],
}


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", PIPELINES)
def test_they_come_out_as_whole_masks_would(name, tmp_path, request, monkeypatch):
    sizes = [(40, 56)] if name == "still" else [(40, 56), (48, 36)]
    source = write_set(tmp_path, [5, 0, 9, 2, 7], sizes)
    augment = ka.Pipeline(PIPELINES[name](), seed=1)

    def batches():
        dataset = source.dataset(5, augment, training=True, seed=0, y=KEYS)
        return next(dataset.as_numpy_iterator())[1]

    def examples():
        monkeypatch.setattr(type(augment._seeds), "next_for_loader", lambda _: 3)
        found = source.examples(augment, training=True, y=KEYS)
        return keras.tree.map_structure(np.asarray, found.collate(list(found))[1])

    in_kernel = batches(), examples()
    assert all(y["instance_masks"].any((2, 3)).sum() > 10 for y in in_kernel)
    request.getfixturevalue("uncompiled")
    close((batches(), examples()), in_kernel)
    monkeypatch.setattr(
        "keras_augment.data.reading.selection.Selection._take_regions", lambda *_: 0
    )
    close(examples(), in_kernel[1])


@pytest.mark.slow
def test_they_pass_through_layers_that_xla_runs(tmp_path, without_kernel, request):
    source, augment = write_set(tmp_path, [5, 0, 9]), ka.Pipeline(PIPELINES["pasted"]())

    def batch():
        return next(source.dataset(3, augment, training=True, seed=0, y=KEYS).as_numpy_iterator())

    compiled = batch()
    request.getfixturevalue("without_xla")
    close(compiled[1], batch()[1])


def slots_of(batches):
    return [y["bounding_boxes"]["labels"].shape[1] for _, y in batches]


@pytest.mark.parametrize("reader", ["dataset", "examples"])
def test_a_batch_has_slots_for_its_own_objects(reader, tmp_path):
    source = write_set(tmp_path, [3, 0, 9, 1, 70, 2, 20, 5], reach=4)

    def batches(source, **options):
        options |= {"training": False, "y": KEYS}
        if reader == "dataset":
            return list(source.dataset(2, ka.Resize(16, 16), **options))
        found = source.examples(ka.Resize(16, 16), **options)
        return [found.collate([found[n], found[n + 1]]) for n in range(0, len(found), 2)]

    assert slots_of(whole := batches(source)) == [8, 16, 70, 32]
    assert [y["instance_masks"].shape[1] for _, y in whole] == [8, 16, 70, 32]
    assert slots_of(batches(source, max_boxes=75)) == [75] * 4
    assert slots_of(batches(source.subset([0, 1, 2, 3]))) == [8, 9]
    assert slots_of(batches(source.subset([0, 1, 5, 3]), max_boxes=4)) == [4, 4]
    with pytest.raises(ValueError, match="has 70 boxes, above max_boxes=20"):
        batches(source, max_boxes=20)


CROWDED = """
import resource, sys, keras_augment as ka
source = ka.CocoSource(sys.argv[1], box_format="xywh")
def peak(source):
    list(source.dataset(2, ka.Resize(64, 64), training=True, y="instance_masks"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
print(-peak(source.subset([0, 2])) + peak(source))
"""


@pytest.mark.slow
def test_an_image_with_thousands_of_objects_needs_little_more_memory_than_its_batch(tmp_path):
    source = write_set(tmp_path, [3, 3000, 2, 1], [(480, 640)], reach=6)
    assert float(python("-c", CROWDED, tmp_path / "set.json")) < 200  # its masks are 920 MB whole
    examples = source.examples(ka.Resize(64, 64), training=True, y=KEYS)
    tracemalloc.start()
    assert examples[1][1]["instance_masks"].shape == (3000, 64, 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 3])
def test_the_points_of_a_group_move_as_they_do_one_by_one(copies, tmp_path, monkeypatch):
    source = ka.CocoSource(annotated.write_coco(tmp_path))
    turns = ka.OneOf([ka.RandomRotation(degrees=40, p=0.7), ka.RandomFlip()], p=0.8)
    augment = ka.Pipeline([turns, ka.RandomInvert(), ka.RandomScaleJitter(32, 32, scale=(1, 2))])

    def batches():
        options = {"seed": 0, "y": [*KEYS, "keypoints", "iscrowd"], "copies_per_image": copies}
        return list(source.dataset(3, augment, training=True, **options).as_numpy_iterator())

    together, moved = [], feeding.motions.moved
    monkeypatch.setattr(feeding.motions, "moved", lambda *a: together.append(1) or moved(*a))
    found = batches()
    monkeypatch.setattr(feeding.motions, "is_possible", lambda *_: False)
    assert together
    close(found, batches())


def test_the_usual_fill_is_refused_where_it_is_a_class(tmp_path):
    content = annotated.coco_content()
    content["categories"] += [{"id": 100 + n, "name": f"class {n}"} for n in range(300)]
    source = ka.CocoSource(annotated.write_coco(tmp_path, content))
    options = {"training": True, "y": "segmentation_masks"}
    with pytest.raises(ValueError, match="'class 252'. Make its `ignore_class` or"):
        source.examples(ka.recipes.large_scale_jitter(32), **options)
    for name in ("ignore_class", "mask_fill_value"):
        augment = ka.recipes.large_scale_jitter(512, seed=0, **{name: -1})
        assert source.examples(augment, **options)[1][1].min() == -1
