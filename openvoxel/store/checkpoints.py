"""Arrays as files: a stage's checkpoints, found poses, labels and features."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from openvoxel.atomic import write_atomically

CHECKSUM = "crc32"


class FolderCheckpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def exist(self) -> bool:
        return self._folder.exists()

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """The saved arrays. None also if their file is damaged, so that they are worked out again."""
        path = self._folder / f"{name}.safetensors"
        try:
            return unpack_checked(path.read_bytes()) if path.is_file() else None
        except FileNotFoundError:
            return None

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        write_atomically(self._folder / f"{name}.safetensors", pack_checked(arrays))


def pack_checked(arrays: dict[str, np.ndarray]) -> bytes:
    return pack_arrays(arrays | {CHECKSUM: _checksum(arrays)})


def unpack_checked(content: bytes) -> dict[str, np.ndarray] | None:
    try:
        arrays = safetensors.numpy.load(content)
    except (KeyError, TypeError, safetensors.SafetensorError):
        return None
    # Poses and labels may lack a checksum.
    stored = arrays.pop(CHECKSUM, None)
    return arrays if stored is None or np.array_equal(stored, _checksum(arrays)) else None


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    total = 0
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        total = zlib.crc32(array.tobytes(), zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total))
    return np.array([total], np.int64)


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
