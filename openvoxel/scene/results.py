"""What each stage's result looks like as files. docs/scene-format.md describes them."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel
from pydantic_core import to_json

from openvoxel.captioning.scene_map import Evidence, SceneMap
from openvoxel.capture.images import encode_image
from openvoxel.capture.views import View
from openvoxel.geometry.camera import Camera
from openvoxel.grouping.groups import Groups
from openvoxel.scene.folder import SCENE_MAP, SceneFolder, pack_arrays
from openvoxel.settings import ModelSettings
from openvoxel.voxels.model import VoxelModel, VoxelSpace


class _StoredView(BaseModel):
    name: str
    photo: str  # relative to the capture
    held_out: bool
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_from_cam: list[list[float]]


_INTRINSICS = ("width", "height", "fx", "fy", "cx", "cy")


def views_json(views: Sequence[View], capture_folder: Path) -> bytes:
    stored = [
        _StoredView(
            name=view.name,
            photo=Path(os.path.relpath(view.photo_path, capture_folder)).as_posix(),
            held_out=view.held_out,
            world_from_cam=view.camera.world_from_cam.tolist(),
            **{name: getattr(view.camera, name) for name in _INTRINSICS},
        )
        for view in views
    ]
    return to_json(stored)


def build_files(model: VoxelModel, views: Sequence[View], capture_folder: Path) -> dict[str, bytes]:
    return {
        "voxels.safetensors": pack_arrays({name: t.cpu().numpy() for name, t in model.tensors().items()}),
        "space.json": model.space.model_dump_json(indent=2).encode(),
        "views.json": views_json(views, capture_folder),
    }


def group_files(groups: Groups) -> dict[str, bytes]:
    arrays = {name: value for name, value in vars(groups).items() if name != "view_masks"}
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
        SCENE_MAP: SceneMap(objects=objects).model_dump_json(indent=2).encode(),
        "evidence.safetensors": pack_arrays(vars(evidence)),
        "models.json": models.model_dump_json(indent=2).encode(),
    } | {name: encode_image(picture, "JPEG") for name, picture in thumbnails.items()}


def load_views(folder: SceneFolder) -> list[View]:
    capture = capture_folder(Path(folder.manifest.capture))
    with folder.parsing():
        return [
            View(
                stored.name,
                Camera(**stored.model_dump(include={*_INTRINSICS, "world_from_cam"})),
                capture / stored.photo,
                held_out=stored.held_out,
            )
            for stored in folder.read_json("build", "views.json", list[_StoredView])
        ]


def load_model(folder: SceneFolder, device: torch.device) -> VoxelModel:
    with folder.parsing():
        arrays = folder.read_arrays("build", "voxels.safetensors")
        space = folder.read_json("build", "space.json", VoxelSpace)
        return VoxelModel(**{name: torch.tensor(a, device=device) for name, a in arrays.items()}, space=space)


def load_groups(folder: SceneFolder, *, masks: bool) -> Groups:
    with folder.parsing():
        names = folder.read_json("group", "views.json", list[str]) if masks else []
        view_masks = {
            name: np.asarray(Image.open(io.BytesIO(folder.read("group", f"masks/{i}.png")), formats=["PNG"]))
            for i, name in enumerate(names)
        }
        return Groups(**folder.read_arrays("group", "groups.safetensors"), view_masks=view_masks)


def load_evidence(folder: SceneFolder) -> tuple[Evidence, ModelSettings]:
    """With the models that made it, since a query has to be embedded by the same."""
    with folder.parsing():
        evidence = Evidence(**folder.read_arrays("caption", "evidence.safetensors"))
        return evidence, folder.read_json("caption", "models.json", ModelSettings)


def capture_folder(capture: Path) -> Path:
    """A capture is named by its folder or by its JSON file."""
    return capture.parent if capture.suffix.lower() == ".json" and not capture.is_dir() else capture
