"""Whether two pieces are one object, by their masks and by what they are."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from openvoxel.geometry.ramp import ramp
from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.recognition import Moments
from openvoxel.grouping.region_graph import RegionGraph, one_hot
from openvoxel.grouping.structure import THING
from openvoxel.grouping.surface import colour_distance
from openvoxel.grouping.tree import by_size
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.vocabulary import FIGURES, FURNITURE, STRUCTURE

NEGLIGIBLE = 0.003  # a probability
FIGURE_PROBABILITIES = (0.05, 0.3)  # from no figure to a figure
OUTLINED_SUPPORTS = (0.4, 0.65)  # from not outlined to outlined
OTHER_COLOUR = 25.0  # CIELAB units
PEER_SIZES = 3.0  # e-folds: what is smaller by more is no neighbour of a thing, but a detail of it
BULKY_SHARES = (0.15, 0.3)  # of a picture: from what masks hold whole to what they do not
SHARED_FOOTPRINT = (2.5, 1.5)  # standard deviations between two middles: from apart to shared
BRIDGE_REACH = 3.0  # likewise; a rectangle's corner lies at 2.4


@dataclass(frozen=True, eq=False)
class Meanings:
    """What regions are. Each field is a probability, and a table of them has a column for each noun."""

    thing: csr_array  # that it shows the noun itself, or a kind of it
    whole: csr_array  # or else a part of it
    exact: csr_array  # likewise, without the kinds
    part: csr_array  # that it shows a part of the noun
    simple: np.ndarray  # that it is of some one kind that masks hold whole, unlike furniture and figures
    figure: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, classifier: NounClassifier) -> Meanings:
        """A row of zeros is a region that was not recognised."""
        exact = classifier.as_wholes(probabilities) * probabilities.any(axis=1, keepdims=True)
        things = probabilities * ~classifier.is_part * ~classifier.called(STRUCTURE)
        part = (probabilities * classifier.is_part) @ classifier.part_of
        tables = things @ classifier.kind_of, exact @ classifier.kind_of, exact, part
        thing, whole, sparse_exact, sparse_part = (csr_array(own * (own > NEGLIGIBLE)) for own in tables)
        simple = classifier.best_term(things * ~classifier.called(*FURNITURE, *FIGURES))
        return cls(
            thing, whole, sparse_exact, sparse_part, simple, probabilities @ classifier.called(*FIGURES)
        )

    def mixed(self, shares: csr_array) -> Meanings:
        """``shares`` [new, old] weigh the regions."""
        return Meanings(*(shares @ getattr(self, field.name) for field in fields(self)))

    def other_name(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """How much likelier each of ``first`` is its best noun than ``second`` is."""
        nouns, best = self.thing.argmax(axis=1)[first], self.thing.max(axis=1).toarray()[first]
        return (best - self.whole[second, nouns]).clip(min=0)

    def holds(self, options: ConsensusOptions) -> np.ndarray:
        """[R] how far what differs from it, and touches it, is a thing of its own."""
        return 1 - options.figures * ramp(self.figure, *FIGURE_PROBABILITIES)


@dataclass(frozen=True, eq=False)
class Pieces:
    graph: RegionGraph
    moments: Moments
    meanings: Meanings
    recognised: np.ndarray  # [R] bool
    kinds: np.ndarray  # [R]
    is_furniture: np.ndarray  # [nouns] bool
    frame_pixels: float
    options: ConsensusOptions

    def bridges(self) -> RegionGraph:
        """Legs and stems are often too thin or too hidden for the depth to join them to what they carry.

        So these edges cross gaps, from a piece that is nothing by itself to a thing that shares its masks.
        """
        options, hosts = self.options, self.recognised & (self.kinds == THING)
        unsure = self.meanings.thing.max(axis=1).toarray() < options.unsure
        graph = self.graph.bridged(hosts, unsure, options.bridge, options.object_size_power, options.leak)
        # A mirror shares masks with what it shows, however far off that is.
        return replace(
            graph, edges=graph.edges[_footprint_distance(self.moments, *graph.edges.T) < BRIDGE_REACH]
        )

    def affinities(self, graph: RegionGraph, labels: np.ndarray) -> np.ndarray:
        """[E] between the unions of pieces that ``labels`` give."""
        if not len(graph.edges):
            return np.zeros(0)
        options, moments, meanings = self.options, self.moments.merged(labels), self._meanings(labels)
        small, large = by_size(graph, graph.edges)
        part_of = np.sqrt(
            np.max(
                [
                    (meanings.part[a] * meanings.exact[b]).sum(axis=1)
                    for a, b in ((small, large), (large, small))
                ],
                axis=0,
            )
        )
        complete = meanings.simple * ramp(graph.support, *OUTLINED_SUPPORTS)
        peers = ramp(np.log(graph.sizes[large] / graph.sizes[small]), PEER_SIZES, 0)
        colours = moments.mean(moments.colour)
        together = (
            graph.consensus(options.object_size_power, options.leak)
            + self._same_furniture(graph, moments, meanings)
            + options.part_of * part_of * (1 - complete[small])
        )
        apart = (
            options.other_name * meanings.other_name(small, large)
            + options.complete * np.maximum(complete[small], complete[large] * peers)
            + options.other_colour * ramp(colour_distance(colours[small], colours[large]), 0, OTHER_COLOUR)
        )
        kinds = self.kinds_of(labels)
        # Structure is made whole later, and never becomes a piece of a thing.
        return np.where(kinds[small] == THING, together - apart * meanings.holds(options)[large], -np.inf)

    def furniture_affinities(self, graph: RegionGraph, labels: np.ndarray) -> np.ndarray:
        """[E] high for pieces of one kind of furniture, too large for a mask to have held all of it."""
        if not len(graph.edges):
            return np.zeros(0)
        return self._same_furniture(graph, self.moments.merged(labels), self._meanings(labels))

    def _same_furniture(self, graph: RegionGraph, moments: Moments, meanings: Meanings) -> np.ndarray:
        small, large = by_size(graph, graph.edges)
        furniture = meanings.whole @ diags_array(self.is_furniture.astype(float))
        same = np.sqrt((furniture[small] * furniture[large]).max(axis=1).toarray())
        is_large = ramp(graph.most_pixels[large] / self.frame_pixels, *BULKY_SHARES)
        return (
            self.options.same_furniture
            * same
            * is_large
            * ramp(_footprint_distance(moments, small, large), *SHARED_FOOTPRINT)
        )

    def kinds_of(self, labels: np.ndarray) -> np.ndarray:
        """That of most of each union."""
        return (one_hot(labels).T @ (one_hot(self.kinds) * self.graph.sizes[:, None])).argmax(axis=1)

    def _meanings(self, labels: np.ndarray) -> Meanings:
        weights = self.graph.sizes * self.recognised
        shares = weights / np.bincount(labels, weights).clip(min=1)[labels]
        return self.meanings.mixed((one_hot(labels) * shares[:, None]).T.tocsr())


def _footprint_distance(moments: Moments, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In standard deviations. A seat lies within its frame, and things in a row lie beside each other."""
    middles = moments.mean(moments.position)[:, :2]
    spreads = moments.covariances()[:, :2, :2]
    offsets = middles[first] - middles[second]
    inverses = np.linalg.pinv(spreads[first] + spreads[second], hermitian=True)
    return np.sqrt(np.einsum("ei,eij,ej->e", offsets, inverses, offsets).clip(min=0))
