"""Each way to install gives a package that runs, in a new environment outside the checkout."""

import json
import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from keras_augment.native import kernel
from tests.data import files
from tests.helpers import ROOT, call, smooth

pytestmark = pytest.mark.long

TOOLS = Path(sys.executable).parent
README = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
WITHOUT_TENSORFLOW = """
import importlib.util, keras_augment as ka
assert not importlib.util.find_spec("tensorflow")
augment = ka.Pipeline([ka.RandomResizedCrop(64, 64)])
assert ka.ImageFolderSource("photos").examples(augment, training=True)[0][0].shape == (64, 64, 3)
"""
REPORTING = """
import json, warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    exec({code!r})
    augment.summary(print_fn=(summary := []).append)
warned = [str(each.message) for each in caught if "native kernel" in str(each.message)]
print(json.dumps([ka.__file__, summary[0].split(), warned]))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A repository with this tree's files, none of them built."""
    folder = tmp_path_factory.mktemp("project")
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
        call("git", *command, cwd=folder)
    return folder


def cross_built(project, platform):
    shutil.rmtree(project / "wheelhouse", ignore_errors=True)
    call(project / ".ci/cross-build", platform, env=os.environ | {"PYTHON": sys.executable})
    (wheel,) = project.glob("wheelhouse/keras_augment-*.whl")
    return wheel


def install_and_run(folder, packages, compiler, code=README, **variables):
    """Returns the words of the pipeline's summary, and the warnings about the kernel."""
    for n in range(4):
        files.save(folder / f"photos/{'ab'[n % 2]}/{n}.jpg", smooth(1, 80 + n, 90)[0], "JPEG")
    python, uv = folder / "venv/bin/python", TOOLS / "uv"
    call(uv, "venv", "--python", sys.executable, folder / "venv")
    fresh = "--refresh-package", "keras-augment"
    call(uv, "pip", "install", "-p", python, *fresh, *packages, env=os.environ | {"CC": compiler})
    bare = {"PATH": str(python.parent), "HOME": str(folder), **variables}  # without a compiler
    printed = call(python, "-c", REPORTING.format(code=code), cwd=folder, env=bare)
    file, summary, warned = json.loads(printed.splitlines()[-1])
    assert file.startswith(str(folder / "venv"))
    return summary, warned


def test_the_manylinux_wheel_needs_no_compiler(project, tmp_path):
    wheel = cross_built(project, "linux-x86_64")
    assert re.search(r"-py3-none-manylinux.*_x86_64\.whl", wheel.name)
    shown = " ".join(call(TOOLS / "auditwheel", "show", wheel).split())
    assert 'consistent with the following platform tag: "manylinux' in shown
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/")}
    sources = {p.relative_to(ROOT).as_posix() for p in (ROOT / "keras_augment").rglob("*.py")}
    assert {name for name in packed if ".dist-info" not in name} - sources == {
        *(f"keras_augment/native/built/{name}.so" for name in ("plain", "avx2", "avx512")),
        "keras_augment/py.typed",
        "_keras_augment_launcher.py",
    }
    assert sources <= packed
    summary, warned = install_and_run(tmp_path, [wheel], "missing")
    assert "native" in summary and not warned


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_the_source_archive_with_clang(project, tmp_path):
    call(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, project)
    summary, warned = install_and_run(tmp_path, list(tmp_path.glob("*.tar.gz")), "clang")
    assert "native" in summary and not warned


def test_a_git_url_without_a_compiler(project, tmp_path):
    summary, (warning,) = install_and_run(tmp_path, [f"git+{project.as_uri()}"], "missing")
    assert "XLA" in summary and "Install a C compiler" in warning


def test_without_tensorflow(project, tmp_path):
    packages = [f"{project}/no-tensorflow[jax]"]
    summary, warned = install_and_run(
        tmp_path, packages, "gcc", WITHOUT_TENSORFLOW, KERAS_BACKEND="jax"
    )
    assert "native" in summary and not warned


@pytest.mark.parametrize(
    ("platform", "library", "magic", "variable"),
    [
        ("linux-aarch64", "plain.so", b"\x7fELF", "KERAS_AUGMENT_ARM_PYTHON"),
        ("macosx-12.0-arm64", "plain.so", b"\xcf\xfa\xed\xfe", ""),
        ("win-amd64", "avx2.dll", b"MZ", "KERAS_AUGMENT_WINDOWS_PYTHON"),
    ],
    ids=["arm", "macos", "windows"],
)
def test_another_platforms_kernel_builds_and_gives_our_bits(
    project, tmp_path, platform, library, magic, variable
):
    wheel = zipfile.ZipFile(cross_built(project, platform))
    built = Path(wheel.extract(f"keras_augment/native/built/{library}", tmp_path))
    assert built.read_bytes().startswith(magic) and b"ka_draw_and_run" in built.read_bytes()
    if not (emulated := shlex.split(os.environ.get(variable, ""))):
        pytest.skip("it builds, but there is no Python to run it")
    fuzz = ROOT / "tests/native/fuzz.py"
    right = json.loads(call(sys.executable, fuzz, kernel.builds()[-1], 3000))
    assert json.loads(call(*emulated, fuzz, built, 3000, input="")) == right
