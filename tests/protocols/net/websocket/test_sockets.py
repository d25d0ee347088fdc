import base64
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from crank.protocols.common.errors import (
    ConfigError,
    TooLarge,
    UpstreamError,
    UpstreamMalformed,
    UpstreamTimeout,
    UpstreamUnreachable,
)
from crank.protocols.common.jsontext import to_text
from crank.protocols.net.websocket import inbox
from crank.protocols.net.websocket.address import Address
from crank.protocols.net.websocket.settings import Heartbeat
from crank.protocols.net.websocket.sockets import open_socket
from fixtures import websocket
from fixtures.rest_http import serve
from fixtures.waiting import eventually

MIB = 1024 * 1024


@pytest.fixture
def server():
    with websocket.serve() as running:
        yield running


def connect(url, **options):
    return open_socket(Address.parse(url), **{"max_message_bytes": 4 * MIB, **options})


async def drain(link, into):
    while received := await link.receive():
        into += received.messages


@asynccontextmanager
async def raw_server(handler):
    """Yield the URL of a TCP server that reads a handshake and hands over the stream."""

    async def attend(stream):
        try:
            await stream.receive_some()
            await handler(stream)
        except trio.BrokenResourceError:
            pass

    async with serve(SimpleNamespace(handle=attend)) as server:
        yield f"ws://127.0.0.1:{server.port}"


async def test_waiting_messages_come_in_bounded_batches_and_in_order(server):
    sizes, messages = [], []
    async with connect(f"{server.url}/feed?count=3000&then=wait") as link:
        await eventually(lambda: server.peers and server.peers[0].sent == 3000)
        while len(messages) < 3000:
            received = await link.receive()
            sizes.append(len(received.messages))
            messages += received.messages
    assert messages == [f'{{"n": {n}}}' for n in range(1, 3001)]
    assert 100 < max(sizes) <= inbox.MAX_BATCH_MESSAGES


async def test_back_pressure_stops_the_peer_and_is_not_taken_for_its_death(server):
    """Pongs wait behind unread messages, which must not count as silence."""
    async with connect(
        f"{server.url}/feed?pad=100000", heartbeat=Heartbeat(interval=0.05, timeout=1)
    ) as link:
        await trio.sleep(1.3)
        assert server.peers[0].sent < 300
        count = 0
        while count < 400:
            received = await link.receive()
            assert sum(map(len, received.messages)) < inbox.MAX_BATCH_BYTES + 101_000
            count += len(received.messages)


async def test_the_silence_of_a_full_inbox_is_not_the_peers(autojump_clock):
    box = inbox.Inbox()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(box.put, "big", inbox.MAX_BATCH_BYTES)
        await trio.sleep(1000)
        assert (await box.take(10)).messages == ["big"]
    with pytest.raises(UpstreamTimeout):
        await box.take(10)
    assert trio.current_time() == 1010


async def test_a_heartbeat_finds_a_peer_that_stopped_answering(server):
    heartbeat = Heartbeat(interval=0.05, timeout=0.1)
    with pytest.raises(UpstreamTimeout) as caught:
        async with connect(f"{server.url}/feed?count=0&then=deaf", heartbeat=heartbeat) as link:
            await link.receive()
    assert caught.value.retryable


async def test_pongs_keep_a_quiet_connection_alive(server):
    async with connect(
        f"{server.url}/quiet", heartbeat=Heartbeat(interval=0.05, timeout=1)
    ) as link:
        with trio.move_on_after(1.3) as waiting:
            await link.receive()
    assert waiting.cancelled_caught


async def test_a_heartbeat_message_goes_out_even_while_messages_flow(server):
    heartbeat = Heartbeat(interval=0.02, message={"op": "ping"})
    async with connect(f"{server.url}/feed?interval=0.005", heartbeat=heartbeat):
        await eventually(lambda: server.peers and len(server.peers[0].frames) >= 2)
    assert server.peers[0].frames[:2] == [{"op": "ping"}] * 2


async def test_the_peers_pings_are_answered():
    async def ping(link):
        await (await link.socket.ping())
        await link.send("answered")

    with websocket.serve(ping) as server:
        async with connect(server.url) as link:
            assert (await link.receive()).messages == ["answered"]


async def test_a_message_may_pass_the_librarys_own_limit_of_one_mebibyte(server):
    async with connect(f"{server.url}/feed?count=1&pad={2 * MIB}") as link:
        [message] = (await link.receive()).messages
    assert len(message) > 2 * MIB


async def test_an_oversized_message_is_counted_and_the_stream_goes_on(server):
    steps = ["a" * 10, "é" * 6, {"do": "fragments", "with": ["b" * 6] * 3}]
    steps += [{"do": "fragments", "with": ["la", "st"]}, {"do": "close"}]
    messages, oversized = [], 0
    async with connect(f"{server.url}/script", max_message_bytes=10) as link:
        await link.send(to_text({"script": steps}))
        while received := await link.receive():
            messages += received.messages
            oversized += received.oversized
    assert (messages, oversized) == (["a" * 10, "last"], 2)


@pytest.mark.parametrize(
    ("ending", "kind", "code", "retryable"),
    [
        ("drop", UpstreamUnreachable, 1006, True),
        ("1001", UpstreamError, 1001, True),
        ("1008", UpstreamError, 1008, False),
        ("1009", TooLarge, 1009, False),
        ("4000", UpstreamError, 4000, True),
        ("4401", UpstreamError, 4401, False),
    ],
)
async def test_what_came_before_a_failure_is_returned_first(server, ending, kind, code, retryable):
    messages = []
    with pytest.raises(UpstreamError) as caught:
        async with connect(f"{server.url}/feed?count=3&then={ending}") as link:
            await drain(link, messages)
    error = caught.value
    assert len(messages) == 3
    assert (type(error), error.details, error.retryable) == (kind, {"close_code": code}, retryable)


async def test_a_broken_frame_is_malformed(server):
    not_utf8 = base64.b64encode(b"\x81\x01\xff").decode()
    async with connect(f"{server.url}/script") as link:
        await link.send(to_text({"script": [{"do": "raw", "with": not_utf8}]}))
        with pytest.raises(UpstreamMalformed):
            await link.receive()


async def test_sending_after_the_end_fails_clearly(server):
    async with connect(f"{server.url}/feed?count=0") as link:
        assert await link.receive() is None
        with pytest.raises(UpstreamUnreachable, match="not sent"):
            await link.send("late")


@pytest.mark.parametrize("path", ["/quiet", "/feed?pad=1000"])
async def test_closing_frames_go_out_on_cancellation(server, path):
    with trio.CancelScope() as scope:
        async with connect(server.url + path) as link:
            link.on_close = ["bye", b"\x00"]
            scope.cancel()
            await link.receive()
    await eventually(lambda: server.peers and not server.open_connections)
    assert (server.peers[0].frames, server.peers[0].close_code) == (["bye", b"\x00"], 1000)


async def test_a_cancelled_send_never_tears_a_frame(server):
    async with connect(f"{server.url}/quiet") as link:
        with trio.move_on_after(0.002):
            await link.send("x" * 8 * MIB)
        await link.send("after")
        await eventually(lambda: server.peers and "after" in server.peers[0].frames)
    assert [len(frame) for frame in server.peers[0].frames] in ([8 * MIB, 5], [5])


async def test_closing_does_not_wait_a_minute_for_a_dead_peer(server, mock_clock):
    async with connect(f"{server.url}/feed?count=1&then=deaf") as link:
        await link.receive()
        mock_clock.autojump_threshold = 0.05
    assert trio.current_time() <= 1


async def test_a_refused_connection_names_the_cause_and_not_the_query():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UpstreamUnreachable, match="connection refused") as caught:
            async with connect(f"ws://127.0.0.1:{unused.getsockname()[1]}/?key=sesame"):
                pass
    assert "sesame" not in caught.value.message


@pytest.mark.parametrize(
    ("answer", "kind", "details"),
    [
        (b"", UpstreamUnreachable, {"close_code": 1006}),
        (b"SSH-2.0-OpenSSH\r\n\r\n", UpstreamMalformed, {}),
        (b"HTTP/1.1 101 Switching Protocols\r\n\r\n", UpstreamMalformed, {}),
        (b"HTTP/1.0 404 Not Found\r\n\r\ngone", UpstreamError, {"status": 404, "body": "gone"}),
        (
            b'HTTP/1.1 403 Forbidden\r\ncontent-length: 7\r\n\r\n{"a":1}',
            UpstreamError,
            {"status": 403, "body": {"a": 1}},
        ),
    ],
)
async def test_a_failed_handshake_never_hangs(answer, kind, details):
    async with raw_server(lambda stream: stream.send_all(answer)) as url:
        with pytest.raises(UpstreamError) as caught:
            async with connect(url):
                pass
    assert (type(caught.value), caught.value.details) == (kind, details)


async def test_an_endless_refusal_is_not_buffered():
    async def refuse(stream):
        await stream.send_all(b"HTTP/1.1 429 Too Many Requests\r\nretry-after: 7\r\n\r\n")
        while True:
            await stream.send_all(b"x" * 10_000)

    async with raw_server(refuse) as url:
        with pytest.raises(UpstreamError) as caught:
            async with connect(url):
                pass
    error = caught.value
    assert (error.details, error.retryable, error.retry_after) == ({"status": 429}, True, 7)


async def test_cancelling_a_handshake_closes_the_socket():
    scope, hung_up = trio.CancelScope(), trio.Event()

    async def stall(stream):
        scope.cancel()
        assert await stream.receive_some() == b""
        hung_up.set()

    async with raw_server(stall) as url:
        with scope:
            async with connect(url):
                pytest.fail("the handshake was never answered")
        await hung_up.wait()


@pytest.mark.parametrize(
    ("url", "spelled"),
    [
        ("WSS://Example.com", "wss://example.com/"),
        (" ws://[::1]:81/a b/é?q=ü&r=%20 ", "ws://[::1]:81/a%20b/%C3%A9?q=%C3%BC&r=%20"),
    ],
)
def test_addresses_are_spelled_as_they_are_sent(url, spelled):
    assert Address.parse(url).url == spelled


@pytest.mark.parametrize("url", ["https://example.com", "ws://", "ws://h:port", "ws://me:sesame@h"])
def test_unusable_addresses_are_refused_without_quoting_them(url):
    with pytest.raises(ConfigError) as caught:
        Address.parse(url)
    assert caught.value.path == ("url",)
    assert "sesame" not in caught.value.message
