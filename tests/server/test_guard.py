"""Host and Origin checks, on every route. Each request goes to loopback, whatever it claims."""

import pytest
import trio
from trio_websocket import ConnectionRejected, open_websocket_url

from tests.gateway import connect, http_client, serve, write_workspace


async def statuses(gateway, header, values):
    async with http_client() as http:
        return {
            value: (await http.get(f"{gateway.url}/healthz", headers={header: value})).status_code
            for value in values
        }


def allow(folder, workspace, **access):
    return write_workspace(folder, {**workspace, "access": access})


async def test_hosts(folder, workspace):
    allowed = ["Tools.example.com", "*.inner.example", "ported.example:8443"]
    expected = {
        "localhost:1": 200,
        "[::1]:8700": 200,
        "192.0.2.7": 200,
        "tools.example.com.:443": 200,
        "a.inner.example": 200,
        "ported.example:8443": 200,
        "ported.example:1": 403,
        "inner.example": 403,
        "localhost.other.example": 403,
        "other.example@localhost": 403,
        "localhost:port": 403,
    }
    async with serve(allow(folder, workspace, allowed_hosts=allowed)) as gateway:
        assert await statuses(gateway, "host", expected) == expected


async def test_origins(folder, workspace):
    allowed = ["https://App.example.com/", "http://localhost:3000"]
    async with serve(allow(folder, workspace, allowed_origins=allowed)) as gateway:
        expected = {
            gateway.url: 200,
            "https://app.example.com": 200,
            "https://app.example.com:443": 200,
            "http://localhost:3000": 200,
            "http://app.example.com": 403,
            "https://app.example.com:8443": 403,
            "http://127.0.0.1:1": 403,
            "null": 403,
            "": 403,
        }
        assert await statuses(gateway, "origin", expected) == expected


async def test_a_refusal_names_the_setting_and_an_edit_takes_effect(
    gateway, modern, folder, workspace
):
    foreign = {"host": "tools.example.com", "origin": "https://app.example.com"}
    for header, value in foreign.items():
        response = await modern.post(modern.tool_call("greet"), {header: value})
        assert response.status_code == 403
        assert f"access.allowed_{header}s" in response.json()["error"]["message"]
        assert "access-control-allow-origin" not in response.headers
    allow(folder, workspace, allowed_hosts=["*"], allowed_origins=["*"])
    await gateway.runtime.reload()
    assert (await modern.post(modern.tool_call("greet"), foreign)).status_code == 200


async def test_an_allowed_page_may_call_mcp_across_origins(folder, workspace):
    origin = "https://app.example.com"
    async with (
        serve(allow(folder, workspace, allowed_origins=[origin])) as gateway,
        connect(gateway.mcp_url) as client,
    ):
        asking = {"origin": origin, "access-control-request-headers": "mcp-method, mcp-name"}
        preflight = await client.http.options(client.url, headers=asking)
        response = await client.post(client.tool_call("greet"), {"origin": origin})
    assert preflight.status_code == 204
    assert preflight.headers["access-control-allow-headers"] == "mcp-method, mcp-name"
    assert response.headers["access-control-allow-origin"] == origin
    assert "Mcp-Session-Id" in response.headers["access-control-expose-headers"]


async def test_websockets_are_checked_too(gateway):
    async def status(origin):
        url = gateway.url.replace("http", "ws") + "/nowhere"
        with pytest.raises((ConnectionRejected, ExceptionGroup)) as caught, trio.fail_after(30):
            async with open_websocket_url(url, extra_headers=[("origin", origin)]):
                pass
        return getattr(caught.value, "exceptions", [caught.value])[0].status_code

    assert await status("https://other.example") == 403
    assert await status(gateway.url) == 404


async def test_a_probe_without_a_host_is_served(gateway):
    port = int(gateway.url.rpartition(":")[2])
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
