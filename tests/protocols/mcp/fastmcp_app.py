"""A FastMCP server, for the environment of the recipes' servers: `python fastmcp_app.py PORT`."""

import asyncio
import sys
from datetime import timedelta

import anyio
from fastmcp import Context, FastMCP
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension

server = FastMCP("Wiki")
server.add_extension(TasksExtension())
state = {"edits": 0, "cancelled": 0}
released = asyncio.Event()


@server.tool
async def edit(title: str) -> dict:
    """Change a page."""
    state["edits"] += 1
    await server.notify_resource_updated("wiki://state")
    return {"title": title}


@server.tool
async def reindex(seconds: float, context: Context) -> str:
    """Index all pages."""
    await context.report_progress(1, 4, "Reading")
    try:
        await anyio.sleep(seconds)
    except anyio.get_cancelled_exc_class():
        state["cancelled"] += 1
        raise
    return "indexed"


@server.tool(task=TaskConfig(poll_interval=timedelta(milliseconds=100)))
async def export(held: bool, context: Context) -> dict:
    """Export all pages."""
    await context.report_progress(1, 4, "Writing")
    if held:
        await released.wait()
    return {"pages": 12}


@server.tool
async def release() -> None:
    """Let the exports that are held finish."""
    released.set()


@server.tool
async def confirm(context: Context) -> str:
    """Ask the user first."""
    return str(await context.elicit("Sure?", bool))


@server.resource("wiki://state")
def read_state() -> dict:
    return state


server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
