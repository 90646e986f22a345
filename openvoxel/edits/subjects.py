"""A file of the subjects of all found groups, so that a rename needs no voxels. It can be made again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from openvoxel.edits.corrections import Subject, groups_fingerprint
from openvoxel.store.checkpoints import FolderCheckpoints, pack_checked
from openvoxel.store.folder import SceneFolder

NAME = "subjects"


def subjects_file(folder: SceneFolder, subjects: Sequence[Subject]) -> dict[str, bytes]:
    """The file's name with its content."""
    arrays = {
        "groups": _stamp(folder),
        "owners": np.repeat([own.id for own in subjects], [len(own.points) for own in subjects]).astype("u2"),
        "points": np.concatenate([own.points for own in subjects]),
        "measures": np.array([(own.id, own.area, own.voxel_size) for own in subjects]),
    }
    return {f"{NAME}.safetensors": pack_checked(arrays)}


def stored_subject(folder: SceneFolder, id_: int) -> Subject | None:
    """The subject of a found id, without a category. None if the file is missing, damaged or outdated."""
    arrays = FolderCheckpoints(folder.path).load(NAME) or {}
    try:
        if not np.array_equal(arrays["groups"], _stamp(folder)):
            return None
        [(_, area, voxel_size)] = arrays["measures"][arrays["measures"][:, 0] == id_]
        points = arrays["points"][arrays["owners"] == id_].tolist()
        return Subject(id=id_, category="", points=points, area=area, voxel_size=voxel_size)
    except (KeyError, IndexError, TypeError, ValueError):
        return None


def _stamp(folder: SceneFolder) -> np.ndarray:
    return np.frombuffer(groups_fingerprint(folder).encode(), np.uint8)
