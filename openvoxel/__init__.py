"""Group a 3D capture into objects, caption them, and find them by text."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from openvoxel.errors import OpenVoxelError
from openvoxel.geometry.camera import Camera

if TYPE_CHECKING:
    from openvoxel.scene.scene import Scene

__all__ = ["Camera", "OpenVoxelError", "open"]


def open(path: str | PathLike[str] = ".", *, device: str = "auto") -> Scene:
    """Open a scene folder. ``device`` is "auto", "cpu", "cuda" or "cuda:N"."""
    # Imported here so that `openvoxel --help` does not wait for torch.
    from openvoxel.scene.scene import Scene

    return Scene(path, device=device)
