"""Answers to a server's pings, and binary sends."""

import gzip
from base64 import b64encode

import pytest
import trio
import trio.testing

from crank.protocols.common.errors import ConfigError, InvalidArguments, UpstreamMalformed
from crank.protocols.common.memory import MemoryBudget
from crank.protocols.common.settings import MIB
from crank.protocols.net.websocket import inbox
from crank.protocols.websocket.config import Respond, WebSocketRequest
from fixtures.waiting import eventually
from tests.protocols.websocket.rig import adapter_for, binary_step, playing

RESPOND = [
    Respond(when="ping", send={"pong": "${reply.ping}"}),
    Respond(when="@ == ${args.word}", send="${args.word}!"),
]


async def test_pings_are_answered_and_are_not_a_calls_answer(server):
    packed = binary_step(gzip.compress(b'{"ping":"a"}'))
    async with adapter_for(server, respond=RESPOND) as (adapter, call):
        reply = await adapter.call(call(playing({"ping": 0}, packed, "hey", "done"), word="hey"))
    await eventually(lambda: not server.open_connections)
    assert reply.value == "done"
    assert server.peers[0].frames[1:] == [{"pong": 0}, {"pong": "a"}, "hey!"]


async def test_a_ping_behind_unread_batches_is_answered_and_nothing_is_lost(server):
    sent = [{"n": n} for n in range(3 * inbox.MAX_BATCH_MESSAGES + 1)]
    items = []
    async with (
        adapter_for(server, respond=RESPOND) as (adapter, call),
        adapter.stream(call(playing(*sent, {"ping": 1}, {"do": "close"}))) as stream,
    ):
        await eventually(lambda: {"pong": 1} in server.peers[0].frames)
        while batch := await stream.receive():
            assert len(batch.items) <= inbox.MAX_BATCH_MESSAGES
            items += batch.items
    assert items == sent


@pytest.mark.parametrize(
    ("limit", "most"), [(512 * MIB, inbox.MAX_AHEAD_BYTES), (4 * MIB, 3 * MIB)]
)
async def test_reading_ahead_is_bounded_and_counted(nursery, limit, most):
    box, budget = inbox.Inbox(), MemoryBudget(limit)
    box.read_ahead(budget.hold())

    async def flood():
        for n in range(100):
            await box.put(str(n), inbox.MAX_BATCH_BYTES)

    nursery.start_soon(flood)
    await trio.testing.wait_all_tasks_blocked()
    assert most / 2 < budget.held <= most
    assert [(await box.take(10)).messages for _ in range(100)] == [[str(n)] for n in range(100)]
    assert budget.held == 0


async def test_a_ping_without_the_field_to_echo_is_an_error(server):
    respond = [Respond(when="ping", send="pong ${reply.id}")]
    async with adapter_for(server, respond=respond) as (adapter, call):
        with pytest.raises(UpstreamMalformed, match=r"reply\.id"):
            await adapter.call(call(playing({"ping": 1})))


@pytest.mark.parametrize("template", ["${page.x}", "${env.UNSET}", "${ping}"])
async def test_a_faulty_answer_is_located(server, template):
    with pytest.raises(ConfigError) as caught:
        async with adapter_for(server, respond=[Respond(when="ping", send={"pong": template})]):
            pass
    assert caught.value.path == ("respond", 0, "send", "pong")


@pytest.mark.parametrize(
    ("binary", "frames"),
    [
        (None, [{"base64": "AP8"}, {"base64": "AP8", "n": 1}]),
        ("base64", [b"\0\xff", {"base64": "AP8", "n": 1}]),
        ("all", [b"\0\xff", b'{"base64":"AP8","n":1}']),
    ],
)
async def test_binary_decides_which_frames_go_as_bytes(server, binary, frames):
    request = WebSocketRequest(
        path="/quiet", send=[{"base64": "${args.data}"}], input={}, message="${args.message}"
    )
    async with (
        adapter_for(server, binary=binary) as (adapter, call),
        adapter.stream(call(request, data="AP8")) as stream,
    ):
        await stream.send({"base64": "AP8", "n": 1})
    await eventually(lambda: not server.open_connections)
    assert server.peers[0].frames == frames


@pytest.mark.parametrize("data", ["not base64!", 7, None])
async def test_bytes_that_are_not_base64_are_refused_before_connecting(server, data):
    async with adapter_for(server, binary="base64") as (adapter, call):
        with pytest.raises(InvalidArguments):
            await adapter.call(call(WebSocketRequest(send=[{"base64": "${args.data}"}]), data=data))
    assert server.peers == []


@pytest.mark.parametrize(("tail", "has_partial"), [(b"", False), (b"\x81\x05ab", True)])
async def test_a_stream_knows_that_it_was_closed_within_a_message(server, tail, has_partial):
    raw = {"do": "raw", "with": b64encode(b"\x81\x011" + tail).decode()}
    async with adapter_for(server) as (adapter, call), adapter.stream(call(playing(raw))) as stream:
        assert (await stream.receive()).items == [1]
    assert stream.has_partial is has_partial
