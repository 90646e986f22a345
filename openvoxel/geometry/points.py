"""Neighbours and normals of points and triangles."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

POINTS_AT_ONCE = 1 << 16


def nearest(tree: KDTree, points: np.ndarray, count: int, slack: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """[P, k] the distances and rows of each point's ``count`` nearest neighbours in the tree.

    With ``slack``, the search is approximate: a neighbour may be that share farther than the true one.
    """
    import torch  # here, so that a correction that searches nothing does not wait for it

    ranks = np.arange(min(count, tree.n)) + 1
    distances, rows = tree.query(points, ranks, eps=slack, workers=torch.get_num_threads())
    return distances.astype(np.float32), rows.astype(np.int32)


def connected(neighbours: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """[P] each point's connected component. ``joined`` [P, k] says which of its neighbours it is tied to."""
    edges = np.repeat(np.arange(len(joined), dtype=np.int32), joined.sum(axis=1)), neighbours[joined]
    return components(len(joined), np.stack(edges, axis=1))


def components(count: int, edges: np.ndarray) -> np.ndarray:
    """[count] each node's connected component, in the graph with these [E, 2] edges."""
    graph = coo_array((np.ones(len(edges), bool), (edges[:, 0], edges[:, 1])), (count, count))
    return connected_components(graph, directed=False)[1]


def clusters(points: np.ndarray, reach: float) -> np.ndarray:
    """[P] the same number for the points that hang together by steps within ``reach``."""
    return components(
        len(points), KDTree(points, balanced_tree=False).query_pairs(reach, output_type="ndarray")
    )


def nearest_within(points: np.ndarray, seeds: np.ndarray, reach: float) -> np.ndarray:
    """[P] the row of the seed that is nearest to each point, or -1 if none lies within ``reach``."""
    if not len(seeds):
        return np.full(len(points), -1)
    distances, rows = KDTree(seeds, balanced_tree=False).query(points, distance_upper_bound=reach)
    return np.where(distances < np.inf, rows, -1)


def surface_normals(points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """[P, 3] unit normals of either sign, by PCA over the [P, k] rows of each point's neighbours."""
    normals = []
    for rows in np.array_split(neighbours, -(-len(neighbours) // POINTS_AT_ONCE)):
        around = points[rows] - points[rows].mean(axis=1, keepdims=True)
        normals.append(np.linalg.eigh(around.swapaxes(1, 2) @ around)[1][:, :, 0])
    return np.concatenate(normals).astype(np.float32)


def neighbour_pairs(neighbours: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """[E, 2] the edges of a neighbour graph, each once, from the [P, k] rows where ``kept`` is true."""
    pairs = np.stack(np.broadcast_arrays(np.arange(len(neighbours))[:, None], neighbours), axis=-1)
    return distinct_pairs(pairs[kept])


def distinct_pairs(pairs: np.ndarray) -> np.ndarray:
    """[E, 2] the pairs without repeats and self-loops, each with its lower number first."""
    (first, second), size = pairs[pairs[:, 0] != pairs[:, 1]].T, pairs.max(initial=0) + 1
    ends = np.minimum(first, second), np.maximum(first, second)
    return np.stack(coo_array((np.ones(len(first), bool), ends), (size, size)).tocsr().tocoo().coords, axis=1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """[..., 3] the vectors at length 1. One without length stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def finite_faces(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The rows of the [F, 3] faces whose corners are all finite. A scanner writes NaN for a miss."""
    return np.flatnonzero(np.isfinite(points).all(axis=1)[faces].all(axis=1))


def area_vectors(triangles: np.ndarray) -> np.ndarray:
    """[F, 3] the normals of [F, 3, 3] triangles, each as long as its triangle's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def triangle_areas(triangles: np.ndarray) -> np.ndarray:
    """[F] the areas of [F, 3, 3] triangles."""
    return np.linalg.norm(area_vectors(triangles), axis=1)


def on_faces(triangles: np.ndarray, areas: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[count, 3] points spread evenly over [F, 3, 3] triangles, and the row of each one's triangle."""
    random = np.random.default_rng(0)
    chosen = np.searchsorted(areas.cumsum(), (np.arange(count) + 0.5) / count * areas.sum())
    shares = random.dirichlet(np.ones(3), count)
    return sum((shares[:, [n]] * triangles[chosen, n] for n in range(3)), start=np.zeros(3)), chosen
