"""What the tests of `batch` send to workers, which must be able to import it."""

import os
import signal
import time
from importlib.util import find_spec

import numpy as np
import torch
from doubles import Models, TrueSegmenter

from openvoxel.errors import CaptureError


def meet(folder, name, progress):
    """Ends only if another job runs at the same time."""
    (folder / name).touch()
    deadline = time.monotonic() + 60
    while len(list(folder.iterdir())) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    progress.note("met")
    return os.getpid()


def alone(folder, progress):
    """Fails if its worker has another such job."""
    (mine := folder / str(os.getpid())).mkdir()
    time.sleep(0.5)
    mine.rmdir()
    return "alone"


def refuse(progress):
    raise CaptureError("a bad capture")


def crash(progress):
    raise ZeroDivisionError("a bug")


def die(progress=None):
    os.kill(os.getpid(), signal.SIGKILL)


class DyingSegmenter(TrueSegmenter):
    """Logs each photo, and kills its process at the third of all."""

    def __init__(self, tabletop, capture, log):
        super().__init__(tabletop, capture)
        self.log = log

    def prepare(self, photo, mask_size):
        prepared = super().prepare(photo, mask_size)
        with self.log.open("a") as file:
            file.write(f"{self.prepared[-1]}\n")
        if len(self.log.read_text().split()) == 3:
            die()
        return prepared


class ModelsElsewhere(Models):
    """Refuses to segment or describe in the process that made it."""

    def __init__(self, segmenter):
        super().__init__(segmenter)
        self.maker = os.getpid()

    def segmenter(self, name, side):
        assert os.getpid() != self.maker
        return super().segmenter(name, side)

    def describer(self, name, int8=False):
        assert os.getpid() != self.maker
        return super().describer(name, int8)


def save(name, fault, model, store):
    if fault:
        fault(None)
    store.save(name, {"value": np.zeros(1)})


def can_import(module):
    return find_spec(module) is not None


def threads(progress):
    return torch.get_num_threads()
