"""The grouper of the `paper` profile."""

import numpy as np
import pytest
from doubles import TrueMasks, TrueSegmenter
from test_grouping import TABLE, scores
from test_segmentation import stripes

from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.errors import CaptureError
from openvoxel.grouping.centroid_field import CentroidField
from openvoxel.grouping.paper import PaperGrouper, associate, merges_by_reprompting, prompt_on_grid
from openvoxel.grouping.stage import group
from openvoxel.models.workers import THIS_PROCESS, Workers
from openvoxel.progress import Progress
from openvoxel.settings import GroupSettings, load_profile


def run(fused, views, segmenter, workers=THIS_PROCESS, **changes):
    settings = load_profile("paper").group.model_copy(update=changes)
    stores = MemoryCheckpoints(), MemoryCheckpoints()
    grouper = PaperGrouper(lambda: segmenter, *stores, settings, Progress(), workers)
    return group(grouper, fused, views, Progress())[0]


def test_other_workers_prompt_on_the_grid(tabletop, capture, views, fused):
    class Elsewhere(Workers):
        def run(self, make_model, jobs, store):
            return super().run(lambda: TrueSegmenter(tabletop, capture), jobs, store)

    small = {"merge": "none", "working_size": 60, "grid_side": 8}
    alone = run(fused, views[:2], TrueSegmenter(tabletop, capture), **small)
    assert np.array_equal(run(fused, views[:2], None, Elsewhere(), **small).voxel_ids, alone.voxel_ids)


def test_the_papers_method_tells_compact_things_apart(tabletop, capture, views, fused):
    # Not the table and floor: their centroids wander with the view, which is the method's weak point.
    segmenter = TrueSegmenter(tabletop, capture, unsure_of=(0, 1, TABLE))
    groups = run(fused, views, segmenter, merge="none")
    assert len(segmenter.prepared) == len(views)
    assert np.median(list(scores(tabletop, fused, groups).values())) > 70


def test_the_papers_merge_step_mends_a_split(tabletop, capture, views, fused):
    def table_score(merge):
        segmenter = TrueSegmenter(tabletop, capture, split=TABLE, split_views=1)
        return scores(tabletop, fused, run(fused, views[:3], segmenter, merge_every=1, merge=merge))[TABLE]

    assert table_score("reprompt") > table_score("none") + 10


def test_no_masks_at_all_is_a_clear_error(tabletop, capture, views, fused):
    with pytest.raises(CaptureError, match="found nothing"):
        run(fused, views[:2], TrueSegmenter(tabletop, capture, unsure_of=range(99)))


def test_the_centroid_field_follows_equations_2_to_4(fused, views):
    hits, field = fused.trace(views[0].camera), CentroidField(fused)
    left, middle, right = (np.s_[75:105, start : start + 30] for start in (40, 105, 170))
    labels = np.zeros(hits.solid.shape, np.int32)
    labels[left], labels[middle], labels[right] = 1, 2, 3
    field.add(hits, labels, np.array([0, 7, 8, 9]))
    assert [np.median(field.project(hits)[part]) for part in (left, middle, right)] == [7, 8, 9]
    assert not field.project(hits)[:40].any()
    # A mask over both ends has its centroid between them, and drags both to the group that lies there.
    ends = np.isin(labels, [1, 3]).astype(np.int32)
    for _ in range(5):
        field.add(hits, ends, np.array([0, 7]))
    assert [np.median(field.project(hits)[part]) for part in (left, right)] == [8, 8]


def test_masks_continue_the_group_of_highest_iou_or_the_one_around_them():
    known = stripes(5, 5, 5, 5, 0, 0, 6, 6, 0, 0, 0, 0, 0, 0)
    labels = stripes(1, 1, 1, 2, 3, 3, 0, 4, 4, 4, 4, 4, 4, 4)
    assert associate(labels, known, 0.3).tolist() == [0, 5, 5, 0, 0]


def test_reprompting_merges_the_smaller_into_the_larger():
    photo = TrueMasks(stripes(1, 1, 1, 1, 2, 2))
    assert merges_by_reprompting(photo, stripes(4, 3, 3, 3, 5, 0), 0.001).tolist() == [[4, 3]]


def test_the_grid_prompts_every_cell_and_keeps_each_mask_once():
    photo = TrueMasks(stripes(1, 2, 2, 3))
    assert len(prompt_on_grid(photo, (80, 20), GroupSettings(grid_side=4))) == 3
    assert len(set(photo.points)) == 16
