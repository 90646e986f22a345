"""Labelled points as a binary PLY, coloured by class, with a legend beside it."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from openvoxel.export.destination import check_free, check_suffix, write_all
from openvoxel.export.palette import as_hex, distinct_colours
from openvoxel.export.ply import Column, coloured_points, ply_bytes
from openvoxel.semantics.labels import Labels

MARK = "OpenVoxel labels"
UNLABELLED = np.zeros(3, np.uint8)


def label_colours(labels: Labels) -> np.ndarray:
    return np.vstack([distinct_colours(len(labels.classes)), UNLABELLED])[labels.labels]


def label_columns(labels: Labels) -> list[Column]:
    return [("int", "label", labels.labels), ("float", "uncertainty", labels.uncertainty)]


def legend(labels: Labels) -> list[dict[str, object]]:
    counts = np.bincount(labels.labels[labels.labels >= 0], minlength=len(labels.classes))
    return [
        {"label": index, "class": name, "colour": as_hex(colour), "points": int(counts[index])}
        for index, (name, colour) in enumerate(
            zip(labels.classes, distinct_colours(len(counts)), strict=True)
        )
    ]


def legend_path(path: Path) -> Path:
    return path.with_suffix(".legend.json")


def check_destination(path: Path, *, force: bool) -> None:
    check_suffix(path, (".ply",))
    check_free([path, legend_path(path)], path, f"comment {MARK}".encode(), force=force)


def write_labelled_ply(path: Path, labels: Labels, faces: np.ndarray | None = None) -> None:
    columns = [*coloured_points(labels.points, label_colours(labels)), *label_columns(labels)]
    names = json.dumps(legend(labels), indent=2, ensure_ascii=False).encode()
    write_all({path: ply_bytes(columns, faces, MARK), legend_path(path): names})
