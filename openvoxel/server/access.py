"""Who may use a server: checks each request's Host, origin, token and size before the app sees it."""

from __future__ import annotations

import ipaddress
import re
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from openvoxel.errors import SetupError
from openvoxel.server.failures import Refusal, failure_response

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "OPENVOXEL_TOKEN"
MAX_BODY = 1 << 20  # bytes
_TOKEN = re.compile(r"[\w.~-]{16,256}", re.ASCII)  # needs no quoting in an address, a header or a cookie
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)
_RESPONSE_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


def new_token() -> str:
    return secrets.token_urlsafe(24)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


@dataclass(frozen=True)
class Access:
    """Where a server listens, and what it asks of its clients.

    Attributes:
        host: the address to listen on.
        token: the secret that each request must carry. It is required wherever other machines can connect.
        names: further host names by which clients know the server, such as a container's or a proxy's.
    """

    host: str = LOOPBACK
    token: str | None = field(default=None, repr=False)
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        remedy = f"Set {TOKEN_VARIABLE} to a secret of 16 to 256 letters, digits and the signs - _ . ~"
        if self.token is None and (self.names or not is_loopback(self.host)):
            raise SetupError("a server that other machines can reach needs a token.", remedy)
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise SetupError("the token is too short, too long, or has other signs.", remedy)

    def knows_host(self, name: str) -> bool:
        """Whether a Host header can mean this server. A site can point its own name at any address."""
        if is_loopback(name) or name in self._host_names:
            return True
        return not is_loopback(self.host) and _address(name) is not None

    def accepts(self, token: str) -> bool:
        return self.token is None or secrets.compare_digest(token.encode(), self.token.encode())

    @cached_property
    def _host_names(self) -> set[str]:
        machine = socket.gethostname()
        own = () if is_loopback(self.host) else (self.host, machine, f"{machine.partition('.')[0]}.local")
        return {name.lower() for name in (*self.names, *own)}


class Guard:
    """ASGI middleware that holds every request and WebSocket to an :class:`Access`.

    A program sends the token as ``Authorization: Bearer``. A browser opens an address with ``?token=`` once,
    and is given a cookie. ``body_limits`` has the paths that take more than ``MAX_BODY`` bytes.
    """

    def __init__(self, app: ASGIApp, access: Access, body_limits: Mapping[str, int]) -> None:
        self._app, self._access, self._body_limits = app, access, body_limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        limit, received = self._body_limits.get(scope["path"], MAX_BODY), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received, limit)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        try:
            request = HTTPConnection(scope)
            handler: ASGIApp = self._checked(request) or self._app
            _check_size(int(request.headers.get("content-length", 0)), limit)
        except Refusal as refusal:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            handler = failure_response(refusal)
        await handler(scope, receive_within_limit, send_with_headers)

    def _checked(self, request: HTTPConnection) -> Response | None:
        """Raises Refusal unless the request may pass. Returns the response to a browser's ``?token=``."""
        headers, access = request.headers, self._access
        host = _HOST.fullmatch(headers.get("host", "").lower())
        if not host or not access.knows_host(host[1] or host[2]):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "the Host header does not name this server.",
                "Use the address that it printed, or start it with this host name allowed.",
            )
        # A browser sends a host's cookies to all its ports, so two servers need two names.
        cookie = f"openvoxel-{host[3] or 'default'}"
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") or (
            "origin" in headers and headers["origin"].lower().partition("://")[2] != host[0]
        )
        given = request.query_params.get("token", "")
        if access.token and request.scope.get("method") == "GET" and access.accepts(given):
            return _cookie_response(request, cookie, access.token, is_foreign=is_foreign)
        if is_foreign:
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "the request comes from another site's page.",
                "Paste the address into the browser yourself.",
            )
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if not access.accepts(bearer if scheme.lower() == "bearer" else request.cookies.get(cookie, "")):
            raise Refusal(
                HTTPStatus.UNAUTHORIZED,
                "the token is missing or wrong.",
                "Send it as `Authorization: Bearer TOKEN`. In a browser, open the address with `?token=`.",
            )
        return None


def _cookie_response(request: HTTPConnection, cookie: str, token: str, *, is_foreign: bool) -> Response:
    """Sets the cookie, and sends the browser on to the same address without the token."""
    query = request.url.remove_query_params("token").query
    address = "/" + quote(request.scope["path"].lstrip("/")) + (query and f"?{query}")
    # After a link on another site, a redirect would count as that site's, and lose the cookie.
    response = (
        Response(headers={"Refresh": f"0; url={address}"}, media_type="text/html")
        if is_foreign
        else Response(status_code=HTTPStatus.SEE_OTHER, headers={"Location": address})
    )
    response.headers["Cache-Control"] = "no-store"
    response.set_cookie(cookie, token, httponly=True, samesite="strict")
    return response


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the body is larger than {limit >> 20} MiB.",
            "Send less in one request.",
        )
