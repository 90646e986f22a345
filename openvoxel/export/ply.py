"""Binary PLY with any columns. trimesh's writer knows neither doubles nor comments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

FLOAT_ERROR = 1e-5  # of the points' extent. Far from the origin, they are written as doubles
_TYPES = {"float": "<f4", "double": "<f8", "uchar": "u1", "int": "<i4"}

Column = tuple[str, str, np.ndarray]  # PLY's type, the name, [P] values


def fits_floats(points: np.ndarray) -> bool:
    finite = points if np.isfinite(points).all() else points[np.isfinite(points).all(axis=1)]
    return bool(np.abs(finite.astype(np.float32) - finite).max() <= FLOAT_ERROR * max(map(np.ptp, finite.T)))


def coloured_points(points: np.ndarray, colours: np.ndarray) -> list[Column]:
    kind = "float" if fits_floats(points) else "double"
    return [
        *((kind, *column) for column in zip("xyz", points.T, strict=True)),
        *(("uchar", *column) for column in zip(("red", "green", "blue"), colours.T, strict=True)),
    ]


def ply_bytes(
    columns: Sequence[Column], faces: np.ndarray | None = None, comment: str | None = None
) -> bytes:
    header = ["ply", "format binary_little_endian 1.0", *([f"comment {comment}"] if comment else [])]
    header += [
        f"element vertex {len(columns[0][2])}",
        *(f"property {kind} {name}" for kind, name, _ in columns),
    ]
    layout = np.dtype([(name, _TYPES[kind]) for kind, name, _ in columns])
    body = [np.rec.fromarrays([values for _, _, values in columns], dtype=layout).data]
    if faces is not None and len(faces):
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += [np.rec.fromarrays([np.full(len(faces), 3), faces], dtype=np.dtype("u1, (3,)<i4")).data]
    return b"".join(["\n".join([*header, "end_header", ""]).encode(), *body])
