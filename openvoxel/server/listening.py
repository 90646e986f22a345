"""Runs an app under uvicorn."""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from openvoxel.errors import SetupError
from openvoxel.messages import Message

SECONDS_TO_FINISH = 2  # for the requests that are open when the server ends


@contextmanager
def serving(app: ASGIApp, host: str, port: int, *, ports_to_try: int = 1) -> Iterator[str]:
    """Serves an app from a thread of its own while the block runs.

    Args:
        app: as :func:`~openvoxel.server.app.create_app` makes it.
        host: the address to listen on, which must be that of the app's Access.
        port: 0 takes any free one.
        ports_to_try: how many ports from ``port`` on may be used, if the first are taken.

    Yields:
        The address for a client on this machine, as in ``http://127.0.0.1:8000``.

    Raises:
        SetupError: if the ports are taken, or the address is not this machine's.
    """
    with _listen(host, range(port, port + ports_to_try)) as listener:
        # No access log, since an address may carry the token.
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=SECONDS_TO_FINISH,
        )
        server = uvicorn.Server(config)
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A request that is cut off as the server ends is no fault, and needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _listen(host: str, ports: range) -> socket.socket:
    for port in ports:
        try:
            listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except (OSError, TypeError, UnicodeError) as error:
            if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
                continue
            raise SetupError(
                f"nothing can listen on {host!r}.",
                Message("Give {option:host} one of this machine's addresses."),
            ) from error
        # Connections inherit this. Without it, each reply's body waits 40 ms for its headers' receipt.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise SetupError(
        f"the port {ports[0]} is taken or reserved.",
        Message("Give {option:port} another number, or 0 for any free port."),
    )
