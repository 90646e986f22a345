"""How well the voxels show the photos that they were not made from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

from openvoxel.scene.scene import Scene

SIZE = 512


@dataclass(frozen=True)
class Fidelity:
    view: str
    size: tuple[int, int]
    psnr: float  # dB


def held_out_fidelity(scene: Scene) -> list[Fidelity]:
    scores = []
    for name in scene.held_out:
        camera = scene.camera(name).limited_to(SIZE)
        size = (camera.width, camera.height)
        photo = np.asarray(Image.fromarray(scene.photo(name)).resize(size, Image.Resampling.LANCZOS))
        error = np.square(scene.render(camera).color - photo / 255).mean()
        scores.append(Fidelity(name, size, float(-10 * np.log10(max(error, 1e-10)))))
    return scores
