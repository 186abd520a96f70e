"""A zip gives what its unpacked folder gives."""

import glob
import io
import multiprocessing
import os
import pickle
import shutil
import struct
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

import keras_augment as ka
from keras_augment.cli.main import main
from keras_augment.data.files import paths, zips
from tests.data import annotated
from tests.data.files import decoded, encoded, flat, pack, peek, read, save

PNG = encoded(flat(7))


def noise(seed, shape=(12, 10, 3), dtype="uint8"):
    return np.random.RandomState(seed).randint(0, 256, shape).astype(dtype)


def zip_of(members, path, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, data)
    return path


def zipped(folder, top="", name=None, method=zipfile.ZIP_DEFLATED):
    """Zips a folder's files, backwards and without entries for folders, into a folder of zips."""
    files = sorted(filter(os.path.isfile, folder.rglob("*")), reverse=True)
    members = {top + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
    (folder.parent / "zips").mkdir(exist_ok=True)
    return zip_of(members, folder.parent / "zips" / (name or f"{folder.name}.zip"), method)


def assert_same(found, wanted, reading=peek):
    assert (found.names, found.class_names) == (wanted.names, wanted.class_names)
    assert wanted.num_records > 0
    np.testing.assert_equal(reading(found), peek(wanted))


def restate(path, name, offset, form, value):
    """Changes a number in a member's entry in the zip's directory."""
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, data.rindex(name.encode()) - 46 + offset, value)
    path.write_bytes(data)


def spoil(path, content):
    """Changes a byte near the end of a stored member, where its header does not show it."""
    data = bytearray(path.read_bytes())
    data[data.index(content) + len(content) - 20] ^= 1
    path.write_bytes(data)


@pytest.fixture
def photos(tmp_path):
    for n in range(8):
        kind = ("png", "jpeg")[n % 3 == 0]
        save(tmp_path / f"photos/{('cat', 'dög')[n % 2]}/{n}.{kind}", noise(n), kind)
    return tmp_path / "photos"


@pytest.mark.parametrize("top", ["", "photos/", "another name/", "./", "/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_class_folders(photos, top, method):
    source, plain = map(ka.ImageFolderSource, (zipped(photos, top, method=method), photos))
    assert_same(source, plain)
    for part, wanted in zip(source.holdout(0.5), plain.holdout(0.5), strict=True):
        assert_same(part, wanted)
    assert_same(source.subset([5, 1]).cached(), plain.subset([5, 1]))
    assert source.verify() == []


def test_zips_as_macos_and_windows_make_them(photos, monkeypatch):
    files = {f.relative_to(photos.parent).as_posix(): f.read_bytes() for f in photos.glob("*/*")}
    litter = {"__MACOSX/photos/cat/._2.png": b"x", ".DS_Store": b"x", "photos/cat/._2.png": b"x"}
    # Two letters stand in for the two bytes of "ö", so that zipfile does not flag the names.
    of_mac = {name.replace("ö", "@@"): data for name, data in files.items()} | litter
    mac = zip_of({"photos/": b""} | of_mac, photos.parent / "Archive.zip")
    mac.write_bytes(mac.read_bytes().replace(b"d@@g", "dög".encode()))
    assert_same(ka.ImageFolderSource(mac), ka.ImageFolderSource(photos))

    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    of_windows = {"photos\\cat\\": b""} | {n.replace("/", "\\"): d for n, d in files.items()}
    windows = zip_of(of_windows, photos.parent / "PHOTOS.ZIP")
    assert b"PK\x06\x06" in windows.read_bytes()  # zip64
    assert_same(ka.ImageFolderSource(windows), ka.ImageFolderSource(photos))


def test_a_top_folder_is_a_class_only_if_it_holds_just_images_and_has_another_name(tmp_path):
    def opened(name, member, **options):
        source = ka.ImageFolderSource(zip_of({member: PNG}, tmp_path / name), **options)
        return source.names, source.class_names

    assert opened("a.zip", "cat/1.png") == (["cat/1.png"], ["cat"])
    assert opened("b.zip", "b/1.png") == (["1.png"], None)
    assert opened("c.zip", "set/cat/1.png") == (["cat/1.png"], ["cat"])
    assert opened("d.zip", "cat/may/1.png", class_names=["cat"]) == (["cat/may/1.png"], ["cat"])
    assert opened("e.zip", "train/cat/1.png", split="train") == (["cat/1.png"], ["cat"])


@pytest.mark.parametrize("top", ["", "data/"])
def test_splits_masks_tables_and_paths_through_a_zip(tmp_path, top):
    data = tmp_path / "data"
    for n, name in enumerate(["train/cat/1", "train/dog/2", "val/dog/3"]):
        save(data / f"images/{name}.png", noise(n))
        save(data / f"masks/{name}.png", noise(n, (12, 10, 1)) % 3)
    (data / "train.csv").write_text("name,label\n1.png,b\n2.png,a\n")
    (data / "val.csv").write_text("name,label\n3.png,b\n")
    archive = zipped(data, top)
    for opening in (
        lambda at: ka.ImageFolderSource(at / "images", split="val"),
        lambda at: ka.ImageFolderSource(at / "images/val"),
        lambda at: ka.ImageFolderSource(at / "images", masks=at / "masks", split="train"),
        lambda at: ka.ImageFolderSource(at / "images/val", labels=at / "val.csv"),
    ):
        assert_same(opening(archive), opening(data))
        assert_same(opening(archive / top), opening(data))
    apart = zipped(data / "images/val/dog", "x/"), zipped(data / "masks/val/dog", "y/")
    plain = ka.ImageFolderSource(data / "images/val/dog", masks=data / "masks/val/dog")
    assert_same(ka.ImageFolderSource(apart[0], masks=apart[1]), plain)

    listed = [f"{archive}/images/val/dog/3.png", str(data / "images/train/cat/1.png")]
    source = ka.ImageFolderSource(listed)
    assert source.names == listed
    np.testing.assert_equal([r["images"] for r in peek(source)], [noise(2), noise(0)])
    with pytest.raises(ValueError, match="parts of a data set.*data.zip.*masks"):
        ka.ImageFolderSource(archive)


def test_a_table_beside_a_zip_may_name_its_top_folder(tmp_path):
    archive = zip_of({"pics/1.png": PNG}, tmp_path / "pics.zip")
    (tmp_path / "labels.csv").write_text("name,label\npics/1.png,cat\n")
    assert ka.ImageFolderSource(archive, labels=tmp_path / "labels.csv").class_names == ["cat"]


@pytest.mark.parametrize("other", ["test", "extra"])
@pytest.mark.parametrize("own_top", ["", "{}/", "set/"])
@pytest.mark.parametrize("training_top", ["", "train/", None])
def test_a_split_takes_its_classes_from_the_training_zip(tmp_path, other, own_top, training_top):
    if training_top is None:
        save(tmp_path / "train/cat/1.png", flat(1))
        save(tmp_path / "train/dog/1.png", flat(1))
    else:
        zip_of({f"{training_top}{c}/1.png": PNG for c in ("cat", "dog")}, tmp_path / "train.zip")
    archive = zip_of({f"{own_top.format(other)}dog/1.png": PNG}, tmp_path / f"{other}.zip")
    source = ka.ImageFolderSource(archive)
    assert source.class_names == ["cat", "dog"] and peek(source)[0]["labels"] == 1


def write_dota(folder, name="ship"):
    annotated.save_images(folder / "images")
    (folder / "labelTxt").mkdir()
    for image in annotated.SIZES:
        (folder / f"labelTxt/{image}.txt").write_text(f"2 1 9 2 8 9 1 8 {name} 0\n")


ANNOTATED = {
    "CocoSource": annotated.write_coco,
    "YoloSource": annotated.write_yolo,
    "VocSource": annotated.write_voc,
    "DotaSource": write_dota,
}


@pytest.mark.parametrize("top", ["", "export/"])
@pytest.mark.parametrize("kind", ANNOTATED)
def test_annotated_sets(tmp_path, kind, top, capsys):
    file, opening = ANNOTATED[kind](folder := tmp_path / "set"), getattr(ka, kind)
    archive, plain = zipped(folder, top), opening(folder)
    assert_same(opening(archive), plain)
    assert_same(opening(archive / top / (file or folder).relative_to(folder)), plain)
    assert_same(pack(opening(archive), tmp_path / "out/a"), pack(plain, tmp_path / "out/b"))
    assert main(["inspect", str(archive)]) == 0 and kind in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"set\.zip.*bytes, above.*max_annotation_bytes"):
        opening(archive, max_annotation_bytes=10)


def test_annotations_and_images_in_two_zips_and_lists_of_images(tmp_path):
    file = annotated.write_coco(coco := tmp_path / "coco")
    notes, images = zipped(file.parent, "annotations/"), zipped(coco / "val2017", "val2017/")
    assert_same(ka.CocoSource(notes, images=images), ka.CocoSource(file))

    voc = annotated.write_voc(tmp_path / "voc")
    assert_same(ka.VocSource(zipped(voc), split="val"), ka.VocSource(voc, split="val"))

    file = annotated.write_yolo(yolo := tmp_path / "yolo")
    (yolo / "val.txt").write_text("./images/train/b.png\n")
    file.write_text("train: ../images/train\nval: val.txt\nnames: [cat, dog]")
    for split in ("train", "val"):
        assert_same(ka.YoloSource(zipped(yolo), split=split), ka.YoloSource(yolo, split=split))


def test_annotated_splits_in_zips_of_their_own_number_their_classes_alike(tmp_path):
    for split, name in (("train", "plane"), ("val", "ship")):
        write_dota(folder := tmp_path / split, name)
        (folder / "Annotations").mkdir()
        for image, size in annotated.SIZES.items():
            text = annotated.voc_text(image, size, [(name, (1, 1, 9, 9))])
            (folder / f"Annotations/{image}.xml").write_text(text)
        archive = zipped(folder, f"{split}/")
    for opening in (ka.DotaSource, ka.VocSource):
        assert opening(archive).class_names == ["plane", "ship"]


def test_a_dataset_converts_odd_files_without_copying_them(tmp_path, monkeypatch):
    folder, turned = tmp_path / "set", Image.Exif()
    turned[0x0112] = 6
    save(folder / "images/0.jpg", noise(0, (10, 12, 3)), "JPEG", exif=turned)
    save(folder / "images/1.png", noise(1))
    save(folder / "images/2.tif", noise(2), "TIFF")
    Image.fromarray(noise(3)).convert("CMYK").save(folder / "images/3.jpg")
    for n, kind in enumerate(["png", "bmp", "png", "tiff"]):
        save(folder / f"masks/{n}.{kind}", noise(n, (12, 10, 1)) % 3, kind)
    archive = zipped(folder)
    (scratch := tmp_path / "scratch").mkdir()
    source = ka.ImageFolderSource(archive / "images", masks=archive / "masks")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert_same(source, ka.ImageFolderSource(folder / "images", masks=folder / "masks"), read)
    assert not list(scratch.glob("keras_augment*"))
    assert source.subset([1])._reader.index.needs_python


@pytest.mark.slow
def test_datasets_of_bands_and_of_images_without_masks(tmp_path):
    (folder := tmp_path / "bands").mkdir()
    for n in range(2):
        bands = noise(n, (6, 5, 7), "int16") * (np.arange(7) < 6).astype("int16")  # ends in zeros
        tifffile.imwrite(folder / f"{n}.tif", bands, photometric="minisblack", planarconfig=1)
    assert_same(ka.ImageFolderSource(zipped(folder)), ka.ImageFolderSource(folder), read)

    voc = annotated.write_voc(tmp_path / "voc")
    (voc / "SegmentationClass/b.png").unlink()
    np.testing.assert_equal(read(ka.VocSource(zipped(voc))), read(ka.VocSource(voc)))


@pytest.mark.slow
def test_training_batches_are_those_of_the_folder(photos):
    def batches(place):
        augment = ka.Pipeline([ka.RandomCrop(8, 8), ka.RandomFlip()])
        dataset = ka.ImageFolderSource(place).dataset(3, augment, training=True, seed=1)
        return list(dataset.as_numpy_iterator())

    np.testing.assert_equal(batches(zipped(photos)), batches(photos))


@pytest.fixture
def spoilt(tmp_path):
    files = {f"cat/{n}.jpg": encoded(noise(n, (160, 160, 3)), "JPEG", quality=99) for n in range(3)}
    archive = zip_of(files, tmp_path / "a.zip", zipfile.ZIP_STORED)
    spoil(archive, files["cat/1.jpg"])
    return archive, [decoded(files[name]) for name in ("cat/0.jpg", "cat/2.jpg")]


def test_a_bad_crc_is_named_or_skipped(spoilt):
    archive, sound = spoilt
    (problem,) = ka.ImageFolderSource(archive).verify()
    assert problem.file == f"{archive}/cat/1.jpg" and "CRC" in problem.cause
    source = ka.ImageFolderSource(archive, on_error="skip")
    ((images, _),) = source.dataset(3, training=False).as_numpy_iterator()
    np.testing.assert_equal(images, sound)
    assert source.num_skipped == 1


@pytest.mark.slow
def test_a_bad_crc_stops_an_epoch(spoilt):
    with pytest.raises(tf.errors.OpError, match=r"a\.zip/cat/1\.jpg: it is damaged.*CRC"):
        read(ka.ImageFolderSource(spoilt[0]))


def test_a_bad_crc_in_masks_and_annotations(tmp_path):
    voc = annotated.write_voc(tmp_path / "voc")
    archive = zipped(voc, method=zipfile.ZIP_STORED)
    spoil(archive, (voc / "Annotations/b.xml").read_bytes())
    spoil(archive, (voc / "SegmentationClass/a.png").read_bytes())
    with pytest.raises(ValueError, match=r"voc\.zip/Annotations/b\.xml: it is damaged.*CRC"):
        ka.VocSource(archive)
    with pytest.warns(UserWarning, match=r"voc\.zip/SegmentationClass/a\.png: it is damaged"):
        assert ka.VocSource(archive, on_error="skip").names == ["c.png"]

    file = annotated.write_coco(tmp_path / "coco")
    spoil(archive := zipped(tmp_path / "coco", method=zipfile.ZIP_STORED), file.read_bytes())
    with pytest.raises(ValueError, match=r"coco\.zip/annotations/inst.*CRC"):
        ka.CocoSource(archive)


@pytest.mark.parametrize("name", ["dog/2.png", "dog/2.jpg", "dog/2.tif"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((8, "<H", 1), "it is encrypted"),
        ((10, "<H", 9), "it is compressed by method 9"),
        ((24, "<I", 2**29 + 1), "it has 536,870,913 bytes, above the limit"),
        ((38, "<I", 0o120777 << 16), "it is a symbolic link"),
        ((42, "<I", 3), "it is damaged"),
        ((42, "<I", 2**31), "it is damaged"),
    ],
)
def test_a_member_that_cannot_be_read_is_named(tmp_path, name, change, cause):
    archive = zip_of({"cat/1.png": PNG, name: encoded(flat(1), "JPEG")}, tmp_path / "a.zip")
    restate(archive, name, *change)
    with pytest.raises(ValueError, match=f"^{archive}/{name}: {cause}"):
        ka.ImageFolderSource(archive)
    with pytest.warns(UserWarning, match=cause):
        assert ka.ImageFolderSource(archive, on_error="skip").names == ["cat/1.png"]


def test_a_damaged_list_of_members_neither_hides_nor_relabels_one(tmp_path):
    archive = zip_of({"cat/1.png": PNG, "dog/2.png": PNG}, tmp_path / "a.zip")
    restate(archive, "cat/1.png", 32, "<H", 200)  # the length of its comment
    with pytest.raises(ValueError, match=r"a\.zip: it is cut short or damaged"):
        ka.ImageFolderSource(archive)
    archive = zip_of({"cat/1.png": PNG, "dog/2.png": PNG}, tmp_path / "b.zip")
    restate(archive, "dog/2.png", 46, "c", b"f")
    with pytest.raises(ValueError, match=r"b\.zip/fog/2\.png: it is damaged"):
        ka.ImageFolderSource(archive)


def test_a_vast_table_is_refused(tmp_path):
    archive = zip_of({"1.png": PNG, "labels.csv": "1.png,cat"}, tmp_path / "a.zip")
    restate(archive, "labels.csv", 24, "<I", 2**31)
    with pytest.raises(ValueError, match=r"a\.zip/labels\.csv: it has 2,147,483,648 bytes"):
        ka.ImageFolderSource(archive, labels=archive / "labels.csv")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a/1.png", "a/1.png"], "two members named 'a/1.png'"),
        (["a/1.png", "a\\1.png"], "two members named 'a/1.png'"),
        (["a", "a/1.png"], "two members named 'a'"),
        (["a/1.png", "a"], "two members named 'a'"),
        (["a/1.png", "../2.png"], r"'\.\./2\.png' has '\.\.' in its path"),
        (["a/" * 2000 + "1.png"], "folders deep"),
    ],
)
def test_names_that_no_folder_could_have(tmp_path, names, cause):
    archive = zip_of([(name, PNG) for name in names], tmp_path / "a.zip")
    with pytest.raises(ValueError, match=rf"a\.zip: .*{cause}"):
        ka.ImageFolderSource(archive, on_error="skip")


def test_cut_zips_pointers_and_zips_in_zips(photos, tmp_path):
    whole = zipped(photos).read_bytes()
    for data, cause in [
        (whole[:-30], "cut short"),
        (b"", "cut short"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ]:
        (tmp_path / "a.zip").write_bytes(data)
        for opening in (ka.ImageFolderSource, ka.CocoSource, ka.YoloSource):
            with pytest.raises(ValueError, match=rf"a\.zip: .*{cause}"):
                opening(tmp_path / "a.zip")
    outer = zip_of({"inner.zip": whole}, tmp_path / "outer.zip")
    for inner in ("", "inner.zip", "inner.zip/cat"):
        with pytest.raises((ValueError, OSError), match=r"outer\.zip/inner\.zip.*zip in a zip"):
            ka.ImageFolderSource(outer / inner)


def test_a_zip_in_a_folder_is_no_class_and_a_folder_may_be_named_as_a_zip(photos):
    names = ka.ImageFolderSource(photos).names
    shutil.copy(zipped(photos), photos / "more.zip")
    source = ka.ImageFolderSource(photos.rename(photos.with_name("photos.zip")))
    assert source.names == names and not source._reader.index.needs_python


def test_a_disk_cache_is_made_again_when_the_zip_changes(tmp_path):
    for value in (1, 2):
        picture = encoded(flat(value), "BMP")  # of one size, whatever it shows
        archive = zip_of({"1.bmp": picture}, tmp_path / "new.zip", zipfile.ZIP_STORED)
        os.utime(archive, ns=(0, 0))
        source = ka.ImageFolderSource(archive.replace(tmp_path / "a.zip"))
        np.testing.assert_equal(peek(source.cached(tmp_path / "cache"))[0]["images"], flat(value))


def test_writing_a_zip_and_paths_in_one(photos, tmp_path):
    archive = zipped(photos, "photos/")
    assert_same(pack(archive, tmp_path / "out/a"), pack(photos, tmp_path / "out/b"))
    (record,) = peek(pack([{"images": archive / "cat/2.png"}], tmp_path / "out/c"))
    np.testing.assert_equal(record["images"], noise(2))
    assert main(["pack", str(archive), str(tmp_path / "out/d")]) == 0
    assert ka.TFRecordSource(tmp_path / "out/d").class_names == ["cat", "dög"]


def _images_of(examples):
    return [examples[n % 8]["images"] for n in range(80)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_processes_read_side_by_side(photos):
    examples = pickle.loads(pickle.dumps(ka.ImageFolderSource(zipped(photos)).examples()))
    wanted = [_images_of(ka.ImageFolderSource(photos).examples())] * 4
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_equal(list(threads.map(_images_of, [examples] * 4)), wanted)
    with multiprocessing.get_context("fork").Pool(2) as workers:
        np.testing.assert_equal(workers.map_async(_images_of, [examples] * 4).get(60), wanted)


def test_a_zip_is_listed_only_once(photos, monkeypatch):
    archive, listed, real = zipped(photos, "photos/"), [], zips._members_of
    monkeypatch.setattr(zips, "_members_of", lambda path: listed.append(path) or real(path))
    assert ka.ImageFolderSource(archive).verify() == [] and len(listed) == 1


@pytest.mark.parametrize(
    "pattern", ["*", "*/*.png", "**/*.jpeg", "c?t/[0-4].*", "**/deep/*", "x/*"]
)
def test_patterns_match_as_they_do_on_the_disk(photos, pattern):
    save(photos / "cat/deep/9.png", flat(1))
    save(photos / "cat/.hidden.png", flat(1))
    archive = paths.located(zipped(photos))

    def inside(found, folder):
        return sorted(os.path.relpath(path, folder) for path in found)

    assert inside(archive.glob(pattern), archive) == inside(photos.glob(pattern), photos)
    assert inside(archive.rglob(pattern), archive) == inside(photos.rglob(pattern), photos)
    on_disk = glob.glob(f"{photos}/{pattern}", recursive=True)
    found = paths.matches(f"{archive.parent}/*.zip/{pattern}", {})
    assert inside(found, archive) == inside(on_disk, photos)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_member_is_read_as_a_file_is(tmp_path, method):
    data = noise(0, 50_000).tobytes()
    archive = zip_of({"before": b"x", "a/b": data, "after": b"y"}, tmp_path / "a.zip", method)
    member, plain = paths.located(archive / "a/b"), io.BytesIO(data)
    assert member.stat().st_size == 50_000 and member.stat().st_ino == archive.stat().st_ino
    assert pickle.loads(pickle.dumps(member)).read_bytes() == data
    with member.open("rb") as file:
        for step in [(0, 0), (30_000, 0), (-20_000, 1), (-5, 2), (60_000, 0), (3, 0)]:
            assert file.seek(*step) == plain.seek(*step) and file.read(100) == plain.read(100)
        assert file.read() == plain.read()
