"""Superpoints, consensus, the tree and the walls, on graphs small enough to work out by hand."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from openvoxel.geometry.points import distinct_pairs
from openvoxel.geometry.superpoints import SuperpointOptions, superpoints
from openvoxel.grouping import structure
from openvoxel.grouping.affinity import Pieces, RegionSemantics
from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.parts import find_parts
from openvoxel.grouping.recognition import Moments, Recognition
from openvoxel.grouping.region_graph import RegionGraph
from openvoxel.grouping.surface import Surface
from openvoxel.grouping.tree import MergeTree, agglomerate
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.vocabulary import Vocabulary

UP = np.array([0.0, 0, 1])


def chain(count):
    return np.stack([np.arange(count - 1), np.arange(1, count)], axis=1)


def graph(sizes, *frames):
    """Regions in a row, all seen in each frame. A frame is a list of masks, and a mask a list of regions."""
    sizes, masks = np.array(sizes, float), [mask for frame in frames for mask in frame]
    in_masks = np.array([np.isin(range(len(sizes)), mask) * sizes for mask in masks]).T
    return RegionGraph(
        sizes,
        csr_array(np.tile(sizes[:, None], len(frames))),
        csr_array(in_masks),
        chain(len(sizes)),
        np.repeat(range(len(frames)), [*map(len, frames)]),
        in_masks.sum(axis=0),
        np.ones(len(masks)),
    )


def by_consensus(regions, _):
    return regions.consensus(0)


def test_superpoints_end_at_a_costly_edge_and_leave_no_speck():
    costs = np.full(59, 0.01)
    costs[[19, 22]] = 0.9, 0.5
    labels = superpoints(60, chain(60), costs, SuperpointOptions(scale=0.3, min_points=5))
    assert np.flatnonzero(np.diff(labels)).tolist() == [19]
    labels = superpoints(60, chain(60), costs, SuperpointOptions(scale=0.3, min_points=1))
    assert np.flatnonzero(np.diff(labels)).tolist() == [19, 22]


def test_pairs_are_counted_once_whichever_way_round():
    assert distinct_pairs(np.array([[2, 0], [0, 2], [1, 1], [1, 3]])).tolist() == [[0, 2], [1, 3]]


def test_consensus_is_the_mean_cosine_of_nested_masks_and_support_the_best_iou():
    regions = graph([10, 10, 10, 30], [[0, 1, 2], [0, 1], [2], [3]], [[0, 1, 2], [3]])
    assert regions.consensus(0) == pytest.approx([1, (0.5 + 1) / 2, 0])
    assert regions.support == pytest.approx(np.sqrt([(1 / 4 + 1 / 9) / 2] * 2 + [(1 + 1 / 9) / 2, 1]))
    assert regions.merged(np.array([0, 0, 0, 1])).support == pytest.approx([1, 1])


def test_a_scrap_between_two_things_does_not_tie_them_together():
    regions = graph([50, 1, 50], [[0, 1], [1, 2]])
    assert len(set(agglomerate(regions, by_consensus, [0.6])[-1])) == 2


def test_a_guest_is_bridged_to_its_largest_host_alone_and_only_across_a_gap():
    regions = graph([90, 50, 9, 5, 5], [[0, 1, 3], [2], [4]])
    guests = np.array([0, 1, 0, 1, 1], bool)
    assert regions.bridged(np.ones(5, bool), guests, 0.5, 0, 0).edges.tolist() == [[0, 3]]


def test_a_low_surface_with_cameras_on_both_sides_is_no_wall():
    sheet = np.array([(0, y, z) for y in np.linspace(-0.3, 0.3, 9) for z in np.linspace(-1, -0.5, 9)])
    classifier = NounClassifier(Vocabulary.parse({"nouns": "chair"}), np.zeros((5, 1)))
    seen = Recognition((0.6 * classifier.named("wall") + 0.4 * classifier.named("chair"))[None], np.ones(1))

    def kind(points, xs):
        surface = surface_of(points, np.tile([1.0, 0, 0], (len(points), 1)))
        moments = Moments.of(surface, UP, np.zeros(3)).merged(np.zeros(len(points), int))
        return structure.kinds(seen, moments, np.outer(xs, [1, 0, 0]), 0, classifier, ConsensusOptions())[0][
            0
        ]

    assert kind(sheet, [-1, 1]) == structure.THING
    assert kind(sheet, [1, 2]) == kind(sheet * [1, 1, 4] + [0, 0, 3], [-1, 1]) == structure.WALL


def test_the_tree_gives_the_parts_of_an_object_nested():
    regions = graph([5, 6, 20, 40, 90], [[0, 1, 2, 3], [0, 1, 2], [0, 1], [0], [3], [4]])
    tree = MergeTree.of(regions, agglomerate(regions, by_consensus, [0.85, 0.7, 0.3]))
    assert [sorted(tree.leaves(node)) for node in np.flatnonzero(tree.parents < 0)] == [[4], [0, 1, 2, 3]]

    def parts(things, limit):
        return find_parts(tree, regions, np.array([1, 1, 1, 1, 2]), things, 3, 0.7, 1, limit)

    finest, parents = parts({1, 2}, 9)
    assert (finest.tolist(), parents.tolist()) == ([3, 4, 5, 6, 2], [4, 5, 1, 1])
    assert len(parts({1, 2}, 2)[1]) == 2
    assert not len(parts({2}, 9)[1])


def test_a_large_share_of_an_object_is_no_part_without_a_mask_of_its_own():
    regions = graph([65, 35], [[0, 1]])
    tree = MergeTree.of(regions, agglomerate(regions, by_consensus, [0.5]))
    assert not len(find_parts(tree, regions, np.array([1, 1]), {1}, 2, 0.6, 1, 9)[1])


def surface_of(points, normals):
    count = len(points)
    return Surface(
        points, np.full(count, 0.02), normals, np.zeros((count, 3)), chain(count), np.arange(count)
    )


def test_walls_are_parted_at_a_corner_and_joined_across_a_doorway():
    steps, flat = np.linspace(0.1, 3, 30), np.zeros(30)
    back, side = np.stack([steps, flat, flat], axis=1), np.stack([flat, steps, flat], axis=1)
    points = np.concatenate([back, side, back + np.array([4, 0, 0]), back + np.array([0, 3, 0])])
    normals = np.repeat([[0.0, 1, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]], 30, axis=0)
    is_wall = np.arange(120) != 5
    planes = structure.wall_planes(
        is_wall, np.zeros(120, int), np.arange(120), np.zeros((0, 2), int), surface_of(points, normals), UP
    )
    walls = [set(own[own >= 0]) for own in planes.reshape(4, 30)]
    assert (
        planes[5] == -1 and walls[0] == walls[2] and len(set.union(*walls)) == 3 == sum(map(len, walls[1:]))
    )


@pytest.mark.parametrize(
    ("names", "apart", "together", "joined"),
    [
        (("bench", "bench"), 0.1, 0, True),  # one within the other's footprint
        (("bench", "bench"), 1.1, 0, False),  # in a row
        (("leg", "bench"), 1.1, 1, True),
        (("jar", "bench"), 0.1, 5, False),
        (("jar", "jar"), 1.1, 4, False),
        (("jar", "puppet"), 0.1, 5, True),  # a figure's pieces look like many things
    ],
)
def test_pieces_join_by_what_they_are(names, apart, together, joined):
    vocabulary = Vocabulary.parse({"own": "bench | | furniture\nleg | | | bench\njar\npuppet | | toy"})
    classifier = NounClassifier(vocabulary, np.eye(len(vocabulary.nouns)))
    regions = graph([400, 401], *[[[0, 1]]] * together, *[[[0], [1]]] * (10 - together))
    cube = np.random.default_rng(0).random((400, 3))
    points = np.concatenate([cube, cube + np.array([apart, 0, 0])])
    moments = Moments.of(surface_of(points, np.tile(UP, (800, 1))), UP, np.zeros(3)).merged(
        np.arange(800) // 400
    )
    semantics = RegionSemantics.of(np.array([classifier.named(name) for name in names], float), classifier)
    options, furniture = ConsensusOptions(), classifier.called("furniture")
    pieces = Pieces(regions, moments, semantics, np.ones(2, bool), np.zeros(2, int), furniture, 1000, options)
    assert (pieces.affinities(regions, np.arange(2))[0] >= options.object_affinity) == joined
