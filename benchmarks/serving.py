"""Times each route of `openvoxel serve` on a copy of a scene, or keeps eight clients busy with it.

python benchmarks/serving.py room.ovx --texts benchmarks/wordings/tuning/kitchen.json
python benchmarks/serving.py room.ovx --minutes 10
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any

import httpx2
import numpy as np
import psutil
from timing import Figure, exit_if_missed, machine

CLIENTS = 8
QUERY_SECONDS = 0.1
MEMORY_GROWTH = 1.02  # the allocator's free memory comes and goes by less

Request = tuple[str, dict[str, Any] | None]  # a path under /api, and the body of a POST


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process

    def client(self) -> httpx2.Client:
        return httpx2.Client(base_url=f"{self.url}/api", timeout=None, trust_env=False)

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def megabytes(self) -> tuple[float, float]:
        """The resident memory: its own, and that of mapped files, which the system can take back."""
        memory = self.process.memory_info()
        mapped = getattr(memory, "shared", 0)  # only Linux tells
        return (memory.rss - mapped) / 1e6, mapped / 1e6


@contextmanager
def served(scene: Path, options: Sequence[str]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(scene, Path(folder, scene.name))
        command = [sys.executable, "-m", "openvoxel", "serve", "-s", str(copy), "--port", "0", "--writable"]
        with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
            try:
                if not (process.stdout and (url := process.stdout.readline().strip())):
                    raise SystemExit("the server did not start")
                yield Server(url, psutil.Process(process.pid))
            finally:
                process.terminate()


def send(client: httpx2.Client, request: Request) -> httpx2.Response:
    path, body = request
    return client.request("GET" if body is None else "POST", path, json=body)


def routes(client: httpx2.Client, random: Random) -> dict[str, Callable[[], Request]]:
    """For each kind of request, what makes a random one about the scene's own things."""
    things = [own for own in client.get("objects?kind=thing").json()["objects"] if own["views"]]

    def name() -> str:
        return random.choice(things)["category"]

    def id_() -> int:
        return random.choice(things)["id"]

    def query(text: str, **options: Any) -> Request:
        return "query", {"text": text, **options}

    def view() -> str:
        return random.choice(things)["views"][0]

    return {
        "query: a name": lambda: query(f"the {name()}"),
        "query: a relation": lambda: query(f"the {name()} closest to the {name()}"),
        "query: a question": lambda: query(f"how tall is the {name()}?"),
        # No vocabulary holds it and no cache has seen it, so the text tower must run.
        "query: a new phrase": lambda: query(f"a size {random.randrange(10**4)} {name()}"),
        "query in a view": lambda: query(f"the {name()}", view=view()),
        "scene": lambda: ("scene", None),
        "revision": lambda: ("revision", None),
        "views": lambda: ("views", None),
        "objects": lambda: ("objects", None),
        "one object": lambda: (f"objects/{id_()}", None),
        "thumbnail": lambda: (f"objects/{id_()}/thumbnail", None),
        "picture": lambda: ("picture", {"ids": [id_()]}),
        "picture, rendered": lambda: ("picture", {"ids": [id_()], "rendered": True}),
        "picture with ids": lambda: ("picture", {"view": view()}),
        "mask": lambda: ("mask", {"ids": [id_()]}),
        "goal": lambda: ("goal", {"id": id_()}),
        "goal picture": lambda: ("goal/picture", {"id": id_()}),
        "rename": lambda: ("corrections", {"kind": "rename", "id": id_(), "name": f"my {name()}"}),
    }


def time_routes(server: Server, texts: Sequence[str], repeats: int) -> list[Figure]:
    """Prints each route's times at the client and, since a busy machine stretches those, the server's."""
    figures = []
    print(f"{'':22}{'at the client, s':>27}{'server CPU, s':>36}")
    print(f"{'':22}" + "".join(f"{title:>9}" for title in ("first", "median", "95%") * 2 + ("mean",)))
    with server.client() as client:
        requests = {
            kind: [make() for _ in range(1 + repeats)] for kind, make in routes(client, Random(0)).items()
        }
        given: dict[str, list[Request]] = {"query: given texts": [("query", {"text": t}) for t in texts]}
        for kind, own in ((given if texts else {}) | requests).items():
            wall, cpu = np.transpose([_timed(server, client, request) for request in own])
            row = [value for all_ in (wall, cpu) for value in (all_[0], *np.percentile(all_[1:], (50, 95)))]
            print(f"{kind:22}" + "".join(f"{value:9.3f}" for value in (*row, cpu[1:].mean())), flush=True)
            if kind.startswith("query:"):
                figures.append(Figure(f"{kind}, median", row[1], "s", at_most=QUERY_SECONDS))
    return figures


def _timed(server: Server, client: httpx2.Client, request: Request) -> tuple[float, float]:
    cpu, start = server.cpu_seconds(), time.perf_counter()
    send(client, request).raise_for_status()
    return time.perf_counter() - start, server.cpu_seconds() - cpu


def keep_busy(server: Server, minutes: float, pause: float) -> list[Figure]:
    """Each client asks a query and another route in turn. The first also renames things, and undoes it."""
    ended = threading.Event()

    def be_client(number: int) -> list[bool]:
        random = Random(number)
        successes: list[bool] = []
        with server.client() as client:
            kinds = routes(client, random)
            rename = kinds.pop("rename")
            queries = [make for kind, make in kinds.items() if kind.startswith("query:")]
            others = [make for make in kinds.values() if make not in queries]
            if number == 0:
                corrections = cycle([rename, lambda: ("corrections", {"kind": "undo"})])
                others += [lambda: next(corrections)()] * 2
            while not ended.wait(random.uniform(0, 2 * pause)):
                request = random.choice(others if len(successes) % 2 else queries)()
                try:
                    successes.append(send(client, request).raise_for_status().is_success)
                except httpx2.HTTPError as error:
                    successes.append(False)
                    print(f"{request}: {error!r}", file=sys.stderr)
        return successes

    megabytes, cpu = [], server.cpu_seconds()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = pool.map(be_client, range(CLIENTS))
        try:
            for _ in range(round(60 * minutes)):
                time.sleep(1)
                megabytes.append(server.megabytes())
        finally:
            ended.set()
        successes = [success for own in clients for success in own]
    tenths, mapped = np.transpose([np.median(part, axis=0) for part in np.array_split(megabytes, 10)])
    print(f"{len(successes)} requests took {server.cpu_seconds() - cpu:.0f} CPU s of the server.")
    print("Its own memory in each tenth of the time, in MB:", *(f"{value:.0f}" for value in tenths))
    print("Mapped files besides:", *(f"{value:.0f}" for value in mapped))
    return [
        Figure("errors", successes.count(False), "", at_most=0),
        # In the first two tenths, routes still load what they need.
        Figure("memory in the last tenth", tenths[-1], "MB", "the third", tenths[2], MEMORY_GROWTH),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further options go to `openvoxel serve`.")
    parser.add_argument("scene", type=Path)
    parser.add_argument("--texts", type=Path, help='further queries to time: a JSON list of {"text": ...}')
    parser.add_argument("--repeats", type=int, default=20, help="of each route")
    parser.add_argument("--minutes", type=float, help="keep eight clients busy for this long")
    parser.add_argument("--pause", type=float, default=0, help="a client's mean seconds between requests")
    arguments, options = parser.parse_known_args()
    texts = [row["text"] for row in json.loads(arguments.texts.read_bytes())] if arguments.texts else []
    print(machine())
    with served(arguments.scene, options) as server:
        memory = sum(server.megabytes())
        print(f"The server is ready after {server.cpu_seconds():.1f} CPU s, and holds {memory:.0f} MB.")
        if arguments.minutes:
            figures = keep_busy(server, arguments.minutes, arguments.pause)
        else:
            figures = time_routes(server, texts, arguments.repeats)
    print(*figures, sep="\n")
    exit_if_missed(figures)


if __name__ == "__main__":
    main()
