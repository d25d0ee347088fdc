"""Log lines and request ids."""

import io
import json
import logging

import pytest

from crank.observability.logs import JsonFormatter, TextFormatter
from fixtures.waiting import eventually
from tests.guarded import guarded


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "crank")
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(JsonFormatter())
    logging.getLogger("crank").addHandler(handler)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    logging.getLogger("crank").removeHandler(handler)


async def test_a_request_tags_its_lines_but_not_its_actors_later_ones(tmp_path, logged):
    async with guarded(tmp_path, "open") as gateway:
        client = gateway.caller()
        response = await client.post(client.tool_call("ticks_start"))
        gateway.upstream.drop_connections()
        await eventually(lambda: len(logged()) >= 2)
        started, ended = logged()
    assert (started["target"], started["request_id"]) == (
        "running",
        response.headers["x-request-id"],
    )
    assert (ended["logger"], ended["target"]) == ("crank.lifecycle", "failed")
    assert ended["reason"]
    assert "request_id" not in ended


async def test_every_response_has_an_id_which_a_proxy_may_choose(tmp_path):
    async with guarded(tmp_path) as gateway:

        async def id_at(path, **headers):
            response = await gateway.http.get(gateway.url + path, headers=headers)
            return response.headers["x-request-id"]

        ids = {await id_at(path) for path in ("/mcp", "/mcp", "/healthz", "/nowhere")}
        assert len({*ids, await id_at("/", host="foreign.example")}) == 5
        assert await id_at("/mcp", **{"x-request-id": "proxy-7"}) == "proxy-7"
        for unsafe in ("a] forged: [b", "x" * 65):
            assert len(await id_at("/mcp", **{"x-request-id": unsafe})) == 16


def test_a_callers_text_cannot_forge_a_line_or_steer_a_terminal():
    text = "a\n2026 ERROR forged\r\x1b[2J\x85\u2028\u202e\ud800 é"
    record = logging.LogRecord("crank", logging.INFO, "", 0, "%(said)s", ({"said": text},), None)
    first, second = TextFormatter().format(record).splitlines()
    assert first.endswith("INFO crank: a")
    assert second == "    2026 ERROR forged\\r\\x1b[2J\\x85\\u2028\\u202e\\ud800 é"
    line = JsonFormatter().format(record)
    assert line.isprintable()
    assert json.loads(line)["said"] == text
