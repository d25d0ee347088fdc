"""Every front door gives the same tools, payloads and errors."""

import json
import os
from functools import partial

import mcp
import trio
from click.testing import CliRunner

import crank
from crank.cli import main
from crank.snapshots import Normaliser
from fixtures.rest import serve_rest
from tests.gateway import CRANK, MODERN, payload_of, serve
from tests.runtimes import operation, write_workspace

ID = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
OPERATIONS = {
    "order": operation("/orders/${args.id}", input=ID, output={"redact": ["card_number"]}),
    "big": operation("/big", output={"max_bytes": 1024}),
    "image": operation("/image"),
    "refused": operation("/status/400"),
    "watch": operation("/events?count=3&interval=0", "window"),
    "feed": operation("/events", "session"),
    "export": operation("/orders/1", "async_job", execution={"job": {"task": "optional"}}),
}
CALLS = [
    ("order", {"id": "é/7"}),
    ("order", {"id": 7}),
    ("order", {"id": ".."}),
    ("big", {}),
    ("image", {}),
    ("refused", {}),
    ("watch", {"collect": {"select": "data.n"}}),
    ("watch", {"collect": {"where": "("}}),
    ("export", {}),
    ("feed_poll", {"session_id": "ses_gone"}),
    ("export_result", {"job_id": "job_gone"}),
    ("crank_read", {"result_id": "res_gone"}),
]


async def by_library(runtime):
    async def call(tool, arguments):
        try:
            return await runtime.call(tool, arguments)
        except crank.ToolError as error:
            return {"error": error.to_json()}

    return [runtime.tools(), *[await call(*each) for each in CALLS]]


async def by_mcp(target, mode):
    async with mcp.Client(target, mode=mode) as client:
        listed = (await client.list_tools()).tools
        tools = [
            tool.model_dump(by_alias=True, exclude_none=True, exclude={"execution"})
            for tool in listed
        ]
        return [
            tools,
            *[payload_of((await client.call_tool(*each)).model_dump()) for each in CALLS],
        ]


async def by_command(folder, *options):
    async def command(*arguments):
        invoke = partial(CliRunner().invoke, main, [*arguments, "--workspace", str(folder)])
        return json.loads((await trio.to_thread.run_sync(invoke)).stdout)

    answers = [
        await command("call", tool, "--args", json.dumps(given), *options) for tool, given in CALLS
    ]
    return [(await command("tools", "--json"))["tools"], *answers]


async def test_every_front_door_agrees_with_the_library(tmp_path):
    normalise = Normaliser(tmp_path, "0")
    arguments = [*CRANK[1:], "stdio", "--workspace", str(tmp_path)]
    pipe = mcp.StdioServerParameters(command=CRANK[0], args=arguments, env=dict(os.environ))
    async with serve_rest() as upstream:
        write_workspace(tmp_path, upstream.url, OPERATIONS)
        async with serve(tmp_path) as gateway:
            expected = normalise(await by_library(gateway.runtime))
            doors = {
                "HTTP, legacy": await by_mcp(gateway.mcp_url, "legacy"),
                "HTTP, modern": await by_mcp(gateway.mcp_url, MODERN),
                "stdio, legacy": await by_mcp(pipe, "legacy"),
                "stdio, modern": await by_mcp(pipe, MODERN),
                "command": await by_command(tmp_path),
                "command, --url": await by_command(tmp_path, "--url", gateway.url),
            }
    assert sum("error" in answer for answer in expected[1:]) == 7
    for door, answers in doors.items():
        assert normalise(answers) == expected, door
