"""Which models write the captions, given the settings and the servers at hand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from openvoxel.captioning.captioner import Captioner
from openvoxel.captioning.chat_captions import ChatBatches, ChatCaptioner
from openvoxel.captioning.questions import QuestionCaptioner
from openvoxel.checkpoints import Checkpoints
from openvoxel.messages import Message
from openvoxel.models.chat.servers import Servers
from openvoxel.models.registry import ModelRegistry
from openvoxel.models.workers import Workers
from openvoxel.progress import Progress
from openvoxel.settings import Settings, built_in_prompt


@dataclass(frozen=True)
class CaptionMethod:
    """The models that write the captions, and the settings and prompts that their results depend on."""

    settings: Settings
    servers: Servers
    assumes_dam: bool = False

    def with_all_servers(self) -> CaptionMethod:
        """The method that the settings ask for, as if every server had been named."""
        return CaptionMethod(self.settings, self.servers, assumes_dam=True)

    @property
    def model_names(self) -> str:
        models = self.settings.models
        names = ["Describe Anything"] * self._uses_dam + [models.chat] * self._uses_chat
        return " and ".join(names) or models.describer

    def settings_read(self) -> dict[str, object]:
        """The caption settings that this method uses. A change to any other leaves the captions current."""
        return self.settings.caption.model_dump(
            include={"views", "up", "int8"} if self._asks_questions else None
        )

    def models_and_prompts(self) -> list[object]:
        models, prompts = self.settings.models, self.settings.prompts
        embedders = [
            models.image_embedder,
            models.text_embedder,
            prompts.text("vocabulary"),
            prompts.text("nouns"),
        ]
        if self._asks_questions:
            return [self.model_names, *embedders, built_in_prompt("questions")]
        texts = [prompts.text(name) for name in ("caption", "describe", "marking")]
        return [self.model_names, *embedders, texts, self.settings.chat.max_pixels]

    @property
    def concerns_servers(self) -> bool:
        """Whether a server is named or expected, so that :meth:`check` has something to do."""
        return self.servers != Servers() or self.settings.caption.method == "dam"

    def check(self, progress: Progress) -> None:
        """Tries the servers, and tells the user of any that is missing or will not be used."""
        from openvoxel.models.chat.describe_anything import DescribeAnything
        from openvoxel.models.chat.endpoint import EndpointChat

        settings, chat_url, dam_url = self.settings, self.servers.chat_url, self.servers.dam_url
        if dam_url and self._uses_dam:
            DescribeAnything(dam_url, settings.chat.timeout).check()
        elif dam_url:
            progress.note(
                Message(
                    "{option:dam_url} is not used: caption.method is {method}, not dam.",
                    method=settings.caption.method,
                )
            )
        elif settings.caption.method == "dam":
            progress.note(
                Message(
                    "No Describe Anything server is named ({option:dam_url}), so {chat} describes the "
                    "regions itself. The paper finds that weaker.",
                    chat=settings.models.chat,
                )
            )
        if chat_url and self._uses_chat:
            chat = EndpointChat(settings.models.chat, chat_url, settings.chat, progress)
            chat.check(settings.caption.frames)
        elif chat_url and not settings.query.uses_chat:
            progress.note(
                Message(
                    "{option:chat_url} is not used: these settings need no chat model. See "
                    "{option:profile=large}."
                )
            )

    def captioner(
        self, registry: ModelRegistry, replies: Checkpoints, workers: Workers, *, on_cpu: bool
    ) -> Captioner:
        settings = self.settings
        if self._asks_questions:
            describer = partial(registry.describer, settings.models.describer, int8=settings.caption.int8)
            return QuestionCaptioner(describer, replies, workers, on_cpu)
        return ChatBatches(partial(self._chat_captioner, registry), settings.chat.batch, workers)

    def _chat_captioner(self, registry: ModelRegistry) -> ChatCaptioner:
        from openvoxel.models.chat.describe_anything import DescribeAnything  # brings the HTTP client

        settings, dam_url = self.settings, self.servers.dam_url
        return ChatCaptioner(
            DescribeAnything(dam_url, settings.chat.timeout) if dam_url and self._uses_dam else None,
            registry.chat(settings.models.chat, settings.chat, self.servers.chat_url)
            if self._uses_chat
            else None,
            settings,
        )

    @property
    def _asks_questions(self) -> bool:
        return self.settings.caption.method == "questions"

    @property
    def _uses_dam(self) -> bool:
        return self.settings.caption.method == "dam" and (self.assumes_dam or bool(self.servers.dam_url))

    @property
    def _uses_chat(self) -> bool:
        return not self._asks_questions and (self.settings.caption.canonical or not self._uses_dam)
