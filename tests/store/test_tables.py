"""The smaller tables, and group commit, on both databases."""

import pytest
import trio
from attrs import evolve
from sqlalchemy import event, insert, select

from crank.store import schema
from crank.store.database import StoreUnavailable
from crank.store.mcp_sessions import McpSession
from crank.store.nodes import NodeMessage
from tests.store.samples import AWKWARD, cut_result, opened, session, usage


async def test_cut_results_stay_within_their_total_and_the_oldest_go(store):
    kept = []
    sizes = select(schema.cut_results.c.id, schema.cut_results.c.size)
    for at, size in enumerate([300] * 40 + [9900] + [300] * 40):
        kept.append(cut_result(size, at))
        await store.results.keep(kept[-1], 10_000)
        found = dict(await store.database.read(lambda it: it.execute(sizes).all()))
        assert sum(found.values()) <= 10_000
        assert found.keys() == {each.id for each in kept[-len(found) :]}
    assert len(found) >= 28
    await store.sweep(kept[-2].expires_at)
    assert [await store.results.get(each.id) for each in kept[-2:]] == [None, kept[-1]]


async def test_usage_is_written_in_bulk_and_pruned_by_age_and_number(store, store_url):
    for at in range(1200):
        store.usage.add(usage(float(at)))
    assert await store.usage.recent(2) == [usage(1199.0), usage(1198.0)]
    await store.usage.prune(before=1000.0)
    assert len(await store.usage.recent(2000)) == 200
    async with opened(store_url, usage_rows=50) as stricter:
        await stricter.usage.prune(before=0.0)
    assert [each.at for each in await store.usage.recent(2000)] == list(range(1199, 1149, -1))


async def test_usage_is_written_with_few_sizes_of_statement(store):
    statements = set()

    @event.listens_for(store.database.backend.engine, "before_cursor_execute")
    def note(connection, cursor, statement, *_):
        statements.add(statement)

    for count in range(1, 32):
        for at in range(count):
            store.usage.add(usage(float(at)))
        await store.usage.flush()
    assert sum("INTO usage_records" in statement for statement in statements) == 5
    assert len(await store.usage.recent(1000)) == sum(range(32))


async def test_an_mcp_session_is_kept_until_deleted_or_expired(store):
    first = McpSession(
        id="a", caller="local", toolset=None, protocol_version="v", log_level=None, expires_at=5.0
    )
    second = evolve(first, id="b", expires_at=9.0)
    for each in (first, second):
        await store.mcp_sessions.create(each)
    await store.mcp_sessions.update(second := evolve(second, log_level="debug"))
    await store.sweep(5.0)
    assert [await store.mcp_sessions.get(name) for name in "ab"] == [None, second]
    await store.mcp_sessions.delete("b")
    await store.mcp_sessions.update(second)
    assert await store.mcp_sessions.get("b") is None


async def test_a_lease_runs_on_the_databases_clock_and_says_when_it_had_lapsed(store):
    nodes = store.nodes
    assert not await nodes.renew("a", 600, {"pid": 1})
    assert await nodes.renew("a", -1, {"pid": 1})
    await nodes.sweep()
    assert (await nodes.leased(), await nodes.leased(or_lapsed=True)) == ({}, {"a": {"pid": 1}})
    assert not await nodes.renew("a", 600, {"pid": 2})
    assert await nodes.leased() == {"a": {"pid": 2}}
    await nodes.leave("a")
    assert await nodes.leased(or_lapsed=True) == {}


async def test_a_letter_is_taken_or_withdrawn_but_never_both(store):
    for number in "123":
        await store.nodes.send("a", NodeMessage(number, AWKWARD))
    await store.nodes.send("b", NodeMessage("1", {}))
    assert await store.nodes.withdraw("a", "2")
    assert await store.nodes.receive("a") == [NodeMessage("1", AWKWARD), NodeMessage("3", AWKWARD)]
    assert not await store.nodes.withdraw("a", "1")
    assert await store.nodes.receive("b") == [NodeMessage("1", {})]


async def test_a_write_that_fails_takes_none_of_its_group_with_it(store):
    good = [session() for _ in range(5)]

    async def write_badly():
        with pytest.raises(StoreUnavailable):
            await store.database.write(lambda it: it.execute(insert(schema.nodes), {"id": "x"}))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_badly)
        for record in good:
            nursery.start_soon(store.sessions.create, record, {})
    assert [await store.sessions.get(each.id) for each in good] == good


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@localhost/db", "postgres:/u:hunter2@localhost", "password=hunter2"]
)
async def test_a_url_of_no_known_kind_is_refused_and_not_repeated(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreUnavailable, match="must be") as caught:
        async with opened(url):
            pass
    assert "hunter2" not in str(caught.value)
    assert not list(await trio.Path(tmp_path).iterdir())


async def test_a_renewal_under_way_does_not_undo_leaving(store):
    for turn in range(30):
        await store.nodes.renew("a", 600, {})
        async with trio.open_nursery() as nursery:
            for _ in range(1 + turn % 3):
                nursery.start_soon(store.nodes.renew, "a", 600, {})
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
            await store.nodes.leave("a")
        assert await store.nodes.leased(or_lapsed=True) == {}
