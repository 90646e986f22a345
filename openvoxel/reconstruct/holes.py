"""Guesses the depth where a sensor measured none in any view, as on glossy and black things."""

from __future__ import annotations

import numpy as np

WIDEST = 0.2  # of the focal length
# Rims that differ in depth by more than this many times the hole's width belong to two things.
STEEPEST = 3.0
# A view with less surface than this looks into the open, where a gap in a thing is no fault of the sensor.
MIN_COVERED = 0.8


def bridged(depth: np.ndarray, usable: np.ndarray, focal: float) -> np.ndarray:
    """[H, W] depths inside the holes that a flat surface could span, the short way; 0 elsewhere.

    Only ``usable`` [H, W] pixels get one: what a mask hides is a hole on purpose.
    """
    if (depth[usable] > 0).sum() < MIN_COVERED * usable.sum():
        return np.zeros_like(depth)
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = np.where(depth > 0, 1 / depth, np.nan)
        across, width = _along_rows(inverse, focal)
        down, height = (values.T for values in _along_rows(inverse.T, focal))
        return np.nan_to_num(1 / np.where(width < height, across, down)) * usable


def _along_rows(inverse: np.ndarray, focal: float) -> tuple[np.ndarray, np.ndarray]:
    """A plane's inverse depth is linear in the pixels. With the holes' widths; NaN and inf for none."""
    known, places = np.isfinite(inverse), np.arange(inverse.shape[1], dtype=np.int32)
    rows, columns = np.nonzero(~known)
    left = np.maximum.accumulate(np.where(known, places, 0), axis=1)[rows, columns]
    right = np.minimum.accumulate(np.where(known, places, places[-1])[:, ::-1], axis=1)[rows, -1 - columns]
    first, last, span = inverse[rows, left], inverse[rows, right], right - left
    fits = (span < WIDEST * focal) & (np.abs(np.log(last / first)) < STEEPEST * span / focal)
    guess, width = np.full_like(inverse, np.nan), np.full_like(inverse, np.inf)
    guess[rows[fits], columns[fits]] = (first + (last - first) * (columns - left) / span)[fits]
    width[rows[fits], columns[fits]] = span[fits]
    return guess, width
