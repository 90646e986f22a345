"""Builds the CPU kernels, once for each instruction set. The rest is in pyproject.toml."""

import platform
import sys
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension, build_ext
from setuptools import setup


def kernels(instruction_set: str, flags: list[str]) -> Pybind11Extension:
    name = f"_cpu_{instruction_set}"
    optimise = [] if sys.platform == "win32" else ["-O3", "-fno-math-errno", "-pthread"]
    return Pybind11Extension(
        f"openvoxel.raster.{name}",
        ["cuda/host/module.cpp"],
        include_dirs=["cuda/kernels"],
        depends=sorted(path.as_posix() for path in Path("cuda").glob("*/*.h")),
        define_macros=[("OV_MODULE", name)],
        extra_compile_args=optimise + flags,
        cxx_std=17,
    )


extensions = [kernels("baseline", [])]
if platform.machine() == "x86_64":
    extensions.append(kernels("avx2", ["-mavx2", "-mfma"]))

setup(ext_modules=extensions, cmdclass={"build_ext": build_ext})
