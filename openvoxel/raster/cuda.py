"""Compiles the kernels with NVRTC and launches them on torch's current CUDA stream."""

from __future__ import annotations

import ctypes
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module, resources
from types import ModuleType
from typing import Any

import torch

from openvoxel.errors import DeviceError, SetupError
from openvoxel.messages import Message
from openvoxel.raster.jobs import Job, RowJob

# A warp covers 8x4 pixels, whose rays take nearly the same way through the octree.
BLOCK_WIDTH, BLOCK_HEIGHT = 8, 16


def _bindings(name: str) -> ModuleType:
    try:
        return import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise SetupError(
            "the GPU needs the package cuda-bindings.",
            Message(
                "Install the release that matches torch's CUDA version ({cuda}), or pass "
                "{option:device=cpu}.",
                cuda=torch.version.cuda,
            ),
        ) from error


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != 0:
        raise DeviceError(
            f"CUDA reported {status.name}.", Message("Update the GPU driver, or pass {option:device=cpu}.")
        )
    return values[0] if values else None


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    log: str

    def resources(self) -> dict[str, tuple[int, int]]:
        """Each kernel's registers, and the bytes that it spills."""
        pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
        return {
            name: (int(used), int(spilt)) for name, spilt, used in re.findall(pattern, self.log, re.DOTALL)
        }


@cache
def compile_kernels(capability: int) -> Compiled:
    """For a compute capability such as 80. Needs neither a GPU nor the CUDA toolkit."""
    nvrtc = _bindings("nvrtc")
    folder = resources.files("openvoxel.kernels")
    headers = {file.name.encode(): file.read_bytes() for file in folder.iterdir() if file.name.endswith(".h")}
    source = (folder / "device.cu").read_bytes()
    program = _checked(
        nvrtc.nvrtcCreateProgram(source, b"device.cu", len(headers), list(headers.values()), list(headers))
    )
    try:
        options = [f"--gpu-architecture=sm_{capability}".encode(), b"--std=c++17", b"--ptxas-options=-v"]
        status = nvrtc.nvrtcCompileProgram(program, len(options), options)[0]
        log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, log))
        if status != 0:
            raise SetupError(
                f"the kernels did not compile for sm_{capability}.",
                Message(
                    "Install a torch build that supports this GPU, or pass {option:device=cpu}.\n{log}",
                    log=log[:-1].decode(errors="replace"),
                ),
            )
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return Compiled(bytes(cubin), log.decode(errors="replace"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _loaded_module(device_index: int) -> Any:
    """Must be called with that device current."""
    major, minor = torch.cuda.get_device_capability(device_index)
    return _checked(_bindings("driver").cuModuleLoadData(compile_kernels(10 * major + minor).cubin))


def grid_for(job: Job) -> tuple[int, int]:
    if isinstance(job, RowJob):
        return max(1, -(-job.count // (BLOCK_WIDTH * BLOCK_HEIGHT))), 1
    return -(-job.camera.width // BLOCK_WIDTH), -(-job.camera.height // BLOCK_HEIGHT)


class CudaLaunch:
    def __init__(self, device: torch.device) -> None:
        self._index = torch.cuda.current_device() if device.index is None else device.index
        self._driver = driver = _bindings("driver")
        _checked(driver.cuInit(0))
        # The primary context is the one that torch's tensors live in.
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(self._index))))

    def __call__(self, kernel: str, job: Job) -> None:
        driver = self._driver
        stream = driver.CUstream(torch.cuda.current_stream(self._index).cuda_stream)
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(job))
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            function = _checked(driver.cuModuleGetFunction(_loaded_module(self._index), kernel.encode()))
            grid, block = (*grid_for(job), 1), (BLOCK_WIDTH, BLOCK_HEIGHT, 1)
            _checked(
                driver.cuLaunchKernel(function, *grid, *block, 0, stream, ctypes.addressof(arguments), 0)
            )
        finally:
            driver.cuCtxPopCurrent()
