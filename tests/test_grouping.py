from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import DEVICES
from doubles import TrueMasks, TrueSegmenter, masks_of
from PIL import Image, ImageFilter

from openvoxel.capture.views import evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.evaluation.metrics import best_overlap
from openvoxel.grouping.consensus import Togetherness
from openvoxel.grouping.fields import VOTES_A_VOXEL, CentroidField, VoteField
from openvoxel.grouping.hunches import Hunches
from openvoxel.grouping.masks import Masks, pack
from openvoxel.grouping.matching import match, matching_masks
from openvoxel.grouping.neighbours import without_strays
from openvoxel.grouping.prompting import prompt_adaptively, prompt_on_grid
from openvoxel.grouping.reprompting import merges_by_reprompting
from openvoxel.grouping.stage import group
from openvoxel.grouping.view_choice import covering
from openvoxel.models.roles import Proposal
from openvoxel.settings import GroupSettings, load_profile
from openvoxel.stages import MemoryCheckpoints, Progress

TABLE = 2


def stripes(*ids, width=20):
    return np.tile(np.repeat(ids, width), (width, 1))


def scores(tabletop, rasterizer, groups):
    """Each thing's best IoU with a group, in a view that no stage saw."""
    camera = tabletop.cameras["test_0"]
    truth, ids = tabletop.shoot(camera).ids, rasterizer.trace(camera).ids(torch.from_numpy(groups.voxel_ids))
    return {
        number: best_overlap(truth == number, ids.numpy())
        for number in range(TABLE, len(tabletop.things) + 1)
    }


def run(fused, views, segmenter, settings):
    return group(fused, views, segmenter, settings, Progress(), MemoryCheckpoints())


def test_true_masks_give_one_group_a_thing_and_the_same_result_each_time(tabletop, capture, views, fused):
    first, second = (run(fused, views, TrueSegmenter(tabletop, capture), GroupSettings()) for _ in range(2))
    assert first.count == len(tabletop.things)
    assert min(scores(tabletop, fused, first).values()) > 70
    assert np.array_equal(first.voxel_ids, second.voxel_ids)


def test_a_thing_that_the_first_views_cut_in_two_ends_up_whole(tabletop, capture, views, fused):
    groups = run(fused, views, TrueSegmenter(tabletop, capture, split=TABLE, split_views=2), GroupSettings())
    assert scores(tabletop, fused, groups)[TABLE] > 90


def test_the_papers_method_tells_compact_things_apart(tabletop, capture, views, fused):
    # Not the table and floor: their centroids wander with the view, which is the method's weak point.
    segmenter = TrueSegmenter(tabletop, capture, unsure_of=(0, 1, TABLE))
    groups = run(fused, views, segmenter, load_profile("paper").changed({"group.merge": "none"}).group)
    assert len(segmenter.prepared) == len(views)
    assert np.median(list(scores(tabletop, fused, groups).values())) > 70


def test_the_papers_merge_step_mends_a_split(tabletop, capture, views, fused):
    def table_score(merge):
        settings = load_profile("paper").changed({"group.merge_every": 1, "group.merge": merge}).group
        segmenter = TrueSegmenter(tabletop, capture, split=TABLE, split_views=1)
        return scores(tabletop, fused, run(fused, views[:3], segmenter, settings))[TABLE]

    assert table_score("reprompt") > table_score("none") + 10


def test_the_centroid_field_follows_equations_2_to_4(fused, views):
    hits, field = fused.trace(views[0].camera), CentroidField(fused)
    left, middle, right = (np.s_[75:105, start : start + 30] for start in (40, 105, 170))
    labels = np.zeros(hits.solid.shape, np.int32)
    labels[left], labels[middle], labels[right] = 1, 2, 3
    field.add(hits, torch.from_numpy(labels), np.array([0, 7, 8, 9]))
    assert [np.median(field.project(hits)[part]) for part in (left, middle, right)] == [7, 8, 9]
    assert not field.project(hits)[:40].any()
    # A mask over both ends has its centroid between them, and drags both to the group that lies there.
    ends = np.isin(labels, [1, 3]).astype(np.int32)
    for _ in range(5):
        field.add(hits, torch.from_numpy(ends), np.array([0, 7]))
    assert [np.median(field.project(hits)[part]) for part in (left, right)] == [8, 8]


def test_votes_add_up_stay_bounded_and_pool_on_a_merge(fused):
    field = VoteField(fused, torch.arange(len(fused.model))[:, None])

    def vote(ids, weights):
        field.vote(torch.full((len(ids),), 5), torch.tensor(ids), torch.tensor(weights).float())
        return field.settled()[[5, 6]].tolist()

    assert vote([1, 2], [3, 2]) == [1, 0]
    assert vote([2], [2]) == [2, 0]
    assert vote(range(3, 13), np.linspace(2.5, 1, 10)) == [2, 0]
    assert field._ids[5].tolist() == [2, 1, 3, 4][:VOTES_A_VOXEL]
    field.rename(np.array([0, 1, 2, 1, *range(4, 13)]))
    assert field.settled()[[5, 6]].tolist() == [1, 0]


def test_a_speck_far_from_its_group_goes_to_the_group_around_it():
    ids = np.repeat([1, 2, 1, 2, 1], [100, 40, 3, 40, 30])
    neighbours = np.abs(np.arange(len(ids))[:, None] - np.arange(len(ids))).argsort(axis=1)[:, :8]
    assert np.array_equal(
        without_strays(*map(torch.from_numpy, (ids, neighbours))), np.repeat([1, 2, 1], [100, 83, 30])
    )


def test_masks_continue_the_group_of_highest_iou_or_the_one_around_them():
    known = stripes(5, 5, 5, 5, 0, 0, 6, 6, 0, 0, 0, 0, 0, 0)
    labels = stripes(1, 1, 1, 2, 3, 3, 0, 4, 4, 4, 4, 4, 4, 4)
    assert match(labels, known, 0.3).tolist() == [0, 5, 5, 0, 0]


def test_a_group_is_shown_by_the_mask_most_like_it():
    known = stripes(1, 1, 1, 2, 3)
    candidates = [stripes(*row).astype(bool) for row in ([1, 1, 1, 1, 0], [0, 0, 0, 1, 0], [1, 0, 0, 0, 0])]
    assert np.array_equal(
        matching_masks(torch.from_numpy(known), masks_of(candidates)), stripes(1, 1, 1, 2, 0)
    )


def test_a_whole_beats_its_slightly_surer_part_but_not_a_far_surer_one():
    whole, part = stripes(1, 1, 1, 1).astype(bool), stripes(1, 0, 0, 0).astype(bool)
    for score, expected in ((0.9, stripes(1, 1, 1, 1)), (0.6, stripes(1, 2, 2, 2))):
        masks = masks_of([part, whole], [0.95, score])
        assert np.array_equal(masks.painted(masks.flat), expected)


@pytest.mark.parametrize("count", [0, 1, 33, 70])
@pytest.mark.parametrize("device", DEVICES)
def test_atoms_hold_each_mask_and_its_overlaps(count, device):
    random = np.random.default_rng(count)
    own, known = random.random((count, 13, 7)) < 0.4, random.integers(0, 5, (13, 7))
    masks = Masks.unpacked(pack([Proposal(mask, 1, 1) for mask in own]), known.shape, device)
    assert np.array_equal(masks.members[:, masks.atoms.cpu()], own)
    shared, areas = masks.overlaps(torch.from_numpy(known).to(device))
    assert shared.tolist() == [np.bincount(known[mask], minlength=5).tolist() for mask in own]
    assert areas.tolist() == np.bincount(known.ravel()).tolist()


def test_a_view_without_a_mask_does_no_harm(tabletop, capture, fused, views):
    class BlindOnce(TrueSegmenter):
        def prepare(self, photo, mask_size):
            self.unsure_of = range(100) if len(self.prepared) == 2 else ()
            return super().prepare(photo, mask_size)

    groups = group(
        fused, views, BlindOnce(tabletop, capture), GroupSettings(), Progress(), MemoryCheckpoints()
    )
    assert groups.count >= len(tabletop.things) and not all(mask.any() for mask in groups.view_masks.values())


def test_a_scrap_between_two_things_does_not_tie_them_together():
    known, votes = stripes(1, 1, 2, 3, 3), Togetherness(np.array([1, 2, 3]))
    for _ in range(2):
        votes.add(torch.from_numpy(known), masks_of([np.isin(known, [1, 2]), np.isin(known, [2, 3])]))
    assert votes.shares().tolist() == [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    assert len(votes.merges(np.zeros((3, 3)))) == 1


def test_reprompting_merges_the_smaller_into_the_larger():
    photo = TrueMasks(stripes(1, 1, 1, 1, 2, 2))
    assert merges_by_reprompting(photo, stripes(4, 3, 3, 3, 5, 0), 0.001).tolist() == [[4, 3]]


def test_prompts_go_first_where_no_group_is_and_stop_when_all_is_covered():
    truth = stripes(1, 2, 3, 4, 5, 6, 7, 8)
    known, solid = np.where(truth == 6, 0, truth), truth != 8
    photo = TrueMasks(truth)
    assert len(prompt_adaptively(photo, known, solid, GroupSettings())) == 7
    assert truth[photo.points[0]] == 6 and len(photo.points) == 7
    photo = TrueMasks(truth)
    prompt_adaptively(photo, known, solid, GroupSettings(max_prompts=2))
    assert len(photo.points) == 2


def test_the_grid_prompts_every_cell_and_keeps_each_mask_once():
    photo = TrueMasks(stripes(1, 2, 2, 3))
    assert len(prompt_on_grid(photo, (80, 20), GroupSettings(grid_side=4))) == 3
    assert len(set(photo.points)) == 16


def test_views_are_sharp_and_unlike_each_other(views, fused, tmp_path):
    Image.open(views[0].photo_path).filter(ImageFilter.GaussianBlur(2)).save(tmp_path / "blurred.png")
    offered = [replace(views[0], photo_path=tmp_path / "blurred.png"), views[0], views[0], views[2]]
    assert sorted(covering(offered, fused, 2, Progress())) == [1, 3]


@pytest.mark.parametrize(("count", "limit", "expected"), [(3, 150, [0, 1, 2]), (10, 4, [0, 3, 6, 9])])
def test_evenly_spaced_views(count, limit, expected):
    assert evenly_spaced(count, limit) == expected


@pytest.mark.parametrize("field", ["votes", "centroids"])
def test_no_masks_at_all_is_a_clear_error(tabletop, capture, views, fused, field):
    with pytest.raises(CaptureError, match="found nothing"):
        run(
            fused,
            views[:2],
            TrueSegmenter(tabletop, capture, unsure_of=range(99)),
            GroupSettings(field=field),
        )


class Toy:
    """Any point gives a sure speck of ``side`` pixels and an unsure ``hunch``; its box gives ``boxed``."""

    def __init__(self, hunch, boxed, side=3):
        self.hunch, self.boxed, self.side, self.boxes = hunch, boxed, side, []

    def nested(self):
        part = np.zeros_like(self.hunch)
        part[10 : 10 + self.side, 10 : 10 + self.side] = True
        return [Proposal(part, 0.9, 0.95), Proposal(self.hunch, 0.1, 0.5)]

    def enclose(self, boxes):
        self.boxes += boxes.tolist()
        return [self.boxed] * len(boxes)


def test_a_hunch_is_kept_only_if_its_box_shows_one_thing_of_many_parts():
    square = np.zeros((70, 70), bool)
    square[10:40, 10:40] = True
    specked, halves = square.copy(), square.copy()
    specked[55, 55], halves[:, 24:26] = True, False

    def found(toy):
        hunches, nested = Hunches(toy), toy.nested()
        return [*map(len, hunches.confirmed([nested] * 2, [nested[:1]] * 2))]

    assert found(toy := Toy(specked, Proposal(square, 0.97, 0.95))) == [1, 1]
    assert toy.boxes == [[[10, 10], [39, 39]]]
    assert found(Toy(square, Proposal(square, 0.97, 0.95), side=15)) == [0, 0]
    assert found(Toy(square, Proposal(square, 0.8, 0.95))) == [0, 0]
    assert found(Toy(~square, Proposal(~square, 0.97, 0.95))) == [0, 0]
    assert found(Toy(square, Proposal(halves, 0.97, 0.95))) == [0, 0]
    assert found(Toy(square, Proposal(~square, 0.97, 0.95))) == [0, 0]
