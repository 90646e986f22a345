"""Faults that the user can put right. Each message names the cause and the remedy."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class OpenVoxelError(Exception):
    """Bad input or set-up; the command line prints the message and exits with 2."""


class CaptureError(OpenVoxelError):
    """The capture cannot be read or used."""


class SceneError(OpenVoxelError):
    """The scene folder is missing, damaged, busy or not far enough along."""


class SetupError(OpenVoxelError):
    """A setting, a model or a device is not usable."""


class DeviceError(OpenVoxelError):
    """The GPU's driver reported a fault, after which this process may be unable to use the GPU."""


class QueryError(OpenVoxelError):
    """A query, a view name or a query file is not usable."""


class ServerError(SetupError):
    """A model's server cannot be reached, or refuses."""

    def __init__(self, message: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class ReplyError(OpenVoxelError):
    """A model's replies to one prompt cannot be used."""


class PromptTooLong(SetupError):
    def __init__(self, model: str, reason: str) -> None:
        super().__init__(model, reason)

    def __str__(self) -> str:
        return (
            f"a prompt is too long for {self.args[0]}: {self.args[1]}. Lower chat.max_pixels or "
            "caption.frames, or raise chat.context or the server's context."
        )


def first_fault(error: ValidationError) -> str:
    """One line on where a document departs from its schema."""
    fault = error.errors()[0]
    place = ".".join(str(part) for part in fault["loc"])
    message = "no such key" if fault["type"] == "extra_forbidden" else fault["msg"]
    return f"{place}: {message}" if place else message
