"""A crop that is to find the foreground does so as often as it is told, and anywhere in it."""

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import keras_augment as ka
from tests.data.files import pack
from tests.helpers import drawn, equal, noise, run

pytestmark = pytest.mark.usefixtures("many_shapes")


def sparse(count=200, dtype="uint8"):
    masks = np.zeros((count, 60, 80), dtype)
    masks[:, 41, 13], masks[:, 2, 70:73] = 1, 1
    return {"images": np.uint8(masks[..., None]), "segmentation_masks": masks}


@pytest.mark.every_backend
def test_each_window_holds_a_marked_pixel_at_any_place(route):
    output, at = drawn(ka.RandomCrop(8, 6, foreground=1), sparse(400))
    assert output["segmentation_masks"].any((1, 2)).all()
    equal(output["images"][..., 0], output["segmentation_masks"])
    is_low = at["top"] > 20
    assert is_low.mean() == pytest.approx(0.25, abs=0.07) and at["top"].min() == 0
    for starts, first, last in ((at["top"], 34, 41), (at["left"], 8, 13)):
        counts = np.bincount(starts[is_low].astype(int) - first)
        assert len(counts) == last - first + 1 and stats.chisquare(counts).pvalue > 1e-3


def test_the_other_windows_are_the_plain_crops_own(in_worker):
    inputs = sparse(1000)
    inputs["segmentation_masks"][:100] = 0
    plain, some = (drawn(ka.RandomCrop(4, 4, foreground=f), inputs) for f in (0, 0.7))
    is_moved = (plain[1]["top"] != some[1]["top"]) | (plain[1]["left"] != some[1]["left"])
    assert not is_moved[:100].any() and is_moved[100:].mean() == pytest.approx(0.7, abs=0.05)
    assert some[0]["segmentation_masks"][is_moved].any((1, 2)).all()


@pytest.mark.every_backend
def test_it_looks_where_earlier_layers_have_put_the_foreground():
    layers = [ka.RandomFlip("both"), ka.Resize(120, 160), ka.Pad(9), ka.RandomInvert()]
    crop = ka.Pipeline([ka.RandomCrop(8, 8, foreground=1, padding=3)], p=0.9999)
    masks = run(ka.Pipeline([*layers, crop]), sparse(50))["segmentation_masks"]
    assert masks.any((1, 2)).all()
    tiled = ka.Pipeline([ka.Mosaic(shrink=False), ka.RandomCrop(8, 8, foreground=1)])
    assert run(tiled, sparse(50))["segmentation_masks"].any((1, 2)).mean() > 0.9


def test_ignored_pixels_and_a_one_hot_background_are_no_foreground(in_worker):
    inputs = sparse(50)
    classes = inputs["segmentation_masks"]
    for ignored in (255, 7):  # 255 would be passed over even if it were not the fill
        ignoring = np.where(np.arange(80) > 40, ignored, classes).astype("uint8")
        crop = ka.RandomCrop(4, 4, foreground=1, mask_fill_value=ignored)
        found = run(crop, inputs | {"segmentation_masks": ignoring})["segmentation_masks"]
        assert (found == 1).any((1, 2)).all()
    crop = ka.RandomCrop(4, 4, foreground=1)
    for planes in ([1 - classes, classes], [classes, 0 * classes]):
        masks = np.stack(planes, -1).astype("float32")
        assert run(crop, inputs | {"segmentation_masks": masks})["images"].any((1, 2)).all()
    assert (
        run(crop, {"images": inputs["images"], "instance_masks": classes[:, None] > 0})[
            "instance_masks"
        ]
        .any((1, 2, 3))
        .all()
    )


@pytest.mark.every_backend
def test_without_masks_a_window_holds_a_whole_box_or_lies_within_it():
    boxes = np.float32([[[10.5, 5, 15, 9], [0, 0, 80, 60], [40, 30, 70, 55]]] * 60)
    objects = {"boxes": boxes, "labels": np.int32([[1, -1, 2]] * 60)}
    inputs = {"images": noise(60, 60, 80, 1), "bounding_boxes": objects}
    found = run(ka.RandomCrop(8, 8, foreground=1), inputs)["bounding_boxes"]
    kept = found["boxes"][found["labels"] >= 0]
    assert len(kept) == 60 and {*map(tuple, kept[:, 2:] - kept[:, :2])} == {(4.5, 4), (8, 8)}


def test_it_needs_masks_or_boxes_only_to_train():
    crop, images = ka.RandomCrop(4, 4, foreground=0.5), noise(2, 8, 8, 3)
    with pytest.raises(ValueError, match="by masks or boxes, but received neither"):
        crop(images)
    equal(run(crop, images, training=False), images[:, 2:6, 2:6])
    with pytest.raises(ValueError, match="`foreground` must be"):
        ka.RandomCrop(4, 4, foreground=70)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("opening", [[], [ka.Resize(90, 120)]], ids=["first", "after a resize"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_patches_of_a_source_find_it(tmp_path, opening, is_cached):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for number in range(3):
            mask = sparse(1)["segmentation_masks"][0, number:]
            Image.fromarray(mask).save(tmp_path / folder / f"{number}.png")
    source = ka.ImageFolderSource(tmp_path / "images", masks=tmp_path / "masks")
    source = source.cached() if is_cached else source
    augment = ka.Pipeline([*opening, ka.RandomCrop(6, 6, foreground=1)])
    options = {"training": True, "y": "segmentation_masks"}
    batches = source.dataset(12, augment, copies_per_image=8, **options)
    assert [masks.numpy().any((1, 2, 3)).sum() for _, masks in batches] == [12, 12]
    assert all(mask.any() for _, mask in source.examples(augment, **options))
    with pytest.raises(ValueError, match="name them in the `y`"):
        source.dataset(12, augment, training=True)


def test_255_is_foreground_only_where_there_is_no_other(in_worker):
    inputs, crop = sparse(50), ka.RandomCrop(4, 4, foreground=1)
    masks = inputs["segmentation_masks"]
    masks[:25] *= 255
    masks[25:, :, 40:] = 255
    found = run(crop, inputs)["segmentation_masks"]
    assert found[:25].any((1, 2)).all() and (found[25:] == 1).any((1, 2)).all()


@pytest.mark.parametrize("key", ["oriented_boxes", "instance_masks"])
def test_a_slanted_object_is_found_rather_than_its_upright_box(key, in_worker):
    line, labels = np.tile(np.eye(80, dtype="uint8"), (50, 1, 1)), np.zeros((50, 1), "int32")
    corners = np.tile(np.float32([[1, 0], [80, 79], [79, 80], [0, 1]]), (50, 1, 1, 1))
    shapes = {"oriented_boxes": {"corners": corners, "labels": labels}}
    shapes["instance_masks"] = line[:, None]
    boxes = {"boxes": np.tile(np.float32([0, 0, 80, 80]), (50, 1, 1)), "labels": labels}
    inputs = {"images": line[..., None], "bounding_boxes": boxes, key: shapes[key]}
    output, at = drawn(ka.RandomCrop(8, 8, foreground=1), inputs)
    assert output["images"].any((1, 2, 3)).all() and np.ptp(at["top"]) > 50


@pytest.mark.slow
@pytest.mark.parametrize("opening", [[], [ka.Resize(80, 80)]], ids=["first", "after a resize"])
def test_a_sources_instance_masks_are_searched(tmp_path, opening):
    line = np.eye(80, dtype="uint8")
    boxes = {"boxes": np.float32([[0, 0, 80, 80]]), "labels": [0]}
    record = {"images": line[..., None], "bounding_boxes": boxes, "instance_masks": line[None]}
    augment = ka.Pipeline([*opening, ka.RandomCrop(8, 8, foreground=1)])
    source, options = pack([record] * 16, tmp_path / "a"), {"training": True, "y": "instance_masks"}
    ((_, masks),) = source.dataset(16, augment, **options).as_numpy_iterator()
    assert masks.any((1, 2, 3)).all()
    assert all(masks.any() for _, masks in source.examples(augment, **options))
