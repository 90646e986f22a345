"""Lifts a mask on one photo to voxels, and propagates it to photos that show the thing's other sides.

The mask settles the voxels that its own photo sees. Each further view is segmented where the voxels found so
far project, and adds voxels that the first does not see. One such view alone keeps none out, since its mask
is often only a piece of the thing. Any other voxel follows its nearest neighbour.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from openvoxel.capture.frames import Frame
from openvoxel.edits.pieces import rows_within
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.masks import iou
from openvoxel.geometry.points import components, nearest_within, unit
from openvoxel.models.protocols import SegmentedPhoto
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.observations import Observation
from openvoxel.segmentation.masking import masked_hits


@dataclass(frozen=True)
class LiftingOptions:
    views: int = 4  # further photos that are segmented
    best_angle: float = 60.0  # degrees from the nearest view so far; at twice that, a view shares nothing
    min_iou: float = 0.5  # of a further view's mask with the votes so far, on the voxels that both see
    min_against: int = 2  # further views that must see a voxel outside the thing to keep it out
    depth_tolerance: float = 2.5  # voxels: how far from the rendered depth a voxel counts as seen
    margin: float = 0.5  # of the diameter of what the first view shows: how far the thing may reach beyond it
    fill_reach: float = 0.15  # of that diameter: how far from any seen voxel an unseen one may join the thing
    gap: float = 2.0  # voxels: pieces that lie closer are connected
    min_component: float = (
        0.1  # of the largest connected piece: a smaller one is background in the mask's rim
    )
    samples: int = 100  # of the thing's voxels, by which views are ranked
    preview_size: int = 64  # pixels: of the depth maps that tell whether something hides it


@dataclass(frozen=True, eq=False)
class LiftedMask:
    rows: np.ndarray  # of the voxels; there may be none
    observations: list[Observation]  # the user's mask, and then those of the views that agreed with it


@dataclass(frozen=True, eq=False)
class MaskLifter:
    """Finds the voxels of what a mask shows.

    Args:
        rasterizer: renders the scene.
        centers: [N, 3] of its voxels, in the world.
        sizes: [N] of those.
        frames: those that may be segmented, at the size of their masks.
        segment: encodes a frame's photo.
    """

    rasterizer: Rasterizer
    centers: np.ndarray
    sizes: np.ndarray
    frames: Sequence[Frame]
    segment: Callable[[Frame], SegmentedPhoto]
    options: LiftingOptions

    def lift(self, frame: Frame, mask: np.ndarray) -> LiftedMask:
        """The voxels of the thing that has this [H, W] ``mask`` in a frame."""
        options, observations = self.options, [Observation.of(frame.name, mask)]
        hits = masked_hits(self.rasterizer, frame)
        shown, depth = hits.voxels()[mask], hits.depth.cpu().numpy()
        if not len(front := self._connected(np.unique(shown[shown >= 0]))):
            return LiftedMask(front, observations)
        diameter = np.linalg.norm(np.ptp(self.centers[front], axis=0)) + self.sizes[front].max()
        near = rows_within(self.centers, self.centers[front], options.margin * diameter)
        seen, pixels = self._seen(near, frame.camera, depth)
        first, added, against = np.zeros((3, len(near)), int)
        first[seen] = np.where(mask[pixels], 1, -1)
        first[np.isin(near, front)] = 1

        def votes() -> np.ndarray:
            """For each near voxel, 1 if it is of the thing, -1 if it is not, and 0 if that is open."""
            return np.select([first != 0, added > 0, against >= options.min_against], [first, 1, -1])

        values, directions = self._view_values(front, diameter)
        used = [unit(frame.camera.position - self.centers[front].mean(axis=0))]
        for _ in range(options.views):
            angles = np.degrees(np.arccos((directions @ np.transpose(used)).max(axis=1).clip(-1, 1)))
            gains = values * (1 - np.abs(angles / options.best_angle - 1))
            if gains.max(initial=0) <= 1e-3:
                break
            other = self.frames[best := int(gains.argmax())]
            values[best] = 0
            depth = masked_hits(self.rasterizer, other).depth.cpu().numpy()
            seen, pixels = self._seen(near, other.camera, depth)
            if (found := self._mask_in(other, pixels, votes()[seen])) is not None:
                added[seen] += found[pixels]
                against[seen] += ~found[pixels]
                used.append(directions[best])
                observations.append(Observation.of(other.name, found))
        return LiftedMask(self._connected(self._filled(near, votes(), diameter)), observations)

    def _seen(
        self, rows: np.ndarray, camera: Camera, depth: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Which of the rows lie on the surface that a camera sees, and those voxels' pixels as (y, x)."""
        places, depths = camera.project(self.centers[rows])
        inside = np.flatnonzero(camera.contains(places))
        x, y = places[inside].astype(int).T
        on_surface = (
            np.abs(depths[inside] - depth[y, x]) < self.options.depth_tolerance * self.sizes[rows[inside]]
        )
        return inside[on_surface], (y[on_surface], x[on_surface])

    def _view_values(self, rows: np.ndarray, diameter: float) -> tuple[np.ndarray, np.ndarray]:
        """[F] how large and whole each frame shows these voxels, and [F, 3] the direction to its camera."""
        points = self.centers[rows[:: -(-len(rows) // self.options.samples)]]
        values = np.zeros(len(self.frames))
        offsets = np.reshape([frame.camera.position for frame in self.frames], (-1, 3)) - points.mean(axis=0)
        for row, frame in enumerate(self.frames):
            camera = frame.camera.limited_to(self.options.preview_size)
            places, depths = camera.project(points)
            if (inside := camera.contains(places)).any():
                depth = camera.values_at(self.rasterizer.trace(camera).depth.cpu().numpy(), points)
                # From behind, the thing itself hides these points.
                share = np.mean(inside & (depth > depths - diameter))
                values[row] = share**2 * min(1, diameter / np.linalg.norm(offsets[row])) ** 0.5
        return values, unit(offsets)

    def _mask_in(
        self, frame: Frame, pixels: tuple[np.ndarray, np.ndarray], votes: np.ndarray
    ) -> np.ndarray | None:
        """The segmenter's mask that best fits the votes on the voxels at ``pixels``, if any fits well."""
        if not (is_in := votes > 0).any():
            return None
        own = np.stack(pixels[::-1], axis=1)[is_in]
        middle = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
        photo, box = self.segment(frame), np.quantile(own, [0.01, 0.99], axis=0)
        masks = [found.mask for found in (*photo.propose(middle[None])[0], *photo.enclose(box[None]))]
        voted = [mask[pixels] & (votes != 0) for mask in masks]
        fits = [iou((covered & is_in).sum(), covered.sum(), is_in.sum()) for covered in voted]
        return masks[np.argmax(fits)] if max(fits) >= self.options.min_iou else None

    def _filled(self, rows: np.ndarray, votes: np.ndarray, diameter: float) -> np.ndarray:
        """The rows that were voted in, and those without a vote whose nearest voxel with one was."""
        voted, open_ = np.flatnonzero(votes), np.flatnonzero(votes == 0)
        reach = max(self.options.fill_reach * diameter, self.options.gap * np.median(self.sizes[rows]))
        nearest = nearest_within(self.centers[rows[open_]], self.centers[rows[voted]], reach)
        is_in = votes > 0
        is_in[open_] = np.append(is_in[voted], False)[nearest]
        return rows[is_in]

    def _connected(self, rows: np.ndarray) -> np.ndarray:
        """The rows without their small loose pieces."""
        if not len(rows):
            return rows
        side = self.options.gap * np.quantile(self.sizes[rows], 0.9)
        cells, cell_of = np.unique(np.floor(self.centers[rows] / side), axis=0, return_inverse=True)
        touching = KDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray")
        pieces = components(len(cells), touching)[cell_of.ravel()]
        areas = np.bincount(pieces, self.sizes[rows] ** 2)
        return rows[areas[pieces] >= self.options.min_component * areas.max()]
