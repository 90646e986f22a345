"""Loads COLMAP's text files, also as people type them. pycolmap takes only COLMAP's own spelling."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

from openvoxel.geometry.colmap_library import pycolmap

POSE_FIELDS = 10  # the last is the photo's name, which may have spaces


def load_text(folder: Path) -> Any:
    """Raises ValueError or OSError."""
    images, names = _paired(_lines(folder / "images.txt"))
    contents = {"cameras": _lines(folder / "cameras.txt"), "images": images, "points3D": []}
    for name in ("points3D", "rigs", "frames"):
        if (file := folder / f"{name}.txt").exists():
            contents[name] = _lines(file)
    model = pycolmap().Reconstruction()
    with tempfile.TemporaryDirectory() as plain:
        for name, lines in contents.items():
            Path(plain, f"{name}.txt").write_text(
                "".join(f"{' '.join(line.split())}\n" for line in lines), "utf-8"
            )
        model.read_text(plain)
    # COLMAP writes a name with spaces into its text files, and reads back only the first word.
    for image_id, name in names.items():
        model.image(image_id).name = name
    return model


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text("utf-8-sig").splitlines()]


def _paired(lines: list[str]) -> tuple[list[str], dict[int, str]]:
    """Each pose with a line of points after it, and the photos' names by id.

    COLMAP takes whatever line follows a pose for its points, so one that is left out costs the next photo.
    """
    paired: list[str] = []
    names = {}
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        fields = line.split()
        if len(fields) % 3 == 0 and re.fullmatch(r"-?\d+", fields[-1]) and paired and not paired[-1]:
            paired[-1] = line
        elif len(fields) >= POSE_FIELDS and fields[0].isdecimal():
            if int(fields[0]) in names:
                raise ValueError(f"images.txt, line {number}: the id {fields[0]} is used twice")
            paired += [line, ""]
            names[int(fields[0])] = line.split(maxsplit=POSE_FIELDS - 1)[-1]
        else:
            raise ValueError(
                f"images.txt, line {number}: it is neither `ID QW QX QY QZ TX TY TZ CAMERA NAME` "
                "nor its points"
            )
    return paired, names
