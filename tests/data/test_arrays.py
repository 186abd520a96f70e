"""`ArraySource`, held to NumPy's own indexing."""

import pickle

import h5py
import keras
import numpy as np
import pandas as pd
import psutil
import pytest

import keras_augment as ka
from keras_augment.data.tfdata.decoders import held
from tests.data.files import pack, peek, read
from tests.data.shards import noise

PIXELS = noise(10, (5, 7))


def shifted(array, shift):
    """A copy that starts `shift` bytes behind a multiple of 64."""
    memory = np.empty(array.nbytes + 128, "uint8")
    start = -memory.ctypes.data % 64 + shift
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def mapped(folder, array):
    np.save(folder / "a.npy", array)
    return np.load(folder / "a.npy", mmap_mode="r")


def in_hdf5(folder, array):
    return h5py.File(folder / "a.h5", "w").create_dataset("images", data=array)


FORMS = {
    "unaligned": lambda _: (shifted(PIXELS, 16), {}),
    "a strided map": lambda folder: (mapped(folder, PIXELS.repeat(2, 0))[::2], {}),
    "aligned": lambda _: (shifted(PIXELS, 0), {}),
    "oddly aligned": lambda _: (shifted(PIXELS, 35), {}),
    "a slice of a map": lambda folder: (mapped(folder, np.vstack([PIXELS] * 2))[10:], {}),
    "a path": lambda folder: (mapped(folder, PIXELS).filename, {}),
    "channels first": lambda _: (
        PIXELS.transpose(0, 3, 1, 2).copy(),
        {"data_format": "channels_first"},
    ),
    "a list": lambda _: (list(PIXELS), {}),
    "hdf5": lambda folder: (in_hdf5(folder, PIXELS), {}),
    "a tensor": lambda _: (keras.ops.convert_to_tensor(PIXELS), {}),
}


@pytest.mark.oldest
@pytest.mark.slow(quick_cases=2)
@pytest.mark.parametrize("form", FORMS)
def test_batches_and_examples_are_the_arrays_rows(tmp_path, monkeypatch, form):
    monkeypatch.setattr(held, "_COPIED_BYTES", 0)
    images, options = FORMS[form](tmp_path)
    source = ka.ArraySource(images, np.arange(10)[:, None], **options)
    batches = list(source.dataset(4, training=True, seed=0).as_numpy_iterator())
    assert sorted(np.concatenate([labels for _, labels in batches])) == list(range(10))
    for images, labels in batches:
        np.testing.assert_array_equal(images, PIXELS[labels])
    np.testing.assert_array_equal(source.examples()[7]["images"], PIXELS[7])


@pytest.mark.parametrize("route", ["kernel", "without_kernel"])
def test_unaligned_numbers_of_several_bytes_are_read_in_place(request, monkeypatch, route):
    monkeypatch.setattr(held, "_COPIED_BYTES", 0)
    if route != "kernel":
        request.getfixturevalue(route)
    images = shifted(PIXELS.astype("float32"), 16)
    dataset = ka.ArraySource(images).subset([9, 0, 4]).dataset(3, training=False)
    images += 0.5  # which a copy would miss
    np.testing.assert_array_equal(next(iter(dataset)), PIXELS[[9, 0, 4]] + 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 2])
def test_a_map_beyond_2_gb_is_read_in_place(tmp_path, step):
    images = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "uint8", (1601, 1000, 1000, 3))
    images[-1, 400:600, 400:600] = 7  # the rest of the file is a hole
    before = psutil.Process().memory_info().rss
    source = ka.ArraySource(images[step:][::-1][::step][::-1]).subset([0, -1])
    crops = next(iter(source.dataset(2, ka.CenterCrop(8, 8), training=False)))
    whole = next(iter(source.dataset(2, training=False)))
    assert np.unique(crops[0]) == 0 and np.unique(crops[1]) == 7 == whole[1, 500, 500, 0]
    sent = pickle.dumps(source.examples())
    assert len(sent) < 10**6 and pickle.loads(sent)[1]["images"][500, 500, 0] == 7
    assert psutil.Process().memory_info().rss - before < images.nbytes / 8


def test_a_dict_gives_all_its_keys(tmp_path):
    frame = pd.DataFrame({"kind": ["b", "a"] * 5, "age": np.arange(10.0), "site": 1})
    boxes = [np.array([[0, 1, 2 + n, 4]] * (n % 3)) for n in range(10)]
    given = {
        "images": PIXELS[..., 0],
        "labels": frame.kind,
        "segmentation_masks": (PIXELS[..., 1] > 127) * np.uint8(255),
        "bounding_boxes": {"boxes": boxes, "labels": [[3] * len(each) for each in boxes]},
        "depth": PIXELS[..., 2:] / 2,
        "names": [f"{n}.png" for n in range(10)],
    }
    source = ka.ArraySource(given, features={"meta": frame[["age", "site"]]})
    assert source.class_names == ["a", "b"] and source.names == given["names"]
    copy = pack(source, tmp_path / "a")
    for records in (read(source), peek(source.cached()), peek(copy)):
        for n, record in enumerate(records):
            np.testing.assert_array_equal(record["images"], PIXELS[n, ..., :1])
            np.testing.assert_array_equal(record["segmentation_masks"], PIXELS[n, ..., 1:2] > 127)
            np.testing.assert_array_equal(record["depth"], PIXELS[n, ..., 2:] / 2)
            np.testing.assert_allclose(
                record["bounding_boxes"]["boxes"], boxes[n].reshape(-1, 4), atol=1e-5
            )
            assert record["labels"] == 1 - n % 2 and record["meta"].tolist() == [n, 1]


def test_images_of_mixed_sizes_are_resized_as_a_call_would():
    images = [noise(1, (9 + n, 14 - n))[0] for n in range(3)]
    resize = ka.Resize(6, 6)
    batch = next(iter(ka.ArraySource(images).dataset(3, resize, training=False)))
    np.testing.assert_allclose(batch, [resize(image) for image in images], atol=0.51)


def test_a_disk_cache_follows_the_arrays_contents(tmp_path):
    for pixels in (PIXELS, ~PIXELS):
        np.testing.assert_array_equal(
            peek(ka.ArraySource(pixels).cached(tmp_path))[3]["images"], pixels[3]
        )


def boxes_of(box, label=0):
    return {"images": PIXELS[:1], "bounding_boxes": {"boxes": [[box]], "labels": [[label]]}}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((PIXELS, range(9)), "10 images, but 9 labels"),
        ((PIXELS[0],), "look like one image"),
        ((PIXELS.transpose(0, 3, 1, 2),), "look channels first"),
        ((PIXELS.reshape(10, -1),), r"first is \(105,\). Reshape"),
        ((PIXELS.astype("int64"),), r"astype\('uint8'\)"),
        ((PIXELS[:0],), "a row for each image"),
        ((["a.jpg", "b.jpg"],), "ImageFolderSource"),
        ((PIXELS, [np.nan] * 10), "would make the loss NaN"),
        (({"image": PIXELS},), "needs the key 'images'"),
        (({"images": PIXELS, "segmentation_masks": PIXELS[:, :4, :, 0]},), r"Mask 0 is \(4, 7\)"),
        (({"images": PIXELS, "age": [1, 2]},), "needs 10 rows"),
        ((boxes_of([4, 1, 2, 3]),), "pixel xyxy, but image 0"),
        ((boxes_of([1, 1, 2, 3], 0.5),), "whole numbers"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(arguments, error):
    with pytest.raises(ValueError, match=error):
        ka.ArraySource(*arguments)


def test_a_file_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([PIXELS[0], None], object))
    with pytest.raises(ValueError, match="not a whole .npy file of plain numbers"):
        ka.ArraySource(tmp_path / "a.npy")


def test_groups_weights_and_a_preview_of_mixing_come_from_a_frame():
    frame = pd.DataFrame({"label": [0, 1] * 5, "patient": np.arange(10) // 2}, range(30, 20, -1))
    source = ka.ArraySource(PIXELS, frame.label, features={"w": frame.patient + 1.0})
    for _, part in source.folds(5, groups=frame.patient.sort_index()):
        weights = [float(weight) for _, _, weight in part.examples(sample_weight="w")]
        assert len(weights) == 2 and len(set(weights)) == 1
    with pytest.raises(ValueError, match="another index"):
        ka.ArraySource(PIXELS, frame.label, features={"w": frame.patient.sort_index()})
    assert ka.preview(source, ka.MixUp(), count=2).width > 100
