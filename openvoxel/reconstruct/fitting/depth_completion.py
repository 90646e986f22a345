"""Completes a patchy depth map with planes that bend or break mostly where the photo has an edge."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from scipy import sparse
from scipy.linalg import solveh_banded


@dataclass(frozen=True)
class CompletionOptions:
    cells: int = 48  # along the longer side
    reweightings: int = 5
    # In inverse depth. Larger residuals cost their size, not its square, so outliers and steps stay local.
    small_residual: float = 0.004
    slope_cost: float = 0.02  # against bending; keeps a plane that has only a few points from running off
    edge_contrast: float = 20.0  # grey levels, from which the depth may bend


OPTIONS = CompletionOptions()


def complete_depth(measured: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """[H, W] inverse depths, NaN where unknown, to smooth ones everywhere. ``grey`` may have any size."""
    height, width = measured.shape
    side = -(-max(height, width) // OPTIONS.cells)
    padded = np.pad(measured, ((0, -height % side), (0, -width % side)), constant_values=np.nan)
    blocks = torch.from_numpy(padded).unfold(0, side, side).unfold(1, side, side).flatten(2)
    cells, counts = blocks.nanmedian(dim=2).values.numpy().ravel(), blocks.isfinite().sum(dim=2).numpy()
    known = counts.ravel() > 0
    if not known.any():
        return np.ones_like(measured)

    shade = cv2.resize(grey, counts.shape[::-1], interpolation=cv2.INTER_AREA).ravel().astype(float)
    slopes, bends = _differences(*counts.shape)
    terms = sparse.vstack([sparse.eye_array(len(cells)).tocsr()[known], slopes, bends]).tocsr()
    wanted = np.zeros(terms.shape[0])
    wanted[: known.sum()] = cells[known]
    costs = np.concatenate(
        [
            np.interp(counts.ravel()[known], [1, side * side / 2], [0.5, 2]),
            np.full(slopes.shape[0], OPTIONS.slope_cost),
            0.1 + np.exp(-np.abs(bends @ shade) / OPTIONS.edge_contrast),
        ]
    )
    weights = costs
    for _ in range(OPTIONS.reweightings):
        weighted = terms.T * weights
        solution = _solved(weighted @ terms, weighted @ wanted)
        weights = costs / np.hypot(terms @ solution - wanted, OPTIONS.small_residual)
    low, high = np.quantile(cells[known], [0.02, 0.98])
    solution = solution.clip(low / 1.5, high * 1.5).astype(np.float32).reshape(counts.shape)
    return cv2.resize(solution, padded.shape[::-1])[:height, :width]


def _solved(matrix: sparse.sparray, wanted: np.ndarray) -> np.ndarray:
    """By a banded Cholesky factor, since a cell is tied only to those within two rows."""
    lower = sparse.tril(matrix, format="coo")
    bands = np.zeros(((lower.row - lower.col).max() + 1, len(wanted)))
    bands[lower.row - lower.col, lower.col] = lower.data
    return solveh_banded(bands, wanted, lower=True)


@lru_cache(maxsize=4)
def _differences(rows: int, columns: int) -> tuple[sparse.sparray, sparse.sparray]:
    """The first and the second differences of a flattened grid."""

    def along(count: int, order: int) -> sparse.sparray:
        return sparse.csr_array(np.diff(np.eye(count), order, axis=0))

    def stacked(*orders: tuple[int, int]) -> sparse.sparray:
        return sparse.vstack([sparse.kron(along(rows, a), along(columns, b), "csr") for a, b in orders])

    return stacked((1, 0), (0, 1)), stacked((2, 0), (1, 1), (0, 2))
