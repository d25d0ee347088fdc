"""Runtimes over the REST fixture, and waiting on them."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

import crank
from fixtures.rest import serve_rest


def write_workspace(folder, url, operations, upstream=None, **sections):
    """Write a workspace with one REST upstream, `api`. JSON is YAML."""
    workspace = {
        "version": 1,
        "upstreams": {"api": {"protocol": "rest", "url": url, **(upstream or {})}},
        "operations": {name: {"upstream": "api", **each} for name, each in operations.items()},
        **sections,
    }
    (folder / "crank.yaml").write_text(json.dumps(workspace, indent=1))


@asynccontextmanager
async def rest_runtime(folder, operations, *, store="memory", environ=None, **settings):
    """Yield a runtime, and the REST fixture that its operations call."""
    async with serve_rest() as server:
        write_workspace(folder, server.url, operations, **settings)
        async with crank.open_runtime(folder, store, environ=environ or {}) as runtime:
            yield runtime, server


def operation(path, mode="unary", *, method="GET", streaming=None, execution=None, **settings):
    execution = {
        "mode": mode,
        **({"streaming": streaming} if streaming else {}),
        **(execution or {}),
    }
    return {"request": {"method": method, "path": path}, "execution": execution, **settings}


async def error_of(call):
    """Await a call that must fail, and return its `ToolError`."""
    with pytest.raises(crank.ToolError) as caught:
        await call
    return caught.value


async def drain(caller, tool, session_id, **options):
    """Poll a session until it has ended and is empty. Return its items and the last payload."""
    items = []
    with trio.fail_after(60):
        while True:
            page = await caller.call(f"{tool}_poll", {"session_id": session_id, **options})
            items += page["items"]
            if page["status"] != "running" and not page["has_more"]:
                return items, page
