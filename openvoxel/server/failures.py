"""Errors as a server's clients get them: a cause and a remedy, without flags or this machine's paths."""

from __future__ import annotations

import re
from collections.abc import Collection
from http import HTTPStatus

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from openvoxel.errors import CaptureError, OpenVoxelError, QueryError, SceneError
from openvoxel.messages import FrontEnd, worded

# The folders of an absolute path, whose names may have spaces inside. The API's own paths stay.
_FOLDERS = re.compile(r"(?<![\w:/\\.])(?!/api/)(?:[A-Za-z]:)?[/\\]+(?:[^/\\\n]*[^\s/\\][/\\])+")
_STATUSES = {
    QueryError: HTTPStatus.BAD_REQUEST,
    CaptureError: HTTPStatus.BAD_REQUEST,
    SceneError: HTTPStatus.CONFLICT,
}


class Failure(BaseModel):
    """What is wrong, and what to do about it."""

    cause: str
    remedy: str = ""


class Refusal(HTTPException):
    """A request that the server turns down, in words that are ready for its client."""

    def __init__(self, status: HTTPStatus, cause: str, remedy: str = "") -> None:
        super().__init__(status, f"{cause} {remedy}".rstrip())
        self.failure = Failure(cause=cause, remedy=remedy)

    @classmethod
    def of(cls, error: OpenVoxelError, front_end: FrontEnd) -> Refusal:
        """The library's error for a client. A fault of the models or the device is the server's own."""
        statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return cls(
            next(statuses, HTTPStatus.SERVICE_UNAVAILABLE),
            for_clients(error.cause, front_end),
            for_clients(error.remedy, front_end),
        )


# Stands for an exception that is a bug, whose text may hold anything.
INTERNAL = Failure(cause="the server met a fault of its own.", remedy="Its log has the details.")


def for_clients(text: str, front_end: FrontEnd) -> str:
    """A message in a front end's words, with each path cut down to its last name."""
    return _FOLDERS.sub("", worded(text, front_end))


def failure_response(refusal: Refusal) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.status_code == HTTPStatus.UNAUTHORIZED else None
    return Response(refusal.failure.model_dump_json(), refusal.status_code, challenge, "application/json")


def client_wording(options: Collection[str], commands: dict[str, str]) -> FrontEnd:
    """Words for a client that has these controls, and must leave all others to the server's owner."""
    return FrontEnd(
        option=lambda name, value: (
            f"`{name}`" + (value and f" as {value!r}")
            if name in options
            else f"the option `{name}` on the server's machine"
        ),
        setting=lambda name, value: f"the server's setting {name}={value}",
        command=lambda name: commands.get(name, f"OpenVoxel's `{name}` on the server's machine"),
    )
