"""Which frames of a long scan are fused."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from openvoxel.capture.views import View, evenly_spaced

USUAL_VIEWS = 300
# Between two poses: the turn in radians, plus the step as a share of the distance to the surfaces.
MAX_GAP = 0.15


def keyframes(views: Sequence[View], limit: int | None, distance: float) -> list[View]:
    """Evenly spaced frames. Without a ``limit``, also those whose pose is far from that of all the rest."""
    chosen = np.zeros(len(views), bool)
    chosen[evenly_spaced(len(views), limit or USUAL_VIEWS)] = True
    if limit is None:
        positions = np.array([view.camera.position for view in views]) / distance
        forward = np.array([view.camera.rotation[:, 2] for view in views])
        for index in np.flatnonzero(~chosen):
            gaps = sum(np.linalg.norm(each[chosen] - each[index], axis=1) for each in (positions, forward))
            chosen[index] = np.min(gaps) > MAX_GAP
    return [view for view, kept in zip(views, chosen, strict=True) if kept]
