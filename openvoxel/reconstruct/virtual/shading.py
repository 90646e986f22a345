"""Lights a rendering by its depth, so that form shows where the colours are blurred or plain."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.inpainting import inpainted
from openvoxel.geometry.points import unit


@dataclass(frozen=True)
class ShadingOptions:
    """Radii are standard deviations, in picture widths."""

    black: float = 0.14  # what black is raised to, since no shade shows on it
    ambient: float = 0.72  # the brightness of a surface that the light grazes
    diffuse: float = 0.35  # what the light adds to one that faces it, and takes from one that faces away
    light: tuple[float, float, float] = (-0.45, -0.6, -0.65)  # from the camera's upper left
    smoothing: float = 0.003  # the radius over which normals are averaged, which hides the facets
    occlusion: float = 0.65  # the share of the light that the deepest crease loses
    radii: tuple[float, ...] = (0.004, 0.012, 0.036)  # within which a nearer surface occludes
    ridge: float = 0.25  # the most that a ridge gains, against what a crease loses


def shaded(
    colour: np.ndarray, depth: np.ndarray, camera: Camera, options: ShadingOptions = ShadingOptions()
) -> np.ndarray:
    """[H, W, 3] the colours under one light, with ambient occlusion. A pixel without depth keeps its own.

    The occlusion is an unsharp mask of the inverse depth (after Luft et al., 2006). That is linear over a
    plane, so a plane stays even at any slant.
    """
    if not (known := depth > 0).any():
        return colour
    nearness = inpainted((np.median(depth[known]) / np.where(known, depth, 1))[..., None], known)[..., 0]
    recessed = [
        np.tanh((_blurred(nearness, radius * camera.width) / nearness - 1) / radius)
        for radius in options.radii
    ]
    occlusion = options.occlusion * np.mean(recessed, axis=0).clip(min=-options.ridge)
    facing = _normals(nearness, camera) @ unit(np.array(options.light))
    direct = _blurred(facing.astype(np.float32), options.smoothing * camera.width)
    light = (options.ambient + options.diffuse * direct) * (1 - occlusion)
    lit = (options.black + (1 - options.black) * colour) * light[..., None]
    return np.where(known[..., None], lit.clip(0, 1), colour)


def _normals(nearness: np.ndarray, camera: Camera) -> np.ndarray:
    """[H, W, 3] in the camera's frame and towards it, from inverse depth at any scale."""
    down, across = np.gradient(nearness)
    rows, columns = np.indices(nearness.shape) + 0.5
    ahead = nearness - across * (columns - camera.cx) - down * (rows - camera.cy)
    return -unit(np.dstack([across * camera.fx, down * camera.fy, ahead]))


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur that keeps a slope up to the picture's edge."""
    rim = int(3 * sigma) + 1
    padded = np.pad(values, rim, "reflect", reflect_type="odd")
    return cv2.GaussianBlur(padded, (2 * rim + 1,) * 2, sigma)[rim:-rim, rim:-rim]
