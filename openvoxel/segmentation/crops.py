"""Crops objects out of their photos, and embeds the crops with the image model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from PIL import Image

from openvoxel.capture.frames import Frame
from openvoxel.checkpoints import Checkpoints, digest
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.masks import innermost_pixel
from openvoxel.models.protocols import ImageEmbedder, Region
from openvoxel.models.workers import THIS_PROCESS, ModelJob, Workers
from openvoxel.progress import Progress
from openvoxel.scenemap.observations import Observation
from openvoxel.segmentation.masking import masked_photo
from openvoxel.segmentation.masks import main_box

PHOTO_SIZE = 2048
REGION_SIZE = 1024
CROP_SIZE = 512
MARGIN = 0.2  # around a crop's object, as a share of the object's side
BACKGROUND_FROM = 0.4  # the share of the photo's rim from which a mask is its background
RIM_INSET = 0.03  # of the photo's side: undistorted photos have a black edge


@dataclass(frozen=True, eq=False)
class Crop:
    picture: np.ndarray  # [H, W, 3] uint8, upright
    mask: np.ndarray  # [H, W] uint8: how much of each pixel the thing covers


class Photos:
    """The photos that observations name, as the models are shown them: upright."""

    def __init__(self, frames: Sequence[Frame], up: np.ndarray) -> None:
        self._views, self.up = {frame.name: frame for frame in frames}, up

    def camera(self, name: str) -> Camera:
        return self._views[name].camera

    def crops(self, observations: Sequence[Observation]) -> list[Crop]:
        crops = {row: crop(*shown) for rows in self.by_view(observations) for row, shown in rows.items()}
        return [crops[row] for row in range(len(observations))]

    def regions(self, observations: Sequence[Observation]) -> list[Region]:
        """Whole photos with their masks, in the capture's order, as a video is."""
        regions = []
        for rows in self.by_view(observations, REGION_SIZE):
            for photo, mask in rows.values():
                grown = cv2.resize(
                    mask.view(np.uint8), photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT
                )
                regions.append(Region(photo, grown.view(bool)))
        return regions

    def by_view(
        self, observations: Sequence[Observation], size: int = PHOTO_SIZE
    ) -> Iterator[dict[int, tuple[np.ndarray, np.ndarray]]]:
        """For each photo in turn, the photo and the mask of each observation in it, by that one's row."""
        rows = defaultdict(list)
        for row, observation in enumerate(observations):
            rows[observation.view].append(row)
        for name, frame in self._views.items():
            if name in rows:
                turns = frame.camera.quarter_turns(self.up)
                # No smaller than the masks, of which a sliver could vanish.
                side = max(size, *observations[rows[name][0]].shape)
                photo = _turned(masked_photo(frame.limited_to(side)), turns)
                yield {row: (photo, _turned(observations[row].mask(), turns)) for row in rows[name]}


@dataclass(frozen=True)
class CropEmbedder:
    """Embeds crops, and caches each by its photo and mask, so that a new grouping embeds only new ones.

    The model sees the whole crop and pools over the mask. With the surroundings greyed out, it names far
    fewer objects.
    """

    photos: Photos
    make_embedder: Callable[[], ImageEmbedder]
    store: Checkpoints  # of this embedder alone
    device: torch.device
    progress: Progress
    workers: Workers = THIS_PROCESS

    def mean_embeddings(self, things: Sequence[Sequence[Observation]], task: str) -> np.ndarray:
        """[T, D] for each object, the mean embedding of its observations as a unit vector."""
        observations = [observation for own in things for observation in own]
        vectors: dict[int, np.ndarray] = {}

        def jobs() -> Iterator[tuple[dict[int, str], ModelJob[ImageEmbedder, dict[str, np.ndarray]]]]:
            """One for each photo that has new masks, under the key of each of its observations."""
            for shown in self.photos.by_view(observations):
                self.progress.update(task, len(vectors), len(observations))
                photo = next(iter(shown.values()))[0]
                keys = {row: digest(np.packbits(mask), mask.shape) for row, (_, mask) in shown.items()}
                known = self.store.load(name := digest(photo)) or {}
                if new := {keys[row]: mask for row, (_, mask) in shown.items() if keys[row] not in known}:
                    yield keys, partial(_embedded, name, photo, new, known, self.device.type != "cpu")
                else:
                    vectors.update({row: known[key] for row, key in keys.items()})

        for keys, known in self.workers.run(self.make_embedder, jobs(), self.store):
            vectors.update({row: known[key] for row, key in keys.items()})
        self.progress.update(task, len(vectors), len(observations))
        starts = np.cumsum([0, *map(len, things)])[:-1]
        sums = np.add.reduceat([vectors[row] for row in range(len(observations))], starts)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _embedded(
    name: str,
    photo: np.ndarray,
    new: dict[str, np.ndarray],
    known: dict[str, np.ndarray],
    at_once: bool,
    embedder: ImageEmbedder,
    store: Checkpoints,
) -> dict[str, np.ndarray]:
    """The ``known`` embeddings of a photo, with those of the ``new`` masks on it."""

    def embedded(some: list[np.ndarray]) -> np.ndarray:
        crops = [crop(photo, mask) for mask in some]
        return embedder.embed_crops([own.picture for own in crops], [own.mask for own in crops])

    # One at a time on a CPU, where 8-bit layers would round a crop by what shares its batch.
    batches = [[*new.values()]] if at_once else [[mask] for mask in new.values()]
    known = known | dict(zip(new, np.concatenate([*map(embedded, batches)]), strict=True))
    store.save(name, known)
    return known


def crop(photo: np.ndarray, mask: np.ndarray) -> Crop:
    """The box around a mask, with a margin. The photo may have more pixels than the mask.

    The box of a background would be a picture of what lies on it, so that gets its largest square instead.
    """
    first, last = main_box(mask)
    margin = MARGIN * np.sqrt(np.prod(last + 1 - first)) + 1
    if is_background(mask):
        middle, radius = innermost_pixel(mask, chessboard=True)
        first, last, margin = np.array(middle), np.array(middle), radius - 1
    box = np.concatenate([first - margin, last + 1 + margin]).clip(0, mask.shape[::-1] * 2)
    shape = box[2:] - box[:2]
    width, height = np.maximum(shape * CROP_SIZE / shape.max(), 8).round().astype(int)

    def framed(pixels: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
        left, top, right, bottom = box / (mask.shape[::-1] * 2) * (pixels.shape[1::-1] * 2)
        return np.array(
            Image.fromarray(pixels).resize((width, height), resampling, (left, top, right, bottom))
        )

    return Crop(
        framed(photo, Image.Resampling.BICUBIC), framed(mask.view(np.uint8) * 255, Image.Resampling.BILINEAR)
    )


def is_background(mask: np.ndarray) -> bool:
    """Whether the mask covers much of the photo's rim, as a floor or a table top does."""
    inset = int(RIM_INSET * min(mask.shape))
    rim = np.concatenate([mask[inset], mask[-1 - inset], mask[:, inset], mask[:, -1 - inset]])
    return bool(rim.mean() > BACKGROUND_FROM)


def _turned(pixels: np.ndarray, turns: int) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(pixels, turns))
