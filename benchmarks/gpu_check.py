"""Checks a GPU against the CPU, and against the targets for an H100. `make gpu-check` builds and runs it.

python benchmarks/gpu_check.py [--only PART ...] [--small] [--device cpu]

It downloads nothing. Every part is run, and the exit status is 1 if any fails or misses a target.
With --device cpu --small, the check tries its own code on a machine without a GPU.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from timing import Figure

from openvoxel.errors import OpenVoxelError
from openvoxel.models.loading import choose_device, describe_machine

TESTS = Path(__file__).parents[1] / "tests"
KERNEL_TESTS = ("raster_known_answers", "raster_parity", "raster_gradients", "gaussian_raster", "integration")
SANITIZER_TOOLS = ("memcheck", "synccheck")  # racecheck is for shared memory, which no kernel uses


def tests(device: torch.device, small: bool) -> Iterator[Figure]:
    """The kernels against their references in torch, and every stage against the CPU's results."""
    files = [*(TESTS / f"test_{name}.py" for name in (*KERNEL_TESTS, "fitting")), TESTS / "gpu_pipeline.py"]
    status = pytest.main(["-q", "-rf", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu", *map(str, files)])
    yield Figure("pytest's exit status", status, "", at_most=0)


def sanitizer(device: torch.device, small: bool) -> Iterator[Figure]:
    """Every kernel once more, on a small input, under NVIDIA's compute-sanitizer."""
    if not (program := shutil.which("compute-sanitizer")):
        raise FileNotFoundError("compute-sanitizer is not on the PATH. It comes with the CUDA toolkit.")
    command = [sys.executable, __file__, "--only", "kernels", "--small", "--device", str(device)]
    # With torch's cache, a write past a tensor's end would land in memory that counts as allocated.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    for tool in SANITIZER_TOOLS:
        watched = subprocess.run(
            [program, "--tool", tool, "--error-exitcode", "1", *command], env=environment
        )
        yield Figure(f"{tool}'s exit status", abs(watched.returncode), "", at_most=0)


def kernels(device: torch.device, small: bool) -> Iterator[Figure]:
    import gpu_speed

    return gpu_speed.figures(device, gpu_speed.SMALL if small else gpu_speed.FULL)


def room(device: torch.device, small: bool) -> Iterator[Figure]:
    import gpu_room

    return gpu_room.figures(device, gpu_room.SMALL if small else gpu_room.FULL)


PARTS = {part.__name__: part for part in (tests, sanitizer, kernels, room)}


def faults(name: str, device: torch.device, small: bool) -> Iterator[str]:
    """Runs a part, and prints its figures. A crash is a fault too, and does not stop the other parts."""
    print(f"\n== {name}", flush=True)
    try:
        for figure in PARTS[name](device, small):
            print(figure, flush=True)
            if figure.is_missed:
                yield figure.work
    except Exception as error:
        traceback.print_exc()
        yield f"{name} ({error})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=[*PARTS], metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--small", action="store_true", help="tiny inputs and models, and no target for a time"
    )
    arguments = parser.parse_args()
    names = arguments.only or [name for name in PARTS if arguments.device == "cuda" or name != "sanitizer"]
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that the tests leave a GPU alone too
    try:
        device = choose_device(arguments.device)
    except OpenVoxelError as error:
        parser.error(str(error))
    print(describe_machine(device))
    with tempfile.TemporaryDirectory() as caches:
        # What is cached for the random models should not outlive them. The hub reads these when imported.
        os.environ.update(HF_HUB_OFFLINE="1", HF_ASSETS_CACHE=caches, XDG_STATE_HOME=caches)
        failed = [fault for name in names for fault in faults(name, device, arguments.small)]
    if failed:
        raise SystemExit(f"\nFailed: {'; '.join(failed)}.")
    print(f"\nPassed on {device}{', at the small size' * arguments.small}: {', '.join(names)}.")


if __name__ == "__main__":
    main()
