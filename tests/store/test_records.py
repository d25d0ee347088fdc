"""Sessions and jobs in the store, on both databases."""

from contextlib import suppress
from itertools import product

import pytest
import trio
from sqlalchemy import event, func, select

from crank.actors.actor import Fenced
from crank.actors.lifecycle import ForbiddenTransition
from crank.store import schema
from crank.store.caps import AtCap
from crank.store.records import BadPageCursor, Recovery
from tests.store.samples import AWKWARD, job, move, opened, session


def both(store):
    return [(store.sessions, session), (store.jobs, job)]


async def rows_in(store, table):
    return await store.database.read(lambda it: it.scalar(select(func.count()).select_from(table)))


async def test_a_record_comes_back_as_it_was_stored(store):
    for records, make in both(store):
        record = make(error=AWKWARD, created_at=1798200000.1234567, version=2**40)
        assert await records.create(record, AWKWARD) is record
        stored = await records.get(record.id)
        assert stored == record
        assert list(stored.error) == list(AWKWARD)
        assert (await records.recovery(record.id)).plan == AWKWARD
        assert await records.get(make().id) is None


async def test_lists_are_filtered_and_paged_newest_first(store):
    for records, make in both(store):
        made = [
            make(created_at=n // 3 + 0.1, caller=f"key:{n % 2}", operation=f"op{n % 5}")
            for n in range(20)
        ]
        for record in made:
            await records.create(record, {})
        made[7] = await move(records, made[7], "running")
        listed, cursor = await records.page(limit=4)
        while cursor:
            page, cursor = await records.page(limit=4, cursor=cursor)
            assert len(page) == 4
            listed += page
        assert listed == sorted(made, key=lambda it: (it.created_at, it.id), reverse=True)
        filtered, _ = await records.page(caller="key:1", operations=["op0", "op2"])
        assert set(filtered) == {made[17], made[15], made[7], made[5]}
        assert await records.page(statuses=["running"]) == ([made[7]], None)
        assert await records.page(operations=[]) == ([], None)
        assert await records.counts() == {"created": 19, "running": 1}
        for cursor in ("", "1.5", "soon:ses_1", "1.5:\0"):
            with pytest.raises(BadPageCursor):
                await records.page(cursor=cursor)


async def test_a_stale_change_is_refused_with_all_that_it_carries(store):
    first = await store.sessions.create(session(), {})
    running = await move(store.sessions, first, "running")
    current = await move(store.sessions, running, items=[b"1"], newest=1, token="one")
    for stale, status in ((first, "running"), (running, "running"), (running, "stopped")):
        with pytest.raises(Fenced):
            await move(store.sessions, stale, status, items=[b"2", b"3"], newest=2, token="two")
    assert await store.sessions.get(first.id) == current
    assert await store.sessions.items(current) == [b"1"]
    assert (await store.sessions.recovery(first.id)).token == "one"
    assert [each.target for each in await store.sessions.history(first.id)] == ["running"]


async def test_many_sessions_are_recovered_in_one_read(store):
    records, expected = [], {}
    for count in range(4):
        record = await move(
            store.sessions, await store.sessions.create(session(), count), "running"
        )
        items = [b"%d%d" % (count, n) for n in range(2 * count)]
        for end in range(2, len(items) + 1, 2):
            run = items[end - 2 : end]
            record = await move(store.sessions, record, items=run, newest=end, evicted=1, token=end)
        records.append(record)
        expected[record.id] = Recovery(count, len(items) or None, items[1:])
    assert await store.sessions.recoveries(records) == expected
    await move(store.sessions, records[-1], evicted=4)
    del expected[records[-1].id]
    assert await store.sessions.recoveries(records) == expected


async def test_each_transition_is_stored_if_listed_and_refused_if_not(store):
    for records, make in both(store):
        for source, target in product(records.status_type, repeat=2):
            record = await records.create(make(status=source), {})
            if source == target or records.machine.transitions.allows(source, target):
                record = await move(records, record, target)
            else:
                with pytest.raises(ForbiddenTransition):
                    await move(records, record, target)
            is_deleted = record.status == "deleted" != source
            assert await records.get(record.id) == (None if is_deleted else record)


async def test_of_changes_that_race_from_two_processes_one_wins(store, store_url):
    jobs = [await store.jobs.create(job(), {}) for _ in range(30)]
    jobs = [await move(store.jobs, each, "running") for each in jobs]
    winners = []

    async def finish(records, record, status):
        with suppress(Fenced):
            winners.append(await move(records, record, status))

    async with opened(store_url) as other, trio.open_nursery() as nursery:
        for mine, theirs in zip(jobs, reversed(jobs), strict=True):
            nursery.start_soon(finish, store.jobs, mine, "completed")
            nursery.start_soon(finish, other.jobs, theirs, "cancelled")
    assert len(winners) == len(jobs)
    assert [await store.jobs.get(each.id) for each in winners] == winners


async def test_an_idempotency_key_names_one_job_of_a_caller_and_operation(store, store_url):
    handles = set()

    async def start(records):
        handles.add((await records.create(job(idempotency_key="k"), {})).id)

    async with opened(store_url) as other, trio.open_nursery() as nursery:
        for records in (store.jobs, other.jobs) * 5:
            nursery.start_soon(start, records)
    assert len(handles) == 1
    others = [job(idempotency_key="k", caller="key:b"), job(idempotency_key="k", operation="b")]
    for record in [*others, job(), job()]:
        assert await store.jobs.create(record, {}) is record


async def test_items_are_kept_until_evicted_and_recovery_data_until_the_end(store):
    records = store.sessions
    record = await move(records, await records.create(session(), {"a": 1}), "running")
    record = await move(records, record, items=[b"1", b"2", b"3"], newest=3, token=AWKWARD)
    behind = record = await move(records, record, items=[b"4"], newest=4, evicted=1)
    assert await records.items(record) == [b"2", b"3", b"4"]
    assert (await records.recovery(record.id)).token == AWKWARD
    record = await move(records, record, "stopped", evicted=3)
    assert await records.items(record) == [b"4"]
    with pytest.raises(Fenced):
        await records.items(behind)
    for table in (schema.recovery_plans, schema.recovery_tokens):
        assert await rows_in(store, table) == 0


async def test_the_sweeper_deletes_a_finished_session_and_leaves_a_live_one(store):
    live = await move(store.sessions, await store.sessions.create(session(), {}), "running")
    ended = await move(store.sessions, await store.sessions.create(session(), {}), "running")
    ended = await move(store.sessions, ended, "stopped", items=[b"1"], newest=1)
    await store.sweep(199.0)
    assert await store.sessions.get(ended.id) == ended
    await store.sweep(200.0)
    assert await store.sessions.page() == ([live], None)
    assert await store.sessions.history(ended.id) == []
    assert await rows_in(store, schema.session_items) == 0


async def test_the_sweeper_expires_a_job_and_deletes_it_one_retention_later(store):
    record = await move(store.jobs, await store.jobs.create(job(), {}), "running")
    await move(store.jobs, record, "completed", result=b"\0\xff", progress=1)
    assert await store.jobs.result(record.id) == b"\0\xff"
    await store.sweep(249.0)
    expired = await store.jobs.get(record.id)
    assert (expired.status, expired.progress) == ("expired", None)
    assert await store.jobs.result(record.id) is None
    await store.sweep(250.0)
    assert await store.jobs.get(record.id) is None
    assert await rows_in(store, schema.transitions) == 0


async def test_sweepers_that_race_expire_each_job_once(store, store_url):
    jobs = [job(status=store.jobs.status_type("failed")) for _ in range(30)]
    for record in jobs:
        await store.jobs.create(record, {})
    seen = []
    async with (
        opened(store_url, sweep_batch=7) as one,
        opened(store_url, sweep_batch=7) as other,
        trio.open_nursery() as nursery,
    ):
        for each in (one, other):
            each.jobs.observers.append(seen.append)
            nursery.start_soon(each.sweep, 1000.0)
    assert sorted((each.handle, each.source) for each in seen) == sorted(
        (each.id, "failed") for each in jobs
    )


async def test_caps_hold_for_processes_that_start_work_at_once(store, store_url):
    caps, admitted = {None: 12, "key:a": 5}, []

    async def start(records, caller):
        own = {name: cap for name, cap in caps.items() if name in (None, caller)}
        with suppress(AtCap):
            admitted.append(await records.create(session(caller=caller), {}, own))

    async with opened(store_url) as other:
        for caller, total in (("key:a", 5), ("key:b", 12)):
            async with trio.open_nursery() as nursery:
                for records in (store.sessions, other.sessions) * 10:
                    nursery.start_soon(start, records, caller)
            assert len(admitted) == total
        await move(store.sessions, await move(store.sessions, admitted[0], "running"), "stopped")
        for records in (other.sessions, store.sessions, other.sessions):
            await start(records, "key:a")
    assert await store.sessions.counts() == {"created": 12, "stopped": 1}


async def test_a_key_that_is_taken_passes_at_the_cap(store):
    first = await store.jobs.create(job(idempotency_key="k"), {}, {None: 1})
    assert await store.jobs.create(job(idempotency_key="k"), {}, {None: 1}) == first
    with pytest.raises(AtCap):
        await store.jobs.create(job(idempotency_key="other"), {}, {None: 1})


async def test_live_records_are_counted_only_when_the_cap_may_be_near(store):
    statements = []
    engine = store.database.backend.engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    for _ in range(50):
        await store.sessions.create(session(), {}, {None: 50, "local": 60})
    assert sum("count(" in each for each in statements) == 2
    with pytest.raises(AtCap):
        await store.sessions.create(session(), {}, {None: 50, "local": 60})
