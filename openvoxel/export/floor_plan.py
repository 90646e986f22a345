"""The scene from above, with each thing's outline."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from openvoxel.errors import QueryError
from openvoxel.export.selection import Selection
from openvoxel.geometry.box import UprightBox
from openvoxel.geometry.transform import upright_from_world
from openvoxel.scenemap.rooms import storey_at

SIZE = 900  # pixels along the longer side
MARGIN = 0.08  # around the things, as a share of that side
PAPER = 255
LABEL_ROOM = (26, 14)  # pixels that a number takes
_CORNERS = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """A picture from above, and the things' outlines on it. Places are in pixels, with y down."""

    picture: np.ndarray  # [H, W, 3] uint8
    outlines: dict[int, np.ndarray]  # [4, 2] by id, the largest first
    pixel_from_world: np.ndarray  # [2, 4]

    @classmethod
    def of(cls, selection: Selection, storey: int | None = None) -> FloorPlan:
        """The plan of the selected objects or, in a scene with several storeys, of those on one.

        Raises:
            QueryError: if none of them is on that storey.
        """
        state = selection.state
        entries = selection.things or selection.objects
        if storey is not None:
            entries = [entry for entry in entries if storey_at(entry.center, state.scene_map) == storey]
            if not entries:
                raise QueryError(f"nothing is on storey {storey}.", "The lowest is 0.")
        boxes = {entry.id: entry.upright_box or state.shapes.upright_box(entry.id) for entry in entries}
        boxes = dict(sorted(boxes.items(), key=lambda item: -item[1].size[0] * item[1].size[1]))
        plan_from_world = _along_the_furniture([*boxes.values()], state.up)
        corners = np.array([_footprint(box, state.up) for box in boxes.values()]) @ plan_from_world[:2].T
        low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
        margin = MARGIN * (high - low).max()
        low, sides = low - margin, high - low + 2 * margin

        (points, colours), owners = selection.points(), selection.owners[selection.point_rows]
        on_storey = storey is None or storey_at(points, state.scene_map) == storey
        points = points @ plan_from_world.T
        # A ceiling and what hangs from it would hide the rest.
        ceilings = [
            entry.id
            for entry in selection.objects
            if (entry.kind, entry.category) == ("structure", "ceiling")
        ]
        top = np.median([box.center @ state.up + box.size[2] / 2 for box in boxes.values()])
        shown = np.isin(owners, [*boxes]) | (points[:, 2] <= top)
        shown &= ~np.isin(owners, ceilings) & on_storey
        # A cell smaller than the voxels would leave gaps.
        cell = max(sides.max() / SIZE, 1.5 * float(np.median(selection.model.world_sizes()[selection.solid])))
        cells = _from_above(points[shown] - [*low, 0], colours[shown], cell, sides)
        zoom = SIZE / max(cells.shape[:2])
        picture = cv2.resize(cells, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
        outlines = dict(zip(boxes, (corners - low) / cell * zoom, strict=True))
        return cls(picture, outlines, np.column_stack([plan_from_world[:2], -low]) * zoom / cell)

    @property
    def pixels_per_unit(self) -> float:
        return float(np.linalg.norm(self.pixel_from_world[0, :3]))

    def pixels(self, points: ArrayLike) -> np.ndarray:
        """[..., 2] the places in the picture of [..., 3] world points."""
        return np.asarray(points) @ self.pixel_from_world[:, :3].T + self.pixel_from_world[:, 3]

    @property
    def labels(self) -> dict[int, np.ndarray]:
        """Where the ids are written. One that would cover a larger thing's is left out."""
        places: dict[int, np.ndarray] = {}
        for id_, corners in self.outlines.items():
            middle = corners.mean(axis=0).round(1)
            if (np.abs(np.reshape([*places.values()], (-1, 2)) - middle) >= LABEL_ROOM).any(axis=1).all():
                places[id_] = middle
        return places

    def scale_bar(self, metres_per_unit: float | None) -> tuple[float, str]:
        """A round length's pixels, and its words."""
        pixels = self.pixels_per_unit / (metres_per_unit or 1)
        length = 10 ** np.floor(np.log10(self.picture.shape[1] / 2 / pixels))
        return round(
            length * pixels, 1
        ), f"{length:g} m" if metres_per_unit else f"{length:g} in the capture's units"


def _along_the_furniture(boxes: list[UprightBox], up: np.ndarray) -> np.ndarray:
    """[3, 3] to x right, y down and z up, turned so that the long things run along x or y."""
    upright = upright_from_world(up)
    x, y, _ = upright @ np.array([box.along for box in boxes]).T
    # Times four, since a quarter turn is as good.
    turn = np.angle(np.exp(4j * np.arctan2(y, x)) @ [box.size[0] ** 2 for box in boxes]) / 4
    cosine, sine = np.cos(turn), np.sin(turn)
    return np.array([[cosine, sine, 0], [sine, -cosine, 0], [0, 0, 1]]) @ upright


def _footprint(box: UprightBox, up: np.ndarray) -> np.ndarray:
    return box.center + (_CORNERS * box.size[:2]) @ [box.along, np.cross(up, box.along)]


def _from_above(points: np.ndarray, colours: np.ndarray, cell: float, sides: np.ndarray) -> np.ndarray:
    """The colour of the highest point in each cell."""
    width, height = np.ceil(sides / cell).astype(int)
    x, y = np.floor(points[:, :2] / cell).astype(int).T
    inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    inside = inside[np.argsort(-points[inside, 2])]
    highest = inside[np.unique(y[inside] * width + x[inside], return_index=True)[1]]
    picture = np.full((height, width, 3), PAPER, np.uint8)
    picture[y[highest], x[highest]] = colours[highest]
    return picture
