from base64 import b64encode

import pytest
import trustme

from crank.protocols.common.errors import ConfigError, UpstreamError, UpstreamUnreachable
from crank.protocols.common.upstream import Tls
from crank.protocols.net.http.config import HttpAllow
from fixtures.rest import serve_rest
from fixtures.rest_proxy import serve_proxy
from fixtures.tls import server_context
from tests.rest import connect, drain, open_rig

MUTUAL = Tls(ca="ca.pem", cert="client.pem", key="client.key")


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def root(authority, tmp_path_factory):
    root = tmp_path_factory.mktemp("tls")
    client = authority.issue_cert("client.example.com")
    authority.cert_pem.write_to_path(root / "ca.pem")
    client.cert_chain_pems[0].write_to_path(root / "client.pem")
    client.private_key_pem.write_to_path(root / "client.key")
    return root


@pytest.mark.parametrize("tls", [Tls(ca="ca.pem"), Tls(verify=False), MUTUAL])
async def test_calls_and_streams_over_tls(authority, root, tls):
    context = server_context(authority, mutual=tls is MUTUAL)
    async with (
        serve_rest(ssl_context=context) as server,
        connect(server, root=root, tls=tls) as rig,
    ):
        for _ in range(2):
            assert (await rig.call("/orders/1"))["id"] == "1"
        assert server.connections == 1
        async with rig.stream("/lines?count=2&interval=0") as stream:
            assert await drain(stream) == ([{"n": 1}, {"n": 2}], 0)


@pytest.mark.parametrize(
    ("host", "tls", "cause"),
    [("127.0.0.1", Tls(), "issuer"), ("other.example.com", Tls(ca="ca.pem"), "mismatch")],
)
async def test_an_untrusted_server_is_refused(authority, root, host, tls, cause):
    context = server_context(authority, host)
    async with (
        serve_rest(ssl_context=context) as server,
        connect(server, root=root, tls=tls) as rig,
    ):
        with pytest.raises(UpstreamUnreachable, match=cause) as raised:
            await rig.call()
    assert not raised.value.retryable


async def test_connections_share_one_ssl_context(authority, root, tmp_path):
    (tmp_path / "ca.pem").write_bytes((root / "ca.pem").read_bytes())
    async with (
        serve_rest(ssl_context=server_context(authority)) as server,
        connect(server, root=tmp_path, tls=Tls(ca="ca.pem")) as rig,
    ):
        (tmp_path / "ca.pem").unlink()  # a second context could not be built
        for _ in range(2):
            async with rig.stream("/lines?count=1") as stream:
                assert await drain(stream) == ([{"n": 1}], 0)


async def test_another_origin_is_not_shown_the_client_certificate(authority, root):
    settings = {"root": root, "tls": MUTUAL, "allow": HttpAllow(hosts=["127.0.0.1"])}
    context = server_context(authority, mutual=True)
    async with serve_rest(ssl_context=context) as other, open_rig(**settings) as rig:
        with pytest.raises(UpstreamUnreachable):
            await rig.call("/redirect", query={"to": f"{other.url}/echo"})
    assert (other.connections, other.requests) == (1, [])


@pytest.mark.parametrize(
    ("tls", "key"),
    [
        (Tls(ca="missing.pem"), "ca"),
        (Tls(ca="client.key"), "ca"),
        (Tls(cert="client.pem"), "cert"),
        (Tls(key="client.key"), "key"),
    ],
)
async def test_bad_files_are_found_before_any_call(root, tls, key):
    with pytest.raises(ConfigError) as raised:
        async with open_rig(root=root, tls=tls):
            pass
    assert raised.value.path == ("tls", key)


async def test_files_saved_on_windows_work(authority, root, tmp_path):
    for name in ("ca.pem", "client.pem", "client.key"):
        saved = b"\xef\xbb\xbf" + (root / name).read_bytes().replace(b"\n", b"\r\n")
        (tmp_path / name).write_bytes(saved)
    async with (
        serve_rest(ssl_context=server_context(authority, mutual=True)) as server,
        connect(server, root=tmp_path, tls=MUTUAL) as rig,
    ):
        assert (await rig.call("/orders/1"))["id"] == "1"


@pytest.mark.parametrize("secure_proxy", [False, True])
@pytest.mark.parametrize("secure", [False, True])
async def test_a_proxy_carries_requests(authority, root, secure, secure_proxy):
    context = server_context(authority)
    authorization = f"Basic {b64encode(b'me:p@ss').decode()}"
    async with (
        serve_rest(ssl_context=context if secure else None) as server,
        serve_proxy(
            server.port, authorization=authorization, ssl_context=context if secure_proxy else None
        ) as proxy,
    ):
        settings = {"root": root, "tls": Tls(ca="ca.pem")}
        async with connect(
            server, proxy=proxy.url.replace("//", "//me:p%40ss@"), **settings
        ) as rig:
            assert "proxy-authorization" not in (await rig.sent()).headers
            async with rig.stream("/lines?count=1") as stream:
                assert await drain(stream) == ([{"n": 1}], 0)
        assert [each.method for each in proxy.requests] == ["CONNECT" if secure else "GET"] * 2
        async with connect(server, proxy=proxy.url, **settings) as rig:
            with pytest.raises(UpstreamError, match=r"407.*`proxy`"):
                await rig.call()
