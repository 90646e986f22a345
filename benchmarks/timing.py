"""Timing for the speed benchmarks: measurements, their baselines and their targets."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TypeVar

import torch

from openvoxel.models.loading import choose_device, describe_machine

Case = TypeVar("Case")


@dataclass(frozen=True)
class Figure:
    """A measurement beside its baseline from the same run."""

    work: str
    value: float
    unit: str
    baseline: str = ""
    baseline_value: float = 1.0
    at_most: float | None = None  # the target: for the ratio or, without a baseline, for the value

    @property
    def is_missed(self) -> bool:
        return self.at_most is not None and not self.value / self.baseline_value <= self.at_most

    def __str__(self) -> str:
        ratio = self.value / self.baseline_value
        beside = f"{ratio:.3g} of {self.baseline} ({self.baseline_value:.4g})" if self.baseline else ""
        target = (
            ""
            if self.at_most is None
            else f"at most {self.at_most:.3g}: {'MISSED' if self.is_missed else 'met'}"
        )
        return f"{self.work:42}{self.value:8.4g} {self.unit:3}{beside:64}{target}".rstrip()


def relative_error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """NaN, which meets no target, if both are zero throughout."""
    return float((got.cpu() - wanted.cpu()).double().norm() / wanted.cpu().double().norm())


def exit_if_missed(figures: Iterable[Figure]) -> None:
    """Ends the program with status 1 if any figure misses its target."""
    if missed := [figure.work for figure in figures if figure.is_missed]:
        raise SystemExit(f"Missed: {'; '.join(missed)}.")


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float


def machine() -> str:
    return describe_machine(choose_device("auto"))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measured(name: str, command: Sequence[object]) -> Cost:
    """Runs a program. Its output, its time and its peak memory go to standard error."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), stdout=sys.stderr).pid, 0)
    taken, peak = time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if status:
        raise SystemExit(f"{name} failed")
    cost = f"{taken:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU s, at most {peak / 1e9:.1f} GB"
    print(f"{name}: {cost}", file=sys.stderr, flush=True)
    return Cost(taken, peak / 1e9)


def median_milliseconds(
    rivals: Mapping[str, Callable[[Case], object]], cases: Sequence[Case], rounds: int = 5
) -> dict[str, float]:
    """The rivals take turns, so that a busy moment hurts them alike. A first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            times[name] += [seconds(partial(work, case)) for case in cases]
    return {name: 1000 * median(taken[len(cases) :]) for name, taken in times.items()}
