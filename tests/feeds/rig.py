"""Runtimes over a ticker that the test drives."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import trio

import crank
from crank.runtime import ToolRequest
from fixtures.rest import serve_rest
from fixtures.ticker import Ticker
from fixtures.waiting import eventually
from tests.runtimes import operation, write_workspace

QUICK = {"reconnect": {"backoff": "20ms", "attempts": 10_000}}


def shared(mode, path="/ticks", *, feed=None, select="data", output=None, **settings):
    output = ({"select": select} if select else {}) | (output or {})
    return operation(path, mode, execution={"feed": feed or {}}, output=output, **settings)


@asynccontextmanager
async def ticking(folder, operations, **settings):
    """Write a workspace, and yield its upstream, which has a `ticker`."""
    async with serve_rest() as upstream:
        upstream.ticker = upstream.routes["ticks"] = Ticker()
        write_workspace(folder, upstream.url, operations, **settings)
        yield upstream


@asynccontextmanager
async def feed_runtime(folder, operations, store="memory", **settings):
    async with (
        ticking(folder, operations, **settings) as upstream,
        crank.open_runtime(folder, store) as runtime,
    ):
        yield runtime, upstream, upstream.ticker


async def feed_where(runtime, **facts):
    """Wait until the overview shows a feed with these facts, and return it."""

    async def found():
        feeds = (await runtime.overview())["feeds"]
        return next((each for each in feeds if facts.items() <= each.items()), None)

    return await eventually(found)


async def publish(runtime, ticker, count, **fields):
    """Publish events, and wait until the one feed has committed them."""
    before = await feed_where(runtime, state="connected")
    ticker.count(count, **fields)
    total = (await feed_where(runtime, items=before["items"] + count))["items"]
    # The store shows a commit a moment before the feed's readers are told of it.
    await eventually(lambda: all(it.record.head.total >= total for it in runtime.feeds.held()))


async def past(runtime, tool="recent", since="10m", **collect):
    return await runtime.call(tool, {"collect": {"since": since, "window_ms": 0, **collect}})


async def start(runtime, tool="ticks", **collect):
    started = await runtime.call(f"{tool}_start", {"collect": collect})
    return {"session_id": started["session_id"]}


async def poll(runtime, session, tool="ticks", **options):
    return await runtime.call(f"{tool}_poll", {**session, "wait_ms": 0, **options})


async def moment(runtime):
    """Return a time that is after all that has happened, and before all that will."""
    await trio.sleep(0.003)
    text = datetime.fromtimestamp(runtime.now(), UTC).isoformat()
    await trio.sleep(0.003)
    return text


def numbers(payload):
    return [item["n"] for item in payload["items"]]


async def break_stream(runtime, ticker):
    ticker.is_down = True
    ticker.end(cleanly=False)
    await feed_where(runtime, state="reconnecting")


async def call_as(runtime, tool, arguments, tenant):
    request = ToolRequest(tool, arguments, headers={"x-tenant": tenant})
    return (await runtime.run(request)).payload
