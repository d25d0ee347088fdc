"""The tables, and that nothing gets past them."""

from itertools import product

import pytest
from attrs import evolve

from crank.actors.actor import Change
from crank.actors.lifecycle import ForbiddenTransition, JobStatus, StreamStatus
from crank.store.opening import open_store
from crank.testing import JOB_TRANSITIONS, SESSION_TRANSITIONS
from tests.actors.stage import Stage

SESSIONS = {
    "created": "running",
    "running": "running stopped expired failed",
    **dict.fromkeys(("stopped", "expired", "failed"), "deleted"),
}
JOBS = {
    "created": "running",
    "running": "running completed failed cancelled",
    **dict.fromkeys(("completed", "failed", "cancelled"), "expired"),
}
KINDS = [
    pytest.param(SESSION_TRANSITIONS, SESSIONS, StreamStatus, Stage.session_actor, id="session"),
    pytest.param(JOB_TRANSITIONS, JOBS, JobStatus, Stage.job_actor, id="job"),
]


@pytest.mark.parametrize(("table", "listed", "states", "make_actor"), KINDS)
async def test_an_actor_makes_the_listed_changes_and_no_other(table, listed, states, make_actor):
    made = set()
    for source, target in product(states, states):
        stage = Stage()
        actor = make_actor(stage, status=source)
        before = actor.record
        try:
            await actor._commit(status=target)
        except ForbiddenTransition:
            assert (actor.record, stage.journal.changes) == (before, [])
        else:
            made.add((source, actor.record.status))
    promised = {(source, to) for source, targets in listed.items() for to in targets.split()}
    assert made == set(table) == promised


@pytest.mark.parametrize(("table", "listed", "states", "make_actor"), KINDS)
async def test_the_store_refuses_them_again(table, listed, states, make_actor):
    async with open_store("memory", 2**24) as store:
        records = store.sessions if states is StreamStatus else store.jobs
        for source in states:
            record = evolve(make_actor(Stage(), status=source).record, id=source.value)
            await records.create(record, {})
            for target in set(states) - {source, *listed.get(source, "").split()}:
                with pytest.raises(ForbiddenTransition):
                    await records.write(Change(record, evolve(record, status=target, version=1)))
            assert await records.get(record.id) == record
