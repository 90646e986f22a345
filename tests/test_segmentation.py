"""Keyframes, prompts and masks."""

from dataclasses import replace

import numpy as np
import pytest
from doubles import TrueMasks, TrueSegmenter, masks_of
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from openvoxel.capture.frames import evenly_spaced
from openvoxel.capture.sources import PhotoFile
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.models.protocols import Proposal
from openvoxel.progress import Progress
from openvoxel.scenemap.observations import Observation
from openvoxel.segmentation.crops import Photos, crop
from openvoxel.segmentation.keyframes import SURVEY_SIZE, KeyframeOptions, choose_keyframes
from openvoxel.segmentation.masks import Masks
from openvoxel.segmentation.prompting import PromptOptions, segment_photo
from openvoxel.segmentation.stage import Segmentation

UP = np.array([0.0, 0, 1])


def stripes(*ids, width=20):
    return np.tile(np.repeat(ids, width), (width, 1))


class ByGrey:
    """Its masks are the photo's grey levels."""

    def __init__(self):
        self.shown = []

    def prepare(self, photo, mask_size):
        small = np.asarray(Image.fromarray(photo[..., 0]).resize(mask_size, Image.Resampling.NEAREST))
        self.shown.append((photo, TrueMasks(small)))
        return self.shown[-1][1]


def segmented(greys, segmenter=None, **options):
    photo = np.dstack([greys.astype(np.uint8)] * 3)
    return segment_photo(segmenter or ByGrey(), photo, greys.shape[::-1], PromptOptions(**options))


@pytest.mark.parametrize("count", [0, 1, 17, 70])
def test_atoms_hold_each_mask_and_its_overlaps_also_after_storing(count):
    random, store = np.random.default_rng(count), MemoryCheckpoints()
    own, labels = random.random((count, 23, 17)) < 0.4, random.integers(-1, 5, (23, 17))
    store.save("frame", Masks.of([Proposal(mask, 1, 1) for mask in own], labels.shape).packed())
    masks = Masks.stored(store, "frame", (17, 23))
    assert np.array_equal(masks.members[:, masks.atoms], own)
    wanted = [np.bincount(labels[mask] + 1, minlength=6)[1:].tolist() for mask in own]
    assert masks.overlaps(labels, 5).toarray().tolist() == wanted
    assert Masks.stored(store, "frame", (17, 24)) is None and Masks.stored(store, "other", (17, 23)) is None


def test_a_whole_beats_its_slightly_surer_part_but_not_a_far_surer_one():
    whole, part = stripes(1, 1, 1, 1).astype(bool), stripes(1, 0, 0, 0).astype(bool)
    for score, expected in ((0.9, stripes(1, 1, 1, 1)), (0.6, stripes(1, 2, 2, 2))):
        masks = masks_of([part, whole], [0.95, score])
        assert np.array_equal(masks.flattened(0.1, 0.3)[masks.atoms], expected)


def test_prompts_find_every_thing_and_keep_to_their_number():
    greys, segmenter = stripes(*range(0, 240, 20)), ByGrey()
    masks = segmented(greys, segmenter)
    assert sorted(greys[masks[row]].mean() for row in range(len(masks))) == [*range(0, 240, 20)]
    assert len(segmenter.shown) == 1
    segmented(greys, segmenter := ByGrey(), prompts=2)
    assert len(segmenter.shown[0][1].points) == 2


def test_a_small_thing_that_a_mask_runs_over_is_prompted_for_its_colour():
    class Sweeping(ByGrey):
        def prepare(self, photo, mask_size):
            masks = super().prepare(photo, mask_size)
            propose, everything = masks.propose, [Proposal(masks.ids >= 0, 0.99, 1)]
            masks.propose = lambda points: [
                n if n[0].mask.mean() < 0.5 else everything for n in propose(points)
            ]
            return masks

    greys = np.full((200, 200), 30)
    greys[20:36, 150:166] = 250
    assert sorted(segmented(greys, Sweeping()).areas) == [16 * 16, 200 * 200]


def test_only_a_crowd_of_small_things_gets_a_close_up():
    greys, segmenter = np.zeros((200, 200), int), ByGrey()
    for number in range(9):
        greys[20 + number // 3 * 25 :, 110 + number % 3 * 25 :][:12, :12] = 100 + 15 * number
    masks = segmented(greys, segmenter)
    [_, (closer, _)] = segmenter.shown
    assert closer.shape == (100, 100, 3) and len(np.unique(closer)) == 10
    # The background that the close-up cuts off is no mask of its own.
    assert sorted(masks.areas) == [144] * 9 + [200 * 200 - 9 * 144]
    segmented(np.where(greys > 130, 0, greys), segmenter := ByGrey())
    assert len(segmenter.shown) == 1


@pytest.mark.parametrize(("score", "areas"), [(0.9, [100, 900]), (0.7, [100])])
def test_a_rough_whole_is_kept_if_its_box_gives_a_sure_mask(score, areas):
    part, whole = np.zeros((2, 70, 70), bool)
    part[10:20, 10:20], whole[10:40, 10:40] = True, True
    specked, boxes = whole.copy(), []
    specked[55, 55] = True

    class Toy:
        def prepare(self, photo, mask_size):
            return self

        def propose(self, points):
            return [[Proposal(part, 0.9, 0.95), Proposal(specked, 0.1, 0.5)]] * len(points)

        def enclose(self, asked):
            boxes.extend(asked.tolist())
            return [Proposal(whole, score, 0.95)] * len(asked)

    assert sorted(segmented(whole, Toy()).areas) == areas and boxes == [[[10, 10], [39, 39]]]


def test_a_frames_masks_depend_on_no_other_frame_and_are_made_once(tabletop, capture, views):
    def masks(frames, store):
        segmenter = TrueSegmenter(tabletop, capture)
        stage = Segmentation(lambda: segmenter, store, PromptOptions(), 240)
        return stage.masks(frames, UP, Progress()), segmenter.prepared

    store = MemoryCheckpoints()
    forward, backward = masks(views[:3], store)[0], masks(views[2::-1], MemoryCheckpoints())[0]
    again, prepared = masks(views[:4], store)
    assert prepared == [views[3].name[:-4]]
    for first, *others in zip(forward, backward[::-1], again, strict=False):
        assert all(np.array_equal(first.members[:, first.atoms], o.members[:, o.atoms]) for o in others)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_models_see_a_frame_that_lies_on_its_side_upright(views, tmp_path, turns):
    view, upright = views[0], views[0].photo()
    stored = np.rot90(upright, turns)
    Image.fromarray(stored).save(tmp_path / "turned.png")
    roll = np.eye(4)
    roll[:3, :3] = Rotation.from_euler("z", 90 * turns, degrees=True).as_matrix()
    camera = view.camera.resized(*stored.shape[1::-1])
    camera = replace(camera, world_from_cam=camera.world_from_cam @ roll)
    # The camera is that of the stored photo: the world's up points to where the photo's top went.
    assert np.allclose(np.sign((UP @ camera.rotation)[:2].round(2)), [(-1, 0), (0, 1), (1, 0)][turns - 1])
    turned, segmenter = (
        replace(view, camera=camera, photo_source=PhotoFile(tmp_path / "turned.png")),
        ByGrey(),
    )
    stage = Segmentation(lambda: segmenter, MemoryCheckpoints(), PromptOptions(prompts=4, min_area=0), 240)
    [masks] = stage.masks([turned], UP, Progress())
    assert np.array_equal(segmenter.shown[0][0], upright)
    assert len(np.unique(stored[..., 0][masks[0]])) == 1
    [region] = Photos([turned], UP).regions([Observation.of(turned.name, masks[0])])
    assert np.array_equal(region.photo, upright) and len(np.unique(upright[..., 0][region.mask])) == 1


def test_keyframes_are_sharp_and_unlike_each_other(views, fused, tmp_path):
    Image.open(views[0].photo_source.path).filter(ImageFilter.GaussianBlur(2)).save(tmp_path / "blurred.png")
    offered = [
        replace(views[0], photo_source=PhotoFile(tmp_path / "blurred.png")),
        views[0],
        views[0],
        views[2],
    ]
    assert set(choose_keyframes(offered, fused, 2, KeyframeOptions(), Progress())) == {views[0], views[2]}


def test_keyframes_go_on_until_the_surface_is_covered_and_no_further(views, fused):
    offered = [*(replace(views[0]) for _ in range(60)), views[3]]
    chosen = choose_keyframes(offered, fused, None, KeyframeOptions(min_frames=0), Progress())
    assert views[3] in chosen and len(chosen) < 12


@pytest.mark.parametrize(("count", "limit", "expected"), [(3, 150, [0, 1, 2]), (10, 4, [0, 3, 6, 9])])
def test_evenly_spaced_views(count, limit, expected):
    assert evenly_spaced(count, limit) == expected


def test_a_thing_is_cropped_with_a_margin_and_a_background_without_what_lies_on_it():
    photo, thing = np.full((300, 400, 3), 90, np.uint8), np.zeros((150, 200), bool)
    photo[100:200, 200:300], thing[50:100, 100:150] = 255, True
    own = crop(photo, thing)
    assert (own.picture[own.mask == 255] > 240).all() and own.mask.mean() / 255 == pytest.approx(
        0.48, abs=0.02
    )
    assert (crop(photo, ~thing).picture == 90).all()


@pytest.mark.parametrize("seed", range(4))
def test_an_observation_gives_its_mask_back(seed):
    mask = np.random.default_rng(seed).random((5, 7)) < 0.5
    assert np.array_equal(Observation.of("view", mask).mask(), mask)


def test_keyframes_are_chosen_only_for_the_voxels_that_are_wanted(views, fused):
    wanted = np.ones(len(fused.model), bool)
    for view in views[1:]:
        wanted[fused.trace(view.limited_to(SURVEY_SIZE).camera).voxels()] = False

    def chosen(**options):
        return choose_keyframes(views, fused, None, KeyframeOptions(**options), Progress(), wanted)

    assert chosen() == [views[0]]
    assert chosen(min_frames=0, min_gain=0.95) == []  # of a whole frame, and not of what is wanted in one
