"""Unary calls against grpcio."""

import asyncio
import gc
import gzip
import threading
from contextlib import suppress

import grpc
import pytest
import trio
import trustme
from google.protobuf.any_pb2 import Any
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.field_mask_pb2 import FieldMask

from crank.protocols.common.errors import (
    ConfigError,
    InvalidArguments,
    TooLarge,
    UpstreamError,
    UpstreamMalformed,
    UpstreamTimeout,
    UpstreamUnreachable,
)
from crank.protocols.common.upstream import ApiKeyAuth, BearerAuth, Tls
from crank.protocols.grpc.descriptors import Descriptors
from fixtures.grpc_raw import GRPC_HEADERS, OK, framed, serve_frames
from fixtures.grpc_server import message_class, serve_lab
from fixtures.waiting import eventually
from tests.protocols.grpc.streams import drain

DEFAULTS = {
    "display_name": "",
    "small": 0,
    "big": "0",
    "huge": "0",
    "ratio": 0.0,
    "flag": False,
    "blob": "",
    "colour": "COLOUR_UNSPECIFIED",
    "tags": [],
    "ticks": {},
    "children": [],
}


async def test_a_reply_is_proto3_json_with_own_names_and_defaults(lab, connect):
    sent = {
        "display_name": "é",
        "huge": str(2**64 - 1),
        "blob": "AAE=",
        "colour": "RED",
        "maybe": 0,
        "phone": "1",
        "at": "2030-01-31T09:00:00Z",
        "took": "1.500s",
        "data": {"a": [None, True]},
        "wrapped": 7,
        "mask": "displayName",
        "extra": {"@type": "type.googleapis.com/lab.v1.Target", "name": "x"},
    }
    async with connect(lab.url) as (adapter, call):
        assert (await adapter.call(call("Echo"))).value == DEFAULTS
        reply = await adapter.call(call("Echo", big=2**63 - 1, children=[{}], **sent))
    assert reply.value == DEFAULTS | sent | {"big": str(2**63 - 1), "children": [DEFAULTS]}


async def test_proto2_groups_extensions_and_required_fields(lab, connect):
    record = {"id": "a", "line": [{"quantity": 2}], "[lab.legacy.note]": "hi"}
    async with connect(lab.url) as (adapter, call):
        assert (await adapter.call(call("EchoLegacy", **record))).value == record
        with pytest.raises(InvalidArguments, match="missing required fields: id"):
            await adapter.call(call("EchoLegacy"))


async def test_a_well_known_request_type_is_the_argument_value(lab, connect):
    async with connect(lab.url) as (adapter, call):
        assert (await adapter.call(call("Shout", value="hey"))).value == "hey"


async def test_an_any_of_an_unknown_type_keeps_its_bytes(connect):
    everything = message_class("Everything")()
    tick = message_class("Tick")(extra={"type_url": "t/no.Such", "value": b"\x01\x02"})
    everything.ticks[1].CopyFrom(tick)
    everything.children.add().extra.Pack(tick)

    def answer(connection, stream_id, headers, body):
        connection.send_headers(stream_id, GRPC_HEADERS)
        connection.send_data(stream_id, framed(everything.SerializeToString()))
        connection.send_headers(stream_id, OK, end_stream=True)

    async with serve_frames(answer) as url, connect(url) as (adapter, call):
        value = (await adapter.call(call("Echo"))).value
    unknown = {"@type": "t/no.Such", "value": "AQI="}
    assert value["ticks"]["1"]["extra"] == value["children"][0]["extra"]["extra"] == unknown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"email": "a", "phone": "b"}, "oneof"),
        ({"colour": "PINK"}, "PINK"),
        ({"small": 2**40}, "small"),
        ({"nope": 1}, "nope"),
        ({"at": "noon"}, "at"),
        ({"extra": {"@type": 7}}, "Everything"),
        ({"extra": {"@type": "t/google.protobuf.Duration"}}, "Everything"),
    ],
)
async def test_arguments_that_make_no_message_are_not_sent(lab, connect, arguments, cause):
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(InvalidArguments, match=cause):
            await adapter.call(call("Echo", **arguments))
    assert not lab.calls


async def test_message_and_metadata_templates(lab, connect):
    request = {
        "message": {"display_name": "Dear ${args.who}", "small": "${args.n}", "flag": "${args.no}"},
        "metadata": {"X-Who": "${args.who}", "x-no": "${args.no}", "Trace-Bin": "AAE="},
    }
    settings = {"headers": {"X-Team": "${env.TEAM}"}, "auth": BearerAuth(token="sesame-1")}
    async with connect(lab.url, {"TEAM": "agents"}, **settings) as (adapter, call):
        reply = await adapter.call(call("Echo", request, who="you", n=3))
        preview = adapter.preview(call("Echo", request, who="you", n=3))
        with pytest.raises(InvalidArguments, match="printable ASCII"):
            await adapter.call(call("Echo", request, who="é"))
    assert reply.value == DEFAULTS | {"display_name": "Dear you", "small": 3}
    (seen,) = lab.calls
    expected = {"x-team": "agents", "x-who": "you", "authorization": "Bearer sesame-1"}
    assert seen.metadata == expected | {"trace-bin": b"\0\1", "user-agent": "crank"}
    assert preview == {
        "url": lab.url,
        "method": "lab.v1.Lab/Echo",
        "metadata": expected | {"trace-bin": "AAE=", "authorization": "Bearer [redacted]"},
        "message": {"display_name": "Dear you", "small": 3},
    }


async def test_a_status_and_its_details_become_the_error(lab, connect):
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(UpstreamError) as raised:
            await adapter.call(call("Run", status="RESOURCE_EXHAUSTED"))
    assert (raised.value.retryable, raised.value.retry_after) == (True, 2)
    assert "scripted" not in raised.value.message
    assert raised.value.details == {
        "grpc_status": "RESOURCE_EXHAUSTED",
        "message": "as scripted: 100% naïve",
        "details": [
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retry_delay": "2s"},
            {"@type": "type.googleapis.com/lab.v1.Target", "name": "tick"},
            {"@type": "type.example.com/unknown.Thing", "value": "AQI="},
        ],
    }


@pytest.mark.parametrize(
    ("status", "kind", "retryable"),
    [
        ("NOT_FOUND", UpstreamError, False),
        ("UNAVAILABLE", UpstreamError, True),
        ("DEADLINE_EXCEEDED", UpstreamTimeout, True),
    ],
)
async def test_statuses_map_to_codes(lab, connect, status, kind, retryable):
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(UpstreamError) as raised:
            await adapter.call(call("Run", status=status))
    error = raised.value
    assert (type(error), error.retryable, error.details["grpc_status"]) == (kind, retryable, status)


async def test_a_server_that_is_down_is_unreachable_until_it_is_back(connect):
    with serve_lab() as lab:
        pass
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(UpstreamUnreachable, match="refused") as raised:
            await adapter.call(call("Run"))
        assert raised.value.details == {"grpc_status": "UNAVAILABLE"}
        for _ in range(2):
            with serve_lab(port=lab.port):
                assert (await adapter.call(call("Run"))).value["n"] == 1
            with pytest.raises(UpstreamUnreachable):
                await adapter.call(call("Run"))


async def test_the_server_learns_the_deadline_and_the_cancellation(lab, connect):
    async with connect(lab.url) as (adapter, call), trio.open_nursery() as nursery:
        nursery.cancel_scope.deadline = trio.current_time() + 90
        nursery.start_soon(adapter.call, call("Run", hold=True))
        await eventually(lambda: lab.calls)
        assert 45 < lab.calls[0].time_remaining < 92
        nursery.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await eventually(lab.calls[0].ended.is_set)


async def test_cancelling_at_any_moment_leaves_the_adapter_working(lab, connect):
    async with connect(lab.url) as (adapter, call):
        for step in range(40):
            # The server is told the deadline, and may be the first to notice it.
            with trio.move_on_after(step / 10_000), suppress(UpstreamTimeout):
                await adapter.call(call("Run", hold=True))
                pytest.fail("a held call cannot answer")
        assert (await adapter.call(call("Run"))).value["n"] == 1
        await eventually(lambda: all(seen.ended.is_set() for seen in lab.calls))


@pytest.mark.parametrize("compressed", [False, True])
async def test_large_replies_are_read_up_to_the_limit(lab, connect, compressed):
    async with connect(lab.url, max_reply_bytes=1_000_000) as (adapter, call):
        reply = await adapter.call(call("Run", padding=900_000, gzip=compressed))
        assert reply.value["text"] == "x" * 900_000
        with pytest.raises(TooLarge, match="max_reply_bytes"):
            await adapter.call(call("Run", padding=1_100_000, gzip=compressed))


async def test_a_large_request_is_sent_whole(lab, connect):
    for compression in ("none", "gzip"):
        async with connect(lab.url, compression=compression) as (adapter, call):
            reply = await adapter.call(call("Shout", value="ab" * 1_000_000))
            assert reply.value == "ab" * 1_000_000


async def test_requests_are_compressed_when_asked(connect):
    seen = []

    def answer(connection, stream_id, headers, body):
        seen.extend([headers["grpc-encoding"], body[0], gzip.decompress(body[5:])])
        connection.send_headers(stream_id, GRPC_HEADERS)
        connection.send_data(stream_id, framed(b""))
        connection.send_headers(stream_id, OK, end_stream=True)

    async with serve_frames(answer) as url, connect(url, compression="gzip") as (adapter, call):
        await adapter.call(call("Shout", value="a"))
    assert seen == ["gzip", 1, b"\n\x01a"]


async def test_a_reply_that_does_not_parse_is_malformed(lab, connect):
    async with connect(lab.url) as (adapter, call):
        with pytest.raises(UpstreamMalformed, match=r"lab\.v1\.Tick"):
            await adapter.call(call("Run", malformed=[1]))


async def test_a_graceful_goaway_lets_calls_in_flight_finish(connect):
    replies = []

    async def held_call():
        replies.append((await adapter.call(call("Run", hold=True))).value["n"])

    with serve_lab(options=[("grpc.max_connection_age_ms", 200)]) as lab:
        async with connect(lab.url) as (adapter, call), trio.open_nursery() as nursery:
            nursery.start_soon(held_call)
            await eventually(lambda: lab.calls)
            with trio.fail_after(30):
                while lab.calls[-1].peer == lab.calls[0].peer:  # until the GOAWAY has come
                    await trio.sleep(0.05)
                    await adapter.call(call("Run"))
            lab.release()
    assert replies == [1]


async def test_tls_and_mutual_tls(connect, tmp_path):
    authority = trustme.CA()
    own = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("crank").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    pair = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()
    credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
    with serve_lab(credentials=credentials) as lab:
        # grpcio refuses a client that does not offer h2 by ALPN.
        async with connect(lab.url, tls=Tls(ca="ca.pem", cert="me.pem")) as (adapter, call):
            assert (await adapter.call(call("Run"))).value["n"] == 1
        for url, tls, cause in [
            (lab.url, Tls(), "not trusted"),
            (lab.url, Tls(ca="ca.pem"), "client certificate|handshake"),
            (lab.url.replace("grpcs", "grpc"), Tls(), "wants TLS"),
        ]:
            async with connect(url, tls=tls) as (adapter, call):
                with pytest.raises(UpstreamUnreachable, match=cause):
                    await adapter.call(call("Run"))
        async with (
            connect(lab.url, tls=Tls(ca="ca.pem", cert="me.pem")) as (adapter, call),
            adapter.stream(call("Watch", count=-1)) as stream,
        ):
            await stream.receive()
            await trio.to_thread.run_sync(lab.server.stop, None)
            with pytest.raises(UpstreamError):
                await drain(stream, [])


async def test_a_fixed_credential_that_is_refused_is_not_tried_again(lab, connect):
    lab.token = "right-one"
    async with connect(lab.url, auth=BearerAuth(token="wrong-one")) as (adapter, call):
        with pytest.raises(UpstreamError, match="UNAUTHENTICATED"):
            await adapter.call(call("Run"))
    assert len(lab.calls) == 1


async def test_each_adapter_has_a_thread_from_its_first_call_until_it_closes(lab, connect):
    def threads():
        return [each for each in threading.enumerate() if each.name.startswith("crank-grpc")]

    policy = asyncio.get_event_loop_policy()
    async with connect(lab.url) as (first, call):
        assert not threads()
        await first.call(call("Run"))
        async with connect(lab.url) as (second, _):
            await second.call(call("Run"))
            assert len(threads()) == 2
        await first.call(call("Run"))
    assert not threads()
    assert asyncio.get_event_loop_policy() is policy


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"url": "http://127.0.0.1:1"}, ("url",)),
        ({"url": "127.0.0.1:1"}, ("url",)),
        ({"url": "grpc://127.0.0.1:x"}, ("url",)),
        ({"url": "grpc://me:pw@127.0.0.1:1"}, ("url",)),
        ({"headers": {"Grpc-Timeout": "1S"}}, ("headers", "Grpc-Timeout")),
        ({"headers": {"a b": "1"}}, ("headers", "a b")),
        ({"auth": ApiKeyAuth(value="k", location="query")}, ("auth", "in")),
        ({"descriptor_set": "absent.binpb"}, ("descriptor_set",)),
    ],
)
async def test_bad_settings_name_their_key(lab, connect, settings, path):
    with pytest.raises(ConfigError) as raised:
        async with connect(**{"url": lab.url, **settings}):
            pass
    assert raised.value.path == path


async def test_a_field_mask_may_name_fields_as_the_arguments_do(lab, connect):
    masked = {"mask": "display_name, children.displayName, address_line_1"}
    async with connect(lab.url) as (adapter, call):
        reply = (await adapter.call(call("Echo", children=[masked], **masked))).value
    shown = "displayName,children.displayName,address_line_1"
    assert reply["mask"] == reply["children"][0]["mask"] == shown


@pytest.mark.parametrize(
    ("given", "paths", "shown"),
    [
        ("address_line_1,a.b_", ["address_line_1", "a.b_"], "address_line_1,a.b_"),
        ("addressLine1, userId", ["address_line_1", "userId"], "address_line_1,userId"),
        ("someName,tags.`a, B`", ["some_name", "tags.`a, B`"], "someName,tags.`a, B`"),
        ("", [], ""),
    ],
)
def test_a_field_mask_carries_any_name(given, paths, shown):
    names = enumerate(["address_line_1", "userId"], 1)
    fields = [{"name": name, "number": n, "type": "TYPE_BOOL"} for n, name in names]
    file = {"name": "a.proto", "message_type": [{"name": "A", "field": fields}]}
    loaded = Descriptors(FileDescriptorSet(file=[file]).SerializeToString())
    gc.collect()
    kind = loaded.pool.FindMessageTypeByName("google.protobuf.Any")
    url = "type.googleapis.com/google.protobuf.FieldMask"
    sent = loaded.codec.encode(kind, {"@type": url, "value": given})
    assert list(FieldMask.FromString(Any.FromString(sent).value).paths) == paths
    assert loaded.codec.decode(kind, sent) == {"@type": url, "value": shown}
    with pytest.raises(ValueError, match="lowercase"):  # protobuf's own class is untouched
        FieldMask(paths=["a_1"]).ToJsonString()


async def test_a_reply_has_its_initial_and_trailing_metadata(lab, connect):
    async with connect(lab.url, headers={"x-trace": "on"}) as (adapter, call):
        reply = await adapter.call(call("Echo"))
    assert reply.headers == {"x-node": "a, b", "x-cost": "1, 2", "x-proof-bin": "/wAB"}
