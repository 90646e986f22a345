"""Masks as SVG paths, which the page lights, names and picks without asking again."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from openvoxel.geometry.masks import innermost_pixel

TOLERANCE = 0.8  # pixels by which a path may leave its mask
LEAST_SHARE = 0.02  # of a mask's largest island. Smaller islands and holes are specks


@dataclass(frozen=True)
class Outline:
    id: int
    path: str
    middle: tuple[int, int]  # the pixel that is farthest from its edge
    clearance: float  # pixels from there to the edge


def outlines_of(ids: np.ndarray) -> list[Outline]:
    """An outline for each id of an [H, W] picture, in which 0 is no object."""
    outlines = []
    for id_, box in enumerate(ndimage.find_objects(ids), 1):
        if box:
            mask, left, top = ids[box] == id_, box[1].start, box[0].start
            (x, y), clearance = innermost_pixel(mask)
            middle = int(x + left), int(y + top)
            outlines.append(Outline(id_, path_of(mask, (left, top)), middle, float(clearance)))
    return outlines


def outline_of(id_: int, corners: np.ndarray) -> Outline:
    """The outline of a rectangle with these [4, 2] corners."""
    (x, y), sides = corners.mean(axis=0), np.linalg.norm(np.diff(corners, axis=0), axis=1)
    return Outline(id_, polygon_path(corners), (int(x), int(y)), float(sides.min() / 2))


def path_of(mask: np.ndarray, offset: tuple[int, int] = (0, 0)) -> str:
    """The SVG path around an [H, W] mask whose corner lies at ``offset``. Holes follow the even-odd rule."""
    contours, _ = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
    )
    areas = [*map(cv2.contourArea, contours)]
    least = LEAST_SHARE * max(areas, default=0)
    return "".join(
        polygon_path(cv2.approxPolyDP(contour, TOLERANCE, True)[:, 0] + 0.5)
        for contour, area in zip(contours, areas, strict=True)
        if area >= least
    )


def polygon_path(corners: np.ndarray) -> str:
    return f"M{' '.join(f'{value:.1f}' for value in corners.ravel().tolist())}Z"
