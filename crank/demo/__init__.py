"""A small shop's systems, one for each protocol, and a workspace over them."""

import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from pathlib import Path

WORKSPACE = Path(__file__).parent / "workspace"
PROTOCOLS = ("rest", "grpc", "websocket", "soap", "graphql")


@asynccontextmanager
async def serve_upstreams() -> AsyncIterator[dict[str, str]]:
    """Run every sample upstream on loopback, and yield the variables that the workspace reads."""
    async with AsyncExitStack() as stack:
        variables = {}
        for protocol in PROTOCOLS:
            upstream = import_module(f"crank.demo.{protocol}_upstream")
            variables[f"DEMO_{protocol.upper()}_URL"] = await stack.enter_async_context(
                upstream.serve()
            )
        yield variables


def copy_workspace(folder: Path) -> None:
    """Write the demo's workspace where it can be edited."""
    ignored = shutil.ignore_patterns(".crank")
    # An installed package's files may be read-only, so their modes are not copied.
    shutil.copytree(
        WORKSPACE, folder, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
