"""Reads the objects from the tree of superpoints."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from openvoxel.grouping import structure
from openvoxel.grouping.affinity import Meanings, Pieces
from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.recognition import Recogniser, Recognition
from openvoxel.grouping.region_graph import RegionGraph
from openvoxel.grouping.structure import THING
from openvoxel.grouping.tree import Tree, agglomerate, by_size
from openvoxel.scenemap.hierarchy import rows_by_id
from openvoxel.scenemap.vocabulary import FURNITURE, STRUCTURE

SAME_NODE = 0.7  # the share of an ancestor from which a node is only another outline of it
BETTER_OUTLINED = 0.04  # of support
USUAL_SIZE = 0.02  # of a picture
SIZE_RANGE = (-2, 1)  # e-folds from that, within which size counts as evidence
OBJECT_VIEWS = 3
AFFINITY_STEPS = np.array([0.3, 0.15, 0])  # above the least, so that the surest join first
SCRAP_AFFINITIES = (0.1, -0.05, -0.2)


@dataclass(frozen=True, eq=False)
class Objects:
    labels: np.ndarray  # [S] each superpoint's object, -1 = none
    kinds: np.ndarray  # [O]
    confidences: np.ndarray  # [O] in the kind
    seen: Recognition


@dataclass(frozen=True, eq=False)
class ObjectReader:
    tree: Tree
    recogniser: Recogniser
    least_pixels: float  # of an object, in its best frame
    options: ConsensusOptions

    def objects(self) -> Objects:
        """Pieces join by their affinity, and each union is looked at anew. It is kept if it is something."""
        labels, seen = self._pieces()
        options, classifier = self.options, self.recogniser.classifier
        piece_support = self.recogniser.superpoints.merged(labels).support[labels]
        # Furniture is often recognised only once some of its pieces have joined.
        rounds = (Pieces.affinities, False), (Pieces.furniture_affinities, False), (Pieces.affinities, True)
        for affinities, across_gaps in rounds:
            pieces = self._described(labels, seen)
            joined = agglomerate(
                pieces.bridges() if across_gaps else pieces.graph,
                partial(affinities, pieces),
                options.object_affinity + AFFINITY_STEPS,
            )[-1]
            labels, graph = joined[labels], pieces.graph.merged(joined)
            shown = graph.most_pixels >= self.least_pixels
            regions = [*compress(rows_by_id(labels, len(graph) - 1), shown)]
            seen = self.recogniser.recognise(regions, OBJECT_VIEWS, "Recognising objects")
            seen = seen.rows(np.where(shown, shown.cumsum() - 1, -1))
        kinds, confidences = self._kinds(labels, seen)
        # A union that no mask ever held is as well outlined as its pieces are.
        support = np.maximum(
            graph.support,
            np.bincount(labels, piece_support * self.recogniser.superpoints.sizes) / graph.sizes,
        )
        size = np.log(graph.most_pixels / (USUAL_SIZE * self.recogniser.frame_pixels) + 1e-9).clip(
            *SIZE_RANGE
        )
        confidence = classifier.best_term(
            classifier.as_wholes(seen.probabilities) * ~classifier.called(STRUCTURE)
        )
        is_something = support + confidence + options.size_worth * size >= options.min_evidence
        is_something &= support >= options.min_support
        kept = shown & (is_something | (kinds != THING))
        return Objects(_onto_surfaces(self._described(labels, seen), kept)[labels], kinds, confidences, seen)

    def _pieces(self) -> tuple[np.ndarray, Recognition]:
        """[S] each superpoint's piece, and what the pieces show.

        They are the tree's roots, less the things that lie in or on them.
        """
        tree, options, regions = self.tree, self.options, self.tree.regions
        least = options.min_piece * self.least_pixels
        nodes, labels = np.flatnonzero(tree.parents < 0).tolist(), np.zeros(tree.members.shape[0], int)
        for row, node in enumerate(nodes):
            labels[tree.leaves(node)] = row
        inner = [
            node
            for node in tree.outlined(options.inner_support, least, SAME_NODE)
            if regions.sizes[node] < SAME_NODE * regions.sizes[nodes[labels[tree.leaves(node)[0]]]]
        ]
        shown = [node for node in nodes if regions.most_pixels[node] >= least] + inner
        seen = self.recogniser.recognise(
            [*map(tree.leaves, shown)], options.piece_views, "Recognising pieces"
        )
        rows = {node: row for row, node in enumerate(shown)}
        meanings = Meanings.of(seen.probabilities, self.recogniser.classifier)
        holds = meanings.holds(options)
        for node in sorted(inner, key=lambda node: -regions.sizes[node]):
            leaves = tree.leaves(node)
            host = nodes[labels[leaves[0]]]
            own, its = np.array([rows[node]]), np.array([rows[host]])
            # A host is often named after what lies on it, but is then outlined less well.
            stands_out = regions.support[node] > regions.support[host] + BETTER_OUTLINED
            probability = (
                np.maximum(meanings.other_name(own, its), meanings.simple[own] * stands_out) * holds[its]
            )
            if probability[0] >= options.inner_probability and (labels == labels[leaves[0]]).sum() > len(
                leaves
            ):
                labels[leaves] = len(nodes)
                nodes.append(node)
        return labels, seen.rows([rows.get(node, -1) for node in nodes])

    def _described(self, labels: np.ndarray, seen: Recognition) -> Pieces:
        classifier, kinds = self.recogniser.classifier, self._kinds(labels, seen)[0]
        settled = seen.probabilities.copy()
        for kind, name in structure.NAMES.items():
            settled[kinds == kind] = classifier.named(name)
        return Pieces(
            self.recogniser.superpoints.merged(labels),
            self.recogniser.moments.merged(labels),
            Meanings.of(settled, classifier),
            seen.known,
            kinds,
            classifier.called(*FURNITURE),
            self.recogniser.frame_pixels,
            self.options,
        )

    def _kinds(self, labels: np.ndarray, seen: Recognition) -> tuple[np.ndarray, np.ndarray]:
        moments, classifier = self.recogniser.moments.merged(labels), self.recogniser.classifier
        return structure.kinds(seen, moments, self.recogniser.eyes, classifier, self.options)


def _onto_surfaces(regions: Pieces, kept: np.ndarray) -> np.ndarray:
    """[R] each region's own row if it is kept. A scrap takes that of its best larger neighbour, or -1."""

    def affinities(graph: RegionGraph, labels: np.ndarray) -> np.ndarray:
        is_scrap = np.bincount(labels, kept) == 0
        return np.where(is_scrap[by_size(graph, graph.edges)[0]], regions.affinities(graph, labels), -np.inf)

    labels = agglomerate(regions.graph, affinities, SCRAP_AFFINITIES)[-1]
    owners = np.full(labels.max() + 1, -1)
    owners[labels[kept]] = np.flatnonzero(kept)
    return np.where(kept, np.arange(len(kept)), owners[labels])
