"""Finds where a second RGB-D scan lies in a scene, and refuses unless the voxels confirm one place alone."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.ndimage import minimum_filter
from scipy.spatial.transform import RigidTransform

from openvoxel.capture.frames import Frame, evenly_spaced, photo_place
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.point_registration import Cloud, MatchOptions, candidate_motions, icp
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.keyframes import pose_gaps, pose_places
from openvoxel.voxels.model import VoxelModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegistrationOptions:
    """The thresholds of registration. Lengths are in point spacings, and areas in their squares."""

    matching: MatchOptions = field(default_factory=MatchOptions)
    spacing: float = 0.025  # as a share of the usual distance from a camera to a surface
    views: int = 80  # evenly spaced; others are added whose pose is far from all of these:
    max_gap: float = 0.6  # the turn in radians, plus the step as a share of that distance
    size: int = 80  # pixels along a view's longer side
    voxels_a_point: float = 8.0  # that are sampled from each layer of voxels, for the scene's cloud
    candidates: int = 16  # distinct motions that are refined
    same_place: float = 6.0  # two motions are one if they take the scan's points this near each other
    # Depth agrees with the voxels within this distance plus this share of itself, which allows for drift.
    tolerance: tuple[float, float] = (1.0, 0.02)
    # A view confirms a place if this share of its pixels that meet a voxel agree,
    min_agreeing: float = 0.75
    min_correlation: float = 0.6  # and their colours correlate this well with the voxels'.
    # A place is confirmed if:
    min_overlap: float = 800.0  # such views agree on this area,
    min_anchor: float = 80.0  # of which this much faces the direction that least does,
    # and at most this share of the compared pixels of all views see through a voxel.
    max_conflict: float = 0.1
    # Moved things may make it this share, if the poses were given, or the overlap is so much of all compared.
    moved_conflict: float = 0.25
    clear_majority: float = 0.65
    rival: float = 0.5  # another confirmed place with this share of the overlap makes it ambiguous


OPTIONS = RegistrationOptions()


@dataclass(frozen=True)
class Agreement:
    """How a scan at some place compares with the voxels. ``RegistrationOptions`` explains the measures."""

    overlap: int
    anchor: int
    conflict: float
    compared: int  # the area that agrees or conflicts, in any view

    @property
    def is_held(self) -> bool:
        """Whether enough agrees to fix the scan in every direction."""
        return self.overlap >= OPTIONS.min_overlap and self.anchor >= OPTIONS.min_anchor

    @property
    def is_confirmed(self) -> bool:
        """Whether it is good enough for the best of many tries, of which some fit by chance."""
        is_clear = self.overlap >= OPTIONS.clear_majority * self.compared
        return self.is_held and self.conflict <= (
            OPTIONS.moved_conflict if is_clear else OPTIONS.max_conflict
        )


def lies_in_world(rasterizer: Rasterizer, frames: Sequence[Frame]) -> bool | None:
    """Whether the poses of ``frames`` are in the scene's world, judged by their depth and colour.

    Returns:
        True if they agree with the voxels where the two overlap, but for moved furniture and drift. False if
        they contradict them. None if they have no depth, or share too little with the scene to tell: a floor
        alone agrees wherever the scan lies on it.
    """
    if (scan := Scan.of(frames)) is None:
        return None
    agreement = scan.compared(rasterizer, RigidTransform.identity())
    log.info("At their own poses, the frames have %s.", agreement)
    if agreement.conflict > OPTIONS.moved_conflict:
        return False if agreement.compared >= OPTIONS.min_overlap else None
    return agreement.is_held or None


def register(rasterizer: Rasterizer, frames: Sequence[Frame], progress: Progress) -> np.ndarray:
    """Finds the rigid motion that takes a scan from a world of its own into the scene's.

    FPFH matches between the scan's points and the voxels give candidate motions, and ICP refines them. Each
    is verified against renderings of the voxels: by depth agreement, free-space violations and colour.

    Args:
        rasterizer: Renders the scene's voxels, which may lack colour.
        frames: Posed frames with depth in the scene's unit. They may lack colour too.

    Returns:
        The [4, 4] ``scene_from_capture``.

    Raises:
        CaptureError: If the frames have no depth, or if no place or more than one is confirmed.
    """
    if (scan := Scan.of(frames)) is None:
        raise CaptureError(
            f"the frames in {photo_place(frames)} have no depth by which to find their place in the scene.",
            "Give an RGB-D scan, or poses in the scene's world.",
        )
    progress.update("Registering the scan", 0, 1)
    confirmed = {}
    for place in progress.track("Registering the scan", _candidate_places(scan, rasterizer.model)):
        agreement = scan.compared(rasterizer, place)
        log.info("A candidate place has %s.", agreement)
        if agreement.is_confirmed:
            confirmed[place] = agreement.overlap
    cause = f"the scan in {photo_place(frames)} and the scene do not overlap enough"
    remedy = "Begin the scan in a furnished place that the scene holds, and film a few metres of it."
    if not confirmed:
        raise CaptureError(f"{cause} to register one to the other.", remedy)
    best = max(confirmed, key=confirmed.__getitem__)
    if any(own >= OPTIONS.rival * confirmed[best] and scan.differ(best, at) for at, own in confirmed.items()):
        raise CaptureError(f"{cause} to tell which of several alike places it shows.", remedy)
    # The voxels' centres lie behind the surface, so the last word goes to their rendered depth.
    rendered = [rasterizer.trace(camera) for camera in scan.cameras_at(best)]
    points = np.concatenate([hits.points()[hits.solid.cpu().numpy()] for hits in rendered])
    return scan.in_world(icp(scan.cloud, Cloud.of(points / scan.spacing, None, OPTIONS.matching), best))


@dataclass(frozen=True, eq=False)
class Scan:
    """Small views that together show all of a capture. Its motions and its cloud are in point spacings."""

    cameras: list[Camera]
    depths: list[np.ndarray]  # [H, W] 0 = unknown
    photos: list[np.ndarray | None]  # [H, W, 3] from 0 to 1, on the depth's pixels
    spacing: float  # in world units
    cloud: Cloud

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> Scan | None:
        """None if the frames measured no depth."""
        frames = [
            frame.limited_to(OPTIONS.size) for frame in frames if frame.has_depth and not frame.held_out
        ]
        maps = {row: frames[row].depth() for row in evenly_spaced(len(frames), OPTIONS.views)}
        if not (known := [own.values[own.values > 0] for own in maps.values() if own.values.any()]):
            return None
        distance = float(np.median(np.concatenate(known)))
        poses = pose_places(frames, distance)
        for row, frame in enumerate(frames):
            if pose_gaps(poses[[*maps]], poses[row]).min() > OPTIONS.max_gap:
                maps[row] = frame.depth()
        photos, colours = [], []
        for row, depth in maps.items():
            frame, points = frames[row], depth.camera.unproject(depth.values)
            photos.append(frame.camera.values_at(frame.photo(), points) / 255 if frame.has_colour else None)
            if (photo := photos[-1]) is not None:
                colours.append(photo[depth.values > 0])
        spacing = OPTIONS.spacing * distance
        points = np.concatenate([depth.points() for depth in maps.values()]) / spacing
        return cls(
            [depth.camera for depth in maps.values()],
            [depth.values for depth in maps.values()],
            photos,
            spacing,
            Cloud.of(
                points, np.concatenate(colours) if len(colours) == len(maps) else None, OPTIONS.matching
            ),
        )

    def in_world(self, motion: RigidTransform) -> np.ndarray:
        """The motion as a [4, 4] matrix in world units."""
        return RigidTransform.from_components(motion.translation * self.spacing, motion.rotation).as_matrix()

    def cameras_at(self, motion: RigidTransform) -> list[Camera]:
        matrix = self.in_world(motion)
        return [replace(camera, world_from_cam=matrix @ camera.world_from_cam) for camera in self.cameras]

    def differ(self, first: RigidTransform, second: RigidTransform) -> bool:
        """Whether two motions take the scan to different places."""
        points = self.cloud.points[evenly_spaced(len(self.cloud.points), 100)]
        gaps = np.linalg.norm(first.apply(points) - second.apply(points), axis=1)
        return bool(np.median(gaps) > OPTIONS.same_place)

    def compared(self, rasterizer: Rasterizer, motion: RigidTransform) -> Agreement:
        """Compares each view with the voxels as its camera would see them after the ``motion``.

        Depth that ends before the voxels is no conflict: it may be of something that the scene never saw.
        """
        held, compared = np.zeros((2, len(self.cloud.points)), bool)
        agreeing, conflicting, is_coloured = 0, 0, _has_colour(rasterizer.model)
        for row, camera in enumerate(self.cameras_at(motion)):
            picture, measured = rasterizer.render(camera), self.depths[row]
            rendered = picture.hits.depth.cpu().numpy()
            both = (measured > 0) & (rendered > 0)
            tolerance = OPTIONS.tolerance[0] * self.spacing + OPTIONS.tolerance[1] * measured
            agrees = both & (np.abs(rendered - measured) < tolerance)
            nearest = minimum_filter(
                np.where(measured, measured, np.inf), 3
            )  # an edge may fall a pixel aside
            judged = agrees | (both & (rendered < nearest - tolerance))
            agreeing, conflicting = agreeing + agrees.sum(), conflicting + judged.sum() - agrees.sum()
            points = self.cloud.tree.query(self.cameras[row].unproject(measured)[judged] / self.spacing)[1]
            compared[points] = True
            confirms = agrees.sum() > OPTIONS.min_agreeing * both.sum()
            if confirms and is_coloured and (photo := self.photos[row]) is not None:
                likeness = _correlation(photo[agrees], picture.color.cpu().numpy()[agrees])
                confirms = likeness >= OPTIONS.min_correlation
            held[points[agrees[judged]]] |= confirms
        normals = self.cloud.normals[held]
        weakest = np.linalg.eigh(normals.T @ normals)[1][:, 0]
        return Agreement(
            overlap=len(normals),
            anchor=int(np.count_nonzero(np.abs(normals @ weakest) > np.sqrt(0.5))),
            conflict=float(conflicting / max(1, agreeing + conflicting)),
            compared=int(compared.sum()),
        )


def _candidate_places(scan: Scan, model: VoxelModel) -> list[RigidTransform]:
    """The likeliest motions of the scan after ICP, each to another place."""
    scene, tried, places = _voxel_cloud(model, scan.spacing), list[RigidTransform](), list[RigidTransform]()
    if scene is None:
        return []
    for motion in candidate_motions(scan.cloud, scene):
        if all(scan.differ(motion, own) for own in (*tried, *places)):
            tried.append(motion)
            place = icp(scan.cloud, scene, motion)
            places += [place] * all(scan.differ(place, own) for own in places)
            if len(tried) == OPTIONS.candidates:
                break
    return places


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of two sets of [P, 3] colours, whatever their exposure and white balance."""
    first, second = (own - own.mean(axis=0) for own in (first, second))
    return float((first * second).sum() / max(1e-9, np.linalg.norm(first) * np.linalg.norm(second)))


def _has_colour(model: VoxelModel) -> bool:
    return bool(model.sh0[::64].std(dim=0).any())


def _voxel_cloud(model: VoxelModel, spacing: float) -> Cloud | None:
    """The opaque voxels as a cloud, or None if there are none."""
    sizes = model.world_sizes()
    wanted = np.random.default_rng(0).random(len(model)) < OPTIONS.voxels_a_point * (sizes / spacing) ** 2
    sample = model.select(torch.from_numpy(wanted).to(model.paths.device))
    if not (opaque := (sample.opacities() > 0.5).cpu().numpy()).any():
        return None
    colours = sample.colours()[opaque] / 255 if _has_colour(model) else None
    return Cloud.of(sample.world_centers()[opaque] / spacing, colours, OPTIONS.matching)
