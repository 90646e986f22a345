"""The geometry of a scene as one query sees it: the truth of each relation, for entries by their rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.ramp import ramp
from openvoxel.messages import Message
from openvoxel.relations import layout
from openvoxel.relations.layout import Layout, Viewpoint
from openvoxel.relations.shapes import Shape, Shapes
from openvoxel.retrieval import predicates
from openvoxel.retrieval.plan import Relation
from openvoxel.scenemap.entries import SceneObject, whole_rows
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.scenemap.vocabulary import UNDERFOOT

SIDES = ("left of", "right of", "in front of", "behind")
NEEDS_A_VIEW = "the query depends on where one looks from.", Message("Name a view with {option:view}.")
SURFACE_POINTS = 400
WITHIN_TOLERANCE = 0.1  # of the distance, on either side of it


@dataclass(frozen=True)
class QueryView:
    camera: Camera
    visible_ids: np.ndarray


@dataclass(frozen=True, eq=False)
class SpatialContext:
    """The scene's geometry, and the query's view if it has one. Entries are given by their rows."""

    objects: Sequence[SceneObject]
    groups: Hierarchy
    make_shapes: Callable[[], Shapes]  # a plain name needs none
    cameras: Mapping[str, Camera]  # by the names in the entries' views
    metres_per_unit: float | None = None
    view: QueryView | None = None

    def table(
        self,
        relation: Relation,
        rows: np.ndarray,
        beliefs: np.ndarray,
        anchors: Sequence[tuple[np.ndarray, np.ndarray]],
        viewpoint: Viewpoint | None,
    ) -> np.ndarray:
        """The truth of a relation from 0 to 1, with an axis for the candidates and one for each anchor.

        Each anchor is the rows of its own candidates, and their beliefs.
        """
        kind, things = relation.kind, self.layout(rows)
        if kind == "in view":
            return self.seen(rows).astype(float)
        if kind == "in corner":
            return layout.in_corner(things, self._structure("wall"), self._structure(*UNDERFOOT))
        if not anchors:
            return predicates.chance_of_rank(
                predicates.sort_key(kind, things, beliefs, viewpoint), beliefs, relation.rank
            )
        (others, other_beliefs), other = anchors[0], self.layout(anchors[0][0])
        apart = ~self.overlaps(rows, others)  # a thing is not its own anchor
        if kind == "between":
            seconds = anchors[1][0]
            table = predicates.between(things, other, self.layout(seconds)) * ~self.overlaps(others, seconds)
            return table * apart[:, :, None] * ~self.overlaps(rows, seconds)[:, None]
        if kind in predicates.CONTACTS:
            odds = np.outer(beliefs, other_beliefs) * apart
            table = predicates.in_contact(kind, things, other, odds)
            own_wholes = whole_rows(self.objects)[rows]
            if kind in ("on", "in") and (table.max(axis=1) < 0.5)[parts := own_wholes != rows].any():
                # A part lies on whatever its whole lies on.
                wholes = self.layout(own_wholes[parts])
                table[parts] = np.maximum(
                    table[parts], predicates.in_contact(kind, wholes, other, odds[parts])
                )
            if kind in ("on", "in", "part of"):
                return np.maximum(table, self.inside(rows, others))
            return np.maximum(table, self.inside(others, rows).T * (kind != "near"))
        if kind in ("closest", "farthest"):
            keys = layout.distances(things, other).T * (-1 if kind == "closest" else 1)
            columns = [
                predicates.chance_of_rank(own, beliefs * is_apart, relation.rank)
                for own, is_apart in zip(keys, apart.T, strict=True)
            ]
            return np.stack(columns, axis=1) * apart
        return self._placed(relation, rows, others, viewpoint) * apart

    def _placed(
        self, relation: Relation, rows: np.ndarray, others: np.ndarray, viewpoint: Viewpoint | None
    ) -> np.ndarray:
        kind, things, other = relation.kind, self.layout(rows), self.layout(others)
        if kind in ("above", "under"):
            return layout.above(things, other) if kind == "above" else layout.above(other, things).T
        if kind in predicates.COMPARATIVES:
            return predicates.exceeds(kind, things, other)
        if kind == "opposite":
            return layout.opposite(things, other, self._fronts(rows), self._fronts(others))
        if relation.metres:
            reach = relation.metres / self.scale()
            close = layout.box_gaps(things, other) < 2 * reach
            shares = np.where(close, layout.pairwise(layout.gap, things, other, close) / reach, np.inf)
            return ramp(shares, 1 + WITHIN_TOLERANCE, 1 - WITHIN_TOLERANCE)
        if viewpoint:
            return predicates.to_a_side(kind, things, other, viewpoint)
        alone = others[:, None]
        return np.hstack([predicates.to_a_side(kind, things, self.layout(a), self.facing(a)) for a in alone])

    def scale(self) -> float:
        if not self.metres_per_unit:
            raise QueryError(
                "the scene has no scale, so it knows no lengths.", Message("Give one with {command:scale}.")
            )
        return self.metres_per_unit

    def row_of(self, id_: int) -> int:
        return self.groups.ids.index(id_)

    def layout(self, rows: np.ndarray) -> Layout:
        shapes = self.make_shapes()
        return Layout([shapes.of([self.objects[row].id]) for row in rows.tolist()])

    def viewpoint(self) -> Viewpoint | None:
        """The viewpoint of the query's view, or None without one."""
        if self.view is None:
            return None
        pose = self.make_shapes().upright_from_world @ self.view.camera.world_from_cam[:3]
        return Viewpoint(position=pose[:, 3], right=pose[:, 0], forward=pose[:, 2])

    def facing(self, rows: np.ndarray) -> Viewpoint:
        """The viewpoint of someone who faces these entries, taken together."""
        return layout.facing(Shape.union(self.layout(rows).shapes), self._camera_positions(rows))

    def seen(self, rows: np.ndarray) -> np.ndarray:
        if self.view is None:
            raise QueryError(*NEEDS_A_VIEW)
        return np.isin([self.objects[row].id for row in rows], self.view.visible_ids)

    def surface(self, entry: SceneObject) -> np.ndarray:
        """[P, 3] a few world points that are spread over an entry."""
        shapes = self.make_shapes()
        return shapes.of([entry.id]).points[:SURFACE_POINTS] @ shapes.upright_from_world

    def inside(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[T, O] whether each of ``rows`` is a part of each of ``others``."""
        table = np.zeros((len(rows), len(others)), bool)
        places = {self.objects[row].id: place for place, row in enumerate(rows.tolist())}
        for column, other in enumerate(others.tolist()):
            parts = self.groups.families[self.objects[other].id][1:]
            table[[places[id_] for id_ in parts if id_ in places], column] = True
        return table

    def overlaps(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[T, O] whether two entries share voxels."""
        return np.equal.outer(rows, others) | self.inside(rows, others) | self.inside(others, rows).T

    def _fronts(self, rows: np.ndarray) -> np.ndarray:
        return np.array([-self.facing(alone).forward for alone in rows[:, None]])

    def _camera_positions(self, rows: np.ndarray) -> np.ndarray:
        """[n, 3] where the entries' best photos were taken. People scan a thing from its front."""
        names = [name for row in rows for name in self.objects[row].views if name in self.cameras]
        positions = np.array([self.cameras[name].position for name in names or self.cameras])
        return positions @ self.make_shapes().upright_from_world.T

    def _structure(self, *names: str) -> Layout:
        named = [entry.kind == "structure" and entry.category.endswith(names) for entry in self.objects]
        return self.layout(np.flatnonzero(named))
