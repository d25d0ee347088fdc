"""Runs the gateway over a runtime."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from crank.mcp.background import open_background
from crank.mcp.http.endpoint import Endpoint, anyone
from crank.runtime.core import Runtime
from crank.server.app import MCP_PATH, assemble
from crank.server.connections import serve_app
from crank.server.listening import DEFAULT_HOST, Address, resolve


@asynccontextmanager
async def open_gateway(
    runtime: Runtime, host: str = DEFAULT_HOST, port: int = 0
) -> AsyncIterator[str]:
    """Serve a runtime during the block, and yield its base URL. Raises `CannotListen`."""
    address = await trio.to_thread.run_sync(resolve, host)
    with address.listen(port) as listening:
        async with serve_on(runtime, address, listening) as url:
            yield url


@asynccontextmanager
async def serve_on(
    runtime: Runtime, address: Address, listening: socket.socket
) -> AsyncIterator[str]:
    """As `open_gateway`, on a socket that already listens.

    Leaving the block shuts down in order: `/readyz` fails and streams end, calls in flight get a
    short time, and then connections close. An error or a cancellation ends everything at once.
    """
    closing = trio.Event()
    async with open_background() as nursery:
        mcp = Endpoint(runtime, nursery, MCP_PATH, identify=anyone)
        async with serve_app(assemble(runtime, mcp, closing, address.host), listening):
            yield address.url(listening)
            closing.set()
            await mcp.drain()
