"""Scores a scene's groups and answers against labelled masks. All figures are in percent."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from openvoxel.capture.images import read_mask
from openvoxel.errors import QueryError
from openvoxel.evaluation.metrics import best_overlap, mask_iou
from openvoxel.evaluation.query_file import LabelledQuery, read_queries
from openvoxel.geometry.camera import Camera
from openvoxel.progress import Progress
from openvoxel.scene import Scene


class QueryScore(BaseModel):
    text: str
    kind: str
    view: str
    ids: list[int]
    score: float  # the IoU; for a thing that is absent, 100 if nothing was returned and else 0


class Mean(BaseModel):
    count: int
    score: float


class Report(BaseModel):
    objects: int
    best_group: Mean | None  # over the distinct masks; None if there are none
    kinds: dict[str, Mean]
    queries: list[QueryScore]


def evaluate(scene: Scene, query_file: Path, progress: Progress) -> Report:
    """Asks each query of a query file, and scores the answers against its masks.

    Returns:
        Each query's score, the mean for each kind of query, and the best-group IoU.
    """
    queries = read_queries(query_file)
    objects = scene.scene_map.whole_count
    # First, since it also finds a bad view or mask before any model is loaded.
    best_group = _best_group(scene, queries, query_file)
    for note in scene.scene_map.notes:
        progress.note(note)
    scores = [
        _score(scene, query, query_file, progress) for query in progress.track("Scoring queries", queries)
    ]
    kinds = {query.kind: _mean([s.score for s in scores if s.kind == query.kind]) for query in queries}
    return Report(objects=objects, best_group=best_group, kinds=kinds, queries=scores)


def _best_group(scene: Scene, queries: Sequence[LabelledQuery], query_file: Path) -> Mean | None:
    """Gives each distinct mask the one object that overlaps it best: grouping apart from language."""
    distinct = {(scene.camera(q.view), q.mask_path(query_file)): q.view for q in queries}
    labels = (_label(scene, view, mask) for (_, mask), view in distinct.items() if mask is not None)
    scores = [best_overlap(truth, scene.render(camera).ids) for camera, truth in labels]
    return _mean(scores) if scores else None


def camera_for_label(
    scene: Scene, view: str, truth: np.ndarray, source: object, stretch: float = 0
) -> Camera:
    """The view's camera at the size of the labelled mask ``truth``.

    Raises QueryError, naming the mask as ``source``, if its aspect ratio differs from the view's by more than
    rounding and by more than the share ``stretch``.
    """
    camera, (height, width) = scene.camera(view), truth.shape
    aspect_error = abs(np.log(width * camera.height / (height * camera.width)))
    if not (camera.has_shape_of(width, height) or aspect_error <= stretch):
        raise QueryError(
            f"{source} is {width}x{height}, which is not the shape of the view {view} "
            f"({camera.width}x{camera.height}).",
            "Use a mask of the whole photo.",
        )
    return camera.resized(width, height)


def _label(scene: Scene, view: str, path: Path) -> tuple[Camera, np.ndarray]:
    """The view's camera at the size of the mask in ``path``, and that mask."""
    camera = camera_for_label(scene, view, truth := read_mask(path), path)
    if not truth.any():
        raise QueryError(f"{path} marks no pixel.", "For a thing that is absent, give null as the mask.")
    return camera, truth


def _score(scene: Scene, query: LabelledQuery, query_file: Path, progress: Progress) -> QueryScore:
    path = query.mask_path(query_file)
    if path is None:
        answer = scene.query(query.text, query.view)
        score = 0.0 if answer.ids else 100.0
    else:
        camera, truth = _label(scene, query.view, path)
        answer = scene.query(query.text, camera)
        assert answer.mask is not None
        score = mask_iou(answer.mask, truth)
    for note in answer.notes:
        if note not in scene.scene_map.notes:
            progress.note(f"{query.text!r}: {note}")
    return QueryScore(text=query.text, kind=query.kind, view=query.view, ids=answer.ids, score=score)


def _mean(scores: Sequence[float]) -> Mean:
    return Mean(count=len(scores), score=fmean(scores))
