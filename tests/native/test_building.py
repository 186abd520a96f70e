"""The kernel builds cleanly, survives a fuzz, and installs with and without a compiler."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import setup
from tests.helpers import ROOT, python

SOURCES = sorted((ROOT / setup.SOURCES).glob("*.c"))
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def build(path, *flags):
    call(
        "gcc",
        "-shared",
        "-fPIC",
        *setup.FLAGS,
        *STRICT,
        *flags,
        *SOURCES,
        "-lm",
        "-ldl",
        "-o",
        path,
    )
    return path


def fuzz(library, cases, **variables):
    return json.loads(python(ROOT / "tests/native/fuzz.py", library, cases, **variables))


def installed():
    return importlib.util.find_spec("keras_augment.native._kernel").origin


@pytest.mark.long
def test_it_compiles_without_warnings_and_all_instruction_sets_give_the_same_bits(tmp_path):
    plain = build(tmp_path / "plain.so", "-DONE_INSTRUCTION_SET")
    assert fuzz(installed(), 1500) == fuzz(plain, 1500)


@pytest.mark.long
def test_the_build_for_all_instruction_sets_has_no_warning_either(tmp_path):
    assert build(tmp_path / "widest.so").exists()  # a warning is an error there


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it preloads the sanitizer as Linux does")
def test_a_fuzz_under_the_sanitizers_gives_the_bits_of_the_installed_kernel(tmp_path):
    library = build(tmp_path / "checked.so", "-DONE_INSTRUCTION_SET", "-O1", "-g", *SANITIZERS)
    runtime = call("gcc", "-print-file-name=libasan.so").strip()
    counts = fuzz(library, 6000, LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0")
    assert counts["done"] > 4000 and counts["refused"] > 200 and counts["formulas"] == 6000
    assert counts["untried"] == []
    assert counts == fuzz(installed(), 6000)  # which has wider vectors, and is optimized further


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A repository with this tree's files, none of them built."""
    folder = tmp_path_factory.mktemp("project")
    built = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "keras_augment", folder / "keras_augment", ignore=built)
    for path in filter(os.path.isfile, ROOT.glob("[!.]*")):
        shutil.copy(path, folder)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
        call("git", *command, cwd=folder)
    return folder


USE = """
import json, sys, warnings
sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in repr(f).lower()]
import numpy as np, keras_augment as ka
flip, images = ka.Pipeline([ka.RandomFlip(p=1)]), np.uint8([[[1], [2]]])
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    values = [np.asarray(flip(images)).ravel().tolist() for _ in range(2)]
    flip.summary(print_fn=values.append)
warned = [str(each.message) for each in caught if "kernel" in str(each.message)]
print(json.dumps([ka.__file__, values, warned]))
"""


def install_and_use(package, folder, environment):
    """Returns the words of a pipeline's summary, and the warnings about the kernel."""
    offline, site = (
        ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"),
        folder / "site",
    )
    call(
        sys.executable, "-m", "pip", "install", *offline, "--target", site, package, env=environment
    )
    printed = python(
        "-c", USE, cwd=folder, PYTHONPATH=str(site), KERAS_BACKEND="jax", tensorflow=False
    )
    file, (first, second, summary), warned = json.loads(printed.splitlines()[-1])
    assert file.startswith(str(site)) and first == second == [2, 1]
    return summary.split(), warned


@pytest.mark.long
def test_installing_a_wheel_that_was_built_from_the_sdist(project, tmp_path):
    environment = os.environ | {"CPPFLAGS": "-DONE_INSTRUCTION_SET"}  # which builds sooner
    tree = shutil.copytree(project, tmp_path / "tree")
    call(sys.executable, "-m", "build", "--no-isolation", tree, env=environment)
    (wheel,) = tree.glob("dist/*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    sources = {p.relative_to(ROOT).as_posix() for p in (ROOT / "keras_augment").rglob("*.py")}
    assert {name for name in packed if not name.endswith(".so")} == sources | {
        "keras_augment/py.typed",
        "_keras_augment_launcher.py",
    }
    summary, warned = install_and_use(wheel, tmp_path, environment)
    assert "native" in summary and not warned


@pytest.mark.long
def test_installing_from_git_without_a_compiler(project, tmp_path):
    environment = os.environ | {"CC": str(tmp_path / "missing")}
    summary, (warning,) = install_and_use(f"git+{project.as_uri()}", tmp_path, environment)
    assert "XLA" in summary and "Install a C compiler" in warning
