"""A gateway over the REST fixture and a scripted model, and a plain client of `/ws`."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio
from trio_websocket import open_websocket_url

import crank
from crank.bounds import DEFAULT_BOUNDS
from fixtures.chat import ChatServer, serve_chat
from fixtures.rest import RestServer, serve_rest
from fixtures.waiting import eventually
from tests.gateway import PATIENCE
from tests.runtimes import operation, write_workspace

API_KEY = "sk-test-0123456789"
ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
OFTEN = {"job": {"poll_interval": "10ms"}}
OPERATIONS = {
    "get_order": operation(
        "/orders/${args.id}",
        input=ORDER,
        description="Fetch one order.",
        output={"redact": ["card_number"]},
    ),
    "watch": operation("/events", "window", streaming={"max_items": 3, "window": "30s"}),
    "feed": operation("/events", "session"),
    "late_feed": operation("/late", "session"),
    "export": operation("/exports", "async_job", method="POST", execution=OFTEN),
    "endless": operation("/exports?checks=1000000", "async_job", method="POST"),
    "slow": operation("/slow"),
    "big": operation("/big?count=8000", output={"max_bytes": "1MiB"}),
    "noisy": operation("/noisy"),
}
TOOLSETS = {
    "support": {"tools": [{"operation": "get_order", "as": "order"}], "description": "Be kind."},
    "searched": {"tools": ["feed"], "discovery": "search"},
}


@dataclass
class Scene:
    runtime: crank.Runtime
    rest: RestServer
    chat: ChatServer

    async def statuses(self, kind, caller="local"):
        """Return the statuses of a caller's `sessions` or `jobs`."""
        listed = await self.runtime.call("crank_list", caller=caller)
        return [each["status"] for each in listed[kind]]

    async def wait_for(self, kind, statuses):
        async def holds():
            return await self.statuses(kind) == statuses

        await eventually(holds)


@asynccontextmanager
async def open_upstreams(folder, *script, llm=(), **sections):
    """Write a workspace over new upstreams. `llm` overrides settings, and None leaves it out."""
    async with serve_rest() as rest, serve_chat(*script) as chat:
        if llm is not None:
            llm = llm(chat) if callable(llm) else dict(llm)
            sections["llm"] = {"url": chat.base_url, "model": "scripted", **llm}
        write_workspace(folder, rest.url, OPERATIONS, toolsets=TOOLSETS, **sections)
        yield rest, chat


@asynccontextmanager
async def open_scene(folder, *script, bounds=DEFAULT_BOUNDS, **settings):
    async with (
        open_upstreams(folder, *script, **settings) as (rest, chat),
        crank.open_runtime(folder, "memory", environ={"MODEL": API_KEY}, bounds=bounds) as runtime,
    ):
        yield Scene(runtime, rest, chat)


class Client:
    def __init__(self, socket):
        self.socket = socket
        self.greeting = None

    async def send(self, kind, **fields):
        await self.socket.send_message(json.dumps({"type": kind, **fields}))

    async def receive(self):
        with trio.fail_after(PATIENCE):
            return json.loads(await self.socket.get_message())

    async def until(self, kind):
        """Return the frames up to the first of a type."""
        frames = [await self.receive()]
        while frames[-1]["type"] != kind:
            frames.append(await self.receive())
        return frames

    async def complete(self, **task):
        await self.send("submit_task", **task)
        return (await self.until("task_complete"))[-1]


@asynccontextmanager
async def connect(url, query="", **headers):
    """Yield a client that has read its first frame."""
    address = f"{url.replace('http', 'ws', 1)}/ws{query}"
    extra = [(name.encode(), value.encode()) for name, value in headers.items()]
    async with open_websocket_url(address, extra_headers=extra, max_message_size=2**23) as socket:
        client = Client(socket)
        client.greeting = await client.receive()
        yield client
