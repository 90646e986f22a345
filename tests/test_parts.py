"""Parts, on the generated table."""

import json

import numpy as np
from doubles import ball_and_cap

from openvoxel.evaluation.metrics import mask_iou


def test_a_nested_mask_becomes_a_part_in_3d(tabletop, scene, cli):
    [part] = [entry for entry in scene.objects if entry.parent]
    ball, cap = ball_and_cap(tabletop, tabletop.cameras["test_1"])
    assert scene.objects[part.parent - 1].children == [part.id] == [len(tabletop.things) + 1]
    assert mask_iou(scene.mask([part.id], "test_1"), cap) > 75
    assert mask_iou(scene.mask([part.parent], "test_1"), ball) > 85
    assert np.array_equal(scene.render("test_1").ids == part.parent, scene.mask([part.parent], "test_1"))
    assert json.loads((scene.path / "scene_map.json").read_text())["objects"][-1]["relations"] == [
        {"kind": "part of", "to": part.parent}
    ]
    assert (
        f"\n  {part.id} " in cli("list -s scene --parts")[1]
        and f"\n  {part.id} " not in cli("list -s scene")[1]
    )
    assert (part.kind, part.placement) == ("part", "of the apple") and part.category != "apple"
