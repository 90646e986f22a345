"""What the captioning stage asks of a method that writes captions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from openvoxel.checkpoints import Checkpoints
from openvoxel.progress import Progress
from openvoxel.scenemap.entries import Caption
from openvoxel.scenemap.observations import Observations
from openvoxel.segmentation.crops import Photos

TASK = "Captioning objects"


class Captioner(Protocol):
    def captions(
        self,
        shown: Observations,
        named: Mapping[int, Caption],
        photos: Photos,
        progress: Progress,
        checkpoints: Checkpoints,
    ) -> list[Caption]:
        """A caption for each id of ``shown``. ``named`` has its category and its colours so far."""
        ...
