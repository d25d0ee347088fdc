"""Connecting callers' accounts, with an issuer that can be made to fail."""

import json
import re
from contextlib import asynccontextmanager

import mcp
import pytest
import trio
from mcp.types import ElicitResult

import crank
from crank.bounds import Bounds
from crank.runtime import check_workspace
from fixtures.consent import Consent
from fixtures.grpc_server import serve_lab
from fixtures.rest_http import serve as serve_http
from tests.administration import administer
from tests.gateway import (
    CRANK,
    MODERN,
    http_client,
    payload_of,
    serve,
    write_workspace,
)
from tests.mcp.test_official_clients import typescript_client

ENVIRON = {"CRANK_SECRET_KEY": "k" * 32, "OAUTH_CLIENT": "a-client-that-looks-secret"}


def write(folder, issuer, **auth):
    auth = {
        "type": "oauth2",
        "grant": "authorization_code",
        "authorize_url": f"{issuer.url}/authorize?prompt=consent",
        "token_url": f"{issuer.url}/token",
        "client_id": "${env.OAUTH_CLIENT}",
        **auth,
    }
    me = {"upstream": "forge", "request": {"path": "/me"}}
    operations = {"me": me, "job": me | {"execution": {"mode": "async_job"}}}
    upstream = {"protocol": "rest", "url": issuer.url, "auth": auth, "retries": {"attempts": 0}}
    write_workspace(folder, {"upstreams": {"forge": upstream}, "operations": operations})


@pytest.fixture
async def issuer(tmp_path):
    async with serve_http(Consent()) as issuer:
        write(tmp_path, issuer)
        yield issuer


async def visit(url):
    async with http_client() as http:
        return await http.get(url)


def code_on(page):
    return re.search('id="code">(.+?)<', page.text)[1]


class Node:
    def __init__(self, gateway, issuer):
        self.url, self.runtime, self.issuer = gateway.url, gateway.runtime, issuer

    async def call(self, caller, tool="me", **arguments):
        try:
            return await self.runtime.call(tool, arguments, caller=caller)
        except crank.ToolError as error:
            return error

    async def user(self, caller):
        answer = await self.call(caller)
        return answer.code if isinstance(answer, Exception) else answer["result"]["user"]

    async def link(self, caller):
        return (await self.call(caller)).details["url"]

    async def code(self, caller, user=None):
        return code_on(await visit(self.issuer.agree(await self.link(caller), user or caller)))

    async def confirms(self, caller, code):
        return isinstance(await self.call(caller, "crank_connect", code=code), dict)

    async def connect(self, caller):
        assert await self.confirms(caller, await self.code(caller))


@asynccontextmanager
async def open_node(folder, issuer, **options):
    async with serve(folder, **{"environ": ENVIRON, **options}) as gateway:
        yield Node(gateway, issuer)


@pytest.fixture
async def node(tmp_path, issuer):
    async with open_node(tmp_path, issuer) as node:
        yield node


async def test_each_caller_connects_once_and_is_seen_as_themselves(node, issuer):
    link = await node.link("ann")
    assert link == await node.link("ann") != await node.link("bob")
    assert "?prompt=consent&response_type=code&client_id=a-client-that-looks-secret&" in link
    assert issuer.requests == []
    code = await node.code("ann")
    assert await node.confirms("ann", f" {code.lower().replace('-', ' ')}")
    assert await node.user("bob") == "authorization_required"
    await node.connect("bob")
    assert await node.call("ann") == {"result": {"user": "ann", "echo": "[redacted]"}}
    job = await node.call("bob", "job_start")
    done = await node.call("bob", "job_result", job_id=job["job_id"], wait_ms=20_000)
    assert done == {"result": {"user": "bob", "echo": "[redacted]"}}
    assert not await node.confirms("ann", code)


async def test_a_link_that_is_passed_on_connects_nothing(node):
    code = await node.code("mallory", user="ann")
    assert (await node.call("mallory")).details["awaiting_code"]
    assert not await node.confirms("ann", code)
    async with trio.open_nursery() as nursery:
        for guess in ("AAAA-AAAA", " ", "é", "-", code[:-1]):
            nursery.start_soon(node.confirms, "mallory", guess)
    assert not await node.confirms("mallory", code)
    assert [await node.user(each) for each in ("mallory", "ann")] == ["authorization_required"] * 2
    code = await node.code("mallory")
    assert [await node.confirms("mallory", it) for it in (*"1234", code)] == [False] * 4 + [True]


async def test_a_link_works_once_and_only_as_it_was_given(node, issuer):
    link = await node.link("<ann>")
    back = issuer.agree(link, "ann")
    for wrong in (back + "x", back + "é", back.partition("&")[0], back.partition("?")[0]):
        assert (await visit(wrong)).status_code == 400
    assert not await node.confirms("bob", back)
    page = await visit(back)
    assert (page.headers["cache-control"], "&lt;ann&gt;" in page.text) == ("no-store", True)
    assert "has been used" in (await visit(issuer.agree(link, "bob"))).text
    assert len(issuer.requests) == 1


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"code": "", "error": "access_denied"}, "did not agree: access_denied"),
        ({"code": "", "error": "call 555-0100"}, "did not agree: no code"),
        ({"iss": "https://other.example"}, "another issuer"),
        ({"code": "unknown"}, "It answered 400"),
    ],
)
async def test_a_sign_in_that_fails_says_why_and_leaves_a_new_link(node, issuer, answer, said):
    link = await node.link("ann")
    assert said in (await visit(issuer.agree(link, "ann", **answer))).text
    assert await node.link("ann") != link


async def test_links_and_codes_expire(node, issuer, monkeypatch):
    back, code = issuer.agree(await node.link("ann"), "ann"), await node.code("bob")
    later = node.runtime.now() + Bounds().connect_link
    monkeypatch.setattr(node.runtime.configuration.vaults, "now", lambda: later)
    assert (await visit(back)).status_code == 400
    assert not await node.confirms("bob", code)


async def test_nodes_share_the_steps_and_spend_a_refresh_token_once(tmp_path, issuer, store_url):
    users = []

    async def call(node):
        users.append(await node.user("ann"))

    async with (
        open_node(tmp_path, issuer, store=store_url) as one,
        open_node(tmp_path, issuer, store=store_url) as two,
    ):
        back = issuer.agree(await one.link("ann"), "ann").replace(one.url, two.url)
        assert await one.confirms("ann", code_on(await visit(back)))
        issuer.access.clear()
        async with trio.open_nursery() as nursery:
            for node in (one, two) * 25:
                nursery.start_soon(call, node)
        assert (users, len(issuer.requests_to("/token"))) == (["ann"] * 50, 2)
        assert await one.runtime.store.vault.disconnect("forge", "ann", "test")
        assert await two.user("ann") == "authorization_required"


async def test_an_account_outlives_an_issuers_fault_but_not_its_grant(node, issuer):
    issuer.more = {"expires_in": 0}
    await node.connect("ann")
    token = issuer.routes["token"]
    for status, error, code in (
        (503, "temporarily_unavailable", "upstream_error"),
        (401, "invalid_client", "upstream_error"),
        (400, "unauthorized_client", "authorization_required"),
    ):
        issuer.answer("token", status, {"error": error})
        assert await node.user("ann") == code
    issuer.routes["token"] = token
    assert [await node.user("ann") for _ in range(2)] == ["ann"] * 2
    issuer.refresh.clear()
    assert await node.user("ann") == "authorization_required"
    assert await node.runtime.store.vault.accounts(None, None) == ([], None)
    await node.connect("ann")
    assert await node.user("ann") == "ann"


async def test_a_token_that_cannot_be_renewed_serves_until_it_is_refused(node, issuer):
    issuer.more = {"expires_in": None, "refresh_token": None}
    await node.connect("ann")
    assert await node.user("ann") == "ann"
    issuer.access.clear()
    assert "url" in (await node.call("ann")).details


async def test_another_client_or_key_asks_to_connect_again(tmp_path, issuer):
    for change, user in (
        ({}, None),
        ({}, "ann"),
        ({"CRANK_SECRET_KEY": "lost"}, None),
        ({"CRANK_SECRET_KEY": "lost", "OAUTH_CLIENT": "other"}, None),
    ):
        async with open_node(tmp_path, issuer, store=None, environ=ENVIRON | change) as node:
            assert await node.user("ann") == (user or "authorization_required")
            if not user:
                await node.connect("ann")
            assert len((await node.runtime.store.vault.accounts(None, None))[0]) == 1


async def test_a_toolset_connects_only_its_own_upstreams_whatever_their_protocol(tmp_path, issuer):
    auth = json.loads((tmp_path / "crank.yaml").read_text())["upstreams"]["forge"]["auth"]
    mixed = {"type": "per_caller", "callers": {"bot": {"type": "bearer", "token": "static"}}}
    upstreams = {
        "chat": {"protocol": "websocket", "url": issuer.url.replace("http", "ws"), "auth": auth},
        "forge": {"protocol": "rest", "url": issuer.url, "auth": mixed | {"default": auth}},
        "open": {"protocol": "rest", "url": issuer.url},
    }
    operations = {name: {"upstream": name, "request": {"path": "/me"}} for name in upstreams}
    operations["chat"]["execution"] = {"mode": "window"}
    toolsets = {name: {"tools": [name], "discovery": "search"} for name in upstreams}
    write_workspace(
        tmp_path, {"upstreams": upstreams, "operations": operations, "toolsets": toolsets}
    )
    async with open_node(tmp_path, issuer) as node:
        assert "crank_connect" not in [tool["name"] for tool in node.runtime.tools("open")]
        assert (await node.call("bot", "forge")).details["status"] == 401
        for name, other in (("chat", "forge"), ("forge", "chat")):
            link = (await node.call("ann", name)).details["url"]
            code = {"code": code_on(await visit(issuer.agree(link, "ann")))}
            with pytest.raises(crank.ToolError, match="code is wrong"):
                await node.runtime.call("crank_connect", code, caller="ann", toolset=other)
            done = await node.runtime.call("crank_connect", code, caller="ann", toolset=name)
            assert done == {"upstream": name, "status": "connected"}
            await node.call("ann", name)
            assert issuer.requests[-1].headers["authorization"] == f"Bearer {[*issuer.access][-1]}"


async def test_the_admin_api_lists_and_disconnects(tmp_path, issuer):
    async with administer(tmp_path, environ=ENVIRON) as admin:
        node = Node(admin, issuer)
        for caller in ("ann", "bob"):
            await node.connect(caller)
        first = await admin.ok("GET", "/accounts", limit=1)
        assert [*first["accounts"][0]] == ["upstream", "caller", "connected_at", "renewed_at"]
        last = await admin.ok("GET", "/accounts", cursor=first["next_cursor"])
        assert ([each["caller"] for each in last["accounts"]], last["next_cursor"]) == (
            ["bob"],
            None,
        )
        whose = {"upstream": "forge", "caller": "ann"}
        await admin.ok("POST", "/accounts/disconnect", whose)
        await admin.refused(404, "POST", "/accounts/disconnect", whose)
        assert [await node.user(each) for each in ("ann", "bob")] == [
            "authorization_required",
            "bob",
        ]
        audit = (await admin.ok("GET", "/audit", action="account"))["entries"]
        assert sorted((each["action"], each["actor"]) for each in audit) == [
            ("account.connected", "ann"),
            ("account.connected", "bob"),
            ("account.disconnected", "admin"),
        ]


async def test_the_command_line_connects_with_no_door_and_no_key(tmp_path, issuer):
    async def run(*arguments, **environ):
        done = await trio.run_process(
            [*CRANK, *arguments],
            cwd=tmp_path,
            env={"OAUTH_CLIENT": "crank", **environ},
            capture_stdout=True,
            check=False,
        )
        return json.loads(done.stdout or "null")

    back = issuer.agree((await run("call", "me"))["error"]["details"]["url"], "ann")
    assert back.startswith("http://127.0.0.1:8700/connect/callback?")
    await run("call", "crank_connect", "--args", json.dumps({"code": back}))
    assert await run("store", "rekey", CRANK_SECRET_KEY="new") == {"rekeyed": 1, "unreadable": 0}
    (tmp_path / ".crank" / "secret.key").unlink()
    assert (await run("call", "me", CRANK_SECRET_KEY="new"))["result"]["user"] == "ann"
    stored = b"".join(path.read_bytes() for path in tmp_path.glob(".crank/store.db*"))
    assert [token for token in (*issuer.access, *issuer.refresh) if token.encode() in stored] == []
    assert (await run("accounts", "list"))["accounts"][0]["caller"] == "local"
    await run("accounts", "disconnect", "forge")
    assert await run("accounts", "list") == {"accounts": []}


async def test_a_description_that_takes_a_stored_token_is_fetched_at_the_start(tmp_path, issuer):
    issuer.refresh["the-first-token"] = "ann"
    auth = {"type": "oauth2", "grant": "refresh_token", "refresh_token": "the-first-token"}
    auth |= {"token_url": f"{issuer.url}/token", "client_id": "crank"}
    with serve_lab() as lab:
        upstreams = {"lab": {"protocol": "grpc", "url": lab.url, "auth": auth}}
        operations = {"echo": {"upstream": "lab", "request": {"method": "lab.v1.Lab/Echo"}}}
        write_workspace(tmp_path, {"upstreams": upstreams, "operations": operations})
        [problem] = await check_workspace(tmp_path, environ=ENVIRON)
        assert (problem.severity, issuer.requests) == ("warning", [])
        async with crank.open_runtime(tmp_path, environ=ENVIRON, long_lived=False) as runtime:
            assert "result" in await runtime.call("echo")


async def test_check_advises_on_the_key_and_names_a_bad_address(tmp_path, issuer):
    assert await check_workspace(tmp_path, environ=ENVIRON) == []
    [problem] = await check_workspace(tmp_path, environ={"OAUTH_CLIENT": "crank"})
    assert (problem.severity, "set CRANK_SECRET_KEY" in problem.fix) == ("warning", True)
    for wrong in ("javascript:alert(1)", None):
        write(tmp_path, issuer, authorize_url=wrong)
        [problem] = await check_workspace(tmp_path, environ=ENVIRON)
        assert (problem.severity, problem.path[-1]) == ("error", "authorize_url")


async def test_the_python_client_asks_its_user_for_both_steps(node, issuer):
    pages, actions = [], ["decline", "accept"]

    async def ask_user(context, params):
        if params.mode == "form":
            return ElicitResult(action="accept", content={"code": code_on(pages[-1])})
        if (action := actions.pop(0)) == "accept":
            pages.append(await visit(issuer.agree(params.url, "ann")))
        return ElicitResult(action=action)

    async with mcp.Client(f"{node.url}/mcp", mode=MODERN, elicitation_callback=ask_user) as client:
        assert "authorization_required" in (await client.call_tool("me")).content[0].text
        assert (await client.call_tool("me")).structured_content["result"]["user"] == "ann"


async def test_the_python_client_of_2025_gets_the_link_as_an_error(node, issuer):
    url = f"{node.url}/mcp"
    async with mcp.Client(url, mode="legacy") as plain:
        assert (await plain.call_tool("me")).is_error
    async with mcp.Client(url, mode="legacy", elicitation_callback=pytest.fail) as client:
        with pytest.raises(mcp.MCPError) as raised:
            await client.call_tool("me")
        [asked] = mcp.UrlElicitationRequiredError.from_error(raised.value.error).elicitations
        code = code_on(await visit(issuer.agree(asked.url, "ann")))
        assert "crank_connect" in (await client.call_tool("me")).content[0].text
        await client.call_tool("crank_connect", {"code": code})
        assert (await client.call_tool("me")).structured_content["result"]["user"] == "ann"


@pytest.mark.parametrize("era", ["legacy", MODERN])
async def test_the_typescript_client_shows_the_link(node, issuer, era):
    async with typescript_client(f"{node.url}/mcp", era, "links") as client:
        assert "crank_connect" in (await client.connect())["tools"]
        [link] = (await client.call("me", {}))["links"]
        await client.call(
            "crank_connect", {"code": code_on(await visit(issuer.agree(link, "ann")))}
        )
        assert payload_of((await client.call("me", {}))["result"])["result"]["user"] == "ann"
