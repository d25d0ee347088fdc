"""Server streams against grpcio."""

from contextlib import AsyncExitStack

import pytest
import trio

from crank.protocols.common.bounds import FIXED, AdapterBounds
from crank.protocols.common.errors import UpstreamError, UpstreamUnreachable
from crank.protocols.grpc.connection import STREAM_WINDOW
from crank.protocols.grpc.framing import MAX_BATCH_MESSAGES
from fixtures.grpc_server import serve_lab
from fixtures.waiting import eventually
from tests.protocols.grpc.streams import drain, numbers


async def stalled(seen):
    """Wait until the server has stopped sending."""
    with trio.fail_after(60):
        while True:
            before = seen.sent
            await trio.sleep(0.2)
            if 0 < before == seen.sent:
                return


@pytest.mark.parametrize("compressed", [False, True])
async def test_bad_messages_are_counted_and_the_stream_goes_on(lab, connect, compressed):
    script = {"count": 6, "malformed": [2], "padded": [4], "padding": 600_000, "gzip": compressed}
    items = []
    async with (
        connect(lab.url, max_message_bytes=1000) as (adapter, call),
        adapter.stream(call("Watch", **script)) as stream,
    ):
        assert await drain(stream, items) == 2
    assert numbers(items) == [1, 3, 5, 6]
    assert items[0] == {"n": 1, "text": "", "price": 0.25, "colour": "RED"}


async def test_a_quiet_stream_opens_and_outlives_the_connect_deadline(lab, connect):
    async with connect(lab.url) as (adapter, call):
        with trio.fail_after(30) as connecting:
            async with adapter.stream(call("Watch", hold=True)) as stream:
                connecting.deadline = float("inf")
                await eventually(lambda: lab.calls)
                assert lab.calls[0].time_remaining > 10**6
                lab.release()
                assert await stream.receive() is None


async def test_an_unreachable_server_fails_on_entry(connect):
    with serve_lab() as lab:
        pass
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(UpstreamUnreachable):
            async with adapter.stream(call("Watch")):
                pass


async def test_a_prompt_refusal_fails_on_entry(lab, connect):
    async with connect(lab.url, bounds=AdapterBounds(grpc_refusal_wait=30)) as (adapter, call):
        with pytest.raises(UpstreamError, match="NOT_FOUND"):
            async with adapter.stream(call("Watch", status="NOT_FOUND")):
                pass


async def test_what_came_before_a_status_comes_first(lab, connect):
    items = []
    async with (
        connect(lab.url) as (adapter, call),
        adapter.stream(call("Watch", count=3, status="DATA_LOSS")) as stream,
    ):
        await eventually(lambda: lab.calls and lab.calls[0].ended.is_set())
        with pytest.raises(UpstreamError, match="DATA_LOSS"):
            await drain(stream, items)
    assert numbers(items) == [1, 2, 3]


async def test_cancelled_receives_lose_nothing(lab, connect):
    # The padded messages are decoded in a thread, which a cancellation abandons.
    script = {"count": 2000, "padding": 100_000, "padded": [500, 1000]}
    items, patience = [], 0
    async with (
        connect(lab.url) as (adapter, call),
        adapter.stream(call("Watch", **script)) as stream,
    ):
        while True:
            with trio.move_on_after(patience / 10_000) as scope:
                if (batch := await stream.receive()) is None:
                    break
                assert len(batch.items) <= MAX_BATCH_MESSAGES
                items += batch.items
            patience = patience + 1 if scope.cancelled_caught else 0
    assert numbers(items) == list(range(1, 2001))


async def test_a_stalled_stream_holds_back_its_server_and_no_other_call(lab, connect):
    size, items = 10_000, []
    async with (
        connect(lab.url) as (adapter, call),
        adapter.stream(call("Watch", count=500, padding=size)) as stream,
    ):
        await eventually(lambda: lab.calls)
        await stalled(lab.calls[0])
        assert lab.calls[0].sent * size < 2 * STREAM_WINDOW
        await adapter.call(call("Run", padding=2_000_000))
        assert lab.calls[0].peer == lab.calls[1].peer
        await drain(stream, items)
    assert numbers(items) == list(range(1, 501))


async def test_a_connection_full_of_stalled_streams_still_flows_and_then_spills(connect):
    with serve_lab(workers=FIXED.grpc_streams + 5) as lab:
        async with connect(lab.url) as (adapter, call), AsyncExitStack() as streams:
            flood = call("Watch", count=-1, padding=100_000)
            for _ in range(FIXED.grpc_streams - 1):
                await streams.enter_async_context(adapter.stream(flood))
            await eventually(
                lambda: sum(seen.sent >= 3 for seen in lab.calls) == FIXED.grpc_streams - 1
            )
            last = await streams.enter_async_context(adapter.stream(flood))
            for _ in range(700):  # more than the connection's whole window
                await last.receive()
            await adapter.call(call("Run"))
    assert len({seen.peer for seen in lab.calls[:-1]}) == 1
    assert lab.calls[-1].peer != lab.calls[0].peer


async def test_a_servers_own_limit_on_streams_opens_more_connections(connect):
    with serve_lab(options=[("grpc.max_concurrent_streams", 1)]) as lab:
        async with connect(lab.url) as (adapter, call), AsyncExitStack() as streams:
            for _ in range(3):
                held = adapter.stream(call("Watch", count=1, hold=True))
                assert (await (await streams.enter_async_context(held)).receive()).items
    assert len({seen.peer for seen in lab.calls}) == 3


async def test_a_server_that_stops_fails_its_streams_as_retryable(lab, connect):
    async with (
        connect(lab.url) as (adapter, call),
        adapter.stream(call("Watch", count=1, hold=True)) as stream,
    ):
        await stream.receive()
        await trio.to_thread.run_sync(lab.server.stop, None)
        with pytest.raises(UpstreamError) as raised:
            await stream.receive()
    assert raised.value.retryable
