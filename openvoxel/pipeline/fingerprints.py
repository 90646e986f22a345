"""What each stage's result depends on. It is made again when any of that changes."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from openvoxel.captioning.method import CaptionMethod
from openvoxel.settings import Settings
from openvoxel.store.folder import SceneFolder, fingerprint
from openvoxel.store.manifest import ImportedModel
from openvoxel.store.stages import STAGES, Stage

# Raise a stage's number when a change to its code should make `run` redo it.
REVISIONS: dict[Stage, int] = {"build": 7, "group": 11, "caption": 8}
IMPORT_REVISION = 3  # in place of build's, since an imported model's folder may be gone
# Grouping by consensus reads these too, since it joins and parts pieces by what they are.
NAMING_SETTINGS = (
    "caption.up",
    "caption.int8",
    "models.image_embedder",
    "prompts.vocabulary",
    "prompts.nouns",
)


def naming(settings: Settings) -> list[object]:
    return [attrgetter(name)(settings) for name in NAMING_SETTINGS]


def of_build(settings: Settings, imported: ImportedModel | None, digests: Sequence[str]) -> str:
    """``digests`` are those of the capture, of its frames' records and of its splat or mesh."""
    revision, made_by = (
        (IMPORT_REVISION, imported.digest) if imported else (REVISIONS["build"], settings.fit.model_dump())
    )
    return fingerprint(revision, digests[0], settings.build.model_dump(), digests[1], made_by, *digests[2:])


def of_later_stage(stage: Stage, folder: SceneFolder, capture_digest: str, method: CaptionMethod) -> str:
    """The fingerprint of grouping or captioning, on the earlier stages' results that the folder has."""
    settings = method.settings
    own = method.settings_read() if stage == "caption" else settings.group.model_dump()
    inputs: list[object] = [REVISIONS[stage], capture_digest, own]
    inputs += [folder.record(earlier).files for earlier in STAGES[: STAGES.index(stage)]]
    if stage == "caption":
        return fingerprint(*inputs, *method.models_and_prompts())
    inputs += [settings.models.segmenter]
    if settings.group.method == "consensus":
        inputs += [naming(settings), settings.prompts.text("vocabulary")]
    return fingerprint(*inputs)
