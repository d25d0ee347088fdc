"""API keys, from their making to their end."""

import json
import logging
import subprocess

import httpx2
import mcp
import pytest
import trio
from mcp.client.streamable_http import streamable_http_client

from crank.access.keys import BadKeyName, KeyConflict, KeyNotFound, Keys
from crank.store.database import StoreUnavailable
from crank.store.opening import open_store
from fixtures.waiting import eventually
from tests.gateway import CRANK, LEGACY, MODERN, payload_of
from tests.guarded import ADMIN_TOKEN, bearer, guarded, write_guarded


async def crank_keys(folder, *arguments):
    command = [*CRANK, "keys", *arguments, "--workspace", folder]
    done = await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
    return subprocess.CompletedProcess(
        command, done.returncode, done.stdout.decode(), done.stderr.decode()
    )


async def test_an_empty_store_lets_nobody_in(gateway):
    for credential, error in ((None, ""), ("crank_wrong", 'error="invalid_token", ')):
        response = await gateway.caller(credential).knock()
        assert response.status_code == 401
        assert response.headers["www-authenticate"] == f'Bearer {error}realm="crank"'


async def test_a_key_travels_only_as_one_bearer_header(gateway):
    key, client = await gateway.key(), gateway.caller()
    for header, status in (
        (f"bearer  {key}", 200),
        (f"Basic {key}", 401),
        (key, 401),
        ("Bearer", 401),
        (f"Bearer {key} {key}", 400),
        (f"Bearer {key}\xe9".encode("latin-1"), 401),
    ):
        assert (await client.knock({"authorization": header})).status_code == status
    twice = [*bearer(key).items()] * 2
    assert (await gateway.http.post(client.url, headers=twice)).status_code == 400
    client.url += f"?access_token={key}"
    assert await client.status() == 401


@pytest.mark.parametrize("era", ["legacy", MODERN])
async def test_the_official_client_calls_with_a_key(gateway, era):
    async with (
        httpx2.AsyncClient(headers=bearer(await gateway.key()), trust_env=False) as http,
        mcp.Client(
            streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=era
        ) as client,
    ):
        assert not (await client.call_tool("echo")).is_error
    assert [record.caller for record in await gateway.runtime.store.usage.recent()] == ["key:ann"]


async def test_a_rotated_key_keeps_its_jobs_and_the_old_one_ends(gateway):
    old = gateway.caller(await gateway.key())
    job = await old.call("export_start")
    _, secret = await gateway.keys.rotate("ann", actor="test")
    assert await old.status() == 401
    status = await gateway.caller(secret).call("export_status", {"job_id": job["job_id"]})
    assert status["status"] == "running"


async def test_revocation_ends_the_callers_streams_and_calls_and_nobody_elses(gateway):
    key = await gateway.key()
    legacy, modern = gateway.caller(key, version=LEGACY), gateway.caller(key)
    other = gateway.caller(await gateway.key("bob"), version=LEGACY)
    await legacy.initialize()
    await other.initialize()
    listen = modern.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    async def hang(client):
        response = await client.post(client.tool_call("hang"))
        assert response.status_code == 401
        assert "withdrawn" in response.json()["error"]["message"]

    async with legacy.stream() as first, modern.stream(listen) as second, other.stream() as third:
        assert "acknowledged" in (await second.next())["method"]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hang, legacy)
            nursery.start_soon(hang, modern)
            await eventually(lambda: len(gateway.upstream.requests_to("/slow")) == 2)
            await gateway.keys.revoke("ann", actor="test")
            assert await modern.status() == 401
        assert [await first.next(), await second.next()] == [None, None]
        (gateway.folder / "operations").mkdir()
        more = {"operations": {"more": {"upstream": "api", "request": {"path": "/echo"}}}}
        (gateway.folder / "operations" / "more.yaml").write_text(json.dumps(more))
        assert (await third.next())["method"] == "notifications/tools/list_changed"


async def test_a_revoked_name_hands_over_its_work_only_when_asked(gateway):
    job = await gateway.caller(await gateway.key()).call("export_start")
    await gateway.key("idle")
    async with trio.open_nursery() as nursery:
        for name in ("ann", "idle"):
            nursery.start_soon(lambda name=name: gateway.keys.revoke(name, actor="test"))
    assert await gateway.caller(await gateway.key("idle")).status() == 200
    with pytest.raises(KeyConflict, match="still has sessions, jobs or results"):
        await gateway.key("ann")
    _, secret = await gateway.keys.create("ann", actor="test", inherit=True)
    [listed] = (await gateway.caller(secret).call("crank_list"))["jobs"]
    assert listed["job_id"] == job["job_id"]


async def test_changes_are_checked_and_audited_on_every_database(store_url):
    async with open_store(store_url, 10**8) as store:
        keys = Keys(store)
        await keys.create("ann", ["b", "a", "b"], actor="admin")
        with pytest.raises(KeyConflict, match="exists"):
            await keys.create("ann", actor="admin")
        for name in ("", "a b", "a:b", "a\n", "x" * 65):
            with pytest.raises(BadKeyName):
                await keys.create(name, actor="admin")
        for name in ("bob", "\0"):
            with pytest.raises(KeyNotFound):
                await keys.revoke(name, actor="admin")
        version, active = await store.keys.active(None)
        assert [key.toolsets for key in active.values()] == [("a", "b")]
        assert await store.keys.active(version) == (version, None)
        revoked = await keys.revoke("ann", actor="cli")
        assert await keys.revoke("ann", actor="cli") == revoked
        assert (await store.keys.active(version))[1] == {}
        with pytest.raises(KeyConflict, match="revoked"):
            await keys.rotate("ann", actor="admin")
        entries, _ = await store.audit.page(action="key")
        assert [(it.action, it.actor, it.subject) for it in entries] == [
            ("key.revoked", "cli", "ann"),
            ("key.created", "admin", "ann"),
        ]


async def test_a_store_that_is_away_admits_only_the_keys_already_known(gateway, monkeypatch):
    known = gateway.caller(await gateway.key())
    assert await known.status() == 200

    async def away(_):
        raise StoreUnavailable("it is away")

    with monkeypatch.context() as patch:
        patch.setattr(gateway.runtime.store.keys, "active", away)
        response = await gateway.caller("crank_other").knock()
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "result" in await known.call("echo")
        patch.setattr("crank.access.keyring.GRACE", 0)
        assert await known.status() == 503
    assert await known.status() == 200


async def test_the_command_changes_keys_beside_a_running_gateway(tmp_path):
    async with guarded(tmp_path, store=None) as gateway:
        created = await crank_keys(tmp_path, "create", "ci", "--toolset", "support")
        [key] = created.stdout.splitlines()
        assert "Warning" not in created.stderr
        client = gateway.caller(key, "support")
        assert await client.status() == 200
        assert (await crank_keys(tmp_path, "revoke", "ci")).returncode == 0
        assert await client.status() == 401
    shown = (await crank_keys(tmp_path, "list")).stdout
    [listed] = json.loads(shown)["keys"]
    assert (listed["name"], listed["status"], listed["toolsets"]) == ("ci", "revoked", ["support"])
    assert key not in shown


async def test_the_command_warns_of_open_access_and_needs_no_upstream(tmp_path):
    write_guarded(tmp_path, "${env.A_VARIABLE_THAT_IS_NOT_SET}")
    created = await crank_keys(tmp_path, "create", "ci")
    assert created.stdout.startswith("crank_")
    assert "access is open" in created.stderr
    refused = await crank_keys(tmp_path, "create", "other", "--toolset", "suport")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "support, finder, finance" in refused.stderr


async def test_credentials_reach_no_upstream_log_or_store(tmp_path, issuer, caplog):
    caplog.set_level(logging.DEBUG, "crank")
    access = {"mode": "oauth", "oauth": {"issuer": issuer.url, "audience": "crank"}}
    async with guarded(tmp_path, store=None, access=access) as gateway:
        good = [await gateway.key(), issuer.token()]
        bad = ["crank_" + "5" * 64, issuer.token(aud="other"), ADMIN_TOKEN]
        for credential in good:
            client = gateway.caller(credential, version=LEGACY)
            await client.initialize()
            for tool in ("echo", "ticks_start", "export_start", "big"):
                assert "error" not in payload_of(
                    (await client.ask("tools/call", {"name": tool}))["result"]
                )
        for credential in bad:
            assert await gateway.caller(credential, credential).status() == 401
        for credential in good:
            await gateway.http.get(f"{gateway.url}/api/v1/{credential}", headers=bearer(credential))
        assert sum(each.details["count"] for each in await gateway.audited("access")) == 5
        sent = repr(gateway.upstream.requests + issuer.requests)
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store.db*"))
    assert b"key:ann" in stored
    assert "echo for key:ann: ok" in caplog.text
    for credential in good + bad:
        assert credential[-20:] not in sent + caplog.text + stored.decode("latin-1")
