"""What each stage's result looks like as files. docs/scene-format.md describes them."""

from __future__ import annotations

import io
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydantic_core import to_json

from openvoxel.captioning.scene_map import Evidence, SceneMap
from openvoxel.capture.images import encode_image
from openvoxel.capture.views import View
from openvoxel.grouping.groups import Groups
from openvoxel.scene import stored_views
from openvoxel.scene.checkpoints import pack_arrays
from openvoxel.scene.folder import SCENE_MAP, SceneFolder
from openvoxel.settings import ModelSettings
from openvoxel.voxels.model import VoxelModel, VoxelSpace


def build_files(model: VoxelModel, views_json: bytes) -> dict[str, bytes]:
    return {
        "voxels.safetensors": pack_arrays({name: t.cpu().numpy() for name, t in model.tensors().items()}),
        "space.json": model.space.model_dump_json(indent=2).encode(),
        "views.json": views_json,
    }


def group_files(groups: Groups) -> dict[str, bytes]:
    arrays = {
        field.name: getattr(groups, field.name) for field in fields(groups) if field.name != "view_masks"
    }
    masks = {f"masks/{i}.png": encode_image(mask, "PNG") for i, mask in enumerate(groups.view_masks.values())}
    return {"groups.safetensors": pack_arrays(arrays), "views.json": to_json(list(groups.view_masks))} | masks


def caption_files(
    scene_map: SceneMap,
    evidence: Evidence,
    thumbnails: dict[str, np.ndarray],
    models: ModelSettings,
    folder: str,
) -> dict[str, bytes]:
    """``folder`` is where these files will lie in the scene, which the map's thumbnail paths must say."""
    objects = [
        entry.model_copy(update={"thumbnail": f"{folder}/{entry.thumbnail}"}) for entry in scene_map.objects
    ]
    return {
        SCENE_MAP: scene_map.model_copy(update={"objects": objects}).model_dump_json(indent=2).encode(),
        "evidence.safetensors": pack_arrays(vars(evidence)),
        "models.json": models.model_dump_json(indent=2).encode(),
    } | {name: encode_image(picture, "JPEG") for name, picture in thumbnails.items()}


def load_views(folder: SceneFolder) -> list[View]:
    root = stored_views.photo_root(Path(folder.manifest.capture), folder.path, folder.manifest.poses)
    with folder.parsing():
        return stored_views.from_json(folder.read("build", "views.json"), root)


def load_model(folder: SceneFolder, device: torch.device) -> VoxelModel:
    with folder.parsing():
        arrays = folder.read_arrays("build", "voxels.safetensors")
        space = folder.read_json("build", "space.json", VoxelSpace)
        if not arrays["paths"].size or not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it has no voxels, or numbers that are not finite")
        return VoxelModel(**{name: torch.from_numpy(a).to(device) for name, a in arrays.items()}, space=space)


def load_groups(folder: SceneFolder, *, masks: bool) -> Groups:
    with folder.parsing():
        names = folder.read_json("group", "views.json", list[str]) if masks else []
        view_masks = {
            name: np.asarray(Image.open(io.BytesIO(folder.read("group", f"masks/{i}.png")), formats=["PNG"]))
            for i, name in enumerate(names)
        }
        groups = Groups(**folder.read_arrays("group", "groups.safetensors"), view_masks=view_masks)
        groups.check()
        return groups


def load_evidence(folder: SceneFolder) -> tuple[Evidence, ModelSettings]:
    """With the models that made it, since a query has to be embedded by the same."""
    with folder.parsing():
        evidence = Evidence(**folder.read_arrays("caption", "evidence.safetensors"))
        return evidence, folder.read_json("caption", "models.json", ModelSettings)
