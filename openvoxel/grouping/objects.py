"""Extracts the objects from the merge tree of the superpoints."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from openvoxel.grouping import structure
from openvoxel.grouping.affinity import Pieces, RegionSemantics
from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.recognition import Recogniser, Recognition
from openvoxel.grouping.region_graph import RegionGraph, one_hot
from openvoxel.grouping.structure import THING
from openvoxel.grouping.tree import MergeTree, agglomerate, by_size
from openvoxel.scenemap.hierarchy import rows_by_id
from openvoxel.scenemap.vocabulary import FURNITURE, STRUCTURE

logger = logging.getLogger(__name__)

SAME_NODE = 0.7  # the share of an ancestor from which a node is only another outline of it
BETTER_OUTLINED = 0.04  # the lead in mask support by which a node stands out from the piece around it
USUAL_SIZE = 0.02  # the share of a picture at which a region's size is evidence neither way
SIZE_RANGE = (-2, 1)  # the log ratios to that size between which size counts as evidence
KNOWN_FLATNESS = 0.5  # from which a region that was a floor, a wall or a ceiling stays one
OBJECT_VIEWS = 3
AFFINITY_STEPS = np.array([0.3, 0.15, 0])  # added to the threshold in turn, so the surest pairs join first
FRAGMENT_AFFINITIES = (0.1, -0.05, -0.2)


@dataclass(frozen=True, eq=False)
class Objects:
    labels: np.ndarray  # [S] each superpoint's object, -1 = none
    kinds: np.ndarray  # [O]
    confidences: np.ndarray  # [O] that the kind is right
    recognition: Recognition


@dataclass(frozen=True, eq=False)
class ObjectExtractor:
    tree: MergeTree
    recogniser: Recogniser
    least_pixels: float  # of an object, in its best frame
    options: ConsensusOptions
    known_kinds: np.ndarray | None = (
        None  # [S, kinds] each superpoint's voxels, by their kind before an update
    )

    def objects(self) -> Objects:
        """Merges pieces by their affinity in three rounds, and classifies each merged region anew.

        A region that is not outlined, recognised or large enough is a fragment, and joins a neighbour.
        """
        labels, recognition = self._pieces()
        options, classifier = self.options, self.recogniser.classifier
        piece_support = self.recogniser.superpoints.merged(labels).support[labels]
        # Furniture is often recognised only once some of its pieces have joined.
        rounds = {
            "affinity": (Pieces.affinities, False),
            "kind of furniture": (Pieces.furniture_affinities, False),
            "affinity across gaps": (Pieces.affinities, True),
        }
        for rule, (affinities, across_gaps) in rounds.items():
            pieces = self._pieces_of(labels, recognition)
            joined = agglomerate(
                pieces.bridges() if across_gaps else pieces.graph,
                partial(affinities, pieces),
                options.object_affinity + AFFINITY_STEPS,
            )[-1]
            labels, graph = joined[labels], pieces.graph.merged(joined)
            logger.info("Merged %d regions into %d by their %s.", len(joined), len(graph), rule)
            shown = graph.most_pixels >= self.least_pixels
            regions = [*compress(rows_by_id(labels, len(graph) - 1), shown)]
            recognition = self.recogniser.recognise(regions, OBJECT_VIEWS, "Recognising objects")
            recognition = recognition.rows(np.where(shown, shown.cumsum() - 1, -1))
        kinds, confidences = self._kinds(labels, recognition)
        # A merged region that no single mask covered keeps the mask support of its pieces.
        support = np.maximum(
            graph.support,
            np.bincount(labels, piece_support * self.recogniser.superpoints.sizes) / graph.sizes,
        )
        size = np.log(graph.most_pixels / (USUAL_SIZE * self.recogniser.frame_pixels) + 1e-9).clip(
            *SIZE_RANGE
        )
        confidence = classifier.best_term(
            classifier.as_wholes(recognition.probabilities) * ~classifier.called(STRUCTURE)
        )
        is_object = support + confidence + options.size_worth * size >= options.min_evidence
        is_object &= support >= options.min_support
        kept = shown & (is_object | (kinds != THING))
        logger.info("Kept %d regions; %d fragments join a neighbour or get no id.", kept.sum(), (~kept).sum())
        return Objects(
            _absorb_fragments(self._pieces_of(labels, recognition), kept)[labels],
            kinds,
            confidences,
            recognition,
        )

    def _pieces(self) -> tuple[np.ndarray, Recognition]:
        """[S] each superpoint's piece, and the classes of the pieces.

        The pieces are the tree's roots. A node that is clearly another thing, such as an egg in a bowl, is
        split off as a piece of its own.
        """
        tree, options, regions = self.tree, self.options, self.tree.regions
        least = options.min_piece * self.least_pixels
        nodes, labels = np.flatnonzero(tree.parents < 0).tolist(), np.zeros(tree.members.shape[0], int)
        for row, node in enumerate(nodes):
            labels[tree.leaves(node)] = row
        inner = [
            node
            for node in tree.supported_nodes(options.inner_support, least, SAME_NODE)
            if regions.sizes[node] < SAME_NODE * regions.sizes[nodes[labels[tree.leaves(node)[0]]]]
        ]
        shown = [node for node in nodes if regions.most_pixels[node] >= least] + inner
        recognition = self.recogniser.recognise(
            [*map(tree.leaves, shown)], options.piece_views, "Recognising pieces"
        )
        rows = {node: row for row, node in enumerate(shown)}
        semantics = RegionSemantics.of(recognition.probabilities, self.recogniser.classifier)
        separability = semantics.separability(options)
        for node in sorted(inner, key=lambda node: -regions.sizes[node]):
            leaves = tree.leaves(node)
            host = nodes[labels[leaves[0]]]
            own, its = np.array([rows[node]]), np.array([rows[host]])
            # A host is often named after what lies on it, but is then outlined less well.
            stands_out = regions.support[node] > regions.support[host] + BETTER_OUTLINED
            probability = (
                np.maximum(semantics.other_name(own, its), semantics.simple[own] * stands_out)
                * separability[its]
            )
            if probability[0] >= options.inner_probability and (labels == labels[leaves[0]]).sum() > len(
                leaves
            ):
                labels[leaves] = len(nodes)
                nodes.append(node)
        return labels, recognition.rows([rows.get(node, -1) for node in nodes])

    def _pieces_of(self, labels: np.ndarray, recognition: Recognition) -> Pieces:
        classifier, kinds = self.recogniser.classifier, self._kinds(labels, recognition)[0]
        settled = recognition.probabilities.copy()
        for kind, name in structure.NAMES.items():
            settled[kinds == kind] = classifier.named(name)
        return Pieces(
            self.recogniser.superpoints.merged(labels),
            self.recogniser.moments.merged(labels),
            RegionSemantics.of(settled, classifier),
            recognition.known,
            kinds,
            classifier.called(*FURNITURE),
            self.recogniser.frame_pixels,
            self.options,
        )

    def _kinds(self, labels: np.ndarray, recognition: Recognition) -> tuple[np.ndarray, np.ndarray]:
        """[R] each region's kind and the confidence in it, as its own zone judges."""
        zones, classifier = self.recogniser.zones, self.recogniser.classifier
        moments = self.recogniser.moments.merged(labels)
        homes = zones.of_regions(self.recogniser.superpoints.merged(labels))
        kinds, confidences = np.zeros(len(homes), int), np.zeros(len(homes))
        for zone in np.unique(homes):
            rows, cameras = np.flatnonzero(homes == zone), zones.cameras[zones.labels == zone]
            kinds[rows], confidences[rows] = structure.kinds(
                recognition.rows(rows),
                moments.rows(rows),
                cameras,
                zones.eyes[zone],
                classifier,
                self.options,
            )
        if self.known_kinds is not None:
            # An update's keyframes aim at what is new, so a plain wall's crops show mostly what is before it.
            known = (one_hot(labels).T @ self.known_kinds).argmax(axis=1)
            stays = (kinds == THING) & (known != THING) & (recognition.flatness > KNOWN_FLATNESS)
            kinds[stays], confidences[stays] = known[stays], recognition.flatness[stays]
        return kinds, confidences


def _absorb_fragments(regions: Pieces, kept: np.ndarray) -> np.ndarray:
    """[R] each region's own row if it is kept. A fragment takes its best larger neighbour's, or -1."""

    def affinities(graph: RegionGraph, labels: np.ndarray) -> np.ndarray:
        is_fragment = np.bincount(labels, kept) == 0
        return np.where(
            is_fragment[by_size(graph, graph.edges)[0]], regions.affinities(graph, labels), -np.inf
        )

    labels = agglomerate(regions.graph, affinities, FRAGMENT_AFFINITIES)[-1]
    owners = np.full(labels.max() + 1, -1)
    owners[labels[kept]] = np.flatnonzero(kept)
    return np.where(kept, np.arange(len(kept)), owners[labels])
