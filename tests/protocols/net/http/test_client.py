import gc
import random
import socket
import warnings

import pytest
import trio

from crank.protocols.common.bounds import AdapterBounds
from crank.protocols.common.errors import (
    ConfigError,
    PolicyDenied,
    UpstreamError,
    UpstreamMalformed,
    UpstreamUnreachable,
)
from crank.protocols.common.upstream import ApiKeyAuth, BearerAuth
from crank.protocols.net.http.config import HttpAllow
from crank.protocols.net.http.urls import AllowedHosts, split_url
from fixtures.rest import serve_rest
from tests.rest import drain, open_rig

LOOPBACK = HttpAllow(hosts=["127.0.0.1"])


@pytest.fixture
async def rig():
    async with open_rig(auth=BearerAuth(token="ours")) as rig:
        yield rig


async def test_a_connection_is_reused_without_cookies_and_closed_at_the_end(rig):
    rig.server.answer("login", 200, {}, {"set-cookie": "session=1"})
    await rig.call("/login")
    assert "cookie" not in (await rig.sent()).headers
    assert rig.server.connections == 1
    await rig.adapter.aclose()
    await rig.server.until(lambda: rig.server.open_connections == 0)


async def test_a_connection_that_the_server_closed_is_not_used(rig):
    await rig.call()
    rig.server.drop_connections()
    await trio.testing.wait_all_tasks_blocked(0.02)
    assert (await rig.sent(method="POST")).method == "POST"


async def test_a_connection_that_has_long_been_idle_is_not_used(rig, mock_clock):
    await rig.call()
    mock_clock.jump(4.5)
    await rig.call()
    assert rig.server.connections == 2


@pytest.mark.parametrize(("method", "sends"), [("GET", 2), ("POST", 1), ("DELETE", 1)])
async def test_only_a_read_is_sent_again_when_a_reused_connection_breaks(rig, method, sends):
    await rig.call()
    with pytest.raises(UpstreamUnreachable, match="may have acted"):
        await rig.call("/hang-up", method=method)
    assert len(rig.server.requests_to("/hang-up")) == sends


def text_reply(text, head=b"HTTP/1.1 200 OK\r\n"):
    return head + b"content-type: text/plain\r\ncontent-length: %d\r\n\r\n%b" % (len(text), text)


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + text_reply(b"ab"), 1),
        (
            b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ntransfer-encoding: chunked\r\n\r\n"
            b"1\r\na\r\n1\r\nb\r\n0\r\ntrailer: 1\r\n\r\n",
            1,
        ),
        (text_reply(b"ab", b"HTTP/1.1 200 OK\r\nconnection: close\r\n"), 2),
        (text_reply(b"ab", b"HTTP/1.0 200 OK\r\n"), 2),
        (text_reply(b"ab") + text_reply(b"for the next caller"), 2),
        (text_reply(b"ab") + b"H", 2),
    ],
    ids=["hints", "trailers", "close", "1.0", "surplus", "one byte more"],
)
async def test_a_connection_is_reused_only_after_a_reply_that_allows_it(rig, reply, connections):
    rig.server.routes["scripted"] = lambda exchange: exchange.send(reply)
    assert [await rig.call("/scripted") for _ in range(2)] == ["ab", "ab"]
    assert rig.server.connections == connections


async def test_events_that_arrive_with_the_head_are_kept(rig):
    reply = b"HTTP/1.1 200 OK\r\ncontent-type: application/jsonl\r\n\r\n1\n2\n"
    rig.server.routes["scripted"] = lambda exchange: exchange.raw(reply)
    async with rig.stream("/scripted") as stream:
        assert await drain(stream) == ([1, 2], 0)


async def test_a_switch_of_protocols_is_refused(rig):
    rig.server.routes["scripted"] = lambda exchange: exchange.send(b"HTTP/1.1 101 Go\r\n\r\n")
    with pytest.raises(UpstreamError, match="101 Switching Protocols"):
        await rig.call("/scripted", headers={"Upgrade": "other"})


async def test_cancelled_calls_leave_nothing_behind(rig):
    chance = random.Random(1)

    async def cancel_after(steps, scope):
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    async def worker(name):
        for n in range(40):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_after, chance.randrange(25), nursery.cancel_scope)
                assert (await rig.call(f"/orders/{name}-{n}"))["id"] == f"{name}-{n}"

    async with trio.open_nursery() as nursery:
        for name in range(8):
            nursery.start_soon(worker, name)
    assert (await rig.call("/orders/last"))["id"] == "last"
    await rig.adapter.aclose()
    await rig.server.until(lambda: rig.server.open_connections == 0)


async def test_an_abandoned_reply_leaves_no_generator_to_the_collector(rig):
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(UpstreamMalformed):
            await rig.call("/lying/gzip")
        gc.collect()
    assert caught == []


async def test_a_closed_port_is_named_without_the_query():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{reserved.getsockname()[1]}"
        async with open_rig(url=f"http://{where}/?key=hidden") as rig:
            with pytest.raises(UpstreamUnreachable, match=f"{where}: connection refused") as raised:
                await rig.call()
    assert raised.value.retryable
    assert "hidden" not in raised.value.message


@pytest.mark.parametrize(
    ("status", "method", "body"),
    [
        (301, "GET", b""),
        (302, "GET", b""),
        (303, "GET", b""),
        (307, "POST", b"1"),
        (308, "POST", b"1"),
    ],
)
async def test_redirects_within_the_origin(rig, status, method, body):
    sent = await rig.sent(f"/redirect?status={status}&to=echo", method="POST", body=1)
    assert (sent.method, sent.path, sent.body) == (method, "/echo", body)
    assert sent.headers["authorization"] == "Bearer ours"


async def test_redirects_that_are_not_followed(rig):
    async with serve_rest() as other:
        with pytest.raises(PolicyDenied) as raised:
            await rig.call("/redirect", query={"to": f"{other.url}/echo?sig=1"})
        assert (raised.value.details, other.connections) == ({"origin": other.url}, 0)
        for address in (other.url.replace("http", "ftp"), other.url.replace("//", "//a@"), "//["):
            with pytest.raises(UpstreamMalformed, match="cannot be used"):
                await rig.call("/redirect", query={"to": address})


async def test_the_bound_on_redirects_is_passed_in():
    async with open_rig(bounds=AdapterBounds(redirects=2)) as rig:
        rig.server.answer("loop", 302, b"", {"location": "/loop"})
        with pytest.raises(UpstreamError, match="redirected more than 2"):
            await rig.call("/loop")
        assert len(rig.server.requests) == 3


async def test_a_path_is_sent_as_it_is_written(rig):
    """An `httpx.URL` would drop the dot segments."""
    assert (await rig.sent("/echo/a/../b/./c")).path == "/echo/a/../b/./c"


async def test_an_address_that_httpx_refuses_is_an_upstream_error():
    async with open_rig(url="http://127.0.0.256") as rig:
        with pytest.raises(UpstreamUnreachable, match="no valid address"):
            await rig.call()


async def test_a_call_has_no_read_timeout(rig, mock_clock):
    async def slow(exchange):
        await trio.sleep(600)
        await exchange.send(text_reply(b"late"))

    rig.server.routes["slow"] = slow
    mock_clock.autojump_threshold = 0.05
    assert await rig.call("/slow") == "late"


async def test_credentials_do_not_follow_a_redirect_away_or_back():
    auth = ApiKeyAuth(name="key", value="ours", location="query")
    async with (
        serve_rest() as other,
        open_rig(auth=auth, headers={"X-Team": "ours"}, allow=LOOPBACK) as rig,
    ):
        other.answer("back", 302, b"", {"location": f"{rig.server.url}/echo"})
        returned = await rig.sent("/redirect", query={"to": f"{other.url}/back?key=ours"})
        assert returned.path == "/echo"
        assert "ours" not in str([returned, *other.requests])
        with pytest.raises(PolicyDenied, match="body"):
            await rig.call("/redirect?status=307", method="PUT", body=1, query={"to": other.url})


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"url": "example.com"}, ("url",)),
        ({"url": "https://user:hidden@example.com"}, ("url",)),
        ({"url": "https://example.com:hidden"}, ("url",)),
        ({"url": "https://"}, ("url",)),
        ({"proxy": "socks5://user:hidden@example.com"}, ("proxy",)),
        ({"headers": {"a b": "c"}}, ("headers", "a b")),
        ({"allow": HttpAllow(hosts=["https://example.com/"])}, ("allow", "hosts", 0)),
    ],
)
async def test_bad_settings_are_located(settings, path):
    with pytest.raises(ConfigError) as raised:
        async with open_rig(**settings):
            pass
    assert raised.value.path == path
    assert "hidden" not in raised.value.message


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://FILES.example.com:8443/a", True),
        ("https://a.b.cdn.example.com", True),
        ("https://cdn.example.com", False),
        ("https://notcdn.example.com", False),
        ("https://files.example.com.example.org", False),
        ("http://[::1]:81", True),
        ("http://[::1]:82", False),
    ],
)
def test_host_patterns(url, allowed):
    hosts = AllowedHosts(["Files.example.com", "*.cdn.example.com", "[::1]:81"])
    assert (split_url(url)[0] in hosts) == allowed
