"""What must follow the area of a capture, and what must not assume one room."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from doubles import TrueSegmenter
from PIL import Image
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from textured import Notes

from openvoxel.capture import sharpness
from openvoxel.capture.overlap import overlapping_runs
from openvoxel.capture.reader import read_capture
from openvoxel.capture.sources import PhotoFile
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.geometry.points import unit
from openvoxel.geometry.view_cover import greedy_cover
from openvoxel.grouping.consensus import ConsensusGrouper
from openvoxel.grouping.options import ZoneOptions
from openvoxel.grouping.zones import covisible_sets
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fitting import stage as fitting
from openvoxel.reconstruct.fitting.schedule import Budget
from openvoxel.reconstruct.fusion import fuse
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.vocabulary import Vocabulary
from openvoxel.segmentation import keyframes
from openvoxel.segmentation.crops import CropEmbedder, Photos
from openvoxel.segmentation.keyframes import KeyframeOptions, choose_keyframes
from openvoxel.segmentation.prompting import PromptOptions
from openvoxel.segmentation.stage import Segmentation
from openvoxel.settings import BuildSettings, FitSettings, GroupSettings, Settings
from openvoxel.synthetic.furniture import WOOD
from openvoxel.synthetic.house import BOARDS, PAINT, STOREY, House

QUIET, CPU = Progress(), torch.device("cpu")
MURAL = cv2.normalize(
    cv2.GaussianBlur(np.random.default_rng(0).random((128, 1500)), (0, 0), 6), None, 0, 255, cv2.NORM_MINMAX
).astype(np.uint8)


def ring(views, start):
    """[views, 300] for a room of 100 patches, of which each view shows a fifth."""
    seen = np.zeros((views, 300), bool)
    for view in range(views):
        seen[view, start + (np.arange(20) + view * 100 // views) % 100] = True
    return seen


def test_zones_end_at_doors_and_a_room_with_a_stray_view_is_one():
    def zones(seen):
        return covisible_sets(csr_array(seen), np.ones(300), ZoneOptions())

    rooms = np.concatenate([ring(40, 0), ring(30, 100), ring(20, 200)])
    rooms[3, 100:106] = True  # through a door; the third room has none
    order = np.random.default_rng(0).permutation(90)
    found = zones(rooms[order])[np.argsort(order)]
    assert [len(set(own)) for own in np.split(found, [40, 70])] == [1, 1, 1] and len(set(found)) == 3
    assert not zones(np.concatenate([ring(80, 0), ring(1, 100)])).any()


class ByHue:
    def embed_texts(self, texts):
        return 0.15 * (np.array(texts)[:, None] == [f"a photo of a {n}." for n in ("floor", "wall", "chair")])

    def embed_crops(self, pictures, masks):
        means = [
            picture[mask >= mask.max()].mean(axis=0) for picture, mask in zip(pictures, masks, strict=True)
        ]
        return np.eye(3)[cdist(unit(np.array(means)), unit(np.array([BOARDS, PAINT, WOOD]))).argmin(axis=1)]


def test_each_storey_of_a_house_has_its_own_floor_and_walls(tmp_path):
    house = House.generate(0, storeys=2, rooms=3, width=96)
    house.write(tmp_path)
    frames, segmenter = read_capture(tmp_path, Settings(), QUIET), TrueSegmenter(house, tmp_path)
    voxels = Rasterizer(fuse(frames, BuildSettings(voxel_size=0.055, fill_holes=False), CPU, QUIET))
    groups = ConsensusGrouper(
        Segmentation(lambda: segmenter, MemoryCheckpoints(), PromptOptions(prompts=16), 96),
        CropEmbedder(Photos(frames, np.array([0.0, 0, 1])), ByHue, MemoryCheckpoints(), CPU, QUIET),
        NounClassifier.of(Vocabulary.parse({"nouns": "chair"}), ByHue()),
        GroupSettings(working_size=96),
        QUIET,
    ).group_keyframes(voxels, frames)[0]
    heights, floors = voxels.model.world_centers()[:, 2], set()
    for level in (0, STOREY):
        ids = groups.voxel_ids[np.abs(heights - level + 0.02) < 0.05]
        floors.add(floor := np.bincount(ids).argmax())
        assert groups.structure[floor][0] == "floor" and (ids == floor).mean() > 0.75
    assert len(floors) == 2


def test_each_of_two_rooms_gets_the_keyframes_of_one_alone(views, monkeypatch):
    def room(x):
        shift = np.eye(4) + np.outer([x, 0, 0, 0], [0, 0, 0, 1])
        return [view.moved_to(shift @ view.camera.world_from_cam).limited_to(60) for view in views]

    rooms, options = room(0) + room(30), KeyframeOptions(min_frames=3, min_gain=10)
    voxels = Rasterizer(fuse(rooms, BuildSettings(fill_holes=False), CPU, QUIET))

    def counts(frames):
        chosen = choose_keyframes(frames, voxels, None, options, QUIET)
        return np.bincount([frame.camera.position[0] > 15 for frame in chosen]).tolist()

    assert counts(rooms[: len(views)]) == [3] and counts(rooms) == [3, 3]
    # The second room lies between two evenly spaced frames of a long capture.
    monkeypatch.setattr(keyframes, "SURVEYED_FRAMES", 2)
    assert counts([*rooms, replace(rooms[0])]) == [3, 3]


def test_the_view_cover_takes_the_largest_gain_each_time():
    random = np.random.default_rng(0)
    quality, worth, left = (
        random.random((30, 50)) * (random.random((30, 50)) < 0.2),
        np.ones(50),
        [*range(30)],
    )
    for view, gain in greedy_cover(csr_array(quality), 0.5):
        assert gain == pytest.approx((quality[left] @ worth).max()) == quality[view] @ worth
        left.remove(view)
        worth[quality[view] > 0] /= 2
    assert not left


def pan(left):
    return np.repeat(MURAL[:, left : left + 128, None], 3, axis=2)


@pytest.mark.parametrize(("step", "runs"), [(0, 10), (1, 10), (10, 24)])
def test_a_longer_walk_keeps_more_photos(step, runs):
    """A run spans a fifth of the 128 pixels."""
    found = overlapping_runs(60, lambda row: pan(step * row), 10, QUIET)
    assert len(found) == pytest.approx(runs, rel=0.1) and np.concatenate(found).tolist() == [*range(60)]


def test_photos_that_do_not_follow_each_other_are_all_kept_unless_a_limit_is_set(tmp_path, monkeypatch):
    monkeypatch.setattr(sharpness, "USUAL_PHOTOS", 4)
    photos = [tmp_path / f"{row}.png" for row in range(10)]
    for row, photo in enumerate(photos):
        Image.fromarray(pan(140 * row)).save(photo)
    assert sharpness.sharp_photos(photos, None, Notes()) == photos
    assert len(sharpness.sharp_photos(photos, 5, Notes())) == 5
    assert len(sharpness.sharp_photos(photos[:1] * 10, None, Notes())) == 4


def test_a_fit_of_a_long_walk_gets_more_photos_and_voxels(views, tmp_path, monkeypatch):
    def voxels(photos):
        return Budget.choose(FitSettings(), [views[0].camera] * photos, CPU).max_voxels

    assert voxels(600) == 2 * voxels(300) == 2 * voxels(30) and voxels(3000) == voxels(6000)
    monkeypatch.setattr(fitting, "USUAL_VIEWS", 2)
    walk = []
    for row in range(6):
        Image.fromarray(pan(140 * row)).save(photo := tmp_path / f"{row}.png")
        walk.append(replace(views[0], photo_source=PhotoFile(photo)))
    cases = (walk, None), (walk, 3), (walk[:1] * 6, None)
    assert [len(fitting._fitted_frames(*case, QUIET)) for case in cases] == [6, 3, 2]
