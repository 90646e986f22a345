"""Labelled points as a binary PLY, coloured by class, with a legend beside it."""

from __future__ import annotations

import colorsys
import json
from pathlib import Path

import numpy as np

from openvoxel.export.destination import check_free, write_all
from openvoxel.semantics.labels import Labels

MARK = b"comment OpenVoxel labels"
UNLABELLED = (0, 0, 0)
FLOAT_ERROR = 1e-5  # of the points' extent. Far from the origin, they are written as doubles
_TYPES = {"float": "<f4", "double": "<f8", "uchar": "u1", "int": "<i4"}


def class_colours(count: int) -> np.ndarray:
    """[count, 3] uint8. Each hue is a golden angle from the one before."""
    shades = [(0.75, 0.95), (0.55, 0.7), (0.95, 0.8)]
    colours = [colorsys.hsv_to_rgb((0.58 + 0.382 * index) % 1, *shades[index % 3]) for index in range(count)]
    return (255 * np.array(colours)).round().astype(np.uint8)


def legend(labels: Labels) -> list[dict[str, object]]:
    counts = np.bincount(labels.labels[labels.labels >= 0], minlength=len(labels.classes))
    return [
        {"label": index, "class": name, "colour": f"#{colour.tobytes().hex()}", "points": int(counts[index])}
        for index, (name, colour) in enumerate(zip(labels.classes, class_colours(len(counts)), strict=True))
    ]


def legend_path(path: Path) -> Path:
    return path.with_suffix(".legend.json")


def check_destination(path: Path, *, force: bool) -> None:
    check_free([path, legend_path(path)], path, MARK, force=force)


def write_labelled_ply(path: Path, labels: Labels, faces: np.ndarray | None = None) -> None:
    finite = labels.points[np.isfinite(labels.points).all(axis=1)]
    fits = np.abs(finite.astype(np.float32) - finite).max() <= FLOAT_ERROR * np.ptp(finite, axis=0).max()
    colours = np.vstack([class_colours(len(labels.classes)), UNLABELLED])[labels.labels]
    columns = [
        *(("float" if fits else "double", *column) for column in zip("xyz", labels.points.T, strict=True)),
        *(("uchar", *column) for column in zip(("red", "green", "blue"), colours.T, strict=True)),
        ("int", "label", labels.labels),
        ("float", "uncertainty", labels.uncertainty),
    ]
    layout = np.dtype([(name, _TYPES[kind]) for kind, name, _ in columns])
    header = ["ply", "format binary_little_endian 1.0", MARK.decode(), f"element vertex {len(colours)}"]
    header += [f"property {kind} {name}" for kind, name, _ in columns]
    body = np.rec.fromarrays([values for _, _, values in columns], dtype=layout).tobytes()
    if faces is not None and len(faces):
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += np.rec.fromarrays([np.full(len(faces), 3), faces], dtype=np.dtype("u1, (3,)<i4")).tobytes()
    content = "\n".join([*header, "end_header", ""]).encode() + body
    write_all(
        {path: content, legend_path(path): json.dumps(legend(labels), indent=2, ensure_ascii=False).encode()}
    )
