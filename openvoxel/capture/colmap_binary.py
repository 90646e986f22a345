"""Checks that COLMAP's binary files are whole. pycolmap reads on past a cut one until memory runs out."""

from __future__ import annotations

import struct
from collections.abc import Callable
from pathlib import Path

from openvoxel.geometry.colmap_library import pycolmap

POSE = 56


def check_whole(folder: Path) -> None:
    """Raises ValueError. Each file is a count and that many records, whose lengths alone are read here."""
    for name, end_of in _RECORDS.items():
        if not (file := folder / f"{name}.bin").exists():
            continue
        data, end = file.read_bytes(), 8
        try:
            for _ in range(_number("Q", data, 0)):
                end = end_of(data, end)
        except (struct.error, ValueError, OverflowError) as error:
            raise ValueError(f"{file.name} is cut off or damaged") from error
        if end > len(data):
            raise ValueError(f"{file.name} is cut off or damaged")


def _number(kind: str, data: bytes, at: int) -> int:
    return int(struct.unpack_from(f"<{kind}", data, at)[0])


def _camera(data: bytes, at: int) -> int:
    library = pycolmap()
    model = library.CameraModelId(_number("i", data, at + 4))
    return at + 24 + 8 * len(library.Camera.create_from_model_id(1, model, 1.0, 1, 1).params)


def _image(data: bytes, at: int) -> int:
    after_name = data.index(b"\0", at + 8 + POSE) + 1
    return after_name + 8 + 24 * _number("Q", data, after_name)


def _point(data: bytes, at: int) -> int:
    return at + 51 + 8 * _number("Q", data, at + 43)


def _rig(data: bytes, at: int) -> int:
    sensors = _number("I", data, at + 4)
    at += 8 + 8 * (sensors > 0)
    for _ in range(sensors - 1):
        at += 9 + POSE * _number("?", data, at + 8)
    return at


def _frame(data: bytes, at: int) -> int:
    return at + 12 + POSE + 16 * _number("I", data, at + 8 + POSE)


_RECORDS: dict[str, Callable[[bytes, int], int]] = {
    "cameras": _camera,
    "images": _image,
    "points3D": _point,
    "rigs": _rig,
    "frames": _frame,
}
