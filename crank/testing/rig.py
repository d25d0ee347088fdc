"""A runtime that can be restarted or killed, over a store in memory that can be made to fail.

This is the one module that reaches into the runtime to cause what no caller can.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

import trio
from hypothesis import register_random
from sqlalchemy import Connection, func, select

from crank.actors.future import Future
from crank.actors.mailbox import ActorGone, Mailbox, MailboxFull
from crank.embedding.runtime import Runtime, open_runtime
from crank.protocols.common.contract import ProtocolSpec
from crank.runtime import Pool, jitter
from crank.store import schema
from crank.store.database import Database, StoreUnavailable
from crank.store.migrations import migrate
from crank.store.opening import Store
from crank.store.sqlite import SqliteBackend
from crank.workspace.model import Workspace

_STORE_BYTES = 2**30
_LOGGERS = ("crank.supervisor", "crank.runtime", "crank.node")
_TABLES = (
    schema.stream_sessions,
    schema.async_jobs,
    schema.session_items,
    schema.job_results,
    schema.recovery_plans,
    schema.recovery_tokens,
    schema.transitions,
)

register_random(jitter)


class PlannedCrash(Exception):
    """A bug in an actor, as the test pretends."""


class _Poison(Future[None]):
    @property
    def is_open(self) -> bool:
        raise PlannedCrash


class Rig:
    """One process after another. `on_build` hears each record that an actor is made from."""

    runtime: Runtime
    requests: trio.Nursery  # its tasks go with the process

    def __init__(
        self, workspace: Workspace, protocol: ProtocolSpec, on_build: Callable[[Any], None]
    ) -> None:
        self._workspace = workspace
        self._protocol = protocol
        self._on_build = on_build
        self.store_is_down = False
        self.refused_writes = 0  # the next so many fail
        self.unplanned: list[BaseException] = []  # crashes and internal errors
        self._disk = SqliteBackend(None, _STORE_BYTES)
        migrate(self._disk)
        self._is_killed = False
        self._ending, self._ended = trio.Event(), trio.Event()
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self._note)

    def close(self) -> None:
        """Drop the store, and let the runtime log again."""
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(self._note)
        self._disk.engine.dispose()

    def _note(self, record: logging.LogRecord) -> bool:
        if record.exc_info and (error := record.exc_info[1]):
            group = BaseExceptionGroup("logged", [error])
            if group.split((PlannedCrash, StoreUnavailable))[1]:
                self.unplanned.append(error)
        return False

    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Be one process, until `stop`."""
        self._is_killed = False
        self._ending, self._ended = trio.Event(), trio.Event()
        backend: Any = copy(self._disk)
        backend.begin_write = self._begin_write
        store = Store(Database(backend))
        async with (
            store.database.serving_writes(),
            open_runtime(self._workspace, store, protocols=[self._protocol]) as self.runtime,
        ):
            self._watch_builds(self.runtime.sessions.pool)
            async with trio.open_nursery() as self.requests:
                on_ready()
                await self._ending.wait()
                self.requests.cancel_scope.cancel()
        # Leases run on the database's real clock, so this one is ended by hand.
        with self._disk.engine.begin() as connection:
            connection.execute(schema.nodes.delete())
        self._ended.set()

    async def stop(self, *, abruptly: bool) -> None:
        """End the process: in good order, or like `kill -9`, after which nothing is written."""
        if abruptly:
            self._is_killed = True
            self.requests.cancel_scope.cancel()
            self.runtime.supervisor._nursery.cancel_scope.cancel()
            self.runtime.drain = _nothing  # type: ignore[method-assign]
        self._ending.set()
        await self._ended.wait()

    def _begin_write(self, connection: Connection) -> None:
        if self._is_killed or self.store_is_down:
            raise StoreUnavailable("the test took it away")
        if self.refused_writes:
            self.refused_writes -= 1
            raise StoreUnavailable("the test refused a write")
        self._disk.begin_write(connection)

    def _watch_builds(self, pool: Any) -> None:
        build = pool.kind.build

        async def watched(record: Any, *rest: Any) -> Any:
            self._on_build(record)
            return await build(record, *rest)

        pool.kind.build = watched
        for child in pool.children.values():  # taken over while the runtime opened
            self._on_build(child.record)

    def crash(self, pool: Pool[Any], handle: str) -> None:
        """Make a handle's actor raise at its next message."""
        if child := pool.children.get(handle):
            self.requests.start_soon(_poison, child.mailbox)

    def rows(self) -> dict[str, int]:
        """Count the rows of each table of sessions and jobs that has any."""
        with self._disk.engine.connect() as connection:
            counts = {
                table.name: connection.scalar(select(func.count()).select_from(table))
                for table in _TABLES
            }
        return {name: count for name, count in counts.items() if count}


async def _poison(mailbox: Mailbox) -> None:
    with suppress(ActorGone, MailboxFull, StoreUnavailable):
        await mailbox.ask(_Poison())


async def _nothing(grace: float = 0.0) -> None:
    """A killed process hands nothing over."""
