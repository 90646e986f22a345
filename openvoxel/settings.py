"""Every setting, with its default and its meaning, and the profiles that set them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from openvoxel.errors import SetupError, first_fault
from openvoxel.messages import Message
from openvoxel.typed_files import read_dotted_yaml, read_text

DEFAULT_PROFILE = "small"
MAX_VOXELS = 10**8
MAX_CAPTION_VIEWS = 16


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _whole_number_with_an_exponent(cls, value: Any, info: ValidationInfo) -> Any:
        is_whole = cls.model_fields[info.field_name or ""].annotation in (int, int | None)
        return float(value) if is_whole and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", str(value)) else value


def without_home(text: str) -> str:
    """The text with ``~`` for the home folder, whose name is the user's."""
    return re.sub(rf"(?<!\S){re.escape(_home())}", "~/", text)


def _home() -> str:
    return os.path.expanduser(f"~{os.sep}")  # noqa: PTH111 (pathlib's raises without a home)


# A name on the hub, or a folder.
_ModelName = Annotated[
    str,
    AfterValidator(lambda name: _home() + name[2:] if name.startswith("~/") else name),
    PlainSerializer(without_home, when_used="json"),
]


def _points_somewhere(value: tuple[float, ...]) -> tuple[float, ...]:
    if not any(value):
        raise ValueError("it must not be all zeros")
    return value


_Direction = Annotated[
    tuple[float, float, float],
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
    AfterValidator(_points_somewhere),
]


class CaptureSettings(_Section):
    holdout: int = Field(0, ge=0, description="keep every N-th photo out of every stage; 0 keeps none out")
    test_views: tuple[str, ...] = Field((), description="photos to keep out as well, by name, with commas")
    exif: Literal["auto", "apply", "ignore"] = Field(
        "auto", description="whether given poses are those of the photos turned by their EXIF tags"
    )
    layout: str | None = Field(None, description="whose poses to use, of a capture that has several sets")
    use_depth: bool = Field(True, description="read the depth maps, where the capture has them")
    use_masks: bool = Field(True, description="leave out what the capture's masks hide")
    max_photos: int | None = Field(
        None, ge=3, description="most photos whose poses are found; null takes 150, and more of a long walk"
    )
    camera: str | None = Field(
        None, description="the topic, namespace or tf frame of a bag's camera; null takes its only one"
    )
    depth_topic: str | None = Field(None, description="a bag's depth; null takes that of the camera")
    world_frame: str | None = Field(
        None, description="the tf frame of the results; null takes a bag's map, or its only fixed frame"
    )
    odometry: str | None = Field(None, description="a bag's Odometry topic to take poses from, before tf")

    @field_validator("test_views", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value


class FitSettings(_Section):
    size: int | None = Field(
        None, ge=32, le=2048, description="longest side of the photos; null suits the machine"
    )
    steps: int | None = Field(None, ge=1, description="one photo each; null suits the machine and the photos")
    max_voxels: int | None = Field(
        None, ge=10_000, le=MAX_VOXELS, description="voxels stop splitting here; null suits the machine"
    )
    max_views: int | None = Field(
        None, ge=3, description="most photos that are fitted; null takes 300, and more of a long walk"
    )
    sh_degree: int = Field(1, ge=0, le=3, description="how freely colour may change with the direction")


class BuildSettings(_Section):
    method: Literal["auto", "fusion", "fit"] = Field(
        "auto", description="auto fuses depth if half of the views have it, and else fits the photos"
    )
    depth_only: bool = Field(False, description="read and keep no colour")
    working_size: int = Field(
        800, ge=32, le=4096, description="longest side at which depth and photos are fused"
    )
    depth_unit: float | None = Field(
        None, gt=0, description="world units for one unit in a depth file; null is the layout's own"
    )
    check_agreement: bool = Field(
        True,
        description="align depth whose scale differs by frame; refuse what contradicts the other frames",
    )
    max_views: int | None = Field(
        None, ge=1, description="most frames that are fused; null is 300 a room, and any other new view"
    )
    refine_poses: bool = Field(True, description="take the drift out of the poses before depth is fused")
    fill_holes: bool = Field(True, description="span small holes that no depth map measured")
    voxel_size: float | None = Field(None, gt=0, description="in world units; null chooses it from the data")
    pixels_per_voxel: float = Field(2.5, gt=0, description="the chosen size, in pixels at the median depth")
    max_voxels: int | None = Field(
        None,
        ge=10_000,
        le=MAX_VOXELS,
        description="most voxels from depth or a mesh, which sets their size; null is 6 million a room",
    )


class ModelSettings(_Section):
    segmenter: _ModelName = Field("facebook/sam2.1-hiera-tiny", description="a SAM 2 or SAM model")
    describer: _ModelName = Field(
        "HuggingFaceTB/SmolVLM-500M-Instruct", description="a SmolVLM or Idefics 3 model"
    )
    image_embedder: _ModelName = Field("google/siglip2-base-patch16-224", description="a SigLIP model")
    text_embedder: _ModelName = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description="a sentence embedder that uses mean pooling"
    )
    chat: _ModelName = Field(
        "Qwen/Qwen3-VL-8B-Instruct",
        description="a chat model that takes pictures; with a chat server, that server's name for it",
    )


class ChatSettings(_Section):
    max_pixels: int = Field(
        512 * 512, ge=256 * 256, le=2048 * 2048, description="a picture is reduced to this area"
    )
    batch: int = Field(4, ge=1, le=16, description="prompts that are answered at once")
    context: int = Field(
        32_768, ge=512, description="most tokens of a prompt and its reply; a server has its own limit"
    )
    attempts: int = Field(3, ge=1, le=10, description="times that a reply is asked for before giving up")
    timeout: float = Field(600, gt=0, le=86_400, description="seconds to wait for a server's reply")


_PromptText = Annotated[str | None, Field(min_length=1, max_length=20_000)]
_NounList = Annotated[str | None, Field(min_length=1, max_length=2_000_000)]


class PromptSettings(_Section):
    """The prompts themselves and not their files, so that a scene keeps them. null is the built-in one."""

    caption: _PromptText = Field(None, description="how to write a canonical caption")
    refine: _PromptText = Field(None, description="how to put a query into the captions' form")
    retrieve: _PromptText = Field(None, description="how to pick ids from the scene map")
    plan: _PromptText = Field(None, description="how to turn a query into a plan")
    describe: _PromptText = Field(None, description="the request for a free description")
    marking: _PromptText = Field(None, description="what a chat model is told with that request")
    vocabulary: _NounList = Field(None, description="the nouns that things are named from, one a line")
    nouns: _NounList = Field(None, description="further nouns, which are added to those")

    def text(self, name: str) -> str:
        own: str | None = getattr(self, name)
        return (own or built_in_prompt(name)).strip()


def built_in_prompt(name: str) -> str:
    return (resources.files("openvoxel.prompts") / f"{name}.txt").read_text("utf-8")


class GroupSettings(_Section):
    method: Literal["consensus", "paper"] = Field(
        "consensus", description="cluster superpoints by view consensus, or follow the OpenVoxel paper"
    )
    max_views: int | None = Field(
        None, ge=1, description="most frames that are segmented; null takes as many as cover the scene"
    )
    working_size: int = Field(512, ge=32, le=2048, description="longest side of the masks")
    segmenter_size: int = Field(
        512, ge=512, le=1024, multiple_of=512, description="side of the square that SAM 2 sees"
    )
    min_score: float = Field(0.5, ge=0, le=1, description="least IoU that SAM 2 must predict for a mask")
    min_stability: float = Field(0.7, ge=0, le=1, description="least stability score of a mask")
    min_area: float = Field(
        0.0004, ge=0, le=1, description="least share of a view that a mask or group fills"
    )
    max_prompts: int = Field(64, ge=1, le=4096, description="consensus: most point prompts in a frame")
    max_parts: int | None = Field(
        None, ge=0, description="consensus: most parts that are kept; null follows the area, and 0 keeps none"
    )
    grid_side: int = Field(32, ge=1, le=64, description="paper: points along a side of the grid of prompts")
    match_iou: float = Field(
        0.3, gt=0, le=1, description="paper: least IoU at which a mask continues a group"
    )
    merge: Literal["reprompt", "none"] = Field(
        "reprompt", description="paper: join groups by asking SAM 2 again"
    )
    merge_every: int = Field(3, ge=1, description="paper: views between two rounds of asking again")


class CaptionSettings(_Section):
    method: Literal["questions", "chat", "dam"] = Field(
        "questions",
        description="questions to models.describer; models.chat; or Describe Anything, then models.chat",
    )
    views: int = Field(
        3,
        ge=1,
        le=MAX_CAPTION_VIEWS,
        description="views of an object that are embedded; questions are on the best",
    )
    up: _Direction | None = Field(None, description="the world's up direction, as x,y,z; null estimates it")
    int8: bool = Field(True, description="8-bit describer and image embedder, on x86 CPUs without AMX")
    canonical: bool = Field(True, description="chat and dam: write the canonical form, not free text")
    frames: int = Field(8, ge=1, le=8, description="chat and dam: most views of an object that are shown")
    masks: Literal["found", "rendered"] = Field(
        "found", description="chat and dam: show the segmenter's own masks, or those of the voxels"
    )
    placement: Literal["graph", "model"] = Field(
        "graph",
        description="chat and dam: take a caption's placement from the scene graph, or from the model",
    )
    close_up: bool = Field(
        True, description="show models.chat the region's surroundings, not the whole photo"
    )


class QuerySettings(_Section):
    method: Literal["embeddings", "chat"] = Field(
        "embeddings", description="match by looks and captions, or let models.chat read the scene map"
    )
    planner: Literal["parser", "chat", "none"] = Field(
        "parser",
        description="embeddings: who finds the relations in a query; none takes it as one description",
    )
    refine: bool = Field(True, description="chat: first put the query into the captions' form")
    show_view: bool = Field(False, description="show the chat model a rendering of the query's view")
    min_confidence: float = Field(0.25, gt=0, le=1, description="embeddings: least confidence of a match")
    int8: bool = Field(False, description="embed phrases in 8 bits: quicker to ask, slower to load")
    always_answer: bool = Field(False, description="return the nearest object even when nothing matches")
    mask: Literal["visible", "isolated"] = Field(
        "visible", description="the pixels that show the object, or the object rendered with nothing in front"
    )

    @property
    def uses_chat(self) -> bool:
        return "chat" in (self.method, self.planner)


class LabelSettings(_Section):
    backbone: Literal["auto", "groups", "renderings", "openscene", "mosaic3d"] = Field(
        "auto", description="auto is renderings for a depth-only scene, and else groups"
    )
    up: _Direction | None = Field(None, description="as x,y,z; null is the scene map's, or an estimate")
    max_points: int = Field(150_000, ge=1000, le=3_000_000, description="most points that UTTO labels")
    views: int = Field(64, ge=1, le=1000, description="most renderings that cover the scene once")
    refine: bool = Field(True, description="false is the bare backbone: one pass, one prompt, no graph")
    rotations: int = Field(4, ge=1, le=16, description="turns about the vertical; 1 is none")
    shifts: int = Field(2, ge=1, le=8, description="shifts of the grid for each turn; 1 is none")
    reliability: bool = Field(True, description="hold a point as firmly as its predictions agree")
    min_weight: float = Field(0.1, gt=0, le=1, description="the least that a point is held")
    prompt_ensemble: bool = Field(True, description="a class is the mean of several wordings")
    geometric_weight: float = Field(100, ge=0, le=1000, description="the pull of near points; 0 is none")
    semantic_weight: float = Field(1, ge=0, le=1000, description="the pull of alike points; 0 is none")
    depth_model: _ModelName = Field(
        "facebook/dinov2-small", description="a DINOv2 model, for the semantic graph"
    )
    text_model: _ModelName | None = Field(
        None, description="openscene and mosaic3d: null is the published one"
    )
    min_goal_score: float = Field(
        3, ge=0, le=100, description="renderings: how far a goal's class must stand out among nouns; 0 is off"
    )
    colour: bool = Field(True, description="mosaic3d: give it the scene's colours, if it has them")

    def unrefined(self) -> LabelSettings:
        off = {
            "rotations": 1,
            "shifts": 1,
            "prompt_ensemble": False,
            "geometric_weight": 0,
            "semantic_weight": 0,
        }
        return self.model_copy(update=off)


class Settings(_Section):
    models: ModelSettings = ModelSettings()
    capture: CaptureSettings = CaptureSettings()
    build: BuildSettings = BuildSettings()
    fit: FitSettings = FitSettings()
    group: GroupSettings = GroupSettings()
    caption: CaptionSettings = CaptionSettings()
    query: QuerySettings = QuerySettings()
    label: LabelSettings = LabelSettings()
    chat: ChatSettings = ChatSettings()
    prompts: PromptSettings = PromptSettings()

    def models_in_use(self) -> dict[str, str]:
        """The names of the models that may run in this process, by setting."""
        asks = self.caption.method == "questions"
        unused = {"describer": not asks, "chat": asks and not self.query.uses_chat}
        names = {f"models.{role}": name for role, name in self.models if not unused.get(role)}
        return names | {"label.depth_model": self.label.depth_model}

    def changed(self, changes: Mapping[str, Any]) -> Settings:
        """A copy with values replaced by dotted name, such as ``{"group.max_views": 20}``."""
        values = self.model_dump()
        for name, value in changes.items():
            section, _, key = name.partition(".")
            if key not in values.get(section, ()):
                raise SetupError(f"there is no setting {name!r}.", Message("{command:settings} lists them."))
            values[section][key] = value
        return _validated(values, "a setting is wrong")


def read_prompts(folder: Path) -> dict[str, str]:
    """The prompts that a folder holds as ``NAME.txt``, as changes to the settings."""
    known = {f"{name}.txt": f"prompts.{name}" for name in PromptSettings.model_fields}
    files = [folder / name for name in known if (folder / name).is_file()]
    if not files:
        raise SetupError(f"{folder} holds no prompt.", f"Put one or more of {', '.join(known)} there.")
    prompts = {}
    for file in files:
        prompts[known[file.name]] = "\n".join(read_text(file).splitlines()).strip()
        if not prompts[known[file.name]]:
            raise SetupError(f"{file} is empty.", "Write the prompt in it, or remove it.")
    return prompts


def profile_names() -> list[str]:
    files = resources.files("openvoxel.configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def load_profile(name: str) -> Settings:
    """A profile that ships with the package, or the user's own YAML file. What it omits is the default."""
    built_in = name in profile_names()
    file = resources.files("openvoxel.configs") / f"{name}.yaml" if built_in else Path(name)
    if not file.is_file():
        raise SetupError(
            f"there is no profile {name!r}.", f"Use {', '.join(profile_names())} or a YAML file."
        )
    sections: dict[str, dict[str, object]] = {}
    for dotted, value in read_dotted_yaml(file).items():
        section, _, key = dotted.partition(".")
        sections.setdefault(section, {})[key] = value
    return _validated(sections, name)


def _validated(values: Any, source: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SetupError(
            f"{source}: {first_fault(error)}.", Message("{command:settings} lists them.")
        ) from error
