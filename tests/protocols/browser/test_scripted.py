"""The connection's life, against a scripted DevTools peer."""

from contextlib import asynccontextmanager

import pytest
import trio

from crank.protocols.browser import devtools
from fixtures import websocket
from fixtures.browser_peer import NAVIGATED, PAGE, STARTED, STOPPED, ScriptedBrowser, event, value
from fixtures.rest_http import HttpServer, serve
from fixtures.waiting import eventually
from tests.browsers import open_browser

URL = PAGE["url"]  # only ever named to the scripted peer
HOSTS = ["127.0.0.1:1"]


@asynccontextmanager
async def scripted(folder, **settings):
    peer = ScriptedBrowser()
    with websocket.serve(peer) as server:
        async with open_browser(folder, HOSTS, url=server.url, **settings) as do:
            assert not server.peers, "nothing connects before the first action"
            yield do, peer, server
        await eventually(lambda: not server.open_connections)


async def test_an_immediate_success_and_a_failure_share_one_connection(tmp_path):
    async with scripted(tmp_path) as (do, peer, server):
        peer.script["Page.navigate"] = [{"result": {"errorText": "net::ERR_NAME_NOT_RESOLVED"}}]
        error = await do.failing("navigate", url=URL)
        assert error.code == "upstream_unreachable"
        assert error.details == {"reason": "net::ERR_NAME_NOT_RESOLVED"}
        result = await do("get_text", selector="h1")
        extra = {"action": "get_text", "text": "Hello", "matches": 1, "blocked_requests": 0}
        assert result == PAGE | extra
        assert len(server.peers) == 1


async def test_a_success_waits_for_its_event(tmp_path):
    async with scripted(tmp_path) as (do, peer, _):
        other_frame = event("Page.frameStoppedLoading", frameId="inner")
        last_words = event("Page.javascriptDialogOpening", type="alert", message="late")
        peer.script["Page.navigate"] = [STARTED, NAVIGATED, other_frame]
        pause = {"do": "sleep", "with": 0.2}
        peer.script["Runtime.callFunctionOn"] = [
            value(PAGE | {"title": "Loading"}),
            *(pause, last_words, STOPPED),
        ]
        result = await do("navigate", url=URL)
        assert (result["title"], result["dialogs"][0]["message"]) == ("Peer", "late")


async def test_that_wait_times_out_and_the_next_action_works(tmp_path):
    async with scripted(tmp_path, load_timeout="1s") as (do, peer, _):
        peer.script["Page.navigate"] = [STARTED, NAVIGATED]
        peer.script["Page.stopLoading"] = [STOPPED, {"result": {}}]
        error = await do.failing("navigate", url=URL)
        assert error.code == "upstream_timeout"
        assert "did not finish loading" in error.message
        assert (await do("click", selector="a"))["title"] == "Peer"


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([{"do": "drop"}], "upstream_unreachable"),
        ([STARTED, NAVIGATED, {"do": "close"}], "upstream_unreachable"),
        (["<html>"], "upstream_malformed"),
        ([{"do": "binary", "with": "AAAA"}], "upstream_malformed"),
    ],
)
async def test_the_call_after_a_broken_connection_recovers(tmp_path, steps, code):
    async with scripted(tmp_path) as (do, peer, server):
        peer.script["Page.navigate"] = steps
        assert (await do.failing("navigate", url=URL)).code == code
        assert len(peer.sent("Page.navigate")) == 1, "an action is never repeated unasked"
        assert (await do("navigate", url=URL))["title"] == "Peer"
        assert len(server.peers) == 2


async def test_a_browser_that_never_greets_is_given_up(tmp_path, monkeypatch):
    async with scripted(tmp_path) as (do, peer, _):
        peer.script["Target.setAutoAttach"] = []
        with monkeypatch.context() as patch:
            patch.setattr(devtools, "CONNECT_SECONDS", 0.2)
            assert (await do.failing("get_text")).code == "upstream_timeout"
        peer.script.clear()
        assert (await do("get_text"))["text"] == "Hello"


async def test_an_oversized_reply_fails_only_its_action(tmp_path):
    async with scripted(tmp_path, max_reply_bytes=2000) as (do, peer, server):
        peer.script["Runtime.evaluate"] = [value("x" * 3000)]
        assert (await do.failing("eval", script="1")).code == "too_large"
        await do("get_text")
        assert len(server.peers) == 1


@pytest.mark.parametrize(
    "method", ["Target.createBrowserContext", "Browser.setDownloadBehavior", "Fetch.enable"]
)
async def test_nothing_is_opened_in_a_browser_that_refuses_a_guard(tmp_path, method):
    async with scripted(tmp_path) as (do, peer, _):
        peer.script[method] = [{"error": {"code": -32601, "message": "Not here"}}]
        assert method in (await do.failing("navigate", url=URL)).message
        assert not peer.sent("Page.navigate")
        assert (await do("navigate", url=URL))["title"] == "Peer"


async def test_one_action_is_in_flight_and_a_cancelled_one_frees_the_turn(tmp_path):
    async with scripted(tmp_path) as (do, peer, _):
        peer.script["Page.navigate"] = [STARTED]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: do("navigate", url=URL))
            await eventually(lambda: peer.sent("Page.navigate"))
            waiting = await do.failing("get_text", caller="other", tool="hasty")
            assert len(peer.sent("Target.createBrowserContext")) == 1
            nursery.cancel_scope.cancel()
        assert waiting.code in ("overloaded", "upstream_timeout")
        await do("get_text")
        assert peer.sent("Page.stopLoading")


async def test_a_context_whose_caller_gave_up_is_used_not_leaked(tmp_path):
    async with scripted(tmp_path) as (do, peer, _):
        late = [{"do": "sleep", "with": 0.3}, {"result": {"browserContextId": "slow"}}]
        peer.script["Target.createBrowserContext"] = late
        async with trio.open_nursery() as nursery:
            nursery.start_soon(do, "get_text")
            await eventually(lambda: peer.sent("Target.createBrowserContext"))
            nursery.cancel_scope.cancel()
        await do("get_text")
        assert [each["browserContextId"] for each in peer.sent("Target.createTarget")] == ["slow"]


async def test_contexts_are_bounded(tmp_path):
    async with scripted(tmp_path, max_contexts=2) as (do, peer, _):
        for caller in ("a", "b", "a"):
            await do("get_text", caller=caller)
        assert (await do.failing("get_text", caller="c")).code == "overloaded"
        assert len(peer.sent("Target.createBrowserContext")) == 2


async def test_an_idle_context_is_closed_but_never_one_at_work(tmp_path):
    async with scripted(tmp_path, max_contexts=1, idle_timeout="50ms") as (do, peer, _):
        peer.script["Page.navigate"] = [{"do": "sleep", "with": 0.2}, NAVIGATED]
        await do("navigate", url=URL, caller="a")
        await eventually(lambda: peer.sent("Target.disposeBrowserContext"))
        assert peer.commands[-1]["params"] == {"browserContextId": "context-1"}
        await do("get_text", caller="b")


async def test_a_tab_of_someone_else_is_resumed_and_left_alone(tmp_path):
    async with scripted(tmp_path) as (do, peer, _):
        info = {"targetId": "theirs", "type": "page", "browserContextId": "default"}
        attached = event("Target.attachedToTarget", sessionId="X", targetInfo=info)
        peer.script["Target.setAutoAttach"] = [attached, {"result": {}}]
        await do("get_text")
    methods = [each["method"] for each in peer.commands if each.get("sessionId") == "X"]
    assert methods == ["Runtime.runIfWaitingForDebugger"]
    assert peer.sent("Target.detachFromTarget") == [{"sessionId": "X"}]


async def test_an_http_url_is_resolved_and_its_credential_stays_on_that_host(tmp_path):
    auth = {"type": "bearer", "token": "s3cret-token"}
    async with serve(HttpServer({})) as front, serve(HttpServer({})) as elsewhere:
        async with open_browser(tmp_path, HOSTS, url=front.url, auth=auth) as do:
            assert (await do.failing("get_text")).details["status"] == 404
            front.answer("json", body={"Browser": "other"})
            assert (await do.failing("get_text")).code == "upstream_malformed"
            named = f"ws://127.0.0.1:{elsewhere.port}/devtools/browser/7"
            front.answer("json", body={"webSocketDebuggerUrl": named})
            await do.failing("get_text")
        assert [each.path for each in front.requests[-2:]] == [
            "/json/version",
            "/devtools/browser/7",
        ]
        assert {each.headers["authorization"] for each in front.requests} == {"Bearer s3cret-token"}
        assert not elsewhere.connections


async def test_a_link_for_another_program_is_denied_and_a_crash_is_survived(tmp_path):
    async with scripted(tmp_path) as (do, peer, _):
        link = event("Page.frameRequestedNavigation", frameId="tab-1", url="mailto:a@example.com")
        peer.script["Input.dispatchMouseEvent"] = [link, {"result": {}}]
        assert (await do.failing("click", selector="a")).details == {"blocked": "mailto:"}
        peer.script["Runtime.evaluate"] = [event("Inspector.targetCrashed")]
        assert "crashed" in (await do.failing("eval", script="1")).message
        await do("navigate", url=URL)
        assert peer.sent("Target.closeTarget") == [{"targetId": "tab-1"}]
        assert peer.commands[-1]["sessionId"] == "on-tab-2"
