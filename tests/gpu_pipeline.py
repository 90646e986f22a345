"""Every stage on a GPU against the CPU's results. benchmarks/gpu_check.py runs this file.

Without a GPU, the CPU does the work under a GPU's rules on where tensors may be.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from doubles import Models, TrueSegmenter
from pretend_gpu import pretend_gpu
from textured import around, write_transforms

import openvoxel
from openvoxel.capture.reader import read_capture
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.geometry.lens import Lens
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fitting.stage import fit
from openvoxel.scene import Scene
from openvoxel.settings import FitSettings, Settings
from openvoxel.synthetic.tabletop import Tabletop

pytestmark = pytest.mark.gpu
on_gpu = nullcontext if torch.cuda.is_available() else pretend_gpu
UTTO = {"backbone": "renderings", "views": 3, "rotations": 1, "shifts": 2, "max_points": 2000}


def on_both(work):
    """What ``work`` gives for "cuda" and for "cpu"."""
    with on_gpu():
        there = work("cuda")
    return there, work("cpu")


@pytest.fixture(scope="module")
def with_scenes(tmp_path_factory):
    """Runs the pipeline on each device. Gives what some work makes of each device's scene, opened there."""
    folder, tabletop = tmp_path_factory.mktemp("devices"), Tabletop.generate(seed=1, views=4, width=128)
    tabletop.write(capture := folder / "capture")

    def run(device):
        request = runner.Request(folder / device, capture=capture, device=device)
        runner.run(request, Progress(), Models(TrueSegmenter(tabletop, capture)))

    def with_scenes(work, changes=None):
        return on_both(lambda own: work(Scene(folder / own, device=own, models=Models(), changes=changes)))

    on_both(run)
    return with_scenes


def assert_same_regions(got, wanted, share=0.99):
    """Ids may be numbered otherwise, where two things are nearly of one size."""
    pairs = np.zeros((got.max() + 1, wanted.max() + 1))
    np.add.at(pairs, (got, wanted), 1)
    assert len(np.unique(wanted)) > 1 and min(pairs.max(0).sum(), pairs.max(1).sum()) > share * got.size


def test_fusion(with_scenes):
    got, wanted = with_scenes(lambda scene: scene.render("test_0"))
    assert np.mean(wanted.depth > 0) > 0.5 and np.mean(np.abs(got.depth - wanted.depth) < 0.002) > 0.99
    assert np.abs(got.color - wanted.color).mean() < 0.005


def test_segmentation_and_grouping(with_scenes):
    assert_same_regions(*with_scenes(lambda scene: scene.render("test_0").ids))


def test_captions(with_scenes):
    got, wanted = with_scenes(lambda scene: sorted(entry.caption for entry in scene.objects))
    assert got == wanted and len(set(wanted)) > 3


@pytest.mark.parametrize("mask", ["visible", "isolated"])
def test_queries(with_scenes, mask):
    got, wanted = with_scenes(lambda scene: scene.query("blue mug", "test_0"), {"query.mask": mask})
    assert np.count_nonzero(got.mask ^ wanted.mask) < 0.05 * wanted.mask.sum()
    assert got.instances[0].confidence == pytest.approx(wanted.instances[0].confidence, abs=0.02)


@pytest.mark.parametrize("settings", [{}, UTTO], ids=["groups", "UTTO"])
def test_labels(with_scenes, settings):
    classes = ["level", "upright"] if settings else ["red", "blue", "brown", "grey"]
    changes = {f"label.{name}": value for name, value in settings.items()}
    got, wanted = with_scenes(lambda scene: scene.label(classes, remember=False), changes)
    assert len(set(wanted.labels)) > 1 and np.mean(got.at(wanted.points).labels == wanted.labels) > 0.95


def test_exports(with_scenes, tmp_path):
    files = {kind: f"{kind}.ply" for kind in ("points", "mesh", "labels", "splat")}
    files |= {"masks": "masks", "svraster": "svraster", "inventory": "inventory.csv"}

    def sizes(scene):
        folder = tmp_path / scene.path.name
        openvoxel.export_scene(scene, **{kind: folder / name for kind, name in files.items()})
        paths = {kind: [folder / name, *(folder / name).rglob("*")] for kind, name in files.items()}
        return {
            kind: sum(path.stat().st_size for path in own if path.is_file()) for kind, own in paths.items()
        }

    got, wanted = with_scenes(sizes)
    assert min(wanted.values()) > 0 and got == pytest.approx(wanted, rel=0.03)


def test_a_fit_through_a_lens(tmp_path):
    cameras = around(4, 96, turns=0.1, lens=Lens("SIMPLE_RADIAL", (-0.2,)))
    frames = read_capture(write_transforms(tmp_path, cameras, with_depth=range(4)), Settings(), Progress())
    settings = FitSettings(size=48, steps=40, max_voxels=10_000)

    def picture(device):
        model = fit(frames, settings, torch.device(device), Progress(), MemoryCheckpoints())
        return Rasterizer(model).render(cameras[1]).color.cpu().numpy()

    got, wanted = on_both(picture)
    assert np.abs(got - wanted).mean() < 0.25 * wanted.std()
