"""Binary replies as content blocks, and `structuredContent` beside them."""

import struct
from base64 import b64decode

import mcp
import pytest

from fixtures.conformance.upstream import PDF, WAV
from fixtures.rest_http import HttpServer, serve
from tests import gateway as gateways
from tests.gateway import LEGACY, MODERN, connect, payload_of, write_workspace
from tests.runtimes import operation

# One pixel each, as an image library wrote them.
PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABAQAAAAA3bvkkAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
JPEG = b64decode(
    f"/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAP{'/' * 86}wAALCAABAAEBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAAA//E"
    "ABQQAQAAAAAAAAAAAAAAAAAAAAD/2gAIAQEAAD8AN//Z"
)
WEBP = b64decode("UklGRhoAAABXRUJQVlA4TA4AAAAvAAAAAAcQEf0PRET/Aw==")
GIF = b"GIF87a\1\0\1\0\x80\0\0\0\0\0\1\1\1,\0\0\0\0\1\0\1\0\0\x08\4\0\1\4\4\0;"
SVG = '<svg xmlns="http://www.w3.org/2000/svg"><text>Zoë</text></svg>'.encode()
UNKNOWN = "application/octet-stream"


def patched(data, at, layout, value):
    return data[:at] + struct.pack(layout, value) + data[at + struct.calcsize(layout) :]


# The upstream's label and bytes, then the block's type and label.
CASES = [
    ("image/png", PNG, "image", "image/png"),
    ("image/png", JPEG, "image", "image/jpeg"),
    ("image/jpg", JPEG, "image", "image/jpeg"),
    ("image/png", GIF, "image", "image/gif"),
    ("image/*", WEBP, "image", "image/webp"),
    (UNKNOWN, PNG, "image", "image/png"),
    ("image/png", patched(PNG, 16, ">I", 8000), "image", "image/png"),
    ("image/svg+xml", SVG, "text", None),
    ("image/png", b"<html>Not found</html>", "text", None),
    ("image/svg+xml", SVG + b" " * 2**15, "resource", "image/svg+xml"),
    ("image/bmp", b"BM" + bytes(60), "resource", "image/bmp"),
    ("image/png", b"BM" + bytes(60), "resource", UNKNOWN),
    ("image/png", b"\r\n", "resource", UNKNOWN),
    *(("image/png", whole[:-4], "resource", UNKNOWN) for whole in (PNG[:-8], JPEG, GIF, WEBP)),
    ("image/png", patched(PNG, 20, ">I", 8001), "resource", "image/png"),
    ("image/gif", patched(GIF, 6, "<H", 8001), "resource", "image/gif"),
    ("image/webp", patched(WEBP, 21, "<H", 8000), "resource", "image/webp"),
    (UNKNOWN, patched(JPEG, JPEG.index(b"\xff\xc0") + 5, ">H", 8001), "resource", "image/jpeg"),
    ("image/png", PNG + bytes(4 * 2**20), "resource", "image/png"),
    ("audio/x-wav", WAV, "audio", "audio/wav"),
    ("audio/wav", b"ID3" + bytes(20), "audio", "audio/mpeg"),
    ("audio/ogg", b"OggS" + bytes(20), "resource", "audio/ogg"),
    ("audio/wav", b"OggS" + bytes(20), "resource", UNKNOWN),
    ("application/pdf", PDF, "resource", "application/pdf"),
]


@pytest.fixture
async def served(tmp_path):
    async def case(exchange):
        label, data, *_ = CASES[int(exchange.tail)]
        await exchange.reply(200, data, {"content-type": label})

    async def album(exchange):
        parts = (
            b"--edge\r\nContent-Type: image/png\r\n\r\n%b\r\n" % it for it in [b"", *[PNG] * 21]
        )
        label = "multipart/mixed; boundary=edge"
        await exchange.reply(200, b"".join(parts) + b"--edge--\r\n", {"content-type": label})

    async def plain(exchange):
        await exchange.json(7)

    numbered = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    operations = {
        "case": operation("/case/${args.n}", input=numbered),
        "album": operation("/album"),
        "plain": operation("/plain"),
        "job": operation("/plain", "async_job", execution={"job": {"task": "optional"}}),
    }
    async with serve(HttpServer({"case": case, "album": album, "plain": plain})) as upstream:
        workspace = {
            "upstreams": {"api": {"protocol": "rest", "url": upstream.url}},
            "operations": {name: {"upstream": "api", **it} for name, it in operations.items()},
            "toolsets": {
                when: {"tools": ["*"], "structured_content": when}
                for when in ("always", "without_blocks", "never")
            },
        }
        async with gateways.serve(write_workspace(tmp_path, workspace)) as gateway:
            yield gateway


async def test_a_block_holds_only_what_model_apis_take_and_loses_no_byte(served):
    async with connect(served.mcp_url) as client:
        for number, (_, data, kind, label) in enumerate(CASES):
            answer = await client.ask("tools/call", {"name": "case", "arguments": {"n": number}})
            _, block = answer["result"]["content"]
            inner = block.get("resource", block)
            assert (number, block["type"], inner.get("mimeType")) == (number, kind, label)
            encoded = inner.get("data") or inner.get("blob")
            assert (b64decode(encoded) if encoded else block["text"].encode()) == data


async def test_an_empty_image_and_too_many_are_no_image_blocks(served):
    async with connect(served.mcp_url) as client:
        _, *blocks = (await client.ask("tools/call", {"name": "album"}))["result"]["content"]
    assert [block["type"] for block in blocks] == ["resource", *["image"] * 20, "resource"]


@pytest.mark.parametrize("era", ["legacy", MODERN])
async def test_a_toolset_says_when_answers_are_structured(served, era):
    for when, expected in [
        ("always", [True, True]),
        ("without_blocks", [True, False]),
        ("never", [False, False]),
    ]:
        # This client refuses an answer without structure from a tool with an output schema.
        async with mcp.Client(f"{served.mcp_url}/{when}", mode=era) as client:
            tools = (await client.list_tools()).tools
            plain, image = await client.call_tool("plain"), await client.call_tool("case", {"n": 0})
        assert any(tool.output_schema for tool in tools) == (when == "always")
        assert [it.structured_content is not None for it in (plain, image)] == expected
        assert (plain.content[0].text, image.content[1].type) == ('{"result":7}', "image")


async def test_a_tasks_result_follows_the_toolset_too(served):
    async with connect(f"{served.mcp_url}/never", LEGACY) as client:
        task = (await client.ask("tools/call", {"name": "job", "task": {}}))["result"]["task"]
        result = (await client.ask("tasks/result", {"taskId": task["taskId"]}))["result"]
    assert payload_of(result) == {"result": 7}
    assert "structuredContent" not in result
