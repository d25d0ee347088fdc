"""Changes of mode, addresses beyond loopback, TLS, and the endpoint in a host's app."""

import json
import socket
import ssl

import httpx
import pytest
import trio
import trustme

from crank.access.keys import Keys
from crank.embedding.runtime import open_runtime
from crank.server.exposure import Exposure, server_context
from crank.server.gateway import serve_on
from crank.server.listening import Address, CannotListen
from tests.gateway import LEGACY, GatewayProcess, http_client
from tests.guarded import Caller, guarded, write_guarded
from tests.mcp.test_mounting import stock_hypercorn

NOWHERE = "http://127.0.0.1:1"
# Only what the gateway believes of itself: its socket is on loopback all the same.
BEYOND_LOOPBACK = Address("gw.example", "192.0.2.1")


async def test_a_change_of_mode_holds_at_once_and_is_audited(tmp_path):
    async with guarded(tmp_path, "open") as gateway:
        key, anonymous = await gateway.key(), gateway.caller(version=LEGACY)
        await anonymous.initialize()
        async with anonymous.stream() as events:
            await gateway.configure(access={"mode": "keys"})
            assert await anonymous.status() == 401
            assert await events.next() is None
        assert await gateway.caller(key).status() == 200
        await gateway.configure(access={"mode": "kyes"})
        assert await anonymous.status() == 401
        await gateway.configure()
        assert await anonymous.status() == 200
        entries = await gateway.audited("workspace")
        assert [(each.action, each.details["access"]) for each in entries[::-1]] == [
            ("workspace.reloaded", "keys"),
            ("workspace.rejected", "keys"),
            ("workspace.reloaded", "open"),
        ]


@pytest.mark.parametrize(("allow_anonymous", "status"), [(False, 401), (True, 200)])
async def test_a_reload_cannot_open_a_gateway_beyond_loopback(tmp_path, allow_anonymous, status):
    write_guarded(tmp_path, NOWHERE, access={"mode": "keys"})
    exposure = Exposure(allow_anonymous=allow_anonymous)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        async with (
            open_runtime(tmp_path, "memory") as runtime,
            serve_on(runtime, BEYOND_LOOPBACK, listening, exposure=exposure),
            http_client() as http,
        ):
            write_guarded(tmp_path, NOWHERE)
            await runtime.reload()
            assert await Caller(http, url, None).status() == status
            rejected = runtime.configuration.rejected
            assert ("--allow-anonymous" in str(rejected)) != allow_anonymous


async def test_the_command_serves_tls_with_json_logs(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    issued, cert, key = authority.issue_cert("127.0.0.1"), tmp_path / "cert", tmp_path / "key"
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    for faulty in ((cert, None), (None, key), (key, cert)):
        with pytest.raises(CannotListen, match="--tls-cert"):
            server_context(*faulty)
    write_guarded(tmp_path, NOWHERE)
    flags = ("--tls-cert", cert, "--tls-key", key, "--public-url", "https://gw.example/")
    with GatewayProcess(
        tmp_path, *flags, "--log-format", "json", "--log-level", "debug"
    ) as gateway:
        assert gateway.url.startswith("https://")
        assert "https://gw.example/mcp" in gateway.log
        async with httpx.AsyncClient(verify=trusting, trust_env=False, timeout=30) as http:
            with pytest.raises(httpx.TransportError):
                await http.get(gateway.url.replace("https", "http"))
            client = Caller(http, gateway.mcp_url, None, LEGACY)
            await client.initialize()
            response = await client.post(client.tool_call("crank_list"), {"host": "gw.example"})
            async with client.stream() as events:
                assert await trio.to_thread.run_sync(gateway.stop) == 0
                assert await events.next() is None
        lines = [json.loads(line) for line in gateway.log.splitlines() if line.startswith("{")]
    [call] = [line for line in lines if line["logger"] == "crank.calls"]
    assert (call["tool"], call["outcome"]) == ("crank_list", "ok")
    assert call["request_id"] == response.headers["x-request-id"]
    assert not [line for line in lines if line["level"] in ("warning", "error")]


async def test_a_hosts_app_honours_the_mode_and_holds_its_own_metadata(tmp_path, issuer):
    access = {"mode": "oauth", "oauth": {"issuer": issuer.url, "audience": "crank"}}
    write_guarded(tmp_path, NOWHERE, access=access)

    async def identify(headers, toolset):
        return "user:1"

    async with (
        open_runtime(tmp_path, "memory") as runtime,
        runtime.mcp_app(prefix="/tools", identify=identify) as app,
        stock_hypercorn(app) as url,
        http_client() as http,
    ):
        endpoint = f"{url}/tools/support"
        challenge = (await Caller(http, endpoint, None).knock()).headers["www-authenticate"]
        pointer = challenge.split('"')[1]
        assert pointer.startswith(endpoint)
        assert (await http.get(pointer)).json()["resource"] == endpoint
        _, key = await Keys(runtime.store).create("ann", actor="host")
        for credential in (key, issuer.token()):
            assert "jobs" in await Caller(http, endpoint, credential).call("crank_list")
        assert {record.caller for record in await runtime.store.usage.recent()} == {"user:1"}
