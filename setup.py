"""Builds the native kernel. If that fails, the package installs without it.

The kernel is a plain library for ctypes. It needs no Python.h, so a wheel fits any Python. To
build for another platform, name its compiler in CC, and the platform in _PYTHON_HOST_PLATFORM.
With KERAS_AUGMENT_REQUIRE_KERNEL=1, as for the wheels of a release, a failure ends the build.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCES = Path("keras_augment/native/c")
FLAGS = [
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-O3",
    "-g0",  # Zig adds debugging information unless it is told not to
    "-fopenmp-simd",  # the pragmas alone, with no OpenMP runtime
    "-fvisibility=hidden",
    # These two let loops with comparisons and floor be vectorized. They change no result.
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",  # so that every processor rounds as the Python definition does
]
# On x86-64 the whole kernel is built once for each width of vectors, and `native/kernel.py` loads
# the widest that the processor has. The compilers' own `target_clones` works only with glibc, and
# clang's links only within a file.
BUILDS = {
    "plain": [],
    "avx2": ["-mavx2"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
# A "universal" Python on macOS is for two processors, but the compiler builds for this one.
PLATFORM = sysconfig.get_platform().replace("universal2", platform.machine())


def compiler() -> list[str]:
    if sys.platform == "win32" and "CC" not in os.environ:
        # Microsoft's compiler lacks the vector types that the kernel uses. Zig's is clang, and pip
        # fetches it for the build. Without a target, it would tune for this one processor.
        processor = "aarch64" if PLATFORM.endswith("arm64") else "x86_64"
        return [sys.executable, "-m", "ziglang", "cc", "-target", f"{processor}-windows-gnu"]
    command = f"{os.environ.get('CC', 'cc')} {os.environ.get('CFLAGS', '')}"
    return shlex.split(command.replace(os.sep, "/"))  # which would drop Windows's backslashes


class BuildKernel(build_ext):
    """Compiles each build with one command, and without the flags and the suffix of this Python."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = True

    def get_ext_filename(self, fullname: str) -> str:
        suffix = ".dll" if PLATFORM.startswith("win") else ".so"
        return os.path.join(*fullname.split(".")) + suffix

    def build_extension(self, ext: Extension) -> None:
        # Some linkers leave further files beside their result, which do not belong in a wheel.
        target = Path(self.get_ext_fullpath(ext.name))
        linked = Path(self.build_temp, target.name)
        for folder in (target.parent, linked.parent):
            folder.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # or a failed build would install an earlier one
        flags = [*FLAGS, *ext.extra_compile_args]
        try:
            subprocess.run([*compiler(), *flags, *ext.sources, "-lm", "-o", linked], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(error) from None
        linked.replace(target)


class WheelForAnyPython(bdist_wheel):
    """A wheel that is tied to its platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2].replace("universal2", platform.machine())


def main(**metadata: Any) -> None:
    builds = [
        Extension(
            f"keras_augment.native.built.{name}",
            sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
            extra_compile_args=flags,
            optional=os.environ.get("KERAS_AUGMENT_REQUIRE_KERNEL") != "1",
        )
        for name, flags in BUILDS.items()
        if name == "plain" or PLATFORM.endswith(("x86_64", "amd64"))
    ]
    commands = {"build_ext": BuildKernel, "bdist_wheel": WheelForAnyPython}
    setup(ext_modules=builds, cmdclass=commands, **metadata)


if __name__ == "__main__":
    main()
