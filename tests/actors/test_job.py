"""The job actor, on the virtual clock."""

import pytest
import trio

from crank.actors.actor import JournalUnavailable
from crank.actors.future import Future
from crank.actors.job import Cancel, Watch
from crank.actors.mailbox import ActorGone
from crank.actors.messages import HandOver
from crank.testing import Pause, ScriptedSource
from tests.actors.harness import RETENTION, job
from tests.embedding.hosting import hosting


async def test_finishing_and_cancelling_at_once_has_one_winner(autojump_clock):
    async def after(ticks, act):
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        await act()

    async def finish():
        actor.source.done.set()

    async def cancel():
        try:
            wins.append((await actor.ask(Cancel())).won)
        except ActorGone:
            wins.append(False)

    endings = set()
    for head_start in range(12):
        wins = []
        async with job() as actor:
            actor.nursery.start_soon(after, 5, finish)
            for _ in range(2):
                actor.nursery.start_soon(after, head_start, cancel)
            await trio.sleep(2)
        _, ending = actor.journal.statuses
        results = [change.result for change in actor.journal.changes if change.result]
        cancels = int(ending == "cancelled")
        assert (len(wins), sum(wins), actor.source.cancellations) == (2, cancels, cancels)
        assert (len(results), actor.has_ended) == (1 - cancels, True)
        endings.add(ending)
    assert endings == {"completed", "cancelled"}


async def test_a_second_cancel_waits_for_the_upstreams_answer_to_the_first(autojump_clock):
    async with job() as actor:
        actor.nursery.start_soon(actor.ask, Cancel())
        await trio.sleep(0.5)
        second = await actor.ask(Cancel())
        assert (second.won, second.record.upstream_cancelled) == (False, True)


async def test_it_fails_at_its_timeout_and_retention_starts_then(autojump_clock):
    async with job() as actor:
        record = await actor.ask(Watch(actor.after(500)))
    assert (record.status, record.error["code"]) == ("failed", "upstream_timeout")
    assert record.expires_at - record.created_at == pytest.approx(100 + RETENTION, abs=0.01)


async def test_a_result_that_cannot_be_stored_is_kept_hidden_and_beats_a_later_cancel(
    autojump_clock,
):
    async with job() as actor:
        actor.journal.go_down()
        actor.source.done.set()
        assert (await actor.ask(Watch(actor.after(5.5)))).status == "running"
        with pytest.raises(JournalUnavailable):
            await actor.ask(Cancel())
        actor.journal.fault = None
        assert not (await actor.ask(Cancel())).won
        assert actor.journal.changes[-1].result == b"result"


@pytest.mark.parametrize(("takes", "ending"), [(2, "completed"), (4, "failed")])
async def test_a_hand_over_gives_grace_to_work_that_nobody_could_carry_on(
    takes, ending, autojump_clock
):
    async def finish():
        await trio.sleep(takes)
        actor.source.done.set()

    async with job() as actor:
        actor.nursery.start_soon(finish)
        await actor.ask(HandOver(actor.after(3)))
        assert (actor.journal.record.status, actor.journal.record.owner) == (ending, None)


async def test_a_hand_over_is_answered_when_the_actor_is_fenced_off(autojump_clock):
    async with job() as actor:
        actor.journal.fence()
        with trio.fail_after(10), pytest.raises(ActorGone):
            await actor.ask(HandOver(actor.after(1)))


def endless_job():
    execution = {"transport": "request_response"}
    return hosting(ScriptedSource([Pause()]).protocol, "async_job", execution=execution)


async def test_two_drains_at_once_both_end_with_the_shorter_grace(autojump_clock):
    async with endless_job() as runtime:
        await runtime.start_job("it")
        with trio.fail_after(3):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(runtime.drain, 2)
                await trio.sleep(1)
                await runtime.drain(20)


async def test_a_drain_ends_though_the_actor_crashes_during_it(autojump_clock):
    class Poison(Future):
        @property
        def is_open(self):
            raise RuntimeError("a bug")

    async with endless_job() as runtime:
        await runtime.start_job("it")
        with trio.fail_after(10):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(runtime.drain, 2)
                await trio.sleep(1)
                [child] = runtime.jobs.pool.children.values()
                with pytest.raises(ActorGone):
                    await child.mailbox.ask(Poison())
