"""A splat, a coloured mesh or a coloured cloud as something that a virtual camera can look at."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree

from openvoxel.capture.frames import evenly_spaced
from openvoxel.capture.surfaces import Surface
from openvoxel.geometry.box import as_point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.points import area_vectors, finite_faces, nearest, on_faces, triangle_areas, unit
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.raster.gaussians import GaussianRasterizer
from openvoxel.raster.triangles import rasterize
from openvoxel.splats.model import Gaussians
from openvoxel.splats.quantising import sh0_of

BACKGROUND = 1.0  # white, as pictures of single things mostly have it
SAMPLES = 40_000
LARGEST = 4000
WIDTHS_A_DETAIL = 2.0  # a Gaussian shows to about its standard deviation on either side
MIN_OPACITY = 0.3  # of a Gaussian that counts as surface
SKY_FROM = 4.0  # in median distances from the middle: what lies farther is a backdrop or a stray
BLOB_NEIGHBOURS = 6
BLOB_SIZE = 0.45  # of the distance to the last of those
STRAY_FROM = 4.0  # times the median of that distance. A stray's blob is no larger


@dataclass(frozen=True, eq=False)
class Samples:
    """Points all over a model's surface."""

    points: np.ndarray  # [P, 3]
    normals: np.ndarray | None  # [P, 3] towards the outside, where the model knows its sides
    detail: float  # the size of its finest detail, in the world
    largest: Gaussians | None = None  # a splat's Gaussians that can block a view on their own

    def with_largest(self, own: Gaussians, origin: np.ndarray) -> Gaussians:
        """These Gaussians and the largest ones, in coordinates from ``origin``."""
        if self.largest is None:
            return own
        others = replace(self.largest, means=self.largest.means - origin, sh_rest=self.largest.sh_rest[:, :0])
        return Gaussians(
            *map(np.concatenate, zip(own.arrays().values(), others.arrays().values(), strict=True))
        )


class Renderer(Protocol):
    @property
    def samples(self) -> Samples: ...

    def render(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """[H, W, 3] float colour in 0..1, and [H, W] float32 depth, 0 for none."""


def renderer_for(model: Gaussians | Surface, device: torch.device) -> Renderer:
    """A surface must have its colours."""
    if isinstance(model, Gaussians):
        drawable = model.select(model.drawable())
        return SplatRenderer(drawable.select(_is_near(drawable.means)), device)
    assert model.appearance is not None
    if len(model.faces):
        return MeshRenderer(model)
    rows = np.flatnonzero(np.isfinite(model.points).all(axis=1))
    rows = rows[_is_near(model.points[rows])]
    gaussians, origin = centred_blobs(model.points[rows], model.appearance.colours[rows])
    return SplatRenderer(gaussians, device, origin)


def centred_blobs(points: np.ndarray, colours: np.ndarray | float = 0.5) -> tuple[Gaussians, np.ndarray]:
    """A cloud's blobs about its median, and that origin. A mean is float32, and a survey may lie far out."""
    origin = np.median(points, axis=0)
    return blobs(points - origin, colours), origin


def blobs(points: np.ndarray, colours: np.ndarray | float = 0.5) -> Gaussians:
    """A round, opaque Gaussian on each point, which reaches to its neighbours."""
    count = len(points)
    reach = nearest(KDTree(points, balanced_tree=False), points, BLOB_NEIGHBOURS + 1)[0][:, -1]
    usual = np.median(reach[reach > 0]) if reach.any() else 1.0
    sizes = BLOB_SIZE * reach.clip(usual / STRAY_FROM, usual * STRAY_FROM)
    return Gaussians(
        points,
        np.log(sizes)[:, None].repeat(3, axis=1),
        np.tile([1.0, 0, 0, 0], (count, 1)),
        np.full(count, np.inf),
        np.broadcast_to(sh0_of(np.asarray(colours)), (count, 3)),
        np.zeros((count, 0, 3)),
    )


class SplatRenderer:
    """``origin`` is where the Gaussians' own origin lies in the world: theirs are float32."""

    def __init__(self, gaussians: Gaussians, device: torch.device, origin: np.ndarray | None = None) -> None:
        self._gaussians, self._rasterizer = gaussians, GaussianRasterizer(gaussians, device)
        self._origin = np.zeros(3) if origin is None else origin

    @cached_property
    def samples(self) -> Samples:
        opacities = self._gaussians.opacities()
        rows = np.flatnonzero(opacities >= min(MIN_OPACITY, np.median(opacities)))
        chosen = self._gaussians.select(np.random.default_rng(0).permutation(rows)[:SAMPLES])
        # The middle axis is the width of a flat Gaussian, and the thickness of a long one.
        widths = np.median(self._gaussians.scales(), axis=1)
        largest = self._gaussians.select(np.argsort(-opacities * widths**2)[:LARGEST])
        largest = replace(largest, means=largest.means + self._origin)
        return Samples(
            chosen.means + self._origin, None, float(np.median(widths[rows])) * WIDTHS_A_DETAIL, largest
        )

    def render(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        picture = self._rasterizer.render(ScaleAndShift(1, as_point(-self._origin)).camera(camera))
        colour = picture.color + BACKGROUND * (1 - picture.alpha[..., None])
        return colour.clip(0, 1).cpu().numpy(), picture.depth.cpu().numpy()


class MeshRenderer:
    def __init__(self, surface: Surface) -> None:
        assert surface.appearance is not None
        whole = finite_faces(surface.points, surface.faces)
        self._points, self._faces = np.nan_to_num(surface.points), surface.faces[whole]
        self._appearance, self._face_textures = surface.appearance, surface.appearance.face_textures[whole]

    @cached_property
    def samples(self) -> Samples:
        corners, uv = self._points[self._faces], self._appearance.uv[self._faces]
        areas = triangle_areas(corners)
        points, rows = on_faces(corners, areas, SAMPLES)
        texture_sizes = np.array([*(texture[..., 0].size for texture in self._appearance.textures), 0])
        texels = (
            np.abs(np.linalg.det(uv[rows, 1:] - uv[rows, :1])) / 2 * texture_sizes[self._face_textures[rows]]
        )
        detail = float(np.median(np.sqrt(areas[rows] / texels.clip(min=0.5))))
        return Samples(points, unit(area_vectors(corners[rows])), detail)

    def render(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        drawn, own = rasterize(self._points, self._faces, camera), self._appearance
        corners = self._faces[drawn.face]
        colour = np.einsum("hwc,hwci->hwi", drawn.barycentric, own.colours[corners])
        if own.textures:
            uv = np.einsum("hwc,hwci->hwi", drawn.barycentric, own.uv[corners])
            texture_of = np.where(drawn.face < 0, -1, self._face_textures[drawn.face])
            for row in np.unique(texture_of[texture_of >= 0]):
                colour[texture_of == row] *= _sampled(own.textures[row], uv)[texture_of == row]
        colour[drawn.face < 0] = BACKGROUND
        return colour.clip(0, 1), drawn.depth


def _sampled(texture: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """[H, W, 3] in 0..1 at [H, W, 2] places. The texture repeats beyond its edges."""
    inside = np.where((uv < 0) | (uv > 1), uv % 1, uv)
    places = (inside * (1, -1) + (0, 1)) * texture.shape[1::-1] - 0.5
    return (
        cv2.remap(texture, places.astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        / 255
    )


def _is_near(points: np.ndarray) -> np.ndarray:
    """[P] bool, false for a far sky and far strays. Up to half of the points may be such."""
    surveyed = evenly_spaced(len(points), SAMPLES)
    distances = np.linalg.norm(points - np.median(points[surveyed], axis=0), axis=1)
    return distances <= SKY_FROM * np.median(distances[surveyed])
