"""Shared fixtures. The GPU check loads this file too, so what it must do without is imported late."""

import os
import shlex
import shutil
import sys

import numpy as np
import pytest
import torch
from doubles import CapSegmenter, Models, TrueSegmenter

from openvoxel.capture.reader import read_capture
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.scene import Scene
from openvoxel.settings import BuildSettings, Settings
from openvoxel.synthetic.tabletop import Tabletop


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def tabletop():
    return Tabletop.generate(seed=1, views=6, width=240)


@pytest.fixture(scope="session")
def capture(tabletop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    tabletop.write(folder)
    return folder


@pytest.fixture
def own_capture(capture, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(capture, tmp_path / "capture")


@pytest.fixture(scope="session")
def views(capture):
    return [view for view in read_capture(capture, Settings(), Progress()) if not view.held_out]


@pytest.fixture(scope="session")
def fused(views):
    return Rasterizer(fuse(views, BuildSettings(pixels_per_voxel=1.5), torch.device("cpu"), Progress()))


@pytest.fixture(scope="session")
def finished(tabletop, capture, tmp_path_factory):
    """A scene folder that has been through every stage, with stand-in models."""
    folder = tmp_path_factory.mktemp("scene")
    runner.run(runner.Request(folder, capture=capture), Progress(), Models(TrueSegmenter(tabletop, capture)))
    return folder


@pytest.fixture
def own_scene(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "scene")


@pytest.fixture(scope="session")
def with_a_part(tabletop, capture, tmp_path_factory):
    """As `finished`, and fine enough for the ball to have its cap for a part."""
    folder = tmp_path_factory.mktemp("parts")
    request = runner.Request(folder, capture=capture, changes={"build.pixels_per_voxel": 1.5})
    runner.run(request, Progress(), Models(CapSegmenter(tabletop, capture)))
    return folder


@pytest.fixture
def scene(with_a_part, tmp_path):
    """A copy of that, open, at ./scene."""
    return Scene(shutil.copytree(with_a_part, tmp_path / "scene"), models=Models())


@pytest.fixture(scope="session")
def id_of(tabletop, with_a_part):
    """The id there of each generated thing, and of "cap"."""
    opened = Scene(with_a_part)
    found, truth = opened.render("test_0").ids, tabletop.shoot(tabletop.cameras["test_0"]).ids
    ids = {
        t.name: int(np.bincount(found[(truth == n) & (found > 0)]).argmax())
        for n, t in enumerate(tabletop.things, 1)
    }
    return ids | {"cap": opened.objects[-1].id}


@pytest.fixture
def serve():
    """Starts a server on loopback that behaves as told."""
    from servers import Server

    started = []

    def serve(behave):
        started.append(Server(behave))
        return started[-1]

    yield serve
    for server in started:
        server.stop()


@pytest.fixture
def worker_in_this_process(monkeypatch):
    """Gives the benchmark runners a Dask worker that has no imports to wait for."""
    from distributed import Client

    def connected(*_):
        network = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
        return Client(processes=False, n_workers=1, memory_limit=0, set_as_default=False, **network)

    monkeypatch.setattr("runner.connected", connected)


@pytest.fixture(autouse=True)
def _no_servers_of_the_developer(monkeypatch):
    for name in ("OPENVOXEL_CHAT_URL", "OPENVOXEL_DAM_URL", "OPENVOXEL_CHAT_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    from servers import ServedModels

    from openvoxel.cli.main import main

    monkeypatch.setattr("openvoxel.scene.ModelRegistry", lambda loader: ServedModels())
    monkeypatch.setattr("openvoxel.pipeline.runner.ModelRegistry", lambda loader: ServedModels())
    monkeypatch.chdir(tmp_path)

    def cli(command, program=main):
        monkeypatch.setattr(sys, "argv", ["openvoxel", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            program()
        return stop.value.code, *capsys.readouterr()

    return cli
