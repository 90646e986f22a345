"""Voxels as points: coloured, labelled, or as Gaussian splats."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from openvoxel.errors import SceneError
from openvoxel.export import labelled_ply
from openvoxel.export.palette import id_colours, id_hex
from openvoxel.export.placement import Placement
from openvoxel.export.ply import Column, coloured_points, ply_bytes
from openvoxel.export.selection import Selection
from openvoxel.messages import Message
from openvoxel.semantics.labels import Labels
from openvoxel.splats import Gaussians

SPLAT_HARMONICS = 15  # readers of PLY insist on degree 3
SPLAT_WIDTH = 0.5  # a standard deviation, in voxels. Neighbours then leave no gap
FAINTEST = 1 / 255  # that a splat renderer draws


def points_ply(selection: Selection, placement: Placement) -> bytes:
    points, colours = selection.points()
    return ply_bytes(coloured_points(placement.points(points), colours))


def labelled_files(
    path: Path, selection: Selection, placement: Placement, labels: Labels | None
) -> dict[Path, bytes]:
    """The cloud and its legend. ``labels`` are those of the voxels that were not removed."""
    state, rows = selection.state, selection.point_rows
    columns: list[Column] = []
    legend: dict[str, object] = {}
    if labels:
        labels = labels.only(state.kept.cumsum()[rows] - 1)
        colours = labelled_ply.label_colours(labels)
        columns += labelled_ply.label_columns(labels)
        legend["classes"] = labelled_ply.legend(labels)
    if state.has("caption") or not labels:
        objects, finest = state.groups.voxel_ids[rows], state.groups.finest_ids[rows]
        colours = id_colours(objects)
        columns += [("int", "object_id", objects), ("int", "part_id", finest * (finest != objects))]
        present = np.union1d(objects, finest)
        legend["objects"] = [
            {"id": entry.id, "parent": entry.parent, "caption": entry.caption, "colour": id_hex(entry.id)}
            for entry in state.scene_map.objects
            if entry.id in present
        ]
    points = placement.points(selection.points()[0])
    return {
        path: ply_bytes([*coloured_points(points, colours), *columns]),
        labelled_ply.legend_path(path): json.dumps(legend, indent=2, ensure_ascii=False).encode(),
    }


def round_gaussians(selection: Selection, placement: Placement, suffix: str) -> Gaussians:
    """A round Gaussian for each voxel, with the voxel's harmonics, for a file with this suffix."""
    opacities = selection.model.opacities()
    visible = opacities >= min(FAINTEST, float(opacities.max()))
    model = selection.model.select(visible)
    centers, sizes = model.world_centers() - placement.origin, model.world_sizes()
    if np.abs(centers.astype(np.float32) - centers).max() > sizes.min() / 2:
        raise SceneError(
            "the scene lies too far out for a splat file's 32-bit coordinates.",
            Message(
                "Pass {option:centre=True}, or move the capture's poses near the origin and build again."
            ),
        )
    in_use = model.shs[:, : (model.space.sh_degree + 1) ** 2 - 1]
    lacking = SPLAT_HARMONICS - in_use.shape[1] if suffix.lower() == ".ply" else 0
    gaussians = Gaussians(
        centers,
        np.log(SPLAT_WIDTH * sizes)[:, None].repeat(3, axis=1),
        np.tile(np.array([1, 0, 0, 0], np.float32), (len(model), 1)),
        opacities[visible].logit(FAINTEST).numpy(),
        model.sh0.numpy(),
        torch.nn.functional.pad(in_use, (0, 0, 0, lacking)).numpy(),
    )
    # The origin was taken off above, while the centres were still doubles.
    return gaussians.transformed(replace(placement, origin=np.zeros(3)).matrix)
