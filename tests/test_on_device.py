"""Grouping's work on whole models: against scipy, and under a GPU's rules."""

import numpy as np
import pytest
import torch
from backends import DEVICES, launch_on_host, needs_gpu
from doubles import EagerCapSegmenter
from pretend_gpu import GPU, pretend_gpu
from random_voxels import random_model
from scipy.spatial import KDTree

from openvoxel.geometry.points import connected
from openvoxel.grouping.neighbours import connected_pieces, pooled, without_pinholes
from openvoxel.grouping.samples import sampled
from openvoxel.grouping.stage import group
from openvoxel.raster.nearest import nearest_by_kernel, nearest_voxels
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.settings import GroupSettings
from openvoxel.stages import MemoryCheckpoints, Progress
from openvoxel.voxels.model import VoxelSpace


@pytest.mark.parametrize(("depth", "splits"), [(1, 0), (5, 6), (16, 6), (6, 200)])
@pytest.mark.parametrize("where", ["host", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def test_the_kernel_finds_the_nearest_voxels_of_any_sizes(depth, splits, where):
    model = random_model(depth, VoxelSpace(extent=2), depth=depth, splits=splits)
    rows = (
        nearest_by_kernel(model, launch_on_host) if where == "host" else nearest_voxels(model.to(where)).cpu()
    )
    centers = model.centers().numpy()
    wanted = KDTree(centers).query(centers, min(16, len(model)))[0]
    np.testing.assert_allclose(np.linalg.norm(centers[rows] - centers[:, None], axis=2), wanted, atol=1e-12)
    assert all(len(set(own)) == len(own) for own in rows.tolist())


@pytest.mark.parametrize(("kinds", "around"), [(1, 1), (2, 2), (3, 3), (8, 12)])
@pytest.mark.parametrize("device", DEVICES)
def test_pieces_are_scipys(kinds, around, device):
    random = np.random.default_rng(kinds)
    ids, near = random.integers(0, kinds, 3000), random.integers(0, 3000, (3000, around), np.int32)
    found = connected_pieces(*(torch.from_numpy(array).to(device) for array in (ids, near)))
    assert found.tolist() == connected(near, ids[near] == ids[:, None]).tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_pooled_votes_go_to_the_id_of_most_weight(device):
    random = np.random.default_rng(0)
    ids, near = random.integers(0, 7, (9000, 4), np.int32), random.integers(0, 9000, (9000, 5), np.int32)
    ids[:50], near[:50] = 0, random.integers(0, 50, (50, 5))
    weights = random.random(ids.shape) * (ids > 0)
    totals = [(weights * (ids == id_))[near].sum(axis=(1, 2)) for id_ in range(7)]
    found = pooled(*(torch.from_numpy(array).to(device) for array in (ids, weights, near)))
    assert found.tolist() == np.argmax(totals, axis=0).tolist()


def test_a_pinhole_in_a_part_closes_and_its_rim_does_not_grow():
    parts, ids = torch.tensor([5, 5, 5, 0, 5, 5, 5, 0, 0, 0, 0, 0]), torch.ones(12, dtype=torch.long)
    near = (torch.arange(12)[:, None] - torch.arange(12)).abs().argsort(dim=1, stable=True)[:, :5]
    assert without_pinholes(parts, ids, near).tolist() == [5] * 7 + [0] * 5


def test_samples_are_spread_over_each_group():
    ids = torch.tensor([2, 1, 2, 2, 0, 2, 2, 1])
    assert [own.tolist() for own in sampled(torch.arange(8), ids, np.array([2, 1]), 3)] == [[0, 3, 6], [1, 7]]


def test_the_pretence_refuses_what_a_gpu_would():
    with pretend_gpu() as gpu:
        there, here = torch.arange(3, device=GPU), torch.arange(3)
        for fault in (lambda: there + here, lambda: here[there], lambda: (there * 2).numpy()):
            with pytest.raises((RuntimeError, TypeError)):
                fault()
        assert (there[here] + here.to(there)).cpu().numpy().tolist() == [0, 2, 4] and gpu.copies == [3]


@pytest.fixture(scope="module")
def grouped(tabletop, capture, views):
    def grouped(model, **settings):
        segmenter, settings = EagerCapSegmenter(tabletop, capture), GroupSettings(views="even", **settings)
        return group(Rasterizer(model), views, segmenter, settings, Progress(), MemoryCheckpoints())

    return grouped


def assert_alike(groups, wanted):
    assert (groups.count, groups.parents.tolist()) == (wanted.count, wanted.parents.tolist())
    assert (groups.finest_ids == wanted.finest_ids).mean() > 0.99


@pytest.mark.parametrize("field", ["votes", "centroids"])
def test_grouping_keeps_a_gpus_rules(grouped, fused, field):
    with pretend_gpu():
        groups = grouped(fused.model.to(GPU), field=field)
    assert_alike(groups, grouped(fused.model, field=field))


@pytest.mark.gpu
@needs_gpu
def test_a_gpu_groups_as_the_cpu_does(grouped, fused):
    assert_alike(grouped(fused.model.to("cuda")), grouped(fused.model))


def test_more_masks_make_no_more_copies_to_the_host(tabletop, capture, views, fused):
    def copies(repeats):
        class Repeating(EagerCapSegmenter):
            def prepare(self, photo, mask_size):
                masks = super().prepare(photo, mask_size)
                propose = masks.propose
                masks.propose = lambda points: [nested * repeats for nested in propose(points)]
                return masks

        with pretend_gpu() as gpu:
            rasterizer, settings = Rasterizer(fused.model.to(GPU)), GroupSettings(views="even")
            group(
                rasterizer, views[:3], Repeating(tabletop, capture), settings, Progress(), MemoryCheckpoints()
            )
        return len(gpu.copies)

    assert copies(5) == copies(1)
