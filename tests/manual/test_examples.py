"""The examples and the tutorial learn from real data, with real weights."""

import re
import tarfile

import numpy as np
import pytest
from PIL import Image

from examples import fine_tune
from tests.helpers import ROOT, python

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cifar(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar")
    with tarfile.open(real_data / "cifar10-subset.tar.gz") as archive:
        archive.extractall(folder)
    return folder / "cifar10"


def number_after(words, printed):
    return float(re.findall(rf"{words} ([\d.]+)", printed)[-1])


def test_the_pretrained_network_names_the_manuals_photographs():
    weights = fine_tune.load_file(
        fine_tune.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )
    photos = (Image.open(ROOT / f"docs/pictures/source-{name}.jpg") for name in ("cat", "coffee"))
    images = fine_tune.pipeline(224)(
        np.stack([p.resize((224, 224)) for p in photos]), training=False
    )
    features = fine_tune.resnet18().predict(images, verbose=0)
    cat, coffee = (features @ weights["fc.weight"].T + weights["fc.bias"]).argmax(1)
    assert 281 <= cat <= 285 and coffee in (967, 968)  # ImageNet's cats; espresso and cup


def test_fine_tuning(cifar):
    flags = "--images", 300, "--folds", 2, "--epochs", 6
    printed = python(ROOT / "examples/fine_tune.py", cifar / "train", *flags)
    assert number_after("plain:", printed) > 25 and number_after("augmented:", printed) > 25


def test_segmenting(real_data, tmp_path):
    folders = (real_data / "layouts/unet_membrane" / name for name in ("image", "label"))
    printed = python(ROOT / "examples/segment.py", *folders, "--steps", 100, cwd=tmp_path)
    assert number_after("plain: mean IoU", printed) > 0.65
    assert number_after("with TTA: mean IoU", printed) > 0.65


def test_the_torch_loop_needs_no_tensorflow(cifar):
    script = ROOT / "examples/torch_loop.py"
    printed = python(script, cifar, "--epochs", 2, KERAS_BACKEND="torch", tensorflow=False)
    assert number_after("test accuracy", printed) > 35


def test_the_tutorial(cifar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for path in sorted((cifar / "train" / name).iterdir())[:250]:
            (tmp_path / "photos" / name / path.name).write_bytes(path.read_bytes())
    page, names = (ROOT / "docs/tutorial.md").read_text(), {}
    exec("".join(re.findall(r"```python(?: tensorflow)?\n(.*?)```", page, re.S)), names)
    assert names["accuracy"] > 0.62  # by chance, that is 1 in 100
