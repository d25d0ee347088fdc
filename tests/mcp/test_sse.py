"""The HTTP+SSE transport, and the revision that it came with."""

from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import httpx2
import mcp
import trio
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.sse import sse_client

from crank.bounds import Bounds
from crank.server.exposure import Exposure
from fixtures.issuer import serve_issuer
from fixtures.waiting import eventually
from tests.gateway import (
    LEGACY,
    Events,
    GatewayProcess,
    RawClient,
    connect,
    http_client,
    payload_of,
    serve,
    write_workspace,
)
from tests.guarded import bearer, guarded
from tests.mcp.sample import bounded
from tests.mcp.test_official_clients import PythonClient, typescript_client, use_every_mode

OLDEST = "2024-11-05"
HELLO = {"result": "Hello, world!"}


class SseClient(RawClient):
    """Posts to the URL that its stream named, and reads the answers from that stream."""

    events = credential = None

    def headers(self, message=None, headers=None):
        return {**bearer(self.credential), **(headers or {})}

    async def exchange(self, message, headers=None):
        response = await self.post(message, headers)
        assert (response.status_code, response.content) == (202, b"")
        return await self.events.next()

    async def call(self, name, arguments=None):
        return payload_of((await self.exchange(self.tool_call(name, arguments)))["result"])

    async def status(self, headers=None):
        return (await self.post(self.message("ping"), headers)).status_code


@asynccontextmanager
async def open_stream(url, credential=None):
    async with http_client() as http, http.stream("GET", url, headers=bearer(credential)) as opened:
        events = Events(opened)
        try:
            client = SseClient(http, opened.url.join(await events.next_event()), OLDEST)
            client.events, client.credential = events, credential
            yield client
        finally:
            await events.lines.aclose()


def new_http(**options):
    return httpx2.AsyncClient(trust_env=False, **options)


async def test_the_python_client(gateway, upstream, key):
    async with AsyncExitStack() as stack:
        transport = partial(sse_client, timeout=30, httpx_client_factory=new_http)
        client = PythonClient(f"{gateway.url}/sse", "legacy", stack, transport)
        await use_every_mode(client, LEGACY, upstream, key)


async def test_the_typescript_client(gateway, upstream, key):
    async with typescript_client(f"{gateway.url}/sse", "sse") as client:
        await use_every_mode(client, LEGACY, upstream, key)


async def test_the_oldest_revision_gets_only_what_its_schema_has(gateway):
    async with connect(gateway.mcp_url, OLDEST) as client:
        assert (await client.initialize()).json()["result"]["protocolVersion"] == OLDEST
        tools = (await client.ask("tools/list"))["result"]["tools"]
        audio = (await client.ask("tools/call", {"name": "audio"}))["result"]
        async with client.stream(client.tool_call("watch", meta={"progressToken": 1})) as events:
            progress = await events.next()
    assert {tuple(tool) for tool in tools} == {("name", "description", "inputSchema")}
    assert list(audio) == ["content"]
    assert audio["content"][1]["resource"]["mimeType"] == "audio/wav"
    assert {"progress"} <= set(progress["params"]) <= {"progressToken", "progress", "total"}


async def test_a_toolset_has_a_stream_of_its_own(gateway, folder, workspace):
    async with open_stream(f"{gateway.url}/sse/polite") as client:
        assert client.url.path == "/sse/polite"
        hello = await client.exchange(client.message("initialize", {"protocolVersion": OLDEST}))
        assert hello["result"]["protocolVersion"] == OLDEST
        assert hello["result"]["instructions"] == "Be polite."
        assert await client.call("greet") == HELLO
        assert (await client.exchange(client.tool_call("image")))["error"]["code"] == -32602
        workspace["toolsets"]["polite"]["tools"].append("image")
        write_workspace(folder, workspace)
        await gateway.runtime.reload()
        assert (await client.events.next())["method"] == "notifications/tools/list_changed"
        client.url = client.url.copy_with(path="/sse")
        assert await client.status() == 404


async def test_a_client_that_reopens_its_stream_keeps_its_revision(gateway):
    async with open_stream(f"{gateway.url}/sse") as client:
        answer = await client.exchange(client.tool_call("greet"), {"mcp-protocol-version": LEGACY})
    assert answer["result"]["structuredContent"] == HELLO


async def test_bad_requests_are_told_what_to_do(gateway):
    url = f"{gateway.url}/sse"
    async with open_stream(url) as client:
        http, ping = client.http, client.message("ping")
        for status, advice, response in [
            (405, "Streamable HTTP is at /mcp", await http.post(url, json=ping)),
            (405, "send GET", await http.delete(client.url)),
            (404, "Open the event stream", await http.post(f"{url}?session_id=%ff.x", json=ping)),
            (404, "no toolset", await http.get(f"{url}/rude")),
            (406, "event-stream", await http.get(url, headers={"accept": "text/html"})),
            (400, "not UTF-8 JSON", await http.post(client.url, content=b"{")),
            (400, "must be an object", await http.post(client.url, json=7)),
            (413, "4 MiB", await http.post(client.url, content=bytes(2**22 + 1))),
            (415, "Content-Type", await http.post(client.url, data={"a": "b"})),
            (403, "origin", await http.get(url, headers={"origin": "https://evil.example"})),
            (403, "host", await http.post(client.url, json=ping, headers={"host": "evil.example"})),
        ]:
            assert response.status_code == status
            assert advice in response.json()["error"]["message"]
        assert await client.call("greet") == HELLO


@bounded(stdio_unanswered=2, mcp_sessions=1)
async def test_requests_and_streams_are_bounded_and_end_with_their_stream(gateway, upstream, key):
    async with open_stream(f"{gateway.url}/sse") as client:
        assert (await client.http.get(f"{gateway.url}/sse")).status_code == 503
        first, second = (client.tool_call("hold", {"key": key + end}) for end in "12")
        for message in (first, second):
            await client.post(message)
        await eventually(lambda: upstream.open[key + "1"] and upstream.open[key + "2"])
        assert await client.status() == 429
        await client.notify("notifications/cancelled", {"requestId": first["id"]})
        await eventually(lambda: upstream.left[key + "1"])
        assert await client.call("greet") == HELLO
    await eventually(lambda: upstream.left[key + "2"])
    await eventually(lambda: gateway.runtime.memory.held == 0)
    async with http_client() as client.http:
        assert await client.status() == 404


async def test_a_shutdown_answers_what_is_in_flight_and_ends_the_stream(folder, upstream, key):
    heard = []

    async def listen(url):
        async with open_stream(url) as client:
            await client.post(client.tool_call("hold", {"key": key}))
            heard.extend([await client.events.next(), await client.events.next()])

    async with (
        trio.open_nursery() as nursery,
        serve(folder, bounds=Bounds(call_grace=0.05, flush_timeout=30)) as gateway,
    ):
        url = f"{gateway.url}/sse"
        nursery.start_soon(listen, url)  # it outlives the gateway
        await eventually(lambda: upstream.open[key])
    assert payload_of(heard[0]["result"])["error"]["code"] == "interrupted"
    assert heard[1] is None


async def test_a_session_is_its_callers_alone_while_the_key_lasts(tmp_path):
    async with guarded(tmp_path) as gateway:
        ann, bob = await gateway.key("ann", "support"), await gateway.key("bob")
        url = f"{gateway.url}/sse"
        assert (await gateway.http.get(url)).status_code == 401
        assert "Connect to: /sse/support" in (await gateway.http.get(url, headers=bearer(ann))).text
        async with open_stream(f"{url}/support", ann) as client:
            assert await client.status(bearer(bob)) == 404
            assert await client.status({"authorization": "none"}) == 401
            assert "result" in await client.call("echo")
            await gateway.keys.revoke("ann", actor="test")
            assert await client.events.next() is None
        assert [each.caller for each in await gateway.runtime.store.usage.recent()] == ["key:ann"]


async def test_the_stream_and_each_post_count_against_the_rate(tmp_path):
    async with (
        guarded(tmp_path, "open", limits={"requests_per_minute": 2}) as gateway,
        open_stream(f"{gateway.url}/sse") as client,
    ):
        assert [await client.status(), await client.status()] == [202, 429]


async def test_the_posts_go_below_a_public_urls_path(tmp_path):
    exposure = Exposure(public_url="https://tools.example.com/crank")
    async with (
        guarded(tmp_path, "open", exposure=exposure) as gateway,
        open_stream(f"{gateway.url}/sse") as client,
    ):
        assert client.url.path == "/crank/sse"


async def test_the_official_client_gets_a_token_for_the_url_that_it_opens(tmp_path):
    async with serve_issuer() as issuer, guarded(tmp_path) as gateway:
        oauth = {"issuer": issuer.url, "audience": f"{gateway.url}/mcp"}
        await gateway.configure(access={"mode": "oauth", "oauth": oauth})
        for path in ("/sse", "/sse/support"):
            url = gateway.url + path
            challenge = (await gateway.http.get(url)).headers["www-authenticate"]
            assert (await gateway.http.get(challenge.split('"')[1])).json()["resource"] == url
            auth = ClientCredentialsAuth(
                url,
                issuer=issuer.url,
                client_id="agent",
                client_secret="secret",
                scopes=[],
                http_client_factory=new_http,
            )
            stream = sse_client(url, timeout=30, auth=auth, httpx_client_factory=new_http)
            async with mcp.Client(stream, mode="legacy") as client:
                assert not (await client.call_tool("echo")).is_error
        narrow = bearer(issuer.token(aud=f"{gateway.url}/sse/support"))
        assert (await gateway.http.get(f"{gateway.url}/sse", headers=narrow)).status_code == 401


async def test_another_process_relays_a_post_and_the_store_cannot_read_it(tmp_path, monkeypatch):
    store, stored = f"sqlite:///{tmp_path}/crank.db", []
    (tmp_path / "b").mkdir()
    async with (
        guarded(tmp_path, store=store) as owner,
        guarded(tmp_path / "b", store=store) as other,
    ):
        nodes = type(other.runtime.store.nodes)
        send = nodes.send
        monkeypatch.setattr(nodes, "send", lambda *it: stored.append(it[1:]) or send(*it))
        ann, bob = await owner.key("ann"), await owner.key("bob")
        async with open_stream(f"{owner.url}/sse", ann) as client:
            client.url = client.url.copy_with(port=int(other.url.rpartition(":")[2]))
            assert "result" in await client.call("echo")
            refused = await client.exchange(client.tool_call("private-words"))
            assert refused["error"]["code"] == -32602
            assert await client.status(bearer(bob)) == 404
            assert (await client.post(7)).status_code == 400
        assert (len(owner.upstream.requests), len(other.upstream.requests)) == (1, 0)
        client.http = other.http

        async def has_ended():
            return await client.status() == 404

        await eventually(has_ended)
    assert stored
    for secret in (ann, "private-words", client.url.params["session_id"]):
        assert secret not in repr(stored)


async def test_workers_answer_for_each_others_streams(folder):
    with GatewayProcess(folder, "--workers", "2") as gateway:
        async with open_stream(f"{gateway.url}/sse") as client:
            for _ in range(12):  # each on a new connection, which either worker may accept
                async with http_client() as client.http:
                    assert await client.call("greet") == HELLO
            assert await trio.to_thread.run_sync(gateway.stop) == 0
            assert await client.events.next() is None
        assert "Traceback" not in gateway.log
