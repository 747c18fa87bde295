"""Builds the C extension; everything else is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

RUNTIME = Path("src/ndflow/runtime")
# Without the last flag, products and sums would be fused on Arm, and so round differently from kernels.
GCC_FLAGS = ["-O3", "-std=gnu11", "-fvisibility=hidden", "-fno-trapping-math", "-ffp-contract=off"]
MSVC_FLAGS = ["/O2", "/std:c11", "/experimental:c11atomics"]


class BuildWithFlags(build_ext):
    def build_extension(self, extension):
        extension.extra_compile_args = MSVC_FLAGS if self.compiler.compiler_type == "msvc" else GCC_FLAGS
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": BuildWithFlags},
    ext_modules=[
        Extension(
            "ndflow.runtime._native",
            sources=sorted(path.as_posix() for path in RUNTIME.glob("*.c")),
            depends=sorted(path.as_posix() for path in RUNTIME.glob("*.h")),
            include_dirs=[numpy.get_include()],
        )
    ],
)
