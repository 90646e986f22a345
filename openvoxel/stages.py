"""What a stage is handed besides its inputs: somewhere to report progress, and to keep checkpoints."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

Item = TypeVar("Item")


class Progress:
    """Hears how the work goes. This base class keeps quiet."""

    def update(self, task: str, done: int, total: int) -> None:
        """``done`` of the ``total`` steps of ``task`` are finished."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def track(self, task: str, items: Sequence[Item]) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.update(task, done, len(items))
            yield item
        self.update(task, len(items), len(items))

    def batches(self, task: str, items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
        for start in range(0, len(items), size):
            self.update(task, start, len(items))
            yield items[start : start + size]
        self.update(task, len(items), len(items))


class Checkpoints(Protocol):
    """Keeps partial results from one attempt at a stage to the next with the same inputs."""

    def load(self, name: str) -> dict[str, np.ndarray] | None: ...

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None: ...


def digest(pixels: np.ndarray, *options: object) -> str:
    """A name for what is made of these pixels."""
    return hashlib.sha256(pixels.tobytes() + repr((pixels.shape, options)).encode()).hexdigest()[:32]


def save_value(
    checkpoints: Checkpoints, name: str, value: object, arrays: dict[str, np.ndarray] | None = None
) -> None:
    checkpoints.save(name, {"json": np.frombuffer(to_json(value), np.uint8)} | (arrays or {}))


def load_value(checkpoints: Checkpoints, name: str, kind: type[Item]) -> Item | None:
    saved = checkpoints.load(name)
    return None if saved is None else TypeAdapter(kind).validate_json(saved["json"].tobytes())


class MemoryCheckpoints:
    """For calling a stage without a scene folder."""

    def __init__(self) -> None:
        self._saved: dict[str, dict[str, np.ndarray]] = {}

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self._saved.get(name)

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self._saved[name] = arrays
