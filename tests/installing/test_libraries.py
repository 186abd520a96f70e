"""A library that only one format needs is imported on demand, and its absence says what to do."""

import configparser
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec

import numpy as np
import pytest
import tifffile

import keras_augment as ka
from keras_augment import libraries
from keras_augment.data.codecs import messages
from tests.data import annotated, files
from tests.helpers import ROOT, light_environment, noise, python

ON_DEMAND = [each for each in vars(libraries).values() if isinstance(each, libraries.OnDemand)]


def test_the_package_works_without_any_of_them():
    hidden = sorted({each._module for each in ON_DEMAND} - {"tensorflow"})
    code = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
import numpy as np, keras_augment as ka
source = ka.ArraySource(np.uint8([[[[1], [2]]]]))
print(source.examples(ka.RandomFlip(p=1), training=True)[0].ravel().tolist())
"""
    assert python("-c", code, KERAS_BACKEND="jax", tensorflow=False) == "[2.0, 1.0]\n"


def coco(folder):
    return ka.CocoSource(annotated.write_coco(folder), on_error="skip")


def yolo(folder):
    annotated.write_yolo(folder)
    return ka.YoloSource(folder, split="train", on_error="skip")


def voc(folder):
    annotated.write_voc(folder)
    return ka.VocSource(folder, on_error="skip")


def records(folder):
    path = files.write(folder / "a.tfrecord", files.numbered(2))
    messages.message_classes.cache_clear()
    return ka.TFRecordSource(path, on_error="skip")


def bands(folder):
    tifffile.imwrite(folder / "a.tif", np.zeros((8, 8, 6), "uint16"), planarconfig="contig")
    return ka.ImageFolderSource(folder, on_error="skip")


def compressed_bands(folder):
    bands(folder)
    with tifffile.TiffFile(folder / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(5)  # LZW
    return ka.ImageFolderSource(folder, on_error="skip")


def photos(folder):
    files.save(folder / "a.jpg", noise(8, 8, 3), "JPEG")
    return ka.ImageFolderSource(folder, on_error="skip")


@pytest.mark.parametrize(
    ("package", "opened"),
    [
        ("msgspec", coco),
        ("pyyaml", yolo),
        ("charset-normalizer", yolo),
        ("defusedxml", voc),
        ("google-crc32c", records),
        ("protobuf", records),
        ("tifffile", bands),
        pytest.param(
            "imagecodecs",
            compressed_bands,
            marks=pytest.mark.skipif(
                bool(find_spec("imagecodecs")), reason="tifffile has loaded it"
            ),
        ),
        ("simplejpeg", photos),
        ("bracex", lambda folder: ka.WebDatasetSource(f"{folder}/{{0..1}}.tar")),
        ("fsspec", lambda folder: ka.WebDatasetSource("memory://shards/a.tar")),
    ],
)
def test_a_missing_one_is_named_and_never_skipped_as_damage(package, opened, tmp_path, monkeypatch):
    for each in ON_DEMAND:
        if each._package == package:
            monkeypatch.setitem(sys.modules, each._module, None)
    with pytest.raises(ModuleNotFoundError, match=f"needs {package}. Run `pip install {package}`"):
        opened(tmp_path).verify()


def test_a_dataset_does_not_skip_polygons_for_want_of_pycocotools(
    tmp_path, monkeypatch, without_kernel
):
    source = coco(tmp_path)
    monkeypatch.setitem(sys.modules, "pycocotools.mask", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pycocotools"):
        list(source.dataset(1, training=False, y="instance_masks"))


def test_without_tensorflow_the_import_says_to_choose_a_backend():
    environment = light_environment(tensorflow=False, KERAS_BACKEND="jax")
    environment["KERAS_BACKEND"] = "tensorflow"  # as Keras sets it by default
    command = [sys.executable, "-c", "import keras_augment"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "KERAS_BACKEND to torch or jax" in done.stderr.splitlines()[-1]


def test_the_oldest_versions_are_those_that_are_stated_and_tested():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    needed = [config["options"]["install_requires"], *config["options.extras_require"].values()]
    least = dict(re.findall(r"^([\w-]+)>=([\d.]+)", "\n".join(needed), re.M))
    page, makefile = ((ROOT / name).read_text().lower() for name in ("docs/install.md", "Makefile"))
    for name in ("keras", "tensorflow", "jax", "torch"):
        assert f"{name} {least[name]}" in page and f"{name}=={least[name]}" in makefile


def test_both_packages_are_built_with_the_same_tools():
    folders = ROOT, ROOT / "no-tensorflow"
    ours, theirs = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in folders)
    assert ours["build-system"] == theirs["build-system"]
