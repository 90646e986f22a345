"""A soft threshold."""

from __future__ import annotations

import numpy as np


def ramp(value: np.ndarray | float, low: float, high: float) -> np.ndarray:
    """0 at ``low`` and 1 at ``high``, straight between them and level beyond."""
    return np.clip((value - low) / (high - low), 0, 1)
