"""Many scenes, and the model jobs of one, on a real Dask scheduler with two worker processes."""

import json
import os
import subprocess
import sys
import time
from enum import IntEnum
from functools import partial
from pathlib import Path

import jobs
import numpy as np
import psutil
import pytest
import scannet
import torch
from distributed import LocalCluster
from doubles import Models, TrueSegmenter
from meshes import CRATE, QUICK, yard
from miniatures import save_labels
from servers import colour_chat
from textured import Notes

from openvoxel.batch import cluster, dispatch
from openvoxel.batch.cluster import connected, worker_environments
from openvoxel.batch.dispatch import Failure, dispatch_jobs
from openvoxel.batch.scenes import make_scene, scene_names
from openvoxel.batch.workers import DaskWorkers, workers_at
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.errors import DeviceError, SetupError
from openvoxel.messages import PYTHON
from openvoxel.models.loading import Loader
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline import runner
from openvoxel.pipeline.request import Request
from openvoxel.raster import cuda
from openvoxel.store.folder import SceneFolder
from openvoxel.store.stages import STAGES

# `dask worker`, but with the imports done once, so that a worker that dies is back in a moment.
FORKED_WORKERS = """
from multiprocessing import forkserver
from distributed.cli.dask_worker import main
forkserver.set_forkserver_preload(["jobs", "openvoxel.batch.workers", "openvoxel.batch.scenes"])
forkserver.ensure_running()
main()
"""


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """As a user starts one. Its workers have two threads each, which must not mean two scenes."""
    folder = tmp_path_factory.mktemp("dask")
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", folder / "scheduler.json"]
    commands = [
        ["-m", "dask", "scheduler", "--port", "0"],
        ["-c", FORKED_WORKERS, "--nworkers", "2", "--nthreads", "2", "--memory-limit", "0"],
    ]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parent),
        "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver",
        "DASK_TEMPORARY_DIRECTORY": str(folder),
    }
    start = partial(subprocess.Popen, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
    processes = [start([sys.executable, *command, *shared]) for command in commands]
    try:
        for _ in range(600):
            if (file := folder / "scheduler.json").exists() and file.read_text().endswith("}"):
                break
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            for member in [*psutil.Process(process.pid).children(recursive=True), process][::-1]:
                member.kill()
            process.wait()


@pytest.fixture
def client(scheduler):
    with connected(scheduler, None, "cpu", 2) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def test_workers_run_side_by_side_with_one_job_each(client, tmp_path):
    notes = Notes()
    pids = dispatch_jobs({name: partial(jobs.meet, tmp_path, name) for name in "ab"}, client, notes)
    assert len({*pids.values(), os.getpid()}) == 3 and {"a: met", "b: met"} <= set(notes.heard)
    assert [
        *dispatch_jobs({name: partial(jobs.alone, tmp_path) for name in "abcd"}, client, notes).values()
    ] == ["alone"] * 4


def test_a_bad_job_a_bug_and_a_job_that_kills_its_workers_cost_no_other(client, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_DEATHS", 2)
    work = {"killer": jobs.die, "bad": jobs.refuse, "bug": jobs.crash, "good": partial(jobs.alone, tmp_path)}
    results = dispatch_jobs(work, client, Notes())
    assert "died 2 times" in results.pop("killer").reason
    assert results == {
        "bad": Failure("a bad capture"),
        "bug": Failure("ZeroDivisionError: a bug"),
        "good": "alone",
    }


def test_a_fault_of_the_gpu_leaves_the_job_so_that_its_worker_is_restarted(monkeypatch):
    def launch(progress):
        cuda._checked((IntEnum("CUresult", ["CUDA_ERROR_ILLEGAL_ADDRESS"])(1),))

    def load(progress):
        raise SetupError("the model did not load") from torch.AcceleratorError("CUDA error: launch failure")

    monkeypatch.setattr(dispatch, "get_worker", lambda: None)
    for job, cause in ((launch, "ILLEGAL_ADDRESS"), (load, "did not load")):
        with pytest.raises(DeviceError, match=cause):
            dispatch._attempt(job, "a", "topic", PYTHON)


def test_a_killed_worker_costs_its_scene_only_the_views_in_hand(
    client, tabletop, capture, finished, tmp_path
):
    segmenters = {
        "killed": jobs.DyingSegmenter(tabletop, capture, tmp_path / "log"),
        "other": TrueSegmenter(tabletop, capture),
    }
    work = {
        name: partial(make_scene, Request(tmp_path / name, capture=capture, device="cpu"), Models(segmenter))
        for name, segmenter in segmenters.items()
    }
    notes = Notes()
    assert dispatch_jobs(work, client, notes) == dict.fromkeys(work, len(tabletop.things))
    prepared = (tmp_path / "log").read_text().split()
    assert len(prepared) - len(set(prepared)) == 1 and any("its worker died" in note for note in notes.heard)
    assert (tmp_path / "killed/scene_map.json").read_text() == (tmp_path / "other/scene_map.json").read_text()
    assert [SceneFolder(tmp_path / "killed").effort(stage).resumed for stage in STAGES] == [
        False,
        True,
        False,
    ]


def test_one_scene_on_workers_is_that_of_a_local_run_though_one_dies(
    cli, client, scheduler, tabletop, capture, finished, tmp_path, monkeypatch
):
    models = jobs.ModelsElsewhere(jobs.DyingSegmenter(tabletop, capture, tmp_path / "log"))
    monkeypatch.setattr(runner, "ModelRegistry", lambda loader: models)
    status, _, err = cli(f"run {capture} -s spread --scheduler {scheduler}")
    assert status == 0 and "its worker died" in err, err
    for stage in STAGES[1:]:
        spread, local = (SceneFolder(own).record(stage).files for own in (tmp_path / "spread", finished))
        assert spread == local
    prepared = (tmp_path / "log").read_text().split()
    assert len(prepared) - len(set(prepared)) == 1


@pytest.mark.parametrize(("fault", "reason"), [(jobs.die, "died 1 times"), (jobs.refuse, "a bad capture")])
def test_a_job_that_fails_ends_the_run_and_what_the_others_saved_is_kept(client, fault, reason, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_DEATHS", 1)
    work = [(name, partial(jobs.save, name, fault if name == "b" else None)) for name in "abcdefgh"]
    store, ended = MemoryCheckpoints(), []
    with pytest.raises(SetupError, match=f"{reason}.* Finished work is kept"):
        ended.extend(name for name, _ in DaskWorkers(client, "cpu", Notes(), PYTHON).run(dict, work, store))
    assert "a" in ended and "b" not in ended and store.saved.keys() == set(ended)


def test_workers_ask_a_chat_model_for_captions(cli, client, scheduler, own_scene, serve):
    chat = serve(colour_chat)
    options = f"--set caption.method=chat --set caption.frames=1 --chat-url {chat.url}"
    status, _, err = cli(f"caption -s scene {options} --scheduler {scheduler}")
    entries = json.loads((own_scene / "scene_map.json").read_text())["objects"]
    assert status == 0 and {own["category"] for own in entries if own["kind"] == "thing"} == {"lump"}, err


def test_a_scheduler_that_goes_away_ends_the_run_and_what_was_saved_is_kept(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    network = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    work, store = [(name, partial(jobs.save, name, None)) for name in "abc"], MemoryCheckpoints()
    with (
        LocalCluster(processes=False, n_workers=1, memory_limit=0, **network) as own,
        pytest.raises(SetupError, match="connection to the scheduler was lost"),
        workers_at(own.scheduler_address, "cpu", Notes()) as workers,
    ):
        for _ in workers.run(dict, work, store):
            own.close()
    assert [*store.saved] == ["a"]


def test_a_worker_too_fetches_no_model_that_only_a_scene_names(client, tmp_path):
    registry = ModelRegistry(Loader(torch.device("cpu"), Notes(), tmp_path, {str(tmp_path)}))
    make_model, workers = (
        partial(registry.text_embedder, str(tmp_path)),
        DaskWorkers(client, "cpu", Notes(), PYTHON),
    )
    with pytest.raises(SetupError, match="brings its own model"):
        [*workers.run(make_model, [("a", partial(jobs.save, "a", None))], MemoryCheckpoints())]


def test_the_command_goes_on_past_a_bad_capture_and_skips_what_is_done(
    cli, scheduler, own_capture, own_scene, tmp_path
):
    (tmp_path / "out").mkdir()
    own_scene.rename(tmp_path / "out/capture.ovx")
    status, out, err = cli(f"batch nowhere capture -s out --scheduler {scheduler} --json")
    bad, good = json.loads(out)
    assert status == 2 and "1 of 2 scenes failed" in err and "nowhere does not exist" in bad["error"]
    assert (good["objects"], good["error"]) == (9, None) and err.count("is up to date") == 3


def test_a_benchmark_runs_on_workers_that_have_only_the_package(cli, client, scheduler, tmp_path):
    assert not any(client.run(jobs.can_import, "point_job").values())
    mesh = yard(CRATE)
    save_labels(tmp_path / "data/scene0001_00", mesh.vertices, np.ones(len(mesh.vertices)), mesh.faces)
    options = f"--sets 20 --scheduler {scheduler} --set build.max_voxels=10000 {QUICK}"
    status, out, err = cli(f"depth data --out out {options}", partial(scannet.main, Models()))
    assert status == 0 and "UTTO" in out, err


def test_the_local_cluster_listens_on_loopback_alone_and_shares_the_threads():
    with connected(None, 2, "cpu", 5) as client:
        assert [*client.nthreads().values()] == [1, 1] and client.scheduler.address.startswith(
            "tls://127.0.0.1"
        )
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert len(listening) >= 5 and set(listening) == {"127.0.0.1"}
        assert dispatch_jobs({"a": jobs.threads}, client, Notes()) == {
            "a": max(1, torch.get_num_threads() // 2)
        }


def test_a_worker_for_each_visible_gpu(monkeypatch):
    monkeypatch.setattr(cluster, "choose_device", lambda name: torch.device(name.replace("auto", "cuda")))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7,2")

    def gpus(*arguments):
        return [environment.get("CUDA_VISIBLE_DEVICES") for environment in worker_environments(*arguments)]

    assert gpus(None, "auto", 9) == ["4", "7", "2"]
    assert gpus(None, "auto", 2) == gpus(2, "cuda", 9) == ["4", "7"]
    assert gpus(None, "cuda:1", 9) == gpus(None, "cpu", 9) == [None]
    with pytest.raises(SetupError, match="a whole GPU"):
        gpus(4, "auto", 9)


def test_an_address_without_a_scheduler_is_named(cli, capture, serve, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    (stopped := serve(None)).stop()
    for command in ("batch", "run"):
        status, _, err = cli(f"{command} {capture} -s out --scheduler {stopped.url[7:]}")
        assert status == 2 and "no Dask scheduler answers" in err and not (tmp_path / "out").exists()


def test_captures_of_one_name_get_scenes_of_their_own(tmp_path):
    paths = ["a/scan", "b/scan/transforms.json", "a/../a/scan", "walk.mp4", "room.v2", "phone.zip"]
    for file in ("walk.mp4", "walk.mov", "phone.zip"):
        (tmp_path / file).touch()
    assert list(scene_names([tmp_path / path for path in paths])) == [
        "a-scan",
        "b-scan",
        "walk",
        "room.v2",
        "phone",
    ]
    with pytest.raises(SetupError, match="would share"):
        scene_names([tmp_path / "walk.mp4", tmp_path / "walk.mov"])
