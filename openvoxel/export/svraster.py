"""Writes a scene's voxels as an SVRaster model folder."""

from __future__ import annotations

from pathlib import Path

import torch

from openvoxel.errors import SetupError
from openvoxel.scene import results
from openvoxel.scene.folder import SceneFolder, replacing, write_atomically
from openvoxel.voxels import svraster


def export_svraster(scene: Path, destination: Path, *, force: bool = False) -> None:
    checkpoint, config = svraster.checkpoint_path(destination), destination / svraster.CONFIG
    if not force and (taken := [path for path in (config, checkpoint) if path.exists()]):
        raise SetupError(f"{taken[0]} exists. Name a new folder, or pass --force to replace it.")
    folder = SceneFolder(scene)
    model = results.load_model(folder, torch.device("cpu"))
    try:
        with replacing(checkpoint) as file:
            svraster.write_checkpoint(model, file)
        write_atomically(config, svraster.config_text(model, folder.manifest.capture).encode())
    except (OSError, RuntimeError) as error:
        raise SetupError(
            f"{destination} cannot be written ({error}). Make room or choose another place."
        ) from error
