"""The sparse convolution against conv3d, and the loaders on look-alike files."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from backends import DEVICES
from look_alikes import DenseNetwork, save_tiny_clip, save_tiny_open_clip
from meshes import CRATE, QUICK, cloud_of, yard
from plyfile import PlyData
from torch.nn import functional

from openvoxel.errors import SetupError
from openvoxel.models.point_texts import ClipText, OpenClipText
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.semantics.backbone import Augmentation
from openvoxel.semantics.networks import backbones, checkpoints
from openvoxel.semantics.networks.sparse import Grid
from openvoxel.voxels.harmonics import sh0_from_color

READERS = {"openscene": checkpoints.read_openscene, "mosaic3d": checkpoints.read_mosaic3d}
CPU = torch.device("cpu")


def scattered(channels, device="cpu"):
    """A dense volume, which of its cells are occupied, and their grid."""
    torch.manual_seed(1)
    occupied = (torch.rand(1, 1, 32, 16, 16) < 0.25).float()
    return (
        torch.randn(1, channels, 32, 16, 16) * occupied,
        occupied,
        Grid(occupied[0, 0].nonzero().to(device)),
    )


def at(volume, grid):
    return volume[0][:, *grid.cells.cpu().T].T.to(grid.cells.device)


@pytest.mark.parametrize("side", [1, 3, 5])
def test_stride_one(side):
    (volume, _, grid), kernel = scattered(3), torch.randn(4, 3, side, side, side)
    wanted = at(functional.conv3d(volume, kernel, padding=side // 2), grid)
    assert torch.allclose(grid.convolve(at(volume, grid), kernel.permute(2, 3, 4, 1, 0)), wanted, atol=1e-4)


def test_down_and_up():
    (volume, _, grid), down, up = scattered(3), torch.randn(4, 3, 2, 2, 2), torch.randn(4, 5, 2, 2, 2)
    coarse = functional.conv3d(volume, down, stride=2)
    features = grid.down(at(volume, grid), down.permute(2, 3, 4, 1, 0))
    assert torch.allclose(features, at(coarse, grid.coarser), atol=1e-4)
    wanted = at(functional.conv_transpose3d(coarse, up, stride=2), grid)
    assert torch.allclose(grid.up(features, up.permute(2, 3, 4, 0, 1)), wanted, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", READERS)
def test_a_loaded_network_computes_what_the_dense_one_does(tmp_path, kind, device):
    (volume, occupied, grid), dense = scattered(3, device), DenseNetwork(kind)
    wanted = at(dense(volume, occupied), grid)
    network = READERS[kind](dense.save(tmp_path / "weights"), torch.device(device))
    assert wanted.std(dim=0).min() > 0.01
    assert (
        network.final(grid, network.hidden(grid, at(volume, grid))) - wanted
    ).norm() < 1e-4 * wanted.norm()


class Hostile:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state, _: state.pop("module.net3d.block3.1.conv2.kernel"), r"no 'block3\.1\.conv2\.kernel'"),
        (lambda state, _: state.update(extra=torch.ones(1)), "extra has no place"),
        (lambda state, _: state.update({"module.net3d.final.kernel": torch.ones(9, 9)}), "not OpenScene"),
        (lambda state, folder: state.update(extra=Hostile(folder)), "more than tensors"),
    ],
)
def test_other_files_are_refused(tmp_path, change, cause):
    saved = torch.load(path := DenseNetwork("openscene").save(tmp_path / "weights"), weights_only=False)
    with pytest.raises(SetupError, match="not Mosaic3D"):
        checkpoints.read_mosaic3d(path, CPU)
    change(saved["state_dict"], tmp_path / "made")
    torch.save(saved, path)
    with pytest.raises(SetupError, match=cause):
        checkpoints.read_openscene(path, CPU)
    assert not (tmp_path / "made").exists()


def test_a_score_that_numpy_1_pickled_does_not_stop_the_load(tmp_path):
    saved = torch.load(path := DenseNetwork("openscene").save(tmp_path / "weights"), weights_only=False)
    torch.save(saved, path, _use_new_zipfile_serialization=False)
    assert b"numpy._core" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
    assert len(checkpoints.read_openscene(path, CPU).levels) == 4


def test_the_networks_get_metres_with_z_up_and_the_right_inputs(tmp_path):
    class Spy:
        final = checkpoints.read_openscene(DenseNetwork("openscene").save(tmp_path / "weights"), CPU).final

        def hidden(self, grid, inputs):
            self.sides, self.inputs = grid.cells.amax(dim=0).tolist(), inputs.mean(dim=0).tolist()
            assert not grid.cells.amin(dim=0).any()
            return torch.ones(len(grid), 5)

    mesh = yard(((0, 0, 0), (3, 1, 0.7)))
    mesh.vertices = 1000 * mesh.vertices[:, [0, 2, 1]] * [1, 1, -1]
    cloud, spy = cloud_of(mesh, 20, up=(0, 1, 0)), Spy()
    model = cloud.rasterizer.model
    red = sh0_from_color(torch.tensor([1, 0, 0.5])).expand_as(model.sh0)
    cloud = replace(cloud, rasterizer=Rasterizer(replace(model, sh0=red)))
    for backbone, inputs in (
        (backbones.OpenScene(spy, 0.001), [1, 1, 1]),
        (backbones.Mosaic3D(spy, 0.001, colour=False), [0, 0, 0]),
        (backbones.Mosaic3D(spy, 0.001, colour=True), [1, -1, 0]),
    ):
        for turn, sides in ((np.pi / 2, [250, 200, 35]), (0, [200, 250, 35])):
            assert len(backbone.features(cloud, Augmentation(turn)).rows) == len(cloud)
            assert spy.sides == pytest.approx(sides, abs=2) and spy.inputs == pytest.approx(inputs, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "save_texts"), [("openscene", save_tiny_clip), ("mosaic3d", save_tiny_open_clip)]
)
def test_labelling_with_a_network(cli, tmp_path, monkeypatch, kind, save_texts):
    tower, heard = {"openscene": ClipText, "mosaic3d": OpenClipText}[kind], []
    embed = tower.embed_texts
    monkeypatch.setattr(
        tower, "embed_texts", lambda self, texts: (heard.extend(texts), embed(self, texts))[1]
    )
    yard(CRATE).export("yard.ply")
    DenseNetwork(kind).save("weights")
    save_texts(tmp_path / "texts")
    cli("build yard.ply -s scene --depth-only --set build.voxel_size=0.05")
    command = f"label -s scene --classes a,b,otherfurniture --out out.ply --backbone {kind} {QUICK}"
    command += " --set label.text_model=texts"
    assert "--checkpoint" in cli(command)[2]
    assert "--metres-per-unit" in cli(f"{command} --checkpoint weights")[2]
    assert cli(f"{command} --checkpoint weights --metres-per-unit 1")[0] == 0
    assert set(PlyData.read(Path("out.ply"))["vertex"]["label"]) <= {0, 1, 2}
    assert "a b in a scene" in heard and {text for text in heard if "other" in text} == {"other"}
