"""Scenes that are made from a finished 3D model: a splat, a mesh or a cloud alone, or a splat with photos."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from openvoxel.capture.frames import Frame
from openvoxel.capture.layouts import kept
from openvoxel.capture.reader import read_capture
from openvoxel.capture.surfaces import metres_of_format
from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.inpainting import inpainted
from openvoxel.pipeline.captures import Capture, PosedCapture
from openvoxel.progress import Progress
from openvoxel.reconstruct.photometric_check import check_photometric
from openvoxel.reconstruct.stage import Reconstruction, build
from openvoxel.reconstruct.virtual.cameras import CameraOptions, Survey
from openvoxel.reconstruct.virtual.depth import with_rendered_depth
from openvoxel.reconstruct.virtual.renderers import renderer_for
from openvoxel.reconstruct.virtual.shading import shaded
from openvoxel.relations.up import ups_without_cameras
from openvoxel.settings import Settings
from openvoxel.splats import Gaussians
from openvoxel.store.folder import SceneWriter, fingerprint
from openvoxel.store.manifest import ImportedModel
from openvoxel.store.source import Source, recorded_source

# Raise it when a change to the code should make `run` render the frames again.
FRAMES_REVISION = 3
# Up, by the formats' customs. Splats keep COLMAP's world, whose y points down.
SPLAT_UP, Y_UP, Z_UP = (0, -1, 0), (0, 1, 0), (0, 0, 1)
Y_UP_SUFFIXES = (".glb", ".obj")
NEAR_CUSTOM = np.cos(np.radians(50))


@dataclass(frozen=True, eq=False)
class ModelCapture(Capture):
    """A model without photos. Its frames are rendered, and the scene keeps them."""

    record: ImportedModel
    size: int  # its Gaussians or points
    loaded: list[Source]  # the model, until the frames are made and its memory can go

    @property
    def digest(self) -> str:
        return self.record.digest

    @property
    def counts(self) -> dict[str, int]:
        return {"points": self.size}

    @property
    def source(self) -> ImportedModel:
        return self.record

    @property
    def metres_per_unit(self) -> float | None:
        return metres_of_format(self.path)

    @property
    def kept_folder(self) -> str:
        return f"frames-{fingerprint(FRAMES_REVISION, self.digest, self.settings.caption.up)}"

    def frames(self, folder: SceneWriter) -> list[Frame]:
        model, place = self.loaded.pop(), folder.real_folder(self.kept_folder)
        if not kept.is_whole(place):
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir()
            kept.write(place, self._rendered(model), is_metric=False)
        frames = read_capture(place, Settings(), Progress())
        assert isinstance(frames, list)
        return frames

    def build(self, frames: list[Frame], checkpoints: Checkpoints) -> Reconstruction:
        return build(frames, _for_exact_depth(self.settings), self.device, self.progress, checkpoints)

    def _rendered(self, model: Source) -> Iterator[kept.ArrayFrame]:
        renderer = renderer_for(model, self.device)
        survey = Survey(renderer.samples, self.device, CameraOptions())
        custom = SPLAT_UP if isinstance(model, Gaussians) else Z_UP
        up = self._up(survey, np.array(Y_UP if self.path.suffix.lower() in Y_UP_SUFFIXES else custom, float))
        coverage = survey.cover(up, self.progress)
        if not coverage.cameras:
            raise CaptureError(f"{self.path} shows no surface.", "Export the whole model.")
        for camera in self.progress.track("Rendering frames", coverage.cameras):
            colour, depth = renderer.render(camera)
            # Colours on vertices are too blurred to show where a thing ends. A texture or a splat does.
            if self.record.vertex_colours:
                colour = shaded(colour, depth, camera)
            if coverage.is_inside:
                # In a room, the backdrop shows only through holes, which the segmenter would take for things.
                colour = inpainted(colour, depth > 0)
            if coverage.depth_size < camera.width:
                depth = renderer.render(camera.limited_to(coverage.depth_size))[1]
            yield kept.ArrayFrame((colour.clip(0, 1) * 255).round().astype(np.uint8), depth, camera)

    def _up(self, survey: Survey, custom: np.ndarray) -> np.ndarray:
        """The format's custom, unless a floor says better: one that is near it, or that of a room."""
        if given := self.settings.caption.up:
            return np.divide(given, np.linalg.norm(given))
        ups = ups_without_cameras(survey.points, survey.normals)
        if near := [up for up in ups if up @ custom > NEAR_CUSTOM]:
            return near[0]
        return ups[0] if len(ups) == 1 and len(survey.places_inside(ups[0])) else custom


@dataclass(frozen=True, eq=False)
class SplatCapture(PosedCapture):
    """Posed photos with a splat of them, whose depth takes the place of a fit."""

    record: ImportedModel

    @property
    def source(self) -> ImportedModel:
        return self.record

    def build(self, frames: list[Frame], checkpoints: Checkpoints) -> Reconstruction:
        renderer = renderer_for(recorded_source(self.record), self.device)
        training = [frame for frame in frames if frame.has_colour and not frame.held_out]
        if self.settings.build.check_agreement:

            def draw(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
                colour, depth = renderer.render(camera)
                return colour, depth > 0

            check_photometric(draw, training, self.record.path)
        training = with_rendered_depth(training, renderer, self.record.path, checkpoints)
        return build(training, _for_exact_depth(self.settings), self.device, self.progress, checkpoints)


def _for_exact_depth(settings: Settings) -> Settings:
    """Depth that is rendered from one model needs no check, no alignment and no better poses."""
    off = ("build.check_agreement", "build.refine_poses", "build.fill_holes")
    return settings.changed(dict.fromkeys(off, False) | {"build.method": "fusion"})
