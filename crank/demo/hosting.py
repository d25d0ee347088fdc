"""Serving a sample upstream's ASGI app on loopback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from crank.server.connections import serve_app
from crank.server.listening import DEFAULT_HOST, resolve


@asynccontextmanager
async def host(app: Any) -> AsyncIterator[str]:
    """Serve an app on a free port during the block, and yield its URL."""
    address = resolve(DEFAULT_HOST)
    with address.listen(0) as listening:
        async with serve_app(app, listening):
            yield address.url(listening)
