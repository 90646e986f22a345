"""Finds the views that show each group best, and cuts it out of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import cv2
import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from openvoxel.capture.views import View
from openvoxel.grouping.drift import Drift
from openvoxel.grouping.groups import Groups
from openvoxel.grouping.matching import iou, overlaps
from openvoxel.grouping.view_choice import edge_strength
from openvoxel.models.roles import Region
from openvoxel.raster.rasterizer import Rasterizer

KEPT_VIEWS = 64
PHOTO_SIZE = 2048
FRAME_SIZE = 1024
CUTOUT_SIZE = 512
# The share of a picture from which more size counts for less.
AMPLE_AREA = 0.1
CUT_OFF_VALUE = 0.4
# What a view in which the segmenter did not find the group is worth, in place of the mask's IoU.
UNCONFIRMED_VALUE = 0.15
# Two views count as alike when they look at a thing from less than about this angle apart.
ALIKE_RADIANS = 0.15
MARGIN = 0.08
GREY = 128
# A backdrop is a large surface whose box shows much else, and the models would describe that instead.
# It has a bare square of this share of the picture's shorter side.
BACKDROP_AREA = 0.1
BACKDROP_FILL = 0.75
BARE_SIDE = 0.2
# A seam or a fold fills little of its crop and has the colour of the rest, so the crop is evidence only
# for the thing that it lies on. A thin thing that stands out does need its surroundings.
SEAM_FILL = 0.2
SEAM_CONTRAST = 45.0  # between 8-bit colours

Shown = TypeVar("Shown")


@dataclass(frozen=True)
class Cutout:
    """The box around a group in one photo."""

    picture: np.ndarray  # [H, W, 3] uint8
    mask: np.ndarray  # [H, W] uint8 coverage
    bare: np.ndarray | None  # of a backdrop, the largest square with nothing on it

    def portrait(self) -> np.ndarray:
        """The picture that is most of the group and least of other things."""
        return self.picture if self.bare is None else self.bare

    def evidence(self) -> list[np.ndarray]:
        """Portraits say what a thing is; the isolated crop keeps it from taking on its neighbours' looks."""
        return [self.isolated()] if self._is_seam() else [self.portrait(), self.isolated()]

    def _is_seam(self) -> bool:
        inside = self.mask > 127
        if self.bare is not None or not 0 < inside.mean() < SEAM_FILL:
            return False
        own, around = (np.median(self.picture[pixels], axis=0) for pixels in (inside, ~inside))
        return bool(np.linalg.norm(own - around) < SEAM_CONTRAST)

    def isolated(self) -> np.ndarray:
        """On plain grey."""
        share = self.mask[..., None] / 255
        return (share * self.picture + (1 - share) * GREY).round().astype(np.uint8)


class Sightings:
    """The groups as the segmented views show them."""

    def __init__(self, rasterizer: Rasterizer, groups: Groups, views: Sequence[View]) -> None:
        self._rasterizer, self._groups = rasterizer, groups
        self._finest_ids = torch.from_numpy(groups.finest_ids).to(rasterizer.device)
        self._whole_of = np.array([0, *map(groups.whole_of, groups.families)])
        # Every batch of groups comes back to most of the views.
        self._masks = lru_cache(KEPT_VIEWS)(self._traced)
        self._on_photo = lru_cache(KEPT_VIEWS)(
            lambda view: Drift.of(view, rasterizer).onto_photo(self._masks(view)[1])
        )
        self._views = [view for view in views if view.name in groups.view_masks]

    def best_views(self, centers: np.ndarray, count: int) -> dict[int, list[View]]:
        """For each id, up to ``count`` views, best first: large, whole, sharp and unlike each other."""
        values = np.array([self._values(view) for view in self._views]).T
        positions = np.array([view.camera.position for view in self._views])
        return {
            group: [self._views[index] for index in _varied(value, positions - center, count)]
            for group, (value, center) in enumerate(zip(values, centers, strict=True), 1)
        }

    def cutouts(self, chosen: dict[int, list[View]]) -> dict[int, list[Cutout]]:
        """For each group id, a cutout from each of its views. Reads each photo once."""
        return self._shown(chosen, PHOTO_SIZE, _cut, rendered_masks=False)

    def regions(self, chosen: dict[int, list[View]], *, rendered_masks: bool) -> dict[int, list[Region]]:
        """For each group id, its whole photos with their masks, in the capture's order, as a video is."""
        in_order = {group: sorted(views, key=self._views.index) for group, views in chosen.items()}
        return self._shown(in_order, FRAME_SIZE, _region, rendered_masks=rendered_masks)

    def _shown(
        self,
        chosen: dict[int, list[View]],
        size: int,
        show: Callable[[np.ndarray, np.ndarray], Shown],
        *,
        rendered_masks: bool,
    ) -> dict[int, list[Shown]]:
        wanted = defaultdict(list)
        for group, views in chosen.items():
            for view in views:
                wanted[view].append(group)
        shown = {}
        for view, groups in wanted.items():
            found, finest = self._masks(view)
            rendered = self._whole_of[finest]
            # No smaller than the masks, of which a sliver could vanish.
            photo = view.limited_to(max(size, *found.shape)).photo()
            for group in groups:
                whole, choices = self._whole_of[group], []
                if group != whole:
                    choices.append(np.isin(self._on_photo(view), self._groups.families[group]))
                if not rendered_masks:
                    choices.append(found == whole)
                shown[group, view] = show(photo, next(filter(np.any, choices), rendered == whole))
        return {group: [shown[group, view] for view in views] for group, views in chosen.items()}

    def _traced(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """The segmenter's masks of the objects, and a rendering of the finest ids."""
        found = self._groups.view_masks[view.name]
        hits = self._rasterizer.trace(view.camera.resized(found.shape[1], found.shape[0]))
        return found, hits.ids(self._finest_ids).cpu().numpy()

    def _values(self, view: View) -> np.ndarray:
        def per_group(ids: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(ids.ravel(), weights, minlength=self._groups.count + 1)[1:]

        found, finest = self._masks(view)
        rendered = self._whole_of[finest]
        edges = edge_strength(view.limited_to(max(found.shape)).photo(), (found.shape[1], found.shape[0]))
        pixels = per_group(rendered)
        sharpness = (per_group(rendered, edges.ravel()) / pixels.clip(min=1) + 1e-4) ** 0.5
        rim = sum(
            per_group(np.concatenate([ids[0], ids[-1], ids[:, 0], ids[:, -1]])) for ids in (found, rendered)
        )
        wholeness = np.interp(rim / np.sqrt(pixels.clip(min=1)), [0, 1], [1, CUT_OFF_VALUE])
        agreement = np.full(len(pixels), UNCONFIRMED_VALUE)
        matched = iou(overlaps(found.astype(np.int32), rendered)).diagonal()[1:]
        agreement[: len(matched)] = matched.clip(min=UNCONFIRMED_VALUE)
        area = pixels / rendered.size
        values = (area * np.minimum(area, AMPLE_AREA)) ** 0.375 * wholeness * sharpness * agreement
        # A part is seen well where its object is, and it fills much of that.
        own = np.bincount(finest.ravel(), minlength=len(self._whole_of))
        parts = np.array([own[self._groups.families[part]].sum() for part in self._groups.parent_of])
        owners = self._whole_of[self._groups.count + 1 :] - 1
        return np.concatenate([values, values[owners] * (parts / pixels[owners].clip(min=1) + 1e-9)])


def _varied(value: np.ndarray, towards_cameras: np.ndarray, count: int) -> list[int]:
    directions = towards_cameras / np.linalg.norm(towards_cameras, axis=1, keepdims=True).clip(min=1e-300)
    # A glimpse shows mostly other things, and would be evidence for them.
    value = np.where(value >= 0.25 * value.max(), value, 0)
    chosen: list[int] = []
    while len(chosen) < count and value.max() > 0:
        chosen.append(int(value.argmax()))
        apart = np.linalg.norm(directions - directions[chosen[-1]], axis=1)
        value = value * (1 - 0.5 * np.exp(-((apart / ALIKE_RADIANS) ** 2)))
        value[chosen[-1]] = 0
    return chosen


def _region(photo: np.ndarray, mask: np.ndarray) -> Region:
    grown = cv2.resize(mask.view(np.uint8), photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return Region(photo, grown.view(bool))


def _cut(photo: np.ndarray, mask: np.ndarray) -> Cutout:
    # Stray specks must not stretch the frame.
    pieces = ndimage.label(mask, np.ones((3, 3)))[0]
    sizes = np.bincount(pieces[mask])
    x, y, width, height = cv2.boundingRect((sizes >= 0.1 * sizes.max())[pieces].view(np.uint8))
    margin = MARGIN * np.sqrt(width * height) + 1
    box = np.clip([x - margin, y - margin, x + width + margin, y + height + margin], 0, mask.shape[::-1] * 2)
    shape = box[2:] - box[:2]
    size = np.maximum(shape * CUTOUT_SIZE / shape.max(), 8).round().astype(int)

    def framed(pixels: np.ndarray) -> np.ndarray:
        left, top, right, bottom = box / (mask.shape[::-1] * 2) * (pixels.shape[1::-1] * 2)
        image = Image.fromarray(pixels)
        return np.array(
            image.resize((size[0], size[1]), Image.Resampling.BICUBIC, (left, top, right, bottom))
        )

    is_backdrop = BACKDROP_AREA * mask.size <= mask.sum() < BACKDROP_FILL * width * height
    coverage = cv2.dilate(mask.astype(np.uint8) * 255, np.ones((3, 3), np.uint8))
    return Cutout(framed(photo), framed(coverage), _bare_square(photo, coverage) if is_backdrop else None)


def _bare_square(photo: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    room = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_C, 3)[1:-1, 1:-1]
    if 2 * room.max() < BARE_SIDE * min(mask.shape):
        return None
    middle, reach = np.array(np.unravel_index(room.argmax(), room.shape)), room.max() - 1
    scale = np.divide(photo.shape[:2], mask.shape)
    (top, left), (bottom, right) = (np.array([middle - reach, middle + reach]) * scale).astype(int)
    return cv2.resize(photo[top:bottom, left:right], (CUTOUT_SIZE, CUTOUT_SIZE), interpolation=cv2.INTER_AREA)
