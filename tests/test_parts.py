"""Parts, wholes and drifting poses, on the generated table."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from doubles import CapSegmenter, Models, TrueMasks, TrueSegmenter, ball_and_cap, masks_of
from scipy.spatial.transform import Rotation

from openvoxel.evaluation.metrics import mask_iou
from openvoxel.grouping.consensus import Togetherness, wholes
from openvoxel.grouping.drift import Drift
from openvoxel.grouping.parts import Part, nest
from openvoxel.grouping.stage import group
from openvoxel.models.roles import Proposal
from openvoxel.scene import pipeline
from openvoxel.scene.scene import Scene
from openvoxel.settings import GroupSettings
from openvoxel.stages import MemoryCheckpoints, Progress


def test_a_nested_mask_becomes_a_part_in_3d(tabletop, capture, tmp_path, cli):
    request = pipeline.Request(tmp_path / "scene", capture=capture, changes={"group.part_prompts": 60})
    pipeline.run(request, Progress(), Models(CapSegmenter(tabletop, capture)))
    scene = Scene(tmp_path / "scene", models=Models())
    [part] = [entry for entry in scene.objects if entry.parent]
    ball, cap = ball_and_cap(tabletop, tabletop.cameras["test_1"])
    assert scene.objects[part.parent - 1].children == [part.id] == [len(tabletop.things) + 1]
    assert mask_iou(scene.mask([part.id], "test_1"), cap) > 75
    assert mask_iou(scene.mask([part.parent], "test_1"), ball) > 85
    assert np.array_equal(scene.render("test_1").ids == part.parent, scene.mask([part.parent], "test_1"))
    assert json.loads((scene.path / "scene_map.json").read_text())["objects"][-1]["relations"] == [
        {"kind": "part of", "to": part.parent}
    ]
    assert f"\n  {part.id} " in cli("list -s scene --parts")[1] and "part" not in cli("list -s scene")[1]


class SweepingMasks(TrueMasks):
    def propose(self, points):
        """The table's second mask takes in all that stands on it."""
        nested = super().propose(points)
        return [n + [Proposal(self.ids >= 2, 0.6, 0.9)] * int(self.ids[n[0].mask][0] == 2) for n in nested]


def test_what_stands_on_a_surface_is_no_piece_of_it(tabletop, capture, fused, views):
    class Sweeping(TrueSegmenter):
        def prepare(self, photo, mask_size):
            return SweepingMasks(super().prepare(photo, mask_size).ids)

    settings = GroupSettings(max_parts=0)
    groups = group(fused, views, Sweeping(tabletop, capture), settings, Progress(), MemoryCheckpoints())
    assert groups.count == len(tabletop.things) and not len(groups.links)


def test_parts_nest_and_the_least_worth_give_way():
    ids = np.repeat([1, 2], 100)
    spans = [(0, 60, 9), (0, 10, 8), (1, 60, 7), (70, 80, 6), (100, 190, 5), (100, 120, 4), (150, 160, 3)]
    labels, parents = nest([Part(ids[a], np.arange(a, b), worth) for a, b, worth in spans], ids, limit=4)
    assert parents.tolist() == [5, 1, 1, 2]
    assert labels[[5, 30, 65, 75, 110, 155]].tolist() == [3, 5, 0, 4, 6, 0]


def test_a_scrap_joins_one_whole_and_unlike_colours_need_more_agreement():
    links, shares = np.array([[1, 3], [2, 3], [3, 4], [2, 5]]), np.array([0.9, 1.0, 0.7, 0.7])
    assert wholes(links, shares, np.array([0, 0, 0, 1]), 5).tolist() == [0, 1, 2, 2, 2, 5]

    votes, known = Togetherness(np.array([1, 2])), np.array([[1, 2]])
    for together in (True, True, True, False, False):
        votes.add(torch.from_numpy(known), masks_of([known > 0] if together else [known == 1, known == 2]))
    assert [len(votes.merges(np.full((2, 2), unlikeness))) for unlikeness in (0, 1)] == [1, 0]


@pytest.mark.parametrize("degrees", [0, 1.5])
def test_masks_are_moved_by_the_error_of_their_pose(tabletop, fused, views, degrees):
    error = np.eye(4)
    error[:3, :3] = Rotation.from_euler("xy", [degrees, -degrees], degrees=True).as_matrix()
    view = views[1]
    drifted = replace(view, camera=replace(view.camera, world_from_cam=view.camera.world_from_cam @ error))
    in_photo, rendered = (tabletop.shoot(camera).ids > 2 for camera in (view.camera, drifted.camera))
    drift = Drift.of(drifted, fused)
    assert (mask_iou(in_photo, rendered) < 60) == bool(degrees)
    assert (
        mask_iou(drift.onto_voxels(in_photo), rendered) > 85 < mask_iou(drift.onto_photo(rendered), in_photo)
    )
