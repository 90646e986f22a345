"""What the benchmarks share."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median
from typing import TypeVar

import torch

from openvoxel.models.loading import choose_device, describe_machine

Case = TypeVar("Case")


def machine() -> str:
    return describe_machine(choose_device("auto"))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measured(name: str, command: Sequence[object]) -> float:
    """Runs a program, prints its time and peak memory, and returns the seconds."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
    taken, peak = time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if status:
        raise SystemExit(f"{name} failed")
    print(f"{name}: {taken:.0f} s, at most {peak / 1e9:.1f} GB", flush=True)
    return taken


def median_milliseconds(
    rivals: Mapping[str, Callable[[Case], object]], cases: Sequence[Case], rounds: int = 5
) -> dict[str, float]:
    """The rivals take turns, so that a busy moment hurts them alike. A first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            times[name] += [seconds(partial(work, case)) for case in cases]
    return {name: 1000 * median(taken[len(cases) :]) for name, taken in times.items()}
