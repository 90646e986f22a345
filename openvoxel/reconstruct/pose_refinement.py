"""Takes the drift out of the poses of an RGB-D scan, without moving its world."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.bundle_adjustment import COLOUR, DEPTH, PoseOptions, View, adjust
from openvoxel.reconstruct.keyframes import Survey, depth_and_colour_keyframes, pose_gaps, pose_places
from openvoxel.reconstruct.masking import usable_pixels
from openvoxel.settings import BuildSettings

log = logging.getLogger(__name__)
TRACKED_AT_ONCE = 100


@dataclass(frozen=True)
class PoseRefiner:
    """Refines poses as BundleFusion's dense term does (Dai et al., https://arxiv.org/abs/1604.01093).

    Keyframes are adjusted together, so that loops close. Each other frame is then tracked against them.
    """

    survey: Survey
    settings: BuildSettings
    progress: Progress
    options: PoseOptions = field(default_factory=PoseOptions)

    def refine(self, frames: Sequence[Frame], model: Rasterizer | None = None) -> list[Frame]:
        """Makes the frames of a scan agree with each other.

        Args:
            frames: In the order in which they were taken. Some may lack colour or depth. The pixels of
                held-out frames are not read: such a frame moves as the keyframes around it do.
            model: Earlier voxels, which stay put. The frames are aligned to them too, where they show them.

        Returns:
            The frames in their order, each with its colour camera and its depth camera moved. If the poses
            agree already, the very same frames.
        """
        options, training = self.options, [frame for frame in frames if not frame.held_out]
        fused, painted = depth_and_colour_keyframes(training, self.settings.max_views, self.survey.distance)
        keyframes = [frame for frame in dict.fromkeys(fused + painted) if frame.has_depth]
        views = {frame: self._view(frame) for frame in self.progress.track("Checking poses", keyframes)}
        anchors = [*views.values()]
        fixed = [] if model is None else self._renderings(model, keyframes)
        steps = adjust(anchors, anchors + fixed, options.partners, options)
        if self._is_settled(steps):
            log.info("The poses of %d keyframes agree, and are kept.", len(keyframes))
            return list(frames)
        for _ in self.progress.track("Refining poses", range(options.steps - 1)):
            next(steps)
        moved = {frame: self._placed(frame, view.poses) for frame, view in views.items()}
        moved |= self._carried_along(frames, moved)

        photos = [frame for frame in training if frame.has_colour]
        wanted = [photos[index] for index in evenly_spaced(len(photos), options.max_tracked)] + painted
        tracked = [frame for frame in dict.fromkeys(wanted) if frame not in views]
        for batch in self.progress.batches("Tracking frames", tracked, TRACKED_AT_ONCE) if tracked else ():
            own = [self._view(moved[frame]) for frame in batch]
            list(adjust(own, anchors, options.tracking_partners, options))
            moved |= {frame: self._placed(frame, view.poses) for frame, view in zip(batch, own, strict=True)}
        log.info("Adjusted %d keyframes together, and tracked %d frames.", len(keyframes), len(tracked))

        moved = moved if fixed else self._at_given_scale(moved, keyframes)
        shifts = [np.linalg.norm(moved[frame].camera.position - frame.camera.position) for frame in keyframes]
        self.progress.note(
            f"Refined the poses: cameras moved by {np.median(shifts):.2g} world units as a rule, and by "
            f"{max(shifts):.2g} at most."
        )
        return [moved[frame] for frame in frames]

    def with_held_out_aligned(self, rasterizer: Rasterizer, frames: Sequence[Frame]) -> list[Frame]:
        """The frames, of which those that are held out and have depth are :meth:`aligned_to` the model."""
        return [
            self.aligned_to(rasterizer, frame) if frame.held_out and frame.has_depth else frame
            for frame in frames
        ]

    def aligned_to(self, rasterizer: Rasterizer, frame: Frame) -> Frame:
        """A held-out frame at the pose from which the model shows its depth. Its photo is not read."""
        blind = replace(frame, photo_source=None)
        try:
            view = self._view(blind)
        except CaptureError as fault:  # a held-out frame need be no more than a pose
            log.info("Not aligning %s: %s", frame.name, fault.cause)
            return frame
        model = self._rendering(rasterizer, frame)
        options = replace(self.options, points=self.options.points * self.options.partners)
        steps = adjust([view], [model], 1, options)
        if self._is_settled(steps):
            return frame
        list(steps)
        return self._placed(frame, view.poses)

    @property
    def _unit_from_world(self) -> ScaleAndShift:
        return ScaleAndShift(self.survey.distance, as_point(self.survey.middle)).inverse()

    def _is_settled(self, steps: Iterator[np.ndarray]) -> bool:
        """Takes the first step, and tells whether it was too small to matter."""
        pixel = self.survey.pixel / self.survey.distance
        return bool(np.sqrt(np.square(next(steps)).mean()) < self.options.min_motion * pixel)

    def _poses(self, frame: Frame) -> np.ndarray:
        """[2, 4, 4] the poses of a frame's depth camera and colour camera, as a view holds them."""
        cameras = frame.depth_camera or frame.camera, frame.camera
        return np.stack([self._unit_from_world.camera(camera).world_from_cam for camera in cameras])

    def _view(self, frame: Frame) -> View:
        view = View(self._poses(frame))
        if frame.has_depth:
            depth = frame.limited_to(self.settings.working_size).depth()
            view.add_depth(depth.mapped(self._unit_from_world), self.options)
        if frame.has_colour:
            small = frame.limited_to(self.options.photo_size)
            view.add_photo(small.camera, small.photo(), usable_pixels(small), self.options)
        return view

    def _rendering(self, rasterizer: Rasterizer, frame: Frame) -> View:
        """The model's depth from a frame's pose, as a view to align others to."""
        camera = replace(frame.depth_camera or frame.camera, lens=None).limited_to(
            2 * self.options.depth_size
        )
        view = View(self._poses(frame))
        rendered = DepthMap(camera, rasterizer.trace(camera).depth.cpu().numpy())
        view.add_depth(rendered.mapped(self._unit_from_world), self.options)
        return view

    def _renderings(self, rasterizer: Rasterizer, keyframes: Sequence[Frame]) -> list[View]:
        """The model from the poses of those keyframes that show a good part of it."""
        views = [self._rendering(rasterizer, frame) for frame in keyframes]
        return [
            view
            for view in views
            if view.surface is not None
            and np.isfinite(view.surface[..., 1]).mean() > self.options.min_overlap
        ]

    def _placed(self, frame: Frame, poses: np.ndarray) -> Frame:
        """The frame with its cameras at a view's ``poses``."""
        depth_camera, camera = (
            self._unit_from_world.inverse().camera(replace(own, world_from_cam=poses[row]))
            for row, own in ((DEPTH, frame.depth_camera or frame.camera), (COLOUR, frame.camera))
        )
        return replace(frame, camera=camera, depth_camera=depth_camera if frame.has_depth else None)

    def _carried_along(self, frames: Sequence[Frame], keyframes: dict[Frame, Frame]) -> dict[Frame, Frame]:
        """The other frames, each moved as the keyframes were that are nearest to it in pose and in time."""
        places = pose_places(frames, self.survey.distance)
        rows = np.flatnonzero([frame in keyframes for frame in frames])
        pairs = [
            (self._poses(frame), self._poses(keyframes[frame])) for frame in frames if frame in keyframes
        ]
        corrections, carried = np.array([after @ np.linalg.inv(before) for before, after in pairs]), {}
        for row, frame in enumerate(frames):
            if frame not in keyframes:
                gaps = pose_gaps(places[rows], places[row]) + np.abs(rows - row) / len(frames)
                votes = corrections[np.argsort(gaps)[: self.options.tracking_partners]] @ self._poses(frame)
                poses = votes.mean(axis=0)
                for own in (DEPTH, COLOUR):
                    poses[own, :3, :3] = Rotation.from_matrix(votes[:, own, :3, :3]).mean().as_matrix()
                carried[frame] = self._placed(frame, poses)
        return carried

    def _at_given_scale(self, moved: dict[Frame, Frame], keyframes: Sequence[Frame]) -> dict[Frame, Frame]:
        """Depth whose unit is slightly off would grow or shrink the world. It is the depth that gives way."""
        given = np.array([frame.camera.position for frame in keyframes])
        found = np.array([moved[frame].camera.position for frame in keyframes])
        spread, errors = found - found.mean(axis=0), given - found
        if np.square(spread).sum(axis=1).mean() < (self.options.min_travel * self.survey.distance) ** 2:
            return moved
        growth = float((spread * errors).sum() / np.square(spread).sum())
        if np.square(growth * spread).sum() <= self.options.scale_share * np.square(errors).sum():
            return moved
        log.info("The depth is scaled by %.4f, to fit the poses.", 1 + growth)
        scaling = ScaleAndShift(1 + growth, as_point(-growth * found.mean(axis=0)))
        return {
            original: replace(
                frame,
                camera=scaling.camera(frame.camera),
                depth_camera=frame.depth_camera and scaling.camera(frame.depth_camera),
                depth_unit=frame.depth_unit * scaling.scale,
            )
            for original, frame in moved.items()
        }
