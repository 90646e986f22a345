"""The ways to colour a scene other than as it looks: by object, by class and by uncertainty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from openvoxel.errors import SceneError
from openvoxel.export.labelled_ply import label_colours, legend
from openvoxel.export.palette import as_hex, id_colours
from openvoxel.messages import Message
from openvoxel.scene import Scene

Mode = Literal["colour", "objects", "classes", "uncertainty"]
UNCERTAINTIES = {"sure of its class": 0.0, "in doubt": 0.5, "unsure": 1.0}


@dataclass(frozen=True, eq=False)
class Colouring:
    colours: np.ndarray  # [N, 3] uint8, for each voxel of the scene
    legend: list[tuple[str, str]]  # names, each with its colour as in CSS

    @classmethod
    def of(cls, scene: Scene, mode: Mode) -> Colouring | None:
        """The colouring of a mode, or None for the scene's own colours."""
        state = scene.state
        if mode == "colour":
            return None
        if mode == "objects":
            return cls(id_colours(state.groups.voxel_ids), [])
        if (labels := scene.latest_labels()) is None:
            raise SceneError(
                "the scene has no classes yet.", Message("Run {command:label}, then choose this again.")
            )
        colours = np.zeros((len(state.kept), 3), np.uint8)
        if mode == "classes":
            colours[state.kept] = label_colours(labels)
            return cls(colours, [(str(row["class"]), str(row["colour"])) for row in legend(labels)])
        colours[state.kept] = _viridis(labels.uncertainty)
        shades = map(as_hex, _viridis(np.array([*UNCERTAINTIES.values()])))
        return cls(colours, [*zip(UNCERTAINTIES, shades, strict=True)])


def _viridis(values: np.ndarray) -> np.ndarray:
    column = (255 * values.clip(0, 1)).astype(np.uint8)[:, None]
    return cv2.applyColorMap(column, cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
