"""A mesh's texture from the photos: a best view for each face, and colours levelled across the seams.

The two steps are those of Waechter, Moehrle and Goesele, "Let There Be Color!" (ECCV 2014). Here the views
are chosen by patch, and the colours are levelled towards the voxels' own, which average all exposures.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, takewhile

import cv2
import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import cg

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.export.atlas import Texture, baked
from openvoxel.geometry.view_cover import greedy_cover
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.meshing import Mesh

logger = logging.getLogger(__name__)

PHOTO_BYTES = 1 << 28  # of decoded photos that are kept


@dataclass(frozen=True)
class TextureOptions:
    """Lengths on the mesh are in its typical edges."""

    photo_size: int = 2048  # pixels along the longer side, at most
    depth_size: int = 400  # the same, of the depth that tells what a photo shows
    survey_size: int = 96  # the same, while the photos are chosen
    surveyed: int = 300  # frames, at most
    samples: int = 4000  # vertices that stand for the mesh while the photos are chosen
    near_best: float = 0.7  # of a sample's best quality, which a photo needs to count for it
    repeat_value: float = 0.25  # of a sample's worth, that is left for a further photo
    least_gain: float = 0.002  # share of the samples that a further photo must add
    photos: int = 150  # at most
    clearance: int = 4  # depth pixels between a point and an outline in front of it, for errors of pose
    slack: float = 2.0  # by which a visible point may lie behind the rendered depth
    least_cosine: float = 0.25  # between a normal and the direction to the camera
    outline: int = 5  # depth pixels inside a thing's own outline, where a photo may show what lies behind
    outline_worth: float = 0.3  # of the quality, there
    border: float = 0.05  # of a photo's side, within which quality falls to nothing
    colour_spread: float = 40.0  # of 255: a photo this far from the voxels' colour shows something else
    outline_spread: float = 0.5  # of that: on an outline, a photo this far off shows the background
    most_gain: float = 2.5  # factor by which a photo's exposure is changed, at most
    patches: tuple[float, float] = (10.0, 40.0)  # sizes of the pieces whose faces prefer the same view
    anchoring: float = 0.004  # weight of the voxels' colour at a vertex, beside 1 for a photo's along an edge
    iterations: int = 80  # of conjugate gradients


class Texturer:
    """Textures meshes of one scene. ``rasterizer`` holds all that the photos show, removed things too."""

    def __init__(
        self,
        rasterizer: Rasterizer,
        frames: Sequence[Frame],
        options: TextureOptions | None = None,
    ) -> None:
        self._rasterizer, self._options = rasterizer, options or TextureOptions()
        self.frames = [
            frame.limited_to(self._options.photo_size)
            for frame in frames
            if not frame.held_out and frame.photo_is_at_hand
        ]
        self._depths: dict[tuple[Frame, int], np.ndarray] = {}
        # Each is needed twice for a mesh, and again for the next thing's.
        largest = max((3 * frame.camera.width * frame.camera.height for frame in self.frames), default=1)
        self._photo = lru_cache(PHOTO_BYTES // largest)(Frame.photo)

    def texture(self, mesh: Mesh, colours: np.ndarray, was_there: np.ndarray, progress: Progress) -> Texture:
        """The mesh's texture.

        Args:
            mesh: in the world.
            colours: [V, 3] uint8, the voxels'. Faces that no photo shows have these.
            was_there: [V] False for the vertices of a patch, whose place the photos show a removed thing in.
        """
        options, faces = self._options, mesh.faces
        frames = self._best_frames(mesh, progress)
        # Until a photo shows it, a face belongs to a view without a picture, along one of the six axes.
        sides = _sides(mesh.normals[faces].sum(axis=1))
        flat = (mesh.vertices - mesh.vertices.min(axis=0)) / mesh.edge_length
        across = (sides[:, None, None] // 2 + [1, 2]) % 3
        places = np.take_along_axis(flat.astype(np.float32)[faces], across, axis=2)
        views, best, seen = len(frames) + sides, np.zeros(len(faces)), colours[faces].astype(np.float32)
        patches = [mesh.clusters(size * mesh.edge_length, _sides(mesh.normals)) for size in options.patches]
        gains = np.ones((len(frames), 3))
        for view, frame in enumerate(progress.track("Choosing a photo for each face", frames)):
            pixels, quality, on_outline = self._sight(
                frame, mesh, np.flatnonzero(was_there), options.depth_size
            )
            if not quality.any():
                continue
            shown, gains[view], worth = self._look(frame, pixels, quality > 0, on_outline, colours)
            quality *= worth
            score = np.prod([(np.bincount(p, quality) / np.bincount(p))[p] for p in patches], axis=0) * (
                quality > 0
            )
            rows = np.flatnonzero(score[faces[:, 0]] > 0)
            corners = np.ascontiguousarray(faces[rows].T)  # numpy is slow along a short last axis
            scores = score[corners].min(axis=0)
            # A face across the join of a panorama would span the whole picture.
            is_compact = np.ptp(pixels[corners, 0], axis=0) < frame.camera.width / 2
            wins = (scores > best[rows]) & is_compact
            rows = rows[wins]
            views[rows], best[rows] = view, scores[wins]
            places[rows], seen[rows] = pixels[faces[rows]], shown[faces[rows]]
        from_photo = views < len(frames)
        logger.info("%d photos show %.0f%% of %d faces", len(frames), 100 * from_photo.mean(), len(faces))
        offsets = self._levelled(faces, seen, colours)[faces] - seen * from_photo[:, None, None]

        def photo(view: int) -> np.ndarray | None:
            return _exposed(self._photo(frames[view]), gains[view]) if view < len(frames) else None

        return baked(faces, views, places, offsets, photo, progress)

    def _best_frames(self, mesh: Mesh, progress: Progress) -> list[Frame]:
        """A few frames that show each part of the mesh nearly as well as any does."""
        options = self._options
        rows = np.random.default_rng(0).permutation(len(mesh.vertices))[: options.samples]
        points = mesh.vertices[rows]
        frames = [f for f in self.frames if f.camera.contains(f.camera.project(points)[0]).any()]
        if not (frames := [frames[index] for index in evenly_spaced(len(frames), options.surveyed)]):
            return []
        surveyed = progress.track("Choosing photos", frames)
        quality = np.array(
            [self._sight(frame, mesh, rows, options.survey_size)[1][rows] for frame in surveyed]
        )
        quality /= quality.max(axis=0).clip(min=1e-30)
        cover = greedy_cover(csr_array(quality * (quality > options.near_best)), options.repeat_value)
        useful = takewhile(lambda choice: choice[1] > options.least_gain * len(rows), cover)
        return [frames[index] for index, _ in islice(useful, options.photos)]

    def _sight(
        self, frame: Frame, mesh: Mesh, rows: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How a frame shows the vertices ``rows``: [V, 2] where, [V] how well or 0, [V] if on an outline."""
        options, camera, small = self._options, frame.camera, frame.camera.limited_to(size)
        if (frame, size) not in self._depths:
            depth = self._rasterizer.trace(small).depth.cpu().numpy()
            self._depths[frame, size] = np.where(depth > 0, depth, np.inf)
        pixels, along = camera.project(mesh.vertices[rows])
        inside = camera.contains(pixels)
        rows, pixels, along = rows[inside], pixels[inside], along[inside]
        rays = camera.position - mesh.vertices[rows]
        cosine = np.einsum("vi,vi->v", rays, mesh.normals[rows]) / np.sqrt(np.einsum("vi,vi->v", rays, rays))

        shares = pixels / (camera.width, camera.height)
        x, y = (shares * (small.width, small.height)).astype(int).T

        slope = np.sqrt(1 / cosine.clip(options.least_cosine, 1) ** 2 - 1)

        def is_level(extreme: Callable[..., np.ndarray], sign: int, reach: int) -> np.ndarray:
            """Whether the extreme depth around each vertex is that of its own, perhaps slanted, surface."""
            reach = max(1, reach * size // options.depth_size)
            found = extreme(self._depths[frame, size], np.ones((2 * reach + 1,) * 2, np.uint8))[y, x]
            return (
                sign * (found - along)
                < options.slack * mesh.edge_length + (reach + 1) * along / small.fx * slope
            )

        on_outline = np.zeros(len(mesh.vertices), bool)
        on_outline[rows] = ~is_level(cv2.dilate, 1, options.outline)
        quality = cosine**2 * camera.fx / along * mesh.edge_length
        quality *= is_level(cv2.erode, -1, options.clearance) & (cosine > options.least_cosine)
        quality *= np.where(on_outline[rows], options.outline_worth, 1)
        quality *= (np.minimum(*np.minimum(shares, 1 - shares).T) / options.border).clip(max=1)
        if (mask := frame.mask()) is not None:
            # A whole face must clear what is hidden.
            room = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
            quality *= room[*pixels.astype(int).T[::-1]] > 2 + 2 * mesh.edge_length * camera.fx / along
        all_pixels, all_quality = np.zeros((len(mesh.vertices), 2), np.float32), np.zeros(len(mesh.vertices))
        all_pixels[rows], all_quality[rows] = (
            pixels.clip(max=(camera.width - 0.01, camera.height - 0.01)),
            quality,
        )
        return all_pixels, all_quality, on_outline

    def _look(
        self,
        frame: Frame,
        pixels: np.ndarray,
        visible: np.ndarray,
        on_outline: np.ndarray,
        colours: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A photo's [V, 3] colours at the voxels' exposure, the [3] gain for that, and [V] its worth.

        It is worth more where it is sharp, and little where it shows something that the model lacks.
        """
        options, photo = self._options, self._photo(frame)
        x, y = pixels[visible].astype(int).T
        smooth = cv2.blur(photo, (3, 3))[y, x]
        ratios = (colours[visible] + 1.0) / (smooth + 1.0)
        gain = np.median(ratios, axis=0).clip(1 / options.most_gain, options.most_gain)
        shown, worth = np.zeros(colours.shape, np.float32), np.zeros(len(colours))
        shown[visible] = _exposed(smooth, gain)
        edges = np.abs(cv2.Laplacian(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.CV_32F))
        misfit = sum(np.square((shown[visible] - colours[visible]) / options.colour_spread).T) / 3
        worth[visible] = (
            np.sqrt(1 + gain.mean() * cv2.blur(edges, (15, 15))[y, x].clip(min=0)) / (1 + misfit) ** 2
        )
        worth[visible] *= ~on_outline[visible] | (misfit < options.outline_spread**2)
        return shown, gain, worth

    def _levelled(self, faces: np.ndarray, seen: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """[V, 3] one colour a vertex, which changes along each face's edges as that face's ``seen`` do.

        It solves a screened Poisson equation, which spreads the step at a seam over the surface around it.
        """
        options, count = self._options, len(colours)
        ends = np.stack([faces, np.roll(faces, 1, axis=1)], axis=2).reshape(-1).astype(np.int32)
        signs = np.tile(np.array([1, -1], np.float32), faces.size)
        differences = csr_array((signs, ends, np.arange(0, len(ends) + 1, 2)), (faces.size, count))
        system = (
            differences.T @ differences + options.anchoring * eye_array(count, dtype=np.float32)
        ).tocsr()
        wanted = differences.T @ (seen - np.roll(seen, 1, axis=1)).reshape(-1, 3)
        start = colours.astype(np.float32)
        solved = [
            cg(system, right + options.anchoring * own, own, maxiter=options.iterations)[0]
            for right, own in zip(wanted.T, start.T, strict=True)
        ]
        return np.stack(solved, axis=1).astype(np.float32)


def _sides(normals: np.ndarray) -> np.ndarray:
    """[n] which of the six directions of the axes each normal is nearest to."""
    axes = np.abs(normals).argmax(axis=1)
    return 2 * axes + (normals[np.arange(len(axes)), axes] < 0)


def _exposed(colours: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """[..., 3] uint8 colours times a [3] gain."""
    table = (np.arange(256, dtype=np.float32)[:, None] * gain.astype(np.float32) + 0.5).clip(0, 255)
    return cv2.LUT(colours.reshape(1, -1, 3), table.astype(np.uint8)[None]).reshape(colours.shape)
