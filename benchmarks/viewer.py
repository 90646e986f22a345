"""Times what the viewer's server does for a page, from its start to a search. No browser takes part.

python benchmarks/viewer.py room.ovx "the chair"
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import numpy as np
from scipy.spatial.transform import Rotation
from timing import machine

from openvoxel.scene import Scene
from openvoxel.viewer.viewer import viewing

SIZE = {"width": 1296, "height": 900}  # of the 3D view in a full window on a screen of 1920 x 1080
TURNS = 6
MAX_POINTS = 1_500_000


@contextmanager
def timed(what: str, times: int = 1) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = (time.perf_counter() - wall) / times, (time.process_time() - cpu) / times
    print(f"{what:<48} {wall:6.2f} s {cpu:6.2f} CPU s", flush=True)


def use(page: httpx2.Client, text: str) -> None:
    """Makes the requests of a page whose user orbits, searches twice and opens the floor plan."""
    with timed("the list and the first picture"):
        page.get("/viewer/contents")
        up = np.array(page.get("/viewer/space").json()["axes"][2])
        pose = page.get(
            "/viewer/overview", params={"aspect": SIZE["width"] / SIZE["height"], "storey": 0}
        ).json()
        look = dict[str, object](SIZE, pose=pose, chosen=[], hidden=[], mode="colour", cut_away=True)
        page.post("/viewer/picture", json=look)
    with timed("the points"):
        megabytes = len(page.get("/viewer/points", params={"mode": "colour"}).content) / 1e6
    with timed(f"a sharp picture after a move, mean of {TURNS}", TURNS):
        for angle in np.linspace(0, 2 * np.pi, TURNS + 1)[1:]:
            eye = pose["target"] + Rotation.from_rotvec(angle * up).apply(
                np.subtract(pose["eye"], pose["target"])
            )
            page.post("/viewer/picture", json=look | {"pose": pose | {"eye": eye.tolist()}})
    for what in ("the first search", "a later search, with the pose that frames it"):
        with timed(what):
            answer = page.post("/viewer/search", json={"text": text, "look": look, "own_pose": pose}).json()
    with timed("the answer's picture"):
        chosen = [id_ for id_, _ in answer["matches"]]
        page.post("/viewer/picture", json=look | {"pose": answer["pose"] or pose, "chosen": chosen})
    with timed("the floor plan"):
        page.get("/viewer/plan", params={"storey": 0})
    print(f"The points take {megabytes:.0f} MB. {answer['sentence']}")


def time_page(path: Path, text: str) -> None:
    with ExitStack() as running:
        with timed("the start, without Python's imports"):
            scene = Scene(path)
            address = running.enter_context(viewing(scene, "127.0.0.1", 0, MAX_POINTS))
        root, _, token = address.partition("/?token=")
        options = {"response": [httpx2.Response.raise_for_status]}
        headers = {"Authorization": f"Bearer {token}"}
        with httpx2.Client(
            base_url=root, headers=headers, timeout=None, event_hooks=options, trust_env=False
        ) as page:
            use(page, text)
    print(f"The scene has {len(scene.state.model):,} voxels.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("text")
    arguments = parser.parse_args()
    print(machine())
    time_page(arguments.scene, arguments.text)


if __name__ == "__main__":
    main()
