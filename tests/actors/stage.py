"""Actors on their own, with a journal in a list."""

import math
from contextlib import asynccontextmanager

import trio
import trio.testing

from crank.actors.actor import Fenced, JournalUnavailable, Setting
from crank.actors.clock import Clock
from crank.actors.job import JobActor
from crank.actors.mailbox import Mailbox
from crank.actors.records import AsyncJobHandle, StreamSession
from crank.actors.session import Opened, SessionActor, SessionLimits

RETENTION = 20


class Journal:
    """A write takes `delay`, and raises `fault` if there is one."""

    def __init__(self):
        self.changes = []
        self.delay = 0
        self.fault = None

    async def write(self, change):
        await trio.sleep(self.delay)
        if self.fault:
            raise self.fault
        self.changes.append(change)

    def go_down(self):
        self.fault = JournalUnavailable()

    def fence(self):
        self.fault = Fenced()

    @property
    def record(self):
        return self.changes[-1].after

    @property
    def statuses(self):
        return [it.after.status for it in self.changes if it.after.status != it.before.status]


class Source:
    """Delivers the batches that a test puts in, and counts those that the actor has taken."""

    interruption = None

    def __init__(self):
        self.batches, self._batches = trio.open_memory_channel(math.inf)
        self.taken = 0
        self.is_open = False

    async def run(self, feed):
        self.is_open = True
        try:
            await feed.connected(None)
            async for batch in self._batches:
                await feed.deliver([b"%d" % n for n in batch], 0, None)
                self.taken += 1
        finally:
            self.is_open = False
        return "upstream_closed"

    async def emit(self, *batches):
        for batch in batches:
            self.batches.send_nowait(batch)
        await trio.testing.wait_all_tasks_blocked()


class Work:
    """Ends when `done` is set. No successor can carry it on."""

    interruption = {"code": "interrupted"}  # noqa: RUF012
    timeout = {"code": "upstream_timeout"}  # noqa: RUF012

    def __init__(self):
        self.done = trio.Event()
        self.cancellations = 0

    async def run(self, job):
        await self.done.wait()
        return b"result"

    async def cancel(self):
        self.cancellations += 1
        return True


class Stage:
    def __init__(self):
        self.journal, self.mailbox, self.clock = Journal(), Mailbox(), Clock()
        self.source, self.work = Source(), Work()
        self.ask = self.mailbox.ask
        self.has_ended = False
        self.setting = Setting(
            mailbox=self.mailbox, journal=self.journal, clock=self.clock, owner="here"
        )

    def record(self, kind, lasts, **fields):
        now = self.clock.now()
        times = {"created_at": now, "updated_at": now, "expires_at": now + lasts}
        return kind(id="id", operation="it", caller="a", retention=RETENTION, **times, **fields)

    def session_actor(self, *, blocks=False, idle_timeout=10, max_lifetime=100, **fields):
        limits = SessionLimits(
            buffer_items=4,
            buffer_bytes=1000,
            blocks=blocks,
            idle_timeout=idle_timeout,
            max_lifetime=max_lifetime,
        )
        record = self.record(StreamSession, idle_timeout, **fields)
        return SessionActor(record, self.setting, limits, self.source)

    def job_actor(self, **fields):
        return JobActor(self.record(AsyncJobHandle, 100, **fields), self.setting, self.work)

    @asynccontextmanager
    async def playing(self, actor):
        async def run():
            await actor.run()
            self.mailbox.close()
            self.has_ended = True

        async with trio.open_nursery() as self.nursery:
            self.nursery.start_soon(run)
            await trio.testing.wait_all_tasks_blocked()
            yield self
            self.nursery.cancel_scope.cancel()


@asynccontextmanager
async def session(**limits):
    stage = Stage()
    async with stage.playing(stage.session_actor(**limits)):
        await stage.ask(Opened())
        yield stage


def job():
    stage = Stage()
    return stage.playing(stage.job_actor())
