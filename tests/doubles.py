"""Stand-ins for the models, which know the generated scene's answers."""

import cv2
import numpy as np

from openvoxel.capture.reader import read_capture
from openvoxel.models.protocols import Proposal
from openvoxel.progress import Progress
from openvoxel.segmentation.masks import Masks
from openvoxel.settings import Settings

COLOURS = {
    "red": (0.7, 0.1, 0.1),
    "yellow": (0.9, 0.75, 0.2),
    "blue": (0.1, 0.25, 0.65),
    "green": (0.15, 0.4, 0.15),
    "brown": (0.6, 0.45, 0.3),
    "grey": (0.5, 0.53, 0.56),
}


class Interrupted(BaseException):
    """Stands for Ctrl-C or a kill."""


def masks_of(masks, scores=None):
    proposals = [
        Proposal(np.asarray(m, bool), s, 1) for m, s in zip(masks, scores or [1] * len(masks), strict=True)
    ]
    return Masks.of(proposals, masks[0].shape)


class TrueMasks:
    """A photo ready for prompts, whose answer is the region of ``ids`` under the point."""

    def __init__(self, ids, wholes=None, unsure_of=()):
        self.unsure_of = unsure_of
        self.ids, self.wholes, self.points = ids, ids if wholes is None else wholes, []

    def propose(self, points):
        pixels = [(round(y), round(x)) for x, y in points]
        self.points += pixels
        ids = [self.ids[pixel] for pixel in pixels]
        return [[Proposal(self.ids == id_, 0.1 if id_ in self.unsure_of else 0.99, 0.99)] for id_ in ids]

    def enclose(self, boxes):
        return [proposal for [proposal] in self.propose(boxes.sum(axis=1) // 2)]

    def refine(self, inside, outside, hint):
        if hint is None:
            return np.isin(self.ids, [self.ids[round(y), round(x)] for x, y in inside])
        assert all(hint[y, x] == 20 for x, y in inside) and all(hint[y, x] == -20 for x, y in outside)
        return self.wholes == np.bincount(self.wholes[hint > 0]).argmax()


class TrueSegmenter:
    """``split`` cuts that thing in two in the first ``split_views`` photos; ``fail_after`` interrupts."""

    def __init__(self, tabletop, capture, split=None, split_views=0, fail_after=None, unsure_of=()):
        self.unsure_of = unsure_of
        self.tabletop, self.split, self.split_views, self.fail_after = (
            tabletop,
            split,
            split_views,
            fail_after,
        )
        self.names = {
            view.photo().tobytes(): view.name[:-4] for view in read_capture(capture, Settings(), Progress())
        }
        self.prepared = []

    def prepare(self, photo, mask_size):
        name = self.names.get(photo.tobytes())
        if name is None:  # a close-up, in which it finds nothing
            return TrueMasks(np.zeros(mask_size[::-1], int), unsure_of=[0])
        if len(self.prepared) == self.fail_after:
            raise Interrupted
        self.prepared.append(name)
        camera = self.tabletop.cameras[name].resized(*mask_size)
        shot = self.tabletop.shoot(camera)
        ids = shot.ids.copy()
        if len(self.prepared) <= self.split_views:
            ids[(ids == self.split) & (camera.unproject(shot.depth)[..., 0] > 0)] = 99
        return self.masks(camera, ids, shot.ids)

    def masks(self, camera, ids, wholes):
        return TrueMasks(ids, wholes, self.unsure_of)


def ball_and_cap(tabletop, camera):
    shot = tabletop.shoot(camera)
    number = 1 + [thing.name for thing in tabletop.things].index("basketball")
    ball = shot.ids == number
    return ball, ball & (
        camera.unproject(shot.depth)[..., 2] > tabletop.things[number - 1].parts[0].center[2] + 0.07
    )


class CapSegmenter(TrueSegmenter):
    """Also offers the top of the ball, for any point on the ball."""

    def masks(self, camera, ids, wholes):
        masks, (ball, cap) = TrueMasks(ids), ball_and_cap(self.tabletop, camera)
        propose = masks.propose
        masks.propose = lambda points: [
            nested + [Proposal(cap, 0.9, 0.9)] * bool(cap.any() and ball[round(y), round(x)])
            for (x, y), nested in zip(points, propose(points), strict=True)
        ]
        return masks


def main_colour(picture):
    pixels = cv2.resize(picture, (16, 16)).reshape(-1, 3)
    pixels = pixels[(pixels != 128).any(axis=1)] / 255
    nearest = np.linalg.norm(pixels[:, None] - np.array(list(COLOURS.values())), axis=2).argmin(axis=1)
    return list(COLOURS)[np.bincount(nearest, minlength=1).argmax()]


class ColourEmbedder:
    """One axis for each colour name, and one for everything else."""

    def embed_texts(self, texts):
        vectors = np.array([[name in text for name in COLOURS] + [1e-3] for text in texts], np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_crops(self, pictures, masks):
        things = [picture[mask >= mask.max()][None] for picture, mask in zip(pictures, masks, strict=True)]
        return ColourEmbedder().embed_texts([*map(main_colour, things)])


class ColourNouns:
    """A noun of the vocabulary for each colour, at about SigLIP's scale."""

    def __init__(self, **others):
        usual = {"red": "apple", "yellow": "banana", "blue": "mug", "green": "cabbage", "brown": "basket"}
        self._colours = {
            f"a photo of a {noun}.": c for c, noun in (usual | {"grey": "floor"} | others).items()
        }

    def embed_texts(self, texts):
        return 0.15 * ColourEmbedder().embed_texts([self._colours.get(text, "") for text in texts])


class ColourDescriber:
    def __init__(self, fail_after=None):
        self.fail_after, self.batches = fail_after, 0

    def look(self, pictures):
        if self.batches == self.fail_after:
            raise Interrupted
        self.batches += 1
        self.colours = [main_colour(picture) for picture in pictures]
        return self

    def ask(self, questions, max_tokens):
        def reply(question, colour):
            if question.opening == "It is used for":
                return "testing"
            return "clay" if question.opening == "It is made of" else f"{colour} object"

        return [[reply(q, colour) for q in own] for own, colour in zip(questions, self.colours, strict=True)]


class FacingEmbedder:
    """Tells level surfaces, which a shaded rendering tints green, from upright ones."""

    def embed_texts(self, texts):
        vectors = np.array([["level" in text, "upright" in text, 1e-3] for text in texts], np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_regions(self, picture, regions):
        colours = [picture[regions == number].mean(axis=0) for number in range(1, regions.max() + 1)]
        return self.embed_texts(
            ["level" if green > 1.1 * max(r, b) else "upright" for r, green, b in colours]
        )

    def embed_patches(self, picture):
        return cv2.resize(picture, (16, 16)).astype(np.float32)


class ColourAndFacingEmbedder(FacingEmbedder):
    """In the colours' space, where level is green and upright is yellow."""

    def embed_texts(self, texts):
        return ColourEmbedder().embed_texts(
            [t.replace("level", "green").replace("upright", "yellow") for t in texts]
        )


class Models:
    def __init__(self, segmenter=None, describer=None):
        self.the_segmenter, self.the_describer, self.asked_for = segmenter, describer or ColourDescriber(), []

    def release(self):
        pass

    def segmenter(self, name, side):
        return self.the_segmenter

    def describer(self, name, int8=False):
        return self.the_describer

    def image_embedder(self, name, int8=False):
        self.asked_for.append(name)
        return ColourEmbedder()

    text_embedder = gloss_embedder = image_embedder

    def noun_embedder(self, name, int8=False):
        return ColourNouns()

    def region_embedder(self, name):
        return ColourAndFacingEmbedder()

    def class_embedder(self, name):
        return self.region_embedder(name)

    def patch_embedder(self, name):
        return FacingEmbedder()
