"""The `openvoxel` program with stand-in models, for tests that need it in a process of its own."""

import numpy as np
from doubles import Models, TrueMasks

import openvoxel.scene
from openvoxel.cli.main import start


class BlindSegmenter:
    def prepare(self, photo, mask_size):
        return TrueMasks(np.zeros(mask_size[::-1], int), unsure_of=[0])


# Outside the guard, so that an update's process has them too.
openvoxel.scene.ModelRegistry = lambda loader: Models(BlindSegmenter())

if __name__ == "__main__":
    start()
