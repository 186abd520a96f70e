"""Builds the native kernel. If that fails, the package installs without it."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("keras_augment/native/c")
FLAGS = [
    "-std=gnu11",
    "-O3",
    "-g0",  # undoes the -g among Python's flags, which slows the build
    "-fopenmp-simd",  # the pragmas alone, with no OpenMP runtime
    "-fvisibility=hidden",
    "-fstrict-overflow",  # undoes the -fwrapv among Python's flags, which stops loops vectorizing
    # These two let loops with comparisons and floor be vectorized. They change no result.
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",  # so that every processor rounds as the Python definition does
]

if __name__ == "__main__":
    kernel = Extension(
        "keras_augment.native._kernel",  # a plain library for ctypes, which needs no Python.h
        sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
        depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
        libraries=["m", "dl"],
        extra_compile_args=FLAGS,
        optional=True,
    )
    setup(ext_modules=[kernel])
