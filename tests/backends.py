"""Every way to run the kernels, as pytest parameters."""

import ctypes
import subprocess
import tempfile
from functools import cache
from importlib import resources
from pathlib import Path

import pytest
import torch

from openvoxel.raster import cuda
from openvoxel.raster.compiled import CompiledBackend
from openvoxel.raster.cpu import CpuLaunch, instruction_sets
from openvoxel.raster.gaussian_compiled import CompiledGaussians
from openvoxel.raster.gaussian_reference import ReferenceGaussians
from openvoxel.raster.gaussians import GaussianRasterizer
from openvoxel.raster.rasterizer import Rasterizer, launch_for
from openvoxel.raster.reference import ReferenceBackend

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
COMPILED = [*instruction_sets(), "cuda_on_host", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
ALL = ["reference", *COMPILED]
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]


@cache
def cuda_source_built_for_the_host():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernels.so"
        source = Path(__file__).with_name("cuda_on_host.cpp")
        include = f"-I{resources.files('openvoxel.kernels')}"
        subprocess.run(
            ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", include, source, "-o", library], check=True
        )
        return ctypes.CDLL(str(library))


def launch_on_host(kernel, job):
    run = getattr(cuda_source_built_for_the_host(), f"launch_{kernel}")
    run(ctypes.byref(job), *cuda.grid_for(job), cuda.BLOCK_WIDTH, cuda.BLOCK_HEIGHT)


def host_launch(backend):
    return launch_on_host if backend == "cuda_on_host" else CpuLaunch(backend)


def backend_of(model, backend, finished=False):
    if backend == "reference":
        return ReferenceBackend(model)
    return CompiledBackend(*placed(model, backend), finished=finished)


def placed(model, backend):
    """The model on the device of a compiled back end, and what launches its kernels."""
    if backend == "cuda":
        return model.to("cuda"), launch_for(torch.device("cuda"))
    return model, host_launch(backend)


def rasterizer(model, backend):
    return Rasterizer(
        model.to("cuda" if backend == "cuda" else "cpu"), backend_of(model, backend, finished=True)
    )


def gaussian_rasterizer(gaussians, backend, near=0.05):
    if backend == "cuda":
        return GaussianRasterizer(gaussians, "cuda", near=near)
    if backend == "reference":
        return GaussianRasterizer(gaussians, backend=ReferenceGaussians(gaussians, near))
    compiled = CompiledGaussians(gaussians, near, torch.device("cpu"), host_launch(backend))
    return GaussianRasterizer(gaussians, backend=compiled)
