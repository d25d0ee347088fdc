"""Faults of hypercorn and Quart as they come, each of which the server must not have."""

import errno
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import h2.config
import h2.connection
import h2.events
import pytest
import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from quart import request, websocket
from trio.testing import open_stream_to_socket_listener
from trio_websocket import open_websocket_url

from crank.access.web import WebApp
from crank.bounds import Bounds, descriptor_limit
from crank.protocols.common.concurrency import open_background
from crank.server import connections
from crank.server.connections import serve_app
from crank.server.listening import resolve
from fixtures.waiting import eventually
from tests.gateway import PATIENCE, http_client

GET = b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n"
BAD_HANDSHAKE = (
    "GET /echo HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    "Sec-WebSocket-Protocol: é\r\n\r\n"
).encode()
ONE_CLIENT = 1.5 / descriptor_limit()


class Site:
    def __init__(self, **bounds):
        self.bounds = Bounds(**bounds)
        self.chunks_sent = 0
        self.flood_ended = False
        self.waiting = 0

    def app(self, nursery):
        web = WebApp(self.bounds, nursery)

        @web.get("/hello")
        async def hello():
            return "hello"

        @web.get("/who")
        async def who():
            return f"{request.remote_addr} {request.headers['X-Name']}"

        @web.get("/crash")
        async def crash():
            raise RuntimeError("a handler's fault")

        @web.get("/slow")
        async def slow():
            async def events():
                yield "first "
                await trio.sleep(3600)
                yield "last"

            return events()

        @web.get("/flood")
        async def flood():
            async def chunks():
                try:
                    while True:
                        self.chunks_sent += 1
                        yield b"x" * 1024 * 1024
                finally:
                    self.flood_ended = True

            return chunks()

        @web.post("/wait")
        async def wait():
            await request.get_data()
            self.waiting += 1
            try:
                await trio.sleep_forever()
            finally:
                self.waiting -= 1

        @web.websocket("/echo")
        async def echo():
            while True:
                await websocket.send(await websocket.receive())

        return web

    @asynccontextmanager
    async def serving(self):
        address = resolve("127.0.0.1")
        with address.listen(0) as listening:
            self.url, self.port = address.url(listening), listening.getsockname()[1]
            async with (
                open_background() as nursery,
                serve_app(self.app(nursery), listening, bounds=self.bounds),
            ):
                yield self

    async def send(self, data):
        stream = await trio.open_tcp_stream("127.0.0.1", self.port)
        await stream.send_all(data)
        return stream

    async def assert_serving(self):
        async with http_client() as http:
            assert (await http.get(f"{self.url}/hello")).text == "hello"

    async def stall(self):
        """Ask for a flood, and read none of it until the server can write no more."""
        stream = await self.send(GET % b"/flood")
        await eventually(lambda: self.chunks_sent)
        await trio.testing.wait_all_tasks_blocked(0.05)
        return stream


@pytest.fixture
async def site():
    async with Site().serving() as served:
        yield served


async def read_to_end(stream):
    data = b""
    with stream.socket, trio.fail_after(PATIENCE):
        try:
            async for chunk in stream:
                data += chunk
        except trio.BrokenResourceError:
            pass
    return data


def http2_client(path=None):
    client = h2.connection.H2Connection(h2.config.H2Configuration())
    client.initiate_connection()
    if path:
        headers = {":method": "GET", ":scheme": "http", ":authority": "localhost", ":path": path}
        client.send_headers(1, list(headers.items()), end_stream=True)
    return client


@pytest.mark.parametrize(
    "opening", [http2_client("/é").data_to_send(), BAD_HANDSHAKE], ids=["http2 path", "subprotocol"]
)
async def test_a_non_ascii_request_ends_only_its_connection(site, opening):
    await read_to_end(await site.send(opening))
    await site.assert_serving()


@asynccontextmanager
async def stock_hypercorn(**settings):
    """Yield a connection to hypercorn's public `serve`."""
    config = Config.from_mapping(bind="127.0.0.1:0", errorlog=None, **settings)
    async with open_background() as nursery:
        [url] = await nursery.start(partial(serve, Site().app(nursery), config))
        async with await trio.open_tcp_stream("127.0.0.1", int(url.rpartition(":")[2])) as stream:
            yield stream


async def test_stock_hypercorn_still_ends_at_a_malformed_request():
    """Why `crank.server.protocol` runs `TCPServer` itself."""

    async def send_it():
        async with stock_hypercorn() as stream:
            await stream.send_all(BAD_HANDSHAKE)
            await trio.sleep(PATIENCE)

    with pytest.raises(UnicodeDecodeError):
        await send_it()


async def test_stock_hypercorn_still_keeps_a_connection_that_its_client_has_closed():
    """Why `crank.server.protocol` replaces `idle_task`."""
    async with stock_hypercorn(keep_alive_timeout=3600) as stream:
        await stream.send_eof()
        with trio.move_on_after(0.3) as waiting:
            await stream.receive_some()
    assert waiting.cancelled_caught


async def test_a_handler_is_cancelled_when_its_client_leaves_and_no_other_is(site):
    wait = b"POST /wait HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"
    async with await site.send(wait):
        async with await site.send(wait):
            await eventually(lambda: site.waiting == 2)
        await eventually(lambda: site.waiting == 1)
        await read_to_end(await site.send(b"GET /crash HTTP/1.0\r\n\r\n"))
        assert site.waiting == 1


async def test_a_header_cannot_set_the_clients_address(site):
    async with http_client(headers={"remote-addr": "forged", "x-name": "ann"}) as http:
        assert (await http.get(f"{site.url}/who")).text == "127.0.0.1 ann"


async def test_a_malformed_host_and_a_wrong_kind_of_request_get_plain_answers(site):
    odd = b"GET /hello HTTP/1.0\r\nHost: \xff..\r\n\r\n"
    assert (await read_to_end(await site.send(odd))).endswith(b"hello")
    async with http_client(base_url=site.url) as http:
        assert (await http.get("/echo")).status_code == 404
        assert (await http.post("/hello")).status_code == 405


async def test_a_handlers_fault_is_a_500(site):
    async with http_client() as http:
        assert (await http.get(f"{site.url}/crash")).status_code == 500
    await site.assert_serving()


async def test_head_pipelining_http2_and_websockets_work(site):
    last = b"HEAD /hello HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    answers = await read_to_end(await site.send(GET % b"/hello" + last))
    assert (answers.count(b"HTTP/1.1 200"), answers.count(b"hello")) == (2, 1)

    client, events = http2_client("/hello"), []
    async with await site.send(client.data_to_send()) as stream:
        while not any(isinstance(event, h2.events.StreamEnded) for event in events):
            events += client.receive_data(await stream.receive_some())
    assert b"hello" in [event.data for event in events if isinstance(event, h2.events.DataReceived)]

    async with open_websocket_url(f"ws://127.0.0.1:{site.port}/echo") as echo:
        await echo.send_message("hello")
        assert await echo.get_message() == "hello"


@pytest.mark.parametrize(
    "opening",
    [b"", b"GET /hel", GET % b"/hello", http2_client().data_to_send()],
    ids=["silent", "slow headers", "after a response", "http2"],
)
async def test_an_idle_connection_is_closed(opening):
    async with Site(idle_connection=0.2).serving() as site:
        answer = await read_to_end(await site.send(opening))
    assert answer.endswith(b"hello") == (opening == GET % b"/hello")


async def test_an_app_that_only_writes_lets_other_tasks_run():
    turns, seen = 0, []

    async def take_turns():
        nonlocal turns
        while True:
            turns += 1
            await trio.lowlevel.checkpoint()

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        for _ in range(20):
            await send({"type": "http.response.body", "body": b"x", "more_body": True})
            seen.append(turns)
        await send({"type": "http.response.body"})

    address = resolve("127.0.0.1")
    with address.listen(0) as listening:
        async with (
            serve_app(app, listening),
            http_client() as http,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(take_turns)
            assert (await http.get(f"{address.url(listening)}/mcp")).text == "x" * 20
            nursery.cancel_scope.cancel()
    assert seen[-1] - seen[0] >= 10


async def test_a_stream_may_be_quiet_for_an_hour(mock_clock):
    async with Site().serving() as site, await site.send(GET % b"/slow") as stream:
        data = b""
        while b"first" not in data:
            data += await stream.receive_some()
        await trio.testing.wait_all_tasks_blocked()
        for _ in range(2):
            mock_clock.jump(1800)
            await trio.testing.wait_all_tasks_blocked()
        assert b"last" in await stream.receive_some()
        mock_clock.rate = 1


async def test_a_client_that_stops_reading_does_not_hold_up_shutdown():
    with trio.fail_after(PATIENCE):
        async with Site(flush_timeout=0.05).serving() as site:
            stream = await site.stall()
    await stream.aclose()
    assert site.flood_ended


async def test_a_client_that_stops_reading_is_dropped():
    async with Site(stalled_client=0.2).serving() as site, await site.stall():
        await eventually(lambda: site.flood_ended)


async def test_past_the_limit_connections_get_503_and_one_warning(caplog):
    async with Site(client_descriptors=ONE_CLIENT).serving() as site, await site.send(b"") as first:
        for _ in range(3):
            assert (await read_to_end(await site.send(b""))).startswith(b"HTTP/1.1 503")
        await first.send_all(GET % b"/hello")
        assert (await first.receive_some()).startswith(b"HTTP/1.1 200")
    assert caplog.text.count("Refusing connections") == 1


async def test_a_connection_that_its_client_closes_is_freed_at_once():
    async with Site(client_descriptors=ONE_CLIENT, idle_connection=3600).serving() as site:
        for _ in range(2):
            stream = await site.send(GET % b"/hello")
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
            await stream.send_eof()
            await read_to_end(stream)
            await trio.testing.wait_all_tasks_blocked()


async def test_running_out_of_descriptors_warns_once_and_passes(monkeypatch, caplog):
    accept, failures = trio.SocketListener.accept, [errno.EMFILE] * 3

    async def starved(listener):
        if failures:
            raise OSError(failures.pop(), "Too many open files")
        return await accept(listener)

    monkeypatch.setattr(trio.SocketListener, "accept", starved)
    async with Site().serving() as site:
        await site.assert_serving()
    assert caplog.text.count("Too many open files") == 1


async def test_a_burst_of_connections_is_accepted_in_one_turn():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener, AsyncExitStack() as stack:
        for _ in range(5):
            await stack.enter_async_context(await open_stream_to_socket_listener(listener))
        accepted = await connections.accept_waiting(listener)
        for stream in accepted:
            await stream.aclose()
    assert len(accepted) == 5
