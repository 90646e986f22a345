"""Labels a scene folder's voxels with the backbone that the settings name, and keeps what took long."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from openvoxel.capture.frames import known_up
from openvoxel.capture.images import file_digest
from openvoxel.checkpoints import Checkpoints, digest, load_value, save_value
from openvoxel.edits.state import SceneState
from openvoxel.errors import SceneError, SetupError
from openvoxel.geometry.box import Point
from openvoxel.messages import Message
from openvoxel.models.protocols import TextEmbedder
from openvoxel.models.registry import ModelRegistry
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.up import up_direction, ups_without_cameras
from openvoxel.retrieval.user_labels import UserLabels
from openvoxel.semantics.backbone import Backbone
from openvoxel.semantics.classes import with_competing_classes
from openvoxel.semantics.cloud import Cloud
from openvoxel.semantics.group_classes import (
    GroupClasses,
    merged_surroundings,
    nearest_grouped,
    surroundings_of,
)
from openvoxel.semantics.labels import Labels
from openvoxel.semantics.networks import backbones, checkpoints
from openvoxel.semantics.rejection import class_and_common_nouns, region_scores
from openvoxel.semantics.renderings import RenderingBackbone
from openvoxel.semantics.utto import Utto
from openvoxel.settings import Settings
from openvoxel.store.folder import SceneFolder, fingerprint
from openvoxel.store.labels import LabelStore
from openvoxel.store.manifest import is_a_scale

# Raise it when a change to the code outdates the features that scenes keep.
REVISION = 2
LATEST = "latest"
SKETCH_POINTS = 30_000
NETWORKS = ("openscene", "mosaic3d")


@dataclass(frozen=True)
class Labeller:
    state: SceneState
    store: LabelStore
    settings: Settings
    models: ModelRegistry
    progress: Progress
    checkpoint: Path | None = None  # a network's weights
    metres_per_unit: float | None = None  # in place of the scene's own

    def label(self, classes: Sequence[str], *, remember: bool) -> Labels:
        """The labels of the voxels that were not removed. With ``remember``, the scene keeps them."""
        self._check_weights()
        by_groups = self.backbone == "groups"
        labels = self._by_groups(classes, write=True) if by_groups else self._by_geometry(classes)
        if remember:
            arrays = {"labels": labels.labels.astype(np.int16), "uncertainty": labels.uncertainty}
            arrays |= {"corrections": self._corrections_digest} if by_groups else {}
            save_value(self.store, LATEST, labels.classes, arrays)
        return labels.only(self.state.kept)

    def points_of(self, name: str) -> np.ndarray:
        """[P, 3] the points of one class, from the scene's labels or else against their and usual classes.

        From depth alone, the regions that do not look like the class are left out.
        """
        labels, own = self.latest(), self.settings.label
        known = [other.casefold() for other in labels.classes] if labels else []
        if labels and name.casefold() in known:
            points = labels.points[labels.labels == known.index(name.casefold())]
        else:
            embedder = self.models.text_embedder(self.settings.models.text_embedder)
            classes = with_competing_classes(name, known, embedder)
            self.progress.note(f"Labelling the scene as {', '.join(classes)}.")
            labels = self.label(classes, remember=False)
            points = labels.points[labels.labels == 0]
        if not (self.backbone == "renderings" and own.min_goal_score and len(points)):
            return points
        nouns = self.models.noun_embedder(
            self.settings.models.image_embedder, int8=self.settings.caption.int8
        )
        with self.store.features(self._inputs()) as store:
            utto = self.utto(store)
            texts = class_and_common_nouns(name, utto.text_embedder, nouns)
            scores = region_scores(self.cloud, points, utto.predictions(own), *texts)
        if (rejected := scores < own.min_goal_score).mean() > 0.5:
            self.progress.note(
                Message(
                    "{share:.0%} of what was labelled {name!r} does not look like it, and is left out. "
                    "{setting:label.min_goal_score=0} keeps it.",
                    share=rejected.mean(),
                    name=name,
                )
            )
        return points[~rejected]

    def latest(self) -> Labels | None:
        with self.folder.parsing():
            classes, arrays = load_value(self.store, LATEST, list[str]), self.store.load(LATEST)
        if classes is None or arrays is None:
            return None
        if {np.shape(arrays.get(name, ())) for name in ("labels", "uncertainty")} != {
            (self.state.stored.voxel_count,)
        }:
            raise SceneError(
                f"the labels in {self.folder.path} do not fit its voxels.",
                Message("Run {command:label} again."),
            )
        if "corrections" in arrays and not np.array_equal(arrays["corrections"], self._corrections_digest):
            labels = self._by_groups(classes, write=False)
        else:
            labels = Labels(classes, self._centers, arrays["labels"], arrays["uncertainty"])
        return labels.only(self.state.kept)

    @property
    def folder(self) -> SceneFolder:
        return self.state.stored.folder

    @property
    def rasterizer(self) -> Rasterizer:
        """The rasterizer of all voxels: what the user removed may still stand in a robot's way."""
        return self.state.stored.rasterizer

    @property
    def _centers(self) -> np.ndarray:
        """[N, 3] of all voxels. It is a copy, since the caller gets it."""
        return self.state.stored.world_voxels[0].copy()

    @property
    def _corrections_digest(self) -> np.ndarray:
        steps = [str(correction) for correction in self.state.corrections if not correction.scale]
        return np.frombuffer(fingerprint(steps).encode(), np.uint8)

    @property
    def backbone(self) -> str:
        if self.settings.label.backbone != "auto":
            return self.settings.label.backbone
        return "groups" if self.folder.manifest.has_colour else "renderings"

    @property
    def scale(self) -> float:
        """Metres for each unit of the world."""
        scale = self.state.metres_per_unit if self.metres_per_unit is None else self.metres_per_unit
        if scale is None or not is_a_scale(scale):
            raise SceneError(
                f"{self.folder.path} has no metric scale.",
                Message(
                    "Pass {option:metres_per_unit}: 1 if its coordinates are in metres, 0.001 for "
                    "millimetres. Given to `build` or `run`, it is kept."
                ),
            )
        return scale

    @cached_property
    def cloud(self) -> Cloud:
        """The sample of the voxels. The scene keeps it where every labelling needs it."""
        rasterizer, cameras, limit = self.rasterizer, self.state.cameras, self.settings.label.max_points
        if self.backbone == "groups":
            return Cloud.of(rasterizer, cameras, self.up, limit)
        arrays = self.store.as_cache().kept(
            "cloud",
            fingerprint(REVISION, self.given_up, limit),
            lambda: Cloud.of(rasterizer, cameras, self.up, limit).arrays(),
        )
        return Cloud.from_arrays(arrays, rasterizer, cameras)

    @property
    def given_up(self) -> Point | None:
        """Up as the settings, the scene map or the capture give it, if any does."""
        up = self.settings.label.up or self.settings.caption.up
        if up is None and self.folder.has("caption"):
            up = self.state.stored.scene_map.up
        return up or known_up(self.state.frames)

    @cached_property
    def up(self) -> np.ndarray:
        if up := self.given_up:
            return np.divide(up, np.linalg.norm(up))
        cameras = self.state.cameras
        return up_direction(self.rasterizer, cameras) if cameras else self._up_from_surfaces()

    def _up_from_surfaces(self) -> np.ndarray:
        sketch = Cloud.of(self.rasterizer, [], np.array([0.0, 0, 1]), SKETCH_POINTS)
        ups = ups_without_cameras(sketch.points, sketch.normals)
        shown = " or ".join(",".join(f"{value + 0:g}" for value in up.round(2)) for up in ups)
        if len(ups) != 1:
            raise SceneError(
                f"{self.folder.path} has no cameras, and its surfaces do not say which way is "
                f"up{f' ({shown})' * bool(ups)}.",
                Message("Pass {setting:label.up=X,Y,Z}; given to {command:build}, it is kept."),
            )
        self.progress.note(
            Message("Up is taken to be {shown}. If it is not, pass {setting:label.up=X,Y,Z}.", shown=shown)
        )
        return ups[0]

    def _by_groups(self, classes: Sequence[str], *, write: bool) -> Labels:
        """With ``write``, the scene folder keeps what another call would need again."""
        state, own, cache = self.state, self.settings.label, self.store.as_cache(writes=write)
        embeddings, names = state.embeddings(self.models)
        embedder = self.models.region_embedder(names.image_embedder)
        # So that a merge or a removal runs no model.
        pieces, is_grouped = state.groups.pieces_apart(), state.groups.voxel_ids > 0
        inputs = fingerprint(
            REVISION,
            digest(pieces.voxel_ids),
            self.given_up,
            names.image_embedder,
            own.max_points,
            own.views,
        )
        features = cache.kept(
            "objects",
            inputs,
            lambda: {"surroundings": surroundings_of(self.cloud, pieces, embedder, own.views)},
        )
        strays = cache.kept(
            "ungrouped",
            digest(np.packbits(is_grouped)),
            lambda: {"nearest": nearest_grouped(state.stored.world_voxels[0], is_grouped)},
        )
        return GroupClasses(
            self._centers,
            state.groups,
            merged_surroundings(features["surroundings"], pieces, state.groups),
            strays["nearest"],
            UserLabels(state.scene_map.objects),
            embeddings,
            self.models.class_embedder(names.image_embedder),
            self.models.gloss_embedder(names.text_embedder),
        ).label(classes)

    def utto(self, store: Checkpoints) -> Utto:
        self._check_weights()
        backbone, text_embedder = self._backbone_and_texts()
        patch_embedder = cache(lambda: self.models.patch_embedder(self.settings.label.depth_model))
        return Utto(
            self.cloud,
            backbone,
            text_embedder,
            patch_embedder,
            store,
            self.progress,
            self.backbone in NETWORKS,
        )

    def _check_weights(self) -> None:
        if (self.backbone in NETWORKS) != (self.checkpoint is not None):
            raise SetupError(
                Message("{option:checkpoint} goes with the backbone openscene or mosaic3d."),
                "Give both or neither.",
            )

    def _by_geometry(self, classes: Sequence[str]) -> Labels:
        with self.store.features(self._inputs()) as store:
            return self.utto(store).label(classes, self.settings.label)

    def _backbone_and_texts(self) -> tuple[Backbone, TextEmbedder]:
        own = self.settings.label
        if self.checkpoint is None:
            model = self.settings.models.image_embedder
            return RenderingBackbone(
                self.models.region_embedder(model), own.views
            ), self.models.class_embedder(model)
        if self.backbone == "mosaic3d":
            network = checkpoints.read_mosaic3d(self.checkpoint, self.rasterizer.device)
            backbone = backbones.Mosaic3D(network, self.scale, own.colour and self.folder.manifest.has_colour)
            return backbone, self.models.open_clip_text(own.text_model or backbones.MOSAIC3D_TEXT_MODEL)
        network = checkpoints.read_openscene(self.checkpoint, self.rasterizer.device)
        name = own.text_model or backbones.OPENSCENE_TEXT_MODELS.get(len(network.final.bias))
        if name is None:
            raise SetupError(
                f"{self.checkpoint} is no published model.", "Name its CLIP in label.text_model."
            )
        return backbones.OpenScene(network, self.scale), self.models.clip_text(name)

    def _inputs(self) -> str:
        own = self.settings.label.model_dump(include={"max_points", "views", "depth_model", "colour"})
        if self.checkpoint and self.checkpoint.is_file():
            own |= {"weights": file_digest(self.checkpoint).hex(), "scale": self.scale}
        model = self.backbone, self.settings.models.image_embedder
        return fingerprint(REVISION, self.folder.record("build").files, self.cloud.up.tolist(), model, own)
