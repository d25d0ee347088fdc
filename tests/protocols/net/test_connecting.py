"""HTTP, WebSocket and gRPC say the same of a connection that cannot be made."""

import socket
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import trio
import trustme

from crank.protocols import grpc, rest, websocket
from crank.protocols.common.errors import UpstreamUnreachable
from crank.protocols.grpc.config import GrpcUpstream
from crank.protocols.rest.config import RestRequest, RestUpstream
from crank.protocols.websocket.config import WebSocketRequest, WebSocketUpstream
from fixtures.rest_http import serve
from fixtures.tls import server_context
from tests.adapters import open_adapter


async def untrusted(stream):
    context = server_context(trustme.CA())
    with suppress(trio.BrokenResourceError):
        await trio.SSLStream(stream, context, server_side=True).do_handshake()


async def cleartext(stream):
    await stream.receive_some()
    await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")


async def hang_up(stream):
    await stream.receive_some()


@asynccontextmanager
async def listening(handler):
    """Yield a port on loopback, which is closed if there is no handler."""
    if handler is None:
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            yield reserved.getsockname()[1]
        return
    async with serve(SimpleNamespace(handle=handler)) as server:
        yield server.port


async def failure(protocol, upstream, request):
    async def connect():
        async with (
            open_adapter(protocol, upstream) as (adapter, call),
            adapter.stream(call(request)),
        ):
            pass

    with pytest.raises(UpstreamUnreachable) as raised:
        await connect()
    return raised.value.message, raised.value.retryable


@pytest.mark.parametrize(
    ("handler", "reason", "retryable"),
    [
        (None, "connection refused", True),
        (hang_up, "closed during the handshake", True),
        (untrusted, "certificate is not trusted", False),
        (cleartext, "the handshake was refused", False),
    ],
)
async def test_the_protocols_agree(handler, reason, retryable):
    async with listening(handler) as port:
        at = f"://127.0.0.1:{port}"
        over_http = await failure(rest.PROTOCOL, RestUpstream(url=f"https{at}"), RestRequest())
        over_websocket = await failure(
            websocket.PROTOCOL, WebSocketUpstream(url=f"wss{at}"), WebSocketRequest()
        )
        # It connects in `prepare`, for reflection.
        over_grpc = await failure(grpc.PROTOCOL, GrpcUpstream(url=f"grpcs{at}"), None)
    assert over_http == over_websocket == over_grpc
    assert reason in over_http[0]
    assert over_http[1] == retryable
