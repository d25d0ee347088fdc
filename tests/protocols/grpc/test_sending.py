"""Methods that take a stream of messages."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import DataReceived, StreamReset
from h2.settings import SettingCodes

import crank
from crank.protocols.common.errors import InvalidArguments, UpstreamError, UpstreamUnreachable
from crank.runtime import ToolRequest
from fixtures.grpc_raw import GRPC_HEADERS, framed, serve_frames, serve_tcp
from fixtures.grpc_server import descriptor_set
from fixtures.waiting import eventually
from tests.protocols.grpc.streams import drain, numbers

LARGE = "x" * 1_000_000
TICKS = [{"n": 1}, {"n": 2}, {"n": 3}]
N = {"type": "object", "properties": {"n": {"type": "integer"}}}


@pytest.fixture
def serve(lab, tmp_path):
    """Open a runtime whose one operation is `it`."""
    (tmp_path / "lab.binpb").write_bytes(descriptor_set())

    @asynccontextmanager
    async def serve(method, execution, request=(), upstream=(), **settings):
        upstream = {"protocol": "grpc", "url": lab.url, **dict(upstream)}
        request = {"method": f"lab.v1.Lab/{method}", **dict(request)}
        execution = {"mode": execution} if isinstance(execution, str) else execution
        operation = {"upstream": "lab", "request": request, "execution": execution, **settings}
        workspace = {
            "upstreams": {"lab": upstream | {"descriptor_set": "lab.binpb"}},
            "operations": {"it": operation},
        }
        (tmp_path / "crank.yaml").write_text(json.dumps(workspace))
        async with crank.open_runtime(tmp_path, "memory") as runtime:
            yield runtime

    return serve


@pytest.mark.parametrize("compression", ["none", "gzip"])
async def test_a_client_stream_sends_the_argument_messages(serve, lab, compression):
    many = [{"n": n} for n in range(5000)]
    async with serve("Upload", "unary", upstream={"compression": compression}) as runtime:
        assert (await runtime.call("it", {"messages": many}))["result"]["n"] == sum(range(5000))
        assert (await runtime.call("it", {"messages": []}))["result"]["n"] == 0
        assert (await runtime.preview(ToolRequest("it", {"messages": TICKS})))["send"] == TICKS
    assert [seen.received for seen in lab.calls] == [list(range(5000)), []]


async def test_one_wrong_message_is_named_and_none_is_sent(lab, connect):
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(InvalidArguments, match="at index 3"):
            await adapter.call(call("Upload", messages=[*TICKS, {"colour": "PINK"}]))
        with pytest.raises(InvalidArguments, match="`messages` must be a list"):
            await adapter.call(call("Upload", n=1))
    assert not lab.calls


async def test_a_client_stream_may_be_a_template_and_a_job(serve):
    request = {"send": [{"text": "head"}, {"n": "${args.n}"}]}
    async with serve("Upload", "async_job", request, input=N) as runtime:
        result = (await (await runtime.start_job("it", {"n": 7})))["result"]
    assert (result["n"], result["text"]) == (7, "head")


async def test_a_refusal_in_the_middle_of_an_upload_is_its_status(lab, connect):
    messages = [{"text": "OUT_OF_RANGE"}, *[{"text": LARGE}] * 20]
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(UpstreamError, match="OUT_OF_RANGE"):
            await adapter.call(call("Upload", messages=messages))
        assert (await adapter.call(call("Upload", messages=TICKS))).value["n"] == 6


async def test_an_upload_that_is_not_read_can_be_cancelled(lab, connect):
    messages = [{"text": "hold"}, *[{"text": LARGE}] * 20]
    async with connect(lab.url) as (adapter, call):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(adapter.call, call("Upload", messages=messages))
            await eventually(lambda: lab.calls and lab.calls[0].received)
            assert (await adapter.call(call("Run"))).value["n"] == 1
            nursery.cancel_scope.cancel()
        await eventually(lab.calls[0].ended.is_set)


async def test_a_cancel_reaches_a_server_whose_socket_was_full(connect):
    has_begun, reads_again, was_reset = trio.Event(), trio.Event(), trio.Event()

    async def read_late(stream):
        server = H2Connection(H2Configuration(client_side=False))
        server.initiate_connection()
        server.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 2**30})
        server.increment_flow_control_window(2**30)
        await stream.send_all(server.data_to_send())
        async for data in stream:
            events = set(map(type, server.receive_data(data)))
            if StreamReset in events:
                was_reset.set()
            elif DataReceived in events:
                has_begun.set()
                await reads_again.wait()

    async with serve_tcp(read_late) as url, connect(url) as (adapter, call):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(adapter.call, call("Upload", messages=[{"text": LARGE}] * 20))
            await has_begun.wait()
            nursery.cancel_scope.cancel()
        await trio.sleep(0.1)
        reads_again.set()
        await eventually(was_reset.is_set)


async def test_a_session_sends_messages_of_the_methods_type(serve, lab):
    async with (
        serve("Chat", "session", upstream={"compression": "gzip"}) as runtime,
        runtime.session("it", {"messages": [{"n": 1}]}) as session,
    ):
        await session.send({"n": 2, "colour": "RED"})
        with pytest.raises(crank.ToolError, match="colour") as raised:
            await session.send({"colour": "PINK"})
        await session.send({})
        assert numbers([await anext(session) for _ in range(3)]) == [1, 2, 0]
        assert (raised.value.code, lab.calls[0].half_closed) == ("invalid_arguments", False)


async def test_input_and_message_shape_what_a_session_sends(serve):
    request = {
        "input": {"type": "string"},
        "message": {"n": "${args.n}", "text": "${args.message}"},
    }
    async with (
        serve("Chat", "session", request, input=N) as runtime,
        runtime.session("it", {"n": 4}) as session,
    ):
        await session.send("${args.n}")
        item = await anext(session)
    assert (item["n"], item["text"]) == (4, "${args.n}")


async def test_a_reconnect_sends_the_first_messages_again_and_no_others(serve, lab):
    execution = {"mode": "session", "streaming": {"reconnect": {"backoff": "1ms"}}}
    async with (
        serve("Chat", execution, {"send": [{"n": 1}]}) as runtime,
        runtime.session("it") as session,
    ):
        assert (await anext(session))["n"] == 1
        await session.send({"n": 2, "text": "UNAVAILABLE"})
        assert (await anext(session))["n"] == 1
        await session.send({"n": 3})
        assert (await anext(session))["n"] == 3
    assert [seen.received for seen in lab.calls] == [[1, 2], [1, 3]]


async def test_a_window_stays_open_unless_it_is_told_to_half_close(serve):
    async with serve("Chat", "window") as runtime:
        window = await runtime.call("it", {"messages": TICKS, "collect": {"window_ms": 200}})
        assert window["stop_reason"] != "upstream_closed"
        window = await runtime.call("it", {"messages": TICKS, "half_close": True})
    assert (numbers(window["items"]), window["stop_reason"]) == ([1, 2, 3], "upstream_closed")


async def test_a_job_half_closes_and_collects_every_reply(serve):
    async with serve("Chat", "async_job", {"send": TICKS}) as runtime:
        assert numbers((await (await runtime.start_job("it")))["result"]["items"]) == [1, 2, 3]


async def test_a_job_may_stay_open(lab, connect):
    request = {"send": [{"n": 1}], "half_close": False}
    async with connect(lab.url) as (adapter, call), adapter.submit(call("Chat", request)) as stream:
        await stream.send({"n": 2, "text": "OK"})
        await drain(stream, [])
    assert lab.calls[0].received == [1, 2]


async def test_nothing_is_sent_after_a_half_close(serve, lab):
    async with serve("Chat", "session", {"half_close": True}) as runtime:
        assert "it_send" not in str(runtime.tools())
    async with (
        serve("Chat", "session") as runtime,
        runtime.session("it", {"messages": [{"text": "hold"}], "half_close": True}) as session,
    ):
        with pytest.raises(crank.ToolError, match="without `half_close`"):
            await session.send({})


async def test_a_unary_call_takes_the_first_reply(serve, lab):
    async with serve("Chat", "unary") as runtime:
        assert (await runtime.call("it", {"messages": TICKS}))["result"]["n"] == 1
        await eventually(lab.calls[0].ended.is_set)
        for text, words in (("OK", "without a reply"), ("NOT_FOUND", "NOT_FOUND")):
            with pytest.raises(crank.ToolError, match=words):
                await runtime.call("it", {"messages": [{"text": text}]})
        with pytest.raises(crank.ToolError, match="nothing to send"):
            await runtime.call("it", {})


@pytest.mark.parametrize(("status", "words"), [("ABORTED", "ABORTED"), ("OK", "was not sent")])
async def test_a_send_after_the_end_says_how_it_ended(lab, connect, status, words):
    async with connect(lab.url) as (adapter, call), adapter.stream(call("Chat")) as stream:
        await stream.send({"text": status})
        with pytest.raises(UpstreamError, match=words):  # noqa: PT012
            while True:
                await stream.send({"text": LARGE})


async def test_sends_wait_for_a_server_that_does_not_read_and_none_is_torn(lab, connect):
    items, sent = [], 0
    first = {"messages": [{"text": "hold"}]}
    async with connect(lab.url) as (adapter, call), adapter.stream(call("Chat", **first)) as stream:
        with trio.CancelScope() as waiting:
            for sent in range(1, 100):
                waiting.deadline = trio.current_time() + 0.5
                await stream.send({"n": sent, "text": LARGE})
        assert waiting.cancelled_caught
        with trio.move_on_after(0.05):
            await stream.send({"n": -1})
        lab.release()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stream.send, {"text": "OK"})
            assert await drain(stream, items) == 0
    # The cancelled send had begun, unless this machine was too slow to encode it.
    assert numbers(items)[:sent] == list(range(sent))
    assert {item["text"] for item in items[1:] if item["n"] > 0} <= {LARGE}


async def test_a_call_is_not_sent_again_without_its_later_messages(connect):
    def refuse(connection, stream_id, headers, body):
        connection.reset_stream(stream_id, ErrorCodes.REFUSED_STREAM)

    async with (
        serve_frames(refuse, on_data=True) as url,
        connect(url) as (adapter, call),
        adapter.stream(call("Chat")) as stream,
    ):
        await stream.send({"n": 1})
        with pytest.raises(UpstreamUnreachable, match="refused"):
            await stream.receive()


async def test_a_stream_knows_of_a_message_that_has_begun(connect):
    def answer(connection, stream_id, headers, body):
        connection.send_headers(stream_id, GRPC_HEADERS)
        connection.send_data(stream_id, framed(b"\x08\x01") + framed(b"\x08\x02")[:-1])

    async with (
        serve_frames(answer) as url,
        connect(url) as (adapter, call),
        adapter.stream(call("Watch")) as stream,
    ):
        assert not stream.has_partial
        assert numbers((await stream.receive()).items) == [1]
        assert stream.has_partial


async def test_steps_and_the_last_item_reach_the_messages(serve, lab):
    step = {"as": "first", "request": {"method": "lab.v1.Lab/Run"}}
    again = {"backoff": "1ms", "request": {"send": [{"n": "${last.n}", "text": "again"}]}}
    request = {"send": [{"n": "${steps.first.n}"}], "message": {"n": 5, "text": "${args.text}"}}
    execution = {"mode": "session", "streaming": {"reconnect": again}}
    async with (
        serve("Chat", execution, request, before=[step]) as runtime,
        runtime.session("it") as session,
    ):
        await session.send({"text": "hello"})
        assert numbers([await anext(session), await anext(session)]) == [1, 5]
        await session.send({"text": "UNAVAILABLE"})
        item = await anext(session)
    assert (item["n"], item["text"]) == (5, "again")


async def test_a_job_with_an_end_of_its_own_stays_open(serve, lab):
    execution = {"mode": "async_job", "timeout": "1s", "streaming": {"until": "n == `9`"}}
    async with serve("Chat", execution, {"send": TICKS}) as runtime:
        with pytest.raises(crank.ToolError) as raised:
            await (await runtime.start_job("it"))
    assert "timeout" in raised.value.code
