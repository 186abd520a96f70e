"""Any folder, arrays or dicts read the same directly, packed, repacked and cached.

Repacking and caching each trace a dataset, so only one full example of each test takes them.
"""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import keras_augment as ka
from tests.data.files import decoded, pack, peek, save

SIZES = st.lists(st.tuples(st.integers(5, 9), st.integers(5, 9)), min_size=1, max_size=4)
TEXTS = st.text(st.characters(codec="utf-8"), max_size=3)
SEEDS = st.integers(0, 2**32 - 1)
KEYS = ["labels", "bounding_boxes", "keypoints", "id", "depth", "note"]
EXAMPLES = 5


def same(found, expected):
    """Exactly, but for boxes, which are stored as fractions."""
    assert len(found) == len(expected)
    for record, original in zip(found, expected, strict=True):
        tf.nest.assert_same_structure(record, original)
        for a, b in zip(tf.nest.flatten(record), tf.nest.flatten(original), strict=True):
            a, b = (np.asarray(x, object if isinstance(x, bytes) else None) for x in (a, b))
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            if "bounding_boxes" in original and b.shape[1:] == (4,) and b.dtype == "float32":
                np.testing.assert_allclose(a, b, atol=1e-5)
            else:
                assert a.tolist() == b.tolist()


def check_routes(data, expected, folder, every_route, names=None, **options):
    packed = pack(data, folder / "packed", shuffle=False, class_names=names, **options)
    direct = [data] if isinstance(data, ka.ImageFolderSource) else []
    sources = [*direct, packed]
    if every_route:
        repacked = pack(packed, folder / "repacked")
        sources += [
            *(each.cached() for each in direct),
            repacked,
            repacked.cached(folder / "cache"),
        ]
    for source in sources:
        same(peek(source), expected)
        assert source.class_names == names


def pixels(rng, shape, dtype):
    if "float" in dtype:
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@example(
    sizes=[(5, 9), (8, 6)],
    form=("PNG", 1, "uint16"),
    names=["é", "Z"],
    mask_dtype="uint16",
    seed=1,
    every_route=True,
)
@given(
    sizes=SIZES,
    form=st.sampled_from(
        [("PNG", c, "uint8") for c in (1, 2, 3, 4)]
        + [(kind, 1, "uint16") for kind in ("PNG", "TIFF")]
        + [(kind, c, "uint8") for kind in ("JPEG", "BMP", "TIFF") for c in (1, 3)]
    ),
    names=st.lists(st.text("aZé 猫-", min_size=1, max_size=2), min_size=1, max_size=3, unique=True),
    mask_dtype=st.sampled_from([None, "uint8", "uint16"]),
    seed=SEEDS,
    every_route=st.just(False),
)
def test_any_folder(tmp_path_factory, sizes, form, names, mask_dtype, seed, every_route):
    folder, rng = tmp_path_factory.mktemp("routes"), np.random.default_rng(seed)
    (kind, channels, dtype), expected, labels = form, [], rng.integers(len(names), size=len(sizes))
    for n, size in enumerate(sizes):
        path = save(folder / f"images/{n}.{kind}", pixels(rng, (*size, channels), dtype), kind)
        expected.append({"images": decoded(path.read_bytes()), "labels": labels[n]})
        if mask_dtype:
            mask = pixels(rng, (*size, 1), mask_dtype)
            save(folder / f"masks/{n}.png", mask)
            expected[-1]["segmentation_masks"] = mask if mask_dtype == "uint8" else np.int32(mask)
    source = ka.ImageFolderSource(
        folder / "images",
        labels=[names[label] for label in labels],
        masks=mask_dtype and folder / "masks",
        class_names=names,
    )
    check_routes(source, expected, folder, every_route, names)


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@example(
    shape=(3, 5, 7, 5),
    dtype="float16",
    label=((2,), "float32"),
    options={"num_shards": 2},
    seed=1,
    every_route=True,
)
@given(
    shape=st.tuples(*(st.integers(*ends) for ends in [(1, 4), (5, 7), (1, 7), (1, 6)])),
    dtype=st.sampled_from(["uint8", "uint16", "int16", "int32", "float16", "float32", "float64"]),
    label=st.sampled_from([((), "int64"), ((), "float32"), ((3,), "int64"), ((2,), "float32")]),
    options=st.sampled_from([{}, {"encoding": "raw", "compression": "gzip"}, {"num_shards": 2}]),
    seed=SEEDS,
    every_route=st.just(False),
)
def test_any_arrays(tmp_path_factory, shape, dtype, label, options, seed, every_route):
    rng = np.random.default_rng(seed)
    images, labels = pixels(rng, shape, dtype), pixels(rng, (shape[0], *label[0]), label[1])
    expected = [{"images": x, "labels": y} for x, y in zip(images, labels, strict=True)]
    check_routes(
        (images, labels), expected, tmp_path_factory.mktemp("routes"), every_route, **options
    )


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@example(sizes=[(5, 9), (8, 6), (7, 7)], keys=set(KEYS), text="é", seed=1, every_route=True)
@given(
    sizes=SIZES,
    keys=st.sets(st.sampled_from(KEYS)),
    text=TEXTS,
    seed=SEEDS,
    every_route=st.just(False),
)
def test_any_dicts(tmp_path_factory, sizes, keys, text, seed, every_route):
    rng, records = np.random.default_rng(seed), []
    for n, size in enumerate(sizes):
        count = (seed + n) % 3 * 2  # a list of one label alone would be read as a plain label
        corners = np.sort(rng.uniform(0, 5, (count, 2, 2)), axis=1).reshape(-1, 4)
        targets = {
            "labels": rng.integers(9, size=count),
            "bounding_boxes": {"boxes": np.float32(corners), "labels": rng.integers(9, size=count)},
            "keypoints": pixels(rng, (count + 1, 3), "float32"),
            "id": pixels(rng, (), "uint64"),
            "depth": pixels(rng, size, "float16"),
            "note": text.encode() + b"\0" * n,
        }
        records.append({"images": pixels(rng, (*size, 3), "uint8")} | {k: targets[k] for k in keys})
    check_routes(records, records, tmp_path_factory.mktemp("routes"), every_route)
