"""Addresses from a step, and proxies."""

import ssl
from base64 import b64encode
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from attrs import evolve

from crank.protocols.common.errors import PolicyDenied, UpstreamError, UpstreamMalformed
from crank.protocols.common.upstream import ApiKeyAuth, Tls
from crank.protocols.net.http.config import HttpAllow
from crank.protocols.websocket import PROTOCOL
from crank.protocols.websocket.config import WebSocketRequest, WebSocketUpstream
from fixtures import websocket
from fixtures.rest_proxy import serve_proxy
from fixtures.tls import server_context
from tests.adapters import open_adapter

LOOPBACK = HttpAllow(hosts=["127.0.0.1"])
CREDENTIALS = {
    "auth": ApiKeyAuth(name="key", value="sesame", location="query"),
    "headers": {"X-Team": "agents"},
}


@pytest.fixture
def home():
    with websocket.serve() as server:
        yield server


@pytest.fixture
def other():
    with websocket.serve() as server:
        yield server


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


async def echo(url, value, root=Path(), path="${steps.open.url}", send="hi", **settings):
    upstream = WebSocketUpstream(url=url, **settings)
    async with open_adapter(PROTOCOL, upstream, root=root, environ={"A": "b"}) as (adapter, make):
        call = make(WebSocketRequest(path=path, send=[send]))
        call = evolve(call, scope=call.scope.extended(steps={"open": {"url": value}}))
        return (await adapter.call(call)).value


@pytest.mark.parametrize("form", ["{ws}/echo/a?t=1", "{http}/echo/a?t=1", "/echo/a?t=1", "a?t=1"])
async def test_an_address_on_the_upstreams_origin_gets_its_credentials(home, form):
    address = form.format(ws=home.url, http=home.url.replace("ws", "http"))
    assert await echo(f"{home.url}/echo", address, **CREDENTIALS) == "hi"
    [peer] = home.peers
    assert (peer.path, peer.headers["x-team"]) == ("/echo/a?t=1&key=sesame", "agents")


async def test_another_origin_must_be_allowed_and_gets_no_credentials(home, other):
    address = f"{other.url}/echo?t=1&key=sesame"
    for form in (address, address.removeprefix("ws:")):
        with pytest.raises(PolicyDenied, match=r"allow\.hosts"):
            await echo(home.url, form, **CREDENTIALS)
    with pytest.raises(PolicyDenied, match="env"):
        await echo(home.url, address, send={"token": "${env.A}"}, allow=LOOPBACK)
    assert await echo(home.url, address, allow=LOOPBACK, **CREDENTIALS) == "hi"
    [peer] = other.peers
    assert (peer.path, "x-team" in peer.headers) == ("/echo?t=1", False)


async def test_another_origin_is_not_shown_the_client_certificate(home, authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("client.example.com")
    client.private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    context = server_context(authority)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    settings = {"tls": Tls(ca="ca.pem", cert="client.pem"), "allow": LOOPBACK}
    with websocket.serve(ssl=context) as secure:
        assert await echo(secure.url, "/echo", tmp_path, **settings) == "hi"
        with pytest.raises(UpstreamError):
            await echo(home.url, f"{secure.url}/echo", tmp_path, **settings)
    assert len(secure.peers) == 1


async def test_a_value_within_a_path_stays_one_segment(home, other):
    assert await echo(f"{home.url}/echo", other.url, path="${steps.open.url}/x") == "hi"
    assert home.peers[0].path.startswith("/echo/ws%3A%2F%2F127")
    with pytest.raises(UpstreamMalformed):
        await echo(home.url, "..", path="/echo/${steps.open.url}")


@pytest.mark.parametrize("address", [None, "ftp://127.0.0.1/", "ws://me@127.0.0.1/", "ws://[/"])
async def test_an_unusable_address_is_the_upstreams_fault(home, address):
    with pytest.raises(UpstreamMalformed):
        await echo(home.url, address)


@pytest.mark.parametrize("secure_proxy", [False, True])
@pytest.mark.parametrize("secure", [False, True])
async def test_a_proxy_carries_the_connection(authority, tmp_path, secure, secure_proxy):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context, tls = server_context(authority), Tls(ca="ca.pem")
    with websocket.serve(**({"ssl": context} if secure else {})) as server:
        async with serve_proxy(
            urlsplit(server.url).port,
            authorization=f"Basic {b64encode(b'me:p@ss').decode()}",
            ssl_context=context if secure_proxy else None,
        ) as proxy:
            signed_in = proxy.url.replace("//", "//me:p%40ss@")
            assert await echo(server.url, "/echo", tmp_path, tls=tls, proxy=signed_in) == "hi"
            with pytest.raises(UpstreamError, match=r"407.*`proxy`"):
                await echo(server.url, "/echo", tmp_path, tls=tls, proxy=proxy.url)
    [peer], asked = server.peers, proxy.requests[0]
    assert (asked.method, asked.target) == ("CONNECT", urlsplit(server.url).netloc)
    assert "proxy-authorization" not in peer.headers
