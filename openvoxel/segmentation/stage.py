"""The segmentation stage: SAM 2's nested masks for each keyframe."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from openvoxel.capture.frames import Frame
from openvoxel.checkpoints import Checkpoints, digest
from openvoxel.models.protocols import Segmenter
from openvoxel.models.workers import THIS_PROCESS, ModelJob, Workers
from openvoxel.progress import Progress
from openvoxel.segmentation.masking import masked_photo
from openvoxel.segmentation.masks import Masks
from openvoxel.segmentation.prompting import PromptOptions, segment_photo

logger = logging.getLogger(__name__)

PHOTO_SIZE = 1024  # SAM 2 looks at no more


@dataclass(frozen=True)
class Segmentation:
    """Segments frames, and caches each one's masks under a hash of its pixels.

    A frame's masks depend on nothing else, so other keyframes or another grouping ask the segmenter only
    about frames that it has not seen.
    """

    segmenter: Callable[[], Segmenter]  # called only if some frame is not in the store
    store: Checkpoints  # of this segmenter alone
    options: PromptOptions
    size: int  # the masks' longest side
    workers: Workers = THIS_PROCESS

    def masks(self, frames: Sequence[Frame], up: np.ndarray, progress: Progress) -> list[Masks]:
        """The masks of each frame, on its photo as stored. The segmenter sees it turned so ``up`` is up."""
        turns, found = [frame.camera.quarter_turns(up) for frame in frames], dict[int, Masks]()

        def jobs() -> Iterator[tuple[int, ModelJob[Segmenter, Masks]]]:
            for row, frame in enumerate(progress.track("Segmenting keyframes", frames)):
                camera = frame.camera.limited_to(self.size)
                photo = np.ascontiguousarray(np.rot90(masked_photo(frame.limited_to(PHOTO_SIZE)), turns[row]))
                size = (camera.height, camera.width) if turns[row] % 2 else (camera.width, camera.height)
                name = digest(photo, size, self.options)
                if (masks := Masks.stored(self.store, name, size)) is None:
                    yield row, partial(_segmented, name, photo, size, self.options)
                else:
                    found[row] = masks

        for row, masks in self.workers.run(self.segmenter, jobs(), self.store):
            logger.info("Segmented %s into %d masks.", frames[row].name, len(masks))
            found[row] = masks
        return [
            found[row].with_atoms(np.ascontiguousarray(np.rot90(found[row].atoms, -own)))
            for row, own in enumerate(turns)
        ]


def _segmented(
    name: str,
    photo: np.ndarray,
    size: tuple[int, int],
    options: PromptOptions,
    segmenter: Segmenter,
    store: Checkpoints,
) -> Masks:
    masks = segment_photo(segmenter, photo, size, options)
    store.save(name, masks.packed())
    return masks
