"""What a tool's result, its progress and its own requests become."""

import base64
import json

import pytest

from crank.runtime import ToolRequest
from fixtures.waiting import eventually
from tests.gateway import connect, serve
from tests.protocols.mcp.rig import DO, JOB, PROGRAM, running, seen, workspace
from tests.runtimes import error_of

UP = {"command": PROGRAM}
HIDING = {"do": DO["do"] | {"output": {"redact": ["card"]}}}
GIF = base64.b64encode(b"GIF89a\1\0\1\0").decode()


def texts(*values):
    return {"content": [{"type": "text", "text": each} for each in values]}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (texts("ignored") | {"structuredContent": {"n": 1}}, {"n": 1}),
        (texts("ignored") | {"structuredContent": []}, []),
        (
            texts('{"card": 7, "n": 12345678901234567890123}'),
            {"card": "[redacted]", "n": 12345678901234567890123},
        ),
        (texts("007"), "007"),
        (texts("1.10"), "1.10"),
        (texts("1e5"), "1e5"),
        (texts("1.5"), 1.5),
        (texts("cut \ud83d"), "cut \ufffd"),
        (texts('{"n": 1}', '{"n": 2}'), [{"n": 1}, {"n": 2}]),
        (texts("one", "2"), "one\n2"),
        (texts(), None),
    ],
)
async def test_the_result_is_the_structure_or_else_the_text(tmp_path, answer, expected):
    line = json.dumps({"jsonrpc": "2.0", "id": "ID", "result": answer}).replace('"ID"', "ID")
    async with running(tmp_path, UP, HIDING) as runtime:
        assert await runtime.call("do", {"print": line}) == {"result": expected}


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (texts("No such page.") | {"isError": True}, "upstream_error"),
        ({"content": [{"type": "resource_link", "x": 1}]}, "upstream_malformed"),
        ({"other": 1}, "upstream_malformed"),
        ({"content": [{"type": "text"}]}, "upstream_malformed"),
        ({"content": [{"type": "image", "data": "?"}]}, "upstream_malformed"),
    ],
)
async def test_a_failure_is_never_a_result(tmp_path, answer, code):
    async with running(tmp_path, UP) as runtime:
        error = await error_of(runtime.call("do", {"result": answer}))
        assert (error.code, error.details.get("reply", "No such page.")) == (code, "No such page.")
        job = await runtime.start_job("work", {"result": answer})
        assert (await error_of(job)).code == code


async def test_other_blocks_stay_blocks_and_are_redacted_too(tmp_path):
    link = {"type": "resource_link", "uri": "wiki://a", "name": "A"}
    page = {"type": "resource", "resource": {"uri": "wiki://b", "text": '{"card": "4111"}'}}
    image = {"type": "image", "data": GIF, "mimeType": "image/gif"}
    arguments = {"result": {"content": [*texts("Found.")["content"], image, link, page]}}
    operations = HIDING | {"work": HIDING["do"] | JOB}
    async with serve(workspace(tmp_path, UP, operations)) as it, connect(it.mcp_url) as client:
        job = await client.call("work_start", arguments)
        for name, given in (
            ("do", arguments),
            ("work_result", {"job_id": job["job_id"], "wait_ms": 9000}),
        ):
            answer = await client.ask("tools/call", {"name": name, "arguments": given})
            first, *others, last = answer["result"]["content"]
            assert (json.loads(first["text"])["result"], others) == ("Found.", [image, link])
            assert last["resource"] == {"uri": "wiki://b", "text": '{"card": "[redacted]"}'}


async def test_a_text_beside_a_structure_is_kept_and_large_blocks_are_cut(tmp_path):
    beside = texts('{"n": "one"}', "one", "Only the first page.") | {
        "structuredContent": {"n": "one"}
    }
    page = {"type": "resource", "resource": {"uri": "wiki://a", "text": "x" * 20_000}}
    async with running(tmp_path, UP) as runtime:
        [block] = (await runtime.run(ToolRequest("do", {"result": beside}))).media
        assert json.loads(block.data) == {"type": "text", "text": "Only the first page."}
        large = await runtime.run(ToolRequest("do", {"result": {"content": [page] * 3}}))
        assert (large.media, large.payload["truncated"]) == ((), True)


async def test_progress_becomes_the_jobs_and_a_cancel_reaches_the_server(tmp_path):
    told = {"progress": 3, "total": 9, "message": "Indexing"}
    async with running(tmp_path, UP) as runtime:
        job = await runtime.start_job("work", {"progress": told, "sleep": 60})

        async def progress():
            return (await runtime.call("work_status", {"job_id": job.id}))["progress"]

        assert await eventually(progress) == told
        assert (await job.cancel())["status"] == "cancelled"
        [cancel] = await eventually(lambda: seen(tmp_path, "notifications/cancelled"))
        assert cancel["params"]["requestId"] == seen(tmp_path, "tools/call")[0]["id"]


@pytest.mark.parametrize("method", ["sampling/createMessage", "roots/list", "elicitation/create"])
async def test_the_servers_requests_are_declined_at_once_and_the_caller_is_told(tmp_path, method):
    words = f"asked for {method.partition('/')[0]}, which Crank declined"
    async with running(tmp_path, UP) as runtime:
        assert words in (await error_of(runtime.call("do", {"need": method}))).message
        went_on = await runtime.call("do", {"ask": method})
        assert (went_on["result"]["error"]["code"], words in went_on["note"]) == (-32601, True)
        assert (await runtime.call("do", {"ask": "ping"})).keys() == {"result"}


async def test_a_tool_is_watched_and_paged(tmp_path):
    listed = {"structuredContent": {"rows": [1, 2], "next": "more"}}
    last = {"structuredContent": {"rows": [3], "next": None, "from": "${page.next}"}}
    watch, pages = {"interval": "100ms"}, {"items": "rows", "next": {"arguments": {"result": last}}}
    operations = {
        "counts": {
            "request": {"tool": "do", "arguments": {"count": 1}},
            "execution": {"mode": "window", "watch": watch, "streaming": {"max_items": 3}},
        },
        "rows": {"request": {"tool": "do"}, "execution": {"mode": "window", "pages": pages}},
    }
    async with running(tmp_path, UP, operations) as runtime:
        assert (await runtime.call("counts"))["items"] == [1, 2, 3]
        assert (await runtime.call("rows", {"result": listed}))["items"] == [1, 2, 3]
    assert (
        seen(tmp_path, "tools/call")[-1]["params"]["arguments"]["result"]["structuredContent"][
            "from"
        ]
        == "more"
    )
