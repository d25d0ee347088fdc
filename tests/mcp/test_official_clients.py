"""The official Python and TypeScript clients, unmodified, in both eras."""

import json
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import mcp
import pytest
import trio

from fixtures.waiting import eventually
from tests.gateway import LEGACY, MODERN, NODE_FOLDER, find_node, payload_of

ERAS = {"legacy": LEGACY, MODERN: MODERN}


class PythonClient:
    def __init__(self, url, era, stack, transport=str):
        self._open = lambda: mcp.Client(transport(url), mode=era)
        self._stack = stack

    async def connect(self):
        await self._stack.aclose()
        self._client = await self._stack.enter_async_context(self._open())
        tools = (await self._client.list_tools()).tools
        return {"version": self._client.protocol_version, "tools": [tool.name for tool in tools]}

    async def call(self, name, arguments):
        progress = []

        async def record(done, *_):
            progress.append(done)

        callback = record if name == "export" else None
        result = await self._client.call_tool(name, arguments, progress_callback=callback)
        return {"result": result.model_dump(by_alias=True, exclude_none=True), "progress": progress}


class TypeScriptClient:
    def __init__(self, process):
        self._process = process

    async def connect(self):
        return await self._ask("connect")

    async def call(self, name, arguments):
        return await self._ask("call", name, arguments)

    async def _ask(self, *command):
        await self._process.stdin.send_all(json.dumps(command).encode() + b"\n")
        line = b""
        while not line.endswith(b"\n"):
            chunk = await self._process.stdout.receive_some()
            assert chunk, "the client threw: see its stderr"
            line += chunk
        return json.loads(line)


@asynccontextmanager
async def typescript_client(*arguments):
    command = [find_node(), NODE_FOLDER / "mcp-client.js", *arguments]
    async with trio.open_nursery() as nursery:
        start = partial(trio.run_process, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process = await nursery.start(start)
        yield TypeScriptClient(process)
        await process.stdin.aclose()


async def use_every_mode(client, version, upstream, key):
    async def call(name, /, **arguments):
        result = (await client.call(name, arguments))["result"]
        payload = payload_of(result)
        assert result.get("structuredContent") == (None if result.get("isError") else payload)
        return payload

    connected = await client.connect()
    assert connected["version"] == version
    assert {"greet", "routed", "watch", "feed_poll", "export_start"} <= set(connected["tools"])

    assert await call("greet", name="Ada") == {"result": "Hello, Ada!"}
    assert await call("routed", name="Zoë") == {"result": "Hello, Zoë!"}
    assert (await call("broken"))["error"]["details"]["status"] == 500
    assert (await client.call("image", {}))["result"]["content"][1]["type"] == "image"

    window = await call("watch")
    assert [item["data"]["n"] for item in window["items"]] == [1, 2, 3]

    session_id = (await call("feed_start", key=key))["session_id"]
    before = await call("feed_poll", session_id=session_id, wait_ms=20_000)
    await client.connect()  # which drops the first client and its connections
    after = await call("feed_poll", session_id=session_id, wait_ms=20_000)
    assert after["items"][0]["data"]["n"] == before["cursor"] + 1
    assert (await call("feed_stop", session_id=session_id))["status"] == "stopped"
    await eventually(lambda: upstream.left[key])

    job_id = (await call("export_start", checks=3))["job_id"]
    assert (await call("export_status", job_id=job_id))["status"] in ("running", "completed")
    assert (await call("export_result", job_id=job_id, wait_ms=20_000))["result"]["state"] == "done"
    job_id = (await call("export_start", seconds=60))["job_id"]
    early = await call("export_result", job_id=job_id, wait_ms=0)
    assert early["error"]["code"] == "result_not_ready"
    assert (await call("export_cancel", job_id=job_id))["status"] == "cancelled"

    blocking = await client.call("export", {"checks": 6})
    assert payload_of(blocking["result"])["result"]["state"] == "done"
    assert blocking["progress"]


@pytest.mark.parametrize("era", ERAS)
async def test_the_python_client(gateway, upstream, key, era):
    async with AsyncExitStack() as stack:
        await use_every_mode(PythonClient(gateway.mcp_url, era, stack), ERAS[era], upstream, key)


async def test_the_python_client_left_to_itself_chooses_the_modern_era(gateway):
    async with mcp.Client(f"{gateway.mcp_url}/polite") as client:
        assert (client.protocol_version, client.instructions) == (MODERN, "Be polite.")


@pytest.mark.parametrize("era", ERAS)
async def test_the_typescript_client(gateway, upstream, key, era):
    async with typescript_client(gateway.mcp_url, era) as client:
        await use_every_mode(client, ERAS[era], upstream, key)
