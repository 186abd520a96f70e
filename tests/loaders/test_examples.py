"""A source's records by position, as torch's DataLoader and Grain read them."""

import io
import json
import pickle

import keras
import numpy as np
import pytest
from PIL import Image

import keras_augment as ka
from keras_augment.engine.run import natively
from tests.helpers import BACKEND, close, equal, noise, numpy, python, smooth
from tests.loaders.reading import COUNT, write_grays

pytestmark = pytest.mark.every_backend


def packed(records, folder, **options):
    ka.write_tfrecords(records, folder / "set", progress=False, **options)
    return ka.TFRecordSource(folder)


def batch_of(examples):
    return numpy(examples.collate(list(examples)))


@pytest.fixture
def photos(tmp_path):
    records = [{"images": smooth(1, 30 + n, 40, seed=n)[0], "labels": n % 3} for n in range(4)]
    return packed(records, tmp_path, encoding="png"), records


@pytest.fixture
def objects(tmp_path):
    """Image n has n white squares on black, each with a box, a mask and a keypoint."""
    records = []
    for count in range(4):
        masks = np.zeros((count, 40, 48 + 8 * count), "uint8")
        boxes = np.array([[4 + 14 * n, 12, 14 + 14 * n, 28] for n in range(count)]).reshape(-1, 4)
        for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
            mask[top:bottom, left:right] = 1
        centres = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, np.ones(count)][:, None]
        image = np.repeat(255 * masks.max(0, initial=0)[..., None], 3, -1)
        labelled = {"boxes": boxes, "labels": np.arange(count)}
        records.append(
            {"images": image, "bounding_boxes": labelled, "instance_masks": masks}
            | {"keypoints": centres.astype("float32")}
        )
    return packed(records, tmp_path / "objects", encoding="png")


@pytest.mark.parametrize("sampling", [0x22, 0x41, 0x14], ids=["4:2:0", "4:1:1", "4:4:1"])
def test_a_jpeg_of_any_chroma_sampling_has_the_pixels_that_pillow_gives(tmp_path, sampling):
    # Pillow writes only the first, but all three have the same blocks, in another arrangement.
    saved = io.BytesIO()
    Image.fromarray(smooth(1, 64, 96)[0]).save(saved, "JPEG", subsampling="4:2:0")
    data = saved.getvalue().replace(b"\x03\x01\x22\x00", bytes([3, 1, sampling, 0]), 1)
    (tmp_path / "files/a").mkdir(parents=True)
    (tmp_path / "files/a/photo.jpg").write_bytes(data)
    with Image.open(io.BytesIO(data)) as image:
        assert image.layer[0][1:3] == divmod(sampling, 16)
        expected = np.asarray(image)
    files = ka.ImageFolderSource(tmp_path / "files")
    for source in (files, packed(files, tmp_path / "records")):
        equal(source.examples()[0]["images"], expected)


def test_without_a_pipeline_each_is_a_dict_of_its_own_arrays(photos):
    source, records = photos
    for own in (source, source.cached(), source.subset([0, 1, 2, 3])):
        examples = pickle.loads(pickle.dumps(own.examples()))
        examples[0]["images"][:] = 0  # which the next reader must not see
        equal([examples[n] for n in np.arange(len(examples))], records)
    equal(examples[-1], records[3])
    with pytest.raises(IndexError):
        examples[4]
    x, y = source.subset([2]).examples(x=["names", "original_sizes"])[0]
    assert (x["names"], x["original_sizes"].tolist(), y) == (source.names[2], [32, 40], 2)


@pytest.mark.parametrize("kernel", ["1", "0"])
def test_inference_equals_pillow_and_gives_channels_first(photos, monkeypatch, kernel):
    monkeypatch.setenv("KERAS_AUGMENT_NATIVE", kernel)
    source, records = photos
    resize = ka.Resize(12, 16, antialias=True, output_format="channels_first")
    images, labels = batch_of(source.examples(resize, training=False))
    small = [
        Image.fromarray(r["images"]).resize((16, 12), Image.Resampling.BILINEAR) for r in records
    ]
    close(images, np.stack(small).transpose(0, 3, 1, 2), 1.01)
    assert (labels.tolist(), labels.dtype) == ([0, 1, 2, 0], "int64")


def test_the_kernel_alone_gives_what_the_whole_engine_does(photos, monkeypatch, calls):
    def batch():
        keras.utils.set_random_seed(0)
        augment = ka.recipes.simclr(16, seed=3, output_format="channels_first")
        return batch_of(photos[0].examples(augment, training=True))

    quick = batch()
    monkeypatch.setattr(natively, "sole_formula", lambda *_, **__: None)
    equal(batch(), quick)
    assert len(calls) == 2 * 2 * 4  # one call for each view of each image, both times


def test_each_reading_draws_anew_and_a_seed_repeats_the_run(photos):
    def run(seed):
        augment = ka.RandomBrightness(shift=0.2, seed=seed)
        return [photos[0].examples(augment, training=True)[0][0].mean() for _ in range(5)]

    assert run(1) == run(1) and len({*run(1), *run(2)}) == 10


@pytest.mark.parametrize("mixer", [None, ka.MixUp, ka.Mosaic, ka.CopyPaste])
@pytest.mark.parametrize("training", [True, False])
def test_objects_stay_on_their_pixels_and_are_padded(objects, mixer, training):
    layers = [ka.Resize(64, 64), ka.RandomFlip("both"), *([mixer()] if mixer else [])]
    keys = ["bounding_boxes", "instance_masks", "keypoints"]
    examples = objects.examples(ka.Pipeline(layers), training=training, y=keys, max_boxes=5)
    images, y = batch_of(examples)
    slots = 5 * {None: 1, ka.Mosaic: 4}.get(mixer, 2)
    boxes, labels = y["bounding_boxes"]["boxes"], y["bounding_boxes"]["labels"]
    assert (boxes.shape, y["instance_masks"].shape) == ((4, slots, 4), (4, slots, 64, 64))
    used = labels >= 0
    assert used.sum() > 6 if mixer and training else used.sum() == 6
    assert not y["instance_masks"][~used].any() and not boxes[~used].any()
    for row, slot in zip(*np.nonzero(used & y["instance_masks"].any((2, 3))), strict=True):
        down, across = np.nonzero(y["instance_masks"][row, slot])
        close(
            boxes[row, slot],
            np.array([across.min(), down.min(), across.max() + 1, down.max() + 1]),
            1.5,
        )
        assert images[row, down, across].mean() > 60
        x, height, is_visible = y["keypoints"][row, slot, 0]
        assert not is_visible or y["instance_masks"][row, slot, int(height), int(x)]
    with pytest.raises(ValueError, match="3 boxes, above max_boxes=2"):
        batch_of(objects.examples(ka.Pipeline(layers), training=training, y=keys, max_boxes=2))


def test_the_recipes_that_mix_run_unsplit(photos):
    images, weights = batch_of(photos[0].examples(ka.recipes.deit(16), training=True))
    assert images.shape == (4, 16, 16, 3) and ((weights > 0) & (weights < 1)).any()
    close(weights.sum(1), np.ones(4))
    assert batch_of(photos[0].examples(ka.recipes.deit(16), training=False))[1].shape == (4, 3)


def test_yolo_runs_unsplit(objects):
    images, y = batch_of(objects.examples(ka.recipes.yolo(64), training=True, y="bounding_boxes"))
    assert images.shape == (4, 64, 64, 3) and (y["labels"] >= 0).sum() > 6


def test_views_and_snapshots(photos):
    crop = ka.Pipeline(
        [ka.RandomResizedCrop(8, 8), ka.Snapshot("clean"), ka.RandomInpaintMask(area=0.3)]
    )
    views = ka.Views({"a": crop, "b": ka.Resize(4, 4)})
    examples = photos[0].examples(views, training=True, x="images", y=["clean", "inpaint_masks"])
    x, y = batch_of(examples)
    assert (x["a"].shape, x["b"].shape) == ((4, 8, 8, 3), (4, 4, 4, 3))
    kept = y["inpaint_masks"]["a"][..., 0] == 0
    assert not kept.all() and (x["a"][kept] == y["clean"]["a"][kept]).all()


def test_what_cannot_work_names_the_way_out(photos, tmp_path):
    source, records = photos
    schedule = ka.RandomFlip(p=ka.Schedule({0: 0.0, 9: 1.0}))
    zipped = packed(records, tmp_path / "zipped", compression="gzip")
    mixed = source.examples(ka.recipes.deit(8), training=True)
    for attempt, message in (
        (lambda: source.examples(ka.RandomFlip()), "training=True"),
        (lambda: source.examples(schedule, training=True), "ka.Strength"),
        (lambda: source.examples(y="keypoints"), "among the keys"),
        (zipped.examples, r"compressed.*source.cached\(folder\)"),
        (lambda: batch_of(source.examples(ka.RandomFlip(), training=True)), "add a crop or resize"),
        (lambda: batch_of(source.examples(ka.MixUp(), training=True)), "a crop or resize first"),
        (lambda: source.examples().collate([mixed[0]]), "`collate` of its own examples"),
        (lambda: mixed.collate([source.examples()[0]]), "`collate` of its own examples"),
    ):
        with pytest.raises(ValueError, match=message):
            attempt()
    for misuse in (tuple, lambda example: np.stack([example, example])):
        with pytest.raises(TypeError, match="collate_fn=examples.collate.*batch_fn="):
            misuse(mixed[0])


def test_damage_names_the_record_or_is_left_out(tmp_path, capsys):
    for number in range(3):
        Image.fromarray(noise(40, 40, 3, seed=number)).save(tmp_path / f"{number}.jpg")
    (tmp_path / "1.jpg").write_bytes((tmp_path / "1.jpg").read_bytes()[:900])
    (problem,) = ka.ImageFolderSource(tmp_path).verify()
    with pytest.raises(ValueError, match="on_error") as caught:
        ka.ImageFolderSource(tmp_path).examples()[1]
    assert str(problem) in str(caught.value) and "1.jpg" in str(problem)
    source = ka.ImageFolderSource(tmp_path, on_error="skip")
    assert (list(source.examples(x="names", y=None)), source.num_skipped) == (["0.jpg", "2.jpg"], 1)
    assert "skipped 1 of 3" in capsys.readouterr().err
    with pytest.raises(ValueError, match="1.jpg.*Nothing else can be read"):
        ka.ImageFolderSource([tmp_path / "1.jpg"], on_error="skip").examples()


def test_max_boxes_pads_each_example_and_batches_are_contiguous(objects, photos):
    for augment in (None, ka.Resize(8, 8)):
        examples = objects.examples(augment, training=True, y="bounding_boxes", max_boxes=4)
        assert [y["labels"].tolist() for _, y in examples][:2] == [[-1] * 4, [0, -1, -1, -1]]
    for recipe in (ka.recipes.deit, ka.recipes.imagenet):
        examples = photos[0].examples(recipe(8, output_format="channels_first"), training=True)
        assert np.asarray(examples.collate(list(examples))[0]).flags.c_contiguous


def test_a_copy_draws_on_from_where_the_original_is(photos):
    examples = photos[0].examples(ka.RandomBrightness(shift=0.2), training=True)
    first = examples[0][0].mean()
    assert pickle.loads(pickle.dumps(examples))[0][0].mean() == examples[0][0].mean() != first


def test_floats_outside_the_stated_range_are_refused_before_training(tmp_path):
    source = packed([noise(4, 4, 3).astype("float32")], tmp_path, encoding="raw")
    with pytest.raises(ValueError, match="far outside value_range"):
        source.examples(ka.RandomBrightness(shift=0.1, value_range=(0, 1)), training=True)
    assert source.examples(ka.RandomBrightness(shift=0.1, value_range=(0, 255)), training=True)


def test_a_data_loader_gets_tensors_on_every_backend(photos):
    torch = pytest.importorskip("torch")
    examples = photos[0].examples(ka.Resize(4, 4, output_dtype="bfloat16"), training=False)
    ((images, labels),) = torch.utils.data.DataLoader(examples, 4, collate_fn=examples.collate)
    assert (images.dtype, labels.dtype) == (torch.bfloat16, torch.int64)


JOBS = {
    "jax": ["grain_epochs", "all_else"],
    "torch": ["distributed_epochs", "torch_epochs,fork", "torch_epochs,spawn,persistent"],
}


@pytest.mark.slow
@pytest.mark.skipif(BACKEND not in JOBS, reason="it is about doing without TensorFlow")
def test_real_loaders_cover_each_epoch_once_with_fresh_draws(tmp_path):
    write_grays(tmp_path)
    printed = python("-m", "tests.loaders.reading", tmp_path, *JOBS[BACKEND], tensorflow=False)
    for epochs in np.array(json.loads(printed.splitlines()[-1])):
        assert np.sort(epochs[..., 0]).tolist() == [list(range(COUNT))] * 2
        assert len(set(epochs[..., 1].round(3).flat)) == 2 * COUNT


@pytest.mark.parametrize("given", ["channels_last", "channels_first"])
@pytest.mark.parametrize("wanted", ["channels_last", "channels_first"])
def test_output_format_moves_the_channels_of_images_and_masks(given, wanted, route):
    def laid_out(array, how):
        return np.moveaxis(array, -1, -3) if how == "channels_first" else array

    plain = {"images": noise(2, 6, 8, 3), "segmentation_masks": noise(2, 6, 8, 1)}
    flip = ka.Pipeline([ka.RandomFlip(p=1)], data_format=given, output_format=wanted)
    flip = ka.Pipeline.from_config(flip.get_config())
    inputs = {key: laid_out(array, given) for key, array in plain.items()}
    right = {key: laid_out(array[:, :, ::-1], wanted) for key, array in plain.items()}
    equal(outputs := flip(inputs, key=0), right)
    back = flip.invert(outputs, key=0, original_size=(6, 8))
    equal(back["segmentation_masks"], laid_out(plain["segmentation_masks"], wanted))
    assert flip(keras.Input(inputs["images"].shape[1:])).shape[1:] == right["images"].shape[1:]
    equal(flip(Image.fromarray(plain["images"][0])), right["images"][0])
    for _ in range(11):  # after which the call takes a shortcut
        equal(flip(inputs["images"]), right["images"])
