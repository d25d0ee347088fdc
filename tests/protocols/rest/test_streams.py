import zlib

import pytest
import trio

from crank.protocols.common.errors import UpstreamError, UpstreamMalformed, UpstreamUnreachable
from tests.rest import drain, open_rig

SSE = {"content-type": "text/event-stream"}


@pytest.fixture
async def rig():
    async with open_rig(max_message_bytes=1000) as rig:
        yield rig


async def read_fixed(rig, body, headers, /, **request):
    rig.server.answer("fixed", 200, body, headers)
    async with rig.stream("/fixed", **request) as stream:
        return await drain(stream)


async def test_events_become_items(rig):
    body = b'data: {"a":1}\n\nevent: tick\nid: 7\ndata: plain\n\ndata\n\nid\ndata: 2\n\ndata: cut'
    assert await read_fixed(rig, body, SSE, method="POST", body={"q": 1}) == (
        [
            {"event": "message", "data": {"a": 1}},
            {"event": "tick", "id": "7", "data": "plain"},
            {"event": "message", "id": "7", "data": ""},
            {"event": "message", "data": 2},
        ],
        0,
    )
    sent = rig.server.requests[0]
    assert sent.body == b'{"q":1}'
    assert sent.headers["accept"].startswith("text/event-stream")


async def test_bad_events_are_counted_and_the_stream_goes_on(rig):
    bad = [b"\xff", b"x" * 1001, b"[" * 101 + b"]" * 101]
    body = b"".join(b"data: %b\n\n" % data for data in [*bad, b"x" * 1000])
    assert await read_fixed(rig, body, SSE) == ([{"event": "message", "data": "x" * 1000}], 3)


async def test_json_lines(rig):
    body = b'\xef\xbb\xbf{"a":1}\r\n\n \ntext\n\xff\n' + b"1" * 1001 + b"\n\x1e[2]"
    headers = {"content-type": "application/x-ndjson"}
    assert await read_fixed(rig, body, headers) == ([{"a": 1}, "text", [2]], 2)


async def test_a_wrong_content_type_is_named_unless_it_was_asked_for(rig):
    headers = {"content-type": "application/json"}
    with pytest.raises(UpstreamMalformed, match="content type is application/json"):
        await read_fixed(rig, b"1\n2\n", headers)
    accept = {"Accept": "application/json"}
    assert await read_fixed(rig, b"1\n2\n", headers, headers=accept) == ([1, 2], 0)


async def test_a_refusal_is_raised_on_entry(rig):
    with pytest.raises(UpstreamError) as raised:
        await rig.stream("/status/429?retry_after=3").__aenter__()
    assert (raised.value.details["status"], raised.value.retry_after) == (429, 3)


async def test_resuming_has_no_gap_and_ends_at_204(rig):
    path = "/events?count=5&drop_after=3&interval=0&retry=1500"
    numbers = []
    async with rig.stream(path) as stream:
        while len(numbers) < 3:
            batch = await stream.receive()
            numbers += [item["data"]["n"] for item in batch.items]
        with pytest.raises(UpstreamUnreachable):
            await stream.receive()
        assert stream.retry_after == 1.5
    async with rig.stream(path, batch.resume) as stream:
        numbers += [item["data"]["n"] for item in (await drain(stream))[0]]
        assert stream.reopens
    assert numbers == [1, 2, 3, 4, 5]
    async with rig.stream(path, "5") as stream:
        assert await stream.receive() is None
        assert not stream.reopens


async def test_the_id_carries_over_and_can_be_cleared(rig):
    rig.server.answer("fixed", 200, b"data: 1\n\nid\n\n", SSE)
    async with rig.stream("/fixed", "\u00e97") as stream:
        batch = await stream.receive()
    assert (batch.items[0]["id"], batch.resume) == ("\u00e97", "")
    async with rig.stream("/fixed", batch.resume):
        ids = [request.headers.get("last-event-id") for request in rig.server.requests]
    assert ids == ["\u00e97", None]


async def test_a_body_that_ends_with_its_connection(rig):
    head = b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.0 200 OK\r\ncontent-type: application/jsonl\r\n"
    rig.server.routes["old"] = lambda exchange: exchange.raw(head + b"\r\n1\n2")
    async with rig.stream("/old") as stream:
        assert await drain(stream) == ([1, 2], 0)
        assert not stream.reopens
    rig.server.routes["old"] = lambda exchange: exchange.raw(
        head + b"content-length: 9\r\n\r\n1\n2"
    )
    async with rig.stream("/old") as stream:
        assert (await stream.receive()).items == [1]
        with pytest.raises(UpstreamUnreachable):
            await stream.receive()


async def test_a_compressed_stream_is_inflated_in_bounded_batches(rig):
    async def compressed(exchange):
        deflater = zlib.compressobj(wbits=31)
        async with exchange.stream("text/event-stream", {"content-encoding": "gzip"}) as send:
            events = b"data: %b\n\n" % (b"x" * 992) * 3000
            await send(deflater.compress(events) + deflater.flush(zlib.Z_SYNC_FLUSH))
            await trio.sleep_forever()

    rig.server.routes["compressed"] = compressed
    sizes = []
    async with rig.stream("/compressed") as stream:
        while sum(sizes) < 3000:
            sizes.append(len((await stream.receive()).items))
    assert max(sizes) < 300


async def test_a_cancelled_wait_loses_nothing(rig):
    numbers = []
    async with rig.stream("/events?count=10&interval=0.005") as stream:
        while len(numbers) < 10:
            with trio.move_on_after(0.002):
                numbers += [item["data"]["n"] for item in (await stream.receive()).items]
    assert numbers == list(range(1, 11))


async def test_a_quiet_stream_has_no_read_timeout(rig, mock_clock):
    async with rig.stream("/quiet") as stream:
        mock_clock.autojump_threshold = 0.01
        with trio.move_on_after(3600) as scope:
            await stream.receive()
    assert scope.cancelled_caught


async def test_many_streams_leave_calls_alone_and_close_when_cancelled(rig):
    async def hold():
        async with rig.stream("/quiet") as stream:
            await stream.receive()

    async with trio.open_nursery() as nursery:
        for _ in range(120):
            nursery.start_soon(hold)
        await rig.server.until(lambda: rig.server.open_streams == 120)
        assert (await rig.call("/orders/1"))["id"] == "1"
        nursery.cancel_scope.cancel()
    await rig.server.until(lambda: rig.server.open_streams == 0)
