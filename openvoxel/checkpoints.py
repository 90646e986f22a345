"""Where a stage keeps partial and costly results, without knowing any path."""

from __future__ import annotations

import hashlib
from typing import Protocol, TypeVar

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

Item = TypeVar("Item")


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
        self.saved: dict[str, dict[str, np.ndarray]] = {}

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self.saved.get(name)

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self.saved[name] = arrays
