"""A yard of boxes, in metres with z up: a floor, two crates and a pebble."""

import numpy as np
import torch
import trimesh

from openvoxel.capture.surfaces import Surface
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.voxelising import voxelised
from openvoxel.semantics.cloud import Cloud
from openvoxel.settings import BuildSettings

CRATE, SMALL_CRATE, PEBBLE = (
    ((0.7, 0.2, 0), (1.3, 0.8, 0.7)),
    ((-1.3, -1, 0), (-0.9, -0.6, 0.4)),
    ((-1, 1, 0), (-0.94, 1.06, 0.1)),
)
QUICK = "--set label.rotations=2 --set label.shifts=1 --set label.views=4"


def floor(low=(-2, -2), high=(2, 2)):
    corners = [(low[0], low[1], 0), (high[0], low[1], 0), (high[0], high[1], 0), (low[0], high[1], 0)]
    return trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)])


def crate(bounds):
    box = trimesh.creation.box(bounds=bounds)
    box.update_faces(box.face_normals[:, 2] > -0.5)  # as in a scan
    return box


def yard(*others, ground=None):
    return trimesh.util.concatenate([ground or floor(), *map(crate, others or (CRATE, SMALL_CRATE, PEBBLE))])


def cloud_of(mesh, size=0.02, up=(0, 0, 1), device="cpu", limit=30_000):
    model = voxelised(Surface(np.array(mesh.vertices), np.array(mesh.faces)), BuildSettings(voxel_size=size))
    return Cloud.of(Rasterizer(model.to(torch.device(device))), [], np.array(up, float), limit)


def within(points, *boxes, slack=0.03):
    return np.any(
        [((points > np.subtract(a, slack)) & (points < np.add(b, slack))).all(axis=1) for a, b in boxes],
        axis=0,
    )
