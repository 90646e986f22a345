"""Greedy view cover: a few views that together show every patch of a surface."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array


def greedy_cover(quality: csr_array, repeat_value: float) -> Iterator[tuple[int, float]]:
    """Yields every view once, the most useful first, with what it adds to the views before it.

    Args:
        quality: [views, patches] how well each view shows each patch.
        repeat_value: the share of a patch's value that is left after each chosen view that shows it.
            With 0, one view of a patch is enough.

    The gains never rise, so the caller stops at the first one that is too small.
    """
    worth = np.ones(quality.shape[1])
    # A view's last gain bounds its present one, so only the views at the top of the heap are weighed again.
    heap = sorted(zip((-(quality @ worth)).tolist(), range(quality.shape[0]), strict=True))
    while heap:
        view = heapq.heappop(heap)[1]
        own = slice(quality.indptr[view], quality.indptr[view + 1])
        gain = float(quality.data[own] @ worth[quality.indices[own]])
        if heap and (-gain, view) > heap[0]:
            heapq.heappush(heap, (-gain, view))
        else:
            yield view, gain
            worth[quality.indices[own]] *= repeat_value
