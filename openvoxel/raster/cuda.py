"""Compiles the kernels with NVRTC and launches them on torch's current CUDA stream."""

from __future__ import annotations

import ctypes
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module, resources
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from openvoxel.atomic import write_atomically
from openvoxel.errors import DeviceError, SetupError
from openvoxel.messages import Message
from openvoxel.models.loading import cache_file
from openvoxel.raster.jobs import Job, RowJob

# A warp covers 8x4 pixels, whose rays take nearly the same way through the octree.
BLOCK_WIDTH, BLOCK_HEIGHT = 8, 16
PLAIN_ATOMICS = "OV_PLAIN_ATOMICS"  # a macro by which each thread adds for itself, to time against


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


def _sources() -> dict[bytes, bytes]:
    files = sorted(resources.files("openvoxel.kernels").iterdir(), key=lambda file: file.name)
    return {file.name.encode(): file.read_bytes() for file in files if file.name.endswith((".h", ".cu"))}


def kernel_names() -> set[str]:
    return set(re.findall(r"__global__ void (\w+)", _sources()[b"device.cu"].decode()))


@cache
def compile_kernels(capability: int, macros: tuple[str, ...] = ()) -> Compiled:
    """For a compute capability such as 80. Needs neither a GPU nor the CUDA toolkit."""
    nvrtc, headers = _bindings("nvrtc"), _sources()
    source = headers.pop(b"device.cu")
    program = _checked(
        nvrtc.nvrtcCreateProgram(source, b"device.cu", len(headers), list(headers.values()), list(headers))
    )
    try:
        options = [f"--gpu-architecture=sm_{capability}".encode(), b"--std=c++17", b"--ptxas-options=-v"]
        options += [f"--define-macro={macro}".encode() for macro in macros]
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


def cached_cubin(capability: int, macros: tuple[str, ...] = ()) -> bytes:
    """The compiled kernels, which are kept on disk for these sources and this compiler."""
    variant = _sources(), _bindings("nvrtc").nvrtcVersion()[1:], capability, macros
    path = cache_file(Path(__file__), variant, ".cubin")
    # Without its file, or a folder to write it to, the work is only done again.
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():  # the driver would trust a damaged one
            return stored[32:]
    cubin = compile_kernels(capability, macros).cubin
    with suppress(OSError):
        write_atomically(path, hashlib.sha256(cubin).digest() + cubin)
    return cubin


@cache
def _loaded_module(device_index: int, macros: tuple[str, ...]) -> Any:
    """Must be called with that device current."""
    major, minor = torch.cuda.get_device_capability(device_index)
    return _checked(_bindings("driver").cuModuleLoadData(cached_cubin(10 * major + minor, macros)))


def grid_for(job: Job) -> tuple[int, int]:
    if isinstance(job, RowJob):
        return max(1, -(-job.count // (BLOCK_WIDTH * BLOCK_HEIGHT))), 1
    return -(-job.camera.width // BLOCK_WIDTH), -(-job.camera.height // BLOCK_HEIGHT)


class CudaLaunch:
    def __init__(self, device: torch.device, macros: tuple[str, ...] = ()) -> None:
        self._macros = macros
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
            module = _loaded_module(self._index, self._macros)
            function = _checked(driver.cuModuleGetFunction(module, kernel.encode()))
            grid, block = (*grid_for(job), 1), (BLOCK_WIDTH, BLOCK_HEIGHT, 1)
            _checked(
                driver.cuLaunchKernel(function, *grid, *block, 0, stream, ctypes.addressof(arguments), 0)
            )
        finally:
            driver.cuCtxPopCurrent()
