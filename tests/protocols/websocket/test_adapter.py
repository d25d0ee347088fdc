import gzip
import zlib
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
import trio

from crank.protocols.common.errors import (
    ConfigError,
    InvalidArguments,
    TooLarge,
    UpstreamError,
    UpstreamMalformed,
    UpstreamTimeout,
    UpstreamUnreachable,
)
from crank.protocols.common.upstream import ApiKeyAuth, BearerAuth
from crank.protocols.net.http.inflate import zstd
from crank.protocols.websocket import PROTOCOL
from crank.protocols.websocket.config import ReplyRules, WebSocketRequest, WebSocketUpstream
from fixtures import websocket
from fixtures.waiting import eventually
from tests.adapters import open_adapter
from tests.protocols.websocket.rig import adapter_for, binary_step, playing
from tests.rest import drain

ACK = {"type": "ack", "ok": True, "job": 7}
CALLBACK = {"type": "done", "job": 7}
WITH_CALLBACK = ReplyRules(ack="type == 'ack'", failed="!ok", match="job")


@asynccontextmanager
async def streaming(server, request, **args):
    async with (
        adapter_for(server) as (adapter, call),
        adapter.stream(call(request, **args)) as feed,
    ):
        yield feed


async def exchange(server, steps, rules=WITH_CALLBACK, **settings):
    request = WebSocketRequest(path="/script", send=[{"script": steps}], reply=rules)
    async with adapter_for(server, **settings) as (adapter, call):
        return (await adapter.call(call(request))).value


async def test_a_feed_subscribes_and_unsubscribes(server):
    request = WebSocketRequest(
        path="/echo", send=[{"sub": "${args.name}"}, "AND ${args.name}"], on_close=["bye"]
    )
    items = []
    async with streaming(server, request, name="tea") as feed:
        while len(items) < 2:
            items += (await feed.receive()).items
    await eventually(lambda: not server.open_connections)
    assert items == [{"sub": "tea"}, "AND tea"]
    assert server.peers[0].frames == [*items, "bye"]


async def test_the_handshake_carries_path_query_headers_and_subprotocols():
    request = WebSocketRequest(
        path="/rooms/${args.room}?a=${args.room}",
        query={"tag": "${args.tags}", "all": True, "gone": "${args.gone}"},
        headers={"X-Room": "${args.room}"},
    )
    with websocket.serve(subprotocols=["v1"]) as server:
        upstream = WebSocketUpstream(
            url=f"{server.url}/api/?v=2",
            subprotocols=["v2", "v1"],
            headers={"Origin": "https://example.com"},
            auth=ApiKeyAuth(name="key", value="open sesame", location="query"),
        )
        async with open_adapter(PROTOCOL, upstream) as (adapter, make_call):
            call = make_call(request, room="a/b?c&é", tags=["x y", 2])
            assert "sesame" not in str(adapter.preview(call))
            async with adapter.stream(call):
                await eventually(lambda: server.peers)
    [peer], room = server.peers, "a%2Fb%3Fc%26%C3%A9"
    assert peer.path == f"/api/rooms/{room}?v=2&a={room}&tag=x%20y&tag=2&all=true&key=open%20sesame"
    assert peer.headers["sec-websocket-protocol"] == "v2, v1"
    assert peer.headers["origin"] == "https://example.com"
    assert peer.headers["x-room"].startswith("a/b?c&")


@pytest.mark.parametrize("room", ["", ".", ".."])
async def test_an_argument_cannot_change_the_paths_segments(server, room):
    with pytest.raises(InvalidArguments):
        async with streaming(server, WebSocketRequest(path="/rooms/${args.room}/x"), room=room):
            pass
    assert server.peers == []


@pytest.mark.parametrize(
    ("properties", "template", "message", "frame"),
    [
        (
            {},
            {"to": "${args.room}", "say": "${args.text}"},
            {"text": "hi"},
            {"to": "a", "say": "hi"},
        ),
        ({}, {"to": "${args.room}"}, {"room": "b"}, {"to": "b"}),
        ({}, {"all": "${args.message}"}, {"text": "hi"}, {"all": {"text": "hi"}}),
        ({}, "${args.message}", "plain", "plain"),
        ({}, {"m": "${args.message}"}, {"message": "inner"}, {"m": "inner"}),
        ({"message": {}}, {"m": "${args.message}"}, {"other": 1}, {}),
    ],
)
async def test_a_callers_message_fills_the_template(server, properties, template, message, frame):
    request = WebSocketRequest(path="/echo", input={"properties": properties}, message=template)
    async with streaming(server, request, room="a") as feed:
        await feed.send(message)
        assert (await feed.receive()).items == [frame]


async def test_what_is_declared_decides_the_transports(server):
    async with adapter_for(server) as (adapter, _):
        duplex = adapter.describe(WebSocketRequest(input={"type": "string"}, message="x"))
        assert duplex.transports == {"server_stream", "duplex"}
        assert duplex.send_input == {"type": "string"}
        assert adapter.describe(WebSocketRequest()).transports == {"server_stream"}
        asking = adapter.describe(WebSocketRequest(send=["x"]))
        assert asking.transports == {"server_stream", "request_response"}


@pytest.mark.parametrize(
    ("request_", "path"),
    [
        (WebSocketRequest(message="x"), ("message",)),
        (WebSocketRequest(input={}), ("input",)),
        (WebSocketRequest(reply=WITH_CALLBACK), ("reply",)),
        (WebSocketRequest(path="ws://example.com/x"), ("path",)),
        (WebSocketRequest(send=["x"], reply=ReplyRules(ack="a = b")), ("reply", "ack")),
    ],
)
async def test_a_faulty_request_is_located(server, request_, path):
    async with adapter_for(server) as (adapter, _):
        with pytest.raises(ConfigError) as caught:
            adapter.describe(request_)
    assert caught.value.path == path


async def test_an_ack_alone(server):
    assert await exchange(server, ["hello", ACK], ReplyRules(ack="type == 'ack'")) == ACK
    await eventually(lambda: not server.open_connections)


async def test_an_ack_and_its_callback_with_other_frames_between(server):
    steps = [ACK, {"job": 8}, websocket.TOO_DEEP, {"do": "sleep", "with": 0.02}, CALLBACK]
    assert await exchange(server, steps) == CALLBACK


@pytest.mark.parametrize(
    ("rules", "details"), [(WITH_CALLBACK, {"ack": ACK}), (ReplyRules(ack="absent"), {})]
)
async def test_an_answer_that_never_comes_is_reported_before_the_deadline(
    server, mock_clock, rules, details
):
    async def let_time_pass():
        await trio.to_thread.run_sync(
            trio.run, eventually, lambda: server.peers and server.peers[0].frames
        )
        mock_clock.autojump_threshold = 0.5

    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_time_pass)
        with trio.fail_after(30), pytest.raises(UpstreamTimeout) as caught:
            await exchange(server, [ACK], rules, heartbeat=None)
    assert (caught.value.details, caught.value.retryable) == (details, False)
    assert trio.current_time() > 29


@pytest.mark.parametrize("ending", ["drop", "close"])
@pytest.mark.parametrize("acks", [[], [ACK]])
async def test_a_dropped_socket_is_not_retryable_once_acknowledged(server, ending, acks):
    with pytest.raises(UpstreamUnreachable) as caught:
        await exchange(server, [*acks, {"do": ending}])
    assert caught.value.retryable == (not acks)
    assert caught.value.details.get("ack") == (ACK if acks else None)


async def test_an_oversized_answer_is_too_large(server):
    with pytest.raises(TooLarge, match="max_reply_bytes"):
        await exchange(server, ["x" * 101], ReplyRules(), max_reply_bytes=100)


@pytest.mark.parametrize(("rotations", "attempts"), [(["right"], 2), ([], 1), (["a", "bb"], 2)])
async def test_a_401_is_tried_once_more_if_the_credential_changed(tmp_path, rotations, attempts):
    seen, pending = [], iter(rotations)

    def check(socket, request):
        seen.append(request.headers["authorization"])
        if seen[-1] == "Bearer right":
            return None
        if token := next(pending, None):
            (tmp_path / "token").write_text(token)
        return socket.respond(401, "")

    (tmp_path / "token").write_text("stale one")
    with websocket.serve(process_request=check) as server:
        upstream = WebSocketUpstream(url=server.url, auth=BearerAuth(token="${file.token}"))
        async with open_adapter(PROTOCOL, upstream, root=tmp_path) as (adapter, call):
            asking = adapter.call(call(WebSocketRequest(path="/echo", send=["hi"])))
            if "right" in rotations:
                assert (await asking).value == "hi"
            else:
                with pytest.raises(UpstreamError, match="401"):
                    await asking
    assert len(seen) == attempts


async def test_compressed_frames_are_items_within_the_bound(server):
    packed = [each(b'{"n":1}') for each in (gzip.compress, zlib.compress, zstd.compress)]
    bad = [packed[0][:-4], gzip.compress(b" " * 5_000_000)]
    opaque = [gzip.compress(b"\0\xff"), b"\x78\x01\xff"]
    steps = [*map(binary_step, [*bad, *packed, *opaque]), {"do": "close"}]
    async with streaming(server, playing(*steps)) as feed:
        items, malformed = await drain(feed)
    assert items == [{"n": 1}] * 3 + [{"base64": b64encode(each).decode()} for each in opaque]
    assert malformed == 2


async def test_a_batch_is_bounded_by_its_inflated_size(server):
    steps = [binary_step(gzip.compress(b"x" * 300_000))] * 5
    async with streaming(server, playing(*steps)) as feed:
        for _ in steps:
            await trio.testing.wait_all_tasks_blocked(0.02)
            assert (await feed.receive()).items == ["x" * 300_000]


async def test_a_compressed_answer(server):
    packed = gzip.compress(b'"%b"' % (b"x" * 2000))
    assert await exchange(server, [binary_step(packed)], ReplyRules()) == "x" * 2000
    with pytest.raises(TooLarge):
        await exchange(server, [binary_step(packed)], ReplyRules(), max_reply_bytes=2001)
    with pytest.raises(UpstreamMalformed, match="cut off"):
        await exchange(server, [binary_step(packed[:-9])], ReplyRules())
