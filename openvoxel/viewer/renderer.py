"""Renders what one page looks at: without what is hidden or in the way, and in the colours that it chose."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Hits, Rasterizer, backend_for
from openvoxel.scenemap.remainder import Remainder
from openvoxel.voxels.model import CLEAR

BACKGROUND = np.array([22, 25, 31], np.float32) / 255  # as --stage in style.css
LIGHT = np.array([0.3, 0.55, 0.78], np.float32)  # the way that it shines, in the camera's axes
AMBIENT = 0.4
SMOOTHING = 1 / 400  # of a picture's height: the blur that takes the voxels' steps out of normals


@dataclass(frozen=True, eq=False)
class Layer:
    """A picture before its background."""

    colour: np.ndarray  # [H, W, 3] float32 in 0..1, already times the opacity
    opacity: np.ndarray  # [H, W]

    def on_background(self) -> np.ndarray:
        """[H, W, 3] uint8."""
        return (255 * (self.colour + (1 - self.opacity[..., None]) * BACKGROUND).clip(0, 1)).astype(np.uint8)


class VoxelRenderer:
    """Renders a scene's voxels with any of them left out, and names what it meets by the scene's rows.

    What is left out changes with each move, and a new Rasterizer takes seconds on a large scene. So this
    one's back end reads the model in place, and voxels are switched to a corner that stops no light.
    """

    def __init__(self, remainder: Remainder) -> None:
        self.remainder, model = remainder, remainder.model
        self._model = replace(
            model,
            corner_rows=model.corner_rows.clone(),
            density=torch.cat([model.density, model.density.new_tensor([CLEAR])]),
            space=model.space.model_copy(update={"background": "black", "supersampling": 1.0}),
        )
        self.rasterizer = Rasterizer(self._model, backend_for(self._model))
        self._rows = torch.from_numpy(np.append(remainder.rows, -1)).int().to(self.rasterizer.device)
        self._gone = np.zeros(len(model), bool)

    def trace(self, camera: Camera, gone: np.ndarray) -> Hits:
        """What a camera's rays meet, without the scene's voxels where ``gone`` [N] is true."""
        self._leave_out(gone)
        return self._in_scene_rows(self.rasterizer.trace(camera))

    def render(self, camera: Camera, gone: np.ndarray) -> tuple[Layer, Hits, np.ndarray]:
        """The picture, what :meth:`trace` gives, and [H, W] whether a pixel shows a removal's patch."""
        self._leave_out(gone)
        picture = self.rasterizer.render(camera)
        layer = Layer(picture.color.cpu().numpy(), 1 - picture.hits.transmittance.cpu().numpy())
        is_patch = picture.hits.voxels() >= len(self._gone) - self.remainder.patches
        return layer, self._in_scene_rows(picture.hits), is_patch

    def _leave_out(self, gone: np.ndarray) -> None:
        own, device = self.remainder.model, self.rasterizer.device
        gone = gone[self.remainder.rows]
        leaving, returning = (
            torch.from_numpy(np.flatnonzero(change)).to(device)
            for change in (gone > self._gone, gone < self._gone)
        )
        self._model.corner_rows[leaving] = len(own.density)
        self._model.corner_rows[returning] = own.corner_rows[returning]
        self._gone = gone

    def _in_scene_rows(self, hits: Hits) -> Hits:
        return replace(hits, voxel=self._rows[hits.voxel])


def lit(cosines: np.ndarray) -> np.ndarray:
    """The brightness, 0 to 1, of surfaces at these angles to the light."""
    return AMBIENT + (1 - AMBIENT) * cosines.clip(0, 1)


def shaded(colours: np.ndarray, hits: Hits) -> Layer:
    """A picture of the voxels in flat ``colours`` [N, 3] uint8, lit so that their shapes show."""
    camera, depth, solid = hits.camera, hits.depth.cpu().numpy(), hits.solid.cpu().numpy().astype(np.float32)
    reach = max(1.0, SMOOTHING * camera.height)
    blurred, weight = (cv2.GaussianBlur(plane, (0, 0), reach) for plane in (depth, solid))
    smooth = blurred / weight.clip(min=1e-6)
    down, across = np.gradient(smooth) if min(depth.shape) > 1 else (0 * smooth, 0 * smooth)
    away = np.dstack([-across * np.float32(camera.fx), -down * np.float32(camera.fy), smooth])
    cosines = away @ LIGHT / np.sqrt(np.einsum("hwi,hwi->hw", away, away)).clip(min=1e-30)
    brightness = lit(cosines) * solid / 255
    return Layer(colours[hits.voxel.cpu().numpy()] * brightness[..., None], solid)
