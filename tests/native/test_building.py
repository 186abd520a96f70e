"""The kernel builds cleanly with gcc and clang, survives a fuzz, and every build agrees."""

import functools
import json
import shutil
import sys

import pytest

import setup
from keras_augment.native import kernel
from tests.helpers import ROOT, call, python

SOURCES = sorted((ROOT / setup.SOURCES).glob("*.c"))
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CASES = 1500


def build(compiler, path, *flags):
    call(compiler, *setup.FLAGS, *STRICT, *flags, *SOURCES, "-lm", "-o", path)
    return path


@functools.cache
def fuzz(library, cases, **variables):
    return json.loads(python(ROOT / "tests/native/fuzz.py", library, cases, **variables))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads what Linux says of the processor")
def test_the_widest_build_that_the_processor_can_run_is_loaded():
    with open("/proc/cpuinfo") as described:
        has = set(described.read().split())
    right = [name for name, flags in setup.BUILDS.items() if {f[2:] for f in flags} <= has]
    assert [path.stem for path in kernel.builds()] == right
    assert kernel.load()._name == str(kernel.builds()[-1])


@pytest.mark.slow
def test_each_installed_build_gives_the_same_bits():
    plain, *wider = (fuzz(path, CASES) for path in kernel.builds())
    assert plain["done"] > CASES / 2 and wider == [plain] * len(wider)


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler",
    ["clang", *(pytest.param(name, marks=pytest.mark.long) for name in ("clang-16", "gcc"))],
)
def test_a_compilers_build_has_no_warning_and_gives_the_same_bits(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    widest = kernel.builds()[-1]
    library = build(compiler, tmp_path / "kernel.so", *setup.BUILDS[widest.stem])
    assert fuzz(library, CASES) == fuzz(widest, CASES)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it preloads the sanitizer as Linux does")
def test_a_fuzz_under_the_sanitizers_gives_the_bits_of_the_installed_kernel(tmp_path):
    library = build("gcc", tmp_path / "checked.so", "-O1", "-g", *SANITIZERS)
    runtime = call("gcc", "-print-file-name=libasan.so").strip()
    counts = fuzz(library, 6000, LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0")
    assert counts["done"] > 4000 and counts["refused"] > 200 and counts["formulas"] == 6000
    assert counts["untried"] == []
    assert counts == fuzz(kernel.builds()[-1], 6000)  # which has wider vectors, and is optimized
