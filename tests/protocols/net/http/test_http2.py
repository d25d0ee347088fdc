"""HTTP/2 upstreams, against hypercorn and Node's http2."""

import json
import ssl
import subprocess
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import trio
import trustme
from hypercorn.config import Config
from hypercorn.trio import serve

from crank.protocols.common.errors import UpstreamMalformed, UpstreamUnreachable
from crank.protocols.common.upstream import OAuth2Auth, Tls
from crank.protocols.net.http.config import HttpAllow
from fixtures import rest_http
from fixtures.rest import serve_rest
from fixtures.rest_proxy import serve_proxy
from fixtures.soap import NODE, NODE_FOLDER
from tests.rest import connect, drain


async def app(scope, receive, send):
    """Say how the request came, on one line of JSON. `/away?URL` redirects."""
    while scope["type"] == "lifespan":
        await send({"type": f"{(await receive())['type']}.complete"})
    while (await receive()).get("more_body"):
        pass
    status, headers = 200, {b"content-type": b"application/json"}
    if scope["path"] == "/away":
        status, headers = 302, {b"location": scope["query_string"]}
    elif scope["path"] == "/lines":
        headers = {b"content-type": b"application/jsonl"}
    seen = {"version": scope["http_version"], "port": scope["client"][1]}
    await send({"type": "http.response.start", "status": status, "headers": [*headers.items()]})
    await send({"type": "http.response.body", "body": json.dumps(seen).encode()})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(root / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(root / "own.pem")
    return root


@asynccontextmanager
async def hypercorn(root=None, **settings):
    if root:
        settings |= {"certfile": str(root / "own.pem"), "keyfile": str(root / "own.pem")}
    config = Config.from_mapping(bind="127.0.0.1:0", errorlog=None, **settings)
    async with trio.open_nursery() as nursery:
        [url] = await nursery.start(partial(serve, app, config))
        yield SimpleNamespace(url=url, port=int(url.rpartition(":")[2]))
        nursery.cancel_scope.cancel()


@pytest.fixture
async def node():
    if not NODE.exists():
        pytest.skip("Node is not installed: run `make node`")
    command = [NODE, NODE_FOLDER / "http2-server.js"]
    process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE)
    try:
        server = SimpleNamespace(url=f"http://127.0.0.1:{int(await process.stdout.receive_some())}")
        async with connect(server, http2=True) as rig:
            yield rig
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.stdout.aclose()
            await process.wait()


async def until_open(node, count):
    with trio.fail_after(20):
        while (await node.call("/counts"))["open"] != count:  # noqa: ASYNC110
            await trio.sleep(0.01)


@pytest.mark.parametrize(("http2", "version"), [(True, "2"), (False, "1.1")])
@pytest.mark.parametrize("secure", [False, True])
async def test_the_setting_chooses_the_version(root, secure, http2, version):
    async with (
        hypercorn(root if secure else None) as server,
        connect(server, root=root, tls=Tls(ca="ca.pem"), http2=http2) as rig,
    ):
        first = await rig.call()
        assert first["version"] == version
        assert await rig.call(method="POST", body=1) == first  # on the same connection
        async with rig.stream("/lines") as stream:
            [line], _ = await drain(stream)
        assert line["version"] == version


async def test_a_server_that_does_not_offer_it_over_tls_gets_http1(root):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(root / "own.pem")
    async with (
        serve_rest(ssl_context=context) as server,
        connect(server, root=root, tls=Tls(ca="ca.pem"), http2=True) as rig,
    ):
        assert (await rig.call("/orders/1"))["id"] == "1"


async def test_a_cleartext_server_without_it_is_an_error_that_names_the_setting():
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    async with (
        rest_http.serve(SimpleNamespace(handle=refuse)) as server,
        connect(server, http2=True) as rig,
    ):
        with pytest.raises(UpstreamMalformed, match=r"HTTP/2.*`http2`"):
            await rig.call()


async def test_other_cleartext_hosts_get_http1():
    async with hypercorn() as server, serve_rest() as other:
        other.answer("token", 200, {"access_token": "granted"})
        auth = OAuth2Auth(token_url=f"{other.url}/token", client_id="a", client_secret="secret")
        allow = HttpAllow(hosts=["127.0.0.1"])
        async with connect(server, http2=True, auth=auth, allow=allow) as rig:
            assert (await rig.call(f"/away?{other.url}/orders/1"))["id"] == "1"


@pytest.mark.parametrize("secure", [False, True])
async def test_it_passes_a_proxy_in_a_tunnel(root, secure):
    async with (
        hypercorn(root if secure else None) as server,
        serve_proxy(server.port) as proxy,
        connect(server, root=root, tls=Tls(ca="ca.pem"), http2=True, proxy=proxy.url) as rig,
    ):
        assert (await rig.call())["version"] == "2"
        assert [each.method for each in proxy.requests] == ["CONNECT"]


async def test_a_body_larger_than_the_flow_control_window(node):
    assert await node.call("/size", method="POST", body="x" * 999_998) == 1_000_000


async def test_a_graceful_goaway_lets_the_request_finish_and_retires_the_connection(node):
    assert await node.call("/goaway", method="POST") == "finished"
    assert (await node.call("/counts"))["sessions"] == 2


@pytest.mark.parametrize("path", ["/too-late", "/refuse"])
async def test_a_request_that_the_server_never_began_is_sent_again(node, path):
    await node.call("/counts")
    assert await node.call(path, method="POST") == 1


@pytest.mark.parametrize("body", ["", "x" * 1_000_000], ids=["small", "still being sent"])
async def test_a_request_that_was_reset_is_not_sent_again(node, body):
    await node.call("/counts")
    with pytest.raises(UpstreamUnreachable, match="may have acted"):
        await node.call("/reset", method="POST", body=body)
    assert (await node.call("/counts"))["acted"] == 1


@pytest.mark.parametrize("path", ["/cut", "/short"])
async def test_half_a_reply_is_never_a_success(node, path):
    with pytest.raises(UpstreamUnreachable):
        await node.call(path)


async def test_cancelling_one_stream_ends_it_upstream_and_leaves_the_others(node):
    async with node.stream("/flood") as other:
        with trio.CancelScope() as scope:
            async with node.stream("/quiet") as stream:
                await until_open(node, 2)
                scope.cancel()
                await stream.receive()
        await until_open(node, 1)
        assert (await other.receive()).items
    await until_open(node, 0)


async def test_a_read_after_a_cancelled_one_is_not_a_clean_end(node):
    async with node.stream("/quiet") as stream:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stream.receive)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        with pytest.raises(UpstreamUnreachable, match="complete"):
            await stream.receive()


async def test_a_stalled_stream_holds_back_only_itself(node):
    async with node.stream("/flood"), node.stream("/flood") as read:
        count = 0
        while count < 2500:  # more than one flow-control window
            count += len((await read.receive()).items)
        assert (await node.call("/counts"))["flooded"] < count * 10_000 + 40_000_000
