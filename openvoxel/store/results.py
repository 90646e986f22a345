"""What each stage's result looks like as files. docs/scene-format.md describes them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BaseModel, Field

from openvoxel.capture.frames import Frame
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneMap
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.observations import Observation, Observations
from openvoxel.segmentation.masks import Masks
from openvoxel.settings import ModelSettings
from openvoxel.store import frame_records
from openvoxel.store.checkpoints import pack_arrays
from openvoxel.store.folder import SCENE_MAP, SceneFolder
from openvoxel.store.manifest import Manifest, Update
from openvoxel.store.stored_map import Voxels, load_groups, load_voxels
from openvoxel.voxels.model import VoxelModel

VIEWS = "views.json"
DIGESTS = "digests.json"
GROUP_NOTES = "groups.json"
MASKS = "masks.safetensors"
EMBEDDINGS = "evidence.safetensors"
_Share = Annotated[float, Field(ge=0, le=1)]
_Side = Annotated[int, Field(ge=1, le=2048)]


def build_files(model: VoxelModel, views_json: bytes, frame_digests: Sequence[str]) -> dict[str, bytes]:
    return {
        "voxels.safetensors": pack_arrays({name: t.cpu().numpy() for name, t in model.tensors().items()}),
        "space.json": model.space.model_dump_json(indent=2).encode(),
        VIEWS: views_json,
        DIGESTS: json.dumps(frame_digests).encode(),
    }


class _GroupNotes(BaseModel):
    """``groups.json``."""

    structure: dict[int, tuple[Literal["floor", "ground", "wall", "ceiling"], _Share]]
    flatness: dict[int, _Share]
    partial: list[int]
    # In the order of their runs in `observations.safetensors`: the id, the view, and the mask's shape.
    observations: list[tuple[int, str, _Side, _Side]]
    keyframes: list[tuple[str, _Side, _Side]] = []  # those of `masks.safetensors`: the view, and the shape


def group_files(groups: Groups, observations: Observations, masks: Mapping[str, Masks]) -> dict[str, bytes]:
    arrays = {"voxel_ids": groups.voxel_ids, "voxel_parts": groups.voxel_parts, "parents": groups.parents}
    if groups.numbers is not None:
        arrays |= {"numbers": groups.numbers, "given": np.array([groups.last_id], np.int32)}
    seen = [(id_, observation) for id_, own in observations.items() for observation in own]
    notes = {
        "structure": groups.structure,
        "flatness": groups.flatness,
        "partial": sorted(groups.partial),
        "observations": [(id_, own.view, *own.shape) for id_, own in seen],
        "keyframes": [(name, *own.atoms.shape) for name, own in masks.items()],
    }
    runs = {
        "edges": np.concatenate([own.edges for _, own in seen]),
        "ends": np.cumsum([len(own.edges) for _, own in seen]),
    }
    return {
        "groups.safetensors": pack_arrays({name: own for name, own in arrays.items() if own is not None}),
        GROUP_NOTES: _GroupNotes.model_validate(notes).model_dump_json().encode(),
        "observations.safetensors": pack_arrays(runs),
        MASKS: pack_arrays(
            {f"{row}.{key}": a for row, own in enumerate(masks.values()) for key, a in own.packed().items()}
        ),
    }


def caption_files(
    scene_map: SceneMap,
    embeddings: Embeddings,
    thumbnails: dict[str, bytes],
    models: ModelSettings,
    folder: str,
) -> dict[str, bytes]:
    """``folder`` is where these files will lie in the scene, which the map's thumbnail paths must say."""
    objects = [
        entry.model_copy(update={"thumbnail": f"{folder}/{entry.thumbnail}"}) for entry in scene_map.objects
    ]
    return {
        SCENE_MAP: scene_map.model_copy(update={"objects": objects}).model_dump_json(indent=2).encode(),
        EMBEDDINGS: pack_arrays({"pictures": embeddings.image, "texts": embeddings.text}),
        "models.json": models.model_dump_json(indent=2).encode(),
    } | thumbnails


def photo_root(record: Manifest | Update, folder: SceneFolder) -> Path:
    return record.photos or frame_records.photo_root(record.capture, folder.path, record.poses)


def load_frame_digests(folder: SceneFolder) -> list[str]:
    return folder.read_json("build", DIGESTS, list[str]) if DIGESTS in folder.record("build").files else []


def load_frames(folder: SceneFolder) -> list[Frame]:
    manifest = folder.manifest
    with folder.parsing():
        roots = (photo_root(own, folder) for own in manifest.captures)
        frames = frame_records.from_json(folder.read("build", VIEWS), *roots)
    # Version 1 named a depth map in place of the photo that a frame lacks.
    return frames if manifest.has_colour else [replace(frame, photo_source=None) for frame in frames]


def load_model(folder: SceneFolder, device: torch.device, voxels: Voxels | None = None) -> VoxelModel:
    """``voxels`` are the folder's, where the caller has read them already."""
    arrays, space = voxels or load_voxels(folder)
    with folder.parsing():
        return VoxelModel(**{name: torch.from_numpy(a).to(device) for name, a in arrays.items()}, space=space)


def load_for_captions(folder: SceneFolder, frames: Collection[str]) -> tuple[Groups, Observations]:
    """The groups with all that grouping noted of them."""
    groups, observations = load_groups(folder), defaultdict(list)
    with folder.parsing():
        notes = folder.read_json("group", GROUP_NOTES, _GroupNotes)
        runs = folder.read_arrays("group", "observations.safetensors")
        parts = np.split(runs["edges"], runs["ends"][:-1])
        for (id_, frame, height, width), edges in zip(notes.observations, parts, strict=True):
            steps = np.diff(edges, prepend=-1, append=height * width)
            if frame not in frames or edges.dtype.kind != "i" or not len(edges) or steps.min() < 1:
                raise ValueError("a mask does not fit its view")
            observations[id_].append(Observation(frame, (height, width), edges))
        if observations.keys() != set(groups.ids):
            raise ValueError("a group has no mask")
    structure: dict[int, tuple[str, float]] = {**notes.structure}
    return replace(
        groups, structure=structure, flatness=notes.flatness, partial=frozenset(notes.partial)
    ), observations


def load_masks(folder: SceneFolder, frames: Collection[str]) -> dict[str, Masks]:
    """The masks of each keyframe."""
    packed, masks = defaultdict[str, dict[str, np.ndarray]](dict), {}
    with folder.parsing():
        keyframes = folder.read_json("group", GROUP_NOTES, _GroupNotes).keyframes
        for key, array in folder.read_arrays("group", MASKS).items() if keyframes else ():
            packed[key.partition(".")[0]][key.partition(".")[2]] = array
        for row, (name, height, width) in enumerate(keyframes):
            if name not in frames or (own := Masks.unpacked(packed[str(row)], (width, height))) is None:
                raise ValueError("a mask does not fit its view")
            masks[name] = own
    return masks


def load_embeddings(folder: SceneFolder) -> tuple[Embeddings, ModelSettings]:
    """The embeddings with the models that made them, since a query has to be embedded by the same."""
    with folder.parsing():
        arrays = folder.read_arrays("caption", EMBEDDINGS)
        embeddings = Embeddings(arrays["pictures"], arrays["texts"])
        return embeddings, folder.read_json("caption", "models.json", ModelSettings)
